"""Successes out of trials."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed
from priorwise.families.fixed_variance import FixedVariance
from priorwise.families.information import information_at_mean
from priorwise.numerics.arrays import Floats
from priorwise.numerics.elementary import SMALL, exp, log, log1p_small
from priorwise.numerics.tables import look_up, tabulate


class _Link(NamedTuple):
    """The chance of success is F(eta)."""

    chance: Callable[[Floats], Floats]  # F
    quantile: Callable[[Floats], Floats]  # its inverse
    log_success: Callable[[Floats], Floats]  # log F
    log_failure: Callable[[Floats], Floats]  # log(1 - F)


def _cloglog_failure(eta: Floats) -> Floats:
    # -exp(eta), continued in a straight line from -1e27, beyond which no quintic follows it.
    return -np.exp(np.minimum(eta, 63)) * np.maximum(eta - 62, 1)


def _cloglog_chance(eta: Floats) -> Floats:
    return -np.expm1(_cloglog_failure(eta))


_LINKS = {
    "logit": _Link(
        special.expit, special.logit, special.log_expit, lambda eta: special.log_expit(-eta)
    ),
    "probit": _Link(
        special.ndtr, special.ndtri, special.log_ndtr, lambda eta: special.log_ndtr(-eta)
    ),
    "cloglog": _Link(
        _cloglog_chance,
        lambda chance: np.log(-np.log1p(-chance)),
        lambda eta: np.log(_cloglog_chance(np.maximum(eta, -40))) + np.minimum(eta + 40, 0),
        _cloglog_failure,
    ),
}


@functools.cache
def _tables(link: str) -> Floats:
    """The table of log(1 - F), then that of log F. The first number is the length of each."""
    failure, success = tabulate(_LINKS[link].log_failure), tabulate(_LINKS[link].log_success)
    return np.concatenate([[len(failure)], failure, success])


def _logit(
    count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
    options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
) -> None:  # fmt: skip
    for i in range(count):
        density[i] = exp(-abs(eta[i]))  # the odds of the less likely outcome
    for i in range(count):
        odds, trials, positive = density[i], size[i], eta[i] > 0.0
        unlikely = trials - response[i] if positive else response[i]
        growth = log1p_small(odds) if odds < SMALL else log(1.0 + odds)
        surplus = unlikely - trials * odds / (1.0 + odds)
        density[i] = -unlikely * abs(eta[i]) - trials * growth
        slope[i], scale_slope[i] = -surplus if positive else surplus, 0.0


def _by_tables(
    count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
    options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
) -> None:  # fmt: skip
    length = int(options[0])
    for i in range(count):
        successes, trials = response[i], size[i]
        # One look-up serves a row of one outcome. Its table is chosen without a branch.
        value, derivative = look_up(options, 1 + length * (successes > 0.0), eta[i])
        value, derivative = trials * value, trials * derivative
        if successes * (trials - successes) > 0.0:
            other, other_derivative = look_up(options, 1, eta[i])
            share, failures = successes / trials, trials - successes
            value = share * value + failures * other
            derivative = share * derivative + failures * other_derivative
        density[i] = value
        slope[i] = derivative
        scale_slope[i] = 0.0


@dataclass(frozen=True, init=False, repr=False)
class Binomial(FixedVariance):
    """p(y) = C(n, y) F(eta)^y (1 - F(eta))^(n - y). The link is "logit", "probit" or "cloglog"."""

    link_name: str

    name = "binomial"
    dispersed_name = "beta_binomial"
    binary = True
    discrete = True
    has_trials = True
    expected_information = information_at_mean

    def __init__(self, link: str = "logit") -> None:
        if not isinstance(link, str) or link not in _LINKS:
            raise PriorwiseError(f"There is no link {link!r}. Choose from {', '.join(_LINKS)}.")
        object.__setattr__(self, "link_name", link)

    def __repr__(self) -> str:
        return f"Binomial(link={self.link_name!r})"

    @property
    def ratios(self) -> tuple[str | None, ...]:  # type: ignore[override]
        return ("odds ratio",) if self.link_name == "logit" else ()

    def with_option(self, name: str, value: Any) -> Family:
        return Binomial(value) if name == "link" else super().with_option(name, value)

    @property
    def kernel(self) -> Callable[..., None]:  # type: ignore[override]
        return _logit if self.link_name == "logit" else _by_tables

    def options(self) -> Floats:
        return super().options() if self.link_name == "logit" else _tables(self.link_name)

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        if np.all(size == 1):
            return np.zeros(np.broadcast(response, size, log_scale).shape)
        ways = -np.log1p(size) - special.betaln(response + 1, size - response + 1)
        return ways + np.zeros(np.shape(log_scale))

    def mean(self, eta: Floats) -> Floats:
        return _LINKS[self.link_name].chance(eta)

    def link(self, mean: Floats) -> Floats:
        return _LINKS[self.link_name].quantile(mean)

    def start(self, response: Floats, size: Floats) -> Floats:
        return self.link((response + 0.5) / (size + 1))

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        shape = np.broadcast(eta, size, scale).shape
        return generator.binomial(np.asarray(size, np.int64), self.mean(eta), shape).astype(float)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        tail = special.betainc(value + 1, np.maximum(size - value, 1), self.mean(eta))
        return np.where(value < size, 1 - tail, 1.0)

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return mean * (1 - mean / np.maximum(size, 1))

    def describe(self) -> str:
        return f"binomial with the {self.link_name} link"

    def check(self, rows: Observed, response_label: str) -> None:
        response, trials = rows.response, rows.size
        if (broken := trials != np.round(trials)).any():
            raise PriorwiseError(
                f"The trials are {trials[broken][0]:.12g} in row {rows.position[broken][0] + 1}. "
                "Give whole numbers; for fractional weights use freq_weights."
            )
        need = (
            "0 or 1. For counts of successes, name the column of totals with trials=."
            if np.all(trials == 1)
            else "a whole number of successes, from 0 to the row's trials. Correct or drop the row."
        )
        wrong = (response < 0) | (response > trials) | (response != np.round(response))
        self._refuse(wrong, rows, response_label, need)

    def open_side(self, response: Floats, size: Floats) -> Floats:
        return (response == size).astype(float) - (response == 0)
