import numpy as np
import pytest

from priorwise.numerics.arrays import distinct_rows


@pytest.mark.parametrize("seed", range(20))
def test_distinct_rows_are_numpys(seed):
    random = np.random.default_rng(seed)
    values = [-np.inf, -1.5, -0.0, 0.0, 1.0, np.nextafter(1, 2)]
    table = random.choice(values, (random.integers(80), random.integers(1, 6)))
    for each in (table, table > 0):
        expected = np.unique(each, axis=0, return_index=True, return_inverse=True)[1:]
        for found, wanted in zip(distinct_rows(each), expected, strict=True):
            np.testing.assert_array_equal(found, wanted.ravel())


def test_rows_without_columns_are_all_alike():
    first, kind = distinct_rows(np.empty((3, 0)))
    assert (first.tolist(), kind.tolist()) == ([0], [0, 0, 0])
