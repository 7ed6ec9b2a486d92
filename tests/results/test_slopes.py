"""Marginal effects against statsmodels, calculus on the draws, and contrasts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import priorwise as pw
from priorwise.results import sampled_rows


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(5)
    x, z = generator.normal(size=(2, 300))
    price, arm = np.exp(4 * generator.normal(size=300)), np.resize([*"abc"], 300)
    eta = 0.3 + 0.6 * x - 0.4 * x * (arm == "b") + 0.2 * z
    columns = {
        "y": 9 + eta - np.log(price) / 5 + generator.normal(size=300),
        "won": generator.binomial(1, special.expit(eta)),
        "count": generator.poisson(np.exp(eta)),
        "level": np.digitize(eta + generator.logistic(size=300), [-0.3, 1]),
        "flag": generator.binomial(1, 0.4, 300),
        "shop": np.arange(300) % 4,
        "w": 1 + np.arange(300) % 2,
    }
    return pd.DataFrame({"x": x, "z": z, "price": price, "arm": arm, **columns})


def at_point(fit, values):
    """The fit with every draw at one point, which is what statsmodels differentiates."""
    posterior = fit.result.posterior
    same = np.broadcast_to(values, posterior.coefficients.shape)
    return pw.Fit(replace(fit.result, posterior=replace(posterior, coefficients=same)))


@pytest.mark.parametrize(
    ("left", "family", "peer"),
    [
        ("won", "binomial", smf.logit),
        ("count", "poisson", smf.poisson),
        pytest.param("level", "categorical", smf.mnlogit, marks=pytest.mark.slow),
    ],
)
def test_slopes_and_elasticities_are_statsmodels_marginal_effects(data, left, family, peer):
    written = "C(level)" if family == "categorical" else left
    fit = pw.fit(f"{written} ~ x + z + flag", data, family=family, draws=200, seed=1)
    known = peer(f"{left} ~ x + z + flag", data).fit(disp=0)
    point, margins = at_point(fit, np.ravel(known.params, "F")), known.get_margeff()
    np.testing.assert_allclose(point.slopes("x")["mean"], margins.margeff[0], 1e-4, 1e-6)
    np.testing.assert_allclose(fit.slopes("x")["sd"], margins.margeff_se[0], 0.2)
    if family != "categorical":  # for which statsmodels gives neither
        expected = known.get_margeff(method="eyex").margeff[0]
        np.testing.assert_allclose(point.slopes("x", elasticity=True)["mean"], expected, 1e-4, 1e-6)
        expected = known.get_margeff(dummy=True).margeff[2]
        np.testing.assert_allclose(point.slopes("flag")["mean"], expected, 1e-9)
        assert point.slopes("flag", data=data[:1]).columns.name == "difference from 0"


def test_a_slope_goes_through_transforms_and_interactions_in_each_group(data):
    fit = pw.fit("y ~ x * arm + I(x**2) + log(price)", data, seed=1)
    beta, mean = fit.summary()["mean"], data.groupby("arm").x.mean()
    expected = (
        beta["x"] + [0, beta["x:arm[T.b]"], beta["x:arm[T.c]"]] + 2 * beta["I(x ** 2)"] * mean
    )
    found = fit.slopes("x", by="arm")
    pd.testing.assert_series_equal(found["mean"], expected, check_names=False, rtol=1e-4)
    by_price = fit.slopes("price", by=["shop", "price"])["mean"]  # over ten powers of ten
    expected = beta["log(price)"] / by_price.index.get_level_values("price").to_numpy()
    np.testing.assert_allclose(by_price, expected, 1e-3, 1e-8 * np.abs(expected).mean())
    levels = fit.slopes("arm", by="flag")
    for level in "bc":
        known = fit.contrast(data.assign(arm=level), data.assign(arm="a"), by="flag")
        np.testing.assert_allclose(levels.xs(level, level="arm"), known.iloc[:, :-1], atol=1e-12)
    alone = (each[each.flag == 1] for each in (data.assign(arm="c"), data.assign(arm="a")))
    np.testing.assert_allclose(
        fit.contrast(*alone, average=True).iloc[0, :-1].astype(float), levels.loc[1, "c"]
    )
    assert levels.columns.name == "difference from a"


@pytest.mark.slow
def test_smooths_groups_and_weights_match_a_narrow_contrast(data):
    rows = data.assign(n=3, won=data.won * 2)
    options = {"family": "binomial", "trials": "n", "freq_weights": "w", "draws": 100, "seed": 1}
    fit = pw.fit("won ~ bs(x, df=4) + (1 | shop)", rows, chains=8, **options)
    known = fit.contrast(rows.assign(x=rows.x + 1e-6), rows, by="shop").iloc[:, :5] * 1e6
    np.testing.assert_allclose(fit.slopes("x", "shop").iloc[:, :5], known, 1e-3, 1e-5)
    np.testing.assert_allclose(fit.slopes("x", "shop", data=rows), fit.slopes("x", "shop"))
    copies = rows.loc[rows.index.repeat(rows.w)].drop(columns="w")
    np.testing.assert_allclose(fit.slopes("x", data=copies), fit.slopes("x"))


@pytest.mark.parametrize("groups", ["(1 | shop)", "(x || shop)"])
def test_a_sampled_gaussian_slope_includes_the_groups_own(data, groups):
    fit = pw.fit(f"y ~ x * z + {groups}", data, seed=1)
    known = fit.contrast(data.assign(x=data.x + 1), data, by="shop").iloc[:, :-1]
    np.testing.assert_allclose(fit.slopes("x", "shop"), known, 1e-6, 1e-8)


def test_under_a_logarithm_an_elasticity_is_of_the_amount(data):
    fit = pw.fit("log10(y) ~ log(price) + x", data, seed=1)
    known = fit.draws["log(price)"].mean() * np.log(10)
    assert fit.slopes("price", elasticity=True)["mean"].item() == pytest.approx(known, 1e-4)
    amounts = fit.predict_draws(data, scale="response").mean(axis=1)
    known = np.mean(amounts * fit.draws["x"].ravel()) * np.log(10)
    assert fit.slopes("x", scale="response")["mean"].item() == pytest.approx(known, 1e-4)
    with pytest.warns(pw.PriorwiseWarning, match="either sign"):
        assert np.isnan(pw.fit("z ~ x", data).slopes("x", elasticity=True)["mean"].item())


def test_a_saved_fit_needs_its_rows_or_others(data, tmp_path):
    fit = pw.fit("y ~ x * arm", data, seed=1)
    for rows in (True, False):
        fit.save(tmp_path / f"{rows}.pw", rows=rows)
    whole, bare = (pw.load(tmp_path / f"{rows}.pw") for rows in (True, False))
    pd.testing.assert_frame_equal(whole.slopes("x", "arm"), fit.slopes("x", "arm"))
    pd.testing.assert_frame_equal(bare.slopes("x", "shop", data=data), fit.slopes("x", "shop"))
    for loaded, by in ((bare, None), (whole, "shop")):
        with pytest.raises(pw.PriorwiseError, match="data="):
            loaded.slopes("x", by)


@pytest.mark.parametrize(
    ("right", "arguments", "words"),
    [
        ("log(price)", ["log(price)"], "not a term"),
        ("x + (1 | shop)", ["shop"], "only labels groups"),
        ("arm", ["arm", None, True], "one percent"),
        ("I(x > 0)", ["x"], "jumps and no slope"),
        ("count + I(count > 2)", ["count"], "where a term jumps"),
        ("sqrt(count)", ["count"], "no finite slope"),
        ("x", ["x", "shp"], "Did you mean `shop`"),
        ("x", ["x", 3], "column's name"),
    ],
)
def test_what_has_no_slope_is_refused_in_words(data, right, arguments, words):
    fit = pw.fit(f"y ~ {right}", data, seed=1)
    with pytest.raises(pw.PriorwiseError, match=words):
        fit.slopes(*arguments)


@pytest.mark.slow
def test_curves_follow_each_draw_and_carry_over(tmp_path):
    generator = np.random.default_rng(1)
    tv = generator.gamma(2, size=80) * (generator.random(80) < 0.8)
    stock = pd.Series(np.append(0, tv)).ewm(alpha=0.4, adjust=False).mean().to_numpy()[1:]
    sales = 5 + 4 * stock / (stock + 1) + generator.normal(0, 0.1, 80)
    data = pd.DataFrame({"week": range(80), "tv": tv, "sales": sales}).assign(
        late=lambda d: d.week > 39
    )
    data.loc[:1, "sales"] = None
    with pytest.warns(pw.PriorwiseWarning, match="Dropped"):
        fit = pw.fit("sales ~ saturate(adstock(tv, week))", data, seed=1)

    def means(spend):
        decay, half = (fit.draws[f"{name}(tv)"].ravel() for name in ("decay", "half"))
        stocks = [0 * decay]
        for each in spend:
            stocks.append((1 - decay) * each + decay * stocks[-1])
        curve = np.array(stocks[3:]) / (stocks[3:] + half)
        return (
            fit.draws["Intercept"].ravel()
            + fit.draws["saturate(adstock(tv, week))"].ravel() * curve
        )

    np.testing.assert_allclose(fit.predict_draws(data)[:, 2:], means(tv).T)
    slopes = (means(tv + 1e-7) - means(tv)) / 1e-7
    known = [slopes[:38].mean(), slopes[38:].mean()]
    np.testing.assert_allclose(fit.slopes("tv", "late")["mean"], known, 1e-3)
    whole = fit.slopes("tv", "late", data=data)["mean"]
    assert whole[True] == pytest.approx(known[1], 1e-3)
    elasticity = np.log(means(tv * (1 + 1e-7)) / means(tv)).mean(axis=0) / 1e-7
    found = fit.slopes("tv", elasticity=True).iloc[0]
    np.testing.assert_allclose(found[:2], [elasticity.mean(), elasticity.std(ddof=1)], 1e-3)
    explained = means(tv).var(axis=0, ddof=1)
    known = explained / (explained + fit.draws["sigma"].ravel() ** 2)
    assert fit.r2()["mean"] == pytest.approx(known.mean())
    fit.save(tmp_path / "fit.pw", rows=True)
    loaded = pw.load(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(loaded.slopes("tv"), fit.slopes("tv"))
    with pytest.raises(pw.PriorwiseError, match="not fitted too"):
        loaded.update(seed=2)


@pytest.mark.slow
def test_many_rows_are_sampled_only_as_far_as_the_answer_allows(monkeypatch):
    generator = np.random.default_rng(3)
    x, rare = generator.normal(size=40_000), np.arange(40_000) < 6
    won = generator.binomial(1, special.expit(x - 1)) * ~rare
    data = pd.DataFrame({"x": x, "rare": rare, "won": won, "half": x > 0})
    fit = pw.fit("won ~ x + rare", data, family="binomial", draws=250, seed=1)

    def answers():
        own = pw.Fit(fit.result, fit._origin)
        return pd.concat([own.slopes("x"), own.slopes("x", "half"), own.r2().to_frame().T])

    found = answers()
    monkeypatch.setattr(sampled_rows, "FIRST_SAMPLE", 5)  # which is too few, and has to grow
    monkeypatch.setattr(sampled_rows, "_MOST_REGRESSORS", 0)  # with which even five rows would do
    grown = answers()
    monkeypatch.setattr(sampled_rows, "TOLERANCE", np.inf)
    unchecked = answers()
    monkeypatch.setattr(sampled_rows, "FIRST_SAMPLE", 10**9)
    known = answers()
    misses = [
        (each - known).iloc[:, :5].abs().div(known["sd"], axis=0).max(axis=None)
        for each in (found, grown, unchecked)
    ]
    assert 0 < misses[0] < 0.05
    assert misses[1] < 0.05 < misses[2]
