"""What a fit with correlated effects answers, against their covariance written out."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw
from priorwise.cli import main
from tests.inference.test_correlated import grouped

FORMULA, COR = "y ~ x + (x | g)", "cor(Intercept, x | g)"
DATA = grouped(10, 5, 5, shift=3)
KNOWN = {"sd(g)": 2.0, "sd(x | g)": 0.6, "cor(g)": -0.9}
COVARIANCE = np.array([[4, -1.08], [-1.08, 0.36]])


@pytest.fixture(scope="module")
def fit():
    return pw.fit(FORMULA, DATA, priors={"x": pw.LPTN(0.5, 0.3)}, seed=1)


def covariance_of(draws):
    first, second, r = (np.ravel(draws[name]) for name in ("sd(g)", "sd(x | g)", COR))
    both = np.mean(r * first * second)
    return np.array([[np.mean(first**2), both], [both, np.mean(second**2)]])


def test_the_printout_names_the_terms_as_written(fit):
    assert list(fit.summary().index) == ["Intercept", "x", "sigma", "sd(g)", "sd(x | g)", COR]
    assert COR in str(fit)
    assert fit.probability(f"{COR} > 0.2") == pytest.approx(np.mean(fit.draws[COR] > 0.2))
    assert len(fit.conflicts()) == 1


def test_answers_do_not_depend_on_origin_or_units(fit):
    moved = DATA.assign(x=100 * DATA.x + 2000)
    other = pw.fit(FORMULA, moved, priors={"x": pw.LPTN(0.005, 0.003)}, seed=2)
    back = np.array([[1, 2000], [0, 100]])
    assert back @ covariance_of(other.draws) @ back.T == pytest.approx(
        covariance_of(fit.draws), 0.2
    )
    assert other.predict(moved)["mean"].to_numpy() == pytest.approx(
        fit.predict(DATA)["mean"], abs=0.05
    )


def test_a_new_group_draws_correlated_effects():
    known = pw.fit(FORMULA, DATA, priors=KNOWN, sigma=1, draws=2000, seed=1)
    at = np.array([[1, 0.0], [1, 3.0], [1, 8.0]])
    own = np.cov([known.draws[name].ravel() for name in ("Intercept", "x")])
    sd = np.sqrt(np.diag(at @ (own + COVARIANCE) @ at.T))
    new = pd.DataFrame({"x": at[:, 1], "g": "new"})
    assert known.predict(new)["mean_sd"].to_numpy() == pytest.approx(sd, 0.04)
    change = known.contrast(new[1:2], new[:1])
    assert change["sd"].item() == pytest.approx(3 * np.sqrt(own[1, 1] + 0.36), 0.04)
    beliefs = known.as_prior(new_group="g", tails="normal")
    wanted = own + COVARIANCE
    scales = [belief.scale**2 for belief in beliefs.values()]
    assert scales == pytest.approx([wanted[1, 1], np.linalg.det(wanted) / wanted[1, 1]], 0.01)


def test_evidence_and_leave_one_out_agree_with_dense_algebra():
    priors = {"Intercept": pw.Normal(0, 2), "x": pw.Normal(0, 1)} | KNOWN | {"cor(g)": pw.LKJ(1)}
    fit = pw.fit(FORMULA, DATA, priors=priors, sigma=1, seed=1)
    matrix, same = np.column_stack([np.ones(50), DATA.x]), np.equal.outer(*[DATA.g.to_numpy()] * 2)

    def log_evidence(rows):
        def given(r):
            effects = matrix @ [[4, 1.2 * r], [1.2 * r, 0.36]] @ matrix.T
            total = np.eye(50) + same * effects + matrix * [4, 1] @ matrix.T
            lower = np.linalg.cholesky(total[rows][:, rows])
            z = np.linalg.solve(lower, DATA.y[rows])
            return stats.norm.pdf(z).prod() / np.diag(lower).prod()

        nodes, weights = np.polynomial.legendre.leggauss(24)
        return np.log(weights @ [given(r) for r in nodes] / 2)

    whole = log_evidence(np.ones(50, bool))
    assert fit.log_evidence().value == pytest.approx(whole, abs=0.1)
    left_out = sum(whole - log_evidence(np.arange(50) != row) for row in range(50))
    assert fit.loo().elpd == pytest.approx(left_out, abs=0.8)
    assert "rests on that origin" in " ".join(str(fit).split())


def test_prior_draws_have_the_stated_law():
    priors = {"*": pw.Normal(0, 1), "Intercept": pw.Normal(0, 1)} | KNOWN
    drawn = pw.prior_predictive(
        FORMULA, DATA, priors=priors, sigma=1, draws=4000, seed=1
    ).parameters
    assert np.cov(drawn["g[3]"], drawn["x | g[3]"]) == pytest.approx(COVARIANCE, 0.1)
    priors["cor(g)"] = pw.LKJ(3)
    drawn = pw.prior_predictive("y ~ x + (x + eta | g)", DATA, priors=priors, sigma=1, seed=1)
    for name in (COR, "cor(x, eta | g)"):
        assert stats.kstest(drawn.parameters[name], stats.beta(3.5, 3.5, -1, 2).cdf).pvalue > 0.001


def test_simulation_takes_the_correlation_as_written():
    truth = {"Intercept": 0, "x": 0, "sigma": 0.1, "sd(g)": 3, "sd(x | g)": 1, COR: -0.98}
    design = grouped(30, 4, 0, shift=3)[["g", "x"]]
    options = {"success": f"{COR} < -0.9", "priors": {"default": None}, "seed": 1}
    found = pw.simulate(FORMULA, design, truth=truth, studies=3, **options)
    assert found["success_rate"].item() == 1
    with pytest.raises(pw.PriorwiseError, match="positive definite"):
        pw.simulate(FORMULA, design, truth=truth | {COR: 1.2}, studies=3, **options)
    design["y"] = np.where(np.arange(120) < 30, 0.0, np.nan)
    assert (
        pw.simulate(FORMULA, design, truth=truth, studies=2, **options)["success_rate"].item() == 1
    )


def test_saving_arviz_sensitivity_and_the_report(fit, tmp_path):
    fit.save(tmp_path / "fit.pw")
    loaded, new = pw.load(tmp_path / "fit.pw"), pd.DataFrame({"x": [0, 1], "g": [1, 99]})
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    assert fit.to_arviz().posterior[COR].to_numpy() == pytest.approx(fit.draws[COR])
    assert fit.sensitivity("x", "loc", values=[0.0, 1.0])["mean"].is_monotonic_increasing
    assert fit.prior_sample_size("x") > 0
    fit.report(tmp_path / "fit.html")
    assert COR in (tmp_path / "fit.html").read_text()


def test_the_command_line(tmp_path, capsys):
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    given = ["--prior", "cor(g)=LKJ(4)", "--prior", "sd(x | g)=0.5", "--draws", "200", "--json"]
    assert not main(["fit", str(tmp_path / "rows.csv"), FORMULA, *given])
    text = json.dumps(json.loads(capsys.readouterr().out))
    assert COR in text
    assert "LKJ(4)" in text
