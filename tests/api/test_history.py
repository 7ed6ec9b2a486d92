"""Borrowing from earlier patients, against stacked fits, closed forms and quadrature."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from benchmarks.history import CHOICES, figures
from priorwise.cli import main

BINARY = {"family": "binomial", "trials": "n", "seed": 1}
TRIAL = pd.DataFrame({"arm": ["control", "new"], "r": [12, 24], "n": [50, 50]})


def controls(responders):
    return pd.DataFrame({"arm": ["control"], "r": [responders], "n": [400]})


def patients(seed, count, shift=0.0, arms=("control", "new")):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"arm": np.resize(arms, count), "x": random.normal(seed, 1, count)})
    eta = 0.5 * (rows.arm == "new") + 0.2 * rows.x + shift
    time = random.exponential(np.exp(-eta))
    return rows.assign(
        y=eta + random.normal(size=count),
        count=random.poisson(2 * np.exp(eta)) * (random.random(count) < 0.8),
        grade=np.digitize(eta + random.logistic(size=count), [0, 1.5]),
        time=np.minimum(time, 1.5),
        event=1 * (time < 1.5),
        site=random.choice(list("abcd"), count),
    )


NOW, OLD = patients(0, 120), patients(1, 200, arms=["control"])
BOTH = pd.concat([NOW.assign(old=0, w=1.0), OLD.assign(old=1, w=0.5)])


@pytest.fixture(scope="module")
def borrowing():
    return pw.fit("y ~ arm + x", NOW, history=pw.History(OLD, label="pilot"), seed=1, draws=300)


def test_a_power_prior_is_a_fit_with_fractional_frequencies():
    fit = pw.fit("y ~ arm + x", NOW, history=pw.History(OLD, drift=0, weight=0.5))
    wanted = pw.fit("y ~ arm + x", BOTH, freq_weights="w").summary().iloc[:, :5]
    pd.testing.assert_frame_equal(fit.summary().iloc[:, :5], wanted, rtol=1e-8)
    row, free = fit.conflicts().iloc[0], pw.fit("y ~ arm + x + old", BOTH, freq_weights="w")
    assert (row.key, row.prior, row.verdict) == ("drift", "0 (pooled)", "agrees")
    assert row.without_mean == pytest.approx(free.summary().loc["old", "mean"])
    assert fit.borrowed().worth.item() == pytest.approx(100)


def test_drifts_are_interactions_with_the_study():
    drift = {"Intercept": pw.Normal(0.1, 0.3), "x": pw.Normal(0, 0.05)}
    fit = pw.fit("y ~ arm + x", NOW, history=pw.History(OLD, drift, 0.5), sigma=1)
    priors = {"old": drift["Intercept"], "old:x": drift["x"]}
    wanted = pw.fit("y ~ arm + x + old + old:x", BOTH, freq_weights="w", priors=priors, sigma=1)
    assert np.allclose(fit.summary().iloc[:, :5], wanted.summary().iloc[:, :5])
    assert list(fit.conflicts().key) == ["drift", "drift:x"]
    centred = {"at(x=2)": drift["Intercept"], "x": drift["x"]}
    fit = pw.fit("y ~ arm + x", NOW, history=pw.History(OLD, centred, 0.5), sigma=1)
    priors = {"old + 2*old:x": drift["Intercept"], "old:x": drift["x"]}
    wanted = pw.fit("y ~ arm + x + old + old:x", BOTH, freq_weights="w", priors=priors, sigma=1)
    assert np.allclose(fit.summary().iloc[:, :5], wanted.summary().iloc[:, :5])


def control_mean(responders, belief):
    """The posterior mean and sd of today's control logit under flat priors, on a grid."""
    grid = np.linspace(-4, 3, 1401)
    then = stats.binom.pmf(responders, 400, special.expit(grid))
    mass = stats.binom.pmf(12, 50, special.expit(grid))
    mass *= np.exp(belief.logpdf(grid - grid[:, None])) @ then
    mean = np.average(grid, weights=mass)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=mass))


@pytest.mark.parametrize(("responders", "verdict"), [(100, "agrees"), (300, "set aside")])
def test_the_default_borrows_what_fits_and_lets_go_of_the_rest(responders, verdict):
    flat = {"Intercept": pw.Flat(), "arm": pw.Flat()}
    fit = pw.fit("r ~ arm", TRIAL, history=pw.History(controls(responders)), priors=flat, **BINARY)
    found, (mean, sd) = (
        fit.summary().loc["Intercept"],
        control_mean(responders, pw.LPTN(0, 0.2, rho=0.8)),
    )
    assert abs(found["mean"] - mean) < 4 * found.mcse_mean
    assert found.sd == pytest.approx(sd, rel=0.07)
    assert fit.borrowed().verdict.item() == verdict
    if verdict == "agrees":
        assert sd < 0.6 * np.sqrt(1 / 12 + 1 / 38)
        assert "the fit borrows from it" in " ".join(str(fit).split())
    else:
        assert abs(found["mean"] - control_mean(responders, pw.Normal(0, 0.2))[0]) > 1
        assert "lets go of its level" in " ".join(str(fit).split())


def test_the_default_borrows_as_much_as_a_normal_drift_at_a_fifth_of_its_risk():
    default, normal = (
        figures(*CHOICES[name], 50, 400) for name in ("the default", "Normal(0, 0.2)")
    )
    assert default["power"] > normal["power"] - 0.005
    assert default["worst"] < 0.18 < normal["worst"] / 5


def test_each_study_has_a_verdict_and_a_worth():
    history = [
        pw.History(controls(100), pw.Normal(0, 0.3), label="near"),
        pw.History(controls(300), drift=0, weight=0.5),
    ]
    fit = pw.fit("r ~ arm", TRIAL, history=history, **BINARY)
    assert list(fit.conflicts().key) == ["drift[near]", "drift[2]"]
    assert fit.borrowed().verdict["2"] == "overrides data"
    p = special.expit(fit.draws["Intercept"].mean())  # if it fits, so at today's level
    worth = 1 / (1 / 400 + 0.3**2 * p * (1 - p))
    assert fit.borrowed().worth.tolist() == pytest.approx([worth, 200], rel=0.02)
    assert fit.prior_sample_size("drift[near]") == fit.borrowed().worth["near"]


def test_its_rows_are_never_the_trials_own(borrowing):
    assert borrowing.to_dict()["rows"] == len(borrowing.residuals()) == 120
    assert len(borrowing.loo().pointwise) == 120
    assert borrowing.to_arviz()["observed_data"]["y"].shape == (120,)
    at = f"Intercept + 0.5*arm[T.new] + {float(NOW.x.mean())!r}*x"
    assert borrowing.probability("mean() > 0.3") == borrowing.probability(f"{at} > 0.3")
    assert not any("drift" in key for key in borrowing.as_prior())
    assert b"grade" not in pickle.dumps(borrowing.result.arguments)
    with pytest.raises(pw.PriorwiseError, match="as the trial's own"):
        borrowing.log_evidence()


def test_scales_and_default_priors_are_the_trials():
    def defaults(**history):
        fit = pw.fit("count ~ arm + scale(x)", NOW, family="poisson", draws=50, seed=1, **history)
        sites = [site for site in fit.result.model.sites if site.default]
        return fit.result.design.recipe.states, [(s.belief, *s.weights[:3]) for s in sites]

    assert defaults(history=pw.History(OLD)) == defaults()


def test_worth_counts_the_trials_patients_with_or_without_saved_rows(tmp_path):
    options = {"priors": {"x": pw.Normal(0, 0.1)}, "sigma": 1}
    wanted = pw.fit("y ~ x", NOW, **options).prior_sample_size("x")
    fit = pw.fit("y ~ x", NOW, history=pw.History(OLD, pw.Normal(0, 1)), **options)
    fit.save(tmp_path / "fit.pw")
    for each in (fit, pw.load(tmp_path / "fit.pw")):
        assert each.prior_sample_size("x") == pytest.approx(wanted)


def test_a_refit_for_leave_one_out_keeps_the_history():
    from priorwise.studies.loo import _refit

    history = pw.History(OLD, pw.Normal(0, 0.1))
    fit, rest = (pw.fit("y ~ x", rows, history=history, sigma=1) for rows in (NOW, NOW[1:]))
    new = rest.predict(NOW[:1]).iloc[0]
    wanted = stats.norm.logpdf(NOW.y[0], new["mean"], (new["new_97.5%"] - new["mean"]) / 1.959964)
    assert _refit(fit.result, 0, None) == pytest.approx(wanted, abs=1e-3)


def test_the_conclusion_without_leaves_the_history_out():
    other = patients(1, 90, arms=["aspirin", "control", "new"])
    fit = pw.fit("y ~ arm + x", NOW, history=pw.History(other, drift=0), seed=1)
    assert list(fit.draws)[:3] == ["Intercept", "arm[T.aspirin]", "arm[T.new]"]
    event = "arm[T.new] > 0.4"
    wanted = pw.fit("y ~ arm + x", NOW).probability(event)
    assert fit.conclusion(event).probability["without beliefs"] == pytest.approx(wanted, abs=1e-4)
    assert "cannot estimate" in fit.conclusion("arm[T.aspirin] > 0").note["without beliefs"]


def test_a_single_arm_takes_its_controls_on_trust():
    fit = pw.fit("r ~ arm", TRIAL[1:], history=pw.History(controls(100)), draws=300, **BINARY)
    assert fit.borrowed().verdict.item() == "untestable"
    found = fit.conclusion("mean(arm='new') - mean(arm='control') > 0")
    assert found.probability.iloc[0] > 0.9
    assert "cannot estimate" in found.note.iloc[1]


def test_a_single_arms_effect_has_the_drifts_spread_too():
    new = NOW[NOW.arm == "new"]
    fit = pw.fit("y ~ arm", new, history=pw.History(OLD), sigma=1, seed=1)
    random = np.random.default_rng(0)
    gaps = random.normal(0, (1 / 60 + 1 / 200) ** 0.5, 10**5) + 0.2 * random.standard_t(3, 10**5)
    event = f"arm[T.new] > {new.y.mean() - OLD.y.mean() + 0.3:.6f}"
    found = fit.conclusion(event).iloc[0]
    assert abs(found.probability - np.mean(gaps > 0.3)) < 4 * found.mcse


@pytest.mark.slow
def test_a_stratum_or_a_grade_may_be_the_historys_alone():
    options = {"history": pw.History(OLD.replace({"site": {"a": "z"}})), "draws": 200, "seed": 1}
    fit = pw.fit("Surv(time, event) ~ arm + strata(site)", NOW, family="cox", **options)
    assert "only the history has z" in str(fit)
    assert fit.conclusion("mean(arm='new') < mean(arm='control')").note.eq("").all()
    fit = pw.fit("grade ~ arm", NOW[NOW.grade < 2], family="ordinal", **options)
    assert {"cut[0]", "cut[1]"} <= set(fit.draws)


@pytest.mark.parametrize("seed", range(4))
def test_pooled_studies_may_be_split_and_weighed_in_any_way(seed):
    random = np.random.default_rng(seed)
    study, weights = random.integers(3, size=len(OLD)), random.uniform(0.1, 1, 3)
    history = [pw.History(OLD[study == at], 0, weight) for at, weight in enumerate(weights)]
    found = pw.fit("y ~ arm + x", NOW, history=history).summary()
    both = BOTH.assign(w=np.append(np.ones(len(NOW)), weights[study]))
    wanted = pw.fit("y ~ arm + x", both, freq_weights="w").summary()
    assert np.allclose(found[["mean", "sd"]], wanted[["mean", "sd"]], rtol=1e-8)


def test_each_studys_groups_are_its_own():
    fit = pw.fit("y ~ arm + (1 | site)", NOW, history=pw.History(OLD), draws=200, seed=1)
    assert list(fit.result.draws.effects)[3:5] == ["site[d]", "site[a (history)]"]
    levels = fit.result.model.rows.groups[0].level
    assert levels.tolist() == [*NOW.site.map("abcd".index), *(OLD.site.map("abcd".index) + 4)]
    assert fit.conclusion("arm[T.new] > 0").note.eq("").all()
    plain = pw.fit("y ~ arm", NOW, history=pw.History(OLD), draws=200, seed=1)
    assert 0 < fit.borrowed().worth.item() < plain.borrowed().worth.item()


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("zero_inflated_poisson", "count ~ arm + x{}"),
        ("ordinal", "grade ~ arm + x{}"),
        ("cox", "Surv(time, event) ~ arm + x{}"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("categorical", "grade ~ arm + x{}"),
                ("weibull", "Surv(time, event) ~ arm + x{}"),
                ("lognormal", "Surv(time, event) ~ arm + x{}"),
                ("gamma", "time ~ arm + x{}"),
                ("hurdle_negative_binomial", "count ~ arm + x{}; zero ~ x"),
                ("student", "y ~ 0 + arm + x{}"),
                ("gaussian", "y ~ arm + s(x){}; sigma ~ arm"),
            ]
        ),
    ],
)
def test_every_family_matches_the_stacked_fit(family, formula, tmp_path):
    options, belief = {"family": family, "seed": 1, "draws": 400}, pw.Normal(0.2, 0.1)
    fit = pw.fit(formula.format(""), NOW, history=pw.History(OLD, belief, 0.5), **options)
    wanted = pw.fit(
        formula.format(" + old"), BOTH, freq_weights="w", priors={"old": belief}, **options
    )
    found, wanted = fit.summary(), wanted.summary()
    for part, other in (("arm", "arm"), ("drift", "old")):
        ours, theirs = (t[t.index.str.contains(n)] for t, n in ((found, part), (wanted, other)))
        error = np.hypot(ours.mcse_mean.to_numpy(), theirs.mcse_mean.to_numpy())
        assert len(ours)
        assert (abs(ours["mean"].to_numpy() - theirs["mean"].to_numpy()) < 4.5 * error).all()
    assert fit.conflicts().key.str.startswith("drift").all()
    assert 10 < fit.borrowed().worth.item() < 100
    assert len(fit.residuals()) == 120
    name = found.index[found.index.str.contains("new")][0]
    assert fit.conclusion(f"{name} > 0").note.eq("").all()
    fit.save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.predict(NOW[:3]), fit.predict(NOW[:3]))


@pytest.mark.parametrize("rows", [False, True])
def test_a_saved_fit_keeps_its_history_apart(borrowing, rows, tmp_path):
    borrowing.save(tmp_path / "fit.pw", rows=rows)
    loaded = pw.load(tmp_path / "fit.pw")
    assert str(loaded) == str(borrowing)
    pd.testing.assert_frame_equal(loaded.borrowed(), borrowing.borrowed())
    found, wanted = (each.conclusion("x > 0.2").probability for each in (loaded, borrowing))
    assert np.allclose(found, wanted, atol=0.01)
    assert (OLD.y.to_numpy()[:4].tobytes() in (tmp_path / "fit.pw").read_bytes()) == rows


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (lambda: OLD, r"takes pw.History\(old\)"),
        (lambda: pw.History(OLD, weight=2), "from 0 to 1"),
        (lambda: pw.History(OLD, drift=0.2), "cannot be a drift"),
        (lambda: pw.History(OLD, drift=pw.HalfNormal(1)), "cannot be a drift"),
        (lambda: pw.History(OLD, drift={"z": 0}), "In the history: Nothing in the model"),
        (lambda: pw.History(OLD, drift={"arm": 0}), "zero in all its rows"),
        (lambda: pw.History(OLD.drop(columns="arm"), label="A"), "history 'A'.* no column `arm`"),
        (lambda: pw.History(OLD.assign(arm="Control")), "Spell them alike"),
        (lambda: pw.History(OLD.assign(arm=0)), "no level in common"),
        (lambda: pw.History(OLD.assign(count=-1)), "In the history: The response"),
        (lambda: pw.History(OLD[:0]), "In the history: The data have no rows"),
        (lambda: [pw.History(OLD, label="A")] * 2, "same label"),
    ],
)
def test_a_wrong_history_is_refused_in_words(history, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit("count ~ arm + x", NOW, family="poisson", history=history())


def test_gaps_are_reported_for_the_study_and_a_zero_weight_leaves_it_out():
    gappy = pw.History(OLD.assign(x=OLD.x.mask(OLD.index < 3)), drift=0)
    with pytest.warns(pw.PriorwiseWarning, match="In the history: Dropped 3 of 200"):
        assert pw.fit("y ~ x", NOW, history=gappy).borrowed().observations.item() == 197
    none = pw.fit("y ~ x", NOW, history=pw.History(OLD, weight=0), seed=1)
    pd.testing.assert_frame_equal(none.summary(), pw.fit("y ~ x", NOW, seed=1).summary())


def test_the_command_line_borrows_from_files(tmp_path, capsys):
    paths = [str(tmp_path / f"{name}.csv") for name in ("now", "first", "second")]
    for path, rows in zip(paths, (NOW, OLD[:80], OLD[80:]), strict=True):
        rows.to_csv(path, index=False)
    options = ["--history", paths[1], "--history", paths[2], "--history-weight", "0.5"]
    main(["fit", paths[0], "y ~ arm + x", *options, "--drift", "0", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert [study["study"] for study in found["history"]] == ["first", "second"]
    wanted = pw.fit("y ~ arm + x", BOTH, freq_weights="w").summary().loc["x", "mean"]
    assert found["summary"]["x"]["mean"] == pytest.approx(wanted)


@pytest.mark.parametrize(("name", "weight"), [("half", 0.5), ("star", 0.5 * 183 / 822)])
def test_the_published_power_priors_on_actg(reference, name, weight):
    known = json.loads((reference / "published/actg.json").read_text())
    data = pd.read_csv(reference / "published/actg.csv")
    now, vague = data.study == "current", pw.Normal(0, 10)
    found = pw.fit(
        known["formula"], data[now], family="binomial", priors={"Intercept": vague, "*": vague},
        history=pw.History(data[~now], drift=0, weight=weight), seed=1, draws=2000,
    ).summary()  # fmt: skip
    for term, row in known["published"][f"power_a0_{name}"].items():
        own = found.loc[term.strip("()")]
        error = np.hypot(own.mcse_mean, row["sd"] / row["ess_bulk"] ** 0.5)
        rounding = 0.05 if abs(row["mean"]) >= 1 else 0.005
        assert abs(own["mean"] - row["mean"]) < rounding + 4 * error
        assert own.sd == pytest.approx(row["sd"], rel=0.08)


def test_the_published_hazard_ratios_on_melanoma(reference):
    known = json.loads((reference / "published/melanoma.json").read_text())
    data = pd.read_csv(reference / "published/melanoma.csv").assign(start=0.0)
    data["failtime"] = data.failtime.replace(0, 0.5 / 365.25)
    now, old = data[data.study == "E1690"], data[data.study == "E1684"]
    cuts = now.failtime[now.failcens == 1].quantile([0.2, 0.4, 0.6, 0.8]).to_numpy()
    # Their prior is flat on each hazard, not on its log: one more event in each piece, in no time.
    start = np.append(0, cuts) + 0.01
    prior = pd.DataFrame({"start": start, "failtime": start + 1e-6, "failcens": 1, "treatment": 0})
    formula, now = "Surv(start, failtime, failcens) ~ treatment", pd.concat([now, prior])
    options = {"family": pw.families.Cox(cuts=cuts.tolist()), "seed": 1}
    for name, history in (("reference", None), ("power_0.5", pw.History(old, 0, 0.5))):
        found = pw.fit(formula, now, history=history, **options).summary().loc["treatment"]
        mean, sd = known["log_hazard_ratio_mean_and_sd"][name]
        assert abs(found["mean"] - mean) < 0.005 + 4 * found.mcse_mean
        assert found.sd == pytest.approx(sd, abs=0.01)
