"""The likelihoods of censored responses, and their posteriors, against slow oracles."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.families import Cox, resolve
from priorwise.families.censored import Censored
from priorwise.families.weibull import WeibullByScale
from priorwise.model.times import for_times
from priorwise.numerics.rows import evaluate_packed
from tests.oracles import LIMIT
from tests.survival import fit, law, log_rows, partial_likelihood, trial

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf
# Exact, right, left and interval; then late entry into each of those.
ENDS = np.array([[1.3, 1.3], [0.8, INF], [-INF, 2.1], [0.7, 1.9]] * 2)
ENDS[6, 0] = 0.5
RESPONSE = np.column_stack([ENDS, [-INF] * 4 + [0.5] * 4])
NAMES = ("exponential", "weibull", "lognormal", "loglogistic", "gaussian", "student", "laplace")


def censored(name):
    if name in ("exponential", "weibull"):
        return WeibullByScale() if name == "weibull" else resolve(name)
    return Censored(resolve(name))


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_row_has_scipys_likelihood_and_its_derivatives(name):
    family, ones = censored(name), np.ones(len(RESPONSE))
    eta = np.random.default_rng(1).uniform(-1, 1, (3, len(ones)))
    scale = np.array([0.6, 1.0, 1.7]) ** (name != "exponential")

    def known(eta, scale):
        return log_rows(law(name, eta, scale[:, None]), *RESPONSE.T)

    assert_allclose(
        family.log_likelihood(eta, RESPONSE, ones, scale), known(eta, scale), 1e-6, 1e-7
    )
    _, slope, by_scale = family.evaluate(eta, RESPONSE, ones, np.log(scale))
    step = 1e-5
    assert_allclose(
        slope, (known(eta + step, scale) - known(eta - step, scale)) / 2 / step, 0, 2e-5
    )
    if family.scale_name:
        up, down = (known(eta, scale * np.exp(side * step)) for side in (1, -1))
        assert_allclose(by_scale, (up - down) / 2 / step, 0, 2e-5)
    found = law(name, eta, scale[:, None])
    hazard = family.cumulative_hazard(np.array(1.3), eta, ones, scale[:, None])
    assert_allclose(hazard, -found.logsf(1.3), 1e-7)
    assert_allclose(family.value_at(hazard, eta, ones, scale[:, None]), 1.3, 1e-6)


def test_far_tails_keep_their_digits():
    response, ones = np.array([[60, INF, -INF], [-INF, -60, -INF], [60, 61, -INF]]), np.ones(3)
    found = censored("gaussian").log_likelihood(np.zeros((1, 3)), response, ones, np.ones(1))
    assert_allclose(found, stats.norm.logsf(60), 1e-6)


@pytest.mark.parametrize("name", ["exponential", "weibull", "lognormal", "loglogistic"])
@pytest.mark.parametrize("until", [0.01, 2.0, 1e6])
def test_restricted_means_are_the_areas_under_the_curves(name, until):
    for scale in (1.0,) if name == "exponential" else (0.2, 0.999, 1.0, 2.5):
        alive = np.errstate(divide="ignore")(law(name, 0.3, scale).sf)
        area = integrate.quad(
            lambda u, s=alive: s(np.exp(u)) * np.exp(u), -40, np.log(until), points=[-3, 0]
        )
        found = censored(name).restricted_mean(
            until, np.array([0.3]), np.ones(1), np.array([scale])
        )
        assert found == pytest.approx(area[0], 1e-6)


def mixed_rows():
    """Every kind of row, with ties and weights, in two strata."""
    generator, count = np.random.default_rng(2), 120
    data = trial(count).assign(g=np.arange(count) % 3 == 0, w=generator.uniform(0.5, 1.5, count))
    data.loc[:15, "time"] = 200
    data["start"] = data.time * generator.random(count) * (np.arange(count) % 4 == 0)
    return data


@pytest.mark.parametrize("family", ["weibull", "cox", Cox([100, 250])], ids=str)
def test_the_summed_derivatives_by_a_shape_or_a_baseline_are_right(family):
    formula = "Surv(start, time, event) ~ x" + " + strata(g)" * (family != "weibull")
    prepared, family = for_times(
        prepare(formula, mixed_rows(), freq_weights="w"), resolve(family), {}
    )
    rows, count = prepared.rows, prepared.count
    likelihood = family.likelihood(rows.response, rows.size, rows.frequency)
    at = likelihood.pack(family.start(rows.response, rows.size))
    at += np.random.default_rng(3).normal(0, 0.1, len(at))
    steps = 1e-6 * np.eye(len(at))
    up, down = (
        evaluate_packed(likelihood, at + s, 0 * at)[0, :, :count].sum(1) for s in (steps, -steps)
    )
    slope = evaluate_packed(likelihood, at[None], np.zeros(1))[1, 0]
    assert_allclose(slope, (up - down) / 2e-6, 1e-5, 1e-5)


def test_a_piecewise_baseline_has_the_likelihood_of_its_pieces():
    cuts, logs, eta = np.array([0.6, 1.3]), np.array([0.0, -0.7, 0.4]), np.linspace(-1, 1, 8)
    rows = SimpleNamespace(response=RESPONSE, frequency=np.ones(8))
    family = replace(Cox(cuts), last=3).fitted_to(rows, ())

    def hazard(t):
        return np.diff(np.clip(np.r_[0, cuts, INF], 0, np.maximum(t, 0)[:, None])) @ np.exp(logs)

    def alive(t):
        return np.exp(-np.exp(eta) * hazard(t))

    known = SimpleNamespace(
        sf=alive, logpdf=lambda t: np.log(alive(t)) + eta + logs[cuts.searchsorted(t)]
    )
    whole = np.vstack([eta, np.outer(np.diff(logs), np.ones(8))])
    found = family.log_likelihood(whole[None], RESPONSE, np.ones(8), np.ones(1))[0]
    assert_allclose(found, log_rows(known, *RESPONSE.T), 1e-9)


def on_a_grid(name, data, ends, log_prior, middles, widths):
    """The posterior's means and sds of an intercept, a slope on `arm` and a scale."""
    a, b, s = np.meshgrid(
        *(m + w * np.linspace(-1, 1, 27) for m, w in zip(middles, widths, strict=True))
    )
    a, b, scale = a.ravel(), b.ravel(), np.exp(s.ravel())
    eta = a[:, None] + b[:, None] * data.arm.to_numpy()
    rows = np.nan_to_num(log_rows(law(name, eta, scale[:, None]), *ends), nan=-1e6, neginf=-1e6)
    weights = special.softmax(rows.sum(axis=1) + log_prior(a, b, scale) + np.log(scale))
    values = np.array([a, b, scale])
    return values @ weights, np.sqrt((values - (values @ weights)[:, None]) ** 2 @ weights)


def worst_miss(fitted, names, mean, sd):
    found = fitted.summary().loc[names]
    errors = (found["mean"] - mean) / found.mcse_mean, (found.sd / sd - 1) * found.ess_bulk**0.5
    return np.abs(errors).max()


@pytest.mark.parametrize("shape", [(2, 1), (60, 30), (0.5, 0.1)])
def test_a_weibull_posterior_with_late_entry_matches_quadrature(shape):
    data = trial(30).eval("time = time / 300").eval("start = time * arm / 3")
    priors = {
        "Intercept": pw.Normal(0, 1),
        "arm": pw.Student(0, 0.5, df=3),
        "shape": pw.Gamma(*shape),
    }
    found = fit(data, "weibull", "arm", "Surv(start, time, event)", priors=priors, draws=2000)

    def log_prior(a, b, k):
        own = stats.gamma.logpdf(k, shape[0], scale=1 / shape[1])
        return stats.norm.logpdf(a) + stats.t.logpdf(b, 3, 0, 0.5) + own

    def miss(entry):
        ends = data.time.to_numpy(), np.where(data.event, data.time, INF), entry
        known = on_a_grid("weibull", data, ends, log_prior, (0, 0, 0.3), (1.7, 2, 1.2))
        return worst_miss(found, ["Intercept", "arm", "shape"], *known)

    assert miss(data.start.to_numpy()) < LIMIT < miss(np.zeros(30))


@pytest.mark.parametrize(
    "name", ["gaussian", *(pytest.param(n, marks=pytest.mark.slow) for n in NAMES[2:4] + NAMES[5:])]
)
def test_an_interval_posterior_matches_quadrature(name):
    generator, timed = np.random.default_rng(4), name.startswith("log")
    data = pd.DataFrame({"arm": np.arange(40) % 2})
    y = 0.5 * data.arm + generator.normal(size=40)
    low, high = (np.where(data.index % 3, end(y), y) for end in (np.floor, np.ceil))
    low, high = (
        np.where(y < -0.5, -INF, np.minimum(low, 1)),
        np.where(y > 1, INF, np.maximum(high, -0.5)),
    )
    low, high = np.exp([low, high]) if timed else (low, high)
    options = {"priors": {"Intercept": pw.Normal(0, 1), "arm": pw.Normal(0, 1)}, "draws": 2000}
    data = data.assign(low=low, high=high)
    found = fit(data, name, "arm", "Interval(low, high)", sigma=pw.HalfNormal(1), **options)
    prior = lambda a, b, s: -(a**2 + b**2 + s**2) / 2  # noqa: E731
    known = on_a_grid(name, data, (low, high, -INF), prior, (0, 0.5, -0.2), (1.5, 2, 1.4))
    assert worst_miss(found, ["Intercept", "arm", "sigma"], *known) < LIMIT


def assert_near_partial(found, names, estimate, error, most=0.3):
    found = found.summary().loc[names]
    assert np.abs((found["mean"] - estimate) / error).max() < most
    assert_allclose(found.sd, error, 0.1)


def test_cox_gives_the_partial_likelihood_with_strata_and_late_entry():
    data = trial(600).assign(site=np.arange(600) % 3)
    data["time"] = (data.time / 300) ** (0.4 + data.site) * (1 + data.site)
    data["start"] = np.where(data.index % 5, 0, 0.3)
    data = data[data.start < data.time]
    found = fit(data, "cox", "arm + x + strata(site)", "Surv(start, time, event)")
    given = data[["arm", "x"]], data.time, data.event, data.start, data.site
    assert_near_partial(found, ["arm", "x"], *partial_likelihood(*given))


@pytest.mark.parametrize("shape", ["steep", "bathtub", "plateau"])
def test_cox_follows_any_hazard_under_strong_effects(shape):
    generator, count = np.random.default_rng(5), 1500
    x = generator.normal(size=(count, 2))
    first, second = generator.exponential(size=(2, count)) * np.exp(-x @ [1.5, -0.7])
    time = {
        "steep": first ** (1 / 8),
        "bathtub": np.minimum((first / 0.3) ** 2.5, second**0.2),
        "plateau": -np.log(np.maximum(1 - 2 * first, 1e-300)),
    }[shape]
    end = generator.uniform(1, 20, count)
    data = pd.DataFrame(x, columns=["a", "b"]).assign(time=np.minimum(time, end), event=time < end)
    known = partial_likelihood(x, data.time, data.event)
    assert_near_partial(fit(data, "cox", "a + b"), ["a", "b"], *known, most=0.4)


def test_heavy_ties_give_the_model_for_grouped_times():
    """Breslow's and Efron's rules would both shrink the slopes."""
    data = trial(3000, effect=-1.2)
    data["time"] = np.ceil(data.time / 250)
    periods = data.loc[data.index.repeat(data.time)]
    periods = periods.assign(period=periods.groupby(level=0).cumcount() + 1)
    periods["y"] = periods.event * (periods.period == periods.time)
    options = {"family": pw.families.Binomial("cloglog"), "seed": 1, "draws": 500}
    known = pw.fit("y ~ arm + x + C(period)", periods, **options).summary().loc[["arm", "x"]]
    assert_near_partial(fit(data, "cox"), ["arm", "x"], known["mean"], known.sd)


@pytest.mark.parametrize("strays", ["censored", "events"])
def test_a_few_rows_between_visits_do_not_shrink_the_slopes(strays):
    data = trial(3000, effect=-1.2)
    visits = data.assign(time=np.ceil(data.time / 250) * 250)
    early = (data.index % 15 == 0) & (data.event == (strays == "events"))
    mixed = fit(visits.assign(time=visits.time.mask(early, data.time)), "cox")
    known = fit(visits, "cox").summary().loc[["arm", "x"]]
    assert_near_partial(mixed, ["arm", "x"], known["mean"], known.sd, most=0.8)
