"""The times that feed a curve that carries, which are more than the rows that are fitted.

A row with no response still has its spend. New rows are laid over the fitted times: each replaces
the spend of its own time, and the other times keep theirs.

Such a term's state has the `series`, their `clock`, and the time at which each one has its
`origin`, from which steps are counted. For a fit that is saved without its rows it also has the
`ends` (series, step, point) from which new rows can resume, and the reference `stocks` there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from priorwise.curves.chain import CurveInput
from priorwise.data.columns import gaps, is_date, shown
from priorwise.data.design.curves import chain_of, checked_input, order_of, source
from priorwise.data.design.levels import Seen, group_codes
from priorwise.data.design.times import SLACK, describe, find_clock, in_steps, read_times
from priorwise.data.formula.expressions import Node
from priorwise.data.rows import SeriesRows
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats, Integers

if TYPE_CHECKING:
    from priorwise.data.design.evaluate import Evaluator

_AT_NEW_YEAR = " If the times are codes that jump or start again each year, give dates instead."


class _Points(NamedTuple):
    level: Integers
    step: Integers
    value: Floats
    position: Integers  # in the user's table; -1 for a fitted time beneath new rows

    def take(self, part: Any) -> _Points:
        return _Points(*(each[part] for each in self))


@dataclass(frozen=True, eq=False)
class Timeline:
    """A table before any row is left out, and where its rows are in each term's series."""

    table: Table
    places: Mapping[str, SeriesRows]  # by term. The step is NaN in a row that lacks a value
    is_new: bool = False  # its series go on from the fitted ones
    fitted: Timeline | None = None  # if it is new, and they were kept

    def input(self, node: Node, evaluator: Evaluator) -> CurveInput:
        """For the evaluator's rows, which are among the table's."""
        state, rows = evaluator.states[node.label], evaluator.table.position
        points = self._points(node, evaluator)
        if self.fitted:
            old = self.fitted._points(node, evaluator)
            old = old._replace(position=np.full(len(old.step), -1))
            points = _Points._make(map(np.concatenate, zip(points, old, strict=True)))
        points = points.take(np.lexsort((points.step, points.level)))
        repeats = np.append(False, (np.diff(points.level) == 0) & (np.diff(points.step) == 0))
        self._check_repeats(node, points, repeats[: len(points.step)])
        distinct = points.take(~repeats[: len(points.step)])
        known, own = distinct.level + 1j * distinct.step, self.places[node.label]
        at = np.searchsorted(self.table.position, rows)
        wanted = own.level[at] + 1j * own.time[at]
        distinct = self._unbroken(node, evaluator, distinct, np.searchsorted(known, wanted))
        point = np.searchsorted(distinct.level + 1j * distinct.step, wanted)
        starts = np.flatnonzero(np.diff(distinct.level, prepend=np.nan))
        resumes = None
        if self.is_new and not self.fitted:
            firsts = (distinct.take(start) for start in starts)
            resumes = np.array([self._resumed(node, evaluator, f) for f in firsts], np.int64)
        bounds = np.append(starts, len(distinct.step))
        return CurveInput(state["number"], distinct.value, bounds, point, resumes)

    def _points(self, node: Node, evaluator: Evaluator) -> _Points:
        own = self.places[node.label]
        table = self.table[known := np.flatnonzero(~np.isnan(own.time))]
        values = checked_input(node, evaluator.on(table).finite(source(node)), table)
        return _Points(own.level[known], own.time[known].astype(np.int64), values, table.position)

    def _check_repeats(self, node: Node, points: _Points, repeats: Any) -> None:
        """New rows may repeat a time if they agree on its value."""
        wrong = repeats & (points.position >= 0)
        if self.is_new:
            wrong &= points.value != np.roll(points.value, 1)
        if wrong.any():
            first, second = points.position[wrong.argmax() - 1 :][:2]
            raise _repeated(node, self.table, first, second, self.is_new)

    def _unbroken(
        self, node: Node, evaluator: Evaluator, points: _Points, used: Integers
    ) -> _Points:
        """Each series that a row is in, up to its first gap, which must come after its rows."""
        same = np.diff(points.level, prepend=np.nan) == 0
        series = np.cumsum(~same) - 1
        breaks = np.cumsum(same & (np.diff(points.step, prepend=0) != 1))
        broken = breaks > breaks[~same][series]
        if broken[used].any():
            after = int(np.argmax(broken & np.isin(series, series[used[broken[used]]])))
            raise self._gap(node, evaluator, *map(points.take, (after - 1, after)))
        return points.take(~broken & np.isin(series, series[used]))

    def _gap(self, node: Node, evaluator: Evaluator, before: _Points, after: _Points) -> Exception:
        time, name = order_of(node)[0].label, source(node).label
        ends = [
            f"the fit's {'other' if at else 'last'} one"
            if each.position < 0
            else f"{_spelled(node, self.table, int(each.position))} in row {each.position + 1}"
            for at, each in enumerate((before, after))
        ]
        count, step = int(after.step - before.step - 1), evaluator.states[node.label]["clock"]
        return PriorwiseError(
            f"In `{node.label}`, {count:,} {time}{'s are' if count > 1 else ' is'} missing, or "
            f"without `{name}`, between {ends[0]} and {ends[1]} (a step is {describe(step)}). What "
            f"is carried over needs every {time}. Add a row for each, with `{name}` 0 if nothing "
            "was spent; its response may be empty."
            + _AT_NEW_YEAR
            * (step["unit"] == "period" or (step["unit"] == "number" and count > 40))
        )

    def _resumed(self, node: Node, evaluator: Evaluator, first: _Points) -> int:
        """The end that a new series goes on from, where the fitted times were not kept."""
        ends, level, step = evaluator.states[node.label]["ends"], int(first.level), int(first.step)
        if level < 0 or step <= 0:
            return -1
        own = {end[1] + 1: number for number, end in enumerate(ends) if end[0] == level}
        if step in own:
            return own[step]
        if own and step > max(own):
            last = first._replace(step=np.array(max(own) - 1), position=np.array(-1))
            raise self._gap(node, evaluator, last, first)
        time = order_of(node)[0].label
        raise PriorwiseError(
            f"In `{node.label}`, {_spelled(node, self.table, int(first.position))} is among the "
            "fitted times, and the fit was saved without its rows, so what was carried into it is "
            f"not known. Start at the first fitted {time} or just after the last, or save the fit "
            "with rows=True."
        )


def lay_out_times(
    nodes: Sequence[Node], evaluator: Evaluator, is_new: bool = False,
    fitted: Timeline | None = None, apart: bool = False,
) -> Timeline:  # fmt: skip
    """That of the evaluator's table. If it is `apart`, no series is one of the fitted ones."""
    places = {node.label: _places(node, evaluator, apart) for node in nodes}
    table = evaluator.table
    return Timeline(table[np.arange(len(table))], places, is_new, fitted)


def _complete(node: Node, evaluator: Evaluator) -> tuple[Integers, Evaluator]:
    """The rows that have all of a term's columns."""
    missing = np.any([gaps(evaluator.table.columns[name]) for name in node.variables()], axis=0)
    rows = np.flatnonzero(~missing)
    return rows, evaluator.on(evaluator.table[rows])


def _series_and_times(node: Node, evaluator: Evaluator, series: Any) -> tuple[Integers, Any]:
    time, *keys = order_of(node)
    times: Any = read_times(evaluator.table, time.label, evaluator.value(time), node.label)
    times = times if is_date(times) else evaluator.check_finite(times, time.label)
    if not keys:
        return np.zeros(len(times), np.int64), times
    return group_codes([evaluator.labels(key) for key in keys], series), times


def _places(node: Node, evaluator: Evaluator, apart: bool) -> SeriesRows:
    state, count = evaluator.states[node.label], len(evaluator.table)
    rows, own = _complete(node, evaluator)
    level, times = _series_and_times(node, own, state["series"])
    measured, origins = in_steps(times, state["clock"]), np.array(state["origins"])
    found, series = np.unique(level, return_inverse=True)
    first = np.full(len(found), np.inf)
    np.fmin.at(first, series, measured)
    if not apart:
        first[found >= 0] = origins[found[found >= 0]]
    since = measured - first[series]
    if (astray := ~(np.abs(since - np.rint(since)) <= SLACK) | (np.abs(since) > 2.0**52)).any():
        position = int(own.table.position[astray.argmax()])
        raise PriorwiseError(
            f"In `{node.label}`, {_spelled(node, own.table, position)} in row {position + 1} is "
            f"not a whole number of steps from the fitted times, whose step is "
            f"{describe(state['clock'])}. Write the times as the fitted rows do."
        )
    levels, steps = np.zeros(count, np.int64), np.full(count, np.nan)
    levels[rows], steps[rows] = level, np.rint(since)
    return SeriesRows(levels, steps)


def learn_times(node: Node, evaluator: Evaluator) -> dict[str, Any]:
    """The series and their clock, from the table before any row is left out."""
    own, (time, *keys) = _complete(node, evaluator)[1], order_of(node)
    labels = [own.labels(key) for key in keys]
    series = [list(each) for each in (Seen.of(labels).in_order() if keys else [()])]
    level, times = _series_and_times(node, own, series)
    order, follows = SeriesRows(
        level, np.unique(times, return_inverse=True)[1].astype(float)
    ).in_order
    if (repeats := follows[1:] & (times[order][1:] == times[order][:-1])).any():
        raise _repeated(node, own.table, *own.table.position[order[repeats.argmax() :][:2]])
    if not follows.any():
        raise PriorwiseError(
            f"In `{node.label}`, no series has two rows, so nothing can be carried over. Check the "
            "column after the bar."
        )
    if (clock := find_clock(times, level)) is None:
        raise PriorwiseError(
            f"In `{node.label}`, the times have no common step. Round `{time.label}` to the step "
            "that you mean, such as whole days or weeks."
        )
    origins = in_steps(times, clock)[order[~follows]]
    return {"series": series, "clock": clock, "origins": origins.tolist()}


def learn_ends(node: Node, evaluator: Evaluator) -> dict[str, Any]:
    """Where each series' fitted rows end, and where its known values do."""
    assert evaluator.timeline is not None
    given, own = evaluator.curve_input(node), evaluator.timeline.places[node.label]
    at = np.searchsorted(evaluator.timeline.table.position, evaluator.table.position)
    series = np.searchsorted(given.bounds, given.point, "right") - 1
    level, last = np.zeros((2, len(given.bounds) - 1), np.int64)
    level[series] = own.level[at]
    np.maximum.at(last, series, given.point)
    points = np.union1d(last, given.bounds[1:] - 1)
    series = np.searchsorted(given.bounds, points, "right") - 1
    chain = chain_of(node, evaluator.states)
    return {
        "ends": np.column_stack([level[series], points - given.bounds[series], points]).tolist(),
        "stocks": chain.stocks(given, np.array([chain.reference]), points)[0].tolist(),
    }


def without_dates(timeline: Timeline) -> Timeline:
    """What a saved file can hold. A date's number serves any arithmetic."""
    table = timeline.table
    columns = {n: table.numbers(n) if is_date(c) else c for n, c in table.columns.items()}
    return replace(timeline, table=Table(columns, table.position))


def _spelled(node: Node, table: Table, position: int) -> str:
    """A row's time and series, as in "week 12 of region 'north'"."""
    row, words = table[np.searchsorted(table.position, [position])], []
    for name in dict.fromkeys(name for each in order_of(node) for name in each.variables()):
        column = row.columns[name]
        if not isinstance(column, np.ndarray):
            words.append(f"{name} {shown(column.values[column.codes[0]])}")
        elif is_date(column):
            words.append(f"{name} {np.datetime_as_string(column[0], 'auto')}")
        else:
            words.append(f"{name} {column[0]:.12g}")
    return " of ".join(words)


def _repeated(node: Node, table: Table, one: int, other: int, is_new: bool = False) -> Exception:
    (time, *keys), (first, second) = order_of(node), sorted([int(one), int(other)])
    more = ":".join([*(key.label for key in keys), "product" if keys else "region"])
    cure = f"Add such rows up, or name what tells them apart after a bar: {time.label} | {more}."
    cure += _AT_NEW_YEAR
    if is_new:
        cure = f"They differ in `{source(node).label}`. Predict each plan in a call of its own."
    return PriorwiseError(
        f"In `{node.label}`, rows {first + 1} and {second + 1} both have "
        f"{_spelled(node, table, first)}, and a time cannot repeat within a series. {cure}"
    )
