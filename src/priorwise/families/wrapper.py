"""Families that are made from another one, whose kernel they call."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorwise.families.base import Family
from priorwise.families.roles import Role, Sides
from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import address_of

KERNEL, PREDICTORS, COLUMNS, HEADER = range(4)  # places in what `options_to_call` returns


def forwarded(name: str, to: str = "base") -> Any:
    """A member, of whatever kind, that is that of the wrapped family."""
    return property(lambda self: getattr(getattr(self, to), name))


def options_to_call(family: Family) -> Floats:
    """Its kernel's address, its numbers of predictors and of columns, and then its own options."""
    columns = family.response_columns(np.full(1, 0.5)).shape[1]
    return np.append([address_of(family.kernel), family.predictors, columns], family.options())


@dataclass(frozen=True)
class Wrapper(Family):
    """It is like `base` in all that it does not override. Its own predictors come last."""

    base: Family

    name = forwarded("name")
    scale_name = forwarded("scale_name")
    transform = forwarded("transform")
    parameters = forwarded("parameters")
    discrete = forwarded("discrete")
    has_trials = forwarded("has_trials")
    share = forwarded("share")
    log_concave = forwarded("log_concave")
    main = forwarded("main")
    has_sigma = forwarded("has_sigma")
    error_power = forwarded("error_power")
    has_quantiles = forwarded("has_quantiles")
    link = forwarded("link")
    stated = forwarded("stated")
    check = forwarded("check")
    scale_floor = forwarded("scale_floor")
    atoms = forwarded("atoms")
    default_scale_prior = forwarded("default_scale_prior")
    response_columns = forwarded("response_columns")

    @property
    def ratios(self) -> tuple[str | None, ...]:  # type: ignore[override]
        inner = (*self.base.ratios, *[None] * self.base.predictors)[: self.base.predictors]
        own = self.further[len(self.base.further) :]
        return *inner, *("odds ratio" if name == "zero" else f"ratio of {name}s" for name in own)

    def with_option(self, name: str, value: Any) -> Family:
        return replace(self, base=self.base.with_option(name, value))

    def with_floor(self, floor: float) -> Family:
        return replace(self, base=self.base.with_floor(floor))

    def role(self, number: int) -> Role:
        return self.base.role(number)

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        return self.base.sides(number, response, size)

    def mean(self, eta: Floats) -> Floats:
        return self.base.mean(self.inner(eta))

    def inner(self, eta: Floats) -> Floats:
        """The predictors of `base`, as it takes them."""
        if not self.further:
            return eta
        return eta[..., : self.base.predictors, :] if self.base.further else eta[..., 0, :]
