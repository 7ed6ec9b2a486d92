"""The mean response as each variable runs through its values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.present.figures import observed, style
from priorwise.present.words import listing, number
from priorwise.results.carry_over import carrier
from priorwise.results.extents import Extent, effect, extents, partners, varying
from priorwise.results.intervals import percent
from priorwise.results.observed import Observed, is_share
from priorwise.results.result import Result
from priorwise.results.times import time_label

MOST_PANELS = 6
MOST_LEVELS = 25
MOST_LINES = 5


class _Panel(NamedTuple):
    name: str
    grid: list[Any]
    title: str | None  # of the legend
    lines: list[tuple[str, Floats]]  # a label, and the median and the interval's ends on the grid
    data: observed.Panel


def effects(
    result: Result, /, variables: str | Iterable[str] | None = None, *, prob: float = 0.95
) -> Figure:
    """A panel for each variable. One that interacts gets a line for each setting of a partner."""
    known = extents(result)
    every = varying(result, known)

    def resolve(name: str) -> str:
        if name not in every:
            raise PriorwiseError(
                f"{name!r} has no effect to draw. Choose from {listing(every, 20)}."
            )
        return name

    if not every:
        raise PriorwiseError('The model has no variable to draw. Try plot("coefficients").')
    names = every[:MOST_PANELS] if variables is None else style.chosen(variables, resolve)
    data = Observed.of(result, known)
    panels = [_panel(result, known, data, name, every, prob) for name in names]
    figure, grid = style.panels(len(names), 2, 2.6 if len(names) > 1 else 3.6, sharey=True)
    within = _vertical_axis(grid[0], result, panels)
    beyond = False
    for axes, panel in zip(grid, panels, strict=True):
        beyond |= _draw(axes, panel, known[panel.name], within)
        if carrier(result.design, panel.name):
            axes.set_xlabel(f"{axes.get_xlabel()}, held steady")
    scale = " (log scale)" * (grid[0].get_yscale() != "linear")
    for axes in grid[::2]:
        axes.set_ylabel(style.text(_quantity(result) + scale, 28))
    others = " Other variables are at their medians or commonest levels." * (len(known) > 1)
    others += " Group effects are zero." * bool(result.design.groups)
    others += _about_data(data, panels) + " A cross lies farther out than shown." * beyond
    more = style.of_total(len(names), len(every), "variables") if variables is None else ""
    style.note(figure, f"Medians and {percent(prob)} intervals.{others}{more}")
    return figure


def _vertical_axis(axes: Axes, result: Result, panels: list[_Panel]) -> tuple[float, float]:
    """Logarithmic if one end of a curve would flatten all else. Returns the fences for the data."""
    curves = np.hstack([curve for each in panels for _, curve in each.lines])
    curves, family = curves[:, np.isfinite(curves).all(axis=0)], result.model.family
    if not curves.size:
        return -np.inf, np.inf
    usual = min(np.median(curve[0]) for each in panels for _, curve in each.lines)
    amounts = not (family.identity_link or is_share(result)) and curves.min() > 0
    if amounts and curves.max() > style.WIDE_RATIO * usual:
        zeros = any((points.y <= 0).any() for each in panels for points in each.data.points)
        style.logarithmic(axes, "y", usual if zeros else None)
        return -np.inf, np.inf
    return observed.fences([each.data for each in panels], (curves[0].min(), curves[0].max()))


def _quantity(result: Result) -> str:
    design, family = result.design, result.model.family
    if label := time_label(family):
        return f"mean {label}"
    if design.levels:
        return "probability"
    if design.event:
        return f"P({design.response} is {design.event})"
    return f"mean {design.response}" + " per trial" * family.has_trials


def _about_data(data: Observed | None, panels: list[_Panel]) -> str:
    if data is None:
        return " The data are not shown, since the fit was saved without its rows."
    if data.rows.censored:
        return ' Censored responses have no one value to show; see plot("survival").'
    kinds = {points.are_means for each in panels for points in each.data.points}
    if not kinds:
        return ""
    marks = {False: "dots are rows", True: "open marks are observed means"}
    words = " and ".join(marks[kind] for kind in sorted(kinds)).capitalize()
    words += ", adjusted likewise" * (len(data.known) > 1)
    if any(carrier(data.result.design, each.name) for each in panels):
        words += ". With carry-over, a row stands at the steady value that would give its stock"
    if len(data.table) < data.result.prepared.count:
        return f" {words}, from {len(data.table):,} rows across the stream."
    some = False in kinds and len(data.table) > observed.MOST_POINTS
    return f" {words}." + f" About {observed.MOST_POINTS:,} rows are drawn." * some


def _panel(
    result: Result, known: Mapping[str, Extent], data: Observed | None, name: str,
    every: list[str], prob: float,
) -> _Panel:  # fmt: skip
    design, extent = result.design, known[name]
    grid = extent.grid if extent.ends else extent.grid[:MOST_LEVELS]
    partner = next((v for v in partners(design, name) if v in every and not design.levels), None)
    title, settings = partner, [] if partner is None else _settings(known[partner])
    if partner is not None:
        lines = [(t, effect(result, known, {name: grid, partner: v}, prob)) for t, v in settings]
        title = style.text(partner, 20, 1) + " (percentile)" * bool(known[partner].quantiles)
    elif design.levels:
        curves = np.moveaxis(effect(result, known, {name: grid}, prob), 2, 0)
        lines = list(zip(map(level_label, design.levels), curves, strict=True))
        title = style.text(design.response, 20, 1)
    else:
        lines = [("", effect(result, known, {name: grid}, prob))]
    values = [value for _, value in settings]
    shown = observed.panel(data, name, grid, partner, values) if data else observed.Panel()
    return _Panel(name, grid, title, lines, shown)


def _draw(axes: Axes, panel: _Panel, extent: Extent, within: tuple[float, float]) -> bool:
    """Says whether any point lies beyond the fences."""
    grid, count, beyond = panel.grid, len(panel.lines), False
    width = min(0.8 / count, 0.5)  # that each line has at one level of a factor
    shifts = width * (np.arange(count) - (count - 1) / 2)
    for at, (label, (middle, low, high)) in enumerate(panel.lines):
        look = style.series(at)
        if extent.ends:
            axes.plot(grid, middle, **look, label=label)
            axes.fill_between(grid, low, high, **style.band(look["color"]))
        else:
            x = np.arange(len(grid)) + shifts[at]
            axes.vlines(x, low, high, color=look["color"], linewidth=2)
            axes.plot(
                x, middle, style.marker(at), color=look["color"], mec=style.ink(), label=label
            )
    for points in panel.data.points:
        x = points.x
        if not extent.ends:  # means stand right of the estimate, and rows are scattered left of it
            scatter = 0.2 + 0.3 * np.random.default_rng(0).random(len(x))
            x = x + shifts[points.line] + width * (0.35 if points.are_means else -scatter)
        beyond |= observed.draw_points(axes, points, x, within)
    observed.draw_rug(axes, panel.data.rug)
    cut = f" (first {len(grid)} of {len(extent.levels):,})" * (len(grid) < len(extent.levels))
    axes.set_xlabel(style.text(panel.name) + cut)
    if not extent.ends:
        labels = [level_label(level) for level in grid]
        crowded = len(labels) * (max(map(len, labels)) + 1) > 42
        axes.set_xticks(range(len(grid)), labels, rotation=90 * crowded)
        axes.set_xlim(-0.6, len(grid) - 0.4)
    if panel.title is not None:
        axes.legend(title=panel.title, fontsize=8, title_fontsize=8, framealpha=0.7)
    return beyond


def _settings(extent: Extent) -> list[tuple[str, Any]]:
    """A partner's first levels or its quantiles, each with its label."""
    if not extent.ends:
        return [(level_label(level), level) for level in extent.grid[:MOST_LINES]]
    if extent.quantiles:
        return [
            (f"{level_label(value)} ({100 * share:.4g}%)", value)
            for share, value in extent.quantiles
        ]
    # A file from release 0.1.0 holds the median and the range. A long tail is on the far side.
    (low, high), middle = extent.ends, float(extent.typical)
    step = min(middle - low, high - middle) / 2 or (high - low) / 10
    values = np.unique(np.clip([middle - step, middle, middle + step], low, high)).tolist()
    return [(level_label(value), value) for value in values]


def level_label(value: Any) -> str:
    rounded = isinstance(value, float) and not value.is_integer()
    return style.text(number(value) if rounded else str(value).removesuffix(".0"), 16, 1)
