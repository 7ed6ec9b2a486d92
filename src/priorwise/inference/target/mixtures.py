"""A tail shape g as a scale mixture of normals (Andrews and Mallows 1974), with few components:

    q(z) = Σ h_k exp(-r_k z²/2).

Moves are proposed under q and corrected by w = g/q, so the fit affects speed and not the target.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.numerics.tables import tabulate
from priorwise.priors.base import NormalShape, Shape
from priorwise.priors.shapes import PositiveShape

GAP = 3.5  # a new component starts where the last has fallen this many nats below g
DEEPEST = -600.0  # heights below exp of this would underflow
CORE = 0.1  # components within this ratio of the first one's precision form the core
_ROUNDED = 1e-6  # the |z| within which a pole is rounded off, and about the mass that this loses


@dataclass(frozen=True)
class Rounded(Shape):
    """A shape with a pole, made finite there so that a table can hold it."""

    shape: Shape
    kink = _ROUNDED

    def log_density(self, z: Floats) -> Floats:
        return self.shape.log_density(np.hypot(z, _ROUNDED))


class NormalMixture(NamedTuple):
    precision: Floats  # r, falling
    height: Floats  # h
    core: int  # the first this many components keep the belief, and the rest drop it
    remainder: Floats  # the table of log w


@functools.lru_cache(maxsize=64)
def shape_table(shape: Shape) -> Floats:
    """The table of log g."""
    return tabulate(shape.log_density, shape.kink)


@functools.lru_cache(maxsize=64)
def fit_mixture(shape: Shape) -> NormalMixture:
    """Take normals tangent to g at widening steps, then fit their heights to the relative error."""
    z = shape.kink * np.concatenate([np.linspace(0.2, 2, 28), np.geomspace(2.1, 2.0**63, 1500)])
    z = z[shape.log_density(z) > DEEPEST]
    log_g = shape.log_density(z)
    precision, height = np.ones(1), np.exp(NormalShape().log_density(np.zeros(1)))
    if not (shape.normal or isinstance(shape, PositiveShape)):
        precision, height = _tangents(z, log_g)
        usage = np.exp(np.fmax(log_g - shape.log_density(np.array([shape.kink])), 0))
        variants = [precision * np.where(precision == precision[0], f, 1) for f in (1, 1.1, 1.2)]
        fits = [_fit_heights(z, log_g, usage, variant, height) for variant in variants]
        _, precision, height = min(fits, key=lambda fit: fit[0])

    def log_remainder(z: Floats) -> Floats:
        terms = np.log(height)[:, None] - 0.5 * np.outer(precision, z**2)
        top = terms.max(axis=0)
        log_q = top + np.log(np.exp(np.fmax(terms - top, -50)).sum(axis=0))
        return np.zeros_like(z) if shape.normal else shape.log_density(z) - log_q

    core = int(np.sum(precision > CORE * precision[0]))
    return NormalMixture(precision, height, core, tabulate(log_remainder, shape.kink))


def _fit_heights(
    z: Floats, log_g: Floats, usage: Floats, precision: Floats, height: Floats
) -> tuple[float, Floats, Floats]:
    """Returns the misfit and the mixture."""
    misfit, weight = fit_weights(np.log(height) - 0.5 * np.outer(z**2, precision), log_g, usage)
    return misfit, precision, height * weight


def fit_weights(terms: Floats, log_g: Floats, usage: Floats) -> tuple[float, Floats]:
    """Richardson-Lucy steps towards q/g = 1, from the components' logs (points, components).

    Returns the misfit, and a factor for each component.
    """
    share = np.exp(np.clip(terms - log_g[:, None], -50, 50))
    weight, total = np.ones(terms.shape[1]), usage @ share
    for _ in range(30):
        weight *= (usage / np.fmax(share @ weight, 1e-3)) @ share / total
    return float(usage @ np.log(share @ weight) ** 2), weight


def _tangents(z: Floats, log_g: Floats) -> tuple[Floats, Floats]:
    slope = np.minimum.accumulate(np.fmax(-2 * np.diff(log_g) / np.diff(z**2), 0))
    precision, log_height, at = [], [], 0
    while True:
        precision.append(slope[at])
        log_height.append(log_g[at] + 0.5 * slope[at] * z[at] ** 2)
        shortfall = log_g - log_height[-1] + 0.5 * slope[at] * z**2
        beyond = np.flatnonzero(shortfall[at + 1 : -1] > GAP)
        if not len(beyond):
            return np.array(precision), np.exp(log_height)
        at += 1 + beyond[0]
