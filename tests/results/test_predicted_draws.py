"""Joint draws against dense covariance matrices, and amounts against their closed forms."""

import numpy as np
import pandas as pd
import pytest

import priorwise as pw
from tests.results.altered import at_one_draw


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(2)
    shop, week = np.divmod(np.arange(240), 4)
    errors = generator.normal(size=(60, 4)).cumsum(axis=1).ravel() / 3
    x, w = generator.normal(size=240), 1.0 + np.arange(240) % 3
    y = 2 + x / 2 + errors
    return pd.DataFrame({"x": x, "shop": shop, "week": week, "w": w, "y": y, "sales": np.exp(y)})


def assert_covariance(draws, known):
    error = np.sqrt((np.outer(np.diag(known), np.diag(known)) + known**2) / len(draws))
    assert np.abs((np.cov(draws.T) - known) / error).max() < 4.5
    assert np.abs((np.diag(np.diag(known)) - known) / error).max() > 10  # independent rows fail


def given(covariance, seen):
    new = np.setdiff1d(range(len(covariance)), seen)
    cross = covariance[np.ix_(new, seen)]
    explained = cross @ np.linalg.solve(covariance[np.ix_(seen, seen)], cross.T)
    return covariance[np.ix_(new, new)] - explained


def test_each_new_group_has_one_effect_of_its_own_in_every_table(data):
    fit = at_one_draw(pw.fit("y ~ x + (1 | shop)", data, seed=1))
    shops = np.array([0, 0, 100, 101, 102, 100, 103, 102])
    new = pd.DataFrame({"x": 0.0, "shop": shops})
    sd, sigma = (fit.draws[name][0, 0] for name in ("sd(shop)", "sigma"))
    known = sd**2 * (shops == shops[:, None]) * (shops > 99) + sigma**2 * np.eye(8)
    assert_covariance(fit.predict_draws(new, "new"), known)
    parts = [fit.predict_draws(part, "new") for part in (new[:4], new[4:])]
    assert_covariance(np.hstack(parts), known)
    np.testing.assert_array_equal(fit.predict_draws(new[6:]), fit.predict_draws(new)[:, 6:])


def test_forecasts_have_the_joint_law_of_their_series(data):
    fit = at_one_draw(pw.fit("y ~ x + ar(week | shop)", data, var_weights="w", seed=1))
    ar, sigma = (fit.draws[name][0, 0] for name in ("ar", "sigma"))

    def law(weeks):
        return sigma**2 * ar ** np.abs(np.subtract.outer(weeks, weeks))

    new = pd.DataFrame({"x": 0.0, "shop": [0, 0, 0, 99, 99], "week": [7, 4, 5, 1, 3], "w": 4})
    known = np.zeros((5, 5))
    known[:3, :3], known[3:, 3:] = given(law([3, 7, 4, 5]), [0]), law([1, 3])
    draws = fit.predict_draws(new, "new")
    assert_covariance(draws, known / 4)
    np.testing.assert_allclose(draws.mean(axis=0), fit.predict(new)["mean"], atol=0.01)
    gaps = pd.DataFrame({"x": 0.0, "shop": 99, "week": range(6), "w": 1})
    gaps["y"] = [1, None, None, None, 3, None]
    draws = fit.predict_draws(gaps, "new")[:, gaps.y.isna()]
    assert_covariance(draws, given(law(np.arange(6)), [0, 4]))


@pytest.mark.slow
def test_missed_visits_have_their_law_given_those_made(data):
    fit = at_one_draw(
        pw.fit("y ~ x + unstructured(week | shop)", data.drop([1, 3]), draws=300, seed=1)
    )
    visits, values = np.arange(4), fit.result.posterior.hyperparameters[0, :1]
    known = (
        values[0, 0] ** 2
        * fit.result.model.errors.covariance(values, visits[:, None], visits[None])[0]
    )
    assert_covariance(fit.predict_draws(data[:4].assign(shop=99), "new"), known)
    draws = fit.predict_draws(data.loc[[1, 3]].drop(columns="y"), "new")
    np.testing.assert_allclose(
        np.cov(draws.T), given(known, [0, 2]), atol=0.05 * draws.var(0).max()
    )


@pytest.mark.parametrize(
    ("left", "undo"),
    [
        ("log(sales)", np.exp),
        ("log10(sales)", lambda value: 10**value),
        ("I(3 * log2(sales / 7))", lambda value: 2 ** (value / 3)),
        ("log1p(sales)", np.expm1),
        ("log(2 * sales + 5)", lambda value: np.exp(value) - 5),
    ],
)
def test_the_response_scale_gives_the_amounts_mean(data, left, undo):
    fit, new = pw.fit(f"{left} ~ x", data, var_weights="w", seed=1), data[:3]
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    sd = fit.draws["sigma"].reshape(-1, 1) / np.sqrt(new.w.to_numpy())
    known = (
        undo(fit.predict_draws(new)[..., None] + sd[..., None] * nodes) @ weights / weights.sum()
    )
    np.testing.assert_allclose(fit.predict_draws(new, scale="response"), known)
    table = fit.predict(new, scale="response")
    np.testing.assert_allclose(table["mean"], known.mean(axis=0))
    np.testing.assert_allclose(table["mean_2.5%"], np.quantile(known, 0.025, axis=0), 1e-6)
    np.testing.assert_allclose(table["new_97.5%"], undo(fit.predict(new)["new_97.5%"]))
    drawn = fit.predict_draws(new, "new", scale="response")
    np.testing.assert_allclose(drawn, undo(fit.predict_draws(new, "new")))


@pytest.mark.parametrize(
    ("right", "family"),
    [("x; sigma ~ week", "gaussian"), ("x + ar(week | shop)", "gaussian"), ("x", "laplace")],
)
def test_the_mean_amount_is_the_average_of_new_ones(data, right, family):
    rows = data.assign(sales=data.sales**0.4)
    fit = at_one_draw(pw.fit(f"log(sales) ~ {right}", rows, family=family, seed=1))
    new = rows[:3].assign(week=[4, 5, 6])
    drawn, means = (fit.predict_draws(new, kind, scale="response") for kind in ("new", "mean"))
    error = drawn.std(axis=0) / len(drawn) ** 0.5
    assert np.abs((drawn.mean(axis=0) - means[0]) / error).max() < 4
    assert np.abs((drawn.mean(axis=0) - np.exp(fit.predict_draws(new)[0])) / error).max() > 8
    np.testing.assert_allclose(fit.predict(new, scale="response")["mean"], means[0], 1e-3)


def test_heavy_tails_leave_an_amount_no_mean(data):
    fit = pw.fit("log(sales) ~ x", data, family="student", seed=1)
    with pytest.warns(pw.PriorwiseWarning, match="no finite mean"):
        table = fit.predict(data[:2], scale="response")
    assert np.isinf(table["mean"]).all()
    np.testing.assert_allclose(table["new_2.5%"], np.exp(fit.predict(data[:2])["new_2.5%"]))
    with pytest.raises(pw.PriorwiseError, match="no finite mean"):
        fit.predict_draws(data, scale="response")
    with pytest.warns(pw.PriorwiseWarning, match="no average"):
        fit.predict_draws(data[:2], "new", scale="response")


def test_gaps_and_mistakes(data):
    fit = pw.fit("sqrt(sales) ~ x", data, seed=1)
    assert np.isnan(fit.predict_draws({"x": [1, None]}, "new")).mean(axis=0).tolist() == [0, 1]
    for options, words in [
        ({"scale": "response"}, "only a logarithm"),
        ({"scale": "link"}, "scale must be"),
        ({"kind": "median"}, "kind must be"),
        ({}, "250,000,000"),
    ]:
        with pytest.raises(pw.PriorwiseError, match=words):
            fit.predict_draws({"x": np.zeros(62_501)}, **options)
