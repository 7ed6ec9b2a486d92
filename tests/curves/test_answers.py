"""Every answer takes each draw's own curve. The oracle works it out from the draws by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priorwise as pw
from priorwise.studies.simulation.predictive import completed_study
from tests.curves.market import FORMULA, LIFT, QUICK, TERM, emax, eta, flat, stock, weekly

pytestmark = pytest.mark.filterwarnings("ignore:The sampler did not converge")

WHOLE = weekly(46)
LATER = (WHOLE.week > "2024-10-01").to_numpy()
DATA, FUTURE = WHOLE[~LATER].reset_index(drop=True), WHOLE[LATER]


@pytest.fixture(scope="module")
def fit():
    return pw.fit(FORMULA, DATA, priors={LIFT: pw.LPTN(2.4, 0.5)}, **QUICK)


def lift(fit):
    return np.mean(eta(fit, DATA.assign(tv=1.2 * DATA.tv)) - eta(fit, DATA), axis=1)


def assert_predicts(found, draws):
    np.testing.assert_allclose(found["mean"], draws.mean(axis=0), 1e-10)
    np.testing.assert_allclose(found["mean_sd"], draws.std(axis=0, ddof=1), 1e-8)


def test_later_weeks_carry_the_stock_forward(fit):
    assert_predicts(fit.predict(FUTURE), eta(fit, WHOLE)[:, LATER])


def test_new_rows_replace_their_own_weeks_and_no_others(fit):
    some = DATA.index % 3 == 0
    plan = DATA.assign(tv=DATA.tv.mask(some, 300))
    assert_predicts(fit.predict(plan[some]), eta(fit, plan)[:, some])
    found = fit.contrast(plan[some], DATA[some], average=True)
    assert found["mean"].item() == pytest.approx((eta(fit, plan) - eta(fit, DATA))[:, some].mean())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (FUTURE[FUTURE.week > "2024-10-15"], "2 weeks are missing.*the fit's last one"),
        (FUTURE.assign(week=FUTURE.week + pd.Timedelta(days=3)), "not a whole number of steps"),
        (pd.concat([FUTURE, FUTURE.assign(tv=1.0)]), "each plan in a call of its own"),
    ],
)
def test_a_plan_that_leaves_the_stock_unknown_is_refused(fit, rows, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        fit.predict(rows)


def test_events_and_verdicts_follow_the_curve(fit):
    drawn, (found,) = lift(fit), fit.conflicts().itertuples()
    assert fit.probability(f"{LIFT} > {drawn.mean()}") == np.mean(drawn > drawn.mean())
    steady = eta(fit, DATA.assign(tv=100.0)).mean(axis=1)
    assert fit.probability(f"mean(tv=100) > {steady.mean()}") == np.mean(steady > steady.mean())
    assert found.without_mean + found.pull * found.without_sd == pytest.approx(drawn.mean())


def test_rows_are_scored_under_each_draws_curve(fit):
    draws, sigma = eta(fit, DATA), flat(fit)["sigma"]
    residuals = (DATA.y - draws.mean(axis=0)) / np.median(sigma)
    np.testing.assert_allclose(fit.residuals(), residuals, 1e-8)
    (found,) = fit.to_arviz()["log_likelihood"].data_vars.values()
    expected = stats.norm.logpdf(DATA.y, draws, sigma[:, None])
    np.testing.assert_allclose(found.values.reshape(draws.shape), expected, 1e-8)


def test_the_prior_predictive_takes_a_lift_test_into_account():
    priors = {"Intercept": pw.Normal(0, 1e-9), TERM: pw.Normal(0, 100), LIFT: pw.Normal(3, 0.3)}
    drawn = pw.prior_predictive(f"y ~ {TERM}", DATA, priors=priors, sigma=1, draws=300, seed=1)
    d = {name: np.ravel(values) for name, values in drawn.parameters.items()}
    more, same = (
        d[TERM][:, None] * emax(k * stock(DATA, d["decay(tv)"]), d["half(tv)"]) for k in (1.2, 1)
    )
    np.testing.assert_allclose(np.reshape(drawn.mean, same.shape), same, atol=1e-6)
    assert np.mean(more - same, axis=1).std() == pytest.approx(0.3, rel=0.2)


def test_a_posterior_carries_its_curves_to_the_next_study(fit):
    priors, half = fit.as_prior(), np.log(fit.draws["half(tv)"])
    assert priors["half(tv)"] == pw.LogNormal(half.mean(), half.std())
    assert isinstance(priors["decay(tv)"], pw.Beta)
    assert list(fit.as_prior("decay(tv)")) == ["decay(tv)"]


def test_a_sensitivity_curve_follows_a_curved_key(fit):
    (own,) = fit.sensitivity(LIFT, "loc", [2.4]).itertuples()
    assert (own.mean, own.sd) == pytest.approx((lift(fit).mean(), lift(fit).std()))


def test_a_mean_under_a_link_follows_the_curve():
    data = DATA.assign(y=(DATA.y / 10).round())
    fit = pw.fit(FORMULA, data, family="poisson", **QUICK)
    drawn = np.exp(eta(fit, data.assign(tv=2 * data.tv))).mean(axis=1)
    assert fit.probability(f"mean(tv=2*tv) > {drawn.mean()}") == np.mean(drawn > drawn.mean())


def test_sigmas_geometric_mean_follows_its_curve():
    formula = "y ~ tv; sigma ~ saturate(radio)"
    d = flat(pw.fit(formula, DATA, **QUICK))
    mean = emax(DATA.radio, d["half(radio)"]).mean(axis=1)
    expected = d["sigma~Intercept"] + d["sigma~saturate(radio)"] * mean
    np.testing.assert_allclose(np.log(d["sigma"]), expected, 1e-9)
    with pytest.raises(pw.PriorwiseError, match="measured in sigma"):
        pw.fit(formula, DATA, priors=pw.Ridge())


@pytest.mark.parametrize(("half", "is_straight"), [(60, False), (1e9, True)])
def test_the_printout_says_where_a_line_fits_as_well(half, is_straight):
    noise = np.random.default_rng(1).normal(size=len(DATA))
    data = DATA.assign(y=DATA.tv * (100 + half) / (DATA.tv + half) + 10 * noise)
    fit = pw.fit("y ~ saturate(tv)", data, **QUICK)
    assert ("cannot tell saturate(tv) from a straight line" in str(fit)) == is_straight


def test_a_new_curve_is_one_class():
    class Ceiling(pw.curves.Curve):
        name = "ceiling"

        def parameters(self, x):
            return (pw.curves.Parameter("reach", pw.LogNormal(np.log(x.mean()), 1)),)

        @staticmethod
        def kernel(count, x, before, theta, y):
            for i in range(count):
                y[i] = 1 - np.exp(-x[i] / theta[0])

    def shape(decay, reach):
        return 1 - np.exp(-stock(DATA, decay) / np.reshape(reach, (-1, 1)))

    noise = np.random.default_rng(1).normal(size=len(DATA))
    term = "ceiling(adstock(tv, week | region))"
    fit = pw.fit(f"y ~ 0 + {term}", DATA.assign(y=50 * shape(0.6, 70)[0] + noise), **QUICK)
    d = flat(fit)
    assert abs(d["reach(tv)"].mean() - 70) < 3 * d["reach(tv)"].std() < 10
    assert_predicts(fit.predict(DATA), d[term][:, None] * shape(d["decay(tv)"], d["reach(tv)"]))


def test_a_posterior_carries_a_lift_to_the_next_study(fit):
    ((key, belief),), drawn = fit.as_prior(LIFT).items(), lift(fit)
    assert (key, belief.loc, belief.scale) == pytest.approx((LIFT, drawn.mean(), drawn.std(ddof=1)))
    assert len(fit.as_prior([LIFT, "at() - at(tv=0)"])) == 2
    with pytest.raises(pw.PriorwiseError, match="follow from the others"):
        fit.as_prior([LIFT, "at() - at(tv=1.2*tv)"])


def test_the_rest_of_a_study_carries_the_stock_forward(fit):
    source, analysis = completed_study(fit.result, fit.result.design.encode(FUTURE).rows)
    known = replace(source, hyperparameters=source.hyperparameters[:1] * [1e-9, 1, 1, 1, 1])
    known = replace(known, coefficients=source.coefficients[:1])
    (found,) = known.responses(analysis.model(), 1, np.random.default_rng(0))
    np.testing.assert_allclose(found[len(DATA) :], eta(fit, WHOLE)[0, LATER])
    options = {"success": "decay(tv) > 0.3", "threshold": 0.9, "studies": 2}
    assert fit.probability_of_success(FUTURE, **options) == 1
