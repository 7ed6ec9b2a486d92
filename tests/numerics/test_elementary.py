"""The vectorisable exp and log agree with the C library's."""

import numpy as np

from priorwise.numerics import elementary
from priorwise.numerics.compiler import kernel


@kernel
def both(values, out):
    for i in range(len(values)):
        out[0, i], out[1, i] = elementary.exp(values[i]), elementary.log(values[i])


def computed(values):
    both(values, out := np.empty((2, len(values))))
    return out


def test_they_keep_their_stated_digits():
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, 30_000) * np.repeat([1e-9, 3, 707], 10_000)
    assert np.all(np.abs(computed(x)[0] / np.exp(x) - 1) < 2e-16 * (2 + np.abs(x)))
    np.testing.assert_allclose(computed(np.exp(x))[1], np.log(np.exp(x)), rtol=1e-15)


def test_their_limits_are_right():
    exp, log = computed(np.array([0.0, -800, 800, -np.inf, np.inf, np.nan]))
    np.testing.assert_array_equal(exp, [1, 0, np.inf, 0, np.inf, np.nan])
    np.testing.assert_array_equal(log[[0, 1, 3, 4, 5]], [-np.inf, np.nan, np.nan, np.inf, np.nan])
