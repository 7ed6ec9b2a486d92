"""Figures. Each is a plain matplotlib `Figure`, of which pyplot knows nothing."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from priorwise.errors import PriorwiseError, require
from priorwise.present.words import listing
from priorwise.priors.base import check_call

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(subject: str, kind: Any, values: Sequence[Any], options: Mapping[str, Any]) -> Figure:
    """A figure of a "fit", an "average" or a "table", which is the first of the values."""
    require("matplotlib", "plot", "A figure")
    from priorwise.present.figures import beliefs, checks, curves, effects, estimates, residuals
    from priorwise.present.figures.responses import responses
    from priorwise.present.figures.survival import survival

    kinds: dict[str, dict[str, Any]] = {
        "fit": {
            "beliefs": beliefs.beliefs,
            "coefficients": estimates.coefficients,
            "curves": responses,
            "effects": effects.effects,
            "predictive": checks.predictive,
            "residuals": residuals.residuals,
            "survival": survival,
            "traces": checks.traces,
        },
        "average": {"inclusion": estimates.inclusion, "coefficients": estimates.averaged},
        "table": {"sensitivity": curves.sensitivity, "simulation": curves.simulation},
    }
    if not isinstance(kind, str) or kind not in kinds[subject]:
        known = [*kinds[subject], *["sensitivity"] * (subject == "fit")]
        raise PriorwiseError(
            f"There is no figure {reprlib.repr(kind)}. The kinds are {listing(known, 10)}."
        )
    check_call(f"A figure of {kind}", kinds[subject][kind], values, options)
    return kinds[subject][kind](*values, **options)
