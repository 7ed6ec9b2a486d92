"""`priorwise plot`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import priorwise
from priorwise.cli.outputs import check_outputs
from priorwise.data.files.atomic import atomic_write
from priorwise.errors import PriorwiseError

FORMATS = (".png", ".svg", ".pdf")
_DPI = 200


def plot(
    fit: Path,
    kind: str | None = None,
    /,
    *names: str,
    output: Annotated[Path, Parameter(alias="-o")],
    scale: str | None = None,
    prob: float | None = None,
) -> None:
    """Draw a figure of a saved fit or average.

    Args:
        fit: A file from `fit --save`. Figures of the data need --save-rows too.
        kind: beliefs, coefficients, curves, effects, predictive, residuals, survival or traces;
            for an average, inclusion or coefficients.
        names: The keys, parameters or variables to show, if not the usual ones.
        output: A .png, .svg or .pdf file.
        scale: For curves: response, which undoes a logarithm on the left side, or formula.
        prob: The intervals' probability.
    """
    check_outputs([output], [fit])
    if output.suffix.lower() not in FORMATS:
        raise PriorwiseError(f"Cannot write a figure to {output}. End it in .png, .svg or .pdf.")
    if kind == "sensitivity":
        raise PriorwiseError("For the figures of sensitivity, write a report: fit --report FILE.")
    values = [*[kind] * bool(kind), *[names[0] if len(names) == 1 else names] * bool(names)]
    options = {key: each for key, each in (("scale", scale), ("prob", prob)) if each is not None}
    figure = priorwise.plot(priorwise.load(fit), *values, **options)
    with atomic_write(output) as scratch:
        figure.savefig(scratch, dpi=_DPI, format=output.suffix.lower()[1:])
