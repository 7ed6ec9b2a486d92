"""A covariance matrix C C' as a `Kernel`, for units that each have some of its variables.

C is that of `effect_factors`. For a pattern's part S of the matrix, W S W' = I, and the gradient by
S of c log |S| - |W u|² / 2 is W'(W u u'W' + 2 c I) W / 2.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import routine
from priorwise.numerics.pointers import ahead
from priorwise.numerics.views import as_array
from priorwise.structures.effect_factors import fill_factor, pull_back
from priorwise.structures.errors import WHITEN, Kernel

FACTOR, _MATRIX, _SLOPES, _SPARE = range(4)  # the squares of its work


def covariance_kernel(
    sets: Integers, patterns: Sequence[tuple[int, Integers]], loadings: Floats, scales: Integers
) -> Kernel:
    """Each pattern is its number of units, and its variables in order."""
    listed = [each for count, own in patterns for each in (len(own), count, *own)]
    layout = np.array([len(sets), len(patterns), *sets, *listed], np.int64)
    return Kernel(_kernel, layout, loadings, scales, 4 * len(sets) ** 2)


@routine
def _invert(matrix: Floats, own: Integers, root: Floats, along: Floats) -> float:
    """Fill W, a row at a time, and return log |S|."""
    total = 0.0
    for j in range(len(root)):
        square = matrix[own[j], own[j]]
        for k in range(j):
            part = 0.0
            for c in range(k + 1):
                part += root[k, c] * matrix[own[j], own[c]]
            along[k], square = part, square - part * part
        root[j, j], total = 1 / math.sqrt(square), total + math.log(square)
        for c in range(j):
            part = 0.0
            for k in range(c, j):
                part -= along[k] * root[k, c]
            root[j, c] = part * root[j, j]
    return total


@routine
def _add_slopes(
    own: Integers, root: Floats, squares: Floats, shift: float, along: Floats, slopes: Floats
) -> None:
    """Add W'(squares + shift I) W to the pattern's variables."""
    for j in range(len(root)):
        for k in range(len(root)):
            part = shift * root[k, j]
            for c in range(j, len(root)):
                part += squares[k, c] * root[c, j]
            along[k] = part
        for i in range(len(root)):
            part = 0.0
            for k in range(i, len(root)):
                part += root[k, i] * along[k]
            slopes[own[i], own[j]] += part


def _kernel(
    job: int, layout: Integers, values: Floats, work: Floats, roots: Floats, squares: Floats,
    out: Floats,
) -> None:  # fmt: skip
    size, whiten, total = layout[0], job == WHITEN, 0.0
    sets, room = as_array(ahead(layout, 2), (size,)), as_array(work, (4, size, size))
    lower, matrix, slopes, along = room[FACTOR], room[_MATRIX], room[_SLOPES], room[_SPARE, 0]
    if whiten:
        fill_factor(sets, values, lower)
    for i in range(size):
        for j in range(size):
            part = 0.0
            for c in range(j + 1 if whiten and j <= i else 0):
                part += lower[i, c] * lower[j, c]
            matrix[i, j] = part  # C C', or else twice the gradient by that
    pattern, start = ahead(layout, 2 + size), 0
    for _ in range(layout[1]):
        length, count, own = pattern[0], pattern[1], ahead(pattern, 2)
        root, products = (
            as_array(ahead(roots, start), (length, length)),
            as_array(ahead(squares, start), (length, length)),
        )
        if whiten:
            total += count * _invert(matrix, own, root, along)
        else:
            _add_slopes(own, root, products, 2 * out[0] * count, along, matrix)
        pattern, start = ahead(own, length), start + length * length
    out[0] = total
    if not whiten:
        for i in range(size):
            for j in range(i + 1):
                part = 0.0
                for c in range(j, size):
                    part += matrix[i, c] * lower[c, j]
                slopes[i, j] = part
        pull_back(sets, values, lower, slopes, out)
