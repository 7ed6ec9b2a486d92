"""Simulated studies of the time to an event, against closed forms and against `fit`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.studies.simulation.times import Timing

DESIGN = pd.DataFrame({"t": [0, 1] * 50, "entered": np.arange(100) / 10})
DESIGN["time"] = 20 - DESIGN["entered"]
PLAN = {"priors": {"own": None}, "success": "t < 0", "entry": "entered", "seed": 1}
TRUTH = {"Intercept": -2.5, "t": -0.6}


def test_a_look_sees_only_what_has_happened():
    timing = Timing(np.full(6, 9.0), np.array([0.0, 1, 2, 5, 3, 0]), np.r_[[np.nan] * 5, 8])
    finished = timing.censored(np.array([[2.0, 20, 2, 1, 7, 1]]))
    assert finished.tolist() == [[2, -9, 2, 1, 7, 8]]
    halfway = timing.at_share(finished, 0.5)  # the second of four events comes on day 4
    assert halfway.tolist() == [[2, -3, 2, 0, -1, 8]]
    assert timing.entered(halfway).tolist() == [4]


@pytest.mark.parametrize(
    ("family", "shape", "studies"),
    [
        ("exponential", 1, 60),
        pytest.param("cox", 1.3, 300, marks=pytest.mark.slow),
        pytest.param("weibull", 0.8, 300, marks=pytest.mark.slow),
    ],
)
def test_power_follows_from_the_expected_events(family, shape, studies):
    hazard = np.exp(-2.5 - 0.6 * DESIGN["t"]) * DESIGN["time"] ** shape
    error = np.sqrt((1 / (1 - np.exp(-hazard)).groupby(DESIGN["t"]).sum()).sum())
    truth, power = TRUTH | {"shape": shape}, special.ndtr(0.6 / error - 1.96)
    found = pw.simulate(
        "Surv(time, died) ~ t", DESIGN, family=family, truth=truth, studies=studies, **PLAN
    ).iloc[0]
    assert found["success_rate"] == pytest.approx(power, abs=3 * found["mcse"])
    assert found["bias_mcse"] * np.sqrt(studies) == pytest.approx(error, rel=2.5 / studies**0.5)
    assert abs(found["bias"]) < 3.5 * found["bias_mcse"]


@pytest.mark.slow
def test_pococks_boundary_holds_at_shares_of_the_events():
    found = pw.simulate(
        "Surv(time, died) ~ t", DESIGN, family="exponential", truth=TRUTH | {"t": 0}, studies=800,
        looks=[0.5, 1], threshold=special.ndtr(1.875), **PLAN,  # one-sided 0.05
    ).iloc[0]  # fmt: skip
    assert found["success_rate"] == pytest.approx(0.05, abs=0.023)
    assert found["stopped_early"] == pytest.approx(0.0304, abs=0.018)


@pytest.mark.parametrize("family", ["cox", "lognormal"])
def test_observed_times_and_a_history_are_analysed_as_fit_would(family):
    generator = np.random.default_rng(1)
    seen = DESIGN.assign(
        time=generator.exponential(5, 100), status=["dead"] * 3 * 25 + ["alive"] * 25
    )
    old = pw.History(seen.assign(t=0, time=1.5 * seen["time"]), drift=0)
    given = {"family": family, "event": "dead", "history": old}
    mean = pw.fit("Surv(time, status) ~ t", seen, seed=1, **given).summary()["mean"]["t"]
    design = pd.concat([seen, seen[:1].assign(time=1e-6, status=None)])
    truth = {"Intercept": 0, "t": 0, "sigma": 1}
    found = pw.simulate("Surv(time, status) ~ t", design, truth=truth, studies=2, **given, **PLAN)
    assert found["bias"][0] == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "changes", "words"),
    [
        ("Surv(months, died) ~ t", {}, "how long each row is followed"),
        ("Surv(entered, died) ~ t", {}, "must be positive"),
        ("Surv(entered, time, died) ~ t", {}, "cannot be simulated"),
        ("Surv(time, died) ~ t", {"success": "Intercept < 0"}, "only slopes"),
        ("y ~ t", {"family": "poisson"}, "entry= is for"),
    ],
)
def test_bad_designs_are_refused(formula, changes, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        pw.simulate(formula, DESIGN, **{"family": "cox", "truth": TRUTH, **PLAN, **changes})
