"""Modes that heavy-tailed errors make in a direction that only some rows inform.

The rows of a rare level or cell may fall into clusters, and rows of high leverage may contradict
the rest. Each reading is a mode that differs from the best one only in those rows' fit, so K such
sets of rows make 2^K modes, however many the other rows are. Each set is therefore searched alone,
with the other rows and the priors held at their quadratic expansion, and is weighed by

    log mass = true log density - ½ log |precision|
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, compress, product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.inference import thresholds
from priorwise.inference.modes.ascent import root_at
from priorwise.inference.modes.rare_rows import (
    LEVERAGE,
    RIVAL,
    TIMES_TYPICAL,
    elemental_starts,
    rare_sets,
)
from priorwise.inference.target.conditional_normal import ConditionalNormal
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Booleans, Floats, Integers

_OUTLYING = 3.0  # sigmas, from which a row is an outlier, or its fit has moved
_FAR = 4.0  # sigmas. No valley parts a nearer outlier's fit from the others'
_TRIED = 50.0  # times its leverage, an outlier's chance of a try: a rival cluster gets ten or more
_NEAR, _SLIGHT = 0.3, 0.1  # of a row's move: others that move so far are given up; are kept exact
_ALONE = 0.6  # the leverage of a row that can be given up while its neighbours stay fitted
_ALSO_EXACT, _MOST_STEPS = 32, 40
_PINNED = 100  # times its usual weight, for a row that a start fits
_STRAIN = 2.0  # nats that giving up such a row would save, for that to be tried
_MOST_JOINED, _MOST_PAIRS = 64, 256  # modes that pairs may add to a set; and starts in one round
_VALLEY = 1.0  # nats under the lower of two modes. Hamiltonian steps cross a shallower one,
_BEYOND = 5.0  # unless the other mode lies so many sds away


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
    exchanged: Booleans  # the rows that it makes outliers, or fits in their place

    @property
    def moved(self) -> Booleans:
        sizes = np.abs(self.moves)
        return (sizes > _OUTLYING) & (self.exchanged | (sizes > _SLIGHT * sizes.max()))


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
    searches = [
        _Search(problem, theta, root_at(problem.target, law, theta, components)[:, :-1], depth)
        for components in np.unique([own, dropped], axis=0)
    ]
    for search in searches:
        search.add(chain(search.by_exchange(), search.by_sets()), found)
    sets = []
    for modes in chain(*(_completed(searches, each) for each in _in_sets(found))):
        shifts, mass, volume, *_ = zip(*modes, strict=True)
        rows = searches[0].matrix[np.any([mode.moved for mode in modes], axis=0)]
        rows = np.pad(rows, [(0, 0), (0, len(theta) - rows.shape[1])])
        table = np.array([0 * theta, *shifts]), np.array([0, *mass]), np.abs(volume).max()
        sets.append(LocalModes(*table, rows, theta))
    return sets


def _in_sets(found: list[_Mode]) -> list[list[_Mode]]:
    """Modes that move some of the same rows are of one set. A sum of others joins no sets."""
    if not found:
        return []
    from scipy.sparse.csgraph import connected_components

    moved = np.array([mode.moved for mode in found])
    overlap, simple = moved @ moved.T.astype(float) > 0, ~_are_sums(found)
    count, labels = connected_components(overlap[np.ix_(simple, simple)])
    touched = overlap[:, simple] @ (labels[:, None] == np.arange(count))
    inside = touched & (touched.sum(axis=1, keepdims=True) == 1)
    return [list(compress(found, each)) for each in inside.T]


def _completed(searches: list[_Search], first: list[_Mode]) -> list[list[_Mode]]:
    """A set with the modes that make several of its exchanges at once.

    If those are too many, it is split into sets within which all exclude one another.
    """
    modes, done = list(first), 0
    while done < len(modes) <= len(first) + _MOST_JOINED:
        fresh, done = modes[done:], len(modes)
        for search in searches:
            search.add(search.by_pairs(fresh, first), modes)
    if done == len(modes):
        return [modes]
    sets: list[list[_Mode]] = []
    for mode in sorted(compress(first, ~_are_sums(first)), key=lambda mode: mode.moved.sum()):
        if rivals := [own for own in sets if all(mode.exchanged @ m.exchanged for m in own)]:
            rivals[0].append(mode)
        else:
            sets.append([mode])
    return sets


def _are_sums(found: list[_Mode]) -> Booleans:
    """Whether each mode only makes the moves of several smaller ones at once."""
    moved = np.array([mode.moved for mode in found])
    columns = moved.any(axis=0)
    moves, moved = np.array([mode.moves[columns] for mode in found]), moved[:, columns]
    left, sizes = moves.copy(), moved.sum(axis=1)
    for m in np.argsort(sizes):
        agree = np.abs(left[:, moved[m]] - moves[m, moved[m]]).max(axis=1) < _OUTLYING
        left[agree & (sizes > sizes[m])] -= moves[m]
    return np.abs(left).max(axis=1) < _OUTLYING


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

    def __init__(self, problem: Problem, theta: Floats, root: Floats, depth: float) -> None:
        model, rows = problem.model, problem.model.rows
        assert rows is not None
        self.problem, self.theta, self.root, self.rows = problem, theta, root, rows
        self.depth = depth
        self.eta, self.log_scale = problem.predictors(theta), theta[problem.target.sigma]
        self.z, self.unit = residuals(model.family, rows, self.eta, self.log_scale)
        main = model.predictor_of[problem.order] == 0
        self.matrix = (problem.target.columns * main[:, None] / self.unit).T
        self.white = linalg.solve_triangular(root, self.matrix.T, "T", check_finite=False).T
        self.variance = np.einsum("ij,ij->i", self.white, self.white)
        self.slope, self.weight = self._information(np.arange(len(self.z)), 0 * self.z)
        self.outlying, self.leverage = np.abs(self.z) > _OUTLYING, self.variance * self.weight

    def add(self, modes: Iterable[_Mode], found: list[_Mode]) -> None:
        """Those that are new, heavy enough and separate."""
        for mode in modes:
            gaps = (np.abs(mode.moves - other.moves).max() for other in found)
            weighty = mode.mass > -self.depth and mode.moved.any()
            if weighty and all(gap > _OUTLYING for gap in gaps) and self._is_separate(mode):
                found.append(mode)

    def by_exchange(self) -> Iterator[_Mode]:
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
                yield mode

    def by_sets(self) -> Iterator[_Mode]:
        """From elemental starts, in each set of rows that holds several directions."""
        frequency = self.rows.frequency
        spare = np.fmax(1 - self.weight / np.fmax(frequency, 1e-300), 0)
        white = self.white * np.sqrt(frequency)[:, None]
        for members, count in rare_sets(white, spare, self.outlying):
            fitted = elemental_starts(self.outlying[members], count, len(self.root))
            yield from self._climb(members, _PINNED * frequency[members] * fitted)

    def by_pairs(self, first: list[_Mode], second: list[_Mode]) -> Iterator[_Mode]:
        """From the exchanges of two modes at once, where those are of different rows."""
        pairs = [(a.mass + b.mass, a, b) for a, b in product(first, second)]
        pairs = [p for p in pairs if p[0] > -self.depth and not p[1].exchanged @ p[2].exchanged]
        if pairs := sorted(pairs, key=lambda pair: -pair[0])[:_MOST_PAIRS]:
            exchanged = np.array([a.exchanged | b.exchanged for _, a, b in pairs])
            moved = np.any([mode.moved for mode in first + second], axis=0)
            members = np.flatnonzero(moved | exchanged.any(axis=0))
            fitted = np.unique(exchanged[:, members] == self.outlying[members], axis=0)
            yield from self._climb(members, _PINNED * self.rows.frequency[members] * fitted)

    def _levers(self) -> Booleans:
        """The fitted rows of high leverage that the other rows alone would fit far otherwise."""
        least = max(LEVERAGE, min(TIMES_TYPICAL * self.leverage.mean(), 0.5))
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
        return bool(gained > RIVAL * lost)

    def _from_row(self, row: int, reach: Floats, near: Booleans) -> Iterator[_Mode]:
        """With all the near rows left out at first; and with each that can go alone."""
        exact = np.abs(reach) > _SLIGHT
        exact[np.argsort(-np.abs(reach))[:_ALSO_EXACT]] = True
        members, displaced = np.flatnonzero(exact), near & ~self.outlying
        # A row that hardly moves may still hold the others against their priors.
        strain = 0.5 * self.weight * (reach * self.z[row]) ** 2 > _STRAIN * (1 - self.leverage)
        tried = np.where(near, displaced & (displaced.sum() > 1), strain & ~self.outlying)
        singly = np.flatnonzero(tried & exact & (self.leverage > _ALONE))
        outs = [near[members], *(members == singly[:, None])]
        weights = np.where(outs, 0.0, self.weight[members])
        if self.outlying[row]:
            weights[:, members == row] = _PINNED * self.rows.frequency[row]
        return self._climb(members, weights)

    def _climb(self, members: Integers, weights: Floats) -> Iterator[_Mode]:
        """By EM, from the least-squares fit with each row of these weights for the members."""
        basis = np.linalg.qr(self.white[members].T)[0]
        own = self.white[members] @ basis
        rest = np.eye(own.shape[1]) - (own.T * self.weight[members]) @ own
        damped = rest + 1e-12 * np.eye(len(rest))
        pull, positions = -self.slope[members] @ own, np.zeros((len(weights), len(rest)))
        slopes = np.where(weights == self.weight[members], self.slope[members], 0)
        slopes += weights * self.z[members] * (weights > self.weight[members])
        going = np.arange(len(weights))
        for _ in range(_MOST_STEPS):
            forces = pull - positions[going] @ rest + slopes[going] @ own
            precisions = damped + (own.T * weights[going, None]) @ own
            steps = np.linalg.solve(precisions, forces[..., None])[..., 0]
            positions[going] += steps
            slopes[going], weights[going] = self._information(members, positions[going] @ own.T)
            if not len(going := going[np.abs(steps @ own.T).max(axis=1) > 0.02]):
                break
        for at in np.unique(np.round(positions @ own.T / _OUTLYING), True, axis=0)[1]:
            shift, position = np.zeros(len(self.theta)), basis @ positions[at]
            shift[: len(basis)] = linalg.solve_triangular(self.root, position, check_finite=False)
            volume = -0.5 * np.linalg.slogdet(damped + (own.T * weights[at]) @ own)[1]
            moves = self.white @ position
            exchanged = (np.abs(self.z - moves) > _OUTLYING) != self.outlying
            mass = self._gain(shift) + volume
            yield _Mode(shift, mass, volume, moves, exchanged & (np.abs(moves) > 1))

    def _is_separate(self, mode: _Mode) -> bool:
        """Whether a valley lies between the two, or else the peak was only a saddle."""
        end = self._gain(mode.shift)
        lowest = min(self._gain(share * mode.shift) for share in (0.25, 0.5, 0.75))
        near = float(np.linalg.norm(self.root @ mode.shift[: len(self.root)])) < _BEYOND
        return end > _VALLEY or lowest < min(end, 0) - _VALLEY * near

    def _information(self, members: Integers, moves: Floats) -> tuple[Floats, Floats]:
        """These rows' slopes and EM weights, once their fits have moved (..., members)."""
        members = np.broadcast_to(members, moves.shape).ravel()
        rows, eta, unit = self.rows, self.eta[:, members], self.unit[members]
        eta[0] += moves.ravel() * unit
        given = rows.response[members], rows.size[members], self.log_scale, False
        slope, curvature = self.problem.model.family.information(eta, *given)
        both = rows.frequency[members] * np.array([slope[0] * unit, curvature[0, 0] * unit**2])
        return both[0].reshape(moves.shape), both[1].reshape(moves.shape)

    def _gain(self, shift: Floats) -> float:
        return float(evaluate(self.problem.target, (self.theta + shift)[None])[0][0]) - self._level

    @cached_property
    def _level(self) -> float:
        return float(evaluate(self.problem.target, self.theta[None].copy())[0][0])
