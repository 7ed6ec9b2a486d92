"""Which rows the checks take for a series or a cluster, however the data are laid out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import priorwise as pw
from benchmarks import checks as cases
from priorwise.data.files import delimited
from priorwise.results import head
from priorwise.studies.checks import findings, sample
from tests.studies.checked import PANEL, QUICK, failed, fitted, made, words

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


def test_the_first_of_many_rows_that_are_sorted_by_the_response_show_no_clusters():
    generator = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=320).repeat(100)})
    data["x"] = generator.normal(size=len(data))
    data["y"] = generator.poisson(np.exp(data.x / 2))
    assert pw.fit("y ~ x", data.sort_values("y"), family="poisson", **QUICK).check().passed.all()


def test_a_table_of_frequencies_is_checked_as_its_rows():
    y = np.random.default_rng(0).negative_binomial(2, 0.3, 500)
    table = pd.DataFrame({"y": y}).value_counts().reset_index()
    found = pw.fit("y ~ 1", table, family="poisson", freq_weights="count", **QUICK).check()
    assert found.statistic["dispersion"] == pytest.approx(y.var(ddof=1) / y.mean(), rel=0.02)


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_code_outside_the_sampled_rows_is_found(column, monkeypatch):
    monkeypatch.setattr(head, "MOST_ROWS", 100)
    monkeypatch.setattr(sample, "SPREAD_ROWS", 200)
    formula, data, _ = made(cases.miscoded, column=column, rows=4000, wrong=0)
    data.loc[3210, column] = -99.99
    assert f"In row 3211 (counting from 1), {column} lies" in words(pw.fit(formula, data, **QUICK))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: data, {}),
        (lambda data: data.sort_values("y"), {}),
        (
            lambda data: data.assign(y=data.y * np.exp(data.x)).sort_values("y"),
            {"outliers", "unequal variance"},
        ),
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


@pytest.mark.parametrize("order", [["store", "week"], ["week", "store"], ["chance"]])
def test_the_first_rows_of_a_large_panel_give_the_widening_of_all(order):
    formula, data, _ = made(cases.panel, units=4000, times=50, correlation=0.8)
    data = data.assign(chance=np.random.default_rng(0).random(len(data))).sort_values(order)
    found = findings(pw.fit(formula, data, **QUICK).result)["autocorrelation"]
    assert found.remedy == "+ ar(week | store)"
    wanted = np.sqrt(linalg.toeplitz(0.64 ** np.arange(50)).sum() / 50)
    assert found.widening["x"] == pytest.approx(wanted, rel=0.08)


def test_later_changes_to_the_data_change_nothing():
    data = PANEL[1].copy()
    fit = pw.fit("y ~ x", data, **QUICK)
    data.loc[:, ["week", "store"]] = 0
    pd.testing.assert_frame_equal(fit.check(), fitted(PANEL).check())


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


def test_a_far_dose_that_many_rows_share_is_offered_a_term_and_not_discounted():
    dose = np.tile([0, 0, 0, 0, 1, 1, 1, 1, 10], 30)
    data = pd.DataFrame({"dose": dose, "y": np.random.default_rng(0).normal(2 * (dose > 0))})
    row = pw.fit("y ~ dose", data, **QUICK).check().loc["outliers"]
    assert (row.passed, row.remedy) == (False, "correct the rows, or add a term")
    assert pw.fit("y ~ dose + I(dose == 10)", data, **QUICK).check().passed["outliers"]
