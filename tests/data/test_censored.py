"""`Surv` and `Interval` become a low end, a high end and an entry."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import priorwise as pw
from priorwise.data.design.design import Design
from priorwise.data.prepare import prepare

INF = np.inf
DATA = pd.DataFrame(
    {
        "start": [0, 1, 0, 2.5],
        "time": [3, 4, 5, 6],
        "dead": [1, 0, 0, 1],
        "status": [2, 1, 1, 2],
        "fate": ["died", "alive", "lost", "died"],
        "x": [0.1, 0.5, 0.2, 0.9],
        "site": list("abab"),
        "low": [np.nan, 1, 2, 3],
        "high": [1, 1, np.nan, 4],
    }
)
FOLLOWED = [[3, 3, -INF], [4, INF, -INF], [5, INF, -INF], [6, 6, -INF]]


@pytest.mark.parametrize(
    ("left", "event"),
    [
        ("Surv(time, dead)", None),
        ("Surv(time, event=dead)", None),
        ("Surv(time, status == 2)", None),
        ("Surv(time, fate == 'died')", None),
        ("Surv(time, fate not in ['alive', 'lost'])", None),
        ("Surv(time, status)", 2),
        ("Surv(time, status)", "2"),
        ("Surv(time, fate)", "died"),
        ("Surv(time, 1 - dead)", 0),
    ],
)
def test_every_way_to_name_the_event_gives_the_same_rows(left, event):
    prepared = prepare(f"{left} ~ x", DATA, event=event)
    assert_array_equal(prepared.rows.response, FOLLOWED)
    assert re.match("2 events, where .*; 2 censored", prepared.notes[0])
    design = Design.from_dict(json.loads(json.dumps(prepared.design.to_dict())))
    assert_array_equal(design.encode(DATA, response=True).rows.response, FOLLOWED)


@pytest.mark.parametrize("dead", [DATA.dead == 1, list("1001"), ["TRUE", "FALSE", "false", "True"]])
def test_a_status_may_be_truth_values_or_text(dead):
    assert_array_equal(
        prepare("Surv(time, dead) ~ x", DATA.assign(dead=dead)).rows.response, FOLLOWED
    )


def test_late_entry_and_strata():
    prepared = prepare("Surv(start, time, dead) ~ x + strata(site)", DATA)
    assert_array_equal(prepared.rows.response[:, 2:], [[-INF, 0], [1, 1], [-INF, 0], [2.5, 1]])
    assert prepared.design.names == ("Intercept", "x")
    assert "2 with late entry" in prepared.notes[0]
    new = prepared.design.encode(DATA[["x", "site"]][::-1]).rows
    assert_array_equal(new.response[:, 3], [1, 0, 1, 0])
    crossed = prepare("Surv(time, dead) ~ strata(site, x > 0.3 ^ 2 + 0.1)", DATA)
    assert_array_equal(crossed.rows.response[:, 3], [0, 2, 1, 2])


def test_an_empty_end_is_open_and_two_are_a_missing_value(tmp_path):
    ends = [[-INF, 1], [1, 1], [2, INF], [3, 4]]
    data = pd.concat([DATA, pd.DataFrame({"x": [1.0]})])
    data.to_csv(path := tmp_path / "ends.csv", na_rep="NA", index=False)
    for source in (data, path):
        with pytest.warns(pw.PriorwiseWarning, match="Dropped 1 of 5"):
            prepared = prepare("Interval(low, high) ~ x", source, reduce=True)
        assert_array_equal(prepared.rows.response[:, :2], ends)
        assert prepared.triangle is None
    logged = prepare("Interval(log(low), log(high)) ~ x", DATA, missing="raise")
    assert_array_equal(logged.rows.response[:, 0], [-INF, *np.log([1, 2, 3])])
    floored = prepare("Interval(where(time <= 3, -np.inf, time), time) ~ x", DATA)
    assert_array_equal(floored.rows.response[:2, :2], [[-INF, 3], [4, 4]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(time, status) ~ x", "holds 1, 2, so it is not clear .* event=2"),
        ("Surv(time, fate) ~ x", "holds alive, died, lost"),
        ("Surv(start, time) ~ x", r"\(start, stop, event\)"),
        ("Surv(time) ~ x", r"write Surv\(time, event\); or the time alone"),
        ("Surv(low, high, type='interval2') ~ x", r"Interval\(low, high\)"),
        ("Surv(time, status, event=2) ~ x", "status == 2"),
        ("Surv(time, start, dead) ~ x", "Row 1 of `start` is 0, which is not after its start, 3"),
        ("Surv(time, time, dead) ~ x", "not after its start"),
        ("Surv(time - 4, dead) ~ x", "Row 1 .* cannot be negative"),
        ("Surv(day, dead) ~ x", "is a date"),
        ("Interval(time, start) ~ x", "Row 1 of `start` is 0, which is below its low end"),
        ("Interval(log(low - 2), high) ~ x", "Row 2 .* cannot be that end"),
        ("x ~ Surv(time, dead)", "is a response"),
        ("log(Surv(time, dead)) ~ x", "cannot stand inside"),
        ("time ~ strata(site)", "needs Surv"),
        ("Surv(time, dead) ~ strata(site) + strata(fate)", r"strata\(a, b\)"),
        ("time | cens(dead) ~ x", r"write Surv\(time, event\)"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cure(formula, message):
    with pytest.raises(pw.PriorwiseError, match=message):
        prepare(formula, DATA.assign(day=pd.date_range("2020-01-01", periods=4)))


def test_a_status_that_may_mean_something_else_is_not_passed_over():
    with pytest.raises(pw.PriorwiseError, match="both 'died' and 'Died'"):
        prepare("Surv(time, f) ~ x", DATA.assign(f=["died", "Died", "no", "no"]), event="died")
    with pytest.warns(pw.PriorwiseWarning, match="event=0"):
        prepare("Surv(time, CNSR) ~ x", DATA.assign(CNSR=DATA.dead))
    assert "'alive', 'lost'" in prepare("Surv(time, fate) ~ x", DATA, event="died").notes[1]
