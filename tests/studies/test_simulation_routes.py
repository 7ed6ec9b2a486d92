"""Each simulated study's answer, against quadrature and against full fits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import priorwise as pw
from priorwise.api.planned import prepare_planned
from priorwise.families import resolve
from priorwise.results.events import Comparison, parse_event
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.likelihood import reduce_studies
from priorwise.studies.simulation.logistic import LogisticLikelihoods, quickest
from priorwise.studies.simulation.question import MEAN, PROBABILITY, Question

ARMS = pd.DataFrame({"t": np.repeat([0.0, 1.0], [50, 100])})
SEED = np.random.SeedSequence(1)


def analysis_of(family, priors, design=ARMS, formula="y ~ t", sigma=None, bounds=None, **reading):
    law = resolve(family)
    reading = {"trials": None, "var_weights": None, **reading}
    prepared = prepare_planned(formula, design, law, **reading)
    return Analysis(prepared, law, {"priors": priors, "sigma": sigma, "bounds": bounds})


def question_of(event="t > 0"):
    names = ["sigma", "dispersion", "Intercept", "x", "t"]
    return Question(parse_event(event, names), 0.975, Comparison({"t": 1.0}, -0.3, True), 0.95)


@pytest.fixture
def full_fits(monkeypatch):
    """The responses that were given a full fit."""
    seen, fit = [], Analysis.fit
    monkeypatch.setattr(Analysis, "fit", lambda self, y, *a: seen.append(y) or fit(self, y, *a))
    return seen


def gaussian_oracle(y, belief):
    """With sigma and the treated mean integrated out, one dimension is left: the control mean."""
    control, treated = y[:50], y[50:]
    mu = np.union1d(
        control.mean() + np.linspace(-30, 30, 12001),
        belief.loc + belief.scale * np.linspace(-9, 9, 999),
    )
    squares = 50 * (control.var() + (control.mean() - mu) ** 2) + 100 * treated.var()
    log_weight = belief.logpdf(mu) - 149 / 2 * np.log(squares)
    weight = np.exp(log_weight - log_weight.max()) * np.gradient(mu)
    chance = special.stdtr(149, (treated.mean() - mu) / np.sqrt(squares / 149 / 100))
    return np.array([chance, treated.mean() - mu - 0.3]) @ weight / weight.sum()


def gaussian_studies(drifts, seed=0):
    noise = np.random.default_rng(seed).standard_normal((len(drifts), 150))
    return np.asarray(drifts)[:, None] + 0.3 * ARMS["t"].to_numpy() + noise


BELIEFS = [
    pw.Normal(0, 0.1),
    pw.LPTN(0, 0.1),
    pw.LPTN(0, 0.002),
    pw.Student(0, 0.1),
    pw.CTN(0, 0.1),
    pw.CTN(0, 0.01),
    pw.RobustMixture(0, 0.1),
]


@pytest.mark.parametrize("belief", BELIEFS, ids=repr)
def test_studies_get_the_decision_that_quadrature_gives(belief, full_fits):
    responses = gaussian_studies(np.linspace(-0.8, 1.2, 300))
    analysis = analysis_of("gaussian", {"Intercept": belief})
    found = analysis.answer(responses, question_of(), SEED)[0][:, [PROBABILITY, MEAN]]
    exact = np.array([gaussian_oracle(y, belief) for y in responses])
    assert len(full_fits) <= 3
    error, near = found - exact, np.abs(exact[:, 0] - 0.975) < 0.004
    assert np.all(np.abs(error.mean(axis=0)) < 4 * error.std(axis=0) / np.sqrt(300) + 2e-4)
    assert np.all(error.std(axis=0) < 0.015)
    assert np.abs(error[near, 0]).max(initial=0) < 0.004
    assert np.sum((found[:, 0] > 0.975) != (exact[:, 0] > 0.975)) <= 2
    wrong = np.array([gaussian_oracle(y, belief.replace(loc=0.03)) for y in responses[::4]])
    assert np.abs(found[::4] - wrong).max() > 0.015


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sampled_from([pw.Normal, pw.LPTN, pw.Student, pw.CTN, pw.RobustMixture]),
    st.floats(-2.5, 0.5),
    st.floats(-6, 6),
)
def test_conflicts_of_any_size_match_quadrature(kind, log_scale, drift):
    belief, responses = kind(0, 10**log_scale), gaussian_studies([drift]).repeat(500, axis=0)
    found = analysis_of("gaussian", {"Intercept": belief}).answer(responses, question_of(), SEED)[0]
    exact = gaussian_oracle(responses[0], belief)
    assert found[0, [PROBABILITY, MEAN]] == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("drift", [12, 15.4, 16.4, 19])
def test_a_second_mode_that_inflates_sigma_is_not_missed(drift):
    belief, responses = pw.Normal(0, 0.6), gaussian_studies([drift])
    found = analysis_of("gaussian", {"Intercept": belief}).answer(responses, question_of(), SEED)[0]
    assert found[0, MEAN] == pytest.approx(gaussian_oracle(responses[0], belief)[1], abs=0.3)


@pytest.mark.parametrize("belief", [None, pw.LPTN(-1, 0.2), pw.CTN(-1, 0.2)], ids=repr)
def test_binomial_studies_match_quadrature_with_their_own_default_priors(belief, full_fits):
    counts = np.array([[13, 42], [0, 9], [1, 2], [25, 66], [49, 100], [3, 20]], float)
    design = pd.DataFrame({"t": [0, 1], "n": [50, 100]})
    analysis = analysis_of("binomial", belief and {"Intercept": belief}, design, trials="n")
    found = analysis.answer(counts.repeat(200, axis=0), question_of(), SEED)[0][::200]
    assert not full_fits
    a, t = np.meshgrid(np.linspace(-56, 14, 1401), np.arange(-10, 56, 0.025) + 0.0125, sparse=True)
    for (control, treated), answer in zip(counts, found, strict=True):
        log_weight = control * a - 50 * np.logaddexp(0, a)
        log_weight = log_weight + treated * (a + t) - 100 * np.logaddexp(0, a + t)
        for site in analysis.model(np.array([control, treated])).sites:
            log_weight += site.belief.logpdf(site.weights[0] * a + site.weights[1] * t)
        weight = np.exp(log_weight - log_weight.max()).sum(axis=1)
        exact = np.array([t > 0, t < 0.3, t - 0.3])[..., 0] @ weight / weight.sum()
        assert answer[:2] == pytest.approx(exact[:2], abs=0.003)
        assert answer[2] == pytest.approx(exact[2], abs=0.02)


@pytest.mark.parametrize("family", ["binomial", "poisson", pw.families.Ordinal(levels=[0, 1, 2])])
def test_adjusted_studies_with_one_total_get_the_priors_of_their_own_arms(family, full_fits):
    design = pd.DataFrame({"t": np.repeat([1, 0], [8, 72]), "x": np.sin(np.arange(80))})
    places = [[*range(treated), *range(8 + treated, 24)] for treated in (0, 2, 6)]
    responses = np.array([np.isin(np.arange(80), own) for own in places], float)
    responses[:, -3:] = 1 if family == "binomial" else 2
    analysis = analysis_of(family, None, design, "y ~ t + x")
    found = analysis.answer(responses.repeat(100, axis=0), question_of(), SEED)[0][::100]
    assert not full_fits
    full = np.array([analysis.fit(each, question_of(), 1) for each in responses])
    assert found[:, MEAN] == pytest.approx(full[:, MEAN], abs=0.15)


RIVALS = {"Intercept": [pw.LPTN(0.5, 0.05), pw.LPTN(1.1, 0.05)], "t - x": pw.Student(0, 0.1)}
CASES = [
    *((name, {"Intercept": pw.LPTN(0.6, 0.1)}, {}) for name in ("student", "laplace", "lptn")),
    *((name, None, {}) for name in ("poisson", "negative_binomial", "gamma")),
    (pw.families.Binomial("probit"), {"Intercept": pw.CTN(0.5, 0.1)}, {}),
    ("gaussian", RIVALS, {"var_weights": "w"}),
    ("gaussian", {"t": pw.LPTN(0, 0.1, per_sigma=True)}, {"sigma": pw.HalfNormal(0.2)}),
    ("gaussian", {"t": pw.CTN(0, 0.1, per_sigma=True, correct_trace=True)}, {"sigma": None}),
    ("gaussian", pw.Lasso(20), {"sigma": 0.7}),
    ("gaussian", pw.GPrior(1), {}),
    ("gaussian", None, {"bounds": {"t": (None, 0.35), "x": (0, None)}}),
]


@pytest.mark.parametrize(("family", "priors", "options"), CASES, ids=lambda x: str(x)[:30])
def test_the_fast_route_agrees_with_fit(family, priors, options, full_fits):
    generator, law = np.random.default_rng(3), resolve(family)
    design = ARMS.assign(x=generator.uniform(-1, 1, 150), o=generator.normal(0, 0.2, 150))
    design["w"] = generator.uniform(0.5, 2, 150)
    eta = (0.9 + 0.3 * design["t"] + 0.1 * design["x"] + design["o"]).to_numpy()
    y, formula = law.sample(eta, 1, 0.7, generator), "y ~ t + x + offset(o)"
    learned = law.scale_name and options.get("sigma") != 0.7
    event = "t > 0.2 and x > 0" + f" and {law.scale_name} < 0.8" * bool(learned)
    analysis = analysis_of(family, priors, design, formula, **options)
    found = analysis.answer(np.tile(y, (300, 1)), question_of(event), SEED)[0][0]
    assert not full_fits
    fit = pw.fit(
        formula, design.assign(y=y), family=law, priors=priors, **options, draws=5000, seed=1
    )
    row = fit.summary().loc["t"]
    error = 4.5 / np.sqrt(min(row["ess_bulk"], 2000))
    assert found[:2] == pytest.approx(
        [fit.probability(e) for e in (event, "t < 0.3")], abs=error / 2
    )
    assert found[2] == pytest.approx(row["mean"] - 0.3, abs=error * row["sd"])


@pytest.mark.parametrize(
    "family",
    ["ordinal", pytest.param("beta_binomial", marks=pytest.mark.slow), "negative_binomial"],
)
def test_cutpoints_and_a_dispersion_near_zero_agree_with_fit(family, full_fits):
    design = ARMS.assign(x=np.linspace(-1, 1, 150), n=3)
    design["y"] = np.random.default_rng(3).binomial(
        3, special.expit(0.3 * design["t"] + design["x"])
    )
    trials = "n" if family == "beta_binomial" else None
    analysis = analysis_of(family, None, design, "y ~ t + x", trials=trials)
    name, cut = ("cut[0]", -2) if family == "ordinal" else ("dispersion", 0.1)
    question = replace(question_of(), event=parse_event(f"{name} < {cut}", [name]))
    found = analysis.answer(np.tile(1.0 * design["y"], (100, 1)), question, SEED)[0][0]
    assert not full_fits
    fit = pw.fit("y ~ t + x", design, family=family, trials=trials, seed=1)
    exact = [fit.probability(event) for event in (f"{name} < {cut}", "t < 0.3")]
    assert found[:2] == pytest.approx(exact, abs=0.04)


def test_the_logistic_sum_is_that_of_the_familys_kernel():
    generator = np.random.default_rng(0)
    design = ARMS.assign(x=generator.normal(size=150).round(1), o=generator.choice([0, 0.5], 150))
    model = analysis_of("binomial", None, design, "y ~ t + x + offset(o)").model()
    plain = reduce_studies(model.family, model.rows, 1.0 * generator.integers(2, size=(3, 150)))
    beta = generator.normal(0, 3, (3, 3, 300))
    assert isinstance(quick := quickest(plain), LogisticLikelihoods)
    assert quick.evaluate(beta, beta[:, 0]) == pytest.approx(plain.evaluate(beta, beta[:, 0]), 1e-7)


def test_poor_weights_get_a_full_fit(full_fits):
    analysis = analysis_of("gaussian", None, sigma=1.0, bounds={"t": (2, None)})
    y = gaussian_studies([0.0])
    found = analysis.answer(y, question_of(), SEED)[0]
    centre, sd = y[0, 50:].mean() - y[0, :50].mean(), np.sqrt(0.03)
    exact = stats.truncnorm((2 - centre) / sd, np.inf, centre, sd)
    assert len(full_fits) == 1
    assert found[0, MEAN] + 0.3 == pytest.approx(exact.mean(), abs=0.25 * exact.std())


@pytest.mark.parametrize(("each", "effect"), [(4, 2.0), (50, 0.4)])
def test_noise_near_the_threshold_does_not_bias_the_success_rate(each, effect):
    design = pd.DataFrame({"t": np.repeat([0.0, 1.0], each)})
    responses = np.random.default_rng(0).normal(effect * design["t"], 1, (4000, 2 * each))
    found = analysis_of("gaussian", None, design).answer(responses, question_of(), SEED)[0]
    test = stats.ttest_ind(responses[:, each:], responses[:, :each], axis=1, alternative="greater")
    changed = (found[:, PROBABILITY] > 0.975).astype(int) - (test.pvalue < 0.025)
    assert np.abs(changed).mean() < 0.015
    assert abs(changed.sum()) <= 3 * np.sqrt(np.abs(changed).sum())
