"""Another tool's estimates: how they are read, and what a fit to them answers."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw
from priorwise.cli import main

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")

NAMES = ["dose", "arm[T.b]", "arm[T.c]", "const"]
VALUES = pd.Series([0.4, -0.2, 0.1, 3.0], NAMES)
ROOT = np.random.default_rng(0).normal(0, 0.05, (4, 8))
COVARIANCE = pd.DataFrame(ROOT @ ROOT.T, NAMES, NAMES)
SE = pd.Series(np.sqrt(np.diag(COVARIANCE)), NAMES)


def fit(priors=None, **options):
    return pw.from_estimates(VALUES, COVARIANCE, priors=priors, **{"seed": 1} | options)


@pytest.mark.parametrize("df", [None, 6])
def test_flat_priors_give_the_tools_intervals(df):
    found, law = fit(df=df).summary().loc[NAMES], stats.norm if df is None else stats.t(df)
    np.testing.assert_allclose(found["97.5%"], VALUES + law.ppf(0.975) * SE, rtol=1e-6)
    assert list(fit(df=df).draws) == ["const", *NAMES[:3]]


def test_normal_beliefs_on_a_coefficient_and_a_contrast_are_conjugate():
    found = fit({"dose": pw.Normal(0, 0.1), "arm[T.b] - arm[T.c]": pw.Normal(0.2, 0.2)}).summary()
    keys, precision = np.array([[10, 0, 0, 0], [0, 5, -5, 0]]), np.linalg.inv(COVARIANCE)
    covariance = np.linalg.inv(precision + keys.T @ keys)
    mean = covariance @ (precision @ VALUES + keys[1])
    np.testing.assert_allclose(
        found.loc[NAMES, ["mean", "sd"]].T, [mean, np.diag(covariance) ** 0.5]
    )


@pytest.mark.parametrize(
    "belief",
    [pw.LPTN(0.8, 0.05), pw.CTN(0.7, 0.05), pw.Student(0, 0.1), pw.RobustMixture(0.1, 0.03)],
)
@pytest.mark.parametrize("df", [None, 8])
def test_every_belief_and_a_bound_against_quadrature(belief, df):
    grid, law = np.linspace(0.2, 4, 40_001), stats.norm if df is None else stats.t(df)
    height = np.exp(belief.logpdf(grid)) * law.pdf((grid - 0.4) / SE["dose"])
    found = fit({"dose": belief}, df=df, bounds={"dose": (0.2, None)}).summary().loc["dose"]
    assert abs(found["mean"] - grid @ height / height.sum()) < 4.5 * found["mcse_mean"]
    assert abs(found["mean"] - 0.4) > 4.5 * found["mcse_mean"]


def test_labels_are_matched_and_never_taken_by_position():
    known, turned = fit().summary(), COVARIANCE.iloc[[2, 0, 3, 1], ::-1]
    for covariance in (turned, turned.to_dict(), COVARIANCE.to_numpy(), turned.reset_index()):
        found = pw.from_estimates(VALUES.to_dict(), covariance, seed=1)
        pd.testing.assert_frame_equal(found.summary(), known)
    part = pw.from_estimates(VALUES[:2], turned).summary()["sd"]
    apart = pw.from_estimates(VALUES[:2], se=SE[::-1]).summary()["sd"]
    np.testing.assert_allclose([part, apart], [SE[:2], SE[:2]])


def changed(row, column, value):
    matrix = COVARIANCE.copy()
    matrix.iloc[row, column] = value
    return matrix


@pytest.mark.parametrize(
    ("estimates", "options", "words"),
    [
        (VALUES, {}, "either the estimates' covariance"),
        (VALUES, {"covariance": COVARIANCE, "se": SE}, "holds those already"),
        (VALUES.to_numpy(), {"covariance": COVARIANCE}, "need names"),
        (VALUES.reset_index(drop=True), {"se": SE}, "need names"),
        ({}, {"se": []}, "need names"),
        (VALUES.set_axis([*"aabc"]), {"se": SE}, "named twice"),
        (VALUES.mask(VALUES < 0), {"se": SE}, r"'arm\[T.b\]' is nan"),
        ({"a": "high"}, {"se": 1}, "only numbers"),
        (VALUES, {"se": -SE}, "above 0"),
        (VALUES, {"se": [1, 2]}, "2 numbers for 4"),
        (VALUES, {"se": SE.rename(str.upper)}, "cannot be found"),
        (VALUES, {"covariance": SE}, "as se="),
        (VALUES, {"covariance": SE.to_numpy()}, "go in se="),
        (VALUES, {"covariance": COVARIANCE.iloc[:3, :3]}, "const cannot be found"),
        (VALUES, {"covariance": changed(0, 0, 0)}, "variance of 'dose' is 0"),
        (VALUES, {"covariance": changed(0, 1, np.nan)}, "not a finite number"),
        (VALUES, {"covariance": changed(0, 1, 0.01)}, "symmetric"),
        (VALUES, {"covariance": 2 * np.ones((4, 4)) - np.eye(4)}, "beyond ±1"),
        (VALUES, {"covariance": 1.5 * np.eye(4) - 0.5}, "not positive definite.*wrong entry"),
        (VALUES, {"covariance": ROOT[:, :3] @ ROOT[:, :3].T}, "than clusters"),
        (VALUES, {"se": SE, "df": 0.5}, "1 or more"),
        (VALUES, {"se": SE, "priors": {"dsoe": pw.LPTN(0, 1)}}, "dose"),
        (VALUES, {"se": SE, "priors": pw.Normal(0, 1, per_sigma=True)}, "no sigma"),
        (VALUES, {"se": SE, "priors": pw.GPrior()}, "sigma"),
        (VALUES, {"se": SE, "priors": pw.Ridge("cv")}, "needs rows"),
        (pd.DataFrame({"a": [1], "b": [2]}), {}, "columns term, estimate"),
    ],
)
def test_bad_input_is_refused_in_words(estimates, options, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        pw.from_estimates(estimates, **options)


def rows():
    generator = np.random.default_rng(1)
    x, g = generator.normal(size=200), np.arange(200) % 10
    y = x + generator.normal(size=200) + generator.normal(size=10)[g]
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "y": y,
            "hit": 1 * (y > 0),
            "kind": np.digitize(y, [-1, 1]),
            "time": np.exp(y / 3),
        }
    )


@pytest.mark.filterwarnings("ignore")
def test_statsmodels_results_keep_their_intervals():
    formulas, sm = map(pytest.importorskip, ["statsmodels.formula.api", "statsmodels.api"])
    data, quiet = rows(), {"disp": 0}
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": data.g}, "use_t": True}
    for result in (
        formulas.ols("y ~ x + C(kind)", data).fit(),
        formulas.ols("y ~ x", data).fit(**robust),
        sm.OLS(data.y.to_numpy(), sm.add_constant(data.x.to_numpy())).fit(),
        formulas.logit("hit ~ x", data).fit(**quiet),
        formulas.gee("hit ~ x", "g", data, family=sm.families.Binomial()).fit(),
        formulas.mixedlm("y ~ x", data, groups="g").fit(),
        formulas.mnlogit("kind ~ x", data).fit(**quiet),
        formulas.phreg("time ~ x", data).fit(),
    ):
        found = pw.from_estimates(result).summary()
        known = np.reshape(np.asarray(result.conf_int()), (-1, 2))[: len(found)]
        np.testing.assert_allclose(found[["2.5%", "97.5%"]], known, rtol=1e-5)
        assert "Group Var" not in found.index
    assert list(found.index) == ["x"]
    for model in (formulas.ols("y ~ x", data), formulas.ols("y ~ x", data).fit_regularized()):
        with pytest.raises(pw.PriorwiseError, match="has been fitted"):
            pw.from_estimates(model)


@pytest.mark.filterwarnings("ignore")
def test_lifelines_models_keep_their_intervals():
    lifelines = pytest.importorskip("lifelines")
    data = rows()[["x", "g", "time"]].assign(event=1)
    spans = data.assign(start=0, id=range(200))
    for model in (
        lifelines.CoxPHFitter().fit(data, "time", "event"),
        lifelines.CoxPHFitter().fit(data, "time", "event", cluster_col="g"),
        lifelines.CoxTimeVaryingFitter().fit(spans, "event", "start", "time", id_col="id"),
        lifelines.WeibullAFTFitter().fit(data, "time", "event"),
    ):
        found = pw.from_estimates(model).summary()
        np.testing.assert_allclose(found[["2.5%", "97.5%"]], model.confidence_intervals_, rtol=1e-5)
    assert "lambda_~x" in found.index
    with pytest.raises(pw.PriorwiseError, match="has been fitted"):
        pw.from_estimates(lifelines.CoxPHFitter())


@pytest.fixture(scope="module")
def usual():
    priors = {"dose": pw.LPTN(0.5, 0.2), "arm": pw.LPTN(0, 0.3), "const": pw.LPTN(9, 0.01)}
    return fit(priors, df=40, ratio="odds ratio", draws=500)


def test_verdicts_and_conclusions(usual):
    table = usual.conflicts().set_index("key")
    assert table["verdict"].tolist() == ["agrees"] * 3 + ["set aside"]
    assert table.loc["const", "without_mean"] == pytest.approx(3, abs=0.1)
    found = usual.conclusion("dose > 0.3")["probability"]
    assert found["without beliefs"] == pytest.approx(stats.t(40).cdf(0.1 / SE["dose"]))
    assert found["with beliefs"] == usual.probability("dose > 0.3")
    assert usual.as_prior("dose")["dose"].loc == pytest.approx(usual.draws["dose"].mean())


def test_a_tipping_point_is_that_of_the_conjugate_posterior():
    fitted, precision = fit({"dose": pw.Normal(0.3, 0.1)}), SE["dose"] ** -2
    known = (stats.norm.ppf(0.975) * np.sqrt(precision + 100) - 0.4 * precision) / 100
    assert fitted.tipping_point("dose", event="dose > 0") == pytest.approx(known, abs=2e-3)


@pytest.mark.parametrize("prior", [pw.Ridge(), pw.Horseshoe(), pw.Ridge("empirical_bayes")])
def test_shrinkage_spares_the_intercept(prior):
    found = pw.from_estimates(VALUES, se=SE, priors=prior, draws=300, seed=1).summary()["mean"]
    assert found["const"] == pytest.approx(3, abs=0.03)
    assert 0.1 < found["dose"] < 0.38


def test_it_is_saved_drawn_and_reported(usual, tmp_path):
    usual.save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    assert repr(loaded) == repr(usual) == repr(pickle.loads(pickle.dumps(usual)))
    assert set(loaded.to_arviz()["posterior"].data_vars) == set(NAMES)
    fit({"dose": pw.Normal(0, 1)}).report(tmp_path / "report.html", event="dose > 0")
    page = (tmp_path / "report.html").read_text()
    for text in (repr(usual), page, usual.to_dict()["notes"][0]):
        assert "normal approximation" in text
    assert "from_estimates(" in page
    assert list(usual.to_dict()["ratios"]) == NAMES[:3]


def test_what_needs_rows_is_refused(usual, tmp_path):
    frame = pd.DataFrame({"dose": [1]})
    for call in (
        usual.loo,
        usual.check,
        usual.residuals,
        usual.log_evidence,
        lambda: usual.predict(frame),
        lambda: usual.contrast(frame, frame),
        lambda: usual.prior_sample_size("dose"),
        lambda: usual.probability("mean(dose=1) > 0"),
        lambda: usual.plot("predictive"),
        lambda: usual.plot("residuals"),
        lambda: usual.save(tmp_path / "fit.pw", rows=True),
        lambda: pw.compare({"a": usual, "b": usual}),
    ):
        with pytest.raises(pw.PriorwiseError, match=r"from estimates|normal approximation"):
            call()


def test_the_command_reads_tables_as_r_writes_them(tmp_path, capsys):
    table, matrix = tmp_path / "estimates.csv", tmp_path / "covariance.csv"
    pd.DataFrame({"Estimate": VALUES, "Std. Error": SE, "t value": VALUES / SE}).to_csv(table)
    COVARIANCE[::-1].to_csv(matrix, sep=";", decimal=",")
    prior = ["--prior", "dose=Normal.from_interval(1.1, 1.5, on=log)", "--json"]
    belief = {"dose": pw.Normal.from_interval(1.1, 1.5, on="log")}
    for more, given in (
        ([], {"se": SE}),
        (["--covariance", str(matrix)], {"covariance": COVARIANCE}),
    ):
        assert main(["estimates", str(table), "--df", "9", *prior, *more]) == 0
        found = json.loads(capsys.readouterr().out)["summary"]
        known = pw.from_estimates(VALUES, df=9, priors=belief, **given).summary()["mean"]
        assert {name: row["mean"] for name, row in found.items()} == pytest.approx(known.to_dict())
