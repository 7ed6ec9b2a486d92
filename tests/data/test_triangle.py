"""The triangular factor against dense algebra and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular

from priorwise.data.prepare import prepare
from priorwise.data.rows import Rows
from priorwise.data.triangle import ShiftedTriangle, reduce_rows


def as_rows(matrix, response):
    ones = np.ones(len(matrix))
    return Rows(matrix, response, 0 * ones, ones, ones, np.arange(len(matrix)))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("count", "width"), [(1, 1), (3, 8), (9, 8), (20_000, 7), (700, 300)])
def test_the_factor_has_the_cross_products_of_the_weighted_rows(count, width, intercept):
    random = np.random.default_rng(3)
    matrix = random.normal(2, size=(count, width))
    if intercept:
        matrix[:, 0] = 1
    response, offset, size, frequency = random.uniform(0.5, 2, (4, count))
    found = reduce_rows(Rows(matrix, response, offset, size, frequency, np.arange(count)))
    whole = np.column_stack([matrix, response - offset])
    assert found.factor.shape == (min(count, width + 1), width + 1)
    assert not np.tril(found.factor, -1).any()
    assert_allclose(found.factor.T @ found.factor, whole.T * size * frequency @ whole, rtol=1e-10)
    assert found.constant == pytest.approx(frequency @ np.log(size / (2 * np.pi)) / 2)


@pytest.mark.parametrize("cuts", [[], [1, 2, 300]])
def test_a_column_far_from_zero_keeps_its_digits(cuts):
    random = np.random.default_rng(4)
    x = 1e14 + random.integers(0, 50, 1000)
    y = 0.5 * (x - 1e14) + random.normal(size=1000)
    centred = [Fraction(value) - sum(map(Fraction, x)) / 1000 for value in set(x)]
    centred = dict(zip(set(x), centred, strict=True))
    slope = sum(centred[a] * Fraction(b) for a, b in zip(x, y, strict=True))
    slope /= sum(centred[a] ** 2 for a in x)
    first, *others = (
        ShiftedTriangle.of(as_rows(np.column_stack([np.ones(len(at)), x[at]]), y[at]))
        for at in np.split(np.arange(1000), cuts)
    )
    factor = sum(others, first).triangle().factor
    assert factor[1, 2] / factor[1, 1] == pytest.approx(float(slope), rel=1e-12)


def test_a_constant_column_has_no_spread():
    data = {"y": np.arange(77.0), "x": np.full(77, 0.1)}
    for reduce in (True, False):
        found = prepare("y ~ x", data, reduce=reduce)
        assert (found.column_mean.tolist(), found.column_sd.tolist()) == ([1, 0.1], [0, 0])


def test_a_tenth_degree_polynomial_is_recovered():
    x = np.arange(-72, -23) / 8
    truth = np.array([(-1) ** k * 2.0 ** (10 - 2 * k) for k in range(11)])
    y = [float(sum(Fraction(c) * Fraction(v) ** k for k, c in enumerate(truth))) for v in x]
    factor = prepare("y ~ poly(x, 10, raw=True)", {"x": x, "y": y}, reduce=True).triangle.factor
    assert_allclose(solve_triangular(factor[:11, :11], factor[:11, 11]), truth, rtol=1e-3)
