"""The compiled change of variables of `noncentred`: L = C(γ) B⁻¹, around a `whitening` part.

θ holds B's lower triangle by rows, with logarithms on its diagonal. From L come the log sds and the
inverse hyperbolic tangents of the partial correlations. With t_ij the length of row i of L from
column j on, the Jacobian is Π_i C_ii^i B_ii^(1 - visits) / Π_(j<i) t_ij, up to a constant.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from priorwise.inference.target.varying import ADDRESS, FACTOR, LENGTH, PREPARE, STRETCH, VALUE
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.foreign import COMBINE, PROJECT, call, multiply
from priorwise.numerics.pointers import ahead
from priorwise.numerics.views import as_array

_ROOT, _BARTLETT, _LOWER, _LEFT, _SLOPES, SQUARES = range(6)  # C, B, L, t and a gradient


class Directory(NamedTuple):
    """Whole numbers, and then where in memory each array starts."""

    gemv: int
    width: int
    visits: int
    sampled: int  # where in θ B begins
    derived: int  # and where the contrasts of the log sds do, before the partial correlations
    origin: int  # of γ, and then a typical log sigma
    contrasts: int  # (visits, visits), of which the first gives log sigma
    products: int  # (width + 1, width + 1, triangle): S is their quadratic form in the weights
    weights: int  # γ less its origin, and 1
    halves: int  # (width + 1, triangle): half of S's derivatives by the weights
    packed: int  # (triangle): S, or a gradient by it
    squares: int  # (SQUARES, visits, visits)
    rows: int  # the memory of the part within


@inlined
def _directory(at: Integers) -> Directory:
    return Directory(
        at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9], at[10], at[11], at[12]
    )


@routine
def _fill_root(d: Directory, memory: Floats, theta: Floats, root: Floats) -> None:
    """C."""
    weights, halves = ahead(memory, d.weights), ahead(memory, d.halves)
    packed, size, cells = ahead(memory, d.packed), d.width + 1, d.visits * (d.visits + 1) // 2
    for c in range(size):
        weights[c] = theta[c] - memory[d.origin + c] if c < d.width else 1.0
    products, length = ahead(memory, d.products), size * cells
    multiply(d.gemv, COMBINE, products, size, length, length, weights, 0.0, halves)
    multiply(d.gemv, COMBINE, halves, size, cells, cells, weights, 0.0, packed)
    for i in range(d.visits):
        for j in range(i + 1):
            rest = packed[i * (i + 1) // 2 + j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            root[i, j] = rest / root[j, j] if j < i else math.sqrt(rest)


@routine
def _derive(d: Directory, memory: Floats, theta: Floats, squares: Floats) -> float:
    """Write the hyperparameters. Returns the log Jacobian."""
    root, bartlett = squares[_ROOT], squares[_BARTLETT]
    lower, left = squares[_LOWER], squares[_LEFT]
    out, total = ahead(theta, d.derived), 0.0
    _fill_root(d, memory, theta, root)
    for c in range(d.visits):
        out[c] = 0.0
    for i in range(d.visits):
        own, square = ahead(theta, d.sampled + i * (i + 1) // 2), 0.0
        for j in range(i + 1):
            bartlett[i, j], lower[i, j] = own[j] if j < i else exp(own[j]), root[i, j]
        total += i * log(root[i, i]) + (1 - d.visits) * own[i]
        for j in range(i, -1, -1):
            lower[i, j] = entry = lower[i, j] / bartlett[j, j]
            for k in range(j):
                lower[i, k] -= entry * bartlett[j, k]
            square += entry * entry
            left[i, j] = math.sqrt(square)
        for j in range(i):
            size = log((abs(lower[i, j]) + left[i, j]) / left[i, j + 1])
            out[d.visits + i * (i - 1) // 2 + j] = math.copysign(size, lower[i, j])
            total -= log(left[i, j])
        log_sd = log(left[i, 0])
        for c in range(d.visits):
            out[c] += memory[d.contrasts + c * d.visits + i] * log_sd
    return total


@routine
def _pull_back_to_factors(d: Directory, memory: Floats, gradient: Floats, squares: Floats) -> None:
    """Write the gradient by B, and leave that by C in the slopes."""
    bartlett, lower, left = squares[_BARTLETT], squares[_LOWER], squares[_LEFT]
    slopes, given = squares[_SLOPES], ahead(gradient, d.derived)
    for i in range(d.visits):
        by_log_left = along = 0.0
        for c in range(d.visits):
            by_log_left += memory[d.contrasts + c * d.visits + i] * given[c]
        for j in range(i + 1):
            by_entry = given[d.visits + i * (i - 1) // 2 + j] / left[i, j] if j < i else 0.0
            along += (by_log_left - (j < i)) / left[i, j] ** 2
            by_log_left, rest = -by_entry * lower[i, j], by_entry + along * lower[i, j]
            for k in range(j):
                rest -= slopes[i, k] * bartlett[j, k]
            slopes[i, j] = rest / bartlett[j, j]
    for i in range(d.visits):
        own = ahead(gradient, d.sampled + i * (i + 1) // 2)
        for j in range(i + 1):
            own[j] = 0.0
        for k in range(i, d.visits):
            for j in range(i + 1):
                own[j] -= lower[k, i] * slopes[k, j]
        own[i] = own[i] * bartlett[i, i] + 1 - d.visits
        slopes[i, i] += i / squares[_ROOT, i, i]


@routine
def _pull_back_to_coefficients(
    d: Directory, memory: Floats, gradient: Floats, root: Floats, slopes: Floats
) -> None:
    """Through Cholesky's method, backwards (Smith 1995)."""
    packed, cells = ahead(memory, d.packed), d.visits * (d.visits + 1) // 2
    for i in range(d.visits - 1, -1, -1):
        for j in range(i, -1, -1):
            by_rest = slopes[i, j] / root[j, j] * (1.0 if j < i else 0.5)
            slopes[j, j] -= by_rest * root[i, j]
            packed[i * (i + 1) // 2 + j] = 2 * by_rest
            for k in range(j):
                slopes[i, k] -= by_rest * root[j, k]
                slopes[j, k] -= by_rest * root[i, k]
    multiply(d.gemv, PROJECT, ahead(memory, d.halves), d.width, cells, cells, packed, 1.0, gradient)


def callback(
    job: int, memory: Floats, whole: Integers, theta: Floats, out: Floats, sites: Any, entries: Any
) -> None:
    """The last entry of its memory says where the directory is. Its F never changes."""
    d = _directory(ahead(whole, whole[np.int64(memory[LENGTH]) - 1]))
    squares = as_array(ahead(memory, d.squares), (SQUARES, d.visits, d.visits))
    if job == FACTOR:
        memory[STRETCH], theta[d.derived] = 1.0, memory[d.origin + d.width]
    elif job == PREPARE:
        memory[VALUE] = _derive(d, memory, theta, squares)
    else:
        rows = ahead(memory, d.rows)
        call(int(rows[ADDRESS]), (job, rows, ahead(whole, d.rows), theta, out, sites, entries))
        memory[VALUE] += rows[VALUE]
        _pull_back_to_factors(d, memory, out, squares)
        _pull_back_to_coefficients(d, memory, out, squares[_ROOT], squares[_SLOPES])
