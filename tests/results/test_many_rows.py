"""Predictions from cumulants, against the draws and against laws whose quantiles are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.results import many_rows
from priorwise.results.cumulants import Combinations, Cumulants

ENDS = (0.025, 0.975)


def table(rows, seed=1):
    generator = np.random.default_rng(seed)
    x, z = generator.normal(size=(2, rows))
    eta, w = 0.5 + x / 2 - z / 4, generator.uniform(1, 3, rows)
    columns = {
        "y": eta + np.arange(rows) % 8 / 3 + generator.normal(size=rows) / np.sqrt(w),
        "won": generator.binomial(1, special.expit(eta)),
        "wins": generator.binomial(30, special.expit(eta)),
        "count": generator.negative_binomial(4, 4 / (4 + 5 * w * np.exp(eta))),
        "amount": np.exp(eta) * generator.gamma(4, 1 / 4, rows),
        "shop": np.arange(rows) % 8,
    }
    return pd.DataFrame({"x": x, "z": z, "w": w, "n": 30, **columns})


def taken(fit, new):
    """Which rows the cumulants answer for."""
    rows = fit.result.design.encode(new).rows
    return ~np.isnan(many_rows.from_cumulants(fit.result, rows, ENDS, True)[:, 0])


def assert_like_the_draws(fit, new, some, **options):
    """A short table is answered from the draws."""
    found, known = fit.predict(new, **options).iloc[some], fit.predict(new.iloc[some], **options)
    found, known = found.iloc[:, :6], known.iloc[:, :6]
    miss = (found - known).iloc[:, :4].div(known["mean_sd"], axis=0).abs().max()
    assert (miss < [0.004, 0.01, 0.25, 0.25]).all(), miss
    means = fit.predict_draws(new.iloc[some], **options)
    for end, label in zip(ENDS, found.columns[2:4], strict=True):
        assert np.abs((means < found[label].to_numpy()).mean(axis=0) - end).max() < 0.009
    width = (known["new_97.5%"] - known["new_2.5%"]).to_numpy()[:, None]
    step = fit.result.model.family.discrete
    assert (np.abs(found - known).iloc[:, 4:6].to_numpy() <= step + 0.04 * width).all()
    means = fit.predict(new, intervals=False, **options)["mean"].iloc[some]
    np.testing.assert_allclose(means, found["mean"], 1e-4, 1e-9)


def test_the_cumulants_are_those_of_the_draws():
    generator = np.random.default_rng(1)
    draws = 1e6 + generator.gamma(2, size=(500, 4)) @ generator.normal(size=(4, 6))
    weights = generator.normal(size=(6, 50))
    values = draws @ weights
    known = [values.mean(0), values.std(0), stats.skew(values), stats.kurtosis(values)]
    np.testing.assert_allclose(Combinations(draws)(weights), known, 1e-9, 1e-4)


@pytest.mark.parametrize(
    "law", [stats.gamma(16), stats.loggamma(4.6), stats.t(16), stats.lognorm(0.16)]
)
def test_the_expansion_is_within_its_bound_at_the_limits_of_its_use(law):
    mean, variance, skewness, kurtosis = map(float, law.stats("mvsk"))
    assert 0.47 < max(abs(skewness), kurtosis) <= many_rows.MOST_SKEWNESS
    own = Cumulants(mean, variance**0.5, skewness, kurtosis)
    for level in (0.005, 0.025, 0.25, 0.75, 0.975, 0.995):
        bound = 0.012 if 0.02 < level < 0.98 else 0.04
        assert abs(own.quantile(level) - law.ppf(level)) < bound * own.sd


def case(*values, quick=False):
    return pytest.param(
        *values, id=values[0] + values[1].get("family", ""), marks=() if quick else pytest.mark.slow
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        case("won ~ x + z", {"family": "binomial"}, quick=True),
        case("y ~ x + z + (1 | shop)", {"var_weights": "w"}, quick=True),
        case("count ~ x + z + offset(log(w))", {"family": "poisson"}, quick=True),
        case("y ~ x + z", {"priors": {"x": pw.LPTN(0.5, 0.1), "z": pw.LPTN(0, 1)}}),
        case("y ~ x + z", {"family": "lptn"}),
        case("y ~ x + (x | shop)", {"family": "student"}),
        case("wins ~ x + z", {"family": "binomial", "trials": "n"}),
        case("wins ~ x", {"family": "beta_binomial", "trials": "n"}),
        case("count ~ x + z + offset(log(w))", {"family": "negative_binomial"}),
        case("amount ~ x + z", {"family": "gamma"}),
        case("I(amount / (1 + amount)) ~ x + z", {"family": "beta"}),
    ],
)
def test_a_long_table_gets_what_its_rows_would(formula, options):
    fit, new = pw.fit(formula, table(400), seed=1, **options), table(12_000, 2)
    assert taken(fit, new).mean() > 0.8
    assert_like_the_draws(fit, new, slice(150))


@pytest.mark.parametrize(
    ("formula", "family"), [("log1p(amount) ~ x + z", "gaussian"), ("amount ~ x + z", "lognormal")]
)
def test_so_does_an_amount_under_a_logarithm(formula, family):
    fit = pw.fit(formula, table(400), family=family, var_weights="w", seed=1)
    assert_like_the_draws(fit, table(10_000, 2), slice(150), scale="response")


def assert_left_to_the_draws(fit, new, odd):
    assert not taken(fit, new)[odd].any()
    pd.testing.assert_frame_equal(fit.predict(new)[odd], fit.predict(new[odd]))


def test_a_rare_level_with_no_events_is_left_to_the_draws():
    data, new = (table(rows).assign(rare=lambda d: d.index < 4) for rows in (600, 10_000))
    fit = pw.fit(
        "won ~ x + rare", data.assign(won=data.won * ~data.rare), family="binomial", seed=1
    )
    assert_left_to_the_draws(fit, new, new.rare.to_numpy())
    assert taken(fit, new).mean() > 0.99


def test_near_separation_only_rows_by_the_boundary_are_taken():
    data = table(300).assign(won=lambda d: (d.x + d.z / 20 > 0) * 1)
    fit, new = pw.fit("won ~ x", data, family="binomial", draws=250, seed=1), table(10_000, 2)
    assert not taken(fit, new)[new.x.abs() > 0.2].any()


def with_slope(draws):
    """A sampled Gaussian fit in which z has these draws."""
    fit = pw.fit("y ~ x + z", table(400), seed=1)
    coefficients = fit.result.posterior.coefficients.copy()
    coefficients[..., 2] = np.random.default_rng(1).permutation(draws).reshape(4, -1)
    posterior = replace(fit.result.posterior, coefficients=coefficients, exact=None)
    return pw.Fit(replace(fit.result, posterior=posterior))


@pytest.mark.parametrize(
    "share", [0.03, *(pytest.param(s, marks=pytest.mark.slow) for s in (0.2, 0.5))]
)
def test_two_modes_are_left_to_the_draws(share):
    noise = np.random.default_rng(2).normal(0, 0.05, 4000)
    new = table(10_000).assign(z=lambda d: 1.0 * (d.index < 20))
    fit = with_slope(noise + (np.arange(4000) < share * 4000))
    assert_left_to_the_draws(fit, new, new.z.to_numpy() > 0)
    assert taken(fit, new).mean() > 0.99


def test_the_check_catches_a_law_whose_four_cumulants_are_normal(monkeypatch):
    fit = with_slope(np.resize([-1.0, 0, 0, 0, 0, 1], 4000))
    new = table(10_000).assign(z=lambda d: 1.0 * (d.index == 77))
    assert not taken(fit, new).any()
    monkeypatch.setattr(many_rows, "TAIL_TOLERANCE", np.inf)
    assert taken(fit, new)[77]
