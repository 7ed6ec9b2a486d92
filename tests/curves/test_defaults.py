"""The default priors beside a curve: against quadrature, on a straight line, and in verdicts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.inference.plan import using
from priorwise.priors.spreads import LogNormalPareto
from tests.curves.oracle import response
from tests.oracles import LIMIT, Marginal, assert_matches, misses

WEEKS, TERM = 60, "saturate(adstock(tv, week))"
SPEND = np.random.default_rng(0).gamma(2, 60, WEEKS) * (np.arange(WEEKS) % 5 > 1)
NOISE = np.random.default_rng(1).normal(size=WEEKS)
TABLE = pd.DataFrame({"week": range(WEEKS), "tv": SPEND, "shop": np.arange(WEEKS) % 4})
slow = pytest.mark.slow


def half_prior(fit):
    return next(h.prior for h in fit.result.model.hyperparameters if h.name.startswith("half"))


def test_the_prior_on_half_is_a_density():
    grid = np.linspace(-20, 60, 80_001)
    assert np.trapezoid(np.exp(LogNormalPareto(2, 1.3).log_density(grid)), grid) == pytest.approx(1)


def quadrature(y, covariance, prior, per_sd=True):
    """The marginals with a flat level, and a coefficient so wide that only its height counts."""
    logits, logs = np.linspace(-10, 12, 111), np.linspace(-1, 17, 91)
    shares, halves = special.expit(logits), np.exp(logs)
    columns = response(SPEND[None], shares.repeat(len(logs)), np.tile(halves, len(logits)))
    inverse = np.linalg.inv(covariance + 1e8)
    precision = np.sum(columns @ inverse * columns, axis=1)
    mass = (columns @ inverse @ y) ** 2 / precision / 2 - np.log(precision) / 2
    mass = (mass + per_sd * np.log(columns.std(axis=1))).reshape(len(logits), -1)
    mass = special.softmax(mass + np.log(shares * (1 - shares))[:, None] + prior.log_density(logs))
    return {"decay(tv)": Marginal(shares, mass.sum(1)), "half(tv)": Marginal(halves, mass.sum(0))}


@pytest.mark.parametrize(
    "beside", ["", pytest.param("ar", marks=slow), pytest.param("by_level", marks=slow)]
)
def test_a_weak_channel_is_not_drawn_towards_small_columns(beside):
    y, terms, priors, covariance = NOISE + 0.002 * SPEND, "", {}, np.eye(WEEKS)
    if beside == "ar":
        terms, priors = " + ar(week)", {"ar": 0.3}
        covariance = 0.3 ** np.abs(np.subtract.outer(range(WEEKS), range(WEEKS)))
    elif beside:
        terms, priors = " + (1 | shop)", {"sd(shop)": 1}
        covariance += np.equal.outer(*[TABLE.shop.to_numpy()] * 2)
    with using(beside if beside == "by_level" else None):
        options = {"priors": priors, "sigma": 1, "draws": 3000, "seed": 1}
        fit = pw.fit(f"y ~ {TERM}{terms}", TABLE.assign(y=y), **options)
    assert_matches(fit.draws, quadrature(y, covariance, half_prior(fit)), 0.1)
    wrong = quadrature(y, covariance, half_prior(fit), per_sd=False)
    assert max(misses(fit.draws, wrong, 0.1).values()) > LIMIT


@pytest.mark.parametrize("noise", [10, 0.1, 0.001])
def test_a_line_gets_a_lines_answer_however_precise(noise):
    y = 500 + 0.4 * SPEND + noise * NOISE
    fit, line = pw.fit("y ~ saturate(tv)", TABLE.assign(y=y), seed=1), stats.linregress(SPEND, y)
    assert fit.converged
    assert "straight line" in str(fit)
    assert "default prior" not in str(fit)
    lift = np.diff(fit.predict_draws(pd.DataFrame({"tv": [100, 150]}))) / 50
    assert abs(lift.mean() - line.slope) < line.stderr
    assert lift.std() == pytest.approx(line.stderr, rel=0.3)


def test_the_prior_and_the_evidence_follow_the_columns_sd():
    data, options = TABLE.assign(y=(NOISE + SPEND / 100 > 0.5) * 1), {"family": "binomial"}
    options |= {"priors": {"Intercept": pw.Normal(0, 2)}, "seed": 1}
    drawn = pw.prior_predictive("y ~ saturate(tv)", data, draws=2000, **options).parameters
    half = np.ravel(drawn["half(tv)"])[:, None]
    rise = np.ravel(drawn["saturate(tv)"]) * np.std(SPEND / (SPEND + half), axis=1)
    assert stats.kstest(rise, stats.norm(0, 10).cdf).pvalue > 0.001

    fit = pw.fit("y ~ saturate(tv)", data, **options)
    logs, rises, levels = np.linspace(0, 14, 43), np.linspace(-1, 4, 41), np.linspace(-4, 2, 41)
    column = SPEND / (SPEND + np.exp(logs)[:, None])
    eta = np.add.outer(levels, np.multiply.outer(rises, column / column.std(axis=1)[:, None]))
    mass = special.log_expit(eta * (2 * data.y.to_numpy() - 1)).sum(axis=-1)
    mass += stats.norm.logpdf(levels, 0, 2)[:, None, None]
    mass += stats.norm.logpdf(rises, 0, 10)[:, None]
    cell = np.prod([each[1] - each[0] for each in (logs, rises, levels)])
    exact, found = special.logsumexp(mass + half_prior(fit).log_density(logs)), fit.log_evidence()
    assert abs(found.value - exact - np.log(cell)) < 4 * found.mcse + 0.005


DOSE = np.repeat([0, 10, 25, 50, 100.0], 40)
TRIAL = pd.DataFrame(
    {"dose": DOSE, "y": 1.5 * DOSE / (DOSE + 40) + np.random.default_rng(0).normal(size=200)}
)


@pytest.mark.parametrize(
    ("belief", "verdict"),
    [
        (pw.LPTN(1.5, 0.3), "agrees"),
        (pw.Normal(0.1, 0.05), "overrides data"),
        (pw.LPTN(-2, 0.1), "set aside"),
        (pw.Normal(-2, 0.1).robustify(), "set aside"),
    ],
)
def test_a_belief_on_emax_is_judged_though_emax_has_a_long_tail(belief, verdict):
    fit = pw.fit("y ~ saturate(dose)", TRIAL, priors={"saturate(dose)": belief}, seed=1)
    (found,) = fit.conflicts().itertuples()
    assert found.verdict == verdict
    assert (found.without_mean, found.without_sd) == pytest.approx((1.2, 0.35), abs=0.1)


def test_a_flat_coefficient_gets_a_half_that_leaves_a_posterior():
    fit = pw.fit("y ~ saturate(dose)", TRIAL, priors={"saturate(dose)": pw.Flat()}, seed=1)
    assert type(half_prior(fit)) is pw.LogNormal
    assert fit.converged


@pytest.mark.parametrize(
    ("prior", "verdict"), [(pw.Beta(60, 40), "agrees"), (pw.Beta(200, 1800), "overrides data")]
)
def test_a_prior_on_a_curves_parameter_gets_a_verdict(prior, verdict, tmp_path):
    y = 20 * response(SPEND[None], np.array([0.6]), np.array([80.0]))[0] + NOISE
    fit = pw.fit(f"y ~ {TERM}", TABLE.assign(y=y), priors={"decay(tv)": prior}, sigma=1, seed=1)
    row = fit.conflicts().iloc[0]
    assert (row.key, row.prior, row.verdict) == ("decay(tv)", repr(prior), verdict)
    exact = quadrature(y, np.eye(WEEKS), half_prior(fit))["decay(tv)"]
    assert row.without_mean == pytest.approx(exact.mean, abs=exact.sd / 4)
    law = stats.beta(prior.a, prior.b)
    z = abs(law.mean() - exact.mean) / np.hypot(law.std(), exact.sd)
    assert row.p_value == pytest.approx(2 * special.ndtr(-z), abs=0.08)
    assert f"decay(tv): {verdict}." in str(fit)
    assert fit.check().passed.all()  # a wrong carry-over is no autocorrelation
    fit.save(tmp_path / "fit.pw", rows=False)
    pd.testing.assert_frame_equal(pw.load(tmp_path / "fit.pw").conflicts(), fit.conflicts())
