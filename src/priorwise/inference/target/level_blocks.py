"""Correlated effects as a `Varying` part: integrated out of their levels' rows, or as the prior of
columns. The algebra is that of `structures.level_blocks`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.reductions.blocks_by_level import LevelRows
from priorwise.inference.target.varying import (
    DENSITY,
    HEADER,
    LENGTH,
    PREPARE,
    STRETCH,
    VALUE,
    Places,
    Varying,
    condition,
)
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.foreign import COMBINE, GEMV, PROJECT, multiply
from priorwise.numerics.pointers import ahead
from priorwise.numerics.vectors import add, assign, dot
from priorwise.numerics.views import as_array
from priorwise.structures import level_blocks as levels
from priorwise.structures.effect_factors import fill_factor, pull_back
from priorwise.structures.level_blocks import LOWER

_SINGULAR = 1e-14  # of a column's square, that the earlier ones may leave as rounding
_SMALLER, _LARGER = 3.0, 4.0  # logs of the factors by which starts change the sds

TABLE, ORTHONORMAL, WHITENED = range(3)  # of `tables`
CONDITIONER, PRODUCTS = range(2)  # of `squares`
COVARIANCE_FACTOR, CHANGE, SLOPES = range(3)  # of `small`
LEVELS, TRIANGLE, OUT = range(3)  # of `seen`, whose last entry in LEVELS is the log normaliser


class _Views(NamedTuple):
    """The part's memory as arrays."""

    gemv: int
    noisy: int
    places: Integers  # in θ, of the covariance's hyperparameters and of sigma
    sets: Integers
    seen: Floats  # what θ held there when each stage was last worked out, and room for a gradient
    small: Floats
    blocks: Floats
    vectors: Floats  # (2, terms, levels)
    tables: Floats  # (3, columns, terms, levels): [X y] = Q × the conditioner; Q; and L⁻¹ Q
    squares: Floats


@inlined
def _views(memory: Any, whole: Any) -> _Views:
    head = ahead(whole, whole[np.int64(memory[LENGTH]) - 1])
    size, count, side = head[2], head[3], head[4]
    watched = size * (size + 1) // 2 + 1
    return _Views(
        head[0], head[1], as_array(ahead(head, 11), (watched,)),
        as_array(ahead(head, 11 + watched), (size,)),
        as_array(ahead(memory, head[5]), (3, watched + 1)),
        as_array(ahead(memory, head[6]), (3, size, size)),
        as_array(ahead(memory, head[7]), (4, size, size, count)),
        as_array(ahead(memory, head[8]), (2, size, count)),
        as_array(ahead(memory, head[9]), (3, side, size, count)),
        as_array(ahead(memory, head[10]), (2, side, side)),
    )  # fmt: skip


@routine
def _has_moved(places: Integers, theta: Any, seen: Floats) -> bool:
    moved = False
    for at in range(len(places)):
        moved |= seen[at] != theta[places[at]]
        seen[at] = theta[places[at]]
    return moved


@inlined
def _prepare_levels(own: _Views, theta: Any, per_sigma: float) -> None:
    if _has_moved(own.places, theta, own.seen[LEVELS]):
        fill_factor(own.sets, own.seen[LEVELS], own.small[COVARIANCE_FACTOR])
        if own.noisy:
            levels.scale_loadings(own.blocks, own.small[COVARIANCE_FACTOR], per_sigma)
            levels.factorise_blocks(own.blocks, np.bool_(False))
        else:
            levels.copy_factor(own.blocks, own.small[COVARIANCE_FACTOR])
        own.seen[LEVELS, -1] = levels.log_normaliser(own.blocks)


@inlined
def _triangulate(own: _Views, out: Floats) -> None:
    """F, by Cholesky's method on the products of the whitened columns, row by row."""
    side, white, products = out.shape[1], own.tables[WHITENED], own.squares[PRODUCTS]
    length = white[0].size
    for c in range(side):
        for a in range(len(own.sets)):
            assign(1.0, own.tables[ORTHONORMAL, c, a], white[c, a])
        levels.solve(own.blocks[LOWER], np.bool_(False), white[c])
    for i in range(side - 1):
        row = products[i, i:]
        multiply(own.gemv, PROJECT, white[i, 0], side - i, length, length, white[i, 0], 0.0, row)
        least = _SINGULAR * row[0]
        for k in range(i):
            add(-products[k, i], products[k, i:], row)
        assign(1 / math.sqrt(row[0]) if row[0] > least else 0.0, row, row)
        assign(row[0], own.squares[CONDITIONER, i, i:], out[i, i:])
        for k in range(i + 1, side):
            add(products[i, k], own.squares[CONDITIONER, k, k:], out[i, k:])


@inlined
def _density(own: _Views, theta: Any, per_sigma: float, gradient: Any) -> float:
    size, width, table, white = (
        len(own.sets),
        own.squares.shape[1] - 1,
        own.tables[TABLE],
        own.vectors[0],
    )
    factor, change, slopes = own.small[COVARIANCE_FACTOR], own.small[CHANGE], own.small[SLOPES]
    block, squares, by_sigma = (table[0, 0], width, white.size, white.size), 0.0, 0.0
    for a in range(size):
        assign(1.0, table[width, a], white[a])
    multiply(own.gemv, COMBINE, *block, theta, -1.0, white[0])
    levels.solve(own.blocks[LOWER], np.bool_(False), white)
    for a in range(size):
        assign(-per_sigma, white[a], white[a])
        squares += dot(white[a], white[a])
    levels.expected_change(own.blocks, white, own.vectors[1], change)
    for a in range(size):
        for b in range(a + 1):
            slopes[a, b] = per_sigma**2 * dot(change[a, b:], factor[b:, b])
            by_sigma -= slopes[a, b] * factor[a, b]
    pull_back(own.sets, own.seen[LEVELS], factor, slopes, own.seen[OUT])
    own.seen[OUT, len(own.places) - 1] = squares + by_sigma
    for at in range(len(own.places) - 1 + own.noisy):
        gradient[own.places[at]] += own.seen[OUT, at]
    levels.solve(own.blocks[LOWER], np.bool_(True), white)
    for a in range(size):
        assign(per_sigma, white[a], white[a])
    multiply(own.gemv, PROJECT, *block, white[0], 1.0, gradient)
    return own.seen[LEVELS, -1] - 0.5 * squares


def _callback(
    job: int, memory: Any, whole: Any, theta: Any, gradient: Any, sites: Any, entries: Any
) -> None:
    if job == PREPARE:
        return
    own = _views(memory, whole)
    per_sigma = math.exp(-theta[own.places[-1]]) if own.noisy else 1.0
    if job == DENSITY:
        _prepare_levels(own, theta, per_sigma)
        memory[VALUE] = _density(own, theta, per_sigma, gradient)
    elif _has_moved(own.places, theta, own.seen[TRIANGLE]):
        side, memory[STRETCH] = own.squares.shape[1], per_sigma
        _prepare_levels(own, theta, per_sigma)
        _triangulate(own, as_array(ahead(memory, HEADER), (side - 1, side)))


class LevelBlocks(Varying):
    """The normaliser of noisy rows lacks their powers of sigma, which the model's rows count."""

    callback = staticmethod(_callback)

    def __init__(self, model: Model, rows: LevelRows) -> None:
        own, (side, size, count) = rows.covariance, rows.table.shape
        self.rows, self.is_prior, self.shaping = rows, not rows.noisy, own.scales
        self.learned = [at for at in own.scales if model.hyperparameters[at].learned]
        ridge = own.obliquity > thresholds.MOST_OBLIQUITY
        if rows.noisy and (ridge or count >= thresholds.JOINT_LEVELS):
            self.joint = own.scales
        self.density_cost = 200 + size * (count + 30) * (0.3 * side + 1.5 * size**2)
        self.factor_cost = size * (count + 30) * side * (0.1 * side + 0.3 * size) + 0.1 * side**3

    def extremes(self, log_scales: Floats) -> Floats:
        """The sds small; as written, small but the first, with no correlation; and large."""
        own = self.rows.covariance
        if not self.learned:
            return super().extremes(log_scales)
        found, sds = np.tile(log_scales, (3, 1)), own.first + np.unique(own.sets)
        found[:, sds] += np.array([-_SMALLER, -np.log(own.obliquity), _LARGER])[:, None]
        ridge = own.obliquity > thresholds.MOST_OBLIQUITY
        found[1 : 2 if ridge else 3, own.scales[own.size :]] = 0
        return found if ridge else found[::2]

    def widened(self, log_scales: Floats) -> Floats:
        return self.extremes(log_scales)[-1:]

    def memory(self, places: Places, start: int) -> Floats:
        """The arrays of `_Views`, then its whole numbers and their starts, then where those are."""
        own, table = self.rows.covariance, self.rows.table[[*places.order, -1]]
        side, size, count = table.shape
        orthonormal, conditioner = condition(flat := table.reshape(side, -1))
        watched = places.scales[[*own.scales, 0 if self.rows.noisy else own.first]]
        arrays = [
            np.full((3, len(watched) + 1), np.nan), np.zeros((3, size, size)), self.rows.blocks(),
            np.zeros((2, size, count)), np.array([flat, orthonormal, flat]),
            np.array([conditioner, conditioner]),
        ]  # fmt: skip
        *starts, end = start + np.cumsum([0, *(array.size for array in arrays)])
        head = [GEMV, self.rows.noisy, size, count, side, *starts, *watched, *own.sets, end]
        return np.concatenate([*map(np.ravel, arrays), np.array(head, np.int64).view(float)])
