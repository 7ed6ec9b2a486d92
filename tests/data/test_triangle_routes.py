"""Tall rows keep their digits by either route to the triangle."""

import numpy as np
import pytest

from priorwise.data.rows import Rows
from priorwise.data.triangle import reduce_rows


@pytest.mark.parametrize("gap", [1.0, 0.05, 1e-7])
def test_a_tall_triangle_equals_one_whole_qr(gap):
    generator, count = np.random.default_rng(0), 200_000
    a, b, noise = generator.standard_normal((3, count))
    matrix, ones = np.column_stack([np.ones(count), a, a + gap * b]), np.ones(count)
    found = reduce_rows(Rows(matrix, a + noise, 0 * ones, ones, ones, np.arange(count))).factor
    known = np.linalg.qr(np.column_stack([matrix, a + noise]), "r")
    assert np.abs(np.diag(found)) == pytest.approx(np.abs(np.diag(known)), rel=1e-12 / gap)
