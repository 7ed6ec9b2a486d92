"""Kernels index arrays as NumPy does, and read named tuples as Python does."""

import itertools

import numba
import numpy as np

from priorwise.inference.mcmc.dense.split_hmc import Integrator
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.elementary import exp


def _indexed(cube, i, start, stop, out):
    rows, tail, head = cube[i, start:stop], cube[i, -1, start:], cube[:stop]
    out[0], out[1], out[2], out[3] = len(rows), len(tail), head.size, cube[i, np.uint64(1), i]
    for row in rows:  # which Numba does by the strides
        out[4] += row[-2] + row[::-1][0]
    for item in tail:
        out[5] += item
    cube[-1, i, 0] = start


def test_items_and_slices_are_those_of_numpy():
    compiled = kernel(_indexed)
    for given in itertools.product(range(-3, 3), range(-7, 8), range(-7, 8)):
        found, expected = ((np.arange(60.0).reshape(3, 4, 5), np.zeros(6)) for _ in range(2))
        compiled(found[0], *given, found[1])
        _indexed(expected[0], *given, expected[1])
        np.testing.assert_equal(found, expected, err_msg=str(given))


@routine
def _doubled(turn):
    return Integrator(turn.centre, turn.basis, 2 * turn.steps, turn.first + 1, turn.size)


@kernel
def _chained(turn, count):
    earlier = later = turn
    for _ in range(count):
        earlier, later = later, _doubled(later)
    return turn.steps, _doubled(earlier).first, later.steps, later.centre[1]


def test_a_tuple_that_is_passed_by_reference_keeps_its_value():
    turn = Integrator(np.arange(2.0), np.eye(2), 3, 0, 2)
    assert _chained(turn, 4) == (3, 4, 48, 1.0)


def test_a_function_that_numba_compiles_itself_can_call_a_routine():
    turn, steps = (
        Integrator(np.arange(2.0), np.eye(2), 3, 0, 2),
        routine(lambda turn: _doubled(turn).steps),
    )
    assert numba.njit(lambda turn: exp(0.0) * steps(turn))(turn) == 6
