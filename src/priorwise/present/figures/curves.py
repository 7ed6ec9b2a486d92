"""Tables as curves: sensitivity to a belief, and a design's behaviour over simulated studies."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from priorwise.errors import PriorwiseError
from priorwise.present.figures import style
from priorwise.present.simulation import null_rows
from priorwise.present.words import listing

MOST_PANELS = 12
_SETTINGS = {"loc": "centre", "df": "degrees of freedom", "vague weight": "vague part's weight"}
_MEASURES = {"success_rate": "success rate", "bias": "bias", "coverage": "coverage"}


def sensitivity(table: pd.DataFrame, /) -> Figure:
    """A panel for each parameter, and one for the event's probability."""
    if len(table[["key", "vary"]].drop_duplicates()) > 1:
        raise PriorwiseError("Draw the sensitivity to one belief and one setting at a time.")
    curves = list(table.sort_values("value").groupby("parameter", sort=False))[:MOST_PANELS]
    low, high = (name for name in table.columns if str(name).endswith("%"))
    has_event = "probability" in table
    figure, grid = style.panels(len(curves) + has_event, 2, 2.7)
    for axes, (name, curve) in zip(grid, curves, strict=False):
        band: dict[str, Any] = style.band(style.blue()) | {"label": f"{low} to {high}"}
        axes.plot(
            curve["value"], curve["median"], ".-", color=style.blue(), label="posterior median"
        )
        axes.fill_between(curve["value"], curve[low], curve[high], **band)
        axes.set_ylabel(style.text(name, 28))
        _setting(axes, table, curve, "median")
    if has_event:
        curve, event = curves[0][1], table.attrs.get("event") or "the event"
        grid[-1].plot(curve["value"], curve["probability"], ".-", color=style.blue())
        grid[-1].set(ylim=(-0.03, 1.03), ylabel=style.text(f"P({event})", 28))
        _setting(grid[-1], table, curve, "probability")
    style.legend(figure, grid[0])
    return figure


def _setting(axes: Axes, table: pd.DataFrame, curve: pd.DataFrame, column: str) -> None:
    """The horizontal axis, with the belief as it was given, and any setting that failed."""
    setting = table.attrs.get("setting") or table["vary"].iloc[0]
    name = _SETTINGS.get(setting, setting)
    axes.set_xlabel(style.text(f"{name} of the belief on {table['key'].iloc[0]}"))
    for value in curve.loc[curve["current"], "value"][:1]:
        axes.axvline(value, color=style.ORANGE, linestyle="--", label="as given")
    if len(failed := curve[~curve["converged"]]):
        axes.plot(failed["value"], failed[column], "x", color=style.ink(), label="not converged")
    if setting in ("scale", "df"):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        if np.ptp(np.log10(curve["value"])) > 1:
            axes.xaxis.set_minor_formatter(NullFormatter())


def simulation(table: pd.DataFrame, /, x: str | None = None, kind: str = "all") -> Figure:
    """Success, bias and coverage against the true value of `x`, with a line for each prior."""
    truth = list(table.columns[: table.columns.get_loc("priors")])
    if kind == "drift":
        return _error_and_power(table, truth, x)
    if kind != "all":
        raise PriorwiseError(
            f'A figure of simulated studies is of kind "all" or "drift", not {kind!r}.'
        )
    changing = [name for name in truth if table[name].nunique() > 1]
    x = _horizontal(table, truth, x)
    others = [name for name in changing if name != x]
    # Where the rest of the truth just follows x, it needs no panels of its own.
    apart = bool(table.duplicated([x, "priors"]).any() and others)
    scenarios = list(table.groupby(others)) if apart else [((), table)]
    if len(scenarios) > MOST_PANELS:
        raise PriorwiseError(
            f"{listing(others)} take {len(scenarios):,} settings, and a figure holds "
            f"{MOST_PANELS}. Select some of the table's rows."
        )
    measures = [name for name in _MEASURES if name in table]
    figure, grid = style.panels(len(scenarios) * len(measures), len(measures), 2.6, sharey="col")
    for row, (values, part) in enumerate(scenarios):
        for column, measure in enumerate(measures):
            _measure(grid[row * len(measures) + column], part, str(x), measure)
        held = ", ".join(f"{name} = {value:g}" for name, value in zip(others, values, strict=False))
        grid[row * len(measures)].set_title(style.text(held, 30), loc="left", fontsize=10)
    figure.set_figheight(figure.get_figheight() + 0.3)
    style.legend(figure, grid[0])
    style.note(figure, "Bands reach two Monte Carlo errors on each side.")
    return figure


def _horizontal(table: pd.DataFrame, truth: list[str], x: str | None) -> str:
    """By default, the column of the truth that has the most values."""
    if x is None and truth:
        x = max(truth, key=lambda name: table[name].nunique())
    if x is None or x not in truth:
        raise PriorwiseError(f"x must name a column of the truth: {listing(truth, 20)}.")
    return x


def _error_and_power(table: pd.DataFrame, truth: list[str], x: str | None) -> Figure:
    """The false-positive rate where the event is false, beside the power where it is true."""
    if (null := null_rows(table)) is None:
        raise PriorwiseError(
            "This table does not say which scenarios have no effect. Draw one as simulate returned "
            "it, whose truth gives all that the event is about."
        )
    x = _horizontal(table[null] if null.any() else table, truth, x)
    panels = [
        (name, *panel)
        for name, part in (("false-positive rate", table[null]), ("power", table[~null]))
        for panel in _curves(part, truth, x)
    ]
    if len(panels) > MOST_PANELS:
        raise PriorwiseError(
            f"A figure holds {MOST_PANELS} panels. Select some of the table's rows."
        )
    figure, grid = style.panels(len(panels), 2, 3.1, sharex=True)
    for axes, (name, held, part) in zip(grid, panels, strict=True):
        _measure(axes, part, x, "success_rate")
        axes.set(ylabel=name, ylim=(0, 1.02 if name == "power" else None))
        axes.set_title(style.text(held, 40), loc="left", fontsize=10)
    style.legend(figure, grid[0])
    style.note(figure, "Bands reach two Monte Carlo errors on each side.")
    return figure


def _curves(table: pd.DataFrame, truth: list[str], x: str) -> list[tuple[str, pd.DataFrame]]:
    """The rows in sets that have one scenario for each x, with what is held fixed in each."""
    if not len(table):
        return []
    others = [name for name in truth if name != x and table.groupby(x)[name].nunique().max() > 1]
    found = []
    for _, part in table.groupby(others) if others else [((), table)]:
        first = part.iloc[0]
        fixed = [name for name in truth if name != x and part[name].nunique() == 1]
        shown = (f"{first[n]:g}" if isinstance(first[n], float) else first[n] for n in fixed)
        found.append((", ".join(map("{} = {}".format, fixed, shown)), part))
    return found


def _measure(axes: Axes, table: pd.DataFrame, x: str, measure: str) -> None:
    for number, (label, rows) in enumerate(table.groupby("priors", sort=False)):
        rows, look = rows.sort_values(x), style.series(number)
        look |= {"marker": style.marker(number), "markersize": 3.5}
        axes.plot(rows[x], rows[measure], **look, label=style.text(label, 30, 1))
        error = rows.get(f"{measure}_mcse".removeprefix("success_rate_"), 0)
        limits = (None, None) if measure == "bias" else (0, 1)
        ends = ((rows[measure] + side * error).clip(*limits) for side in (-2, 2))
        axes.fill_between(rows[x], *ends, **style.band(look["color"]))
    if measure == "bias":
        axes.axhline(0, color=style.GREY, linewidth=0.8)
    else:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    axes.set(xlabel=style.text(f"true {x}", 26), ylabel=_MEASURES[measure])
