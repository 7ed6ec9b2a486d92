"""No default decides a verdict, and a default that matters is named."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.model.defaults import coefficients

FLAT = {"Intercept": pw.Flat(), "*": pw.Flat()}


def trial(rows=1500):
    generator = np.random.default_rng(1)
    year, arm = generator.integers(2015, 2025, rows), generator.integers(2, size=rows)
    y = generator.logistic(0.2 * arm * (year - 2020) + 0.3 * arm) > 0
    return pd.DataFrame({"year": year, "arm": arm, "y": y, "x": generator.normal(size=rows)})


def fit(formula, data, priors=None, **options):
    return pw.fit(formula, data, priors=priors, seed=1, **{"family": "binomial", **options})


def notes(fitted):
    return " ".join(fitted.to_dict()["notes"])


def test_the_default_leaves_an_uncentred_interaction_and_square_alone():
    formula = "y ~ arm * year + I(year**2)"
    fitted, flat = fit(formula, trial()), fit(formula, trial(), FLAT).summary()
    assert np.all(np.abs(fitted.summary()["mean"] - flat["mean"]) < 0.15 * flat["sd"])
    assert np.allclose(fitted.summary()["sd"], flat["sd"], rtol=0.1)
    assert "default" not in notes(fitted)


@pytest.mark.parametrize("others", [{}, {"x": pw.LPTN(0, 0.2)}], ids=["one key", "two keys"])
@pytest.mark.parametrize("width", [5, 0.02])
def test_a_verdict_is_the_same_however_strong_the_default_is(monkeypatch, width, others):
    flat = fit("y ~ arm * year + x", trial(), FLAT).summary().loc["arm:year"]
    monkeypatch.setattr(coefficients, "WIDTH", width)
    priors = {"arm:year": pw.LPTN(0.2, 0.03), **others}
    row = fit("y ~ arm * year + x", trial(), priors).conflicts().iloc[0]
    assert row.without_mean == pytest.approx(flat["mean"], abs=0.2 * flat["sd"])
    assert row.without_sd == pytest.approx(flat["sd"], rel=0.15)


ARMS = {"arm": ["a", "b", "c", "d"], "y": [9, 14, 0, 0], "n": [30] * 4}


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(
    ("formula", "key", "testable"),
    [
        ("y ~ arm", "Intercept", True),
        ("y ~ arm", "arm[T.b]", True),
        ("y ~ arm", "arm[T.c]", False),
        ("y ~ arm", "arm[T.d]", False),
        ("y ~ arm", "arm[T.c] - arm[T.b]", False),
        ("y ~ arm", "arm[T.c] - arm[T.d]", False),
        ("y ~ arm", "Intercept + arm[T.c]", False),
        ("y ~ 0 + arm", "arm[c]", False),
        ("y ~ 0 + arm", "arm[b] - arm[a]", True),
    ],
)
def test_a_key_that_only_a_default_would_limit_has_no_estimate_without_its_belief(
    family, formula, key, testable
):
    options = {"trials": "n"} if family == "binomial" else {}
    table = fit(formula, ARMS, {key: pw.Normal(0, 0.5)}, family=family, **options).conflicts()
    assert np.isfinite(table.without_mean[0]) == testable
    if key == "arm[T.c] - arm[T.d]":  # two arms with no events bear on neither side of it
        assert table.verdict[0] == "untestable"


def test_a_twin_column_is_testable_only_through_a_stated_prior():
    data, priors = trial(300).eval("twin = 2 * x"), {"x": pw.Normal(3, 0.1)}
    assert np.isnan(fit("y ~ x + twin", data, priors).conflicts().p_value[0])
    priors["twin"] = pw.Normal(0, 0.1)
    assert fit("y ~ x + twin", data, priors).conflicts().p_value[0] < 1e-4


def test_the_coefficients_that_a_default_decides_are_named():
    fitted = fit("y ~ arm", ARMS | {"y": [45, 70, 0, 0], "n": [150] * 4}, trials="n")
    sentence = "The default prior outweighs the data on 'arm[T.c]' and 'arm[T.d]'."
    assert sentence in notes(fitted)
    assert sentence in " ".join(str(fitted).split())
    twins = fit("y ~ arm + x + I(2*x)", trial(300))
    assert "outweighs the data on 'x' and 'I(2 * x)'." in notes(twins)


def test_a_default_that_moves_a_well_determined_estimate_is_named():
    x = np.random.default_rng(2).normal(size=600)
    data = {"x": x, "y": np.random.default_rng(3).logistic(14 * x) > 0}
    found, flat = fit("y ~ x", data), fit("y ~ x", data, FLAT).summary().loc["x"]
    assert found.summary().loc["x", "mean"] < flat["mean"] - 0.25 * flat["sd"]
    assert "The default prior moves 'x'" in notes(found)


@pytest.mark.parametrize(("studies", "named"), [(2, True), (12, False)])
def test_a_spread_that_few_groups_leave_to_its_default_is_named(studies, named):
    data = {"study": [f"s{at}" for at in range(studies)], "y": np.linspace(-1, 1, studies)}
    fitted = fit("y ~ (1 | study)", data, family="gaussian", sigma=2)
    assert ("outweighs the data on 'sd(study)'" in notes(fitted)) == named


@pytest.mark.parametrize(
    ("formula", "key", "title"),
    [
        ("y ~ arm", "Intercept", "Intercept for arm = active"),
        ("y ~ C(arm) + x", "Intercept", "Intercept for C(arm) = active, other columns at zero"),
        ("y ~ arm * sex", "Intercept", "Intercept for arm = active, sex = f"),
        ("y ~ arm + sex", "Intercept + sex[T.m]", "Intercept + sex[T.m] for arm = active"),
        ("y ~ x", "Intercept", "Intercept with every column at zero"),
    ],
)
def test_a_belief_about_the_intercept_names_its_levels(formula, key, title):
    data = trial(40).assign(y=np.arange(40.0) % 7, arm=["active", "placebo"] * 20)
    fitted = pw.fit(formula, data.assign(sex=list("ffmm") * 10), priors={key: pw.Normal(3, 1)})
    assert fitted.to_dict()["priors"][0]["key"] == title
    assert ("applies to" in notes(fitted)) == (key == "Intercept" and "arm" in formula)


BOUNDS = {"a": (0, None), "b": (-0.2, 0.1)}


def correlated():
    generator = np.random.default_rng(4)
    a = generator.normal(size=40)
    return pd.DataFrame({"a": a, "b": a + generator.normal(size=40), "y": generator.poisson(2, 40)})


def test_the_evidence_allows_for_bounds_on_the_joint_default():
    data = correlated()
    fitted = fit("y ~ a + b", data, family="poisson", bounds=BOUNDS)
    columns = (data[["a", "b"]] - data[["a", "b"]].mean()).to_numpy()
    prior = stats.multivariate_normal(cov=25 * np.linalg.inv(np.cov(columns.T, ddof=0)))
    cells = (np.arange(30) + 0.5) / 30
    grid = np.stack(np.meshgrid(0.3 + 0.9 * cells, 0.6 * cells, -0.2 + 0.3 * cells), -1)
    level, slopes = np.split(grid.reshape(-1, 3), [1], axis=1)
    density = stats.poisson.logpmf(data.y.to_numpy(), np.exp(level + slopes @ columns.T)).sum(1)
    density += prior.logpdf(slopes) + stats.norm.logpdf(level[:, 0], np.log(data.y.mean()), 10)
    exact = special.logsumexp(density) + np.log(0.9 * 0.6 * 0.3 / 30**3)
    exact -= np.log(prior.cdf([np.inf, 0.1], lower_limit=[0, -0.2]))
    assert float(fitted.log_evidence()) == pytest.approx(exact, abs=0.1)


def test_narrow_bounds_on_the_joint_default_can_be_drawn_from():
    bounds = {"a": (0, 1e-3), "b": (0, 1e-3)}
    drawn = pw.prior_predictive("y ~ a + b", correlated(), family="poisson", bounds=bounds, seed=1)
    assert stats.kstest(drawn.parameters["a"] * 1e3, "uniform").pvalue > 1e-3


def test_one_coefficient_of_the_joint_default_has_a_sensitivity_curve():
    fitted = fit("y ~ a + b", correlated(), family="poisson")
    table = fitted.sensitivity("a", vary="scale", values=[1e-3])
    assert table["sd"][0] == pytest.approx(1e-3, rel=0.15)


def test_one_coefficient_of_the_joint_default_has_a_sample_size():
    data = correlated()
    worth = fit("y ~ a + b", data, family="poisson").prior_sample_size("a")
    assert worth == pytest.approx(1 / (25 * data.y.mean()), rel=0.3)


def test_the_smoothing_of_a_baseline_hazard_is_not_blamed_on_a_slope():
    for seed in range(4):
        generator, arm = np.random.default_rng(seed), np.arange(40) % 2
        time = np.exp(2 * generator.integers(2, size=40) + arm + generator.normal(0, 0.2, 40))
        data = pd.DataFrame({"arm": arm, "time": time})
        assert "default prior" not in notes(fit("time ~ arm", data, family="cox"))
