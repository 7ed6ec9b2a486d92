"""Simulated studies of times that are answered together, against plain sums and full fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import priorwise as pw
from priorwise.api.trial import read_trial
from priorwise.data.rows import Rows
from priorwise.studies.simulation import censored
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.partial import PartialLikelihoods
from priorwise.studies.simulation.question import BELOW, MEAN, PROBABILITY
from priorwise.studies.simulation.run import _at_looks

RANDOM, SEED = np.random.default_rng(0), np.random.SeedSequence(1)
DESIGN = pd.DataFrame({"t": [0, 1] * 80, "x": RANDOM.normal(size=160), "s": list("aabb") * 40})
DESIGN = DESIGN.assign(entered=np.arange(160) / 16, time=24 - np.arange(160) / 16)
OLD = DESIGN.assign(t=0, time=RANDOM.exponential(14, 160), died=RANDOM.binomial(1, 0.8, 160))
TRUTH = {"Intercept": -2.7, "t": -0.4, "x": 0.3, "shape": 1.1, "sigma": 0.8}
slow = pytest.mark.slow


def first_look(family, right="t", priors=None, truth=None, design=DESIGN, **options):
    """Its analysis and question, and the times that it sees in 20 studies."""
    truth = TRUTH | {"Intercept": 2.5 if family.startswith("log") else -2.7} | (truth or {})
    plan = {"truth": truth, "priors": {"own": priors}, "success": "t < 0", "entry": "entered"}
    plan |= {"family": family, "looks": [0.5, 1], "seed": 1, **options}
    (case,) = read_trial(f"Surv(time, died) ~ {right}", design, plan, True).plans[0].cases()
    look = case.looks[0]
    times = _at_looks(case, look.analysis.own_model(), np.random.default_rng(2))[0]
    return look.analysis, look.question, times


@pytest.fixture
def full_fits(monkeypatch):
    """The responses that were sent to a full fit, which is not run."""
    seen = []
    monkeypatch.setattr(Analysis, "fit", lambda self, y, *a: seen.append(y) or np.zeros(3))
    return seen


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 40), st.integers(0, 999))
def test_quadrature_keeps_every_moment_below_twice_its_nodes(count, seed):
    values, weights = np.random.default_rng(seed).gumbel(size=(2, 1, 40))
    weights = np.abs(weights) * (np.arange(40) < count)
    nodes, found = censored.quadrature(values, weights)
    for power in range(2 * censored.NODES):
        size = np.sum(weights * np.abs(values) ** power)
        assert abs(np.sum(found * nodes**power) - np.sum(weights * values**power)) <= 1e-6 * size


def test_partial_likelihoods_match_their_definition():
    generator = np.random.default_rng(1)
    matrix = np.c_[np.ones(40), generator.normal(size=(40, 2))]
    offset, stratum = generator.normal(size=40), generator.integers(3, size=40)
    weight = generator.choice([1, 1, 1, 0.5], 40)
    rows = Rows(matrix, np.c_[np.zeros((40, 3)), stratum], offset, np.ones(40), weight, stratum)
    signed = generator.exponential(size=(2, 40)) * generator.choice([1, 1, -1, 0], (2, 40))
    beta = generator.normal(size=(2, 2, 300))
    found = PartialLikelihoods.of(rows, signed).evaluate(beta, beta[:, 0], slopes=True)
    for times, own, (value, by_first, *_) in zip(signed, beta, found, strict=True):
        eta, exact, slope = matrix[:, 1:] @ own + offset[:, None], 0, 0
        for i in np.flatnonzero(times > 0):
            risk = (weight * (np.abs(times) >= times[i]) * (stratum == stratum[i]))[:, None]
            risk = risk * np.exp(eta)
            exact += weight[i] * (eta[i] - np.log(risk.sum(axis=0)))
            slope += weight[i] * (matrix[i, 1] - matrix[:, 1] @ risk / risk.sum(axis=0))
        assert np.ptp(value - exact) < 1e-9
        assert by_first == pytest.approx(slope, abs=1e-4)


def case(family, *more, marks=slow, **options):
    return pytest.param(family, more, options, marks=marks, id=f"{family} {more}{[*options]}"[:70])


@pytest.mark.parametrize(
    ("family", "more", "options"),
    [
        case("weibull", history=pw.History(OLD), marks=()),
        case("cox", "t + x", marks=()),
        case("exponential", "t", {"Intercept": pw.LPTN(-2.2, 0.1)}),
        case("exponential", "t", {"at(t=0)": pw.Normal(-2.2, 0.1).robustify()}),
        case("exponential", "t + x", history=pw.History(OLD, weight=0.5, drift=0)),
        case("exponential", "t + x", {"at(t=0)": pw.Normal(-3, 0.1)}, looks=[0.3, 1]),
        case("weibull", "t + offset(x)", {"shape": 1.5}),
        case("weibull", "t", {"shape": 1.5}),
        case("weibull", "t", None, {"shape": 3, "Intercept": -19}, DESIGN.assign(time=700.0)),
        case("weibull", "t + x", pw.Ridge(5)),
        case("lognormal", history=pw.History(OLD)),
        case("lognormal", "t", None, {"Intercept": 4.2, "sigma": 2}),
        case("lognormal", "t + x", {"t": pw.CTN(0, 0.1)}, sigma=0.8),
        case("loglogistic", history=pw.History(OLD), bounds={"t": (None, 0.1)}),
        case("cox", "t + strata(s)", {"t": pw.LPTN(0, 0.4)}),
        case(
            "cox", history=pw.History(OLD.assign(time=np.ceil(30 * OLD["time"]) / 30), weight=0.5)
        ),
    ],
)
def test_studies_get_the_posterior_that_a_full_fit_gives(family, more, options, monkeypatch):
    analysis, question, times = first_look(family, *more, **options)
    full = np.array([analysis.fit(each, question, 1) for each in times[:6]])
    monkeypatch.setattr(Analysis, "fit", None)
    found = analysis.answer(times[:6], question, SEED)[0]
    # Both sides have some hundreds of effective draws or more, so a probability's error is 0.02.
    error = (found - full)[:, [PROBABILITY, BELOW]]
    assert np.abs(error).max() < 0.07
    assert np.abs(error.mean(axis=0)).max() < 0.025
    assert found[:, MEAN] == pytest.approx(full[:, MEAN], abs=0.05)
    assert np.abs(found - np.roll(full, 1, axis=0))[:, BELOW].max() > 0.07


@pytest.mark.parametrize("family", ["weibull", pytest.param("cox", marks=slow)])
def test_a_small_arm_with_few_events_gets_its_own_default(family, monkeypatch):
    design = DESIGN.assign(t=(np.arange(160) % 16 == 0) * 1)
    analysis, question, times = first_look(family, "t + x", None, {"t": -1}, design)
    times = times[np.isin((times > 0) @ design["t"], (1, 2))][:4]
    full = np.array([analysis.fit(each, question, 1) for each in times])
    monkeypatch.setattr(Analysis, "fit", None)
    found = analysis.answer(times.repeat(20, axis=0), question, SEED)[0][:, MEAN]
    assert found.reshape(4, -1).mean(axis=1) == pytest.approx(full[:, MEAN], abs=0.1)


@slow
@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_success_rates_agree_with_those_of_full_fits(family, monkeypatch):
    plan = {"truth": TRUTH, "priors": {"own": None}, "success": "t < 0", "studies": 400, "seed": 1}
    together = pw.simulate("Surv(time, died) ~ t", DESIGN, family=family, **plan).iloc[0]
    monkeypatch.setattr("priorwise.studies.simulation.fast.is_suited", lambda model: False)
    alone = pw.simulate("Surv(time, died) ~ t", DESIGN, family=family, **plan).iloc[0]
    assert abs(together["success_rate"] - alone["success_rate"]) < 0.6 * alone["mcse"]
    assert abs(together["bias"] - alone["bias"]) < 0.6 * alone["bias_mcse"]


@pytest.mark.parametrize(
    ("family", "more", "options"),
    [
        case("exponential", "t", None, {"t": -12}, marks=()),  # an arm has no event
        case("cox", "t", None, {"Intercept": -5.5}, marks=()),  # few events
        case("cox", "t", {"Intercept": pw.Normal(-3, 0.1)}, marks=()),
        case("cox", history=pw.History(OLD.assign(time=3 * np.ceil(OLD["time"] / 3))), marks=()),
    ],
)
def test_what_cannot_be_trusted_gets_a_full_fit(family, more, options, full_fits):
    analysis, question, times = first_look(family, *more, **options)
    analysis.answer(times, question, SEED)
    assert len(full_fits) == len(times)


def test_a_study_whose_quadrature_is_poor_keeps_its_rows(full_fits, monkeypatch):
    analysis, question, times = first_look("weibull")
    good = analysis.answer(times, question, SEED)[0]
    monkeypatch.setattr(censored, "NODES", 1)
    assert analysis.answer(times, question, SEED)[0] == pytest.approx(good, abs=0.06)
    assert not full_fits
