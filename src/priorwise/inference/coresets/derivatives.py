"""Each row's log likelihood as a quadratic about one point, and what that leaves out.

A row sees the parameters through a few *inputs*: its predictors, and those that all rows share,
which are the ancillary coefficients, whitened, and the family's log scale. Input k changes by
z_k'x_k, where x_k is its parameters less the point's, in posterior sds.

Derivatives by the inputs are differences over `REACH` sds of each, so that the same three
evaluations show any kink or bend within the posterior's range.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from priorwise.data.rows import Rows
from priorwise.model.model import Model
from priorwise.model.predictors import add_up, column_centres
from priorwise.numerics.arrays import Floats
from priorwise.numerics.rows import evaluate_packed

REACH = 5.0  # sds
_SHORTEST, _LONGEST = 1e-7, 0.5  # step, on the scale of a link or in sigmas
_CUBIC = 15**0.5 / REACH**3  # the root mean square of x³ for a normal x, over its value at REACH


@dataclass(frozen=True, eq=False)
class Point:
    """A posterior's centre, and its spread in each input's parameters."""

    model: Model  # without rows, so that it can travel to a worker
    coefficients: Floats
    log_scale: float
    shift: Floats  # what centring takes from each column
    roots: tuple[Floats, ...]  # R'R is the covariance of a predictor's centred coefficients
    directions: Floats  # one sd of each shared input, in the ancillary coefficients and log scale
    steps: Floats  # along those, in sds

    @classmethod
    def of(
        cls, model: Model, coefficients: Floats, log_scale: float, root: Floats, scale_sd: float
    ) -> Point:
        """The coefficients' covariance is root' root."""
        centres = column_centres(model)
        root = centres.centre(root.copy())
        roots = tuple(
            np.asarray(np.linalg.qr(root[:, own.columns], "r")) for own in model.predictors
        )
        shared = np.linalg.qr(root[:, list(model.ancillary)], "r")
        directions = np.pad(shared, [(0, 1), (0, 1)])
        directions[-1, -1] = scale_sd
        directions = directions[: len(shared) + model.hyperparameters[0].learned]
        steps = [_step(model, coefficients, log_scale, each) for each in directions]
        spread = centres.shift, roots, directions, np.array(steps)
        return cls(without_rows(model), coefficients, log_scale, *spread)

    @property
    def scale_sd(self) -> float:
        """Of the log scale, which must be learned."""
        return float(self.directions[-1, -1])

    @property
    def unit(self) -> float:
        """Of the main predictor."""
        return float(np.exp(self.log_scale)) if self.model.family.has_sigma else 1.0


def _step(model: Model, coefficients: Floats, log_scale: float, direction: Floats) -> float:
    """So short that two of them leave every row possible, as they do not if cutpoints cross."""
    assert model.rows is not None
    step, moved = min(REACH, _LONGEST / np.abs(direction).max()), np.array([coefficients] * 2)
    while direction[:-1].any() and step > _SHORTEST:
        change = np.outer([-2 * step, 2 * step], direction[:-1])
        moved[:, list(model.ancillary)] = coefficients[list(model.ancillary)] + change
        if np.isfinite(row_levels(model, model.rows, moved, np.full(2, log_scale))).all():
            break
        step /= 2
    return step


def without_rows(model: Model) -> Model:
    """All that a pass needs of a model."""
    return replace(model, rows=None, stream=None, sites=(), blocks=())


class Quadratic(NamedTuple):
    """g'x + x'Hx / 2, summed over some rows."""

    gradient: Floats
    hessian: Floats


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Of some rows, times their frequencies. All are zero in a row whose remainder is infinite."""

    columns: tuple[Floats, ...]  # each input's z, as (its parameters, rows)
    first: Floats  # (inputs, rows)
    second: Floats  # (inputs, inputs, rows)
    sd: Floats  # of each input, as (inputs, rows)
    remainder: Floats  # its typical size, in nats
    predictors: int  # the inputs after these are shared, and their z is one

    @property
    def places(self) -> list[slice]:
        """Of each input's parameters."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, self.columns)]))]

    def total(self, weight: Floats) -> Quadratic:
        """The sum of the rows' quadratics with these weights."""
        places, columns, count = self.places, self.columns, self.predictors
        gradient = np.hstack([z @ (weight * g) for z, g in zip(columns, self.first, strict=True)])
        hessian, shared = np.empty((len(gradient), len(gradient))), places[count - 1].stop
        for j in range(count):
            for k in range(j + 1):
                block = columns[j] @ (columns[k] * (weight * self.second[j, k])).T
                hessian[places[j], places[k]], hessian[places[k], places[j]] = block, block.T
            block = columns[j] @ (weight * self.second[j, count:]).T
            hessian[places[j], shared:], hessian[shared:, places[j]] = block, block.T
        own = hessian[shared:, shared:]
        for j, line in enumerate(self.second[count:, count:]):
            own[j, : j + 1] = own[: j + 1, j] = line[: j + 1] @ weight
        return Quadratic(gradient, hessian)

    def inner(self, other: Quadratic) -> Floats:
        """Each row's inner product with a quadratic, entry by entry: the transpose of `total`."""
        places, columns, count = self.places, self.columns, self.predictors
        shared = places[count - 1].stop
        found = other.gradient[shared:] @ self.first[count:]
        for j in range(count):
            found += other.gradient[places[j]] @ columns[j] * self.first[j]
            for k in range(j + 1):
                turned = other.hessian[places[k], places[j]] @ columns[j]
                found += (
                    np.einsum("ij,ij->j", turned, columns[k]) * self.second[j, k] * (2 - (j == k))
                )
            turned = other.hessian[shared:, places[j]] @ columns[j]
            found += 2 * np.einsum("ij,ij->j", turned, self.second[j, count:])
        own = other.hessian[shared:, shared:] * (2 - np.eye(len(columns) - count))
        for j, line in enumerate(self.second[count:, count:]):
            found += own[j, : j + 1] @ line[: j + 1]
        return found

    def squared(self) -> Derivatives:
        """With each entry of each row's quadratic squared."""
        columns = tuple(z**2 for z in self.columns)
        return replace(self, columns=columns, first=self.first**2, second=self.second**2)


def _packed(model: Model, rows: Rows, coefficients: Floats) -> Floats:
    """eta as the family's kernel reads it, for coefficients (points, all)."""
    formulas = zip((rows, *rows.further), model.predictors, strict=True)
    parts = [add_up(own, coefficients[:, predictor.columns]) for own, predictor in formulas]
    return parts[0] if model.single else np.hstack([*parts, coefficients[:, list(model.ancillary)]])


def row_levels(model: Model, rows: Rows, coefficients: Floats, log_scale: Floats) -> Floats:
    """Each row's kernel times its frequency, as (points, rows)."""
    likelihood = model.family.likelihood(rows.response, rows.size, rows.frequency)
    eta = _packed(model, rows, coefficients)
    return evaluate_packed(likelihood, eta, log_scale)[0, :, : len(rows.size)]


def derivatives(point: Point, rows: Rows) -> Derivatives:
    """Those of the kernel. The normaliser's are in `scale_derivatives`."""
    model, count, predictors = point.model, len(rows.size), len(point.roots)
    formulas = zip(point.roots, (rows, *rows.further), model.predictors, strict=True)
    columns = [root @ (own.matrix - point.shift[at.columns]).T for root, own, at in formulas]
    columns += [np.ones((1, count))] * len(point.steps)
    sd = np.sqrt([np.einsum("ij,ij->j", z, z) for z in columns])
    unit = np.append(point.unit, np.ones(len(sd) - 1))[:, None]
    steps = np.clip(REACH * sd, _SHORTEST * unit, _LONGEST * unit)
    steps[predictors:] = point.steps[:, None]

    pairs = list(combinations(range(predictors, len(sd)), 2))
    axes = np.eye(len(sd))
    moves = np.vstack([0 * axes[0], axes, -axes, *(axes[j] + axes[k] for j, k in pairs)])
    value, slope = _evaluate(point, rows, moves, steps)
    up, down = slice(1, 1 + len(sd)), slice(1 + len(sd), 1 + 2 * len(sd))
    odd, even = (value[up] - value[down]) / 2, (value[up] + value[down]) / 2 - value[0]

    first, second = odd / steps, np.empty((len(sd), *sd.shape))
    first[:predictors] = slope[0]
    second[:, :predictors] = (slope[up] - slope[down]) / (2 * steps[:, None])
    second[:predictors, predictors:] = second[predictors:, :predictors].swapaxes(0, 1)
    for k in range(predictors, len(sd)):
        second[k, k] = 2 * even[k] / steps[k] ** 2
    for both, (j, k) in zip(value[down.stop :], pairs, strict=True):
        second[j, k] = second[k, j] = (both - value[1 + j] - value[1 + k] + value[0]) / (
            steps[j] * steps[k]
        )

    # What the quadratic misses at each probe: in the value, and in the predictors' slopes.
    own = np.einsum("kki->ki", second)
    missed = (np.abs(odd - first * steps) + np.abs(even - own * steps**2 / 2)).sum(axis=0)
    bent = np.abs(slope[up][predictors:] + slope[down][predictors:] - 2 * slope[0])
    missed += (bent * steps[:predictors]).sum(axis=(0, 1)) / 2
    # A cubic is far smaller at typical draws. What rivals the quadratic term is a kink, and is not.
    remainder = missed * np.clip((missed / (np.abs(even).sum(axis=0) + 1e-300)) ** 2, _CUBIC, 1)
    if (lost := ~np.isfinite(remainder + second.sum(axis=(0, 1)))).any():
        first[:, lost], second[..., lost], remainder[lost] = 0, 0, np.inf
    first, second, remainder = (part * rows.frequency for part in (first, second, remainder))
    return Derivatives(tuple(columns), first, second, sd, remainder, predictors)


def _evaluate(point: Point, rows: Rows, moves: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """The kernel (moves, rows) and its slopes (moves, predictors, rows), after so many steps."""
    model, count, predictors = point.model, len(rows.size), len(point.roots)
    eta = np.repeat(_packed(model, rows, point.coefficients[None]), len(moves), axis=0)
    for k in range(predictors):
        eta[:, k * count : (k + 1) * count] += moves[:, k, None] * steps[k]
    shared = (moves[:, predictors:] * point.steps) @ point.directions
    eta[:, predictors * count :] += shared[:, :-1]
    log_scale = point.log_scale + shared[:, -1]
    likelihood = model.family.likelihood(rows.response, rows.size, np.ones(count))
    value, slope, _ = evaluate_packed(likelihood, eta, log_scale)
    return value[:, :count], slope[:, : predictors * count].reshape(len(moves), predictors, count)


def scale_probes(point: Point) -> Floats:
    """The log scales at which `scale_derivatives` needs the normaliser."""
    return point.log_scale + point.steps[-1] * point.scale_sd * np.array([-1.0, 0.0, 1.0])


def scale_derivatives(point: Point, normalisers: Floats) -> tuple[Floats, Floats]:
    """The first and second by the last input, from a row of values at each `scale_probes`."""
    (below, at, above), step = normalisers, point.steps[-1]
    return (above - below) / (2 * step), (above + below - 2 * at) / step**2
