"""What a user's own compiled kernel raises reaches the user."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import priorwise as pw
from priorwise.curves import Curve, Parameter
from priorwise.curves.base import CURVES

X = np.linspace(0.1, 2, 40)
DATA = {"x": X, "y": np.random.default_rng(0).poisson(np.exp(X))}


@dataclass(frozen=True)
class Guarded(pw.families.Poisson):
    """Refuses a last eta between these two."""

    low: float = 0.0
    high: float = 0.0

    def options(self):
        return np.array([self.low, self.high])

    @staticmethod
    def kernel(count, eta, response, size, log_scale, options, density, slope, scale_slope):
        if options[0] < eta[count - 1] < options[1]:
            raise RuntimeError("eta is out of my range")
        for i in range(count):
            mean = math.exp(eta[i])
            density[i], slope[i] = response[i] * eta[i] - mean, response[i] - mean
            scale_slope[i] = 0.0


def test_a_family_raises_from_the_search_and_from_the_chains(capfd):
    def fit(low, high):
        return pw.fit("y ~ x", DATA, family=Guarded(low, high), seed=1)

    draws = fit(0, 0).draws
    rare = np.quantile(draws["Intercept"] + 2 * draws["x"], [0.98, 0.99])
    for limits in [(-np.inf, np.inf), rare]:
        with pytest.raises(RuntimeError, match="out of my range"):
            fit(*limits)
    assert not capfd.readouterr().err
    np.testing.assert_array_equal(fit(0, 0).draws["x"], draws["x"])


@pytest.mark.slow
def test_a_curve_raises(request):
    request.addfinalizer(lambda: CURVES.pop("refusing"))

    class Refusing(Curve):
        name = "refusing"

        def parameters(self, x):
            return (Parameter("reach", pw.LogNormal(0, 1)),)

        @staticmethod
        def kernel(count, x, before, theta, y):
            if theta[0] > 3:
                raise RuntimeError("the reach is too long")
            for i in range(count):
                y[i] = 1 - math.exp(-x[i] / theta[0])

    with pytest.raises(RuntimeError, match="too long"):
        pw.fit("y ~ refusing(x)", DATA, seed=1)
