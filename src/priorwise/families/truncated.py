"""Counts that are known not to be zero."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.roles import Role, Sides
from priorwise.families.wrapper import HEADER, KERNEL, Wrapper, forwarded, options_to_call
from priorwise.numerics.arrays import Floats
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.foreign import call
from priorwise.numerics.pointers import BLOCK, ahead, scratch

_LOWEST = -200.0  # eta. Below it a count is all but surely one, and the log density is straight
_RARE = 1e-3  # a chance of a positive count, below which 1 - f(0) comes from a series


@dataclass(frozen=True)
class Truncated(Wrapper):
    """p(y) = f(y) / (1 - f(0)) for y ≥ 1, where f is the law `base`, of one predictor.

    All but the likelihood needs the members `log_zero`, `survival` and `sample_positive` of `base`.
    """

    normaliser = forwarded("normaliser")
    total_normaliser = forwarded("total_normaliser")
    normaliser_kernel = forwarded("normaliser_kernel")
    by_size = forwarded("by_size")
    start = forwarded("start")
    variance = forwarded("variance")
    describe = forwarded("describe")
    scale_role = forwarded("scale_role")

    def __post_init__(self) -> None:
        counts = np.array([0.0, 3.0])
        plain = np.array_equal(self.base.response_columns(counts), counts[:, None])
        at_zero = self.base.normaliser(counts[:1], counts[1:], np.array([-1.0, 1.0]))
        if self.base.further or not (plain and np.allclose(at_zero, 0)):
            raise PriorwiseError(
                f"The zeros of the {self.name} family cannot be changed. That takes one predictor, "
                "a kernel that reads the counts themselves, and a normaliser that is 0 at a zero."
            )

    @property
    def main(self) -> Family:
        return self

    @property
    def log_concave(self) -> bool:  # type: ignore[override]
        return self.base.log_concave and self.scale_name is None  # still an exponential family

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        held, zeros, log_zero, by_eta, by_scale = (
            scratch(),
            scratch(),
            scratch(),
            scratch(),
            scratch(),
        )
        for first in range(0, count, BLOCK):
            length, at, y = min(BLOCK, count - first), ahead(eta, first), ahead(response, first)
            value, rise, stretch = (
                ahead(density, first),
                ahead(slope, first),
                ahead(scale_slope, first),
            )
            for i in range(length):
                held[i], zeros[i] = max(at[i], _LOWEST), 0.0
            rest = (ahead(size, first), log_scale, ahead(options, HEADER))
            call(int(options[KERNEL]), (length, held, y, *rest, value, rise, stretch))
            call(int(options[KERNEL]), (length, held, zeros, *rest, log_zero, by_eta, by_scale))
            for i in range(length):
                x = log_zero[i]
                zero = exp(x)
                series = -x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
                other = max(series if x > -_RARE else 1.0 - zero, 1e-300)
                value[i] += (y[i] - 1.0) * (at[i] - held[i]) - log(other)
                rise[i] += zero / other * by_eta[i] if x > -math.inf else 0.0
                stretch[i] += zero / other * by_scale[i] if x > -math.inf else 0.0

    def options(self) -> Floats:
        return options_to_call(self.base)

    def role(self, number: int) -> Role:
        return Role(separated="all have a count of one")

    def open_side(self, response: Floats, size: Floats) -> Floats:
        return np.where(response == 1, -1.0, 0.0)

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        return Family.sides(self, number, response, size)

    def scale_sides(self, response: Floats, size: Floats) -> Sides:
        """As a dispersion grows and the mean falls with it, the law tends to the log series."""
        return Sides(np.zeros(len(size)), np.full(len(size), np.nan))

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        whole = self.base.expected_information(eta, size, scale)
        log_zero, score, _ = self.base.evaluate(eta, 0 * size, size, np.log([scale]))
        other = np.fmax(-np.expm1(log_zero), 1e-150)
        return np.fmax(whole - np.exp(log_zero) * score**2 / other, 0) / other

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        eta = np.maximum(eta, _LOWEST)
        return self.base.mean(eta) / -np.expm1(self.base.log_zero(eta, scale))  # type: ignore[attr-defined]

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        eta = np.maximum(eta, _LOWEST)
        above = self.base.survival(np.maximum(value, 1), eta, scale)  # type: ignore[attr-defined]
        return (value >= 1) * (1 + above / np.expm1(self.base.log_zero(eta, scale)))  # type: ignore[attr-defined]

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        eta = np.broadcast_arrays(np.maximum(eta, _LOWEST), size, scale)[0]
        return self.base.sample_positive(eta, scale, generator)  # type: ignore[attr-defined]
