"""The mean response as each variable runs through its values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priorwise.errors import PriorwiseError
from priorwise.present.figures import style
from priorwise.present.words import listing, number
from priorwise.results.extents import Extent, effect, extents, partners, varying
from priorwise.results.intervals import percent
from priorwise.results.result import Result
from priorwise.results.times import time_label

MOST_PANELS = 6
MOST_LEVELS = 25
MOST_LINES = 5


def effects(
    result: Result, /, variables: str | Iterable[str] | None = None, *, prob: float = 0.95
) -> Figure:
    """A panel for each variable. One that interacts gets a line for each setting of a partner."""
    known, design = extents(result), result.design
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
    figure, grid = style.panels(len(names), 2, 2.5 if len(names) > 1 else 3.3, sharey=True)
    for axes, name in zip(grid, names, strict=True):
        partner = next((other for other in partners(design, name) if other in every), None)
        _panel(axes, result, known, name, None if design.levels else partner, prob)
    chance = f"P({design.response} is {design.event})" if design.event else None
    chance = "probability" if design.levels else chance
    if label := time_label(result.model.family):
        chance = f"mean {label}"
    per_trial = " per trial" * result.model.family.has_trials
    for axes in grid[::2]:
        axes.set_ylabel(style.text(chance or f"mean {design.response}{per_trial}", 28))
    others = " Other variables are at their medians or commonest levels." * (len(known) > 1)
    others += " Group effects are zero." * bool(design.groups)
    more = style.of_total(len(names), len(every), "variables") if variables is None else ""
    style.note(figure, f"Medians and {percent(prob)} intervals.{others}{more}")
    return figure


def _panel(
    axes: Axes,
    result: Result,
    known: Mapping[str, Extent],
    name: str,
    partner: str | None,
    prob: float,
) -> None:
    extent = known[name]
    grid = extent.grid if extent.ends else extent.grid[:MOST_LEVELS]
    if partner is not None:
        settings = _settings(known[partner])
        lines = [(v, effect(result, known, {name: grid, partner: v}, prob)) for v in settings]
    elif levels := result.design.levels:
        curves = np.moveaxis(effect(result, known, {name: grid}, prob), 2, 0)
        lines, partner = list(zip(levels, curves, strict=True)), result.design.response
    else:
        lines = [("", effect(result, known, {name: grid}, prob))]
    for at, (value, (middle, low, high)) in enumerate(lines):
        look, label = style.series(at), _label(value)
        if extent.ends:
            axes.plot(grid, middle, **look, label=label)
            axes.fill_between(grid, low, high, color=look["color"], alpha=0.16, linewidth=0)
        else:
            x = np.arange(len(grid)) + 0.6 * (at - (len(lines) - 1) / 2) / len(lines)
            axes.vlines(x, low, high, color=look["color"])
            axes.plot(x, middle, style.marker(at), color=look["color"], label=label)
    cut = len(grid) < len(extent.levels)
    axes.set_xlabel(style.text(name) + f" (first {len(grid)} of {len(extent.levels):,})" * cut)
    if not extent.ends:
        labels = [_label(level) for level in grid]
        crowded = len(labels) * (max(map(len, labels)) + 1) > 42
        axes.set_xticks(range(len(grid)), labels, rotation=90 * crowded)
        axes.set_xlim(-0.6, len(grid) - 0.4)
    if partner is not None:
        axes.legend(title=style.text(partner, 20, 1), fontsize=8, title_fontsize=8, framealpha=0.7)


def _settings(extent: Extent) -> list[Any]:
    """A partner's first levels, or three values across its range."""
    return extent.grid[15::35] if extent.ends else extent.grid[:MOST_LINES]


def _label(value: Any) -> str:
    rounded = isinstance(value, float) and not value.is_integer()
    return style.text(number(value) if rounded else str(value).removesuffix(".0"), 16, 1)
