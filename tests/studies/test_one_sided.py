"""Beliefs against an arm whose rows all have one outcome, beside exact predictive chances."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.data import prepare
from priorwise.data.files import parquet

QUICK = {"draws": 300, "seed": 1}
PLACEBO = "at(arm='placebo')"


def trial(priors, responders, patients=20, others=20, **options):
    arms = {"arm": ["drug", "placebo"], "n": [40, patients], "y": [others, responders]}
    return pw.fit("y ~ arm", arms, family="binomial", trials="n", priors=priors, **QUICK, **options)


def judged(fit):
    return fit.conflicts().iloc[0]


@pytest.mark.parametrize(
    ("responders", "patients", "verdict"),
    [
        (20, 20, "overrides data"),
        (5, 5, "overrides data"),
        (0, 18, "strained"),
        (0, 6, "untestable"),
    ],
)
def test_a_beta_is_judged_by_its_beta_binomial_tail(responders, patients, verdict):
    fit = trial({PLACEBO: pw.Beta(11, 32)}, responders, patients)
    exact = 2 * stats.betabinom.pmf(responders, patients, 11, 32)
    assert judged(fit).verdict == verdict
    assert judged(fit).p_value == pytest.approx(exact, rel=0.2, abs=1e-6)
    assert ("Warning: The conflict" in str(fit)) == (verdict == "overrides data")
    assert "nan" not in str(fit).split()


@pytest.mark.parametrize(("rate", "verdict"), [(0.3, "overrides data"), (0.02, "untestable")])
@pytest.mark.parametrize("family", ["poisson", "exponential"])
def test_an_arm_with_no_events(family, rate, verdict):
    data = pd.DataFrame({"arm": ["drug", "placebo"] * 30, "y": [1, 0, 0, 0] * 15, "time": 1.0})
    formula = "y ~ arm" if family == "poisson" else "Surv(time, y) ~ arm"
    priors = {PLACEBO: pw.Normal(np.log(rate), 0.2)}
    row = judged(pw.fit(formula, data, family=family, priors=priors, **QUICK))
    exact = 2 * stats.norm(np.log(rate), 0.2).expect(lambda at: np.exp(-30 * np.exp(min(at, 9))))
    assert row.verdict == verdict
    assert row.p_value == pytest.approx(min(exact, 1), rel=0.25)


@pytest.mark.parametrize(("centre", "verdict"), [(0, "overrides data"), (-3, "untestable")])
def test_a_hazard_ratio_against_an_arm_with_no_events(centre, verdict):
    data = {"drug": [0, 1] * 30, "died": [1, 0, 0, 0] * 15, "time": np.arange(1.0, 61)}
    priors = {"drug": pw.Normal(centre, 0.2)}
    fit = pw.fit("Surv(time, died) ~ drug", data, family="cox", priors=priors, **QUICK)
    assert judged(fit).verdict == verdict


def test_another_arm_with_one_outcome_is_not_held_against_the_belief():
    row = judged(trial({PLACEBO: pw.Beta(11, 32)}, 0, 6, others=40))
    assert row.p_value == pytest.approx(2 * stats.betabinom.pmf(0, 6, 11, 32), rel=0.1)


def test_opposite_arms_take_the_level_that_suits_the_belief_best():
    row = judged(trial({"arm[T.placebo]": pw.Normal(-5, 0.01)}, 0, 40, others=40))
    assert row.p_value == pytest.approx(2 * special.expit(2.5) ** 80, rel=0.05)


def test_a_wide_belief_on_a_separating_slope_is_not_blamed():
    data = {"year": np.arange(2001, 2051), "y": np.arange(50) > 45}
    fit = pw.fit("y ~ year", data, family="binomial", priors={"year": pw.Normal(0, 10)}, **QUICK)
    assert judged(fit).verdict == "untestable"


@pytest.mark.parametrize(("centre", "verdict"), [(0, "overrides data"), (4, "untestable")])
def test_an_arm_in_the_highest_level(centre, verdict):
    data = {"drug": [0] * 30 + [1] * 15, "y": [1, 2, 3] * 10 + [3] * 15}
    priors = {"drug": pw.Normal(centre, 0.2)}
    assert (
        judged(pw.fit("y ~ drug", data, family="ordinal", priors=priors, **QUICK)).verdict
        == verdict
    )


def test_a_pooled_history_that_today_rules_out():
    history = pw.History({"y": [50], "n": [200]}, drift=pw.Normal(0, 0.1))
    data = {"y": [20], "n": [20]}
    fit = pw.fit("y ~ 1", data, family="binomial", trials="n", history=history, **QUICK)
    assert fit.borrowed().verdict.item() == "overrides data"
    assert "yet the fit still borrows" in " ".join(str(fit).split())


def test_a_saved_fit_and_its_report_keep_the_verdict(tmp_path):
    fit = trial({PLACEBO: pw.Normal(-1, 0.3)}, 20)
    fit.save(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(pw.load(tmp_path / "fit.pw").conflicts(), fit.conflicts())
    fit.report(tmp_path / "fit.html")
    assert "Only the belief holds the estimate" in (tmp_path / "fit.html").read_text()


@pytest.mark.parametrize(
    ("family", "formula", "key", "suited"),
    [
        ("zero_inflated_poisson", "y ~ drug", "drug", -6),
        ("hurdle_poisson", "y ~ 1; zero ~ drug", "zero~drug", 6),
    ],
)
def test_an_arm_of_zeros_in_the_families_of_zeros(family, formula, key, suited):
    data = {"drug": [0] * 40 + [1] * 20, "y": [0, 2, 3, 5] * 10 + [0] * 20}
    for centre, verdict in (0, "overrides data"), (suited, "untestable"):
        fit = pw.fit(formula, data, family=family, priors={key: pw.Normal(centre, 0.2)}, **QUICK)
        assert judged(fit).verdict == verdict


def eventless(count, rate):
    """The controls have no events."""
    generator = np.random.default_rng(0)
    data = pd.DataFrame({"drug": np.arange(count) % 2, "x": generator.gamma(2, size=count)})
    return data.assign(y=data["drug"] * generator.poisson(rate, count))


def test_every_row_of_a_large_arm_counts():
    data, belief = eventless(6000, 1), pw.Normal(np.log(5e-4), 0.2)
    formula = "y ~ drug + offset(log(x))"
    row = judged(pw.fit(formula, data, family="poisson", priors={"Intercept": belief}, **QUICK))
    exposure, law = data["x"][data["drug"] == 0].sum(), stats.norm(belief.loc, 0.2)
    exact = 2 * law.expect(lambda at: np.exp(-exposure * np.exp(min(at, 9))))
    assert row.p_value == pytest.approx(exact, rel=0.1)


@pytest.mark.slow
def test_streamed_rows_get_the_p_value_of_rows_in_memory(tmp_path, monkeypatch):
    data = eventless(60_000, 0.002)[["drug", "y", "x"]]
    options = {"family": "poisson", "priors": {"drug": pw.Normal(2, 0.2)}, **QUICK}
    whole = judged(pw.fit("y ~ drug + x", data, **options))
    data.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(prepare, "HELD_CELLS", 1000)
    monkeypatch.setattr(parquet, "STREAM_CELLS", 1000)
    fit = pw.fit("y ~ drug + x", tmp_path / "rows.parquet", **options)
    assert fit.result.model.rows is None
    assert judged(fit).verdict == whole.verdict == "overrides data"
    assert np.log(judged(fit).p_value) == pytest.approx(np.log(whole.p_value), rel=0.15)


def test_copies_of_a_row_in_one_cluster_count_about_once():
    data, priors = eventless(60, 2).rename_axis("site"), {"Intercept": pw.Normal(np.log(0.3), 0.2)}
    options = {"family": "poisson", "priors": priors, **QUICK}
    alone = judged(pw.fit("y ~ drug", data, **options))
    copies = pd.concat([data] * 10).reset_index()
    row = judged(pw.fit("y ~ drug", copies, cluster="site", **options))
    assert row.verdict == alone.verdict == "overrides data"
    assert np.log(row.p_value) == pytest.approx(np.log(alone.p_value), rel=0.35)


@pytest.mark.parametrize(("rate", "verdict"), [(0.5, "overrides data"), (0.01, "untestable")])
def test_an_arm_with_no_events_beside_a_learned_curve(rate, verdict):
    priors = {"drug": pw.Normal(-np.log(rate / 2), 0.2)}
    fit = pw.fit(
        "y ~ drug + saturate(x)", eventless(60, 2), family="poisson", priors=priors, **QUICK
    )
    assert judged(fit).verdict == verdict


def test_a_posterior_with_no_mean_is_still_a_posterior():
    fit = pw.fit("y ~ 1", {"y": [1.0, 2.0]}, priors={"Intercept": pw.Normal(1, 1)}, **QUICK)
    assert "no posterior" not in str(fit)
