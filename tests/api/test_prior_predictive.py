"""Draws from the prior, against laws that are known in closed form or by quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw

DATA = pd.DataFrame(
    {"a": [0.0, 1, 2, 5], "b": [1.0, 0, 3, 1], "g": list("uuvv")}, index=[7, 8, 9, 3]
)
UNIT = pw.Normal(0, 1)


def draw(priors, formula="y ~ 0 + a + b", data=DATA, **options):
    options = {"sigma": 1, "draws": 20_000, "seed": 1, **options}
    return pw.prior_predictive(formula, data, priors=priors, **options)


def assert_follows(values, cdf):
    assert stats.kstest(values, cdf).pvalue > 1e-3
    assert stats.kstest(values + 0.05 * stats.iqr(values), cdf).pvalue < 1e-3


@pytest.mark.parametrize("kind", [pw.Normal, pw.Student, pw.LPTN, pw.RobustMixture])
def test_a_belief_is_drawn_from_its_own_law(kind):
    found = draw(kind(2, 3, per_sigma=True), sigma=pw.HalfCauchy(5)).parameters
    assert_follows((found["a"] - 2) / found["sigma"], kind(0, 3).cdf)
    assert_follows(found["sigma"], stats.halfcauchy(0, 5).cdf)


def test_responses_follow_the_family_and_keep_the_rows_labels():
    found = draw(UNIT, "log(y) ~ 0 + a + offset(b)", DATA.assign(w=4), sigma=6, var_weights="w")
    assert_follows(found.response[9], stats.norm(3, np.hypot(2, 3)).cdf)
    assert found.summary().loc[3, "mean_high"] == pytest.approx(1 + 5 * 1.96, abs=0.3)
    assert "mean_median" in repr(found)
    counts = draw(UNIT, data=DATA.assign(n=10), family="binomial", trials="n", sigma=None)
    assert counts.response[7].mean() == pytest.approx(5, abs=0.1)
    assert set(counts.response[7]) == set(range(11))


def test_rival_sources_multiply():
    sources, grid = [pw.LPTN(0, 0.01), pw.LPTN(5, 0.03)], np.linspace(-20, 25, 400_001)
    mass = np.exp(sum(source.logpdf(grid) for source in sources)).cumsum()
    found = draw({"a": sources, "b": [pw.Normal(0, 1), pw.Normal(100, 1)]}).parameters
    assert stats.kstest(found["a"], lambda x: np.interp(x, grid, mass / mass[-1])).pvalue > 1e-3
    assert_follows(found["b"], stats.norm(50, np.sqrt(0.5)).cdf)


def test_overlapping_beliefs_multiply():
    found = draw({"*": UNIT, "a - b": pw.Normal(3, 1)}).parameters
    assert_follows(found["a"] - found["b"], stats.norm(2, np.sqrt(2 / 3)).cdf)
    assert_follows(found["a"] + found["b"], stats.norm(0, np.sqrt(2)).cdf)


def test_overlapping_beliefs_inform_the_sigma_that_they_are_measured_in():
    sources = [pw.Normal(0, 1, per_sigma=True), pw.Normal(2, 1, per_sigma=True)]
    found = draw({"a": sources, "b": UNIT}, sigma=pw.InverseGamma(3, 2)).parameters
    assert_follows(found["sigma"] ** 2, stats.invgamma(3.5, scale=3).cdf)


def test_bounds_truncate_however_far_out_they_are():
    found = draw({"a": UNIT}, bounds={"a": (30, None), "b": (-1, 3)}).parameters
    assert_follows(found["a"], stats.truncnorm(30, np.inf).cdf)
    assert_follows(found["b"], stats.uniform(-1, 4).cdf)
    found = draw(pw.Ridge(), bounds={"a": (0, None)}).parameters
    assert_follows(found["a"] * DATA["a"].std() * np.sqrt(found["penalty"]), stats.halfnorm.cdf)


def test_blocks_are_drawn_under_their_learned_scales():
    found = draw(pw.ZellnerSiow(), sigma=2).parameters
    assert_follows(found["g"], stats.invgamma(0.5, scale=2).cdf)
    fitted = found[["a", "b"]].to_numpy() @ DATA[["a", "b"]].to_numpy().T
    assert_follows(np.square(fitted).sum(axis=1) / found["g"] / 4, stats.chi2(2).cdf)
    found = draw(pw.Lasso(pw.Gamma(3, 2), standardize=False)).parameters
    assert_follows(found["penalty"], stats.gamma(3, scale=0.5).cdf)
    assert_follows(found["a"] * found["penalty"], stats.laplace.cdf)


@pytest.mark.parametrize("slab", [None, 0.5])
def test_the_horseshoe_is_drawn_as_a_scale_mixture(slab):
    found = draw(pw.Horseshoe(0.3, slab, standardize=False), sigma=2).parameters
    generator = np.random.default_rng(5)
    precision = (0.3 * generator.standard_cauchy(10**5)) ** -2 + (slab or np.inf) ** -2
    assert stats.ks_2samp(found["a"], generator.normal(0, 2 / np.sqrt(precision))).pvalue > 1e-3


def test_groups_and_smooths_are_drawn_under_their_spreads():
    data = pd.DataFrame({"x": np.linspace(0, 1, 30), "g": list("uvw") * 10})
    priors = {"Intercept": UNIT, "*": UNIT, "sd(g)": pw.HalfNormal(2), "sd(s(x))": 3}
    found = draw(priors, "y ~ s(x) + (1 | g)", data)
    named = found.parameters
    assert_follows(named["g[v]"] / named["sd(g)"], stats.norm.cdf)
    assert_follows(named.filter(like="s(x)[").iloc[:, -1], stats.norm(0, 3).cdf)
    assert np.corrcoef(found.mean[1] - found.mean[0], named["g[v]"] - named["g[u]"])[0, 1] > 0.5


def test_default_priors_follow_a_response_that_is_there():
    found = draw(None, "y ~ 1", DATA.assign(y=[10, 30, 20, 20]), family="poisson", sigma=None)
    assert_follows(found.parameters["Intercept"], stats.norm(np.log(20), 10).cdf)


def test_a_seed_fixes_the_draws():
    first = draw(UNIT, draws=5, seed=None)
    assert first.response.equals(draw(UNIT, draws=5, seed=first.seed).response)


@pytest.mark.parametrize(
    ("priors", "options", "words"),
    [
        ({"a": UNIT}, {}, r"flat on b,.*Normal"),
        ({"a - b": UNIT}, {}, "flat on a, b,"),
        ({"a": UNIT}, {"bounds": {"b": (0, None)}}, "flat on b,"),
        (pw.CTN(0, 1), {}, r"CTN\(0, 1\) on a is improper.*LPTN"),
        (UNIT, {"sigma": None}, r"Jeffreys\(\), the default prior on sigma.*HalfNormal"),
        (pw.Ridge("cv"), {}, "from the response"),
        (pw.UnitInformation(), {"sigma": None}, "follows the response"),
        (UNIT, {"formula": "y ~ a", "family": "binomial", "sigma": None}, "Intercept follows"),
        (UNIT, {"formula": "y ~ 0 + a + (1 | g)"}, r"sd\(g\) follows"),
        ({"*": UNIT, "a - b": pw.Normal(50, 1)}, {}, "nearly every draw"),
        ([pw.Normal(0, 1, per_sigma=True)] * 2, {"sigma": pw.HalfNormal(1)}, "pile up"),
        (UNIT, {"draws": 10**9}, "fewer draws"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(priors, options, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        draw(priors, **options)
