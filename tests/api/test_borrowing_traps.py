"""Histories and robust beliefs that could mislead without a word."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.cli.spelling import as_options

ARM, QUICK = "arm[T.new]", {"seed": 1, "draws": 300, "chains": 2}


def patients(count, seed, effect=0.0, level=0.0, sd=1.0, shape=1.0, arms=("control", "new")):
    generator = np.random.default_rng(seed)
    data = pd.DataFrame({"arm": np.resize(arms, count), "age": generator.normal(60, 8, count)})
    eta = level + effect * (data["arm"] == "new") + 0.03 * (data["age"] - 60)
    time = (generator.exponential(size=count) / np.exp(eta)) ** (1 / shape)
    return data.assign(
        y=eta + sd * generator.normal(size=count),
        yes=generator.binomial(1, special.expit(eta)),
        time=np.minimum(time, 1.5),
        event=time < 1.5,
    )


TODAY = patients(200, 0)


def test_pooling_is_the_test_of_an_interaction_with_the_study():
    old = patients(400, 1, effect=0.6, sd=0.9)
    fit = pw.fit("y ~ arm", TODAY, history=pw.History(old), sigma=1.2, **QUICK)
    gaps = [data.groupby("arm")["y"].mean().diff().iloc[1] for data in (TODAY, old)]
    square = np.diff(gaps)[0] ** 2 / (1.2**2 * (4 / 200 + 4 / 400))
    found = fit.check().loc["pooling"]
    assert (found.statistic, found.p_value) == pytest.approx((square, stats.chi2.sf(square, 1)))


@pytest.mark.parametrize(
    ("formula", "family", "change", "remedy"),
    [
        ("y ~ arm + age", "gaussian", {"effect": 1}, 'drift={"arm": Flat()}'),
        ("yes ~ arm", "binomial", {"effect": 2}, 'drift={"arm": Flat()}'),
        ("y ~ arm", "gaussian", {"sd": 0.2, "level": 3}, '"; sigma ~ 1" and drift='),
        ("Surv(time, event) ~ arm", "weibull", {"shape": 3}, "leave the study out"),
    ],
)
def test_a_conflict_in_what_is_pooled_is_laid_at_its_study(formula, family, change, remedy):
    history = [pw.History(patients(800, 1, **change)), pw.History(patients(60, 2, level=0.1))]
    fit = pw.fit(formula, TODAY, family=family, history=history, **QUICK)
    assert fit.check()["remedy"]["pooling[1]"].startswith(remedy)
    assert fit.check()["passed"]["pooling[2]"]
    assert fit.borrowed()["verdict"]["1"] == "overrides data"
    assert fit.conflicts().set_index("key")["verdict"]["drift[1]"] == "overrides data"
    assert fit.borrowed()["verdict"]["2"] != "overrides data"
    assert "The pooling[1] check failed" in (text := " ".join(str(fit).split()))
    assert "Today's rows contradict the history '1' on what has no drift" in text
    assert "allowing for the pooling" not in text


@pytest.mark.parametrize(
    ("more", "drift", "change"),
    [
        ("", {"arm": pw.Flat()}, {"effect": 1}),
        ("; sigma ~ 1", {"sigma~Intercept": pw.Normal(0, 2)}, {"sd": 0.2, "arms": ["control"]}),
    ],
)
def test_the_remedies_give_back_the_trials_own_answer(more, drift, change):
    history = pw.History(patients(800, 1, level=3, **change), drift)
    fit = pw.fit(f"y ~ arm{more}", TODAY, history=history, **QUICK)
    alone = pw.fit("y ~ arm", TODAY).summary().loc[ARM, ["mean", "sd"]].tolist()
    assert fit.summary().loc[ARM, ["mean", "sd"]].tolist() == pytest.approx(alone, abs=0.03)
    assert fit.check()["passed"]["pooling"]
    assert as_options('with drift={"arm": Flat()}.') == "with --drift 'arm=Flat()'."


@pytest.mark.parametrize("drift", [None, pw.Normal(0, 0.2).robustify()])
def test_a_history_with_no_event_is_let_go(drift):
    old = patients(400, 1, arms=["control"])
    fits = [
        pw.fit("yes ~ arm", TODAY, family="binomial", history=pw.History(each, drift), seed=1)
        for each in (old.assign(yes=0), old)
    ]
    none, usual = (fit.borrowed().iloc[0] for fit in fits)
    assert fits[0].converged
    assert none["verdict"] == "set aside"
    assert none["worth"] == pytest.approx(usual["worth"], rel=0.05)  # which is "if it fits"


def test_the_default_level_does_not_depend_on_a_drifting_columns_origin():
    old, found = patients(400, 1, arms=["control"]), []
    for origin in (0, 60):
        today, then = (data.assign(age=data["age"] - origin) for data in (TODAY, old))
        history = pw.History(then, {"age": pw.Flat()})
        fit = pw.fit("y ~ arm + age", today, history=history, **QUICK)
        found.append([fit.borrowed()["worth"].iloc[0], fit.conflicts()["without_sd"].iloc[0]])
    assert found[0] == pytest.approx(found[1], rel=0.1)


@pytest.mark.parametrize(
    ("column", "key", "belief"),
    [("age", "Intercept", pw.Normal(-60, 1)), ("small", "small", pw.Normal(2000, 50))],
)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_vague_part_covers_a_key_in_any_units(column, key, belief, family):
    data = TODAY.assign(age=TODAY["age"] / 8 + 30, small=(TODAY["age"] - 60) / 8000)
    fit = pw.fit(f"yes ~ {column}", data, family=family, priors={key: belief.robustify()}, **QUICK)
    vague = fit.result.model.sites[0].belief.beliefs[-1]
    error = fit.conflicts()["without_sd"].iloc[0]
    assert vague.loc == belief.loc
    assert vague.scale == pytest.approx(error * 200**0.5, rel=0.5)
    assert fit.conflicts()["kept"].iloc[0] < 0.01


def test_a_carried_arm_is_the_same_arm_under_another_reference():
    keys = ["at(arm='new')", "at(arm='control')"]
    old, formula = patients(100, 1, effect=1), "y ~ C(arm, Treatment('new')) + I(age - 60)"
    priors = pw.fit("y ~ arm + I(age - 60)", old, sigma=1).as_prior(keys, tails="normal")
    assert next(iter(priors)) == keys[0]
    # Meeting the same rows again halves the variance of what was carried.
    once, twice = (
        pw.fit(formula, old, sigma=1, priors=p).summary().iloc[1] for p in (None, priors)
    )
    assert (twice["mean"], twice["sd"]) == pytest.approx((once["mean"], once["sd"] / 2**0.5))
    counts = pw.fit("yes ~ arm + offset(log(age))", old, family="poisson", **QUICK)
    with pytest.raises(pw.PriorwiseError, match="offsets"):
        counts.as_prior(keys[0])
    assert list(counts.as_prior("at(arm='new', age=1)")) == ["at(arm='new', age=1)"]


def test_a_drift_is_shown_by_its_normal_core():
    history = pw.History(patients(100, 1))
    text = str(pw.fit("yes ~ arm", TODAY, family="binomial", history=history, **QUICK))
    assert "belief (80% interval)" in text
    assert "1.00 (0.774 to 1.29)" in text  # exp(1.28 × 0.2)


@pytest.mark.parametrize(("responders", "verdict"), [(20, "set aside"), (0, "strained")])
def test_an_arm_with_one_outcome_can_refute_a_robust_belief(responders, verdict):
    arms = {"drug": [0, 1], "n": [20, 40], "y": [responders, 20]}
    priors = {"Intercept": pw.Beta(11, 32).robustify()}
    fit = pw.fit("y ~ drug", arms, family="binomial", trials="n", priors=priors, **QUICK)
    assert fit.conflicts()["verdict"].item() == verdict
    assert ("they rule out" in " ".join(str(fit).split())) == bool(responders)


def test_a_contradicted_history_feigns_no_misfit_in_todays_rows():
    today = {"arm": ["control", "new"], "n": [150, 150], "y": [45, 44]}
    history = pw.History(today | {"n": [900, 900], "y": [270, 540]})
    fit = pw.fit("y ~ arm", today, family="binomial", trials="n", history=history, **QUICK)
    assert fit.check().query("not passed").index.tolist() == ["pooling"]
