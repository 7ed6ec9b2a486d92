"""Each response curve with its lift tests, beside its carry-over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from priorwise.data.glimpse import spread
from priorwise.errors import PriorwiseError
from priorwise.present.figures import observed, style
from priorwise.present.figures.effects import MOST_LINES, MOST_PANELS, level_label
from priorwise.present.words import count, listing
from priorwise.results.carry_over import CarryOver, carry_over, steady_equivalents
from priorwise.results.extents import extents, fitted_variables
from priorwise.results.intervals import percent, tails
from priorwise.results.response_curves import (
    ResponseCurve,
    curve_settings,
    curve_variables,
    response_curves,
)
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict
from priorwise.studies.lifts import SCALES, Heights, Lift, beliefs_on

MOST_LIFTS = 6  # in one panel
_SHOWN = 0.99  # of a carried effect, by its median, within the lags that are drawn
_FEWEST_LAGS, _MOST_BARS = 5, 30  # with more lags, they are drawn as a line


def responses(
    result: Result, found: Sequence[Conflict], /, variables: str | Iterable[str] | None = None, *,
    scale: str = "response", prob: float = 0.95,
) -> Figure:  # fmt: skip
    """A row of panels for each variable that is in a curve."""
    every, shares = curve_variables(result), (0.5, *tails(prob))
    if not every:
        raise PriorwiseError(
            'The mean has no adstock(...) or saturate(...) to draw. Try plot("effects").'
        )

    def resolve(name: str) -> str:
        if name not in every:
            raise PriorwiseError(f"{name!r} is in no curve. Choose from {listing(every, 20)}.")
        return name

    names = every[:MOST_PANELS] if variables is None else style.chosen(variables, resolve)
    known = extents(result)
    carried = [carry_over(result, name, max(known[name].grid) or 1.0) for name in names]
    figure = style.blank(2.7 * len(names) + 0.7)
    ratios = [1.9, 1][: 1 + any(carried)]
    grid = figure.subplots(len(names), len(ratios), squeeze=False, width_ratios=ratios)
    drawn = left_out = 0
    for row, name, later in zip(grid, names, carried, strict=True):
        lifts = beliefs_on(result, found, name)
        own = _panel(style.plain(row[0]), result, name, [*filter(None, lifts)], scale, shares)
        drawn, left_out = drawn + own, left_out + len(lifts) - own
        row[0].set_xlabel(style.text(name) + ", held steady" * bool(later))
        if later:
            _carry_over(style.plain(row[1]), later, shares)
        elif any(carried):
            row[1].remove()
    words = f"Medians and {percent(prob)} intervals, dotted beyond the data."
    words += " Other variables are typical." * (len(known) > 1)
    if drawn:
        words += f" A mark is a belief's rise ± {SCALES:g} scales, and a wedge the fitted rise."
    words += f' For {count(left_out, "more belief")}, see plot("beliefs").' * bool(left_out)
    more = style.of_total(len(names), len(every), "variables") if variables is None else ""
    style.note(figure, words + more)
    return figure


def _panel(
    axes: Axes, result: Result, name: str, lifts: list[Lift], scale: str, shares: Sequence[float]
) -> int:
    """Says how many of the lifts it drew."""
    reach = max((lift.high for lift in lifts), default=0.0)
    curves = list(islice(response_curves(result, name, scale, reach), MOST_LINES))
    reached = np.array(curves[0].fitted)
    if (table := fitted_variables(result)) is not None and name in table.columns:
        reached = steady_equivalents(result, table, name)
        observed.draw_rug(axes, reached[spread(len(reached), observed.MOST_POINTS)])
    for at, curve in enumerate(curves):
        _curve(axes, curve, at, shares, (reached.min(), reached.max()))
    pairs = [
        (at, lift)
        for at, curve in enumerate(curves)
        for lift in lifts
        if lift.settings == curve.settings
    ][:MOST_LIFTS]
    for place, (at, lift) in enumerate(pairs):
        heights, colour = lift.heights(result, curves[at], scale), style.series(at)["color"]
        low, high = ([heights.start, end] for end in np.quantile(heights.fitted, shares[1:]))
        axes.fill_between([lift.low, lift.high], low, high, color=colour, alpha=0.5, linewidth=0)
        _lift(axes, lift, heights, style.ink() if len(curves) > 1 else style.ORANGE, place)
    start = curves[0].grid[0]
    against = f", from {level_label(float(start))}" * bool(start)
    axes.set_ylabel(style.text(f"effect on {curves[0].units}{against}", 28))
    if pairs or len(curves) > 1:
        total = len(curve_settings(result, name))
        title = style.text(", ".join(curves[0].settings), 24, 1)
        title += f" (first {len(curves)} of {total:,})" * (total > len(curves))
        axes.legend(title=title or None, fontsize=8, title_fontsize=8, framealpha=0.7)
    return len(pairs)


def _curve(
    axes: Axes, curve: ResponseCurve, at: int, shares: Sequence[float], reached: tuple[float, float]
) -> None:
    (middle, low, high), look = np.quantile(curve.draws, shares, axis=0), style.series(at)
    axes.fill_between(curve.grid, low, high, **style.band(look["color"]))
    axes.plot(curve.grid, middle, ":", color=look["color"], linewidth=1, label="_whole")
    inside = np.unique(curve.grid.clip(*reached))
    label = ", ".join(map(level_label, curve.settings.values())) or "_reached"
    axes.plot(inside, np.interp(inside, curve.grid, middle), **look, linewidth=1.8, label=label)


def _lift(axes: Axes, lift: Lift, heights: Heights, colour: str, place: int) -> None:
    """From the curve to where the belief would put it. One that is not kept has an open mark."""
    start, (end, *ends), marker = heights.start, heights.stated, style.marker(place)
    own = lift.conflict
    axes.plot([lift.low, lift.high], [start, end], color=colour, linewidth=1.4, label="_lift")
    axes.vlines(lift.high, *ends, color=colour, linewidth=1.4)
    axes.plot(
        lift.high, end, marker, color=colour, mfc=colour if own.kept > 0.5 else style.paper(),
        markersize=4.5, label=f"{style.text(own.source, 24, 1)}: {own.verdict}",
    )  # fmt: skip


def _carry_over(axes: Axes, later: CarryOver, shares: Sequence[float]) -> None:
    middle, low, high = np.quantile(later.shares, shares, axis=0)
    reached = np.median(later.shares.cumsum(axis=1), axis=0)
    lags = np.arange(len(middle))[: max(np.count_nonzero(reached < _SHOWN) + 1, _FEWEST_LAGS)]
    if len(lags) > _MOST_BARS:
        axes.plot(lags, middle[lags], color=style.blue())
        axes.fill_between(lags, low[lags], high[lags], **style.band(style.blue()))
    else:
        axes.bar(lags, middle[lags], color=style.blue(), alpha=style.faint(0.5))
        axes.vlines(lags, low[lags], high[lags], color=style.ink(), linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.set(xlabel=f"lag, in steps of {style.text(later.time, 14, 1)}", ylabel="share of effect")
    axes.set_ylim(bottom=0)
