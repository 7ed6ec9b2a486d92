"""Few rows for each coefficient inflate slopes, and the check says so where they do."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit

import priorwise as pw
from priorwise.studies.checks.many_coefficients import _others_leverage
from tests.studies.checked import QUICK, failed, words

NAME = "many coefficients"


def sites(levels=50, each=4, seed=0):
    generator, level = np.random.default_rng(seed), np.arange(levels).repeat(each)
    x = generator.normal(size=len(level))
    eta = x + generator.normal(0, 0.5, levels)[level]
    latent = eta + generator.logistic(size=len(x))
    return pd.DataFrame({"g": level, "x": x, "y": latent > 0}).assign(
        latent=latent,
        grade=np.digitize(latent, [-1, 1]),
        count=generator.poisson(np.exp(eta)),
        time=generator.exponential(np.exp(-eta)),
        died=generator.random(len(x)) < 0.8,
    )


@pytest.mark.filterwarnings("ignore:Dropped 2 groups")
def test_matched_sets_are_sent_to_the_conditional_likelihood():
    data = sites(60, 3)
    data["y"] = data.latent == data.groupby("g").latent.transform("max")
    data = data.drop(data.index[data.y][:2])  # two sets lose their cases
    classical = ConditionalLogit(1 * data.y, data[["x"]], groups=data.g).fit(disp=False)
    mean, sd = classical.params["x"], classical.bse["x"]
    fit = pw.fit("y ~ x + C(g)", data, family="binomial", **QUICK)
    assert fit.draws["x"].mean() > mean + 2 * sd
    assert failed(fit)[NAME] == 'family="cox" and + strata(g) in place of C(g)'
    assert "Surv(ones, y)" in words(fit)
    mended = pw.fit("Surv(ones, y) ~ x + strata(g)", data.assign(ones=1), family="cox", **QUICK)
    assert mended.draws["x"].mean() == pytest.approx(mean, abs=0.4 * sd)
    assert NAME not in mended.check().index


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + C(g)", "binomial"),
        ("grade ~ x + C(g)", "ordinal"),
        ("grade ~ x + C(g)", "categorical"),
        ("Surv(time, died) ~ x + C(g)", "weibull"),
        ("count ~ 1; zero ~ x + C(g)", "hurdle_poisson"),
    ],
)
def test_small_levels_fail_and_random_effects_pass(formula, family):
    fit = pw.fit(formula, sites(), family=family, **QUICK)
    assert failed(fit)[NAME] == "+ (1 | g) in place of C(g)"
    assert fit.check().statistic[NAME] == pytest.approx(4, abs=0.1)
    mended = pw.fit(formula.replace("C(g)", "(1 | g)"), sites(), family=family, **QUICK)
    assert NAME not in mended.check().index


@pytest.mark.parametrize(
    ("formula", "family", "data"),
    [
        ("latent ~ x + C(g)", "gaussian", sites()),
        ("count ~ x + C(g)", "poisson", sites()),
        ("count ~ x + C(g)", "negative_binomial", sites().eval("count = 5 * count + 3")),
        ("Interval(latent, high) ~ x + C(g)", "gaussian", sites().eval("high = latent + 1")),
        ("y ~ x + C(g)", "binomial", sites(15, 30)),
        ("y ~ x + C(g)", "binomial", sites(50, 4).assign(g=np.fmin(np.arange(200), 25))),
    ],
)
def test_it_is_silent_where_there_is_little_bias(formula, family, data):
    assert NAME not in pw.fit(formula, data, family=family, **QUICK).check().index


def test_totals_count_their_trials():
    data = sites(30, 40).assign(x=lambda rows: rows.x > 0, n=1)
    totals = data.groupby(["g", "x"], as_index=False)[["y", "n"]].sum()
    fit = pw.fit("y ~ x + C(g)", totals, family="binomial", trials="n", **QUICK)
    assert NAME not in fit.check().index


def test_many_slopes_fail_until_they_are_shrunk():
    noise = np.random.default_rng(1).normal(size=(150, 30))
    data = sites(150, 1)[["x", "y"]].join(pd.DataFrame(noise).add_prefix("z"))
    formula = "y ~ " + " + ".join(data.columns.drop("y"))
    assert failed(pw.fit(formula, data, family="binomial", **QUICK))[NAME] == "priors=Ridge()"
    for priors in (pw.Ridge(), {"*": pw.Normal(0, 0.3)}):
        fit = pw.fit(formula, data, family="binomial", priors=priors, **QUICK)
        assert NAME not in fit.check().index


def test_a_right_belief_is_not_blamed_for_the_bias():
    data = sites(60, 3)
    data["y"] = data.latent == data.groupby("g").latent.transform("max")
    priors = {"x": pw.Normal(0.7, 0.05)}
    fit = pw.fit("y ~ x + C(g)", data, family="binomial", priors=priors, **QUICK)
    row = fit.conflicts().iloc[0]
    assert row.verdict == "unclear"


def test_the_leverage_is_that_of_the_hat_matrix():
    matrix = np.random.default_rng(0).normal(size=(40, 6)) + 100
    unshrunk, slopes = np.arange(6) > 0, np.arange(6) < 2
    found = _others_leverage(matrix, np.ones(40), unshrunk, slopes)
    centred = matrix - matrix.mean(axis=0)
    for column, others in ((0, centred[:, 1:]), (1, centred[:, 2:])):
        hat = others @ np.linalg.pinv(others)
        apart = centred[:, column] - hat @ centred[:, column]
        assert found[column] == pytest.approx(np.average(np.diag(hat), weights=apart**2))
