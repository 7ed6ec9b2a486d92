"""Curvatures of a log likelihood, for families that have no formula for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import evaluate_packed
from priorwise.numerics.transforms import TRANSFORMS

if TYPE_CHECKING:
    from priorwise.families.base import Family

CHUNK = 1 << 16  # numbers in a temporary array
PROBE = 1e-3  # the step of a finite difference on the scale of a link
_ANCILLARY_STEP = 1e-5  # and in an ancillary coefficient
_SIMULATED, _FEWEST_SIMULATED = 200_000, 32  # responses: in all, and for each row
LONGEST_STEP = 50.0  # that Newton's method may take in a linear predictor


def observed_information(
    family: Family, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
) -> tuple[Floats, Floats]:
    """`Family.information` for one predictor, by finite differences.

    Error laws have kinks and bend both ways: on the way to a mode they get the weights of the EM
    algorithm, and at it their curvature averaged over about a sigma.
    """
    errors, log_scales = family.location_scale, np.full(3, log_scale)
    unit = np.exp(log_scale) / np.sqrt(size) if errors else np.ones(1)
    at, probe = eta[0], (0.8 if errors else PROBE) * unit
    if errors:  # measured from the response, so that no rounding swallows a probe
        residual, response = response - at, np.zeros(len(at))
        at = -np.where(np.abs(residual) < 0.02 * unit, 0.02 * unit, residual)  # off a kink
    etas = np.array([at, at - probe, at + probe])
    if family.ancillary:
        given = family.likelihood(response, size, np.ones(len(size))), log_scales
        packed = np.hstack([etas, np.tile(eta[1:, 0], (3, 1))])
        gradient, before, after = evaluate_packed(given[0], packed, given[1])[1, :, : len(at)]
    else:
        gradient, before, after = family.evaluate(etas, response, size, log_scales)[1]
    curvature = (before - after) / (2 * probe)
    if errors:
        secant = -gradient / at if np.any(np.abs(at) > 0.03 * unit) else unit**-2
        gradient = secant * residual
        curvature = np.fmax(curvature, 0.4 * secant) if at_mode else secant
    else:
        curvature = limited(curvature, gradient)
    return gradient[None], positive(curvature)[None, None]


def ancillary_information(
    family: Family, eta: Floats, response: Floats, frequency: Floats
) -> tuple[Floats, Floats, Floats]:
    """`Family.ancillary_information`, by finite differences."""
    likelihood, count = family.likelihood(response, frequency, frequency), len(frequency)
    packed = np.tile(likelihood.pack(eta), (2, 1))
    second = np.empty((likelihood.ancillary, likelihood.length))
    for number, row in enumerate(second):
        packed[:, count + number] += (-_ANCILLARY_STEP, _ANCILLARY_STEP)
        before, after = evaluate_packed(likelihood, packed, np.zeros(2))[1]
        row[:], packed[:, count + number] = before - after, eta[1 + number, 0]
    second /= 2 * _ANCILLARY_STEP
    gradient = evaluate_packed(likelihood, packed[:1], np.zeros(1))[1, 0, count:]
    return gradient, second[:, :count], (second[:, count:] + second[:, count:].T) / 2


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
