"""Counts whose mean settles their variance, and the family that lets them vary more."""

from __future__ import annotations

from typing import ClassVar

from priorwise.families.base import Family


class FixedVariance(Family):
    """A law with no dispersion of its own."""

    dispersed_name: ClassVar[str]  # of the family that adds one


def dispersed_name(family: Family) -> str | None:
    """The family to refit with when the responses vary more than this one allows, if any."""
    from priorwise.families.zeros import ExtraZeros

    if isinstance(family, ExtraZeros):
        name = dispersed_name(family.base)
        return name and family.prefix + name
    plain = not (family.further or family.scale_name or family.ancillary)
    return family.dispersed_name if plain and isinstance(family, FixedVariance) else None
