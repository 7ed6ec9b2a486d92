"""ar() where the times have no common step, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import priorwise as pw
from priorwise.data.prepare import prepare
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.whitened import whiten
from tests.errors import oracle

FORMULA, RANGE, LIMIT = "y ~ x + ar(t | store)", "range(t)", 4.5
DATA = oracle.panel(2).assign(t=lambda d: 30 * (d.week + d.w / 1.6))
SIGMA = {"sigma": pw.HalfNormal(1.5), "seed": 1}


def covariance(data, sigma, ranges):
    gaps = np.abs(np.subtract.outer(data.t.to_numpy(), data.t.to_numpy()))
    return (
        sigma[:, None, None] ** 2 * np.exp(-gaps / ranges[:, None, None]) * oracle.same(data.store)
    )


@pytest.fixture(scope="module")
def fit():
    return pw.fit(FORMULA, DATA, priors={"x": pw.LPTN(1.0, 0.1)}, draws=2000, **SIGMA)


def test_the_posterior_and_the_evidence(fit):
    typical = DATA.sort_values("t").groupby("store").t.diff().median()
    values, log_proposal = oracle.propose(fit, ["sigma", RANGE])
    prior = stats.halfnorm.logpdf(values["sigma"], scale=1.5)
    prior += stats.halfcauchy.logpdf(values[RANGE], scale=typical)

    def weighed(data):
        mass, means = oracle.integrate(data, covariance(data, *values.values()), pw.LPTN(1.0, 0.1))
        return mass + prior - log_proposal, values | means

    assert fit.converged
    log_weights, found = weighed(DATA)
    assert oracle.worst_error(fit, log_weights, found) < LIMIT
    assert fit.log_evidence().value == pytest.approx(np.log(np.exp(log_weights).mean()), abs=0.1)
    assert oracle.worst_error(fit, *weighed(DATA.assign(t=DATA.t / 1.5))) > LIMIT


def test_the_gradient_beside_effects():
    formula = f"{FORMULA} + (1 | store)"
    problem = whiten(pw.fit(formula, DATA, draws=300, chains=1, **SIGMA).result.model).pose()
    theta, steps = problem.guess + 0.1, 1e-6 * np.eye(len(problem.guess))[: problem.free]
    up, down = (evaluate(problem.target, theta + side * steps)[0] for side in (1, -1))
    gradient = evaluate(problem.target, theta[None].copy())[1][0, : problem.free]
    np.testing.assert_allclose(gradient, (up - down) / 2e-6, 1e-5, 1e-5)


def test_a_forecast_fades_with_any_gap_also_from_a_file(fit, tmp_path):
    last, gaps = DATA.loc[DATA.t.idxmax()], np.array([0.01, 17.3, 1e15])
    new = pd.DataFrame({"store": int(last.store), "x": 0.0, "t": last.t + gaps})
    draws = {name: each.ravel() for name, each in fit.draws.items()}
    residual = last.y - draws["Intercept"] - draws["x"] * last.x
    wanted = draws["Intercept"] + np.exp(-np.outer(gaps, 1 / draws[RANGE])) * residual
    np.testing.assert_allclose(fit.predict(new)["mean"], wanted.mean(axis=1), atol=0.02)
    fit.save(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(pw.load(tmp_path / "fit.pw").predict(new), fit.predict(new))


def test_a_known_range_of_dates_is_in_their_typical_unit():
    dated = DATA.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA.t, "min"))
    fit = pw.fit(FORMULA, dated, priors={RANGE: 40}, sigma=2, seed=1)
    assert "5 series, in continuous time, measured in minutes" in str(fit)
    row = fit.summary().loc["x"]
    means = oracle.integrate(DATA, covariance(DATA, np.array([2.0]), np.array([40.0])))[1]
    assert abs(row["mean"] - means["x"][0]) < LIMIT * row.mcse_mean


@settings(deadline=None, derandomize=True, max_examples=15)
@given(st.integers(-9, 9), st.sampled_from([0, -50, 1e4]))
def test_gaps_keep_their_digits_whatever_the_unit_and_origin(power, origin):
    times = (origin + np.sqrt(np.arange(12)) * np.pi) * 10.0**power
    prepared = prepare("y ~ ar(t)", pd.DataFrame({"t": times, "y": 0.0}))
    found = np.diff(prepared.rows.series.time) / 10.0**prepared.design.series.decimals
    np.testing.assert_allclose(found, np.diff(times))


def test_it_runs_beside_a_learned_curve_and_in_a_simulation():
    data = DATA.assign(dose=np.exp(DATA.x), y=lambda d: d.y + 9 * d.dose / (1 + d.dose))
    fit = pw.fit("y ~ saturate(dose) + ar(t | store)", data, draws=500, **SIGMA)
    assert fit.predict({"dose": [1.0]})["mean"].item() == pytest.approx(5.5, abs=1)
    truth = {"Intercept": [0], "x": [5], "sigma": [1], RANGE: [-1]}
    with pytest.raises(pw.PriorwiseError, match=r"range\(t\) must be positive"):
        pw.simulate(
            FORMULA, DATA.drop(columns="y"), truth=truth, priors={"flat": None}, success="x > 0"
        )


def test_uneven_times_are_continuous_in_any_unit_and_a_few_skipped_steps_are_not():
    times = np.array([0, 25, 57, 112, 202, 382, 510])
    for written in (times, times / 100, np.datetime64("2024-01-01") + times):
        assert prepare("y ~ ar(t)", pd.DataFrame({"t": written, "y": 0.0})).design.series.decimals
    skipped = pd.DataFrame({"t": [0, 25, 50, 125, 200, 225], "y": 0.0})
    assert prepare("y ~ ar(t)", skipped).design.series.describe().endswith("in steps of 25")


def test_times_that_differ_by_rounding_alone_repeat():
    data = pd.DataFrame({"t": [0.3, 0.1 + 0.2, np.e, np.pi, 7], "y": 0.0})
    with pytest.raises(pw.PriorwiseError, match="rows 1 and 2 both have t"):
        prepare("y ~ ar(t)", data)
