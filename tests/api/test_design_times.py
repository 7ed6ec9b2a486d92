"""Simulated studies of the time to an event, against closed forms and against `fit`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.cli import main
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
        ("exponential", 1, 300),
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


def expected_events(design, level, effect):
    return np.sum(1 - np.exp(-np.exp(level + effect * design["t"]) * design["time"]))


@pytest.mark.parametrize(
    ("family", "studies"), [("cox", 600), pytest.param("weibull", 4000, marks=pytest.mark.slow)]
)
def test_sample_size_matches_schoenfelds_formula(family, studies):
    truth = {"Intercept": -2.5, "t": -0.5, "shape": 1}
    found = pw.sample_size(
        "Surv(time, died) ~ t", DESIGN, family=family, truth=truth, studies=studies, **PLAN
    )
    events = expected_events(DESIGN, -2.5, -0.5) / len(DESIGN) * found["size"].iloc[0]
    needed = 4 * (special.ndtri([0.975, 0.8]).sum() / 0.5) ** 2
    # The size's relative error is 1/√studies. The formula itself is 2% short at this ratio.
    assert events == pytest.approx(needed, rel=0.02 + 3 / studies**0.5)


@pytest.mark.parametrize(
    ("family", "studies"),
    [("exponential", 2000), pytest.param("cox", 8000, marks=pytest.mark.slow)],
)
def test_calibrating_times_finds_pococks_boundary(family, studies):
    found = pw.calibrate(
        "Surv(time, died) ~ t", DESIGN, family=family, truth=TRUTH | {"t": 0}, looks=[0.5, 1],
        alpha=0.05, studies=studies, **PLAN,
    )  # fmt: skip
    critical = special.ndtri(found["threshold"].iloc[0])
    assert critical == pytest.approx(1.875, abs=0.02 + 6 / studies**0.5)


def so_far(count=120):
    generator = np.random.default_rng(3)
    t, limit = np.arange(count) % 2, generator.uniform(1, 10, count)
    time = generator.exponential(10 * np.exp(0.35 * t))
    seen = {"t": t, "time": np.minimum(time, limit), "died": 1 * (time < limit)}
    return pd.DataFrame(seen).assign(site=np.arange(count) // 2 % 3)


def conjugate_chance(seen, longer, new):
    """Under flat priors, an arm's rate is gamma, and the ratio of two is F."""
    generator, totals = np.random.default_rng(0), []
    for arm in (0, 1):
        own = seen[seen["t"] == arm]
        limits = np.r_[(longer * (1 - seen["died"]))[own.index], new["time"][new["t"] == arm]]
        rate = generator.gamma(own["died"].sum(), 1 / own["time"].sum(), (20_000, 1))
        times = generator.exponential(1 / rate, (20_000, len(limits)))
        events = own["died"].sum() + (times < limits).sum(axis=1)
        totals += [events, own["time"].sum() + np.minimum(times, limits).sum(axis=1)]
    control, its_time, treated, exposure = totals
    return np.mean(special.betainc(treated, control, exposure / (exposure + its_time)) > 0.975)


NEW = pd.DataFrame({"t": [0, 1] * 40, "time": np.linspace(4, 12, 80), "site": 0})


@pytest.fixture(scope="module")
def interim():
    return pw.fit("Surv(time, died) ~ t", so_far(), family="exponential", seed=1)


@pytest.mark.parametrize(
    ("longer", "new"), [(12, NEW), (12, None), (0, NEW), (np.repeat([0, 30], 60), NEW[:0])]
)
def test_patients_at_risk_continue_and_new_ones_enter(interim, longer, new):
    found = interim.probability_of_success(new, "t < 0", follow_up=longer, studies=2000)
    exact = conjugate_chance(so_far(), longer, NEW[:0] if new is None else new)
    assert found == pytest.approx(exact, abs=0.04)


def test_an_interim_analysis_of_times_has_a_command(interim, tmp_path, capsys):
    interim.save(saved := tmp_path / "fit.pw", rows=True)
    NEW.to_csv(new := tmp_path / "new.csv", index=False)
    pd.DataFrame({"months": [12] * 120}).to_csv(longer := tmp_path / "longer.csv", index=False)
    for rows, table, follow_up in (([str(new)], NEW, "12"), ([], None, str(longer))):
        command = ["interim", str(saved), *rows, "--success", "t < 0", "--follow-up", follow_up]
        assert main([*command, "--studies", "200", "--json"]) == 0
        found = json.loads(capsys.readouterr().out)["probability_of_success"]
        assert found == interim.probability_of_success(table, "t < 0", follow_up=12, studies=200)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "right", "studies"),
    [
        ("weibull", "t", 2000),
        ("cox", "t", 2000),
        ("cox", "t + strata(site)", 2000),
        ("lognormal", "t", 2000),
        ("exponential", "t + (1 | site)", 100),
        (pw.families.Cox(cuts=[3]), "t", 100),
    ],
)
def test_every_family_of_times_can_be_completed(family, right, studies):
    fit = pw.fit(f"Surv(time, died) ~ {right}", so_far(), family=family, seed=1)
    event = "t > 0" if family == "lognormal" else "t < 0"
    # Given the whole future, its conclusion is as likely as that is now.
    many = pd.concat([NEW] * (25 if studies > 100 else 5))
    found = fit.probability_of_success(many, event, 0.5, follow_up=5, studies=studies)
    assert found == pytest.approx(fit.probability(event), abs=0.04 + 1 / studies**0.5)


@pytest.mark.slow
def test_merged_rows_and_split_ones_are_completed_as_plain_ones():
    seen = so_far().assign(time=lambda d: np.ceil(d["time"]))
    exact, plan = conjugate_chance(seen, 12, NEW), {"family": "exponential", "seed": 1}
    merged = seen.value_counts(["t", "time", "died"]).reset_index()
    fit = pw.fit("Surv(time, died) ~ t", merged, freq_weights="count", **plan)
    assert fit.probability_of_success(NEW, "t < 0", follow_up=12) == pytest.approx(exact, abs=0.03)
    split = pd.concat([seen.assign(start=0, time=0.5, died=0), seen.assign(start=0.5)])
    fit = pw.fit("Surv(start, time, died) ~ t", split, **plan)
    with pytest.raises(pw.PriorwiseError, match="may not be its patient's last"):
        fit.probability_of_success(NEW, "t < 0", follow_up=12)
    found = fit.probability_of_success(NEW, "t < 0", follow_up=24 * split["start"], studies=300)
    assert found == pytest.approx(exact, abs=0.09)


@pytest.mark.parametrize(
    ("new", "longer", "words"),
    [
        (NEW, None, "Say how much longer"),
        (NEW, [1, 2], "one for each of the 120 rows"),
        (NEW, "long", "one for each of the 120 rows"),
        (NEW, -1, "give a finite number"),
        (None, 0, "No rows remain"),
        (NEW[["t"]], 1, "need the column `time`"),
        (NEW.assign(time=0), 1, "must be positive"),
        (NEW.assign(time=np.nan), 1, "time"),
    ],
)
def test_bad_completions_are_refused(interim, new, longer, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        interim.probability_of_success(new, "t < 0", follow_up=longer)
