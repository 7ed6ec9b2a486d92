"""The data in a figure of effects: rows, means of rows, and a rug."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from priorwise.data.columns import as_labels
from priorwise.data.design.levels import places
from priorwise.data.glimpse import spread
from priorwise.numerics.arrays import Floats, Integers
from priorwise.present.figures import style
from priorwise.results.carry_over import steady_equivalents
from priorwise.results.observed import Observed

MOST_POINTS = 1000  # rows in a panel. With more, their means are drawn as well
MOST_MEANS = 12  # along one line; fewer where there are several lines
_CROWD = 150  # rows, from which they are drawn small and faint
_KNOTS = 2000  # values of x at which the curve is worked out, to be interpolated between
_FEWEST = 15  # observations in a mean, below which a share is mostly noise. Others need a third
_FENCE = 1.5  # times the middle 80% of the points: 5 sds, for normal ones


class Points(NamedTuple):
    line: int
    x: Floats  # for a factor, the level's place
    y: Floats
    weight: Floats
    are_means: bool
    of: int  # rows in the panel


class Panel(NamedTuple):
    """What one panel shows of the data."""

    points: Sequence[Points] = ()
    rug: Floats = np.empty(0)


def panel(
    data: Observed, name: str, grid: list[Any], partner: str | None, settings: list[Any]
) -> Panel:
    """Each row goes with the line whose setting of the partner is nearest to its own."""
    x = _places(data, name, grid)
    near = np.zeros(len(data.weights)) if partner is None else _places(data, partner, settings)
    if x is None or near is None:
        return Panel()
    if partner is not None and data.known[partner].ends:
        near = np.searchsorted(np.convolve(settings, [0.5, 0.5], "valid"), near).astype(float)
    numeric = bool(data.known[name].ends)
    rug = x[spread(len(x), MOST_POINTS)] if numeric else np.empty(0)
    if data.rows.censored:
        return Panel(rug=rug)
    usable, found = (data.weights > 0) & (numeric | (x >= 0)), list[Points]()
    for line, setting in enumerate(settings or [None]):
        own = np.flatnonzero(usable & (near == line))
        if len(own):
            own = own[np.argsort(x[own])]
            knots = _knots(x[own], grid) if numeric else np.arange(len(grid), dtype=float)
            held = {} if partner is None else {partner: setting}
            curves = data.curve({name: knots if numeric else grid, **held})
            several = len(settings) > 1 or curves.shape[1] > 1
            most = MOST_MEANS * (2 if several else 3) // 3 if numeric else len(grid)
            for level, curve in enumerate(curves.T):
                along = np.interp(x[own], knots, curve)
                found += _points(data, own, x[own], along, line, level, most)
    return Panel(found, rug if _is_discrete(data) else np.empty(0))


def _is_discrete(data: Observed) -> bool:
    return data.result.model.family.discrete or bool(data.result.design.levels)


def _places(data: Observed, name: str, levels: list[Any]) -> Floats | None:
    """A number's values, or each row's place among these levels, which is -1 for another."""
    if (column := data.column(name)) is None:
        return None
    if data.known[name].ends:
        return steady_equivalents(data.result, data.table, name)
    return places(as_labels(column), levels).astype(float)


def _knots(x: Floats, grid: list[float]) -> Floats:
    if len(distinct := np.unique(x)) <= _KNOTS:
        return distinct
    return np.union1d(distinct[spread(len(distinct), _KNOTS)], [*grid, x[0], x[-1]])


def _points(
    data: Observed, own: Integers, x: Floats, curve: Floats, line: int, level: int, most: int
) -> Iterator[Points]:
    """One line's rows, which are in order of x, and at most this many means of them."""
    weights, total = data.weights[own], len(data.weights)
    if not _is_discrete(data):
        shown = spread(len(own), -(-MOST_POINTS * len(own) // total))
        y = data.adjusted(own[shown], level, curve[shown])
        yield Points(line, x[shown], y, weights[shown], False, total)
    if _is_discrete(data) or total > MOST_POINTS:
        starts = np.append(0, _starts(data, own, x, most))
        y, sums = data.adjusted(own, level, curve, starts), np.add.reduceat(weights, starts)
        sets = (np.split(each, starts[1:]) for each in (x, curve, weights))
        centres = np.array([*map(_centre, *sets)])
        yield Points(line + level, centres, y, sums, True, total)


def _centre(x: Floats, curve: Floats, weights: Floats) -> float:
    """Where the curve equals its own mean over these rows. At their mean x, a bend would set the
    observed mean off a curve that fits."""
    middle, gap = x[0] + np.average(x - x[0], weights=weights), curve - curve[0]
    gap -= np.average(gap, weights=weights)
    if not len(at := np.flatnonzero((gap[:-1] > 0) != (gap[1:] > 0))):
        return float(middle)
    crossings = x[at] + (x[at + 1] - x[at]) * gap[at] / (gap[at] - gap[at + 1])
    return float(crossings[np.abs(crossings - middle).argmin()])


def _starts(data: Observed, own: Integers, x: Floats, most: int) -> Integers:
    """Where to split sorted rows: at every new x if those are few, and else by equal weight."""
    changes = np.flatnonzero(np.diff(x)) + 1
    if len(changes) < most:
        return changes
    trials, reached = data.result.model.family.has_trials, data.weights[own].cumsum()
    observations = max(len(own), reached[-1] if trials else data.rows.frequency[own].sum())
    fewest = _FEWEST if trials or data.result.design.levels else _FEWEST // 3
    count = int(np.clip(observations // fewest, 2, most))
    # A run of one x goes, whole, to the set that holds its middle.
    ends = np.concatenate([[0], reached[changes - 1], reached[-1:]]) / reached[-1]
    return changes[np.diff(((ends[1:] + ends[:-1]) / 2 * count).astype(int)) > 0]


def fences(panels: Sequence[Panel], curves: tuple[float, float]) -> tuple[float, float]:
    """Rows beyond these are drawn at the edge, so that an outlier cannot flatten the curves."""
    sets = [points for each in panels for points in each.points]
    rows = np.concatenate([[], *(each.y for each in sets if not each.are_means)])
    if not len(rows := rows[np.isfinite(rows)]):
        return -np.inf, np.inf
    low, high = np.quantile(rows, 0.1, method="higher"), np.quantile(rows, 0.9, method="lower")
    low, high = min(low, curves[0]), max(high, curves[1])
    return low - _FENCE * (high - low), high + _FENCE * (high - low)


def draw_points(axes: Axes, points: Points, x: Floats, within: tuple[float, float]) -> bool:
    """Areas follow the weights. Says whether any point lies beyond the fences."""
    y, colour = points.y.clip(*within), style.series(points.line)["color"]
    beyond, relative = np.abs(points.y - y) > 0, points.weight / points.weight.mean()
    few = points.of < _CROWD
    if points.are_means:
        look = {"facecolor": style.paper(), "edgecolor": colour, "linewidth": 1.2, "zorder": 3}
        area, label = 24 * relative.clip(0.25, 4), "_means"
    else:
        look = {
            "color": colour,
            "alpha": style.faint(0.6 if few else 0.4),
            "linewidth": 0,
            "zorder": 1,
        }
        area, label = (14 if few else 6) * relative.clip(0.25, 6), "_rows"
    marker = style.marker(points.line)
    axes.scatter(x[~beyond], y[~beyond], area[~beyond], marker=marker, label=label, **look)
    if beyond.any():
        axes.scatter(x[beyond], y[beyond], 20, marker="x", color=colour, label="_beyond")
    return bool(beyond.any())


def draw_rug(axes: Axes, x: Floats) -> None:
    if len(x):
        where, alpha = axes.get_xaxis_transform(), 0.6 if len(x) < _CROWD else 0.2
        axes.vlines(x, 0, 0.025, style.ink(), lw=0.6, alpha=alpha, transform=where, label="_rug")
