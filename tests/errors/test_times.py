"""How ar() and unstructured() are written, and how they read their columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import priorwise as pw
from priorwise.data.prepare import prepare
from tests.errors.oracle import panel

KEPT = np.array([0, 1, 2, 3, 5, 6, 7, 8, 9, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23, 25])
MONTHS = pd.date_range("2019-11-01", periods=26, freq="MS")


def dates(frequency, start="2023-12-20", **options):
    return pd.date_range(start, periods=26, freq=frequency, **options)


TIMES = [
    ("1", np.arange(26) + 1990),
    ("5", 5 * np.arange(26) + 1900),
    ("0.1", np.arange(26) / 10),
    ("0.08333", 1990 + np.arange(26) / 12),
    ("0.0832", np.round(1990 + np.arange(26) / 12, 2)),
    ("1", np.arange(26).astype(str)),
    ("1 day", dates("D")),
    ("1 day", dates("D", "2024-03-20", tz="Europe/Berlin")),
    ("1 working day", dates("B")),
    ("1 working day", pd.bdate_range("2024-01-01", periods=26, freq="C", weekmask="1111110")),
    ("1 week", dates("W")),
    ("1 week", dates("W-MON") + pd.to_timedelta((np.arange(26) == 7) * 1, "D")),
    ("1 week", dates("W").strftime("%Y-%m-%d")),
    ("1 week", dates("W").to_period("W")),
    ("1 week", dates("W").strftime("%G%V").astype(int)),
    *(("1 week", dates("W").strftime(how)) for how in ("%m/%d/%Y", "%d/%m/%y", "%Y/%m/%d")),
    ("1 week", dates("W").strftime("%G-W%V")),
    *(("1 month", MONTHS.strftime(how)) for how in ("%b %Y", "%YM%m", "%Y/%m", "%d.%m.%Y")),
    ("4 weeks", dates("28D")),
    ("1 month", MONTHS),
    ("1 month", MONTHS.tz_localize("Asia/Tokyo")),
    ("1 month", dates("ME")),
    ("1 month", dates("BME")),
    ("1 month", dates("WOM-1FRI")),
    ("1 month", MONTHS.to_period("M")),
    ("1 month", MONTHS.year * 100 + MONTHS.month),
    ("1 month", MONTHS.strftime("%Y%m%d").astype(int)),
    ("1 quarter", dates("QE")),
    ("1 quarter", dates("QS").to_period("Q").astype(str)),
    ("1 quarter", dates("QS").year + dates("QS").quarter / 10),
    ("1 year", dates("YS")),
    ("1 hour", dates("h", "2024-03-30 14:00", tz="Europe/Berlin")),
    ("15 minutes", dates("15min")),
]


@pytest.mark.parametrize(("step", "times"), TIMES, ids=[step for step, _ in TIMES])
def test_the_step_is_the_one_that_is_meant(step, times):
    data = pd.DataFrame({"t": times, "y": np.sin(np.arange(26))}).iloc[KEPT[::-1]]
    prepared = prepare("y ~ ar(t)", data)
    assert prepared.design.series.describe() == f"ar(t): 1 series, in steps of {step}"
    assert np.array_equal(np.rint(np.diff(prepared.rows.series.time)), np.diff(KEPT[::-1]))
    assert not prepared.notes


@pytest.mark.parametrize(
    "times", [MONTHS.strftime("%m/%d/%Y"), dates("YE", "1955").strftime("%m/%d/%y")]
)
def test_dates_that_read_in_two_ways_are_refused(times):
    with pytest.raises(pw.PriorwiseError, match="does not settle its day, month and year"):
        prepare("y ~ ar(t)", pd.DataFrame({"t": times, "y": np.sin(np.arange(26))}))


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.lists(st.integers(1, 9), min_size=2, max_size=12), st.sampled_from([1, 7, 0.25, 1e-3]))
def test_gaps_count_within_each_series_whatever_the_units(gaps, unit):
    steps = np.cumsum([0, 1, *gaps])
    times = np.append(steps, steps + 0.37) * unit
    data = pd.DataFrame({"t": times, "s": np.repeat(["a", "b"], len(steps)), "y": 0.0})
    found = prepare("y ~ ar(t | s)", data).rows.series.time.reshape(2, -1)
    assert np.array_equal(np.rint(found - found[:, :1]), [steps, steps])


def test_order_dropped_rows_and_spellings_do_not_matter():
    data = panel(1).assign(one=1)
    first = pw.fit("y ~ x + ar(week | store)", data, seed=1).summary()
    other = pd.concat([data, data.head(1).assign(week=np.nan)]).sort_values("x")
    with pytest.warns(pw.PriorwiseWarning, match="Dropped 1 "):
        second = pw.fit("y ~ ar (week|store:one) + x", other, seed=1).summary()
    assert np.all(np.abs(first["median"] - second["median"]) < 0.15 * first["sd"])
    assert prepare("y ~ . + ar(week | store)", data).design.variables == ("x", "region", "w", "one")


def test_visits_may_be_labels():
    data = panel(2, 20, 3).assign(visit=lambda d: np.array(["day 1", "month 1", "year 1"])[d.week])
    fit = pw.fit("y ~ x + unstructured(visit | store)", data, priors={"cor(store)": 0.3}, seed=1)
    assert list(fit.draws)[3:] == [f"sigma(visit[{v}])" for v in ("day 1", "month 1", "year 1")]
    np.testing.assert_allclose(fit.draws["cor(visit[month 1], visit[year 1])"], 0.3)
    assert 0 < fit.probability("sigma(visit[day 1]) > sigma(visit[year 1])") < 1


AR, MMRM = "y ~ x + ar(week | store)", "y ~ x + unstructured(week | store)"
DATA = panel(3, 12, 4, kept=1).assign(
    count=1,
    word=lambda d: "week " + d.week.astype(str),
    anytime=lambda d: d.week + d.w / 3,
    level=lambda d: d.x + d.store**2,
    change=lambda d: d.y * (d.week > 0),
    copied=lambda d: d.y.where(d.week != 3, d.store.map(d[d.week == 1].set_index("store").y)),
)
REFUSED = [
    ("y ~ x + ar(week)", {}, r"rows \d+ and \d+ both have week \d.*ar\(week \| store\)"),
    ("y ~ unstructured(week | region)", {}, "and region 0, and a time cannot repeat"),
    ("y ~ ar(week | x)", {}, "no series has two rows"),
    ("y ~ ar(word | store)", {}, "which is not a time"),
    ("y ~ unstructured(anytime | store)", {}, "at most 30 visits"),
    ("y ~ ar(time=week, gr=store)", {}, r"ar\(week \| store\) for many"),
    ("y ~ unstructured(week)", {}, r"Write unstructured\(visit \| id\)"),
    ("y ~ us(week | store)", {}, r"write unstructured\(visit \| id\)"),
    ("y ~ x:ar(week | store)", {}, "stand alone"),
    (f"{AR} + unstructured(week | store)", {}, "one structure"),
    ("y ~ x; sigma ~ ar(week | store)", {}, "belongs in the main formula"),
    ("y ~ x + unstructured(week | store); sigma ~ x", {}, "a formula for sigma"),
    ("count ~ ar(week | store)", {"family": "poisson"}, "Gaussian errors.*poisson"),
    (AR, {"family": "student"}, "Gaussian errors.*student"),
    (AR, {"freq_weights": "count"}, "freq_weights has no meaning"),
    (AR, {"priors": {"ar": 1}}, "ar"),
    (AR, {"priors": {"ar": pw.HalfNormal(1)}}, "one belief such as"),
    (AR, {"priors": {"ar": pw.Normal(2, 1)}}, "centred between -1 and 1"),
    (MMRM, {"sigma": pw.HalfNormal(1)}, r"sigma= has no meaning.*sigma\(week\)"),
    (MMRM, {"priors": {"cor(week)": -0.5}}, "strictly between -0.333"),
    (MMRM, {"priors": {"cor(week)": pw.LKJ(), "cor(store)": 0}}, "two priors"),
    (f"{MMRM} + (1 | store)", {}, "Drop that group term"),
    ("level ~ x + ar(week | store)", {}, "No posterior.*never change within a series"),
    ("change ~ x + unstructured(week | store)", {}, "No posterior.*at week 0 follows exactly"),
    ("copied ~ unstructured(week | store)", {}, "at week 3 follows exactly.*from that at 1"),
]


@pytest.mark.parametrize(("formula", "options", "words"), REFUSED)
def test_what_has_no_meaning_is_refused_in_words(formula, options, words):
    with pytest.raises(pw.PriorwiseError, match=words):
        pw.fit(formula, DATA, **options)


def test_averaging_is_refused():
    with pytest.raises(pw.PriorwiseError, match="needs independent rows"):
        pw.average(AR, DATA)
