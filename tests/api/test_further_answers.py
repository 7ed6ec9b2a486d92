"""Keys, defaults, refusals and answers beside a formula for sigma; and for shares."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.cli import main
from priorwise.data.prepare import prepare
from priorwise.model.build import build_model

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

random = np.random.default_rng(0)
DATA = pd.DataFrame({"x": random.normal(size=120), "z": random.uniform(1, 3, 120)})
DATA = DATA.assign(arm=["a", "b"] * 60, site=np.arange(120) % 5)
DATA["y"] = 1 + 2 * DATA.x + np.where(DATA.arm == "a", 0.2, 0.8) * random.normal(size=120)
DATA["p"] = random.beta(8 * special.expit(DATA.x), 8 * special.expit(-DATA.x))
ARMS = "y ~ x + arm; sigma ~ arm"
LONE = DATA.assign(arm=["c", *DATA.arm[1:]])
TIED = DATA.assign(y=np.where(DATA.arm == "a", 3, DATA.y.round(1)))


def built(formula, data=DATA, **options):
    return build_model(prepare(formula, data), pw.families.Gaussian(), **options)


def test_keys_reach_a_further_formula_however_they_are_spelt():
    priors = {
        " sigma ~ `z` ": pw.Normal(0, 1),
        "sigma~z:arm": pw.Normal(0, 2),
        "sigma~Intercept + 2*sigma ~ z": pw.Normal(0, 3),
        "sd(sigma ~ site)": 0.3,
        "*": pw.Normal(0, 4),
    }
    model = built("y ~ x + (1 | site); sigma ~ arm * z + (1 | site)", priors=priors)
    given = {site.belief.scale: site for site in model.sites if not site.default}
    assert [given[scale].key for scale in (1, 2, 4)] == ["sigma~z", "sigma~arm[T.b]:z", "x"]
    assert list(given[3].weights) == [0, 0, 1, 0, 2, 0]
    assert [group.name for group in model.groups] == ["site", "sigma~site"]
    assert model.hyperparameters[model.groups[1].scale].prior == 0.3
    assert not any(site.weights[:2].any() for site in model.sites if site.default)


@pytest.mark.parametrize("right", ["arm + z", "0 + arm + z", "C(arm, contr.sum) + I(9 * z + 1e4)"])
@pytest.mark.parametrize("data", [DATA, LONE], ids=["even", "one row"])
def test_the_default_ignores_coding_origins_and_units(right, data):
    def precision(model):  # of the rows' log sigmas
        root = np.array([site.weights / site.belief.scale for site in model.sites])
        root = root[:, model.predictor_of == 1] @ np.linalg.pinv(model.rows.further[0].matrix)
        return root.T @ root

    known = precision(built("y ~ arm; sigma ~ z + arm", data))
    found = precision(built(f"I(1000 * y + 5) ~ arm; sigma ~ {right}", data))
    assert found == pytest.approx(known, abs=1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (ARMS, {"sigma": 1}, "sigma= has no meaning beside a formula"),
        (ARMS, {"priors": {"sigma": pw.HalfNormal(1)}}, "sigma has a formula"),
        (ARMS, {"priors": pw.NormalGamma(0, 1, 1, 1)}, "a single sigma"),
        (ARMS, {"priors": {"sigma~arm": pw.Normal(0, 1, per_sigma=True)}}, "only the main"),
        (ARMS, {"priors": {"sigma~arm": pw.GPrior()}}, "a further formula lacks"),
        (ARMS, {"priors": {("x", "sigma~arm"): pw.Ridge()}}, "several formulas"),
        (ARMS, {"priors": {"x + sigma~arm": pw.Normal(0, 1)}}, "sigma~arm is a term"),
        ("y ~ x; zero ~ z", {}, "no `zero`"),
        ("site ~ x; sigma ~ z", {"family": "poisson"}, "no `sigma`"),
        ("y ~ x; sigma ~ offset(1000 * z)", {}, r"offset\(log\(se\)\)"),
        ("I(2 * x + 0 * y) ~ x; sigma ~ z", {}, "fits every row exactly"),
        (ARMS, {"data": DATA[:3]}, "too few.*sigma~Intercept"),
        (ARMS, {"data": LONE, "priors": {"sigma~arm": pw.Flat()}}, r"one row.*arm\[T.c\]"),
        (ARMS, {"data": TIED, "priors": {"sigma~arm": pw.Flat()}}, "60 rows"),
        ("y ~ x; sigma ~ I(0 * z)", {"priors": {"sigma~I(0*z)": pw.Flat()}}, "zero in every row"),
        ("y ~ x", {"family": "beta"}, "strictly between 0 and 1"),
        ("p ~ x + offset(100 * z)", {"family": "beta"}, "lack its logarithm"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        pw.fit(formula, **{"data": DATA} | options)


@pytest.mark.parametrize("family", ["gaussian", "student", "laplace", "lptn"])
def test_a_tied_arm_gets_the_error_of_rounding(family):
    fit = pw.fit(ARMS, TIED, family=family, seed=1)
    assert np.exp(fit.draws["sigma~Intercept"]).mean() == pytest.approx(0.1 / 12**0.5, rel=0.1)
    assert "ties cannot draw a sigma below about 0.0289" in fit.to_dict()["family"]


def test_an_arm_of_one_row_gets_a_typical_sigma():
    fit = pw.fit(ARMS, LONE, seed=1)
    assert "default prior outweighs the data on 'sigma~arm[T.c]'" in repr(fit)
    log_sigma = fit.draws["sigma~Intercept"] + fit.draws["sigma~arm[T.c]"]
    assert abs(log_sigma.mean() - np.log(0.4)) < 0.3


@pytest.mark.parametrize(
    ("further", "plain"),
    [("1", {}), ("0 + offset(log(z))", {"sigma": 1, "var_weights": "w"})],
)
def test_a_formula_that_adds_nothing_gives_the_closed_form(further, plain):
    data, priors = DATA.assign(w=DATA.z**-2), pw.Normal(2, 1)
    known = pw.fit("y ~ x", data, priors=priors, seed=1, **plain)
    found = pw.fit(f"y ~ x; sigma ~ {further}", data, priors=priors, seed=1)
    for fit in (found, known):
        assert fit.log_evidence().value == pytest.approx(known.log_evidence().value, abs=0.02)
    per_row = data.w.mean() if plain else 1  # a variance weight counts as that many observations
    worth = found.prior_sample_size("x") * per_row
    assert worth == pytest.approx(known.prior_sample_size("x"), rel=0.02)
    assert found.loo().elpd == pytest.approx(known.loo().elpd, abs=0.3)
    wanted = known.predict(data[:5])
    assert np.allclose(found.predict(data[:5]).iloc[:, :6], wanted.iloc[:, :6], 0.03, 0.15)
    if not plain:
        assert pw.compare({0: known, 1: found})["log_bayes_factor"].min() > -0.02


def test_a_belief_is_worth_rows_of_its_own_arm():
    priors = {"arm": pw.Normal(0, 0.5), "sigma~arm[b]": pw.Normal(0, 0.1)}
    fit = pw.fit("y ~ 0 + arm; sigma ~ 0 + arm", DATA.assign(y=DATA.y - 2 * DATA.x), priors=priors)
    for key in ("arm[a]", "arm[b]"):
        variance = np.exp(2 * fit.draws[f"sigma~{key}"].mean())
        assert fit.prior_sample_size(key) == pytest.approx(variance / 0.25, rel=1e-3)
    assert fit.prior_sample_size("sigma~arm[b]") == pytest.approx(100 / 2, rel=1e-3)


def test_a_ratio_after_a_logarithm_is_of_means():
    data, sides = DATA.assign(y=np.exp(DATA.y)), ({"x": 0, "arm": arm} for arm in "ba")
    fit = pw.fit("log10(y) ~ x + arm; sigma ~ arm", data, seed=1)
    low, step, shift = (fit.draws[n] for n in ("sigma~Intercept", "sigma~arm[T.b]", "arm[T.b]"))
    variances = (np.log(10) * np.exp([low + step, low])) ** 2
    known = 10**shift * np.exp((variances[0] - variances[1]) / 2)
    assert fit.contrast(*sides, "ratio")["mean"].item() == pytest.approx(known.mean())
    with pytest.raises(pw.PriorwiseError, match="no ratio of means"):
        pw.fit("log(y) ~ x; sigma ~ z", data, family="student").contrast(data, data, "ratio")


def test_a_row_is_discounted_by_its_own_sigma():
    data = DATA.copy()
    data.loc[:1, "y"] = 1 + 2 * data.x[:2] + 1.6  # eight sigmas in one arm, and two in the other
    found = pw.fit(ARMS, data, family="lptn", seed=1).discounted().index
    assert 0 in found
    assert 1 not in found


def test_a_whole_fit_is_reported_saved_and_reused(tmp_path):
    formula, priors = "y ~ x; sigma ~ arm + s(z) + (1 | site)", {"sigma~arm": pw.LPTN(0, 0.05)}
    fit = pw.fit(formula, DATA, priors=priors, bounds={"sigma~s(z)[linear]": (0, None)}, seed=1)
    assert fit.conflicts()["verdict"].item() == "set aside"
    assert fit.probability("sigma ~ arm[T.b] > 0.5 and sigma~s(z)[linear] >= 0") > 0.99
    assert fit.sensitivity("sigma~arm", values=[1.0])["mean"].item() == pytest.approx(1, abs=0.1)
    new = DATA[:2].assign(site=[0, 99])
    fit.save(tmp_path / "fit.pw", rows=True)
    loaded = pw.load(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    assert (repr(loaded), loaded.loo().elpd) == (repr(fit), pytest.approx(fit.loo().elpd))
    for kind in ("coefficients", "effects", "predictive", "traces"):
        assert fit.plot(kind).axes
    replicates = fit.to_arviz()["posterior_predictive"]["y"].std(("chain", "draw")).to_numpy()
    assert replicates[1::2].mean() > 3 * replicates[::2].mean()
    narrow, wide = (fit.as_prior("sigma~Intercept", new_group=each) for each in (False, "site"))
    assert wide["sigma~Intercept"].scale > narrow["sigma~Intercept"].scale
    with pytest.warns(pw.PriorwiseWarning, match="leaves out sigma~Intercept"):
        carried = fit.as_prior()
    assert pw.fit(formula, DATA, priors=carried, seed=1).converged


def test_prior_draws_measure_a_belief_in_their_own_sigma():
    priors = {"Intercept": pw.Normal(0, 1), "x": pw.Normal(0, 1, per_sigma=True)}
    priors |= {"sigma~Intercept": pw.Normal(0, 1), "sigma~z": pw.Normal(0, 1)}
    found = pw.prior_predictive("y ~ x; sigma ~ z", DATA[["x", "z"]], priors=priors, seed=1)
    drawn = found.parameters
    sigma = np.exp(drawn["sigma~Intercept"] + drawn["sigma~z"] * DATA.z.mean())
    own = np.exp(drawn["sigma~Intercept"] + drawn["sigma~z"] * DATA.z[0])
    assert np.allclose(drawn["sigma"], sigma)
    for values in (drawn["x"] / sigma, (found.response[0] - found.mean[0]) / own):
        assert stats.kstest(values, "norm").pvalue > 0.001


def test_simulated_arms_have_their_own_sigma():
    truth = {"Intercept": [0], "arm[T.b]": 0.5, "sigma~Intercept": -9, "sigma~arm[T.b]": 9}
    options = {"priors": {"none": None}, "success": "arm[T.b] > 0", "studies": 60, "seed": 1}
    formula, design = "y ~ arm; sigma ~ arm", DATA[["arm"]][:32]
    found = pw.simulate(formula, design, truth=pd.DataFrame(truth), **options).iloc[0]
    power = stats.nct(15, 0.5 * 4).sf(stats.t(15).ppf(0.975))
    assert abs(found["success_rate"] - power) < 4 * found["mcse"]
    assert not found["failed"]
    with pytest.raises(pw.PriorwiseError, match="follows from its formula"):
        pw.simulate(formula, design, truth=pd.DataFrame(truth).assign(sigma=1), **options)


def test_observed_rows_inform_their_sites_sigma():
    design = pd.DataFrame({"site": [0, 1] * 40, "y": np.nan})
    design.loc[:39, "y"] = np.exp(-3) * random.normal(size=40)
    truth = pd.DataFrame({"Intercept": [0], "sigma~Intercept": 0, "sd(sigma~site)": 3})
    options = {"success": "sigma~Intercept < -2", "threshold": 0.5, "studies": 4, "seed": 1}
    options |= {"truth": truth, "priors": {"tight": {"sd(sigma~site)": 0.1}}}
    found = pw.simulate("y ~ 1; sigma ~ (1 | site)", design, **options)
    assert found["success_rate"].item() == 1


def test_a_new_share_stays_between_its_ends():
    fit = pw.fit("p ~ x", DATA, family="beta", priors={"x": pw.Normal(1, 0.2)}, seed=1)
    x = np.array([-4.0, -1, 0, 2, 3])
    table = fit.predict({"x": x})
    mean = special.expit(fit.draws["Intercept"].reshape(-1, 1) + fit.draws["x"].reshape(-1, 1) * x)
    precision = fit.draws["dispersion"].reshape(-1, 1) ** -2
    law = stats.beta(mean * precision, (1 - mean) * precision)
    for column, level in (("new_2.5%", 0.025), ("new_97.5%", 0.975)):
        assert law.cdf(table[column].to_numpy()).mean(0) == pytest.approx(level, abs=0.003)
    far = fit.predict({"x": [-1e3, -30, 30, 1e3]})[["new_2.5%", "new_97.5%"]].to_numpy()
    assert ((far > 0) & (far < 1)).all()
    alone = fit.conflicts()["without_sd"].item()
    assert fit.prior_sample_size("x") == pytest.approx(120 * (alone / 0.2) ** 2, rel=0.2)


def test_simulated_shares_get_the_answers_of_full_fits(monkeypatch):
    truth = pd.DataFrame({"Intercept": [-1], "x": 0.15, "dispersion": 0.4})
    options = {"truth": truth, "priors": {"none": None}, "success": "x > 0", "studies": 20}
    quick = pw.simulate("p ~ x", DATA[["x"]], family="beta", seed=1, **options)
    monkeypatch.setattr("priorwise.studies.simulation.fast.MOST_COLUMNS", 0)
    full = pw.simulate("p ~ x", DATA[["x"]], family="beta", seed=1, **options)
    assert quick["bias"].item() == pytest.approx(full["bias"].item(), abs=0.002)
    assert quick["success_rate"].item() == pytest.approx(full["success_rate"].item(), abs=0.06)


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [
        (ARMS, ["--prior", "sigma~arm=Normal(1, 0.001)"], "sigma~arm[T.b]"),
        ("p ~ x", ["--family", "beta", "--prior", "x=Normal(1, 0.001)"], "x"),
    ],
)
def test_the_command_line_takes_both(formula, options, name, tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    main(["fit", str(path), formula, *options, "--json"])
    found = json.loads(capsys.readouterr().out)["summary"][name]
    assert found["mean"] == pytest.approx(1, abs=0.01)
