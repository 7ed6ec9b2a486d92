"""Any family as a law of times, whatever wraps it."""

from __future__ import annotations

from priorwise.families.base import Family
from priorwise.families.censored import Censored
from priorwise.families.censoring import Censorable
from priorwise.families.scale_regression import ScaleRegression
from priorwise.numerics.arrays import Floats


def law_of(family: Family) -> Censorable | None:
    """The family as a law that has a cumulative hazard, if it is one."""
    family = family.base if isinstance(family, ScaleRegression) else family
    if isinstance(family, Censorable):
        return family
    return Censored(family) if Censored.takes(family) else None


def law_arguments(family: Family, eta: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """eta and the scale, as `law_of` that family takes them."""
    if isinstance(family, ScaleRegression):
        return family.inner(eta), family.row_scale(eta, scale)
    return eta, scale
