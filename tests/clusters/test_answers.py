"""What a fit with cluster= reads, refuses and answers."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import priorwise as pw
from priorwise.cli import main
from priorwise.model.predictors import linear_predictor
from tests.clusters.test_sandwich import fit, panel

pytestmark = pytest.mark.filterwarnings("error::priorwise.PriorwiseWarning")


@pytest.fixture(scope="module")
def usual():
    return fit("y ~ x + t", panel(30, 20), priors={"t": pw.LPTN(0, 0.3)})


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {"cluster": "t"}, "has 2 clusters .* at least 5"),
        ("y ~ x", {"cluster": "site"}, "no column `site`"),
        ("y ~ x", {"cluster": ["g", "t"]}, "one column's name"),
        ("y ~ x + (1 | g)", {}, "cannot go with a group term"),
        ("y ~ x + ar(week | g)", {}, "cannot go with ar"),
        ("y ~ x + z", {"priors": pw.Ridge("cv")}, "empirical_bayes"),
        ("y ~ x", {"freq_weights": "early"}, "has 4 clusters"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        fit(
            formula, panel().assign(week=range(120), early=lambda data: 1 * (data.g < 4)), **options
        )


@pytest.mark.parametrize("blank", [None, "", "  ", np.nan])
def test_a_blank_label_is_missing(blank):
    data = panel()
    gapped = data.assign(g=data.g.astype(str).astype(object).mask(data.index % 9 == 0, blank))
    with pytest.warns(pw.PriorwiseWarning, match=r"Dropped 14 of 120 rows .*\(g: 14\)"):
        found = fit("y ~ x", gapped)
    pd.testing.assert_frame_equal(found.summary(), fit("y ~ x", data[data.index % 9 > 0]).summary())
    with pytest.raises(pw.PriorwiseError, match="Row 1 of `g` is missing"):
        fit("y ~ x", gapped, missing="raise")


def test_a_file_that_would_stream_gives_its_frames_answer(tmp_path, monkeypatch, capsys):
    from priorwise.data.opening import open_source

    data, path = panel().assign(g=lambda data: data.g.map("{:03}a".format)), tmp_path / "rows.csv"
    data.sample(frac=1, random_state=1).to_csv(path, index=False, sep=";", decimal=",")
    monkeypatch.setattr(type(open_source(path)), "is_large", lambda *_: True)
    assert main(["fit", str(path), "y ~ x", "--cluster", "g", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["summary"]["x"]["sd"] == pytest.approx(fit("y ~ x", data).summary()["sd"]["x"])
    assert (record["approximation"]["clusters"], record["approximation"]["df"]) == (12, 11)


def test_it_says_that_it_approximates(usual, tmp_path):
    fit("y ~ t", panel(30, 20)).report(tmp_path / "report.html", event="t > 0")
    page = (tmp_path / "report.html").read_text()
    for text in (repr(usual), page, usual.to_dict()["notes"][0]):
        assert "normal approximation with the cluster-robust covariance of 30 clusters" in text
    assert "cluster=" in page
    assert "log_likelihood" not in usual.to_arviz()
    for method in (usual.log_evidence, usual.shrinkage):
        with pytest.raises(pw.PriorwiseError, match="normal approximation"):
            method()


def test_checks_speak_only_of_what_clusters_do_not_mend():
    data = panel(30, 20)
    data = data.assign(count=data["count"] * 4 * (data.z > 0), y=data.y * np.exp(data.t))
    belief = {"t": pw.LPTN(9, 0.1)}
    for formula, family in (("y ~ x + t", "gaussian"), ("count ~ x + t", "poisson")):
        assert not fit(formula, data, family=family, cluster=None).check()["passed"].all()
        fitted = fit(formula, data, family=family, priors=belief)
        assert fitted.check()["passed"].all()
        assert fitted.conflicts()["verdict"].item() == "set aside"
    coded = fit("y ~ x + t", data.assign(y=data.y.mask(data.index == 7, -99.99)), priors=belief)
    assert coded.check().query("~passed")["widening"].to_dict() == {"outliers": 1}


def test_prediction_has_the_coefficients_width(usual):
    plain = fit("y ~ x + t", panel(30, 20), cluster=None)
    rows = pd.DataFrame({"x": [0, 0], "t": [0, 1]})
    for fitted in (usual, fit("y ~ x + t", panel(30, 20))):
        found, known = fitted.predict(rows), plain.predict(rows)
        assert found["mean_sd"][0] == pytest.approx(fitted.summary()["sd"]["Intercept"], rel=0.01)
        assert (found["mean_sd"] > 2 * known["mean_sd"]).all()
        widths = [each["new_97.5%"] - each["new_2.5%"] for each in (found, known)]
        np.testing.assert_allclose(*widths, rtol=0.06)


def test_a_belief_at_a_setting_is_that_on_its_combination():
    data, belief = panel(30, 20).assign(z=0.5), pw.Normal(1, 0.1)
    found = fit("y ~ t + offset(z)", data, priors={"at(t=1)": belief})
    known = fit("y ~ t + offset(z)", data, priors={"Intercept + t": belief.replace(loc=0.5)})
    pd.testing.assert_series_equal(found.summary()["mean"], known.summary()["mean"])
    assert found.conflicts()["p_value"].item() == pytest.approx(known.conflicts()["p_value"].item())


def test_a_belief_is_worth_more_rows_when_they_are_clustered(usual):
    alone = usual.conflicts()["without_sd"].item()
    assert usual.prior_sample_size("t") == pytest.approx(600 * (alone / 0.3) ** 2, rel=0.25)


@pytest.mark.parametrize("belief", [pw.Normal(0, 0.3), pw.Student(0, 0.3)])
def test_sensitivity_is_that_of_refits(belief):
    data = panel(30, 20)
    curve = fit("y ~ x + t", data, priors={"t": belief}).sensitivity("t", values=[-0.5, 0.8])
    for _, row in curve.iterrows():
        known = fit("y ~ x + t", data, priors={"t": belief.replace(loc=row["value"])}).summary()
        assert row["mean"] == pytest.approx(known["mean"]["t"], abs=0.15 * row["sd"])


@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_leave_one_out_is_by_cluster(left, family):
    data, wanted = panel(20), []
    fitted = fit(f"{left} ~ x", data, family=family, draws=1000)
    model = fitted.result.model
    for label in range(20):
        drawn = fit(f"{left} ~ x", data[data.g != label], family=family).result.posterior
        rows = model.rows.take(np.flatnonzero(data.g == label))
        eta = linear_predictor(model, rows, np.concatenate(drawn.coefficients))
        scale = drawn.hyperparameters[..., 0].ravel()
        each = model.family.log_likelihood(eta, rows.response, rows.size, scale)
        wanted.append(np.sum(special.logsumexp(each, axis=0) - np.log(len(each))))
    found = fitted.loo()
    assert found.pointwise.index.tolist() == list(map(str, range(20)))
    assert found.elpd == pytest.approx(sum(wanted), abs=0.2 * found.p_loo)
    other = fit(f"{left} ~ 1", data, family=family, cluster=None)
    assert pw.compare({"x": fitted, "none": other}, refit=20).loc["x", "elpd"] == found.elpd


def test_fixed_effects_cannot_be_left_out():
    with pytest.raises(pw.PriorwiseError, match="coefficient of its own"):
        fit("y ~ x + C(g)", panel()).loo()
    lone = fit("y ~ x + I(g == 3)", panel())
    with pytest.warns(pw.PriorwiseWarning, match="whose g is 3"):
        assert lone.loo().unreliable == ("3",)


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("I(count * t)", "poisson")])
def test_saving(rows, left, family, tmp_path):
    data = panel().assign(g=lambda data: data.g.map("secret {}".format))
    fitted = fit(f"{left} ~ x + t", data, family=family, priors={"x": pw.Normal(0, 1)})
    fitted.save(tmp_path / "fit.pw", rows=rows)
    loaded = pw.load(tmp_path / "fit.pw")
    assert repr(loaded) == repr(fitted)
    pd.testing.assert_frame_equal(loaded.predict(data[:3]), fitted.predict(data[:3]))
    assert (loaded.result.prepared.clusters is not None) == rows
    if family == "gaussian":
        pd.testing.assert_frame_equal(loaded.conclusion("x > 0.4"), fitted.conclusion("x > 0.4"))


def test_a_simulated_trial_of_clusters_holds_its_level():
    truth = pd.DataFrame({"Intercept": [0], "t": [0], "sigma": [1], "sd(g)": [2]})
    options = {"truth": truth, "priors": {"none": None}, "success": "t > 0", "seed": 1}
    found = pw.simulate("y ~ t", panel(10)[["g", "t"]], cluster="g", studies=100, **options).iloc[0]
    assert found["failed"] == 0
    assert found["coverage"] > 0.88
    assert found["bias_mcse"] == pytest.approx(np.sqrt(0.4 * (4 + 0.1) / 100), rel=0.25)
