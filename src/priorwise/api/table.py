"""`table`: several fits in; their estimates side by side out."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from priorwise.api.average import Average
from priorwise.api.boundary import public
from priorwise.api.fitted import Fit
from priorwise.errors import PriorwiseError
from priorwise.present.side_by_side import FORMATS, Column, side_by_side
from priorwise.results.intervals import check_prob


@public
def table(fits: Mapping[Any, Fit | Average], format: str = "text", prob: float = 0.95) -> str:
    """Set fits side by side: each estimate with its interval, and each belief's verdict.

    Args:
        fits: One or more fits or averages, by the labels that head their columns.
        format: `"text"`, `"markdown"`, `"latex"` or `"html"`. Names and labels are escaped.
        prob: The intervals' probability.
    """
    given = list(fits.values()) if isinstance(fits, Mapping) else []
    if not (given and all(isinstance(each, Fit | Average) for each in given)):
        raise PriorwiseError(
            'table takes fits by label, as in table({"small": one, "large": two}).'
        )
    if not isinstance(format, str) or format not in FORMATS:
        raise PriorwiseError(
            f"format must be one of {', '.join(FORMATS)}; it is {reprlib.repr(format)}."
        )
    if len(set(map(str, fits))) < len(fits):
        raise PriorwiseError("Two of the labels read the same. Change one.")
    check_prob(prob)
    return side_by_side({str(label): _column(f, prob) for label, f in fits.items()}, format, prob)


def _column(fit: Fit | Average, prob: float) -> Column:
    design, facts = fit.result.design, dict[str, str]()
    if isinstance(fit, Average):
        facts = {"Response": design.response, "Family": "model average"}
        facts["Rows"] = f"{fit.result.count:,}"
    elif design.has_formula:
        facts = {"Response": design.response, "Family": fit.result.model.family.name}
        facts["Rows"] = f"{fit.result.prepared.count:,}"
    else:
        facts = {"Family": "from estimates"}
    if not fit.converged:
        facts["Converged"] = "no"
    if isinstance(fit, Average):
        return Column(fit.summary(prob), (), facts)
    conflicts = fit.conflicts()
    for key, verdict in zip(conflicts["key"], conflicts["verdict"], strict=True):
        label = f"Belief on {key}"
        facts[label] = f"{facts[label]}, {verdict}" if label in facts else verdict
    return Column(fit.summary(prob), fit.result.draws.parameters, facts)
