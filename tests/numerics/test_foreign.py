"""Products of a block and a vector are NumPy's, whether loops or BLAS work them out."""

import itertools

import numpy as np

from priorwise.numerics.compiler import kernel
from priorwise.numerics.foreign import COMBINE, GEMV, PROJECT, multiply


@kernel
def _multiply(gemv, form, table, rows, columns, vector, keep, out):
    multiply(gemv, form, table[1, 2:], rows, columns, table.shape[1], vector, keep, out)


def test_a_block_times_a_vector():
    generator = np.random.default_rng(1)
    table, (vector, before) = generator.normal(size=(30, 30)), generator.normal(size=(2, 30))
    sizes = 1, 2, 7, 12, 25
    for form, rows, columns, keep in itertools.product(
        (PROJECT, COMBINE), sizes, sizes, (0.0, 1.0, -1.0)
    ):
        block = table[1 : 1 + rows, 2 : 2 + columns]
        block, out, expected = block if form == PROJECT else block.T, before.copy(), before.copy()
        expected[: len(block)] = keep * before[: len(block)] + block @ vector[: block.shape[1]]
        out[: len(block) * (keep == 0)] = np.nan  # which must not be read
        _multiply(GEMV, form, table, rows, columns, vector, keep, out)
        np.testing.assert_allclose(out, expected, atol=1e-13)
