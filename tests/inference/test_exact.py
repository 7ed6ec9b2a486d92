"""The exact engine against dense algebra on a fine grid, and against certified answers."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import priorwise as pw


def table(rows, columns, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns)) + generator.normal(size=(rows, 1)) + 1
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(columns)])
    y = 1 + x[:, 0] - 0.5 * x[:, -1] + generator.normal(size=rows)
    return "y ~ " + " + ".join(data), data.assign(y=y)


def exact_of(fit):
    return fit.result.posterior.exact


class Dense:
    """Normal equations at every point of a grid over the model's learned scales."""

    def __init__(self, model, step=0.08):
        axes = [
            np.log([s.prior])
            if np.isscalar(s.prior)
            else np.arange(-14, 16, 2 * step)
            if at
            else np.arange(-3, 4, step / 4)
            for at, s in enumerate(model.hyperparameters)
        ]
        logs = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
        self.scales, width = np.exp(logs), len(model.names)
        sigma, ones = self.scales[:, 0], np.ones(len(logs))
        parts = [(model.rows.matrix, model.rows.response, sigma, 0.0)]
        for site in model.sites:
            size = site.belief.scale * (sigma if site.belief.per_sigma else ones)
            parts.append((site.weights[None], np.array([site.belief.loc]), size, 0.0))
        for block in model.blocks:
            root = np.diag(block.root) if block.root.ndim == 1 else block.root
            size = sigma * (ones if block.scale is None else self.scales[:, block.scale])
            rows = root @ np.eye(width)[block.columns]
            parts.append((rows, root @ block.mean, size, np.linalg.slogdet(root)[1]))
        precision = sum(np.multiply.outer(size**-2, a.T @ a) for a, _, size, _ in parts)
        self.covariance = np.linalg.inv(precision)
        pull = sum(np.outer(size**-2, a.T @ b) for a, b, size, _ in parts)
        self.mean = np.einsum("ijk,ik->ij", self.covariance, pull)
        mass = 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance)[1]
        for a, b, size, jacobian in parts:
            mass += stats.norm.logpdf(self.mean @ a.T, b, size[:, None]).sum(1) + jacobian
        for scale, axis, column in zip(model.hyperparameters, axes, logs.T, strict=True):
            if len(axis) > 1:
                mass += (
                    scale.prior.log_density(column)
                    + scale.tilt * column
                    + np.log(axis[1] - axis[0])
                )
        self.log_evidence, self.weights = special.logsumexp(mass), special.softmax(mass)

    def linear(self, row, noise=0.0, blur=0.0):
        means = self.mean @ row
        variances = self.covariance @ row @ row + noise * self.scales[:, 0] ** 2 + blur
        mean = self.weights @ means
        sd = np.sqrt(self.weights @ (variances + (means - mean) ** 2))
        return mean, sd, lambda at: self.weights @ special.ndtr((at - means) / np.sqrt(variances))


CASES = {
    "flat": {},
    "joint Jeffreys": {"sigma": pw.Jeffreys(joint=True)},
    "known sigma": {"sigma": 1.3, "priors": {"x0": pw.Normal(0, 0.3), "*": pw.Ridge(2)}},
    "per sigma": {"priors": {"x0": pw.Normal(0, 0.3, per_sigma=True)}},
    "normal-gamma": {"priors": pw.NormalGamma([1, 0, 0], np.eye(3) + 0.5, 4, 3)},
    "unit information": {"priors": pw.UnitInformation()},
    "blocked g": {"priors": {"x0": pw.GPrior(3, mean=1), ("x1", "x2"): pw.GPrior(20)}},
    "Zellner-Siow": {"priors": pw.ZellnerSiow()},
    "hyper-g": {"priors": pw.HyperG()},
    "hyper-g/n, known sigma": {"priors": pw.HyperGN(), "sigma": 0.8},
    "ridge": {"priors": {"x0": pw.Normal(1, 1, per_sigma=True), "*": pw.Ridge()}},
    "half-Cauchy": {"sigma": pw.HalfCauchy(1), "priors": pw.GPrior()},
    "own units": {"priors": {"x0": pw.Normal(0, 0.3), "x0 + x1": pw.Normal(1, 2)}},
}


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_marginals_evidence_and_draws_match_dense_algebra(options):
    fit = pw.fit(*table(16, 3), **options, seed=1)
    exact, dense = exact_of(fit), Dense(fit.result.model)
    assert exact.log_evidence == pytest.approx(dense.log_evidence, abs=1e-5)
    row = np.array([1, 0.5, -2, 1])
    for weights, extra in [(np.eye(4)[1], {}), (row, {"noise": 2.0}), (row, {"blur": 0.7})]:
        law, (mean, sd, cdf) = exact.linear(weights[None], **extra), dense.linear(weights, **extra)
        np.testing.assert_allclose([law.mean[0], law.sd[0]], [mean, sd], rtol=1e-5)
        assert cdf(law.ppf(0.025)[0]) == pytest.approx(0.025, abs=1e-6)
        assert law.cdf(np.array([mean + sd]))[0] == pytest.approx(cdf(mean + sd), abs=1e-6)
    draws = fit.result.posterior.coefficients.reshape(-1, 4) @ row
    law = exact.linear(row[None])
    assert stats.kstest(law.cdf(draws[:, None])[:, 0], "uniform").pvalue > 1e-3
    assert stats.kstest(law.cdf(draws[:, None] + 0.2 * law.sd)[:, 0], "uniform").pvalue < 1e-3
    for index in fit.result.draws.learned.values():
        law = exact.scale(index, -0.5)
        assert law.mean[0] == pytest.approx(
            dense.weights @ dense.scales[:, index] ** -0.5, rel=1e-3
        )
        assert law.cdf(law.ppf(0.1))[0] == pytest.approx(0.1, abs=1e-6)
        values = fit.result.posterior.hyperparameters[:2, :, index].reshape(-1, 1) ** -0.5
        assert stats.kstest(law.cdf(values).ravel(), "uniform").pvalue > 1e-3


def test_quantiles_by_quadrature_match_the_closed_form():
    arguments = table(9, 2)
    closed = pw.fit(*arguments, sigma=pw.Flat()).summary().iloc[:, :5]
    numerical = pw.fit(*arguments, sigma=pw.HalfNormal(1e8)).summary().iloc[:, :5]
    np.testing.assert_allclose(numerical, closed, rtol=2e-6)


@pytest.mark.parametrize("case", ["Zellner-Siow", "ridge", "own units"])
def test_many_rows_take_a_shorter_rule_to_the_same_predictions(case):
    formula, data = table(300, 3)
    fit = pw.fit(formula, data, **CASES[case])
    exact = exact_of(fit)
    assert len(exact.short_rule[0]) < len(exact.scalars.lattice.points) / 2
    pd.testing.assert_frame_equal(fit.predict(data)[:50], fit.predict(data[:50]), atol=1e-7, rtol=0)


def test_sigma_keeps_its_sd_with_very_many_rows():
    formula, data = table(30, 1)
    options = {"data": data.assign(w=1e6), "freq_weights": "w"}
    closed = pw.fit(formula, **options).summary()
    numerical = pw.fit(formula, **options, sigma=pw.HalfCauchy(1)).summary()
    np.testing.assert_allclose(numerical["sd"], closed["sd"], rtol=1e-3)


def test_both_modes_of_sigma_are_found_when_they_are_narrow():
    n = 20_000
    y = np.random.default_rng(0).normal(size=n)
    y = (y - y.mean()) / y.std()
    values = np.linspace(-0.5, 10.5, 400_001)

    def log_density(scale):
        return -n / 2 * np.log1p(values**2) + stats.norm.logpdf(values, 10, scale)

    def imbalance(scale):
        return log_density(scale)[values < 2].max() - log_density(scale)[values > 2].max()

    scale = optimize.brentq(imbalance, 0.02, 0.045, xtol=1e-14)
    weights = special.softmax(log_density(scale))
    fit = pw.fit(
        "y ~ 1", pd.DataFrame({"y": y}), priors={"Intercept": pw.Normal(10, scale)}, seed=1
    )
    share = weights[values > 2].sum()
    assert 0.1 < share < 0.9
    assert fit.probability("Intercept > 2") == pytest.approx(share, abs=1e-5)
    assert (fit.draws["Intercept"] > 2).mean() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("n", [10, 1e3, 1e5, 1e7])
def test_quantiles_hold_where_two_modes_merge_into_a_flat_top(n):
    data, belief = pd.DataFrame({"y": [-1.0, 1.0], "w": n / 2}), pw.Normal(3**1.5, np.sqrt(8 / n))
    fit = pw.fit("y ~ 1", data, freq_weights="w", priors={"Intercept": belief})
    values = np.linspace(-5, 12, 400_001)
    weights = special.softmax(belief.logpdf(values) - n / 2 * np.log1p(values**2))
    quantiles = fit.summary().loc["Intercept", ["2.5%", "median", "97.5%"]]
    found = np.interp(quantiles, values, np.cumsum(weights) - weights / 2)
    np.testing.assert_allclose(found, [0.025, 0.5, 0.975], atol=1e-5)


def test_overlapping_beliefs_are_divided_by_their_integral():
    arguments = table(12, 2)
    two = pw.fit(*arguments, priors={"x0": [pw.Normal(0, 1), pw.Normal(2, 1)]})
    one = pw.fit(*arguments, priors={"x0": pw.Normal(1, np.sqrt(0.5))})
    doubled = pw.fit(*arguments, priors={"2*x0": pw.Normal(2, np.sqrt(2))})
    assert exact_of(two).log_evidence == pytest.approx(exact_of(one).log_evidence)
    assert exact_of(doubled).log_evidence == pytest.approx(exact_of(one).log_evidence)
    sources = {"x0": [pw.Normal(0, 1, per_sigma=True), pw.Normal(0, 1, per_sigma=True)]}
    assert np.isnan(exact_of(pw.fit(*arguments, priors=sources)).log_evidence)
    # The overlap multiplies sigma's prior by 1/sigma: half a unit more of shape.
    two = pw.fit(*arguments, priors=sources, sigma=pw.InverseGamma(2, 1))
    pooled = {"x0": pw.Normal(0, np.sqrt(0.5), per_sigma=True)}
    one = pw.fit(*arguments, priors=pooled, sigma=pw.InverseGamma(2.5, 1))
    assert exact_of(two).log_evidence == pytest.approx(exact_of(one).log_evidence)


@pytest.mark.parametrize("rows", [6, 30], ids=["wide", "narrow"])
def test_a_belief_on_a_blocks_columns_is_divided_by_their_joint_integral(rows):
    priors = {"x0 - x1": pw.Normal(1, 0.5), "*": pw.Ridge(2, standardize=False)}
    fit = pw.fit(*table(rows, 12), priors=priors, sigma=1.5)
    mass = stats.norm.logpdf(1, scale=np.hypot(0.5, 1.5))  # the ridge gives x0 - x1 an sd of sigma
    wanted = Dense(fit.result.model).log_evidence - mass
    assert fit.log_evidence().value == pytest.approx(wanted)


def test_moments_that_do_not_exist_are_not_numbers():
    one, two = (pw.fit(*table(rows, 1)).summary() for rows in (3, 4))
    assert np.isnan(one.loc["x0", "mean"])
    assert np.isinf(one.loc["sigma", "mean"])
    assert np.isfinite(two["mean"]).all()
    assert np.isinf(two["sd"]).all()
    believed = pw.fit(*table(3, 1), priors={"x0": pw.Normal(0, 1)}).summary()
    assert np.isinf(believed.loc["Intercept", "sd"])
    assert believed.loc["x0", "sd"] < 1.5
    assert np.isinf(pw.fit(*table(20, 1), priors=pw.ZellnerSiow()).summary().loc["g", "mean"])


@pytest.mark.parametrize(
    "options",
    [
        {"priors": pw.Ridge(3)},
        {"priors": pw.Ridge(), "sigma": 1.0},
        {"priors": {"x0": pw.Normal(0, 0.5), "*": pw.Ridge(3)}},
        {
            "priors": {tuple(f"x{j}" for j in range(0, 20, 2)): pw.Ridge(), "*": pw.Ridge(3)},
            "sigma": 1.0,
        },
        {"priors": pw.NormalGamma(np.linspace(-1, 1, 21), 0.5, 4, 3)},
    ],
    ids=["fixed", "learned", "beside a belief", "two blocks", "off zero"],
)
def test_more_columns_than_rows_keep_their_prior_variance(options):
    fit = pw.fit(*table(8, 20), **options, seed=1)
    dense, exact = Dense(fit.result.model), exact_of(fit)
    assert exact.system.wide
    wanted = np.array([dense.linear(row)[:2] for row in np.eye(21)])
    np.testing.assert_allclose(fit.summary()[["mean", "sd"]][:21], wanted, rtol=1e-3)
    np.testing.assert_allclose(
        fit.result.posterior.coefficients.std((0, 1)), wanted[:, 1], rtol=0.1
    )
    assert exact.log_evidence == pytest.approx(dense.log_evidence, abs=1e-4)


def test_beliefs_of_very_different_widths_keep_their_digits():
    formula, data = table(20, 3)
    priors = {"x0": pw.Normal(0.5, 1e-9), "x1": pw.Normal(0, 1e9)}
    found = pw.fit(formula, data, priors=priors).summary().iloc[:, :5]
    fixed = pw.fit("I(y - 0.5 * x0) ~ x1 + x2", data).summary().iloc[:, :5]
    np.testing.assert_allclose(found.drop("x0"), fixed, rtol=3e-5)
    assert found.loc["x0", "sd"] == pytest.approx(1e-9, rel=1e-6, abs=0)


@pytest.mark.parametrize("name", ["filip", "longley", "pontius", "wampler5"])
def test_certified_least_squares(reference, name):
    case = json.loads((reference / f"published/{name}.json").read_text())
    fit = pw.fit(case["formula"].replace("^", "**"), reference / f"published/{name}.csv")
    certified, df = pd.DataFrame(case["published"]["coefficients"]).T, exact_of(fit).scalars.df
    summary = fit.summary().drop("sigma")
    np.testing.assert_allclose(summary["mean"], certified["estimate"].astype(float), rtol=1e-5)
    np.testing.assert_allclose(
        summary["sd"] * np.sqrt(1 - 2 / df), certified["std_error"].astype(float), rtol=1e-6
    )


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 999), st.sampled_from([pw.GPrior(), pw.ZellnerSiow(), pw.HyperG()]))
def test_a_g_prior_ignores_rescaling_and_rotation(seed, prior):
    formula, data = table(15, 3, seed)
    generator = np.random.default_rng(seed)
    mixing = generator.normal(size=(3, 3)) * 10 ** generator.uniform(-6, 6, 3)
    changed = data.copy()
    changed.iloc[:, :3] = data.iloc[:, :3].to_numpy() @ mixing
    first, second = (pw.fit(formula, each, priors=prior, draws=10) for each in (data, changed))
    pd.testing.assert_frame_equal(first.predict(data), second.predict(changed), rtol=1e-6)
    assert exact_of(first).log_evidence == pytest.approx(exact_of(second).log_evidence)


def chosen_penalties(fit):
    return np.array([scale.prior**-2 for scale in fit.result.model.hyperparameters[1:]])


def held_out_error(data, penalties):
    x, y = np.column_stack([np.ones(len(data)), data.drop(columns="y")]), data["y"].to_numpy()
    total = 0
    for row in range(len(y)):
        a, b = np.delete(x, row, 0), np.delete(y, row)
        total += (
            y[row] - x[row] @ np.linalg.solve(a.T @ a + np.diag([0, *penalties]), a.T @ b)
        ) ** 2
    return total


@pytest.mark.parametrize("rule", ["cv", "empirical_bayes"])
@pytest.mark.parametrize("keys", [["*"], [("x0", "x1", "x2"), "*"]], ids=["one", "two"])
def test_tuned_penalties_are_the_best(rule, keys):
    formula, data = table(25, 6)

    def fit(penalties):
        priors = {k: pw.Ridge(p, standardize=False) for k, p in zip(keys, penalties, strict=True)}
        return pw.fit(formula, data, priors=priors, draws=10)

    def loss(penalties):
        if rule == "cv":
            return held_out_error(data, np.repeat(penalties, 6 // len(keys)))
        return -exact_of(fit(penalties)).log_evidence

    best = chosen_penalties(fit([rule] * len(keys)))
    for change in np.vstack([np.eye(len(keys)), -np.eye(len(keys))]):
        assert loss(best) < loss(best * 1.03**change)


def test_cross_validation_counts_a_frequency_as_copies():
    formula, data = table(12, 4)
    weighted = pw.fit(formula, data.assign(w=2), freq_weights="w", priors=pw.Ridge("cv"))
    copied = pw.fit(formula, pd.concat([data] * 2), priors=pw.Ridge("cv"))
    np.testing.assert_allclose(chosen_penalties(weighted), chosen_penalties(copied), rtol=1e-3)


def test_a_rule_with_nothing_to_go_on_is_refused():
    formula, data = table(20, 2)
    with pytest.raises(pw.PriorwiseError, match=r"nothing to go on"):
        pw.fit(formula, data.assign(x1=data.x0), priors={"x0": pw.Flat(), "x1": pw.Ridge("cv")})


def test_a_normal_gamma_posterior_carries_over_to_further_rows():
    formula, data = table(20, 2)
    prior = pw.NormalGamma([0, 1, 0], np.eye(3) + 0.2, 3, 2)
    first = pw.fit(formula, data[:8], priors=prior).normal_gamma()
    second = pw.fit(formula, data[8:], priors=first.as_prior()).normal_gamma()
    x, y = np.column_stack([np.ones(20), data[["x0", "x1"]]]), data["y"]
    precision = x.T @ x + prior.precision
    mean = np.linalg.solve(precision, x.T @ y + np.array(prior.precision)[1])
    np.testing.assert_allclose(second.precision, precision)
    np.testing.assert_allclose(second.mean, mean)
    assert second.df == 23
    assert second.sum_squares == pytest.approx(2 + y @ y + 1.2 - mean @ precision @ mean)
    with pytest.raises(pw.PriorwiseError, match="not normal-gamma"):
        pw.fit(formula, data, priors=pw.HyperG()).normal_gamma()


def test_shrinkage_factors():
    formula, data = table(20, 3)
    assert pw.fit(formula, data, priors=pw.GPrior(4)).shrinkage()[
        "factor"
    ].tolist() == pytest.approx([0.8])
    plain, mixed = pw.fit(formula, data), pw.fit(formula, data, priors=pw.HyperG())
    kept = mixed.summary().loc["x0", "mean"] / plain.summary().loc["x0", "mean"]
    assert mixed.shrinkage()["factor"].item() == pytest.approx(kept)
    eigenvalues = 19 * np.linalg.eigvalsh(data.drop(columns="y").corr())[::-1]
    ridge = pw.fit(formula, data, priors=pw.Ridge(5)).shrinkage()
    np.testing.assert_allclose(ridge["factor"], eigenvalues / (eigenvalues + 5))
    with pytest.raises(pw.PriorwiseError, match="GPrior"):
        plain.shrinkage()


def test_shrinkage_factors_come_from_the_draws_of_a_sampled_fit():
    fit = pw.fit(*table(20, 3), priors={"x0": pw.LPTN(1, 1), "*": pw.HyperG()}, seed=1)
    g = fit.draws["g"]
    assert fit.shrinkage()["factor"].item() == pytest.approx((g / (1 + g)).mean())
