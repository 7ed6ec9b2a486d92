"""A row for each coefficient or term."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.present.figures import style
from priorwise.present.overview import most_wanted, readable_coefficients, without_intercepts
from priorwise.present.words import beside
from priorwise.results.averaging import Averaging, by_term, summarise_average
from priorwise.results.intervals import percent
from priorwise.results.result import Result
from priorwise.results.summary import estimates

MOST_ROWS = 40


def coefficients(
    result: Result,
    /,
    parameters: str | Iterable[str] | None = None,
    *,
    group: str | None = None,
    prob: float = 0.95,
) -> Figure:
    """The slopes, or any `parameters`, or the effects of one `group` term in order of size."""
    more = ""
    if group is not None:
        names, total = _effects(result, group)
        more = f" These are the {len(names)} lowest and highest of {total:,}." * (
            total > len(names)
        )
    elif parameters is not None:
        names = style.chosen(parameters, result.draws.resolve)
    else:
        slopes = without_intercepts(result, readable_coefficients(result))
        names = most_wanted(result, slopes) or list(result.draws)
        more = style.of_total(len(names), len(slopes), "parameters")
    wide, narrow = (estimates(result, names, level) for level in (prob, 0.5))
    return _forest(names, wide, narrow, prob, more)


def averaged(result: Averaging, /, *, prob: float = 0.95) -> Figure:
    """The likeliest slopes, each of which is zero in the models that lack it."""
    wide, narrow = (
        summarise_average(result, level).iloc[int(result.design.intercept) :]
        for level in (prob, 0.5)
    )
    rows = np.sort(np.argsort(-wide["inclusion"].to_numpy(), kind="stable")[:MOST_ROWS])
    more = " A coefficient is zero in the models that lack it." + _likeliest(len(wide))
    return _forest(wide.index[rows], wide.to_numpy()[rows], narrow.to_numpy()[rows], prob, more)


def inclusion(result: Averaging, /) -> Figure:
    """Each term's probability of being in the model, before and after the data."""
    found = result.findings
    after = by_term(result, found.inclusion, "").sort_values(ascending=False, kind="stable")
    after = after.iloc[:MOST_ROWS]
    before = by_term(result, found.prior_inclusion, "")[after.index]
    figure, axes = _rows(after.index)
    places = np.arange(len(after))
    axes.barh(places, after, 0.65, color=style.blue(), alpha=0.75, label="after the data")
    axes.plot(before, places, "D", color=style.paper(), mec=style.ink(), label="before")
    axes.set(xlim=(0, 1.02), xlabel="probability of being in the model")
    _beside(axes, [f"{value:.3f}" for value in after])
    style.legend(figure, axes)
    if more := _likeliest(len(result.terms)):
        style.note(figure, more)
    return figure


def _likeliest(total: int) -> str:
    return f" These are the {MOST_ROWS} likeliest of {total:,}." * (total > MOST_ROWS)


def _effects(result: Result, name: str) -> tuple[Sequence[str], int]:
    groups = result.model.groups
    for group, draws in zip(groups, result.posterior.effects, strict=True):
        if group.name == name:
            order = np.argsort(-draws.mean((0, 1)))
            shown = np.delete(order, np.s_[MOST_ROWS // 2 : -MOST_ROWS // 2])
            return [f"{name}[{group.levels[at]}]" for at in shown], len(order)
    known = ", ".join(group.name for group in groups) or "none"
    raise PriorwiseError(f"There is no group term {name!r}. The fit has: {known}.")


def _rows(names: Sequence[str]) -> tuple[Figure, Axes]:
    labels = [style.text(name, 32) for name in names]
    pitch = 0.36 if any("\n" in label for label in labels) else 0.27
    figure, (axes,) = style.panels(1, 1, 0.7 + pitch * len(names))
    axes.set_yticks(range(len(names)), labels)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, axes


def _beside(axes: Axes, cells: Sequence[str]) -> None:
    """A column of numbers, which stay readable where the rows' units differ."""
    right = style.fixed_ticks(axes.secondary_yaxis("right"))
    right.set_yticks(range(len(cells)), cells, fontsize=9)
    right.tick_params(length=0, pad=8)
    right.spines[:].set_visible(False)


def _forest(names: Sequence[str], wide: Floats, narrow: Floats, prob: float, more: str) -> Figure:
    figure, axes = _rows(names)
    places = np.arange(len(names))
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    for table, width in ((wide, 1.3), (narrow, 4)):
        axes.hlines(places, table[:, 3], table[:, 4], color=style.blue(), linewidth=width)
    axes.plot(wide[:, 2], places, "o", color=style.paper(), mec=style.ink(), markersize=5)
    cells = [[beside(value, row[1]) for value in row[2:5]] for row in wide]
    _beside(axes, [f"{median}  ({low} to {high})" for median, low, high in cells])
    style.note(figure, f"Medians, with 50% (thick) and {percent(prob)} intervals.{more}")
    return figure
