"""Whether the model fits the data, and whether the chains agree."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from priorwise.families.levels import Levelled
from priorwise.model.errors import new_responses
from priorwise.numerics.arrays import Floats
from priorwise.present.figures import style
from priorwise.present.figures.survival import survival
from priorwise.present.overview import most_wanted, readable_coefficients
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.studies.checks.sample import copies_of, spread_rows

MOST_ROWS = 5000
REPLICATES = 200
MOST_TRACES = 6
MOST_CHAINS = 8
_BINS = 25
_BINS_PAST_ZERO = 11  # which each have a label
_LONG_TAIL = 8  # the greatest value over the median, past which equal bins hide most rows in one
_BAND = (0.025, 0.975)


def predictive(result: Result, /) -> Figure:
    """The observed responses beside replicates of them: overall, and by fitted value."""
    rows, family = fitted_rows(result), result.model.family
    if rows.censored:  # replicates are not, so the two are compared as curves
        return survival(result)
    generator = np.random.default_rng(result.stream("predictive check"))
    whole = bool((rows.frequency % 1 == 0).all())
    total = rows.frequency.sum() if whole else len(rows.frequency)
    rows = (copies_of if whole else spread_rows)(rows, generator, MOST_ROWS)
    predictor = PredictorDraws(result, REPLICATES)
    eta = predictor(rows, slice(None)).T
    new = new_responses(result.model, rows, eta, predictor.values, generator)
    trials = rows.size**family.has_trials
    design, unit = result.design, " per trial" * bool((trials > 1).any())
    label = style.text(design.response + (f" (1 is {design.event})" if design.event else unit), 30)
    observed, new = rows.response / np.maximum(trials, 1), new / np.maximum(trials, 1)
    figure, (overall, by_fit) = style.panels(2, 2, 3.3)
    if isinstance(family, Levelled):
        fitted = np.median(family.probabilities(eta), axis=0)
        _levels(overall, by_fit, family.levels, fitted, np.vstack([observed, new]), rows.frequency)
    else:
        _histogram(overall, observed, new, rows.frequency)
        fitted = np.median(family.mean_response(eta, predictor.scale[:, None], rows.size), axis=0)
        _calibration(by_fit, fitted, observed, new, rows.frequency * trials)
    overall.set(xlabel=label, ylabel="rows")
    what = "probability" if design.levels else "value"
    by_fit.set(xlabel=f"fitted {what}, in groups of rows", ylabel="mean of observed − fitted")
    style.legend(figure, overall)
    some = f" These are {MOST_ROWS:,} random rows." * bool(total > MOST_ROWS)
    style.note(figure, f"Where the model fits, about 19 points in 20 lie within their bars.{some}")
    return figure


def _levels(
    overall: Axes, by_fit: Axes, levels: tuple[str, ...], fitted: Floats, places: Floats,
    weights: Floats,
) -> None:  # fmt: skip
    """`places` are the observed responses, then replicates. `fitted` is (levels, rows)."""
    x = np.arange(len(levels), dtype=float)
    hits = places[:, None] == x[:, None]
    _against(overall, x, hits @ weights, 0.85)
    names = [style.text(level, 12, 1) for level in levels]
    overall.set_xticks(x, names, rotation=90 * (sum(map(len, names)) > 36))
    overall.set_ylim(bottom=0)
    hits = hits.reshape(len(hits), -1)
    _calibration(by_fit, fitted.ravel(), hits[0], hits[1:], np.tile(weights, len(x)))


def _histogram(axes: Axes, observed: Floats, new: Floats, weights: Floats) -> None:
    low = min(observed.min(), np.quantile(new, 0.01, method="lower"))
    high = max(observed.max(), np.quantile(new, 0.99, method="higher"))
    whole = bool((new % 1 == 0).all() and high < 1e15)
    zeros = min(observed.min(), new.min()) == 0
    if zeros and not (whole and high < _BINS) and high > 0:
        _zeros_apart(axes, np.vstack([observed, new]), weights, high, whole)
        return
    bins = min(_BINS, max(int(np.sqrt(len(observed))), 6))
    edges = np.histogram_bin_edges([low, high], bins)
    if whole:
        low *= not zeros
        step = np.ceil((high - low + 1) / _BINS)
        edges = np.arange(low - 0.5, high + step, step)
        axes.locator_params(axis="x", integer=True)
    counts = np.array(
        [np.histogram(values, edges, weights=weights)[0] for values in (observed, *new)]
    )
    _against(axes, (edges[1:] + edges[:-1]) / 2, counts, 0.85 * np.diff(edges))
    axes.set_ylim(bottom=0)


def _zeros_apart(axes: Axes, values: Floats, weights: Floats, high: float, whole: bool) -> None:
    """A bar for zero, then one for each range. `values` are the observed ones, then replicates."""
    own = values[0] if values[0].any() else values
    starts = _ranges(own[own > 0], high, whole)
    places = np.where(values == 0, 0, np.searchsorted(starts, values, "right"))
    counts = np.array([np.bincount(each, weights, len(starts) + 1) for each in places], float)
    x = np.append(-0.4, 1 + np.arange(len(starts)))
    _against(axes, x, counts, 0.85)
    axes.axvline(0.3, color=style.GREY, linewidth=0.6, linestyle=":")
    ranges = [
        f"{start:,.10g}" + f"–{stop - whole:,.10g}" * bool(stop - whole > start)
        for start, stop in pairwise(starts)
    ]
    labels = ["0", *ranges, f"{starts[-1]:,.10g}+"]
    axes.set_xticks(x, labels, rotation=50, ha="right", rotation_mode="anchor")
    axes.get_xticklabels()[0].set(rotation=0, ha="center", fontweight="bold")
    axes.set_ylim(bottom=0)


def _ranges(positive: Floats, high: float, whole: bool) -> Floats:
    """Where each starts, at round numbers. They widen along a long tail, and the last is open."""
    if high > _LONG_TAIL * np.median(positive):
        low = np.quantile(positive, 0.05)
        powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
        for steps in ([1, 2, 5], [1, 3], [1]):
            cuts = np.outer(powers, steps).ravel()
            if len(cuts := cuts[(cuts > low) & (cuts < high)]) < _BINS_PAST_ZERO:
                break
        cuts = cuts[:: len(cuts) // _BINS_PAST_ZERO + 1]
    else:
        locator = MaxNLocator(_BINS_PAST_ZERO, steps=[1, 2, 2.5, 5, 10], integer=whole)
        cuts = np.asarray(locator.tick_values(0, high))
    return np.append(1.0 * whole, cuts[(cuts > whole) & (cuts < high)])


def _calibration(
    axes: Axes, fitted: Floats, observed: Floats, new: Floats, weights: Floats
) -> None:
    cuts = np.quantile(fitted, np.linspace(0, 1, min(max(len(fitted) // 8, 2), 12) + 1)[1:-1])
    group = np.unique(np.searchsorted(np.unique(cuts), fitted), return_inverse=True)[1]
    shares = np.eye(group.max() + 1)[group] * weights[:, None]
    shares = shares[:, shares.any(axis=0)]
    shares /= shares.sum(axis=0)
    centres = fitted @ shares
    width: Floats | float = 0.025 * (np.ptp(centres) or 1)
    if centres.min() > 0 and centres.max() > style.WIDE_RATIO * (usual := np.median(centres)):
        style.logarithmic(axes, "x")
        style.logarithmic(axes, "y", usual)
        width = centres * min(0.025 * np.ptp(np.log(centres)), 1)
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    _against(axes, centres, np.vstack([observed, new]) @ shares - centres, width)


def _against(axes: Axes, x: Floats, values: Floats, width: Floats | float) -> None:
    """The first row of values as points, over the range of the other rows."""
    low, high = np.quantile(values[1:], _BAND, axis=0)
    axes.use_sticky_edges = False
    label = "95% of data sets drawn from the model"
    axes.bar(x, high - low, width, low, color=style.blue(), alpha=0.45, label=label)
    axes.plot(x, values[0], "o", color=style.ink(), markersize=4, label="observed", clip_on=False)


def traces(result: Result, /, parameters: str | Iterable[str] | None = None) -> Figure:
    """Each chain's draws in order, and their distribution. Troubled parameters come first."""
    draws, check, more = result.draws, result.posterior.convergence, ""
    if parameters is None:
        troubled = [name for name in (check.troubled if check else ()) if name in draws]
        slopes = most_wanted(result, readable_coefficients(result))
        ordered = [*troubled, *slopes[: MOST_TRACES - 2], *draws.parameters, *slopes]
        parameters = list(dict.fromkeys(ordered))[:MOST_TRACES]
        more = style.of_total(len(parameters), len(draws), "parameters")
    names = style.chosen(parameters, draws.resolve)
    figure, grid = style.panels(2 * len(names), 2, 1.25, sharey="row", width_ratios=[4, 1])
    for name, trace, shares in zip(names, grid[::2], grid[1::2], strict=True):
        for number, chain in enumerate(draws[name][:MOST_CHAINS]):
            look = style.series(number)
            trace.plot(chain, color=look["color"], linewidth=0.4, alpha=style.faint(0.7))
            ranks = np.linspace(0, 1, len(chain))
            shares.plot(ranks, np.sort(chain), **look, linewidth=1.2, label=f"chain {number + 1}")
        trace.set_title(style.text(name, 70, 1), loc="left", fontsize=10)
        trace.margins(x=0)
        shares.set_xticks([0, 0.5, 1])
    grid[-2].set_xlabel("draw")
    grid[-1].set_xlabel("share below")
    figure.set_figheight(figure.get_figheight() + 0.6)
    style.legend(figure, grid[1])
    style.note(figure, f"Chains that agree overlap on both sides.{more}")
    return figure
