"""Positive amounts or times whose logarithm is eta + sigma × error / √size."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from priorwise.families.base import Observed
from priorwise.families.censoring import log_times
from priorwise.families.location import HeavyTailed, LocationScale, NormalErrors
from priorwise.numerics.arrays import Floats
from priorwise.priors.shapes import LogisticShape


class LogLocation(LocationScale):
    """exp(eta) is the median."""

    ratios = ("ratio of medians",)
    error_law = None
    mean_can_be_infinite: ClassVar[bool] = False

    @abstractmethod
    def restricted_mean(self, until: float, eta: Floats, sigma: Floats) -> Floats:
        """The mean of the lesser of the response and `until`."""

    def response_columns(self, response: Floats) -> Floats:
        return np.log(response)[:, None]

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return super().normaliser(response, size, log_scale) - np.log(response)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 700))

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        return self.mean(np.maximum(super().sample(eta, size, scale, generator), -700))

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        return super().normal_scores(log_times(response), eta, size, scale)

    def check(self, rows: Observed, response_label: str) -> None:
        need = f'positive amounts. Correct the row, or for zeros use family="hurdle_{self.name}".'
        self._refuse(rows.response <= 0, rows, response_label, need)


@dataclass(frozen=True)
class Lognormal(LogLocation, NormalErrors):
    """Positive amounts whose logarithms have normal errors. exp(eta) is their median."""

    name = "lognormal"

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        return self.mean(eta + scale**2 / (2 * size))

    def restricted_mean(self, until: float, eta: Floats, sigma: Floats) -> Floats:
        z = (log_times(np.asarray(until)) - eta) / sigma
        return until * special.ndtr(-z) + np.exp(eta + sigma**2 / 2 + special.log_ndtr(z - sigma))

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return mean**2 * np.expm1(np.minimum(scale**2 / size, 10))

    def describe(self) -> str:
        return "lognormal; the logarithm has Gaussian errors"


@dataclass(frozen=True)
class LogLogistic(LogLocation, HeavyTailed):
    """Positive amounts whose logarithms have logistic errors. From sigma = 1 their mean is ∞."""

    name = "loglogistic"
    shape = LogisticShape()
    mean_can_be_infinite = True

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        sigma = scale / np.sqrt(size)
        return self.mean(eta) * np.where(sigma < 1, 1 / np.sinc(np.minimum(sigma, 1)), np.inf)

    def restricted_mean(self, until: float, eta: Floats, sigma: Floats) -> Floats:
        log_odds = (log_times(np.asarray(until)) - eta) / sigma
        near = until * special.hyp2f1(1, sigma, 1 + sigma, -np.exp(np.minimum(log_odds, 700)))
        return np.minimum(near, self.mean_response(eta, sigma))  # which it is, far past the median

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        unit = np.exp(log_scale) / np.sqrt(size)
        z = (np.log(response) - eta[0]) / unit
        weight = np.tanh(np.hypot(z, 1e-8) / 2) / np.hypot(z, 1e-8)  # that of the EM algorithm
        curvature = np.full(len(z), 1 / 3) if at_mode else weight
        return (weight * z / unit)[None], (curvature / unit**2)[None, None]

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        return (size / scale**2 / 3)[None, None]

    def describe(self) -> str:
        return "log-logistic; the logarithm has logistic errors"

    def _errors(self, shape: tuple[int, ...], generator: np.random.Generator) -> Floats:
        return generator.logistic(size=shape)
