"""Which rows follow each other in time, and which belong together, as far as the data show.

It is read from the columns alone, never from the residuals, so it costs a test none of its level.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from priorwise.data.columns import Labels, gaps, is_date, is_text
from priorwise.data.design.design import Design
from priorwise.data.design.times import spelled_dates
from priorwise.data.rows import Rows
from priorwise.data.table import Table
from priorwise.inference.clusters import FEWEST_CLUSTERS
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.studies.checks.finding import FEWEST_ROWS

MANY_LEVELS = 10  # a column with fewer is no cluster, unless its name says so
_MOST_TRIED = 3  # panels, and columns of clusters
_MOST_KEYS = 8  # columns that are tried in pairs, as in store and brand
_DIP = 2.0  # in the root of a count of rows, whose sd is 1/2: more between two peaks is no chance
_THIN = 0.4  # of the mean count of rows, in the top quarter of the values. Labels have about 1
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*")
_TIME = re.compile(
    r"t|time(stamp|point)?|date(time)?|ds|period|trend|year|yr|quarter|qtr|month|week(no|num)?|wk|"
    r"day|hour|minute|a?visit(n|num)?|wave|occasion|session"
)
_UNIT = re.compile(
    r"(u?sub|pat|pt|[ps])?j?id|subj(ect)?|patient|participant|person|individual|unit|cluster|"
    r"series|school|clinic|hospital|site|cent(re|er)|store|shop|firm|company|household|litter|"
    r"batch|state|country|county|city|market|sku|product|customer"
)
_DATED = re.compile(r"(?<!\d)(1[6-9]|2[01])\d\d(?!\d)|\d[-/.]\w+[-/.]\d\d")


class Variable:
    """One of the data's columns, as numbers that sort as it does."""

    def __init__(self, table: Table, name: str, predictor: bool, grouping: bool) -> None:
        column = table.columns[name]
        self.name, self.predictor, self.dated = name, predictor, is_date(column)
        self.text = is_text(column)
        if isinstance(column, Labels) and self.text:
            ranks = _date_ranks(column.values)
            self.dated = ranks is not None
            self.values = (column.codes if ranks is None else ranks[column.codes]).astype(float)
        else:
            self.values = table.numbers(name)
        self.steps = self.values[1:] - self.values[:-1]
        self.changes = int(np.count_nonzero(self.steps))
        self.whole = self.text or self.dated or bool((self.values == np.rint(self.values)).all())
        words = [word.lower() for word in _WORD.findall(name)]
        self._named_time = any(map(_TIME.fullmatch, words))
        named = any(map(_UNIT.fullmatch, words[-1:]))
        named = named and (words[-1].endswith("id") or not self._is_quantity())
        self.is_unit = not self.is_time and (grouping or named)

    def _is_quantity(self) -> bool:
        """Whether it counts something, as `hospital` may count stays: the numbers of rows at its
        values rise to one peak, within chance, and fall to a thin tail. Labels have no such shape.
        """
        if self.text or self.dated or self.in_stretches:
            return False
        values, sizes = self._distinct[0], np.bincount(self.codes)
        if not self.predictor and values[0] == 1 and values[-1] == len(values):
            return False  # sites may be numbered from the largest
        rim = np.minimum(np.maximum.accumulate(sizes), np.maximum.accumulate(sizes[::-1])[::-1])
        one_peak = (np.sqrt(rim) - np.sqrt(sizes) < _DIP).all()
        return bool(one_peak and sizes[-max(len(sizes) // 4, 1) :].mean() < _THIN * sizes.mean())

    @cached_property
    def _distinct(self) -> tuple[Floats, Integers]:
        return np.unique(self.values, return_inverse=True)

    @property
    def codes(self) -> Integers:
        return self._distinct[1]

    @property
    def levels(self) -> int:
        return len(self._distinct[0])

    @property
    def is_covariate(self) -> bool:
        """A predictor with few levels, such as an age group. Its effects are what is estimated."""
        return self.predictor and not self.is_unit and self.levels < MANY_LEVELS

    @cached_property
    def regular(self) -> bool:
        """Whether most of its distinct values are one step apart. Months differ by a tenth."""
        steps = np.diff(self._distinct[0])
        return not self.text and bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.15) > 0.7)

    @cached_property
    def is_time(self) -> bool:
        """A name is not enough, since `time` may be how long something took."""
        if self.dated or not self._named_time or not self.changes:
            return self.dated and self.changes > 0
        rising = self.whole and np.mean(self.steps < 0) < 0.25
        return bool(self.text or self.regular or rising)

    @cached_property
    def in_stretches(self) -> bool:
        """Whether it changes at most half as often as it would in shuffled rows."""
        count = len(self.values)
        if 2 * self.changes > count:
            return False
        return bool(2 * self.changes <= count - np.square(np.bincount(self.codes)).sum() / count)

    @property
    def in_runs(self) -> bool:
        """Whether all the rows of each level lie together, two or more on average."""
        return 2 * self.changes < len(self.values) and self.changes == self.levels - 1


def _date_ranks(labels: Sequence[object]) -> Integers | None:
    """If all are dates. The first must show a year, which saves reading most text."""
    if not _DATED.search(str(labels[0])) or (dates := spelled_dates(labels)).hasnans:
        return None
    return np.unique(dates, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Series:
    """An order of the rows, in which each one but the first of a series follows the one before."""

    order: Integers
    follows: Booleans  # in that order
    time: Variable | None = None
    units: tuple[Variable, ...] = ()  # what tells the series apart
    timed: bool = True  # False if the order may be no more than how the rows were sorted
    cells: tuple[Variable, ...] = ()  # the rows are sorted by these, whose means are no error
    curve: Variable | None = None  # and by this, a smooth function of which is none either

    @property
    def as_given(self) -> bool:
        """Whether most neighbours are neighbours in the data too."""
        return bool(np.mean(np.abs(np.diff(self.order)) == 1) > 0.5)


@dataclass(frozen=True, eq=False)
class Arrangements:
    series: Sequence[Series] = ()
    clusters: Sequence[Variable] = ()
    by_response: bool = False  # the rows are sorted by it
    columns: frozenset[str] = frozenset()  # all that bear on these


def arrangements(design: Design, rows: Rows, table: Table) -> Arrangements:
    """The few that are worth a test."""
    if (count := len(rows.size)) < FEWEST_ROWS:
        return Arrangements()
    variables = _variables(design, table)
    times = [each for each in variables if each.is_time]
    keys = [each for each in variables if each.whole and not each.is_time]
    keys = sorted((key for key in keys if 2 * key.levels <= count), key=_as_unit, reverse=True)
    single = sorted((t for t in times if t.levels == count), key=lambda t: (t.steps < 0).any())
    series = [*(_ordered(time, ()) for time in single[:1]), *islice(_panels(times, keys, count), 1)]
    series = series or list(islice(_unnamed_panels(keys, design, count), _MOST_TRIED - 1))
    runs = max((each for each in (*keys, *times) if each.in_runs), key=_as_unit, default=None)
    inside = np.ones(count - 1, bool) if runs is None else runs.steps == 0
    by_response = _is_sorted_by_response(rows, variables, inside)
    if not (by_response or any(each.as_given for each in series)):
        series += _as_given(variables, runs, inside)
    blocks = (key for key in keys if key.levels >= MANY_LEVELS and not key.predictor)
    units = [key for key in keys if key.is_unit]
    units += [key for key in blocks if key.in_runs and not key.is_unit]
    periods = (time for time in times if not time.predictor and 2 * time.levels <= count)
    units += [t for t in periods if t.dated or t.in_runs or any(s.time is t for s in series)]
    clusters = [unit for unit in units if unit.levels >= FEWEST_CLUSTERS][:_MOST_TRIED]
    used = [v for each in series for v in (each.time, *each.units)]
    used += [each for each in variables if each.in_stretches]
    names = frozenset(each.name for each in (*used, *clusters, *times, runs) if each)
    return Arrangements(series, clusters, by_response, names)


def _variables(design: Design, table: Table) -> list[Variable]:
    """Those that vary and have no gaps, but for the response and the weights."""
    recipe, found = design.recipe, []
    others = {*recipe.formula.response.variables(), *recipe.weights.names}
    grouping = recipe.keys
    predictors = {*design.variables, *design.names} - grouping
    for name, column in table.columns.items():
        if name not in others and not gaps(column).any():
            found.append(Variable(table, name, name in predictors, name in grouping))
    return [each for each in found if each.changes]


def _as_unit(variable: Variable) -> tuple[bool, int, bool]:
    """How likely it is to name the series: by its name, then by how finely it cuts the rows."""
    return variable.is_unit, variable.levels, variable.text


def _ordered(time: Variable, units: tuple[Variable, ...]) -> Series:
    unit = joint_codes(units, len(time.codes))
    order = np.argsort(unit * time.levels + time.codes)
    follows = np.append(False, np.diff(unit[order]) == 0)
    timed = time.is_time
    return Series(order, follows, time, units, timed, () if timed else (time,))


def _panels(times: list[Variable], keys: list[Variable], count: int) -> Iterator[Series]:
    """Where a time never repeats within the levels of one column, or of two."""
    singles, pairs = ([*combinations(keys[:_MOST_KEYS], size)] for size in (1, 2))
    for units in (*singles, *pairs):
        known = all(unit.is_unit or unit.in_runs for unit in units)
        for time in sorted(times, key=lambda each: (each.text, -each.levels)):
            if time.levels == count and not all(unit.is_unit for unit in units):
                continue  # any column would do
            if _is_panel(time, units, count, 0.0 if known else 0.25):
                yield _ordered(time, units)


def _unnamed_panels(keys: list[Variable], design: Design, count: int) -> Iterator[Series]:
    """Where evenly spaced numbers, such as ages, fill most of a grid with another column."""
    for unit in keys[:_MOST_KEYS]:
        if unit.name in design.names and not unit.is_unit:
            continue  # what has a slope is a quantity, and names no series
        for time in keys if unit.levels >= FEWEST_CLUSTERS else ():
            counts = time is not unit and time.levels > 2 and not time.is_unit
            if counts and _is_panel(time, (unit,), count, 0.5) and time.regular:
                yield _ordered(time, (unit,))


def _is_panel(time: Variable, units: tuple[Variable, ...], count: int, filled: float) -> bool:
    if time.levels * np.prod([float(unit.levels) for unit in units]) < count:
        return False
    unit = joint_codes(units, count)
    series = int(unit.max()) + 1
    if 2 * series > count or filled * series * time.levels > count:
        return False
    return bool(np.diff(np.sort(unit * time.levels + time.codes)).all())


def _as_given(variables: list[Variable], runs: Variable | None, inside: Booleans) -> list[Series]:
    """The rows' own order, unless that is the order of a predictor's uneven values."""
    count = len(inside) + 1
    moving = [each for each in variables if 2 * each.changes > count and not each.text]
    curves = [each for each in moving if each.predictor and _is_sorted(each.steps, inside)]
    if not all(each.regular and each.levels == count for each in curves):
        return []
    counters = [v for v in moving if v.whole and (v.steps > 0).all() and v.regular]
    time = min(counters, key=lambda each: each.is_unit, default=None)
    cells = tuple(each for each in variables if not each.is_time and each.in_stretches)
    if runs is not None and runs.is_time:
        inside = np.ones(count - 1, bool)
        runs = runs if sum(each.is_time for each in variables) == 1 else None  # not year and month
    named = runs and (runs.is_unit or (runs.levels >= FEWEST_CLUSTERS and not runs.predictor))
    units = (runs,) if runs and named else ()
    curve = curves[0] if curves else None
    return [Series(np.arange(count), np.append(False, inside), time, units, False, cells, curve)]


def _is_sorted_by_response(rows: Rows, variables: list[Variable], inside: Booleans) -> bool:
    """Or by its rate or status: throughout, within runs, or where other columns stay the same."""
    responses = [rows.values]
    if rows.offset.any() or (rows.size != 1).any():
        responses.append(rows.values / np.maximum(rows.size, 1) * np.exp(-rows.offset))
    still = np.all([inside, *(each.steps == 0 for each in variables if each.in_stretches)], axis=0)
    if _is_sorted_by_status(rows):
        return True
    return any(
        _is_sorted(steps, inside) or _is_sorted(steps * still, still, FEWEST_ROWS)
        for steps in map(np.diff, responses)
    )


def _is_sorted_by_status(rows: Rows) -> bool:
    """Whether censored rows lie together, and change half as often as shuffled ones would; or zeros
    do. Those also come in runs in a true series, so they must all lie at one end."""
    if not rows.censored:
        zero = rows.response == 0
        return np.count_nonzero(np.diff(zero)) == 1 and np.bincount(zero).min() >= FEWEST_ROWS
    censored = np.isinf(rows.response[:, :2]).any(axis=1)
    shuffled = 2 * censored.sum() * (1 - censored.mean())
    return bool(2 * np.count_nonzero(np.diff(censored)) < shuffled)


def _is_sorted(steps: Floats, inside: Booleans, fewest: int = 0) -> bool:
    """Whether it hardly ever moves in one of the two directions, or never does within runs."""
    up, down = steps > 0, steps < 0
    fewer, more = sorted([np.count_nonzero(up), np.count_nonzero(down)])
    one_way = 10 * fewer <= more or (up & inside).any() != (down & inside).any()
    return bool(one_way and more >= fewest)


def joint_codes(variables: Sequence[Variable], count: int) -> Integers:
    """A number for each combination of their levels."""
    codes = variables[0].codes if variables else np.zeros(count, np.int64)
    for each in variables[1:]:
        codes = np.unique(codes * each.levels + each.codes, return_inverse=True)[1]
    return codes
