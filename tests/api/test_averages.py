"""`at(...)` and `mean(...)`, against matrices written out by hand and against exact sums."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.cli import main
from priorwise.results.quantities import reader_of

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "arm": np.resize(["new", "old", "placebo"], 60),
        "x": RANDOM.uniform(1, 3, 60),
        "z": RANDOM.uniform(1, 2, 60),
        "w": RANDOM.integers(1, 4, 60),
        "n": RANDOM.integers(5, 30, 60),
        "site": RANDOM.choice(list("abcd"), 60),
    }
)
DATA["y"] = DATA.x + DATA.z + (DATA.arm == "new") + RANDOM.normal(size=60)
DATA["r"] = RANDOM.binomial(DATA.n, special.expit(DATA.x - 2 + 0.2 * (DATA.arm == "new")))
COUNTS = {"family": "binomial", "trials": "n", "draws": 300, "seed": 1}


def values(fit, text):
    return reader_of(fit.result).quantity(text).margin(fit.draws)


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("at()", {}),
        ("at(arm='placebo')", {"arm": "placebo"}),
        ('at( x = 1.2*x, `arm`="old")', {"arm": "old", "x": 1.2 * DATA.x}),
        ("at(x=z, z=x)", {"x": DATA.z, "z": DATA.x}),
        ("mean(z=mean(z))", {"z": np.average(DATA.z, weights=DATA.w)}),
    ],
)
def test_every_term_and_offset_is_worked_out_again(text, changes):
    fit = pw.fit("y ~ arm*x + bs(z, df=4) + log(x):z + offset(z^2)", DATA, freq_weights="w")
    rows = fit.result.design.encode(DATA.assign(**changes)).rows
    eta = fit.result.posterior.coefficients @ rows.matrix.T + rows.offset
    assert np.allclose(values(fit, text), np.average(eta, axis=-1, weights=DATA.w))


@pytest.mark.parametrize("belief", [pw.Normal(7, 0.2), pw.LPTN(5.5, 0.2)])
def test_a_belief_is_the_combination_written_out_less_the_offsets(belief):
    formula, shift = "y ~ arm + x + offset(z)", DATA.z.mean()
    key = f"Intercept + arm[T.old] + {float(DATA.x.mean())!r}*x"
    other = {"x": pw.Normal(1, 1)}
    ours = pw.fit(formula, DATA, priors={"at(arm='old')": belief} | other, seed=1)
    moved = belief.replace(loc=belief.loc - shift)
    theirs = pw.fit(formula, DATA, priors={key: moved} | other, seed=1)
    assert np.allclose(ours.summary()["mean"], theirs.summary()["mean"], atol=0.03)
    found, wanted = ours.conflicts().iloc[0], theirs.conflicts().iloc[0]
    assert (found.key, found.verdict) == ("at(arm='old')", wanted.verdict)
    assert found.without_mean == pytest.approx(wanted.without_mean + shift, abs=0.02)
    for name in ("p_value", "kept", "pull"):
        assert found[name] == pytest.approx(wanted[name], rel=0.15)
    curve = ours.sensitivity("at(x=x, arm='old')", values=[5.0]).iloc[0]
    plain = theirs.sensitivity(key, values=[5.0 - shift]).iloc[0]
    assert curve["mean"] == pytest.approx(plain["mean"] + shift, abs=0.03)


def test_the_reference_level_does_not_matter_nor_do_the_defaults_follow_it():
    from priorwise.model.factors import factors_of

    def log_prior(fit, eta):
        beta = np.linalg.lstsq(fit.result.model.rows.matrix, eta)[0]
        factors = factors_of(fit.result.model)
        return sum(f.shape.log_density((f.weights @ beta - f.loc) / f.width) for f in factors)

    priors = {"at(arm='placebo')": pw.Normal(0.3, 0.1)}
    sides = ("arm + x", "C(arm, Treatment('placebo')) + x", "0 + arm + x")
    fits = [pw.fit(f"r ~ {side}", DATA, priors=priors, **COUNTS) for side in sides]
    etas = fits[0].result.model.rows.matrix @ RANDOM.normal(size=(4, 3))
    first, *others = (np.diff(log_prior(fit, etas)) for fit in fits)
    assert np.allclose(others, first)
    assert "at(arm='placebo') for" not in str(fits[0])


def test_a_key_that_is_one_coefficient_is_another_source_on_it():
    priors = {"at(arm='new')": pw.Normal(4, 1), "Intercept": pw.Normal(5, 1)}
    assert set(pw.fit("y ~ arm", DATA, priors=priors).conflicts().key) == {"Intercept"}


def test_a_margin_is_the_average_contrast_with_groups_and_trials():
    fit = pw.fit("r ~ arm*x + (1 | site)", DATA, freq_weights="w", **COUNTS)
    wanted = fit.contrast(DATA.assign(arm="new"), DATA.assign(arm="old"), average=True).iloc[0]
    margin = "mean(arm='new') - mean(arm='old')"
    assert values(fit, margin).mean() == pytest.approx(wanted["mean"])
    assert fit.probability(f"{margin} > 0") == wanted["probability_greater"]
    x = np.average(DATA.x, weights=DATA.n * DATA.w)
    assert np.allclose(values(fit, "at(arm='new')"), fit.draws["Intercept"] + x * fit.draws["x"])


def test_a_further_formula_has_its_own_predictor():
    fit = pw.fit("y ~ x; sigma ~ arm", DATA, draws=200, seed=1)
    wanted = fit.draws["sigma~Intercept"] + fit.draws["sigma~arm[T.old]"]
    assert np.allclose(values(fit, "sigma~at(arm='old')"), wanted)
    assert np.allclose(values(fit, "mean(arm='old')"), values(fit, "at()"))


def test_curves_tipping_points_and_reports_take_a_margin(tmp_path):
    key, margin = "at(arm='old')", "mean(arm='new') - mean(arm='old')"
    fit = pw.fit("r ~ arm", DATA, priors={key: pw.Normal(0, 0.05)}, **COUNTS)
    event = f"{margin} > -0.02"
    curve = fit.sensitivity(key, values=[-0.3, 0.3], event=event, parameters=margin)
    assert 0.08 < -np.diff(curve["mean"])[0] < 0.15
    tip = fit.tipping_point(key, event=event, threshold=0.5).value
    again = pw.fit("r ~ arm", DATA, priors={key: pw.Normal(tip, 0.05)}, **COUNTS)
    assert again.conclusion(event).probability.iloc[0] == pytest.approx(0.5, abs=0.07)


def test_a_simulated_margin_matches_the_exact_sum():
    design = pd.DataFrame({"arm": ["new", "old"], "n": 40})
    truth = {"arm[new]": [0.0], "arm[old]": [0.2]}
    found = pw.simulate(
        "r ~ 0 + arm", design, family="binomial", trials="n", truth=truth, studies=2000, seed=1,
        priors={"weak": {"arm": pw.Normal(0, 2)}}, threshold=0.8,
        success="mean(arm='new') - mean(arm='old') > -0.2",
    ).iloc[0]  # fmt: skip
    eta, r = np.linspace(-5, 5, 801), np.arange(41)
    p = special.expit(eta)
    mass = stats.binom.pmf(r[:, None], 40, p) * stats.norm.pdf(eta, 0, 2)
    mass /= mass.sum(axis=1, keepdims=True)
    new, old = (stats.binom.pmf(r, 40, special.expit(at)) for at in (0, 0.2))
    rate = new @ (mass @ (p[:, None] - p > -0.2) @ mass.T > 0.8) @ old
    assert abs(found.success_rate - rate) < 4 * found.mcse
    bias = (new - old) @ mass @ p - (0.5 - special.expit(0.2))
    assert abs(found.bias - bias) < 4 * found.bias_mcse


def test_each_simulated_study_has_its_own_true_mean_over_its_groups():
    truth = {"Intercept": [0], "sigma": [0.01], "sd(site)": [5]}
    found = pw.simulate(
        "y ~ 1 + (1 | site)", DATA, truth=truth, success="mean() > 0", studies=3, seed=1,
        priors={"known": {"sd(site)": 5}}, sigma=0.01,
    )  # fmt: skip
    assert abs(found.bias[0]) < 0.01


def test_a_saved_or_streamed_fit_answers_from_its_means_or_refuses(tmp_path):
    import dask.dataframe as dd

    formula = "y ~ arm*z + x + log(n)"
    fit = pw.fit(formula, DATA, freq_weights="w")
    fit.save(tmp_path / "bare.pw")
    fit.save(tmp_path / "rows.pw", rows=True)
    streamed = pw.fit(formula, dd.from_pandas(DATA, npartitions=2), freq_weights="w")
    easy, hard = "mean(arm='old', x=1.2*x, n=9) > 4", "at(n=2*n, arm='old') > 4"
    for other in (pw.load(tmp_path / "bare.pw"), streamed):
        assert other.probability(easy) == pytest.approx(fit.probability(easy))
        for event in (hard, "at(x=x^2) > 4", "at(z=2*z) > 4"):
            with pytest.raises(pw.PriorwiseError, match="needs the fitted rows"):
                other.probability(event)
    assert pw.load(tmp_path / "rows.pw").probability(hard) == pytest.approx(fit.probability(hard))


def test_a_later_change_to_the_frame_does_not_reach_the_fit():
    data = DATA.copy()
    fit = pw.fit("y ~ log(x)", data)
    before = fit.probability("at(x=x + 1) > 4.5")
    data.loc[:, "x"] = 9.0
    assert fit.probability("at(x=x + 1) > 4.5") == before


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("at(amr='new')", "no column `amr`. Did you mean 'arm'"),
        ("at(arm='plcebo')", "no level 'plcebo'. Did you mean 'placebo'"),
        ("at(arm=new)", "use quotes, as in arm='new'"),
        ("at(site='e')", "no level 'e'"),
        ("at(x='high')", "where a number is needed"),
        ("at(x=0)", "not a finite number"),
        ("at(n=5)", "group effects count as zero"),
        ("at(3)", "Name each column"),
        ("at(x=1, x=2)", "one value"),
        ("at(x=__import__('os'))", "is not one of the functions"),
        ("mean(arm='new')", "write at"),
        ("at(x=2) - at(x=2.0)", "holds no coefficient"),
        ("at(x=2) + 1", "constant term"),
    ],
)
def test_a_wrong_key_is_refused_in_words(key, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit("y ~ arm + log(x) + I(site == 'a') + (1 | n)", DATA, priors={key: pw.Normal(0, 1)})


def test_the_command_line_takes_both(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "trial.csv", index=False)
    key, event = "at(arm='old', x=2) - at(arm='new', x=2)", "mean(arm='new') - mean(arm='old') > 1"
    main(
        [
            "fit",
            str(path),
            "y ~ arm + x",
            "--prior",
            f"{key}=Normal(0, 1)",
            "--conclusion",
            event,
            "--json",
        ]
    )
    found = json.loads(capsys.readouterr().out)
    plain = pw.fit("y ~ arm + x", DATA, priors={"arm[T.old]": pw.Normal(0, 1)})
    assert found["conclusion"]["probability"] == pytest.approx(plain.probability("arm[T.old] < -1"))
