"""Coordinate ascent (iterated conditional modes; Besag 1986) over components and scales.

The score is log p(γ, k, s) - log |R| at the conditional mode of γ: the log mass of k and s with
the coefficients integrated out by Laplace's method.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from priorwise.inference.modes.newton import ascend_jointly
from priorwise.inference.target.component_sweep import sweep
from priorwise.inference.target.conditional_normal import (
    MEAN,
    STATE_ROWS,
    THETA,
    VARIANCE,
    ConditionalNormal,
    invert,
    locate,
    log_share,
)
from priorwise.inference.target.density import Target
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine

CONTESTED = 2.5  # the tension above which the data contest a belief
_PROBE = 0.1  # the step in a log scale for finite differences
_FEW_JOINT = 4  # hyperparameters that move together, which are then moved singly as well


class Peaks(NamedTuple):
    """Where climbs ended, a row each."""

    theta: Floats
    component: Integers  # the last column is the expansion point
    score: Floats  # the log mass of these components and scales, by Laplace's method
    curvature: Floats  # of the score, by each learned log scale
    cavities: Floats
    sd: Floats  # of γ given them

    def scale_sd(self) -> Floats:
        return np.clip(np.nan_to_num(self.curvature), 0.25, 1e12) ** -0.5

    def tension(self) -> Floats:
        """How far each site's cavity is from its centre, in their joint sds."""
        return np.abs(self.cavities[..., MEAN]) / np.sqrt(1 + self.cavities[..., VARIANCE])

    def take(self, rows: Integers) -> Peaks:
        return Peaks(*(field[rows] for field in self))  # type: ignore[arg-type]


@routine
def _score(
    target: Target, law: ConditionalNormal, component: Integers, root: Floats, state: Floats
) -> float:
    value, log_determinant = locate(target, law, component, root, state)
    return value - log_determinant if value - log_determinant < np.inf else -np.inf


@routine
def _scale_step(below: float, here: float, above: float) -> float:
    """The move to the top of the curve a + b s + c exp(-2 s) that passes through three probes."""
    curvature = (2 * here - below - above) / (4 * math.sinh(_PROBE) ** 2)  # -c
    fall = (curvature * math.sinh(2 * _PROBE) - (above - below) / 2) / _PROBE  # -b
    if 0 < curvature < np.inf and 1e-3 * curvature < fall:
        return max(0.5 * math.log(2 * curvature / fall), -1.0)
    return 3.0 if above > here else -1.0 if below > here else 0.0


@kernel
def _climb(
    target: Target, law: ConditionalNormal, order: Integers, choices: Floats, rounds: int,
    singly: int, peaks: Peaks, state: Floats,
) -> None:  # fmt: skip
    width, root, theta = len(law.root), law.root, state[THETA]
    for m in range(len(choices)):
        component = peaks.component[m]
        for i in range(len(theta)):
            theta[i] = peaks.theta[m, i]
        score = _score(target, law, component, root, state)
        for _ in range(rounds):
            start = score
            invert(target, law, root)
            changed = sweep(target, law, theta, component, order, choices[m], root) != 0
            score = _score(target, law, component, root, state)
            for h in range(singly):
                at = theta[width + h]
                theta[width + h] = at - _PROBE
                below = _score(target, law, component, root, state)
                theta[width + h] = at + _PROBE
                above = _score(target, law, component, root, state)
                peaks.curvature[m, h] = (2 * score - below - above) / _PROBE**2
                step, room = _scale_step(below, score, above), at - target.scales[h]["floor"]
                if room < _PROBE:  # against its floor a scale is exponential
                    force = max((score - above) / _PROBE, 1 / _PROBE)
                    peaks.curvature[m, h] = force**2
                    step = _PROBE if above > score else min(1 / force - room, 0.0)
                else:
                    step = max(step, _PROBE / 2 - room)
                for attempt in range(6):
                    theta[width + h] = at + step if attempt < 5 else at
                    tried = _score(target, law, component, root, state)
                    if tried >= score - 1e-6:
                        break
                    step /= 3
                score = tried
            if not changed and not score > start + 0.05:
                break
        peaks.score[m] = score + log_share(target, law, theta, component[-1])
        for i in range(len(theta)):
            peaks.theta[m, i] = theta[i]
        if rounds:
            invert(target, law, root)
        for i in range(width):
            square = 0.0
            for c in range(i, width):
                square += law.basis[i, c] ** 2
            peaks.sd[m, i] = math.sqrt(square)
        for j in range(len(law.cavities)):
            for k in range(law.cavities.shape[1]):
                peaks.cavities[m, j, k] = law.cavities[j, k]


def climb(
    target: Target,
    law: ConditionalNormal,
    theta: Floats,
    component: Integers,
    order: Integers,
    choices: Floats,
    rounds: int = 25,
) -> Peaks:
    """Climb from each row of the starts, changing the listed sites as `choices` allow."""
    joint = int(np.count_nonzero(target.scales["joint"]))
    singly = len(target.scales) - joint * (joint > _FEW_JOINT)

    def by_coordinates(theta: Floats, component: Integers, rows: Any, rounds: int) -> Peaks:
        count, width = len(theta), len(target.columns)
        starts = np.array(theta, order="C"), np.array(component, order="C")
        curvature = np.zeros((count, len(target.scales)))
        room = np.zeros((count, *law.cavities.shape)), np.zeros((count, width))
        peaks = Peaks(*starts, np.zeros(count), curvature, *room)
        state, own = np.zeros((STATE_ROWS, theta.shape[1])), np.ascontiguousarray(choices[rows])
        _climb(target, law, order, own, rounds, singly, peaks, state)
        return peaks

    peaks = by_coordinates(theta, component, slice(None), rounds)
    if joint and rounds:
        ascend_jointly(target, peaks, by_coordinates, rounds)
    return peaks


def climb_scales(
    target: Target, law: ConditionalNormal, theta: Floats, component: Integers, rounds: int = 25
) -> Peaks:
    """The same with no site changing. With no rounds, γ alone goes to its conditional mode."""
    return climb(target, law, theta, component, np.zeros(0, np.int64), theta[:, :0], rounds)


def inflated(
    problem: Problem, law: ConditionalNormal, theta: Floats, component: Integers, places: list[int]
) -> Floats:
    """Each θ with these scales as large as they would have to be, to restrain nothing."""
    target, vague, sites = problem.target, theta.copy(), problem.target.sites
    vague[:, places] += 20
    gamma = climb_scales(target, law, vague, component, 0).theta[:, : problem.width]
    for place in places:
        if place == target.sigma:
            errors = gamma @ target.columns + target.offset - target.likelihood.response.T
            errors = np.hstack([errors, gamma @ problem.rough_rows[:-1] - problem.rough_rows[-1]])
            count = problem.model.triangle.count if problem.model.triangle else errors.shape[1]
            squares = np.sum(errors**2, axis=1) / max(count, 1)
        else:
            own = sites["owner"] == place
            gain = np.where(sites["gain"] > 0, sites["gain"], 1)[own]
            z = gamma @ problem.site_weights[own].T - sites["location"][own]
            z *= np.exp(-theta[:, sites["sigma"][own]]) * (gain > 1e-24 * gain.max()) / gain**0.5
            squares = np.mean(z**2, axis=1)
        vague[:, place] = np.fmax(0.5 * np.log(squares + 1e-300), theta[:, place])
    return vague


def root_at(target: Target, law: ConditionalNormal, theta: Floats, component: Integers) -> Floats:
    """The conditional law's triangle for these scales and components."""
    climb_scales(target, law, theta[None], component[None], 0)
    return law.root.copy()


def normal_at(
    target: Target, law: ConditionalNormal, theta: Floats, component: Integers
) -> tuple[Floats, Floats]:
    """A square root of that law's covariance, and its mean."""
    root = root_at(target, law, theta, component)
    basis = linalg.lapack.dtrtri(root[:, :-1])[0]
    return basis, basis @ root[:, -1]
