"""The step of a time column, as its user means it: a month has no fixed length, nor a working day.

A clock is plain JSON: a `unit` in which times are measured, and the `step` in that unit. It is the
longest that goes a whole number of times into every gap within a series. Times that have no such
step are continuous: their clock counts from an `origin`, in `decimals` of a `span` of its units.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.columns import Column, Labels, is_date, numbers_in, zones_of
from priorwise.data.files.cells import looks_like_date, sure_dates
from priorwise.data.rows import SeriesRows
from priorwise.data.table import Table
from priorwise.numerics.arrays import Floats, Integers

Clock = Mapping[str, Any]

SLACK = 0.3  # of a step: a holiday moves a weekly date by two days, or a first Friday by six
_ROUNDED = 0.15  # of a step, as years in twelfths with two decimals are
_MOST_DECIMALS, _MOST_STEPS = 6, 10_000  # of a step; and of those in a typical gap
_UNEVEN = 10  # steps in a typical gap. A uniform correlation for one would all but rule out theirs
_DIGITS = 12  # of their whole extent, to which continuous times are read
_LAST = 2.0**61  # step of those, so that the difference of any two fits an integer
_FORTNIGHT = 14  # days. Gaps that are all multiples of this or more are meant as such
_YEAR_FIRST, _QUARTER = re.compile(r"\d{4}-\d\d"), re.compile(r"[- ]?Q([1-4])$")
_MONTH = re.compile(r"^(\d{4})(?:[- ]?M|/)(\d\d?)$")
_WEEK = re.compile(r"(\d{4})[-/ ]?W(\d\d?)")
_NAMED_MONTH = re.compile(r"^([A-Za-z]{3,9})[- ](\d{4})$")
_PERIODS = {4: "quarter", 12: "month", 52: "week"}
_YEARS = range(1800, 2200)  # that a code may start with
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def read_times(table: Table, name: str, column: Column, curve: str = "") -> Column:
    """Numbers or dates, for ar() or for this curve. Text must spell those."""
    if not isinstance(column, Labels):
        return column if is_date(column) else table.numbers(name, column)
    if None not in numbers_in(column):
        return table.numbers(name, column)
    dates = spelled_dates(column.values)
    reason = f"which is not a time. Give {curve or 'ar()'} a column of numbers or dates."
    reason += "" if curve else " For named visits, use unstructured()."
    if all(looks_like_date(str(value).strip()) for value in column.values):
        reason = "and the column does not settle its day, month and year. Write the dates as "
        reason += "2024-01-31, or convert them with pandas.to_datetime(..., format=...)."
    table.refuse(name, column, column.holds(dates.isna()), reason)
    return dates.to_numpy()[column.codes]


def spelled_dates(labels: Sequence[Any]) -> pd.DatetimeIndex:
    """Those that a file may hold, and 2024-01, 2024M1, 2024Q1, 2024W05, Jan 2024; or NaT."""
    texts = [_NAMED_MONTH.sub(r"1 \1 \2", str(label).strip()) for label in labels]
    texts = [_MONTH.sub(lambda found: f"{found[1]}-{found[2]:0>2}", text) for text in texts]
    texts = [_QUARTER.sub(lambda found: f"-{3 * int(found[1]) - 2:02}", text) for text in texts]
    if all(map(_WEEK.fullmatch, texts)):
        mondays = [_WEEK.sub(r"\1 \2 1", text) for text in texts]
        return pd.to_datetime(mondays, format="%G %V %u", errors="coerce")
    if not all(map(_YEAR_FIRST.match, texts)) and (dates := sure_dates(texts)):
        return pd.to_datetime(list(dates), utc=True).tz_convert(None)
    texts = [t.partition("/")[0] if _YEAR_FIRST.match(t) else "" for t in texts]  # a week has two
    return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).tz_convert(None)


def in_steps(times: Any, clock: Clock) -> Floats:
    """The times on a clock. They are NaN if they are not of its kind."""
    if "decimals" in clock:
        since = in_steps(times, {"unit": clock["unit"], "step": 1.0}) - clock["origin"]
        return np.rint(since / clock["span"] * 10.0 ** clock["decimals"]).clip(-_LAST, _LAST)
    unit = clock["unit"]
    if unit in ("number", "period"):
        if is_date(times):
            return np.full(len(times), np.nan)
        if unit == "period":
            times = _counted_periods(times, clock)
        return times / clock["step"]
    dates = _dates(times, local=unit != "second")
    days = dates.astype("M8[D]")
    if unit == "month":
        months = days.astype("M8[M]")
        length = (months + np.timedelta64(1, "M")).astype("M8[D]") - months.astype("M8[D]")
        measured = (months - np.datetime64(0, "M")) / np.timedelta64(1, "M") + (
            days - months
        ) / length
    elif unit == "working day":
        known = np.where(np.isnat(days), np.datetime64(0, "D"), days)
        counted = np.busday_count(np.datetime64("1969-12-29"), known, clock["week"])
        closed = ~np.is_busday(known, clock["week"])  # such a day lies between two steps
        measured = np.where(np.isnat(days), np.nan, counted - closed / 2)
    else:
        one = np.timedelta64(1 if unit == "second" else _SECONDS["day"], "s")
        measured = ((dates if unit == "second" else days) - np.datetime64(0, "D")) / one
    return measured / clock["step"]


def find_clock(times: Any, level: Integers) -> Clock | None:
    """The first that suits these series, in which no time repeats; None if they have no step."""
    order, follows = SeriesRows(level, times.astype(float)).in_order
    for clock in _candidates(times, order, follows):
        slack, measured = clock.pop("slack", 0.0), in_steps(times, clock)[order]
        gaps = np.diff(measured)[follows[1:]]
        if slack:  # a drift adds up, so each time is judged from its series' first
            since = measured - measured[np.flatnonzero(~follows)][np.cumsum(~follows) - 1]
            gaps = np.rint(gaps) * (np.abs(since - np.rint(since)).max() <= slack)
        if gaps.min() > 0 and (step := _common_step(gaps)):
            return clock | {"step": step * clock["step"]}
    return None


def is_resolution(clock: Clock, times: Any, level: Integers) -> bool:
    """Whether the step is only the last digit, or the day, to which uneven times were written."""
    return _typical_gap(in_steps(times, clock), level) >= _UNEVEN


def _typical_gap(measured: Floats, level: Integers) -> float:
    order, follows = SeriesRows(level, measured).in_order
    return float(np.median(np.diff(measured[order])[follows[1:]]))


def continuous_clock(times: Any, level: Integers) -> Clock:
    """For series with no step. Dates count in the longest unit that a typical gap reaches.

    The origin is the last time, which a saved fit holds anyway.
    """
    unit = "second" if is_date(times) else "number"
    measured, span = in_steps(times, {"unit": unit, "step": 1.0}), 1
    if unit == "second":
        typical = _typical_gap(measured, level)
        span = next((length for length in _SECONDS.values() if length <= typical), 1)
    decimals = _DIGITS - int(np.ceil(np.log10(np.ptp(measured) / span)))
    return {"unit": unit, "origin": float(measured.max()), "span": span, "decimals": decimals}


def describe(clock: Clock) -> str:
    """One step, or the span of continuous times, in words."""
    unit, step = clock["unit"], clock["span" if "decimals" in clock else "step"]
    if unit == "number":
        return f"{step:.4g}"
    if unit == "period":
        unit = _PERIODS[clock["periods"]]
    longer = {"month": {"year": 12, "quarter": 3}, "day": {"week": 7}, "second": _SECONDS}
    for name, length in longer.get(unit, {}).items():
        if step % length == 0:
            unit, step = name, step / length
            break
    return f"{step:.4g} {unit}{'s' * (step != 1)}"


def _dates(times: Any, local: bool) -> np.ndarray:
    """Numbers are read as 20240131. A calendar is that of the dates' own zone."""
    if not is_date(times):
        texts = np.rint(times).astype(np.int64).astype(str)
        return pd.to_datetime(texts, format="%Y%m%d", errors="coerce").to_numpy()
    if local and len(zones := zones_of(times)) == 1:
        return pd.DatetimeIndex(times, tz="UTC").tz_convert(*zones).tz_localize(None).to_numpy()
    return times


def _candidates(times: Any, order: Integers, follows: np.ndarray) -> Iterator[dict[str, Any]]:
    """Clocks, the likeliest first. With a `slack`, times may lie so far from whole steps."""
    coded = not is_date(times) and 18e6 < times.min() < times.max() < 22e6 and not (times % 1).any()
    if not (is_date(times) or (coded and not np.isnat(_dates(times, True)).any())):
        yield from _periods(times)
        yield {"unit": "number", "step": 1.0}
        return
    days = pd.DatetimeIndex(_dates(times, True)[order]).normalize()
    gaps = np.diff((days - days[0]).days)[follows[1:]]
    if gaps.min() > 0:
        alike = (np.diff(days.day) == 0) | (days.is_month_end[1:] & days.is_month_end[:-1])
        if alike[follows[1:]].all() or np.gcd.reduce(gaps) < _FORTNIGHT:
            yield {"unit": "month", "step": 1.0, "slack": SLACK}
        yield {"unit": "day", "step": 7.0, "slack": SLACK}
        week = np.bincount(days.day_of_week, minlength=7) > 0
        if 5 <= week.sum() < 7 and gaps.min() == 1 and gaps.max() > 1:
            yield {"unit": "working day", "step": 1.0, "week": "".join(map(str, week * 1))}
        yield {"unit": "day", "step": 1.0}
    yield {"unit": "second", "step": 1.0}


def _periods(times: Floats) -> Iterator[dict[str, Any]]:
    """A year followed by its quarter, month or week, as in 202412 or 2024.4."""
    for shift, base in ((1, 10), (10, 10), (1, 100), (100, 100)):
        codes = np.rint(times * shift)
        year, period = np.divmod(codes, base)
        if np.abs(times * shift - codes).max() >= 1e-6 or not np.isin(year, _YEARS).all():
            continue
        clock = {"unit": "period", "step": 1.0, "shift": shift, "base": base}
        turns = np.ptp(year) and period.min() == 1
        if turns and period.max() in (4, 12):
            yield clock | {"periods": int(period.max())}
        elif period.min() >= 1 and (51 if np.ptp(year) else 12) < period.max() <= 53:
            yield clock | {"periods": 52, "long": _long_years(year, period)}


def _long_years(year: Floats, week: Floats) -> list[int]:
    """Those that have a week 53: as in ISO 8601, unless these weeks show another calendar."""
    seen = {int(each) for each in year[week == 53]}
    iso = {each for each in _YEARS if date(each, 12, 28).isocalendar().week == 53}
    ended = seen.union(range(int(year.min()), int(year.max())))
    return sorted(iso if iso & ended == seen else seen)


def _counted_periods(times: Floats, clock: Clock) -> Floats:
    """NaN for a period that its year does not have."""
    year, period = np.divmod(np.rint(times * clock["shift"]), clock["base"])
    long = clock.get("long", ())
    counted = year * clock["periods"] + np.searchsorted(long, year) + period
    exists = (period >= 1) & (period <= clock["periods"] + np.isin(year, long))
    return np.where(exists, counted, np.nan)


def _common_step(gaps: Floats) -> float | None:
    """Their greatest common divisor; or the least of them, if fractions miss that by rounding."""
    if (
        (gaps % 1).any()
        or np.median(gaps) > _MOST_STEPS
        or 60 <= gaps.min() > np.ptp(gaps) / _ROUNDED
    ):
        steps = np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean())
        step = gaps.sum() / steps.sum()
        if np.abs(gaps / step - steps).max() <= _ROUNDED and steps.max() < 10**_DIGITS:
            return float(f"{step:.12g}")
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = gaps * 10**decimals
        if np.abs(scaled - np.rint(scaled)).max() < 1e-3 < scaled.min() and scaled.max() < 1e15:
            step = np.gcd.reduce(np.rint(scaled).astype(np.int64)) / 10**decimals
            return float(step) if np.median(gaps) <= _MOST_STEPS * step else None
    return None
