"""Each belief, the data alone and the posterior, on one axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from priorwise.errors import PriorwiseError
from priorwise.model.sources import sites_on
from priorwise.present.beliefs import by_urgency
from priorwise.present.figures import style
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict, on_coefficients
from priorwise.studies.densities import (
    Density,
    belief_density,
    data_density,
    merged,
    posterior_density,
)

MOST_KEYS = 6
MOST_SOURCES = 8
_FAR = 3  # an empty stretch this many times as long as all that is filled is cut out
_VAGUE = 1.5  # a vague belief is shown this many widths of the other curves beyond them
_FAINT = 0.15  # heights are shown as their roots, to lift a second mode above this
_ROOTS = {1.0: "density", 0.5: "√density", 0.25: "∜density"}


def beliefs(
    result: Result, found: Sequence[Conflict], /, keys: str | Iterable[str] | None = None
) -> Figure:
    """A panel for each key; by default for the six that are most troubled."""
    if not (found := on_coefficients(found)):
        raise PriorwiseError('The fit has no beliefs to draw. Try plot("coefficients").')
    every = list(dict.fromkeys(each.key for each in found))
    if keys is None:
        urgent = list(dict.fromkeys(each.key for each in by_urgency(found)))[:MOST_KEYS]
        names: Sequence[str] = [key for key in every if key in urgent]
    else:
        names = style.chosen(keys, lambda key: _own_key(result, key, every))
    more = style.of_total(len(names), len(every), "keys") if keys is None else ""
    return of_keys(result, found, names, True, more)


def of_keys(
    result: Result, found: Sequence[Conflict], names: Sequence[str], refit: bool, more: str = ""
) -> Figure:
    """Without a `refit` for each, the data alone are a normal approximation."""
    figure = style.blank(2.2 * len(names) + 0.3)
    parts = figure.subfigures(len(names), 1, squeeze=False).ravel()
    for part, key in zip(parts, names, strict=True):
        _panel(part, result, [each for each in found if each.key == key][:MOST_SOURCES], refit)
    style.note(figure, f"Each curve is scaled to its own peak.{more}")
    return figure


def _own_key(result: Result, key: str, every: list[str]) -> str:
    name = result.model.sites[sites_on(result.model, key)[0]].key
    if name not in every:
        raise PriorwiseError(f'{name} has only a default prior. Try plot("coefficients").')
    return name


def _panel(part: SubFigure, result: Result, sources: list[Conflict], refit: bool) -> None:
    first = sources[0]
    posterior, data = posterior_density(result, first.key), data_density(result, first, refit)
    priors = [belief_density(each) for each in sources]
    windows = _windows([posterior, *filter(None, [data])], priors)
    lengths = np.diff(windows).ravel()
    ratios = [*np.maximum(lengths / lengths.sum(), 0.3)]
    outer = part.add_gridspec(1, 2, width_ratios=[2.5, 1])
    grid = outer[0].subgridspec(1, len(windows), width_ratios=ratios, wspace=0.02)
    peak = posterior.height.max()
    tops = [np.interp(mode.location, posterior.x, posterior.height) / peak for mode in first.modes]
    power = next((each for each in _ROOTS if min(tops, default=1) ** each > _FAINT), min(_ROOTS))
    for place, window in enumerate(windows):
        axes = style.plain(part.add_subplot(grid[place]))
        _curves(axes, window, power, posterior, data, zip(sources, priors, strict=True))
        for mode, top in zip(first.modes, tops, strict=True):
            spot = mode.location, top**power + 0.04
            axes.annotate(f"{mode.share:.0%}", spot, ha="center", fontsize=9, color=style.blue())
        _frame(axes, window, place, len(windows))
    part.axes[0].set_ylabel(_ROOTS[power], fontsize=9)
    key = part.add_subplot(outer[1])
    key.axis("off")
    key.legend(
        *part.axes[0].get_legend_handles_labels(), loc="center left", frameon=False,
        fontsize=9 if len(sources) < 4 else 7, borderaxespad=0, borderpad=0,
    ).set_in_layout(False)  # fmt: skip
    verdicts = ", ".join(dict.fromkeys(each.verdict for each in sources))
    heading = f"{style.text(first.key, 60, 1)}: {verdicts}"
    part.suptitle(heading, x=0.01, ha="left", fontsize=11, fontweight="bold")


def _windows(fitted: list[Density], priors: list[Density]) -> list[tuple[float, float]]:
    """The stretches of the axis to show: one, or several with breaks between them."""
    stretches = [stretch for curve in fitted for stretch in curve.bulk]
    low, high = np.min(stretches), np.max(stretches)
    room = _VAGUE * (high - low)
    for start, stop in (stretch for prior in priors for stretch in prior.bulk):
        covers = start < low and high < stop
        stretches.append(
            (max(start, low - room), min(stop, high + room)) if covers else (start, stop)
        )
    filled = merged(stretches)
    windows = merged(filled, _FAR * np.diff(filled).sum())
    return [(low - 0.12 * (high - low), high + 0.12 * (high - low)) for low, high in windows]


def _curves(
    axes: Axes,
    window: tuple[float, float],
    power: float,
    posterior: Density,
    data: Density | None,
    priors: Iterable[tuple[Conflict, Density]],
) -> None:
    def points(curve: Density) -> tuple[np.ndarray, np.ndarray]:
        inside = curve.x[(curve.x > window[0]) & (curve.x < window[1])]
        x = np.union1d(inside, np.linspace(*window, 500))
        return x, np.interp(x, curve.x, curve.height.clip(0) / curve.height.max(), 0, 0) ** power

    for number, (source, curve) in enumerate(priors):
        label = f"belief: {style.text(source.source, 18, 2)}"
        if source.sources > 1:
            label += f"\n({source.verdict})"
        look = style.series((1, 2, 4, 8, 12, 16, 17, 19)[number])  # none blue, solid or dotted
        axes.plot(*points(curve), **look, linewidth=1.6, label=label, zorder=3)
    if data is not None:
        label = "data alone" + "\n(normal approximation)" * data.approximate
        axes.plot(*points(data), ":", color=style.ink(), linewidth=1.8, label=label, zorder=4)
    axes.plot(*points(posterior), color=style.blue(), linewidth=1.8, label="posterior")
    axes.fill_between(*points(posterior), **style.band(style.blue()))


def _frame(axes: Axes, window: tuple[float, float], place: int, count: int) -> None:
    """Limits and ticks, and a slash wherever the axis is broken."""
    axes.set(xlim=window, ylim=(0, 1.18), yticks=[])
    axes.spines["left"].set_visible(place == 0)
    axes.xaxis.set_major_locator(MaxNLocator(6 if count == 1 else 3, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="x", useOffset=False)
    breaks = [0] * (place > 0) + [1] * (place < count - 1)
    axes.plot(
        breaks, [0] * len(breaks), transform=axes.transAxes, marker=[(-1, -2), (1, 2)],
        markersize=12, linestyle="none", color=style.ink(), clip_on=False, in_layout=False,
    )  # fmt: skip
