"""What a fit with correlated errors answers: forecasts, leave-one-out, simulations and files."""

import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import priorwise as pw
from priorwise.cli import main
from priorwise.model.errors import given_observed, new_responses
from tests.errors import oracle
from tests.errors.oracle import panel, same

AR, MMRM = "y ~ x + ar(week | store)", "y ~ x + unstructured(week | store)"
DATA = {AR: panel(1, 8, 30, ar=0.9), MMRM: panel(2, 40, 4, ar=0.7)}
COVARIANCE = {AR: oracle.autoregression, MMRM: oracle.unstructured}
SLOW = pytest.mark.slow
both = pytest.mark.parametrize("formula", [AR, MMRM])


@cache
def fitted(formula):
    beliefs = {"x": pw.LPTN(0.5, 0.2), "Intercept": pw.Normal(1, 3)}
    return pw.fit(formula, DATA[formula], priors=beliefs, draws=500, seed=1)


def flat(fit):
    return {name: draws.ravel() for name, draws in fit.draws.items()}


def errors_of(values, data):
    return data.y.to_numpy() - values["Intercept"][:, None] - np.outer(values["x"], data.x)


def conditional(fit, covariance, known, row):
    """Draws of the row's mean and sd, given the known rows."""
    values = flat(fit)
    matrix = covariance(pd.concat([known, row, row.assign(store=-1, week=3)]), values)[:, :-1, :-1]
    weights = np.linalg.solve(matrix[:, :-1, :-1], matrix[:, :-1, -1:])[..., 0]
    mean = values["Intercept"] + values["x"] * row.x.item()
    variance = matrix[:, -1, -1] - np.vecdot(weights, matrix[:, -1, :-1])
    return mean + np.vecdot(weights, errors_of(values, known)), np.sqrt(variance)


def assert_predicts(table, mean, sd):
    row = table.iloc[-1]
    assert row["mean"] == pytest.approx(mean.mean(), abs=0.02 * sd.mean())
    for label, level in (("new_2.5%", 0.025), ("new_97.5%", 0.975)):
        assert special.ndtr((row[label] - mean) / sd).mean() == pytest.approx(level, abs=0.007)


@pytest.mark.parametrize("ahead", [1, 3, 40])
def test_a_forecast_carries_the_last_residual_forward(ahead):
    fit, known = fitted(AR), DATA[AR].query("store == 2")
    row = pd.DataFrame({"store": 2, "week": known.week.max() + ahead, "x": [0.3]})
    assert_predicts(fit.predict(row), *conditional(fit, oracle.autoregression, known, row))


@both
def test_fitted_times_new_series_and_no_time_get_the_regression(formula):
    fit, row = fitted(formula), DATA[formula].head(1)
    for table in (row, row.assign(store=999), row.drop(columns=["store", "y"])):
        assert_predicts(fit.predict(table), *conditional(fit, COVARIANCE[formula], row[:0], row))
    plain = fit.predict(row[["x"]])["mean"].item()
    assert fit.predict(row, intervals=False)["mean"].item() == pytest.approx(plain)
    difference = fit.contrast(row.assign(x=1, week=3), {"x": 0})["mean"].item()
    assert difference == pytest.approx(fit.draws["x"].mean())


def missed_visit():
    known = next(own for _, own in DATA[MMRM].groupby("store") if set(own.week) == {0, 1, 3})
    return known, known.head(1).assign(week=2, x=1.0, y=np.nan)


def test_a_missed_visit_follows_from_those_made():
    fit, (known, row) = fitted(MMRM), missed_visit()
    assert_predicts(fit.predict(row), *conditional(fit, oracle.unstructured, known, row))


@both
def test_a_blank_response_follows_from_the_table_s_other_rows(formula):
    table = pd.DataFrame({"store": 999, "week": [0, 3, 2], "x": 0.5, "y": [3, 2, np.nan]})
    expected = conditional(fitted(formula), COVARIANCE[formula], table[:2], table[2:])
    assert_predicts(fitted(formula).predict(table), *expected)


def test_times_that_cannot_be_placed_are_refused():
    with pytest.raises(pw.PriorwiseError, match="row 1 lies between two steps"):
        fitted(AR).predict({"store": 1, "week": 40.5, "x": 0})
    with pytest.raises(pw.PriorwiseError, match="row 1 is not one that the fit could have had"):
        fitted(MMRM).predict({"store": 1, "week": 9, "x": 0})


def test_a_saved_fit_forecasts_alike_and_does_not_hold_the_last_rows(tmp_path):
    data = panel(3, 40, 60, ar=0.5).assign(x=lambda d: d.w)
    fit = pw.fit(AR, data, draws=250, seed=1)
    fit.save(path := tmp_path / "ar.pw")
    loaded, last = pw.load(path), data.sort_values(["store", "week"]).groupby("store").tail(1)
    future = last.assign(week=last.week + 1).drop(columns="y")
    assert loaded.predict(future).equals(fit.predict(future))
    assert repr(loaded) == repr(fit)
    kept = loaded.result.stored["last rows"].rows
    assert len(np.unique(kept.matrix[:, 1].round(6))) <= 2  # of 40 values
    assert not any(value.tobytes() in path.read_bytes() for value in data.y.to_numpy())
    with pytest.raises(pw.PriorwiseError, match="saved without them"):
        loaded.log_evidence()


def test_a_saved_trial_holds_no_visit_unless_asked(tmp_path):
    fit, (known, row) = fitted(MMRM), missed_visit()
    fit.save(tmp_path / "bare.pw")
    fit.save(tmp_path / "whole.pw", rows=True)
    bare, whole = pw.load(tmp_path / "bare.pw"), pw.load(tmp_path / "whole.pw")
    assert whole.predict(row).equals(fit.predict(row))
    assert bare.predict(known).equals(fit.predict(known))
    with pytest.raises(pw.PriorwiseError, match="saved without its rows"):
        bare.predict(row)
    given = bare.predict(pd.concat([known, row])).tail(1)
    pd.testing.assert_frame_equal(given, fit.predict(row))
    assert bare.result.model.triangle is None
    assert len(zipfile.ZipFile(tmp_path / "bare.pw").namelist()) < 12


def log_densities(values, data, covariance):
    lower = np.linalg.cholesky(covariance)
    z = np.linalg.solve(lower, errors_of(values, data)[..., None])[..., 0]
    return np.sum(stats.norm.logpdf(z) - np.log(np.linalg.diagonal(lower)), axis=1)


@pytest.mark.parametrize(
    "formula", [MMRM, pytest.param(f"{AR} + (1 | store)", marks=SLOW), "y ~ x + (1 | store)"]
)
def test_leave_one_out_takes_a_whole_patient_and_their_own_effect(formula):
    data = DATA[MMRM]
    fit, rest = (pw.fit(formula, each, seed=1) for each in (data, data.query("store != 5")))
    values, own = flat(rest), data.query("store == 5")
    covariance = oracle.unstructured if formula == MMRM else oracle.autoregression
    matrix = covariance(pd.concat([own, own[:1].assign(week=3)]), {"ar": 0 * values["x"]} | values)
    matrix = matrix[:, :-1, :-1] + values.get("sd(store)", np.zeros(1))[:, None, None] ** 2
    refitted = special.logsumexp(log_densities(values, own, matrix)) - np.log(len(matrix))
    table = pw.compare({"this": fit, "other": fitted(MMRM)})
    loo = fit._loo(10, 1, pw.studies.loo_sets.dependent_sets(fitted(MMRM).result))
    assert loo.by == "store"
    assert loo.pointwise.elpd["5"] == pytest.approx(refitted, abs=0.05)
    assert table.elpd["this"] == pytest.approx(loo.elpd)


def test_a_single_series_leaves_out_each_row_between_its_neighbours():
    data = DATA[AR].query("store == 0").reset_index(drop=True)
    fit, rest = (pw.fit("y ~ x + ar(week)", each, seed=1) for each in (data, data[1:]))
    mean, sd = conditional(rest, oracle.autoregression, data[1:], data[:1])
    refitted = np.log(stats.norm.pdf(data.y[0], mean, sd).mean())
    assert fit.loo().by is None
    assert fit.loo().pointwise.elpd[0] == pytest.approx(refitted, abs=0.05)


@both
def test_residuals_are_innovations_and_no_check_speaks(formula):
    fit, data = fitted(formula), DATA[formula].sort_values(["store", "week"])
    middle = fit.summary()
    matrix = COVARIANCE[formula](data, {k: np.array([v]) for k, v in middle["median"].items()})[0]
    errors = data.y - middle["mean"]["Intercept"] - middle["mean"]["x"] * data.x
    white = np.linalg.solve(np.linalg.cholesky(matrix), errors)
    np.testing.assert_allclose(fit.residuals()[data.index], white, atol=0.1)
    assert fit.check().passed.all()
    assert not pw.fit("y ~ x", data, seed=1).check().passed["autocorrelation"]


@SLOW
@both
def test_the_conflict_table_and_sensitivity_agree_with_refits(formula):
    fit, options = fitted(formula), {"draws": 1500, "seed": 2}
    level = {"Intercept": pw.Normal(1, 3)}
    alone = pw.fit(formula, DATA[formula], priors=level, **options).draws["x"]
    row = fit.conflicts().set_index("key").loc["x"]
    assert row.without_mean == pytest.approx(alone.mean(), abs=0.1 * alone.std())
    assert row.without_sd == pytest.approx(alone.std(), rel=0.07)
    moved = pw.fit(formula, DATA[formula], priors=level | {"x": pw.LPTN(0.8, 0.2)}, **options)
    curve = fit.sensitivity("x", values=[0.8])
    assert curve["mean"].item() == pytest.approx(moved.draws["x"].mean(), abs=0.12 * alone.std())


@both
def test_a_belief_is_counted_in_weeks_or_patients(formula):
    data = DATA[formula]
    fit = pw.fit(formula, data, priors={"x": pw.Normal(0.5, 0.2)}, draws=500, seed=1)
    middle = {k: np.array([v]) for k, v in fit.summary()["median"].items()}
    columns = np.c_[np.ones(len(data)), data.x]
    information = columns.T @ np.linalg.solve(COVARIANCE[formula](data, middle)[0], columns)
    count = len(data) if formula == AR else data.store.nunique()
    expected = count * np.linalg.inv(information)[1, 1] / 0.2**2
    assert fit.prior_sample_size("x") == pytest.approx(expected, rel=0.03)


@both
def test_new_responses_have_the_model_s_covariance_also_given_some(formula):
    data = DATA[formula].query("store < 3 and week < 6")
    fit = pw.fit(formula, data, var_weights="w", draws=300, chains=1, seed=1)
    model, values = fit.result.model, fit.result.posterior.hyperparameters[0, :1]
    matrix = COVARIANCE[formula](data, {k: v[0, :1] for k, v in fit.draws.items()})[0]
    matrix /= np.sqrt(np.outer(data.w, data.w))
    eta, generator = np.zeros((20_000, len(data))), np.random.default_rng(0)
    drawn = new_responses(model, model.rows, eta, values, generator)
    assert np.abs(np.cov(drawn.T) - matrix).max() < 0.04 * matrix.max()
    seen = (data.week < 2).to_numpy()
    given = given_observed(model, values[0], eta, drawn, np.where(seen, data.y, np.nan))
    weights = np.linalg.solve(matrix[seen][:, seen], matrix[seen])
    assert (
        np.abs(given.mean(axis=0) - data.y[seen].to_numpy() @ weights).max()
        < 0.04 * matrix.max() ** 0.5
    )
    left = matrix - matrix[:, seen] @ weights
    assert np.abs(np.cov(given.T) - left).max() < 0.04 * matrix.max()


def test_prior_predictive_draws_correlated_rows():
    data, tight = panel(4, 3, 3, kept=1).drop(columns="y"), pw.Normal(0, 1e-3)
    priors = {"Intercept": tight, "x": tight, "cor(week)": 0.7, "sigma(week)": 2}
    drawn = pw.prior_predictive(MMRM, data, priors=priors, draws=3000, seed=1)
    sds = drawn.parameters[[f"sigma(week[{week}])" for week in data.week]].to_numpy()
    expected = 0.7 * same(data.store) + 0.3 * np.eye(9)
    assert np.abs(np.cov((drawn.response / sds).T) - expected).max() < 0.1
    np.testing.assert_allclose(np.log(sds).mean(axis=1), np.log(2))


def test_simulate_reads_the_true_covariance():
    design = DATA[MMRM].assign(y=lambda d: d.y.where(d.week < 2))
    options = {"priors": {"flat": None}, "success": "x > 0", "studies": 2, "seed": 1}
    truth = {"Intercept": [1], "x": [0.5], "sigma": [1], "cor(week)": [0.6]}
    table = pw.simulate(
        f"{MMRM} + (1 | region)", design, truth=truth | {"sd(region)": [0.3]}, **options
    )
    assert table.success_rate.item() == 1
    for wrong, words in (
        ({"cor(week)": [-0.5]}, "positive definite"),
        ({"sigma": [0]}, "positive"),
    ):
        with pytest.raises(pw.PriorwiseError, match=words):
            pw.simulate(MMRM, design, truth=truth | wrong, **options)
    with pytest.raises(pw.PriorwiseError, match="no column for ar"):
        pw.simulate(AR, design, truth=truth, **options)


@SLOW
def test_a_tuned_ridge_a_smooth_and_an_offset():
    data = DATA[AR].assign(y=lambda d: d.y + 2 * d.w)
    fit = pw.fit(f"{AR} + region + offset(2 * w)", data, priors=pw.Ridge("cv"), draws=300, seed=1)
    assert fit.draws["ar"].mean() == pytest.approx(fitted(AR).draws["ar"].mean(), abs=0.02)
    assert fit.shrinkage().factor.between(0, 1).all()
    smooth = pw.fit(f"{AR} + s(w)", data, draws=300, seed=1)
    rise = smooth.contrast({"x": 0, "w": 1.5}, {"x": 0, "w": 1})
    assert rise["mean"].item() == pytest.approx(1, abs=3 * rise["sd"].item())


def test_arviz_gets_the_reported_parameters_and_each_row_given_the_rest():
    tree, data = fitted(MMRM).to_arviz(), DATA[MMRM]
    assert list(tree.posterior.data_vars) == list(fitted(MMRM).draws)
    known = data[1:].query(f"store == {data.store[0]}")
    mean, sd = conditional(fitted(MMRM), oracle.unstructured, known, data[:1])
    found = tree.log_likelihood["y"].to_numpy()[..., 0].ravel()
    np.testing.assert_allclose(found, stats.norm.logpdf(data.y[0], mean, sd))


def test_the_command_line_fits_dates_and_forecasts(tmp_path, capsys):
    days = pd.date_range("2024-01-01", periods=31, freq="W-MON")
    data = DATA[AR].assign(week=lambda d: days[d.week])
    data.to_csv(rows := tmp_path / "rows.csv", index=False)
    data[:1].assign(week=days[-1]).drop(columns="y").to_csv(
        new := tmp_path / "new.csv", index=False
    )
    saved = tmp_path / "fit.pw"
    words = ["fit", rows, AR, "--prior", "ar=Normal(0.8, 0.2)", "--save", saved]
    assert not main([*map(str, words)])
    printed = capsys.readouterr().out
    assert "8 series, in steps of 1 week" in printed
    assert "Normal(0.8, 0.2) on (-1, 1)" in printed
    assert not main(["predict", str(saved), str(new), "-o", str(out := tmp_path / "out.csv")])
    expected = fitted(AR).predict(DATA[AR][:1].assign(week=30))["mean"].item()
    assert pd.read_csv(out)["mean"].item() == pytest.approx(expected, abs=0.05)


@SLOW
@both
def test_a_report_is_written_with_and_without_the_rows(formula, tmp_path):
    fitted(formula).save(tmp_path / "fit.pw")
    for fit in (fitted(formula), pw.load(tmp_path / "fit.pw")):
        fit.report(tmp_path / "report.html")
        assert fit.result.design.series.describe() in (tmp_path / "report.html").read_text()


@SLOW
@pytest.mark.parametrize(
    ("formula", "series", "length"), [(AR, 1, 200), (AR, 20, 10), (MMRM, 60, 4)]
)
def test_the_remedy_covers_at_its_rate_and_leaves_the_checks_silent(formula, series, length):
    studies, covered, spoke, blamed = 200, 0, 0, 0
    for seed in range(studies):
        data = panel(seed, series, length, ar=0.8, kept=0.9).sort_values(["store", "week"])
        belief = pw.LPTN(np.random.default_rng([seed, 1]).normal(0.5, 0.1), 0.1)
        fit = pw.fit(
            formula, data[["store", "week", "x", "y"]], priors={"x": belief}, draws=500, seed=seed
        )
        ends = np.quantile([fit.draws["Intercept"], fit.draws["x"]], [0.025, 0.975], axis=(1, 2))
        covered += (ends[0] < [1, 0.5]) & (ends[1] > [1, 0.5])
        spoke += not fit.check().passed.all()
        blamed += fit.conflicts().verdict[0] in ("set aside", "overrides data", "undecided")
    print(formula, covered / studies, spoke / studies, blamed / studies)
    assert np.all(np.abs(covered / studies - 0.95) < 3 * np.sqrt(0.95 * 0.05 / studies))
    assert max(spoke, blamed) <= 0.05 * studies
