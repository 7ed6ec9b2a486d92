"""A coreset's posterior is that of all the rows, or it is not used."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import priorwise as pw
from priorwise.inference import coresets, thresholds
from priorwise.inference.coresets import calibration, check
from priorwise.model.predictors import linear_predictor
from tests.oracles import LIMIT, Marginal, assert_matches, misses

ROWS = 40_000
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(1)
    return pd.DataFrame({
        "x": generator.normal(size=ROWS),
        "year": generator.normal(2000, 5, ROWS),
        "g": generator.permutation(np.repeat(list("abcd"), [6, 60, 3934, ROWS - 4000])),
        "noise": generator.logistic(size=ROWS),
        "wild": generator.standard_cauchy(ROWS),
        "count": generator.negative_binomial(2, 0.4, ROWS),
        "amount": generator.gamma(2, size=ROWS),
        "ward": pd.Categorical(generator.integers(25, size=ROWS)),
    })  # fmt: skip


def true_errors(fit, every=100):
    """Row by row and with every constant, at other draws than those that the fit checks."""
    model, posterior = fit.result.model, fit.result.posterior
    drawn = posterior.coefficients[:, 7::every].reshape(-1, len(model.names))
    scales = posterior.hyperparameters[:, 7::every, 0].ravel()

    def level(rows):
        eta = linear_predictor(model, rows, drawn)
        return model.family.log_likelihood(eta, rows.response, rows.size, scales) @ rows.frequency

    return level(model.rows) - level(posterior.coreset)


RARE_STEP = "I((x > noise) + (x > noise + 0.002) + (x > noise + 1))"
CASES = [
    ("I(x > noise + 2) ~ x + year", "binomial", {}),
    ("I(300 * x > noise) ~ x + year", "binomial", {}),  # nearly separated
    ("I(x > noise) ~ x + year", "binomial", {"priors": {"x": pw.Normal(-2, 0.002)}}),
    ("I(x > noise) ~ x", "binomial", {"priors": {"x": pw.Normal(0.7, 0.002).robustify()}}),
    ("count ~ x + year", "negative_binomial", {}),
    ("I(x + wild) ~ x + year", "student", {}),
    pytest.param("I(x > 0) ~ x + year", "binomial", {}, marks=slow),
    pytest.param("I(x > noise + 7) ~ x + amount", "binomial", {}, marks=slow),
    pytest.param("I((x > noise) * (g != 'b')) ~ x + g", "binomial", {}, marks=slow),
    pytest.param("I(x > noise) ~ s(x)", "binomial", {"freq_weights": "amount"}, marks=slow),
    pytest.param("I(x > noise) ~ x + year", "binomial", {"priors": pw.Horseshoe()}, marks=slow),
    pytest.param("I(x > noise) ~ x", "binomial", {"bounds": {"x": (None, 0.5)}}, marks=slow),
    pytest.param("I(x + noise) ~ x + g", "laplace", {}, marks=slow),
    pytest.param("I(x + wild) ~ x + amount", "lptn", {}, marks=slow),
    pytest.param("I(x + noise) ~ x", pw.families.Student(pw.Gamma(2, 0.1)), {}, marks=slow),
    pytest.param("I(noise * amount) ~ x; sigma ~ log(amount)", "gaussian", {}, marks=slow),
    pytest.param("count ~ ward", "poisson", {}, marks=slow),
    pytest.param("amount ~ x", "gamma", {}, marks=slow),
    pytest.param("I(amount / (1 + amount)) ~ x", "beta", {}, marks=slow),
    pytest.param("count ~ x; zero ~ year", "hurdle_negative_binomial", {}, marks=slow),
    pytest.param(f"{RARE_STEP} ~ x + year", "ordinal", {}, marks=slow),
    pytest.param("I((x > noise) + (x > noise + 1)) ~ x", "categorical", {}, marks=slow),
    pytest.param("Surv(amount, noise > -1) ~ x", "weibull", {}, marks=slow),
    pytest.param("Surv(minimum(amount, 0.1), amount < 0.1) ~ x", "weibull", {}, marks=slow),
]  # fmt: skip


@pytest.mark.parametrize(("formula", "family", "options"), CASES)
def test_the_error_is_within_its_bound(table, formula, family, options):
    fit = pw.fit(formula, table, family=family, seed=1, **options)
    assert len(fit.result.posterior.coreset.size) < ROWS / 3
    assert "coreset" in fit.result.posterior.method
    assert true_errors(fit).std() < thresholds.CORESET_BIAS / np.sqrt(4000)


def rates(table, **options):
    fit = pw.fit("count ~ 0 + g", table, family="poisson", seed=1, **options)
    return fit, {level: fit.draws[name] for level, name in zip("abcd", fit.draws, strict=True)}


def rate_of(counts, log_prior=lambda at: 0, shift=0.0):
    """The posterior of a log rate, on a grid about its peak."""
    grid = np.linspace(-3, 3, 600_001)
    level = counts.sum() * grid - len(counts) * np.exp(grid) + log_prior(grid)
    near = level > level.max() - 25
    return Marginal(grid[near] + shift, special.softmax(level[near]))


def test_rare_and_common_levels_have_their_exact_posteriors(table):
    fit, draws = rates(table, priors=pw.Flat())
    assert fit.result.posterior.coreset is not None
    counts = dict(list(table.groupby("g")["count"]))
    assert_matches(draws, {level: rate_of(own) for level, own in counts.items()})
    wrong = rate_of(counts["d"], shift=0.3 * draws["d"].std())
    assert misses(draws, {"d": wrong})["d"] > LIMIT


def test_a_tight_wrong_belief_drags_the_posterior_and_is_judged_without_it(table):
    counts, names = table["count"][table.g == "d"], list(rates(table, draws=10)[0].draws)
    priors = {"*": pw.Flat(), names[3]: pw.Normal(-1, 0.003), names[2]: pw.LPTN(1.1, 0.02)}
    fit, draws = rates(table, priors=priors)
    assert fit.result.posterior.coreset is not None
    assert_matches(draws, {"d": rate_of(counts, lambda at: -0.5 * ((at + 1) / 0.003) ** 2)})
    found = fit.conflicts().set_index("key")
    for name, level in zip(names[2:], "cd", strict=True):
        own = table["count"][table.g == level]
        error = own.sum() ** -0.5
        assert found.without_mean[name] == pytest.approx(np.log(own.mean()), abs=0.1 * error)
        assert found.without_sd[name] == pytest.approx(error, rel=0.07)


def test_a_coreset_that_is_wrong_is_never_kept(table, monkeypatch):
    def spoiled(*given):
        found = calibration.calibrate(*given)
        return replace(found, weight=found.weight * (1 + 1e-4 * found.rows.response))

    monkeypatch.setattr(coresets, "calibrate", spoiled)
    fit = pw.fit("count ~ 1", table, family="poisson", priors={"Intercept": pw.Flat()}, seed=1)
    assert fit.result.posterior.coreset is None
    assert_matches(fit.draws, {"Intercept": rate_of(table["count"])})


@slow
def test_a_small_error_is_removed_by_resampling(table, monkeypatch):
    def spoiled(*given):  # shifts the mean by 0.07 sd
        found = calibration.calibrate(*given)
        return replace(found, weight=found.weight * (1 + 8e-5 * (found.rows.response - 3)))

    def recorded(*given):
        before.append(given[2].coefficients)
        return check.resampled(*given)

    before = []
    monkeypatch.setattr(coresets, "calibrate", spoiled)
    monkeypatch.setattr(coresets, "resampled", recorded)
    given = {"family": "poisson", "priors": {"Intercept": pw.Flat()}, "draws": 4000}
    fit = pw.fit("count ~ 1", table, seed=1, **given)
    assert "resampled" in fit.result.posterior.method
    assert_matches(fit.draws, {"Intercept": rate_of(table["count"])})
    exact, limit = np.log(table["count"].mean()), LIMIT * fit.summary().mcse_mean["Intercept"]
    assert abs(fit.draws["Intercept"].mean() - exact) < limit < abs(before[0].mean() - exact)


def test_modes_that_a_sample_cannot_rank_are_left_to_all_the_rows(table):
    slope = np.where(np.arange(ROWS) % 1000 < 502, 9, -9)
    data = table.assign(x=np.sign(table.x), y=slope * np.sign(table.x) + table.noise / 10)
    fit = pw.fit("y ~ 0 + x", data, family=pw.families.Student(1), sigma=0.1, draws=50, seed=1)
    assert fit.result.posterior.coreset is None
    assert fit.draws["x"].mean() == pytest.approx(9, abs=0.05)


@slow
@pytest.mark.parametrize("lead", [-40, 40])
def test_a_far_belief_that_a_wide_sigma_keeps_is_weighed_on_all_the_rows(table, lead):
    """Under Laplace errors sigma integrates out. The far mode leads by so many nats."""
    grid = np.append(np.linspace(0, 0.6, 601), np.linspace(20, 30, 501))
    level = np.array([-ROWS * np.log(np.abs(table.x.to_numpy() - at).mean()) for at in grid])

    def excess(sd):
        posterior = level - 0.5 * ((grid - 30) / sd) ** 2
        return posterior[grid > 1].max() - posterior[grid < 1].max() - lead

    priors = {"Intercept": pw.Normal(30, optimize.brentq(excess, 0.03, 0.1))}
    fit = pw.fit("x ~ 1", table, family="laplace", priors=priors, draws=50, seed=1)
    assert np.all((fit.draws["Intercept"] > 1) == (lead > 0))


@slow
def test_a_mixture_s_distant_parts_get_their_exact_shares(table):
    y, parts = table.noise > 0, np.array([-1.0, 1.0])

    def lead(shift):  # of the upper part, in nats
        return np.diff(y.sum() * (parts + shift) - ROWS * np.logaddexp(0, parts + shift))[0]

    beliefs = [pw.Normal(at, 1e-6) for at in parts + optimize.brentq(lambda s: lead(s) - 1, -1, 1)]
    priors = {"Intercept": pw.Mixture([0.5, 0.5], beliefs, vague=False)}
    fit = pw.fit("y ~ 1", table.assign(y=y), family="binomial", priors=priors, draws=250, seed=1)
    assert np.mean(fit.draws["Intercept"] > 0) == pytest.approx(special.expit(1), abs=0.1)


def test_calibration_by_the_diagonal_alone_is_as_good(table, monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_FACTORED", 0)
    fit = pw.fit("I(x > noise) ~ x + year + amount", table, family="binomial", seed=1)
    assert true_errors(fit, 300).std() < thresholds.CORESET_BIAS / np.sqrt(4000)


@pytest.mark.parametrize("events", [0, 1])
def test_separation_in_a_rare_level_is_told_from_one_event(table, events):
    y = ((table.x > table.noise) & (table.g != "b")) * 1
    y[table.index[table.g == "b"][:events]] = 1
    given = {"family": "binomial", "priors": pw.Flat(), "draws": 10}
    data = table.assign(y=y, b=(table.g == "b") * 1)
    if events:
        assert pw.fit("y ~ x + b", data, seed=1, **given).draws["b"].mean() < -2
    else:
        with pytest.raises(pw.NoPosteriorError, match="separation"):
            pw.fit("y ~ x + b", data, **given)


def test_a_saved_fit_holds_none_of_the_coreset(table, tmp_path):
    rates(table, draws=10)[0].save(tmp_path / "fit.pw")
    assert pw.load(tmp_path / "fit.pw").result.posterior.coreset is None
