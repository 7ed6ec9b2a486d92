"""Borrowing from summaries: what a fit says of a mixture, and two published examples.

The spondylitis trials (Baeten and others 2013) and their figures are from the introduction to
RBesT 1.11. The paediatric example is from the introduction to tipmap.
"""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.cli import main
from priorwise.data.prepare import prepare
from priorwise.families import resolve
from priorwise.model.build import build_model
from priorwise.studies.simulation.analysis import Analysis
from tests.oracles import _log_belief

PLACEBO = pd.DataFrame(
    {"n": [107, 44, 51, 39, 139, 20, 78, 35], "r": [23, 12, 19, 9, 39, 6, 9, 10], "study": range(8)}
)
MAP = pw.Mixture(
    [0.4612914, 0.1917812, 0.1893896, 0.1575378],
    [
        pw.Beta(33.9513487, 103.0146367),
        pw.Beta(19.4400089, 41.5205219),
        pw.Beta(12.269231, 55.9202833),
        pw.Beta(2.2521243, 5.4812202),
    ],
)
ROBUST = MAP.robustify(0.2, pw.Beta(1, 1))
LOGIT = {"family": "binomial", "trials": "n", "seed": 1}
KEY, BENEFIT = "arm[placebo]", "arm[drug] > arm[placebo]"
GRID = np.linspace(-25, 25, 5001)
SCORES = pd.DataFrame({"t": [0] * 30 + [1] * 60, "y": 20 + 10 * np.sin(np.arange(90)) * 2**0.5})


@cache
def trial(belief, responders=1, patients=6, draws=1000):
    data = {"arm": ["placebo", "drug"], "r": [responders, 14], "n": [patients, 24]}
    priors = {KEY: belief, "arm[drug]": pw.Beta(0.5, 1)}
    return pw.fit("r ~ 0 + arm", data, priors=priors, draws=draws, **LOGIT)


@cache
def history():
    priors = {"Intercept": pw.Normal(0, 2), "sd(study)": pw.HalfNormal(1)}
    return pw.fit("r ~ 1 + (1 | study)", PLACEBO, priors=priors, **LOGIT)


def counts(belief):
    return np.array([(each.a, each.b) for each in belief.beliefs]).T


def log_marginals(belief, responders, patients):
    return np.log(belief.weights) + stats.betabinom.logpmf(responders, patients, *counts(belief))


def test_rbests_sample_sizes_and_probability():
    assert trial(MAP).prior_sample_size(KEY) == pytest.approx(38, abs=0.7)
    assert trial(ROBUST).prior_sample_size(KEY) == pytest.approx(27, abs=0.7)
    assert trial(pw.Beta(11, 32), 5).prior_sample_size(KEY) == pytest.approx(43, rel=0.01)
    assert trial(ROBUST, draws=10_000).probability(BENEFIT) == pytest.approx(0.9917, abs=0.002)


@pytest.mark.parametrize(
    ("belief", "responders", "verdict"),
    [(ROBUST, 14, "agrees"), (ROBUST, 54, "set aside"), (pw.Beta(11, 32), 54, "overrides data")],
    ids=["agrees", "set aside", "overrides data"],
)
def test_kept_and_the_p_value_are_those_of_the_informative_part(belief, responders, verdict):
    row = trial(belief, responders, 60).conflicts().iloc[0]
    alone = special.softmax(stats.binom.logpmf(responders, 60, special.expit(GRID)))
    core = MAP if belief is ROBUST else pw.Mixture([1], [belief])
    below = alone @ stats.beta.cdf(special.expit(GRID)[:, None], *counts(core)) @ core.weights
    kept = 1 - special.softmax(log_marginals(ROBUST, responders, 60))[-1] * (belief is ROBUST)
    assert (row.verdict, row.kept) == (verdict, pytest.approx(kept, abs=0.02))
    assert row.p_value == pytest.approx(2 * min(below, 1 - below), rel=0.1, abs=1e-3)


def test_data_in_the_gap_between_two_parts_contradict_both():
    belief = pw.Mixture([0.5, 0.5], [pw.Normal(15, 0.1), pw.Normal(25, 0.1)])
    data = {
        "y": np.random.default_rng(1).permutation(
            stats.norm.ppf((np.arange(90) + 0.5) / 90, 20, 10)
        )
    }
    fit = pw.fit("y ~ 1", data, priors={"Intercept": belief}, sigma=10, seed=1)
    row = fit.conflicts().iloc[0]
    assert (row.verdict, row.kept) == ("undecided", 1)
    assert row.p_value == pytest.approx(4 * stats.norm.sf(5 / np.hypot(0.1, 10 / 90**0.5)))
    assert "two modes" in str(fit)
    assert len(fit.plot("beliefs").axes) >= 2


def test_tipmaps_weights():
    adults = pw.Mixture(
        [0.7717324, 0.2282676], [pw.Normal(1.4522222, 0.2508704), pw.Normal(1.3625788, 0.5793548)]
    )
    priors = {"Intercept": adults.robustify(0.5, pw.Normal(0, 5.42))}
    fit = pw.fit("y ~ 1", {"y": [1.02]}, priors=priors, sigma=1.4, seed=1)
    for threshold, informative in {0.8: 0.05, 0.9: 0.275, 0.95: 0.51, 0.975: 0.71}.items():
        found = fit.tipping_point("Intercept", "weight", event="Intercept > 0", threshold=threshold)
        assert 1 - found == pytest.approx(informative, abs=0.015)
    assert "vague weight = 0.5" in str(found)


@pytest.mark.parametrize(
    ("belief", "vary", "values"),
    [
        (ROBUST, "weight", [0, 0.6, 1]),
        (ROBUST, "loc", [-4, 2]),
        (ROBUST, "scale", [0.02, 3]),
        (pw.Beta(11, 32), "weight", [0.5]),
    ],
    ids=["weight", "loc", "scale", "a new vague part"],
)
def test_sensitivity_matches_quadrature(belief, vary, values):
    for row in trial(belief, 4).sensitivity(KEY, vary, values).itertuples():
        varied = pw.priors.parse.parse_prior(row.prior)
        assert getattr(varied, vary) == pytest.approx(row.value)
        logs = _log_belief(varied, GRID, 1) + stats.binom.logpmf(4, 6, special.expit(GRID))
        assert row.mean == pytest.approx(special.softmax(logs) @ GRID, abs=0.1 * row.sd)


def test_the_evidence_counts_narrow_parts_and_bounds():
    belief = pw.Mixture([0.3, 0.6, 0.1], [pw.Beta(2e4, 8e4), pw.Beta(6e4, 4e4), pw.Beta(1, 1)])
    data, priors = {"r": [8], "n": [20]}, {"Intercept": belief}
    whole = pw.fit("r ~ 1", data, priors=priors, **LOGIT).log_evidence()
    assert whole.value == pytest.approx(special.logsumexp(log_marginals(belief, 8, 20)), abs=0.05)
    half = pw.fit("r ~ 1", data, priors=priors, bounds={"Intercept": (0, None)}, **LOGIT)
    a, b = counts(belief)
    inside = np.exp(log_marginals(belief, 8, 20)) @ stats.beta.sf(0.5, a + 8, b + 12) / 0.65
    assert half.log_evidence().value == pytest.approx(np.log(inside), abs=0.05)


@pytest.mark.parametrize("key", ["x", "-x"])
def test_prior_draws_keep_the_skew(key):
    belief = pw.Mixture([0.7, 0.3], [pw.Normal(1, 1e-3), pw.Student(-2, 0.5)])
    for sources in ([belief], [belief, pw.Normal(0, 1e3)]):
        priors = {"Intercept": pw.Beta(0.3, 4), key: sources}
        drawn = pw.prior_predictive("r ~ x", {"x": [0, 1], "n": [5, 5]}, priors=priors, **LOGIT)
        assert stats.kstest(drawn.parameters.eval(key), belief.cdf).pvalue > 1e-3
    rates = special.expit(drawn.parameters["Intercept"])
    assert stats.kstest(rates, stats.beta(0.3, 4).cdf).pvalue > 1e-3


def vague_part(formula, data, key, belief, family="gaussian", sigma=None, **options):
    law = resolve(family)
    prepared = prepare(formula, pd.DataFrame(data), reduce=law.gaussian, **options)
    model = build_model(prepared, law, priors={key: belief.robustify()}, sigma=sigma)
    return model.sites[0].belief.beliefs[-1]


def test_a_vague_part_is_worth_one_observation():
    belief, events = pw.Normal(1, 0.05), SCORES.assign(y=np.arange(90) % 7, years=2.0)
    assert vague_part("y ~ t", SCORES, "Intercept", belief) == pw.Normal(1, 10)
    assert vague_part("y ~ t", SCORES, "t", belief, sigma=3).scale == pytest.approx(6.36)
    assert vague_part("y ~ t", SCORES, "Intercept", belief.replace(per_sigma=True)).scale == 1
    found = vague_part("y ~ t + offset(log(years))", events, "Intercept", belief, "poisson")
    assert found.scale == pytest.approx(np.exp(-0.5), abs=1e-3)
    binary = events.assign(y=events["y"] % 2)
    assert vague_part("y ~ t", binary, "Intercept", belief, "binomial") == pw.Normal(0, 2)
    amounts = events.assign(y=stats.gamma.ppf((np.arange(90) * 7 % 30 + 0.5) / 30, 4))
    found = vague_part("y ~ t", amounts, "Intercept", belief, "gamma")
    assert found.scale == pytest.approx(0.5, rel=0.15)


@pytest.mark.parametrize("unit", [0.01, 1, 100])
def test_a_vague_part_is_vague_beside_estimates_with_known_errors(unit):
    data = pd.DataFrame({"y": [1.16, 1.43, 1.59], "se": [0.46, 0.35, 0.28]}) * unit
    data = data.assign(w=data["se"] ** -2, study=range(3))
    priors = {"Intercept": pw.Normal(0, 5.42 * unit), "sd(study)": pw.HalfNormal(unit * 5.42 / 16)}
    adults = pw.fit("y ~ 1 + (1 | study)", data, priors=priors, sigma=1, var_weights="w", seed=1)
    belief = adults.as_prior(new_group=True)["Intercept"]
    assert (belief.loc / unit, belief.scale / unit) == pytest.approx((1.43, 0.356), abs=0.025)
    assert belief.beliefs[-1].scale / unit == pytest.approx(3.56, rel=0.1)
    found = vague_part(
        "y ~ 1", data, "Intercept", pw.Normal(0, 0.3 * unit), sigma=1, var_weights="w"
    )
    assert found.scale == pytest.approx(3 * unit)


def test_a_new_groups_prior_has_the_published_shape_and_error_rates():
    belief = history().as_prior(new_group=True, label="eight trials")["Intercept"]
    assert (belief.weight, belief.beliefs[-1], belief.label) == (
        0.2,
        pw.Normal(0, 2),
        "eight trials",
    )
    rates = special.expit(belief.core.ppf([0.025, 0.5, 0.975]))
    assert rates == pytest.approx([0.106, 0.247, 0.461], abs=0.012)
    placebo = special.logit([0.25, 0.4, 0.5, 0.6, 0.7, 0.25])
    truth = {"Intercept": placebo, "drug": [0] * 5 + [special.logit(0.618) - placebo[0]]}
    options = {"priors": {"map": {"Intercept": belief}}, "success": "drug > 0", "threshold": 0.95}
    design = {"drug": [0, 1], "n": [6, 24]}
    table = pw.simulate("r ~ drug", design, truth=truth, studies=2500, **options, **LOGIT)
    assert table["success_rate"][:5].max() < 0.26
    assert table["success_rate"][5] > 0.78


def test_simulate_takes_mixtures_together_and_matches_exact_sums(monkeypatch):
    monkeypatch.delattr(Analysis, "fit")
    priors = {"robust": {KEY: ROBUST, "arm[drug]": pw.Beta(0.5, 1)}}
    truth = dict.fromkeys([KEY, "arm[drug]"], special.logit([0.25, 0.5, 0.7]))
    design = {"arm": ["placebo", "drug"], "n": [6, 24]}
    options = {"success": BENEFIT, "threshold": 0.95, "studies": 2500}
    table = pw.simulate("r ~ 0 + arm", design, truth=truth, priors=priors, **options, **LOGIT)
    assert np.all(np.abs(table["success_rate"] - [0.018, 0.19, 0.187]) < 4 * table["mcse"])


def test_each_simulated_study_gets_its_own_vague_part():
    truth, design = {"Intercept": [26], "t": [0], "sigma": [10]}, SCORES[["t"]]
    vague = {"own": None, "stated": pw.Normal(20, 10), "other": pw.Normal(20, 1.4)}
    priors = {name: {"Intercept": pw.Normal(20, 1).robustify(0.2, v)} for name, v in vague.items()}
    table = pw.simulate(
        "y ~ t", design, truth=truth, priors=priors, success="t > 0", studies=200, seed=1
    )
    own, stated, other = table["bias"]
    assert abs(own - stated) < 0.03 < 0.5 < abs(own - other)


def test_the_command_line_takes_a_mixture_on_an_arm_with_an_offset(tmp_path, capsys):
    data = pd.DataFrame({"arm": ["placebo", "drug"], "r": [1, 14], "n": [6, 24], "shift": 3.0})
    data.to_csv(tmp_path / "trial.csv", index=False)
    priors = {"at(arm='placebo')": ROBUST, "at(arm='drug')": "Beta(0.5, 1)"}
    table = {"key": list(priors), "prior": list(map(str, priors.values()))}
    pd.DataFrame(table).to_csv(tmp_path / "priors.csv", index=False)
    options = ["--family", "binomial", "--trials", "n", "--seed", "1", "--json", "--priors"]
    given = ["fit", tmp_path / "trial.csv", "r ~ arm + offset(shift)", *options]
    assert main([*map(str, given), str(tmp_path / "priors.csv")]) == 0
    found, plain = json.loads(capsys.readouterr().out)["conflicts"][0], trial(ROBUST).conflicts()
    for name in ("kept", "p_value"):
        assert found[name] == pytest.approx(plain[name][0], abs=0.04)


def test_another_tools_estimate_gets_a_vague_part():
    fit = pw.from_estimates({"d": 9.0}, se={"d": 1.0}, priors=pw.Normal(0, 0.5).robustify(), seed=1)
    assert fit.result.model.sites[0].belief.beliefs[-1] == pw.Normal(0, 5)
    assert fit.conflicts()["verdict"][0] == "set aside"


def test_a_drift_can_be_robustified():
    old = pw.History({"t": [0], "r": [100], "n": [400]}, drift=pw.Normal(0, 0.1).robustify())
    fit = pw.fit("r ~ t", {"t": [0, 1], "r": [40, 40], "n": [50, 50]}, history=old, **LOGIT)
    assert fit.borrowed()["verdict"].item() == "set aside"


def test_a_mixture_is_saved_and_reported(tmp_path):
    fit = trial(ROBUST)
    fit.save(tmp_path / "fit.pw", rows=True)
    loaded = pw.load(tmp_path / "fit.pw")
    assert loaded.result.model.sites[0].belief == ROBUST
    assert repr(loaded) == repr(fit)
    assert "Beta(1, 1)]" in " ".join(repr(fit).split())


def test_sensitivity_to_a_coefficient_whose_belief_as_prior_gave():
    data = SCORES.assign(x=np.cos(np.arange(90)) + SCORES["t"])
    priors = pw.fit("y ~ t + x", data[::2], sigma=10).as_prior(tails="normal")
    fit = pw.fit("y ~ t + x", data[1::2], priors=priors, sigma=10)
    table = fit.sensitivity("x", "scale", [1, 1e6])
    assert (set(table["key"]), set(table["parameter"])) == ({[*priors][1]}, {"x"})
    without = pw.fit("y ~ t + x", data[1::2], priors=priors | {[*priors][1]: pw.Flat()}, sigma=10)
    assert table["mean"][1] == pytest.approx(without.summary()["mean"]["x"])
    assert np.isfinite(fit.tipping_point("Intercept", event="Intercept > 15"))
    with pytest.raises(pw.PriorwiseError, match="no belief on 't'"):
        pw.fit("y ~ t + x", data, priors={"t - x": pw.Normal(0, 1)}).sensitivity("t")


@pytest.mark.parametrize(
    ("formula", "key", "family", "message"),
    [
        ("r ~ arm", "arm[T.b]", "binomial", "change in log odds"),
        ("r ~ 0 + arm", "arm[a] - arm[b]", "binomial", "change in log odds"),
        ("r ~ 0 + arm + x", "x", "binomial", "change in log odds"),
        ("r ~ arm", "Intercept", "poisson", "not on a logit scale"),
        ("r ~ arm", "Intercept", pw.families.Binomial("probit"), "not on a logit scale"),
    ],
)
def test_a_beta_on_a_key_that_is_no_probability_is_refused(formula, key, family, message):
    data = {"arm": list("abab"), "r": [0, 1, 1, 0], "x": [1, 2, 4, 3]}
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit(formula, data, family=family, priors={key: pw.Beta(2, 3).robustify()})


def test_what_cannot_take_a_mixture_says_so():
    priors = {"Intercept": pw.Normal(20, 1).robustify(), "t": pw.Normal(0, 5)}
    with pytest.raises(pw.PriorwiseError, match="RobustMixture or LPTN"):
        pw.average("y ~ t", SCORES, priors={"t": pw.Normal(0, 1).robustify()})
    for data, message in ((SCORES, "vague=Normal"), (SCORES[["t"]], "follows the response")):
        with pytest.raises(pw.PriorwiseError, match=message):
            pw.prior_predictive("y ~ t", data, priors=priors, sigma=pw.HalfNormal(9))
    with pytest.raises(pw.PriorwiseError, match="vague=Normal"):
        pw.fit("y ~ t", SCORES, priors=priors, seed=1).log_evidence()


def test_simulate_weighs_narrow_parts_far_apart(monkeypatch):
    monkeypatch.delattr(Analysis, "fit")
    belief = pw.Mixture([0.9, 0.1], [pw.Normal(-1, 1e-4), pw.Normal(1, 1e-4)])
    options = {"truth": {"Intercept": [0.0]}, "success": "Intercept > 0", "threshold": 0.5}
    table = pw.simulate(
        "r ~ 1", {"n": [20]}, priors={"two": {"Intercept": belief}}, **options, **LOGIT
    )
    # Each responder past ten adds 2 to the log odds of the upper part, which start at -2.2.
    assert abs(table["success_rate"][0] - stats.binom.sf(11, 20, 0.5)) < 4 * table["mcse"][0]
