"""Fitted survival curves, over the estimates that the rows give without a model."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families.censoring import ends
from priorwise.families.laws import law_of
from priorwise.model.keys import Names
from priorwise.model.risk_sets import RiskSets
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.slices import slices
from priorwise.present.figures import style
from priorwise.present.words import number
from priorwise.results.hazards import cumulative_hazards
from priorwise.results.intervals import percent, tails
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.studies.checks.sample import spread_rows

MOST_CURVES = 6
MOST_ROWS = 1000  # that a fitted curve is averaged over
DRAWS, POINTS = 200, 81
_ROWS_AT_ONCE = 100
_ROUNDS = 300  # of Turnbull's algorithm

Groups = tuple[list[str], Integers]  # their labels, and each row's


def survival(result: Result, /, by: str | None = None, *, prob: float = 0.95) -> Figure:
    """A curve for each level of a term, or each third of a number. By default, the first factor."""
    law, rows, levels = law_of(result.model.family), fitted_rows(result), (0.5, *tails(prob))
    if law is None or not (law.timed or rows.censored):
        raise PriorwiseError(
            f"The {result.model.family.name} family has no survival curve: that needs "
            'Surv(time, event) or Interval(low, high). Try plot("predictive").'
        )
    by, (labels, member) = _groups(result, rows, by)
    intervals, times = result.design.response.startswith("Interval("), np.ravel(ends(rows.response))
    times = times[np.isfinite(times)]
    first, last = (0.0 if law.timed else times.min()), times.max()
    figure, (axes,) = style.panels(1, 1, 3.9)
    for at, label in enumerate(labels):
        own, look = rows.take(np.flatnonzero(member == at)), style.series(at)
        steps, alive = _turnbull(own) if intervals else _kaplan_meier(own)
        steps, alive = np.append(first, steps), np.append(1, alive)
        axes.plot(steps, alive, drawstyle="steps-post", color=look["color"], linewidth=0.9)
        grid = first + (steps[-1] - first) * np.linspace(0, 1, POINTS) ** (1.5 if law.timed else 1)
        middle, low, high = np.quantile(_fitted(result, own, grid), levels, axis=1)
        axes.plot(grid, middle, **look, linewidth=2, label=style.text(label, 24, 1))
        axes.fill_between(grid, low, high, **style.band(look["color"]))
    node = result.design.recipe.formula.response
    named = node.arguments[-2].label if node.operation == "Surv" else result.design.response
    axes.set(xlabel=style.text(named), xlim=(first, last), ylim=(0, 1.02))
    axes.set_ylabel("share without the event" if law.timed else "share above this value")
    if by is not None:
        axes.legend(title=style.text(by, 24, 1), frameon=False, fontsize=9, title_fontsize=9)
    estimate = "Turnbull's estimate" if intervals else "Kaplan–Meier"
    style.note(
        figure,
        f"Steps: {estimate}. Curves: the model, averaged over the same rows, with {percent(prob)} "
        "intervals. Where it fits, the steps wander about the curves.",
    )
    return figure


def _groups(result: Result, rows: Rows, by: str | None) -> tuple[str | None, Groups]:
    design = result.design
    singles = [term for term, factors in design.term_factors.items() if len(factors) == 1]
    strata = design.recipe.formula.strata
    names = [*singles[:20], *([strata.label] if strata else []), *singles[20:]]
    if by is None:
        found = ((name, _levels(result, rows, name)) for name in names[:21])
        few = ((name, groups) for name, groups in found if groups and len(groups[0]) <= MOST_CURVES)
        return next(few, (None, ([""], np.zeros(len(rows.size), np.int64))))
    spelt = {name: name for name in names}
    for name in names:  # `arm` will do for C(arm) or strata(arm)
        spelt.setdefault(", ".join(design.recipe.formula.variables([name])), name)
    if (known := Names(list(spelt)).find(str(by))) is None:
        raise PriorwiseError(Names(list(spelt)).unknown(str(by)))
    name = spelt[known]
    groups = _levels(result, rows, name) or _thirds(rows.matrix[:, design.terms[name][0]])
    if len(groups[0]) > 2 * MOST_CURVES:
        raise PriorwiseError(f"{name} has too many levels to draw. Use survival() for a table.")
    return name, groups


def _levels(result: Result, rows: Rows, term: str) -> Groups | None:
    """Of a factor, or of a number that has few values."""
    design = result.design
    levels = design.recipe.states.get(term, {}).get("levels")
    if term not in design.terms:
        return list(map(str, levels)), rows.response[:, 3].astype(np.int64)
    columns = list(design.terms[term])
    if levels:
        coding = np.array([design.products[at][0].take(np.arange(len(levels))) for at in columns])
        nearness = rows.matrix[:, columns] @ coding - np.square(1.0 * coding).sum(axis=0) / 2
        return list(map(str, levels)), nearness.argmax(axis=1)
    values, member = np.unique(rows.matrix[:, columns[0]], return_inverse=True)
    return ([f"{v:g}" for v in values], member) if len(values) <= MOST_CURVES else None


def _thirds(values: Floats) -> Groups:
    cuts = np.unique(np.quantile(values, [1 / 3, 2 / 3], method="inverted_cdf"))
    member = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    parts = (values[member == at] for at in range(member.max() + 1))
    return [f"{number(part.min())} to {number(part.max())}" for part in parts], member


def _kaplan_meier(rows: Rows) -> tuple[Floats, Floats]:
    sets = RiskSets.of(rows)
    alive = np.cumprod(np.append(1, 1 - sets.hazards()))
    return np.append(sets.times, rows.values.max()), np.append(alive[1:], alive[-1])


def _turnbull(rows: Rows) -> tuple[Floats, Floats]:
    """The maximum-likelihood law for censored intervals, by self-consistency (Turnbull 1976)."""
    low, high, _ = ends(rows.response)
    points, weights = np.unique(high), rows.frequency / rows.frequency.sum()
    first = np.where(
        low == high, np.searchsorted(points, low), np.searchsorted(points, low, "right")
    )
    end, count = np.searchsorted(points, high, "right"), len(points) + 1
    mass = np.full(len(points), 1 / len(points))
    for _ in range(_ROUNDS):
        reached = np.append(0, np.cumsum(mass))
        shares = weights / (reached[end] - reached[first])
        mass *= np.cumsum(np.bincount(first, shares, count) - np.bincount(end, shares, count))[:-1]
    alive, finite = 1 - np.cumsum(mass), np.isfinite(points)
    steps, alive = points[finite], np.append(1, alive[finite])
    return np.append(steps, max([rows.values.max(), *steps[-1:]])), np.append(alive[1:], alive[-1])


def _fitted(result: Result, rows: Rows, grid: Floats) -> Floats:
    """(times, draws). With late entry, it follows the mean hazard of the rows that are at risk."""
    rows = spread_rows(rows, np.random.default_rng(result.stream("curves")), MOST_ROWS)
    predictor, entry = PredictorDraws(result, DRAWS), ends(rows.response)[2]
    at_risk = np.diff(grid[:, None].clip(entry, rows.values), axis=0) * rows.frequency
    late, totals = (entry > -np.inf).any(), np.zeros((len(grid), predictor.count))
    hazards = cumulative_hazards(result.model.family, predictor.scale, grid)
    for part in slices(len(entry), _ROWS_AT_ONCE):
        hazard = hazards(rows, part, predictor(rows, part)).swapaxes(0, 1)
        if late:
            totals[1:] += np.einsum("tr,trd->td", at_risk[:, part], np.diff(hazard, axis=0))
        else:
            totals += rows.frequency[part] @ np.exp(-hazard)
    if not late:
        return totals / rows.frequency.sum()
    totals[1:] /= np.fmax(at_risk.sum(axis=1), 1e-300)[:, None]
    return np.exp(-np.cumsum(totals, axis=0))
