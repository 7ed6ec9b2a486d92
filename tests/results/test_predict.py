"""Predictions against statsmodels, and against plain arithmetic on the draws."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import priorwise as pw
from priorwise.inference.posterior import Posterior
from priorwise.numerics.threads import limited
from priorwise.results.intervals import rough_quantiles, select_quantiles

ENDS = ["mean_2.5%", "mean_97.5%", "new_2.5%", "new_97.5%"]


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(3)
    x, w = generator.normal(size=80), generator.uniform(0.5, 4, 80)
    columns = {
        "y": 5 + x + generator.normal(size=80) / np.sqrt(w),
        "count": generator.poisson(w * np.exp(1 + x / 2)),
        "wins": generator.binomial(20, special.expit(x)),
        "won": generator.binomial(1, special.expit(3 * x)),
    }
    return pd.DataFrame({"x": x, "w": w, "n": 20, "g": list("abcd") * 20, **columns})


def without_closed_form(fit):
    return pw.Fit(replace(fit.result, posterior=replace(fit.result.posterior, exact=None)))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 300), st.floats(0, 1))
def test_quantiles_match_numpy(length, probability):
    draws = np.random.default_rng(length).normal(size=(3, length))
    expected = np.quantile(draws, (probability, 0.5), axis=1)
    np.testing.assert_allclose(select_quantiles(draws, (probability, 0.5)), expected, atol=1e-12)


def test_gaussian_intervals_match_weighted_least_squares(data):
    fit = pw.fit("y ~ x + g", data, var_weights="w", seed=1)
    known = smf.wls("y ~ x + g", data, weights=data.w).fit()
    known = known.get_prediction(data, weights=data.w).summary_frame().drop(columns="mean_se")
    np.testing.assert_allclose(fit.predict(data)[["mean", *ENDS]], known, rtol=1e-9)
    sampled = without_closed_form(fit).predict(data)[["mean", *ENDS]]
    np.testing.assert_allclose(sampled, known, atol=0.13)


def test_one_residual_degree_of_freedom_still_predicts_the_fitted_line():
    fit = pw.fit("y ~ x", {"x": [1, 2, 3], "y": [0, 2, 1]})
    for intervals in (True, False):
        np.testing.assert_allclose(fit.predict({"x": 4}, intervals=intervals)["mean"], 2)


def test_counts_use_the_new_offset_and_the_mixtures_quantiles(data):
    fit = pw.fit("count ~ x + offset(log(w))", data, family="poisson", seed=1)
    row = fit.predict({"x": 1.0, "w": 12}).iloc[0]
    rate = 12 * np.exp(fit.draws["Intercept"] + fit.draws["x"]).ravel()
    np.testing.assert_allclose(row["mean"], rate.mean())
    np.testing.assert_allclose(row[ENDS[:2]].astype(float), np.quantile(rate, [0.025, 0.975]), 1e-6)
    cdf = stats.poisson.cdf(np.arange(150)[:, None], rate).mean(1)
    np.testing.assert_allclose(
        row[ENDS[2:]].astype(float), cdf.searchsorted([0.025, 0.975]), atol=1
    )
    with pytest.raises(pw.PriorwiseError, match="w"):
        fit.predict({"x": 1.0})


@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
def test_rough_quantiles_keep_their_digits_in_any_units(unit):
    draws = unit * (1e5 + np.random.default_rng(1).standard_cauchy((3, 500)))
    draws[0, -1] = 1e150
    for levels in ([0.025, 0.5], [0.9999]):
        expected = np.quantile(draws, levels, axis=1).T - 1e5 * unit
        found = rough_quantiles(draws, levels) - 1e5 * unit
        np.testing.assert_allclose(found, expected, 1e-6, 1e-5 * unit)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "poisson"}),
        ("count", {"family": "negative_binomial"}),
        ("I(count + 0.01)", {"family": "gamma", "var_weights": "w"}),
        ("wins", {"family": "binomial", "trials": "n"}),
    ],
    ids=["poisson", "negative_binomial", "gamma", "binomial"],
)
def test_new_intervals_leave_out_the_shares_that_all_the_draws_do(data, response, options):
    fit = pw.fit(f"{response} ~ x", data[:25], seed=1, **options)
    new = pd.DataFrame({"x": np.linspace(-15, 40, 45), "w": np.resize([0.1, 1, 300], 45)})
    new["n"] = np.resize([2, 50, 10**6, 1], 45)
    eta = fit.draws["Intercept"].ravel() + np.outer(new.x, fit.draws["x"])
    mean, square = np.exp(eta), fit.result.posterior.hyperparameters[..., 0].ravel() ** 2
    shape = new[["w"]].to_numpy() / square
    law = {
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(1 / square, 1 / (1 + square * mean)),
        "gamma": stats.gamma(shape, scale=mean / shape),
        "binomial": stats.binom(new[["n"]].to_numpy(), special.expit(eta)),
    }[options["family"]]
    table = fit.predict(new)
    accuracy = 0.01 if options["family"] == "negative_binomial" else 0.005  # as documented
    for level, label in zip((0.025, 0.975), ENDS[2:], strict=True):
        end = table[[label]].to_numpy()
        assert law.cdf(end).mean(1).min() > level - accuracy
        assert law.cdf(end * (1 - 1e-9) - 1e-300).mean(1).max() < level + accuracy
    pd.testing.assert_frame_equal(fit.predict(new[20:21]), table[20:21], rtol=1e-12)
    for prob in (1e-6, 1 - 1e-12):
        wild = fit.predict(new.assign(x=new.x * 5), prob=prob).to_numpy(float)
        assert (wild[:, 4] <= wild[:, 5]).all()


@pytest.mark.parametrize("seed", range(4))
def test_new_intervals_hold_where_the_predictors_spread_dwarfs_the_noise(data, seed):
    fit = pw.fit("wins ~ x", data[:25], family="binomial", trials="n", seed=seed)
    new = pd.DataFrame({"x": np.linspace(-8, 8, 40), "n": 10**6})
    eta = fit.draws["Intercept"].ravel() + np.outer(new.x, fit.draws["x"])
    law, table = stats.binom(10**6, special.expit(eta)), fit.predict(new)
    for level, label in zip((0.025, 0.975), ENDS[2:], strict=True):
        end = table[[label]].to_numpy()
        assert law.cdf(end).mean(1).min() > level - 0.005
        assert law.cdf(end - 1).mean(1).max() < level + 0.005


def test_binomial_means_are_probabilities_and_new_observations_are_counts(data):
    fit = pw.fit("wins ~ x", data, family="binomial", trials="n", seed=1)
    table = fit.predict({"x": [0, 0, 9, -9], "n": [1000, 1, 1, 1]})
    np.testing.assert_allclose(table["mean"], [0.5, 0.5, 1, 0], atol=0.05)
    assert 400 < table["new_2.5%"][0] < table["new_97.5%"][0] < 600
    assert table[ENDS[2:]][1:].to_numpy().tolist() == [[0, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("response", "family"),
    [("y", "gaussian"), ("y", "lptn"), ("won", "binomial"), ("count", "negative_binomial")],
)
def test_one_row_out_for_each_row_in_and_alone_equals_batched(data, response, family):
    fit = pw.fit(f"{response} ~ scale(x) + g", data, family=family, seed=1)
    new = data[["x", "g"]].set_axis(data.index[::-1])
    new.iloc[1, 0] = np.nan
    table = fit.predict(new)
    assert table.index.equals(new.index)
    assert table["mean"].isna().tolist() == new.x.isna().tolist()
    for row in (0, 1, 57):
        pd.testing.assert_frame_equal(fit.predict(new.iloc[[row]]), table.iloc[[row]], rtol=1e-12)
    np.testing.assert_allclose(fit.predict(new, intervals=False)["mean"], table["mean"])
    assert fit.predict(new[:0]).empty


def test_memory_does_not_grow_with_rows_times_draws(data):
    fit = without_closed_form(pw.fit("y ~ x", data, seed=1))
    new = pd.DataFrame({"x": np.linspace(-2, 2, 5000)})
    tracemalloc.start()
    fit.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 4000 * 8 / 10


@pytest.fixture
def grouped(data, monkeypatch):
    """A posterior chosen by hand: y = 1 + 2x + effect, where the effects' spread is 3."""

    def solve(model, draws, chains, seed):
        def constant(*values):
            return np.tile(np.array(values, float), (chains, draws, 1))

        return Posterior(constant(1, 2), constant(4, 3), "chosen", (constant(10, 20, 30, 40),))

    monkeypatch.setattr("priorwise.api.fit.solve", solve)
    return pw.fit("y ~ x + (1 | g)", data, seed=1)


def test_seen_groups_use_their_effects_and_new_groups_draw_new_ones(grouped):
    table = grouped.predict({"x": 1, "g": ["b", "new", "newer"]})
    np.testing.assert_allclose(table["mean"], [23, 3, 3])
    np.testing.assert_allclose(table.mean_sd, [0, 3, 3], atol=0.15)
    np.testing.assert_allclose(table["new_97.5%"] - table["mean"], [7.84, 9.8, 9.8], rtol=0.06)
    alone = grouped.predict({"x": 1, "g": "newer"})
    np.testing.assert_allclose(alone[ENDS], table[ENDS][2:])


def test_a_new_group_cancels_in_a_contrast_only_with_itself(grouped):
    rows, baseline = {"x": 1, "g": ["p", "q", "q"]}, {"x": 0, "g": ["q", "q", "a"]}
    table = grouped.contrast(rows, baseline)
    np.testing.assert_allclose(table.sd, [3 * np.sqrt(2), 0, 3], atol=0.2)


def test_group_effects_are_looked_up_but_not_listed(grouped):
    assert list(grouped.draws) == ["Intercept", "x", "sigma", "sd(g)"]
    assert (grouped.draws["g[c]"] == 30).all()
    assert grouped.probability("g[c] - g[a] > 19 and sd(g) < sigma") == 1
    assert grouped.summary(effects=True).loc["g[d]", "mean"] == 40
    assert len(grouped.summary()) == 4
    assert grouped.to_arviz().posterior["g"].sel(g_level="b").mean() == 20


def test_rows_beyond_a_splines_range_are_flagged(data):
    table = pw.fit("y ~ bs(x, df=4)", data).predict({"x": [0, 9]})
    assert table.extrapolated.tolist() == [False, True]


def test_a_contrast_is_exact_for_least_squares(data):
    fit, known = pw.fit("y ~ x + g", data, seed=1), smf.ols("y ~ x + g", data).fit()
    table = fit.contrast({"x": [2, 0, np.nan], "g": "a"}, {"x": 0, "g": "a"})
    np.testing.assert_allclose(
        table[["2.5%", "97.5%"]][:2], [2 * known.conf_int().loc["x"], [0, 0]]
    )
    assert table["mean"].isna().tolist() == [False, False, True]
    row = fit.contrast(data.assign(g="b"), data.assign(g="a"), average=True).iloc[0]
    assert row["mean"] == pytest.approx(known.params["g[T.b]"])
    assert row.probability_greater == pytest.approx(stats.t.cdf(known.tvalues["g[T.b]"], 75))


def test_contrasts_are_on_the_responses_scale(data):
    fit = pw.fit("won ~ x", data, family="binomial", seed=1)

    def risk(x):
        return special.expit(fit.draws["Intercept"] + np.multiply.outer(x, fit.draws["x"]))

    ratio = fit.contrast({"x": 1}, {"x": 0}, kind="ratio")
    assert ratio["median"][0] == pytest.approx(np.median(risk(1) / risk(0)))
    average = fit.contrast(data.assign(x=data.x + 1), data, average=True).iloc[0]
    x = data.x.to_numpy()
    assert average.sd == pytest.approx((risk(x + 1) - risk(x)).mean(0).std(ddof=1))
    with pytest.raises(pw.PriorwiseError, match="row by row"):
        fit.contrast(data[:2], data[:3])
    with pytest.raises(pw.PriorwiseError, match="kind must be"):
        fit.contrast(data, data, kind="odds")


@pytest.mark.parametrize("family", ["lptn", "student"])
def test_outliers_are_reported_at_their_places_in_the_data(data, family):
    spoilt = data.assign(y=5 + data.x + np.tile([-1, 0.5, 0, -0.5, 1], 16))
    spoilt.loc[[10, 40], "y"] += [30, -60]
    spoilt.loc[2, "x"] = np.nan
    with pytest.warns(pw.PriorwiseWarning):
        fit = pw.fit("y ~ x", spoilt, family=family, seed=1)
    assert fit.discounted().index.tolist() == [40, 10]
    assert "Rows 41 and 11 (counting from 1) were discounted" in str(fit)
    with pytest.raises(pw.PriorwiseError, match="lptn"):
        pw.fit("y ~ x", data).discounted()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_passes_over_many_rows_are_the_same_on_any_number_of_cores(family):
    generator = np.random.default_rng(0)
    data = pd.DataFrame({"x": generator.normal(size=2500), "g": generator.integers(60, size=2500)})
    data["y"] = generator.poisson(np.exp(0.3 * data["x"] + np.sin(data["g"])))
    result = pw.fit("y ~ x + (1 | g)", data, family=family, draws=250, seed=1).result
    found = []
    for cores in (1, 3):
        with limited(cores):
            fit = pw.Fit(result)
            found.append([fit.predict(data), fit.loo(refit=0).pointwise, fit.slopes("x", by="g")])
    assert all(one.equals(other) for one, other in zip(*found, strict=True))
    few = pw.Fit(result).predict(data.tail(3))  # which reads the effects where they lie
    np.testing.assert_allclose(few.astype(float), found[0][0].tail(3).astype(float), rtol=1e-9)
