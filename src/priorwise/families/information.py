"""Curvatures of a log likelihood, for families that have no formula for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS

if TYPE_CHECKING:
    from priorwise.families.base import Family

CHUNK = 1 << 16  # numbers in a temporary array
PROBE = 1e-3  # the step of a finite difference on the scale of a link
_SIMULATED, _FEWEST_SIMULATED = 200_000, 32  # responses: in all, and for each row
LONGEST_STEP = 50.0  # that Newton's method may take in a linear predictor


def location_information(log_density: Callable[[Floats], Floats], kink: float = 1.0) -> float:
    """E[-(log g)''] for a symmetric g, as 4 ∫ (√g)'², which counts the curvature in a kink too."""
    z = kink * np.append(0, np.geomspace(1e-6, 1e9, 150_001))  # with a node on the kink
    return float(8 * np.sum(np.diff(np.exp(log_density(z) / 2)) ** 2 / np.diff(z)))


def simulated_information(family: Family, eta: Floats, size: Floats, scale: float) -> Floats:
    """The mean square of the score (K, K, rows), over responses drawn at eta (K, rows)."""
    generator, total = np.random.default_rng(0), np.zeros((len(eta), *eta.shape))
    log_scale = TRANSFORMS[family.transform].unconstrain(np.full(1, scale))
    copies = max(CHUNK // len(size), 1)
    rounds = max(_SIMULATED // len(size), _FEWEST_SIMULATED) // copies + 1
    at, sizes = np.tile(eta, copies), np.tile(size, copies)
    for _ in range(rounds):
        drawn = family.sample(at if family.further else at[0], sizes, np.array(scale), generator)
        score = family.evaluate(at[None], drawn, sizes, log_scale)[1][0]
        total += (score[:, None] * score).reshape(len(eta), len(eta), copies, -1).mean(axis=2)
    return total / rounds


def information_at_mean(family: Family, eta: Floats, size: Floats, scale: float) -> Floats:
    """Fisher's information, where the curvature is linear in the response."""
    expected = family.mean(eta[0]) * size**family.has_trials
    around = eta + PROBE * np.array([[-1.0], [0.0], [1.0]])
    levels = family.log_likelihood(around, expected, size, np.full(3, scale))
    return np.fmax(-np.diff(levels, 2, axis=0) / PROBE**2, 0)[None]


def limited(curvature: Floats, gradient: Floats) -> Floats:
    """Far out a log likelihood can be straight, and a Newton step endless."""
    return np.fmax(curvature, np.abs(gradient) / LONGEST_STEP)


def positive(curvature: Floats) -> Floats:
    """With none at zero, so that every row has a working response."""
    return np.fmax(curvature, 1e-10 * np.nanmax(curvature, initial=0) + 1e-300)


def definite(information: Floats) -> Floats:
    """A semidefinite information (K, K, rows), made definite in place."""
    for k, line in enumerate(information):
        line[k] = positive(line[k]) * (1 + 1e-8)
    return information
