"""A family's own coefficients reach its kernel on every route, from columns far off centre."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from priorwise.families import Poisson
from priorwise.inference.plan import using
from priorwise.numerics.elementary import exp
from tests.oracles import LIMIT


@dataclass(frozen=True)
class OwnLevel(Poisson):
    """Poisson counts whose intercept is the sum of two ancillary coefficients' halves."""

    ancillary = ("level[a]", "level[b]")
    ancillary_shift = -1.0
    main = Poisson()

    @staticmethod
    def kernel(count, eta, response, size, log_scale, options, density, slope, scale_slope):
        level, total = (eta[count] + eta[count + 1]) / 2, 0.0
        for i in range(count):
            mean = exp(eta[i] + level)
            density[i] = response[i] * (eta[i] + level) - mean
            slope[i], scale_slope[i] = response[i] - mean, 0.0
            total += size[i] * (response[i] - mean)
        slope[count] = slope[count + 1] = total / 2

    def start(self, response, size):
        return np.array([super().start(response, size), 0 * size, 0 * size])


@pytest.mark.parametrize(
    ("method", "terms", "rows"),
    [
        ("dense", "", 60),
        ("dense", "", 3000),
        ("collapsed", " + (1 | g)", 60),
        ("by_level", " + (1 | g)", 60),
        ("shrinkage", " + z", 60),
    ],
)
def test_they_give_what_an_intercept_gives(method, terms, rows):
    generator = np.random.default_rng(1)
    x, z = generator.normal(50, 1, (2, rows))
    data = pd.DataFrame({"x": x, "z": z, "g": np.arange(rows) % 10, "w": 1 + np.arange(rows) % 3})
    data["y"] = generator.poisson(np.exp(0.4 * (x - 50) + 0.1 * data.g))
    priors = {"x": pw.LPTN(0.3, 0.1)} | ({"z": pw.Lasso(1)} if "z" in terms else {})
    priors |= {"sd(g)": pw.HalfNormal(1)} if "g" in terms else {}
    given = {"freq_weights": "w", "seed": 1, "draws": 500}
    plain = priors | {"Intercept": pw.Flat()}
    known = pw.fit(f"y ~ x{terms}", data, family="poisson", priors=plain, **given)
    priors["level[a] - level[b]"] = pw.Normal(1, 0.5)
    with using(method):
        fit = pw.fit(f"y ~ 0 + x{terms}", data, family=OwnLevel(), priors=priors, **given)
    level = (fit.draws["level[a]"] + fit.draws["level[b]"]) / 2
    error = np.sqrt(2 / 500)  # in sds, with a quarter of either fit's draws effective
    for found, wanted in ((level, known.draws["Intercept"]), (fit.draws["x"], known.draws["x"])):
        assert abs(found.mean() - wanted.mean()) < LIMIT * error * wanted.std()
        assert abs(found.std() / wanted.std() - 1) < LIMIT * error
    assert fit.converged
    assert abs(np.mean(fit.draws["level[a]"] - fit.draws["level[b]"]) - 1) < 0.1
