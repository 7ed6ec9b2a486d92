"""The checks of a model: their rates, their widening against dense algebra, and what they say."""

import json
import pickle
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
from priorwise.cli import main
from priorwise.data.files import delimited
from priorwise.results import head
from priorwise.studies.checks import findings, sample
from priorwise.studies.verdicts import Evidence, verdict
from tests.inference.test_ancillary import OwnLevel
from tests.storage.sample import FOLDER

QUICK = {"draws": 250, "chains": 2, "seed": 1}


def made(study, seed=0, **options):
    return study(np.random.default_rng(seed), **options)


def fitted(study, **changes):
    formula, data, options = study
    return pw.fit(formula, data, **QUICK | options | changes)


def failed(fit):
    table = fit.check()
    return table.remedy[~table.passed].to_dict()


def words(fit):
    return " ".join(str(fit).split())


PANEL = made(cases.panel, units=30, times=25, correlation=0.8)
SERIES = made(cases.correlated, rows=300)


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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ar, 100 rows", "ar, panel with C(store)", "counts, quadratic"])
def test_a_wrong_model_is_spoken_of_and_true_beliefs_are_not_blamed(name):
    check, study = cases.WRONG[name]
    counts = cases.tally(study, 200, beliefs=True, seed=1)
    assert counts[check] >= 190
    assert counts["blamed"] <= 10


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


DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * PANEL[1].week, "D")
LAYOUTS = {
    "by store": (lambda d: d, "+ ar(week | store)"),
    "by week": (lambda d: d.sort_values(["week", "store"]), "+ ar(week | store)"),
    "by response": (lambda d: d.sort_values("y"), "+ ar(week | store)"),
    "backwards": (lambda d: d[::-1], "+ ar(week | store)"),
    "with gaps": (lambda d: d.sample(frac=0.6, random_state=0), "+ ar(week | store)"),
    "dates": (lambda d: d.assign(on=DAYS).drop(columns="week"), "+ ar(on | store)"),
    "dates as text": (
        lambda d: d.assign(week=DAYS.astype(str)).sample(frac=1, random_state=0),
        "+ ar(week | store)",
    ),
    "other words": (
        lambda d: d.rename(columns={"week": "Woche", "store": "der Laden"}).sort_values("Woche"),
        "+ ar(Woche | `der Laden`)",
    ),
    "two keys": (
        lambda d: d.assign(brand=d.store % 3, store=d.store // 3),
        "+ ar(week | store:brand)",
    ),
    "visits": (
        lambda d: d[d.week < 4].assign(week=lambda d: "V" + d.week.astype(str)),
        "+ unstructured(week | store)",
    ),
    "no time": (lambda d: d.drop(columns="week"), 'cluster="store"'),
    "no columns": (lambda d: d[["x", "y"]], "+ ar(time)"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_remedy_names_the_datas_own_columns(name):
    change, remedy = LAYOUTS[name]
    assert failed(pw.fit("y ~ x", change(PANEL[1]), **QUICK))["autocorrelation"] == remedy


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx", "polars"])
def test_every_source_gives_the_frames_checks(ending, tmp_path):
    data, path = PANEL[1].sort_values("week").assign(note="01/02/2024"), tmp_path / f"a.{ending}"
    if ending == "polars":
        path = pytest.importorskip("polars").from_pandas(data)
    else:
        getattr(data, "to_excel" if ending == "xlsx" else f"to_{ending}")(path, index=False)
    found, wanted = (pw.fit("y ~ x", each, **QUICK).check() for each in (path, data))
    pd.testing.assert_frame_equal(found, wanted)


@pytest.mark.parametrize("name", cases.NO_SERIES)
def test_rows_sorted_by_a_curved_predictor_are_no_series(name):
    assert cases.tally(cases.NO_SERIES[name], 10)["autocorrelation"] <= 1


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from([[], ["arm"], ["arm", "dose"]]), st.booleans(), st.integers(0, 99))
def test_rows_sorted_by_the_response_are_no_series(within, rising, seed):
    generator = np.random.default_rng(seed)
    data = pd.DataFrame(generator.integers(0, (3, 4), (120, 2)), columns=["arm", "dose"])
    data["y"] = data.dose + generator.normal(size=120)
    data = data.sort_values([*within, "y"], ascending=rising).assign(number=np.arange(120))
    row = pw.fit("y ~ C(arm) + dose", data, **QUICK).check().loc["autocorrelation"]
    assert row.passed
    assert np.isnan(row.p_value)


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


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "unclear"),
        ({"pull": 2}, "unclear"),
        ({"sd_ratio": 1.2, "kept": 0.5}, "unclear"),
        ({"p_widened": 0.0099}, "set aside"),
        ({"p_widened": np.nan}, "set aside"),
        ({"rival_kept": 0.9}, "set aside"),
        ({"p_value": 0.5, "kept": 0.5, "rival_kept": 0.5, "p_widened": 0.7}, "undecided"),
        ({"p_value": 0.02, "p_widened": 0.099}, "strained"),
        ({"p_value": 0.02, "p_widened": 0.1}, "unclear"),
        ({"p_value": 0.5, "p_widened": 0.7}, "agrees"),
    ],
)
def test_the_rule_for_unclear(changes, expected):
    evidence = Evidence(0.001, 0.05, 0.1, 1.0, 1.0, None, p_widened=0.01)
    assert verdict(evidence._replace(**changes)) == expected


def believing(study, errors, kind=pw.Normal):
    """With a tight belief about x, this many of the model's standard errors from the data."""
    row = fitted(study).summary().loc["x"]
    return fitted(study, priors={"x": kind(row["mean"] + errors * row["sd"], row["sd"] / 10)})


@pytest.fixture(scope="module")
def unclear():
    return believing(PANEL, 3.5)


def test_a_failed_check_leads_everywhere_and_no_belief_is_blamed(unclear, tmp_path):
    assert list(unclear.conflicts().verdict) == ["unclear"]
    (warning,) = unclear.to_dict()["warnings"]
    assert words(unclear).startswith(f"Failed check: autocorrelation Warning: {warning} Model:")
    for phrase in ("too narrow, by a factor of", "+ ar(week | store)", 'cluster="store"'):
        assert phrase in warning
    assert "mend the model before blaming the belief" in words(unclear)
    unclear.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index("autocorrelation check failed") < page.index('class="lead"')


@pytest.mark.parametrize("errors", [12, 300])
def test_a_belief_that_is_wrong_beyond_the_widening_is_still_blamed(errors):
    fit = believing(made(cases.correlated, rows=300, of_x=0), errors)
    assert list(fit.conflicts().verdict) == ["overrides data"]
    assert list(failed(fit)) == ["autocorrelation"]  # which the belief's residuals would hide
    assert "even allowing for the autocorrelation" in words(fit)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_residuals_of_a_wrong_belief_do_not_excuse_it(family):
    x, generator = np.sin(np.arange(200) / 15), np.random.default_rng(0)
    y = pw.families.resolve(family).sample(1 + x, np.ones(200), np.ones(1), generator)
    fit = believing(("y ~ x", {"x": x, "y": y}, {"family": family}), -15)
    assert np.corrcoef(fit.residuals()[1:], fit.residuals()[:-1])[0, 1] > 0.3
    assert not failed(fit)
    assert list(fit.conflicts().verdict) == ["overrides data"]
    assert "The model passed its checks for autocorrelation" in fit.to_dict()["warnings"][0]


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


def test_a_table_of_frequencies_is_checked_as_its_rows():
    y = np.random.default_rng(0).negative_binomial(2, 0.3, 500)
    table = pd.DataFrame({"y": y}).value_counts().reset_index()
    found = pw.fit("y ~ 1", table, family="poisson", freq_weights="count", **QUICK).check()
    assert found.statistic["dispersion"] == pytest.approx(y.var(ddof=1) / y.mean(), rel=0.02)


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_code_outside_the_sampled_rows_is_found(column, monkeypatch):
    monkeypatch.setattr(head, "MOST_ROWS", 100)
    monkeypatch.setattr(sample, "_SPREAD_ROWS", 200)
    formula, data, _ = made(cases.miscoded, column=column, rows=4000, wrong=0)
    data.loc[3210, column] = -99.99
    assert f"In row 3211 (counting from 1), {column} lies" in words(pw.fit(formula, data, **QUICK))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: data, {}),
        (lambda data: data.sort_values("y"), {}),
        (lambda data: data.assign(y=data.y.mask(data.index == 3900, -999)), {"outliers"}),
        (lambda data: data.assign(y=data.y.rolling(5, 1).mean()), {"autocorrelation"}),
    ],
)
def test_a_streamed_fit_is_checked(change, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "STREAM_BYTES", 1000)
    monkeypatch.setattr(delimited, "PART_CELLS", 2000)
    formula, data, _ = made(cases.drawn("gaussian", 4000))
    change(data[["x", "z", "y"]]).to_csv(tmp_path / "data.csv", index=False)
    fit = pw.fit(formula, tmp_path / "data.csv", **QUICK)
    assert fit.result.model.rows is None
    assert set(failed(fit)) == set(expected)
    assert fit.plot("residuals").axes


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


@pytest.mark.parametrize("order", [["store", "week"], ["week", "store"], ["chance"]])
def test_the_first_rows_of_a_large_panel_give_the_widening_of_all(order):
    formula, data, _ = made(cases.panel, units=4000, times=50, correlation=0.8)
    data = data.assign(chance=np.random.default_rng(0).random(len(data))).sort_values(order)
    found = findings(pw.fit(formula, data, **QUICK).result)["autocorrelation"]
    assert found.remedy == "+ ar(week | store)"
    wanted = np.sqrt(linalg.toeplitz(0.64 ** np.arange(50)).sum() / 50)
    assert found.widening["x"] == pytest.approx(wanted, rel=0.08)


def test_residuals_are_those_of_least_squares_in_the_datas_own_places():
    data = SERIES[1].assign(x=SERIES[1].x.mask(lambda x: x.index == 5))
    with pytest.warns(pw.PriorwiseWarning):
        found = pw.fit("y ~ x", data, sigma=2, **QUICK).residuals()
    np.testing.assert_array_equal(found.index, np.delete(np.arange(300), 5))
    np.testing.assert_allclose(found, smf.ols("y ~ x", data).fit().resid / 2, atol=1e-9)


def test_later_changes_to_the_data_change_nothing():
    data = PANEL[1].copy()
    fit = pw.fit("y ~ x", data, **QUICK)
    data.loc[:, ["week", "store"]] = 0
    pd.testing.assert_frame_equal(fit.check(), fitted(PANEL).check())


def test_a_saved_fit_keeps_what_was_found(unclear, tmp_path):
    unclear.save(tmp_path / "fit.pw")
    loaded = pw.load(tmp_path / "fit.pw")
    pd.testing.assert_frame_equal(loaded.check(), unclear.check())
    assert repr(loaded) == repr(unclear)
    with pytest.raises(pw.PriorwiseError, match="saved without them"):
        loaded.residuals()
    unclear.save(tmp_path / "fit.pw", rows=True)
    loaded = pw.load(tmp_path / "fit.pw")
    pd.testing.assert_series_equal(loaded.residuals(), unclear.residuals())
    assert loaded.plot("residuals", "x").axes


def test_a_file_of_format_1_is_checked_if_it_has_rows():
    assert pw.load(FOLDER / "binary.pw").check().passed.all()
    old = pw.load(FOLDER / "sampled.pw")
    assert "saved before models were checked" in words(old)
    with pytest.raises(pw.PriorwiseError, match="saved without them"):
        old.check()


def test_a_pickle_holds_no_column_that_nothing_uses():
    data = PANEL[1].assign(email=[f"secret{at}" for at in range(750)], cells=[[0]] * 750)
    fit = pw.fit("y ~ x", data, **QUICK)
    content = pickle.dumps(fit)
    assert b"secret" not in content
    pd.testing.assert_frame_equal(pickle.loads(content).check(), fit.check())


def test_figures_show_the_residuals_against_time_a_predictor_or_a_group(unclear):
    labels = [axes.get_xlabel() for axes in unclear.plot("residuals").axes]
    assert labels == ["fitted value", "normal quantile", "week", "store"]
    against_x, by_store = unclear.plot("residuals", ["x", "store"]).axes
    order = np.argsort(PANEL[1].x)
    wanted = np.column_stack([PANEL[1].x, unclear.residuals()])[order]
    np.testing.assert_allclose(against_x.lines[1].get_xydata(), wanted)
    means = unclear.residuals().groupby(PANEL[1].store.to_numpy()).mean().sort_values()
    np.testing.assert_allclose(by_store.lines[2].get_ydata().astype(float), means)
    with pytest.raises(pw.PriorwiseError, match="week"):
        unclear.plot("residuals", "weak")


def test_the_command_line_gives_checks_and_residuals(tmp_path, capsys):
    command = ["fit", "example:investment", "invest ~ value + capital", "--seed", "1"]
    assert main([*command, "--check", "--residuals", str(tmp_path / "out.csv")]) == 0
    text = capsys.readouterr().out
    assert text.startswith("Failed check")
    assert "+ ar(year | firm)" in text
    assert "autocorrelation failed" in " ".join(text.split("\nChecks\n")[1].split())
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["row", "residual"]
    assert list(written.row) == list(range(1, 221))
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["checks"]["autocorrelation"]["remedy"] in record["warnings"][0]


@pytest.mark.parametrize(
    ("name", "terms", "draw", "is_cluster"),
    [
        ("hospital", "x", lambda g: g.negative_binomial(0.5, 0.4, 900), False),
        ("hospital", "x + hospital", lambda g: g.negative_binomial(0.5, 0.4, 900), False),
        ("household", "x + household", lambda g: 1 + g.poisson(2, 900), False),
        ("n_customer", "x", lambda g: g.poisson(40, 900), False),
        ("hospital", "x", lambda g: g.integers(0, 12, 900), True),
        ("hospital", "x", lambda g: g.choice(20, 900, p=g.dirichlet(np.ones(20))), True),
        ("site", "x", lambda g: g.geometric(0.4, 900).clip(1, 9), True),
        ("hospital_id", "x", lambda g: g.poisson(3, 900), True),
    ],
)
def test_a_count_is_no_cluster_whatever_its_name(name, terms, draw, is_cluster):
    generator = np.random.default_rng(0)
    data = pd.DataFrame({name: draw(generator), "x": generator.normal(size=900)})
    data["y"] = np.sin(2 * data[name]) + generator.normal(size=900)
    assert ("clustering" in pw.fit(f"y ~ {terms}", data, **QUICK).check().index) == is_cluster
