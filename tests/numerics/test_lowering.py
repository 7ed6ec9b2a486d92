"""Kernels index arrays as NumPy does, and read named tuples as Python does."""

import itertools

import numba
import numpy as np
import pytest

from priorwise import PriorwiseError
from priorwise.inference.mcmc.dense.split_hmc import Integrator
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.elementary import exp
from priorwise.numerics.rows import address_of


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


_RECORDS = np.array([(1, 2.5), (3, 4.5)], [("count", np.uint32), ("weight", float)])


def _read(table, places):
    first, second = table[places[0]], table[1:][places[1]]
    first, second = second, first
    return first[-1] - second[places[0]] ** 2 + table.shape[-1] + _RECORDS[-1]["weight"]


@pytest.mark.parametrize(
    ("table", "places"),
    [
        (np.arange(12.0).reshape(3, 4), np.array([-3, -1], np.int8)),
        (np.frombuffer(np.arange(400.0).tobytes()).reshape(2, 200), np.array([1, 0], np.uint8)),
        (np.arange(12.0).reshape(4, 3).T, np.array([2, -2])),
        (np.arange(48).reshape(6, 8)[::2, ::-2], np.array([-1, 1], np.int32)),
    ],
    ids=["row-major", "read-only", "column-major", "strided"],
)
def test_any_layout_and_any_width_of_index_is_read_rightly(table, places):
    assert kernel(_read)(table, places) == _read(table, places)


def _counted(start, stop):
    total, counter = 0, iter(range(start, stop))
    for i in counter:
        if i > 1:
            break
        for j in range(i):
            total += 1 + j
    for place, i in enumerate(counter):  # Numba's own code takes over the rest
        total += 10 * place * i
    for i in counter:
        total += 1000 + i
    return total


def test_ranges_count_as_pythons_do():
    compiled, ends = kernel(_counted), list(itertools.product(range(-3, 7), repeat=2))
    assert [compiled(*pair) for pair in ends] == [_counted(*pair) for pair in ends]


def test_a_routine_may_be_a_generator_or_be_called_from_python():
    @routine
    def halves(values):
        row = values[1]
        for k in range(len(row)):
            yield row[k] / 2

    def total(values):
        found = 0.0
        for half in halves(values):
            found += half
        return found

    assert kernel(total)(np.eye(2)) == total(np.eye(2)) == 0.5


def _counts_back(count, eta, response, size, log_scale, options, density, slope, scale_slope):
    density[0] = options[-1]


def _measures(count, eta, response, size, log_scale, options, density, slope, scale_slope):
    density[0] = len(eta)


@pytest.mark.parametrize("own", [_counts_back, _measures])
def test_a_familys_kernel_that_takes_a_pointer_for_an_array_is_refused(own):
    with pytest.raises(PriorwiseError, match=f"{own.__name__}.*bare pointers"):
        address_of(own)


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


def test_a_specialised_kernel_refuses_a_tuple_with_narrower_numbers():
    chained, turn = specialised(_chained), Integrator(np.arange(2.0), np.eye(2), 3, 0, 2)
    chained(turn, 1)
    with pytest.raises(TypeError, match="Integrator has other types"):
        chained(turn._replace(basis=np.eye(2, dtype=np.float32)), 1)


def test_a_function_that_numba_compiles_itself_can_call_a_routine():
    turn, steps = (
        Integrator(np.arange(2.0), np.eye(2), 3, 0, 2),
        routine(lambda turn: _doubled(turn).steps),
    )
    assert numba.njit(lambda turn: exp(0.0) * steps(turn))(turn) == 6
