"""Residuals against the fitted value, time, a predictor or a group."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from priorwise.data.columns import Column, Labels, as_labels, gaps, is_date
from priorwise.data.rows import Rows
from priorwise.data.table import Table
from priorwise.errors import PriorwiseError
from priorwise.model.keys import Names
from priorwise.numerics.arrays import Floats
from priorwise.present.figures import style
from priorwise.results.head import first_rows, model_columns
from priorwise.results.observed import typical_means
from priorwise.results.residuals import residuals_of
from priorwise.results.result import Result
from priorwise.studies.checks import failures
from priorwise.studies.checks.arrangement import Arrangements, Series, arrangements

FITTED, ROW, NORMAL = "fitted value", "row", "normal quantile"
MOST_PANELS = 6
MOST_POINTS = 3000
MOST_LINES = 12  # series that are joined up
MOST_LEVELS = 30  # that are named
_BINS = 12


def residuals(result: Result, /, against: str | Iterable[str] | None = None) -> Figure:
    """By default against the fitted value, normal quantiles, time, and what a check points to."""
    rows, table = first_rows(result)
    with np.errstate(all="ignore"):
        arranged = arrangements(result.design, rows, table)
    values = residuals_of(result, rows)
    columns = _derived(result, rows, values) | model_columns(result.design, rows)
    columns |= table.columns
    if against is None:
        against = _usual(result, arranged, columns)
    names = style.chosen(against, lambda name: _resolve(name, columns))
    figure, grid = style.panels(len(names), 2, 2.4 if len(names) > 1 else 3.2, sharey=True)
    ordered = {each.time.name if each.time else ROW: each for each in arranged.series}
    units = {each.name for each in arranged.clusters if not each.is_time}
    for name, axes in zip(names, grid, strict=True):
        axes.axhline(0, color=style.GREY, linewidth=0.8)
        x = columns[name]
        if name == NORMAL:
            axes.axline((0, 0), slope=1, color=style.ORANGE, linewidth=1.2)
            _points(axes, np.asarray(x), values)
        elif name in units or isinstance(x := _numbers(table, x), Labels):
            _by_level(axes, as_labels(x), values, by_mean=name in units)
        else:
            _along(axes, x, values, ordered.get(name))
        axes.set_xlabel(style.text(name, 40))
    for axes in grid[::2]:
        axes.set_ylabel("quantile residual")
    some = f" These are the first {len(values):,} rows." * (len(values) < result.prepared.count)
    style.note(
        figure,
        "Where the model fits, residuals are independent standard normals: each local mean (a "
        f"diamond) lies near 0, and each bar (± 1 sd) reaches about 1 to either side.{some}",
    )
    return figure


def _derived(result: Result, rows: Rows, values: Floats) -> dict[str, Column]:
    """What can be drawn against, besides the data's and the model's columns."""
    means, levels = typical_means(result, rows), result.design.levels
    fitted = means @ np.arange(len(levels)) if levels else means[:, 0]  # the expected place
    fitted = np.where(np.isinf(fitted), np.nan, fitted)
    ranks = np.argsort(np.argsort(values))
    return {
        FITTED: fitted,
        ROW: rows.position + 1,
        NORMAL: special.ndtri((ranks + 0.5) / len(ranks)),
    }


def _usual(result: Result, arranged: Arrangements, columns: dict[str, Column]) -> list[str]:
    times = [each.time.name if each.time else ROW for each in arranged.series[:1]] or [ROW]
    shown = [each.column for each in failures(result).values()]
    others = [*(each.name for each in arranged.clusters), *result.design.variables]
    names = [name for name in dict.fromkeys([FITTED, NORMAL, *times, *shown]) if name in columns]
    spare = [name for name in others if name in columns and name not in names]
    return (names + spare[: len(names) % 2])[:MOST_PANELS]


def _resolve(name: str, columns: dict[str, Column]) -> str:
    known = Names(list(columns))
    if (found := known.find(name)) is None:
        raise PriorwiseError(known.unknown(name))
    return found


def _numbers(table: Table, column: Column) -> Column:
    """Numbers or dates, unless it holds words, or only two values."""
    if isinstance(column, Labels):
        if len(column.values) <= MOST_LEVELS:
            return column
        with suppress(PriorwiseError):
            return table.numbers("", column)
        with suppress(ValueError):
            return np.array([*column.values, "NaT"], "datetime64[s]")[column.codes]
        return column
    if is_date(column):
        return column
    return as_labels(column) if len(np.unique(column)) <= 2 else table.numbers("", column)


def _points(axes: Axes, x: np.ndarray, values: Floats) -> None:
    """All of them, or else an even share and the farthest."""
    shown = np.arange(len(x)) % -(-len(x) // MOST_POINTS) == 0
    shown[np.argsort(np.abs(values))[-MOST_POINTS // 100 :]] = True
    size, alpha = (3.5, style.faint(0.6)) if len(x) < 300 else (2, style.faint(0.3))
    axes.plot(x[shown], values[shown], "o", color=style.blue(), markersize=size, alpha=alpha, mew=0)


def _summaries(axes: Axes, x: np.ndarray, groups: list[Floats]) -> None:
    means, spreads = (np.array([of(each) for each in groups]) for of in (np.mean, np.std))
    size = 4 if len(groups) <= MOST_LEVELS else 2
    axes.errorbar(x, means, spreads, fmt="D", color=style.ORANGE, markersize=size, lw=size / 3)


def _along(axes: Axes, x: np.ndarray, values: Floats, series: Series | None) -> None:
    """Points, their means and spreads in bins, and lines through some series."""
    if series is not None:
        pieces = np.split(series.order, np.flatnonzero(~series.follows)[1:])
        for piece in pieces[:: -(-len(pieces) // MOST_LINES)]:
            axes.plot(x[piece], values[piece], color=style.ink(), linewidth=0.6, alpha=0.6)
    known = ~gaps(x)
    order = np.flatnonzero(known)[np.argsort(x[known], stable=True)]
    x, values = x[order], values[order]
    _points(axes, x, values)
    if len(x):
        count = np.clip(len(x) // 10, 1, _BINS)
        starts = np.unique(np.searchsorted(x, x[np.arange(count) * len(x) // count]))
        middles = (starts + np.append(starts[1:], len(x))) // 2
        _summaries(axes, x[middles], np.split(values, starts[1:]))
    if is_date(x):
        axes.tick_params(axis="x", labelrotation=30)


def _by_level(axes: Axes, labels: Labels, values: Floats, by_mean: bool) -> None:
    """Each level's residuals side by side; of many levels, an even share."""
    known = labels.codes >= 0
    levels, codes = np.unique(labels.codes[known], return_inverse=True)
    values, order = values[known], np.arange(len(levels))
    if by_mean:
        order = np.argsort(np.bincount(codes, values) / np.bincount(codes))
    order = order[:: max(-(-len(order) // (3 * MOST_LEVELS)), 1)]
    groups = [values[codes == level] for level in order]
    places = [at + np.linspace(-0.3, 0.3, len(each) + 2)[1:-1] for at, each in enumerate(groups)]
    if groups:
        _points(axes, np.concatenate(places), np.concatenate(groups))
        _summaries(axes, np.arange(len(groups)), groups)
    named = [style.text(labels.values[level], 12, 1) for level in levels[order]]
    named *= len(named) <= MOST_LEVELS
    axes.set_xticks(range(len(named)), named, rotation=90 * (sum(map(len, named)) > 36))
    if len(named) > MOST_LEVELS // 2:
        axes.tick_params(axis="x", labelsize=7)
