"""The further formulas that a family needs, whether or not the user wrote them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from priorwise.families.base import Family
from priorwise.model.assign import learned_under
from priorwise.results.syntax import split_outside


def completed(formula: str, family: Family, priors: Any) -> str:
    """With `zero ~ 1` and the like where the user has none, and in the family's own order."""
    for name in family.parameters if isinstance(priors, Mapping) else ():
        if prior := learned_under(name, priors):
            family = family.with_option(name, prior)
    if not isinstance(formula, str):
        return formula
    main, *parts = split_outside(formula, ";")[0] if ";" in formula else [formula]
    parts = [part for part in parts if part]
    names = [part.partition("~")[0].strip() for part in parts]
    wanted = family.with_formulas(names).further
    if names == list(wanted) or len(set(names).intersection(wanted)) < len(names):
        return formula  # as it should be, or to be refused as it was written
    written = dict(zip(names, parts, strict=True))
    return "; ".join([main, *(written.get(name, f"{name} ~ 1") for name in wanted)])
