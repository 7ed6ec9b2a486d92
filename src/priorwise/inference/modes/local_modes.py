"""Modes that heavy-tailed errors make in a direction that only some rows inform.

The rows of a rare level or cell may fall into clusters, and rows of high leverage may contradict
the rest. Each reading is a mode that differs from the best one only in those rows' fit, so K such
sets of rows make 2^K modes, however many the other rows are. Each set is therefore searched alone,
with the other rows and the priors held at their quadratic expansion, and is weighed by

    log mass = true log density - ½ log |precision|
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.inference import thresholds
from priorwise.inference.modes.ascent import root_at
from priorwise.inference.target.conditional_normal import ConditionalNormal
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Booleans, Floats, Integers

_OUTLYING = 3.0  # sigmas, from which a row is an outlier, or its fit has moved
_FAR = 4.0  # sigmas. No valley parts a nearer outlier's fit from the others'
_TRIED = 50.0  # times its leverage, an outlier's chance of a try: a rival cluster gets ten or more
_RIVAL = 0.22  # outliers fitted for each row given up. One against five is too light to matter
_LEVERAGE, _TIMES_MEAN = 0.02, 2.0  # a fitted row that is over both may be holding a slope
_NEAR, _SLIGHT = 0.3, 0.1  # of a row's move: others that move so far are given up; are kept exact
_ALONE = 0.6  # the leverage of a row that can be given up while its neighbours stay fitted
_ALSO_EXACT, _MOST_STEPS = 32, 40
_VALLEY = 1.0  # nats under the lower of two modes. Hamiltonian steps cross a shallower one


class LocalModes(NamedTuple):
    """The modes of one set of rows. The first is the one from which the others were sought."""

    shifts: Floats  # (modes, len(θ)), from that one
    mass: Floats  # in logarithms, less its own
    unevenness: float  # the most that another's log volume differs from its own
    rows: Floats  # (rows, len(θ)): their columns, over their errors' scales
    origin: Floats  # θ at the first

    @property
    def discriminants(self) -> Floats:
        """Their product with (θ, 1) is largest for the mode that fits these rows most like θ."""
        moves = self.shifts @ self.rows.T
        weights = moves @ self.rows
        return np.column_stack([weights, -weights @ self.origin - 0.5 * np.sum(moves**2, axis=1)])

    def nearest(self, thetas: Floats) -> Integers:
        table = self.discriminants
        return np.argmax(thetas @ table[:, :-1].T + table[:, -1], axis=1)


class _Mode(NamedTuple):
    shift: Floats
    mass: float
    volume: float  # in logarithms
    moves: Floats  # of each row's fit, in sigmas


def has_heavy_errors(family: Family) -> bool:
    return family.has_sigma and not family.main.log_concave


def residuals(
    family: Family, rows: Rows, eta: Floats, log_scale: Floats | float
) -> tuple[Floats, Floats]:
    """In units of each row's sigma, at eta (..., predictors, rows); and those units."""
    unit = family.row_scale(eta, np.exp(log_scale)) / np.sqrt(rows.size)
    fitting = np.atleast_2d(family.start(rows.response, rows.size))[0]
    return (fitting - eta[..., 0, :]) / unit, unit


def local_modes(
    problem: Problem, law: ConditionalNormal, theta: Floats, component: Integers, depth: float
) -> list[LocalModes]:
    """Those within `depth` nats of the peak θ. The law is expanded there, with EM's weights."""
    own, found = np.append(component[:-1], 0), list[_Mode]()
    # A kept belief holds its quantity still. It may also be dropped for a rival cluster's sake.
    dropped = np.where(np.append(problem.beliefs, False), problem.widest, own)
    for components in np.unique([own, dropped], axis=0):
        search = _Search(problem, theta, root_at(problem.target, law, theta, components)[:, :-1])
        for mode in search.modes():
            gaps = (np.abs(mode.moves - other.moves).max() for other in found)
            if mode.mass > -depth and all(gap > _OUTLYING for gap in gaps):
                found.append(mode)
    return _in_sets(found, search.matrix, theta) if found else []


def _in_sets(found: list[_Mode], matrix: Floats, theta: Floats) -> list[LocalModes]:
    """Modes that move some of the same rows are of one set."""
    from scipy.sparse.csgraph import connected_components

    moved = np.abs([mode.moves for mode in found])
    moved = moved > np.fmax(_OUTLYING, _SLIGHT * moved.max(axis=1, keepdims=True))
    count, labels = connected_components(moved @ moved.T.astype(float))
    sets = []
    for label in range(count):
        shifts, mass, volume, _ = zip(
            *(found[m] for m in np.flatnonzero(labels == label)), strict=True
        )
        rows = matrix[moved[labels == label].any(axis=0)]
        rows = np.pad(rows, [(0, 0), (0, len(theta) - matrix.shape[1])])
        own = np.array([0 * theta, *shifts]), np.array([0, *mass]), np.abs(volume).max()
        sets.append(LocalModes(*own, rows, theta))
    return sets


def to_expand(sets: list[LocalModes]) -> list[int]:
    """Which sets' modes get expansions, in every combination. A shift can join the others'."""
    order = np.argsort([-each.unevenness for each in sets]).tolist()
    uneven = [s for s in order if sets[s].unevenness > thresholds.UNEVEN_MODES or len(sets) == 1]
    counts = np.cumsum([np.log(len(sets[s].mass)) for s in uneven])
    return uneven[: np.sum(counts <= np.log(thresholds.MOST_COMBINATIONS))]


def combinations(sets: list[LocalModes], depth: float) -> list[tuple[int, ...]]:
    """A mode of each set, in every way that lies within `depth` nats of the first ones."""
    every = product(*(range(len(each.mass)) for each in sets))
    return [at for at in every if sum(s.mass[m] for s, m in zip(sets, at, strict=True)) > -depth]


class _Search:
    """About one peak. Fits are in sigmas, and γ is whitened by the root of its precision there."""

    def __init__(self, problem: Problem, theta: Floats, root: Floats) -> None:
        model, rows = problem.model, problem.model.rows
        assert rows is not None
        self.problem, self.theta, self.root, self.rows = problem, theta, root, rows
        self.eta, self.log_scale = problem.predictors(theta), theta[problem.target.sigma]
        self.z, self.unit = residuals(model.family, rows, self.eta, self.log_scale)
        main = model.predictor_of[problem.order] == 0
        self.matrix = (problem.target.columns * main[:, None] / self.unit).T
        self.white = linalg.solve_triangular(root, self.matrix.T, "T", check_finite=False).T
        self.variance = np.einsum("ij,ij->i", self.white, self.white)
        self.slope, self.weight = self._information(np.arange(len(self.z)), 0 * self.z)
        self.outlying, self.leverage = np.abs(self.z) > _OUTLYING, self.variance * self.weight

    def modes(self) -> Iterator[_Mode]:
        """From each outlier fitted in place of the rows near it, and each lever left out."""
        chance = _TRIED * self.variance * self.rows.frequency
        chosen = np.random.default_rng(0).random(len(chance)) < chance
        left = ((np.abs(self.z) > _FAR) & chosen) | self._levers()
        while left.any():
            row = int(np.argmax(left * np.abs(self.z).clip(1e-9)))
            left[row], reach = False, self.white @ self.white[row] / self.variance[row]
            near = np.abs(reach) > _NEAR
            if not self.outlying[row]:
                left &= self.outlying | (np.abs(reach) < 1 - _NEAR)
            elif not self._has_following(row, reach, near):
                continue
            for mode in self._from_row(row, reach, near):
                left &= ~self.outlying | (np.abs(self.z - mode.moves) > _OUTLYING - 1)
                if np.abs(mode.moves).max() > _OUTLYING and self._is_separate(mode):
                    yield mode

    def _levers(self) -> Booleans:
        """The fitted rows of high leverage that the other rows alone would fit far otherwise."""
        least = max(_LEVERAGE, min(_TIMES_MEAN * self.leverage.mean(), 0.5))
        if (high := ~self.outlying & (self.leverage > least)).any():
            own = self.white[high]
            rest = (1 + 1e-9) * np.eye(own.shape[1]) - (own.T * self.weight[high]) @ own
            pull = self.slope[high] @ own
            step = np.linalg.solve(rest, pull)
            high[high] = (np.abs(own @ step) > _OUTLYING) & (step @ pull > _OUTLYING)
        return high

    def _has_following(self, row: int, reach: Floats, near: Booleans) -> bool:
        """Whether enough outliers would be fitted with this one, for the rows that it displaces."""
        errors = np.abs(self.z - reach * self.z[row])
        joining = self.outlying & (errors < _OUTLYING + 0.2 * abs(self.z[row]))
        gained, lost = np.array([joining, ~self.outlying]) @ (near * self.rows.frequency)
        return bool(gained > _RIVAL * lost)

    def _from_row(self, row: int, reach: Floats, near: Booleans) -> Iterator[_Mode]:
        """With all the near rows left out at first; and with each that can go alone."""
        exact = np.abs(reach) > _SLIGHT
        exact[np.argsort(-np.abs(reach))[:_ALSO_EXACT]] = True
        members, displaced = np.flatnonzero(exact), np.flatnonzero(near & ~self.outlying)
        singly = displaced[(self.leverage[displaced] > _ALONE) & (len(displaced) > 1)]
        for out in [np.flatnonzero(near), *singly]:
            weight = self.weight[members] * np.where(np.isin(members, out), 0.0, 1.0)
            if self.outlying[row]:
                weight[members == row] = 100 * self.rows.frequency[row]
            yield self._climb(members, weight)

    def _climb(self, members: Integers, weight: Floats) -> _Mode:
        """By EM, from the least-squares fit with these weights for the members."""
        basis = np.linalg.qr(self.white[members].T)[0]
        own = self.white[members] @ basis
        rest = np.eye(own.shape[1]) - (own.T * self.weight[members]) @ own
        damped = rest + 1e-12 * np.eye(len(rest))
        pull, position = -self.slope[members] @ own, np.zeros(own.shape[1])
        slope = np.where(weight == self.weight[members], self.slope[members], 0)
        slope += weight * self.z[members] * (weight > self.weight[members])
        for _ in range(_MOST_STEPS):
            precision = damped + (own.T * weight) @ own
            step = np.linalg.solve(precision, pull - rest @ position + slope @ own)
            position += step
            slope, weight = self._information(members, own @ position)
            if not np.abs(own @ step).max() > 0.02:
                break
        shift = np.zeros(len(self.theta))
        shift[: len(basis)] = linalg.solve_triangular(
            self.root, basis @ position, check_finite=False
        )
        volume = -0.5 * np.linalg.slogdet(damped + (own.T * weight) @ own)[1]
        return _Mode(shift, self._gain(shift) + volume, volume, self.white @ (basis @ position))

    def _is_separate(self, mode: _Mode) -> bool:
        """Whether a valley lies between the two, or else the peak was only a saddle."""
        end = self._gain(mode.shift)
        lowest = min(self._gain(share * mode.shift) for share in (0.25, 0.5, 0.75))
        return end > _VALLEY or lowest < min(end, 0) - _VALLEY

    def _information(self, members: Integers, moves: Floats) -> tuple[Floats, Floats]:
        """These rows' slopes and EM weights, once their fits have moved."""
        rows, eta, unit = self.rows, self.eta[:, members], self.unit[members]
        eta[0] += moves * unit
        given = rows.response[members], rows.size[members], self.log_scale, False
        slope, curvature = self.problem.model.family.information(eta, *given)
        frequency = rows.frequency[members]
        return frequency * slope[0] * unit, frequency * curvature[0, 0] * unit**2

    def _gain(self, shift: Floats) -> float:
        return float(evaluate(self.problem.target, (self.theta + shift)[None])[0][0]) - self._level

    @cached_property
    def _level(self) -> float:
        return float(evaluate(self.problem.target, self.theta[None].copy())[0][0])
