"""The moments of a response that inference has no use for, and some answers need."""

from __future__ import annotations

import numpy as np
from scipy import special

from priorwise.families.base import Family
from priorwise.families.censored import Censored
from priorwise.families.location import Laplace, Student
from priorwise.families.log_location import LogLogistic, Lognormal
from priorwise.families.scale_regression import ScaleRegression
from priorwise.families.truncated import Truncated
from priorwise.families.weibull import Exponential
from priorwise.families.zeros import ExtraZeros
from priorwise.numerics.arrays import Floats


def log_mean_exponential(errors: Family, width: Floats) -> Floats:
    """log E exp(width × error). It is infinite for tails that are heavier than Laplace's."""
    if errors.gaussian:
        return width**2 / 2
    if isinstance(errors, Laplace):
        with np.errstate(divide="ignore"):
            return -np.log1p(-np.minimum(width**2, 1))
    return np.full(np.shape(width), np.inf)


def response_variance(family: Family, eta: Floats, scale: Floats, size: Floats) -> Floats | None:
    """Given the parameters; of one trial, if there are trials. None where no formula is known."""
    if isinstance(family, Censored):
        return response_variance(family.base, eta, scale, size)
    if isinstance(family, ScaleRegression):
        return response_variance(family.base, family.inner(eta), family.row_scale(eta, scale), size)
    mean = family.mean_response(eta, scale, size)
    if family.has_trials:
        return mean * (1 - mean)
    if family.error_law is not None:
        return _error_variance(family) * scale**2 / size + np.zeros(mean.shape)
    if isinstance(family, ExtraZeros | Truncated):  # which reweigh a law, but for its zeros
        law = family.other if isinstance(family, ExtraZeros) else family.base
        inner = family.inner(eta)
        if (own := response_variance(law, inner, scale, size)) is None:
            return None
        centre = np.maximum(law.mean_response(inner, scale, size), 1e-300)
        with np.errstate(invalid="ignore"):
            found = np.maximum(mean * (own / centre + centre - mean), 0)
        return np.where(np.isinf(own), np.inf, found)
    if (ratio := _square_ratio(family, eta, scale, size)) is not None:
        return mean**2 * (ratio - 1)
    return None if type(family).variance is Family.variance else family.variance(mean, size, scale)


def _error_variance(errors: Family) -> float:
    """A learned df leaves it no posterior mean, so that counts as infinite too."""
    if isinstance(errors, Student) and errors.shape.df > 2:
        return errors.shape.df / (errors.shape.df - 2)
    return 1.0 if errors.gaussian else 2.0 if isinstance(errors, Laplace) else np.inf


def _square_ratio(family: Family, eta: Floats, scale: Floats, size: Floats) -> Floats | None:
    """E[y²] / E[y]², for the laws of times."""
    if isinstance(family, Exponential):
        power = 1 / family.level_and_shape(eta, scale)[1]
        logarithm = special.gammaln(1 + 2 * power) - 2 * special.gammaln(1 + power)
        return np.exp(np.minimum(logarithm, 100))
    if isinstance(family, Lognormal):
        return np.exp(np.minimum(scale**2 / size, 100))
    if isinstance(family, LogLogistic):
        angle = np.pi * scale / np.sqrt(size)
        return np.where(angle < np.pi / 2, np.tan(angle) / angle, np.inf)
    return None
