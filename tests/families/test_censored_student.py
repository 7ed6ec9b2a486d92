"""A learned df beside `Interval`, against SciPy's Student law."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.families.censored import Censored

PRIOR = pw.Gamma(2, 0.1)
FAMILY = Censored(pw.families.Student(PRIOR)).with_formulas(())


def log_chances(low, high, centre, sigma, df):
    law, mirror = stats.t(df), low + high < 2 * centre
    a, b = (low - centre) / sigma, (high - centre) / sigma
    a, b = np.where(mirror, -b, a), np.where(mirror, -a, b)
    with np.errstate(divide="ignore"):
        return np.where(a == b, law.logpdf(a) - np.log(sigma), np.log(law.sf(a) - law.sf(b)))


@pytest.mark.parametrize("df", [0.05, 1, 4.5, 60, 1e5])
def test_the_kernel_and_its_derivatives(df):
    z = np.array([-25, -4, -1.74, -1.7, -0.3, 0, 0.9, 1.7, 1.74, 3, 25])
    low, high = np.r_[z, z, z, z - np.inf], np.r_[z, z + 0.4, z + np.inf, z]
    response, size = np.c_[low, high, np.full(len(low), -np.inf)], np.full(len(low), 1.5)

    def exact(centre, log_df, log_sigma):
        return log_chances(low, high, centre, np.exp(log_sigma) / 1.5**0.5, np.exp(log_df))

    at = np.array([0.01, np.log(df), 0.2])
    eta = np.outer(at[:2], np.ones(len(low)))[None]
    value, slopes, by_scale = FAMILY.evaluate(eta, response, size, at[2:])
    np.testing.assert_allclose(value[0], exact(*at), 1e-7, 1e-7)
    for found, step in zip([*slopes[0], by_scale[0]], 1e-4 * np.eye(3), strict=True):
        np.testing.assert_allclose(
            found, (exact(*at + step) - exact(*at - step)) / 2e-4, 1e-4, 1e-4
        )


@pytest.mark.slow
def test_the_posterior_is_that_of_a_grid_and_a_file_keeps_it(tmp_path):
    y = np.random.default_rng(1).standard_t(2.5, 40)
    low, high = np.where(y < -0.5, -np.inf, y), np.maximum(y, -0.5)
    low[::5], high[::5] = np.floor(y[::5]), np.floor(y[::5]) + 1
    data = pd.DataFrame({"low": low, "high": high})
    fit = pw.fit("Interval(low, high) ~ 1", data, family="student", priors={"df": PRIOR}, seed=1)
    grid = np.meshgrid(*(np.linspace(*ends, 17) for ends in [(-1, 1), (-1.4, 1), (-0.7, 5)]))
    centre, sigma, df = grid[0].ravel(), np.exp(grid[1].ravel()), np.exp(grid[2].ravel())
    rows = log_chances(low[:, None], high[:, None], centre, sigma, df).sum(axis=0)
    weights, summary = special.softmax(rows + 2 * np.log(df) - 0.1 * df), fit.summary()
    for name, values in {"Intercept": centre, "sigma": sigma, "df": df}.items():
        assert abs(summary["mean"][name] - weights @ values) < 4.5 * summary.mcse_mean[name]
    prior_alone = 20
    assert abs(summary["mean"]["df"] - prior_alone) > 4.5 * summary.mcse_mean["df"]
    fit.save(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(pw.load(tmp_path / "fit.pw").summary(), summary)
