"""The checks of a model: their rates, and their widening against dense algebra."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from statsmodels.api import families

import priorwise as pw
from benchmarks import checks as cases
from priorwise.studies.checks import findings
from tests.inference.test_ancillary import OwnLevel
from tests.studies.checked import QUICK, SERIES, failed, fitted, made, words


def test_right_models_pass_in_every_family():
    quick = [study for name, study in cases.RIGHT.items() if "horseshoe" not in name]
    spoken = sum(cases.tally(study, 2, seed=at)["any"] for at, study in enumerate(quick))
    assert spoken <= stats.binom.ppf(0.9, 2 * len(quick), 0.05)


@pytest.mark.parametrize("name", cases.WRONG)
def test_each_misfit_is_found(name):
    check, study = cases.WRONG[name]
    assert check in failed(fitted(made(study)))


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.RIGHT)
def test_a_right_model_is_spoken_of_in_one_study_in_twenty_at_most(name):
    assert cases.tally(cases.RIGHT[name], 60, seed=1)["any"] <= stats.binom.ppf(0.9, 60, 0.05)


def test_the_widening_under_autocorrelation_is_that_of_the_true_covariance():
    ratios = []
    for seed in range(30):
        study = made(cases.correlated, seed, rows=200)
        matrix = np.column_stack([np.ones(200), study[1].x])
        errors, solver = linalg.toeplitz(0.8 ** np.arange(200)), np.linalg.pinv(matrix)
        square = np.trace(errors - matrix @ solver @ errors) / 198  # that sigma² will estimate
        wanted = np.sqrt(solver[1] @ errors @ solver[1] / (square * solver[1] @ solver[1]))
        ratios.append(findings(fitted(study).result)["autocorrelation"].widening["x"] / wanted)
    # It takes the larger of two estimates, so it may err a little on the wide side.
    error = 3 * stats.sem(ratios)
    assert 1 - error < np.mean(ratios) < 1.05 + error
    assert error < 0.1


def test_the_widening_of_counts_and_clusters_is_that_of_robust_standard_errors():
    formula, data, _ = study = made(cases.dispersed, rows=600, level=2, quadratic=True)
    model = smf.glm(formula, data, family=families.Poisson())
    robust = np.fmax(model.fit(cov_type="HC0").bse, model.fit(scale="X2").bse) / model.fit().bse
    found = findings(fitted(study).result)["dispersion"].widening
    np.testing.assert_allclose([found[name] for name in robust.index], robust, rtol=0.02)

    generator, store = np.random.default_rng(0), np.arange(2000) // 20
    x, slope, noise = generator.normal(size=(3, 2000))
    data = pd.DataFrame({"store": store, "x": x, "y": (1 + x) * slope[store] + noise})
    model = smf.ols("y ~ x", data)
    robust = model.fit(cov_type="cluster", cov_kwds={"groups": store}).bse / model.fit().bse
    fit = pw.fit("y ~ x", data.sample(frac=1, random_state=0), **QUICK)
    assert failed(fit)["clustering"] == "+ (1 | store)"
    assert findings(fit.result)["clustering"].widening["x"] == pytest.approx(robust.x, rel=0.02)


def test_a_key_is_widened_with_the_other_beliefs_in_place():
    """Beside z, only x's white part tells its slope. With z's slope known, its slow part does."""
    formula, data, _ = SERIES
    data = data.assign(z=data.x + 0.2 * np.random.default_rng(1).normal(size=300))
    belief = {"x": pw.Normal(0.3, 0.1)}
    alone, beside = (
        findings(pw.fit(f"{formula} + z", data, priors=priors, **QUICK).result)["autocorrelation"]
        for priors in (belief, belief | {"z": pw.Normal(0, 0.001)})
    )
    wanted = findings(fitted(SERIES).result)["autocorrelation"].widening["x"]
    assert alone.widening["x"] < 1.4 < 0.9 * wanted < beside.widening["x"] < 1.1 * wanted


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.floats(-1e6, 1e6), st.floats(-6, 6), st.floats(-6, 6))
def test_no_origin_or_unit_changes_a_finding(origin, of_x, of_y):
    formula, data, _ = SERIES
    data = data.assign(x=(data.x + origin) * 10**of_x, y=data.y * 10**of_y)
    found, wanted = (
        findings(fit.result)["autocorrelation"]
        for fit in (pw.fit(formula, data, **QUICK), fitted(SERIES))
    )
    assert found.statistic == pytest.approx(wanted.statistic, abs=0.01)
    assert found.widening["x"] == pytest.approx(wanted.widening["x"], rel=0.02)


def test_a_misfit_that_is_sure_but_small_does_not_speak():
    generator = np.random.default_rng(0)
    x = generator.normal(size=20_000)
    y = np.exp(0.05 * x) * cases.series(generator, (20_000,), 0.08)
    table = pw.fit("y ~ x", {"x": x, "y": y}, **QUICK).check()
    assert (table.p_value[["autocorrelation", "unequal variance"]] < 1e-4).all()
    assert table.passed.all()


def test_the_remedies_that_exist_mend_their_misfits():
    counts = made(cases.dispersed, rows=200, level=2, quadratic=True)
    assert failed(fitted(counts))["dispersion"] == 'family="negative_binomial"'
    assert not failed(fitted(counts, family="negative_binomial"))
    assert failed(fitted(made(cases.extra_zeros)))["zeros"] == 'family="zero_inflated_poisson"'
    coded = made(cases.miscoded, column="y", rows=100, wrong=3)
    assert failed(fitted(coded)) == {"outliers": 'family="lptn"'}
    rows = ", ".join(map(str, np.flatnonzero(coded[1].y < -99) + 1))
    assert f"In rows {rows} (counting from 1)" in words(fitted(coded))
    assert "at -99.99" in words(fitted(coded))
    assert not failed(fitted(coded, family="lptn"))
    remedy = failed(fitted(made(cases.spreading, term="")))["unequal variance"]
    assert not failed(fitted(made(cases.spreading, term=remedy)))
    assert failed(fitted(made(cases.drawn("gaussian", 50)), sigma=0.2)) == {
        "dispersion": "sigma=None"
    }


def test_a_family_with_no_distribution_function_is_checked_by_ranks():
    @dataclass(frozen=True)
    class Bare(pw.families.Poisson):
        cdf = pw.families.Family.cdf

    study = made(cases.drawn("poisson", 300, level=2))
    exact, ranked = fitted(study), fitted(study, family=Bare())
    assert np.corrcoef(exact.residuals(), ranked.residuals())[0, 1] > 0.97
    assert not failed(ranked)
    assert "dispersion" in failed(fitted(made(cases.dispersed, rows=99, level=2), family=Bare()))


def test_a_familys_own_coefficients_are_widened_as_an_intercept_is():
    class Levelled(OwnLevel):
        def ancillary_prior(self):
            return np.array([[1.0, -1.0]]), np.zeros(1)

        def cdf(self, value, eta, size, scale):
            return super().cdf(value, eta[..., 0, :] + eta[..., 1:, :].mean(-2), size, scale)

    _, data, options = made(cases.dispersed, rows=300, level=2, quadratic=True)
    data = data.assign(x=data.x + 5)
    own = pw.fit("y ~ 0 + x", data, family=Levelled(), **QUICK)
    found, wanted = (
        findings(fit.result)["dispersion"].widening
        for fit in (own, fitted(("y ~ x", data, options)))
    )
    assert found["x"] == pytest.approx(wanted["x"], rel=0.02)
    assert found["level[b]"] == pytest.approx(wanted["Intercept"], rel=0.02)


def test_residuals_are_those_of_least_squares_in_the_datas_own_places():
    data = SERIES[1].assign(x=SERIES[1].x.mask(lambda x: x.index == 5))
    with pytest.warns(pw.PriorwiseWarning):
        found = pw.fit("y ~ x", data, sigma=2, **QUICK).residuals()
    np.testing.assert_array_equal(found.index, np.delete(np.arange(300), 5))
    np.testing.assert_allclose(found, smf.ols("y ~ x", data).fit().resid / 2, atol=1e-9)


def test_counts_whose_zeros_all_come_last_are_no_series():
    counts = np.random.default_rng(0).poisson(0.7, 300)
    data = {"y": counts[np.argsort(counts == 0, stable=True)]}
    assert not failed(pw.fit("y ~ 1", data, family="poisson", **QUICK))
