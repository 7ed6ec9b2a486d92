"""The check of a belief against rows that limit its quantity on one side only.

An arm with 20 responders of 20, or with no event, leaves no posterior without the belief. But that
outcome is the most extreme there is, so its predictive probability is a tail probability. It is
found from the belief's core and the other rows. What neither limits takes its best value.
Clustered rows count as much as they do in the fit, and learned curves keep their typical shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from priorwise.data.rows import Rows
from priorwise.families.levels import Levelled
from priorwise.families.partial import PartialCox
from priorwise.inference.approximated import as_plain
from priorwise.inference.solve import solve
from priorwise.model.curves import at_values
from priorwise.model.existence import has_posterior
from priorwise.model.existence.directions import Freedom, open_directions
from priorwise.model.existence.further import each_predictor
from priorwise.model.existence.levels import as_binary
from priorwise.model.model import Model, Site
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.resampling import systematic
from priorwise.priors import Normal
from priorwise.priors.leaves import Compound
from priorwise.results.curves import typical_values
from priorwise.results.pointwise import log_likelihood
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.studies.without import without_sites

_DRAWS, _CHAINS = 1000, 4
_SILENT = 1e-9  # the frequency of the rows that are to be predicted
_ROUNDING = 1e-7  # of the terms in a row's change, below which it does not change
_MOST_ROWS, _PILOT = 500, 20  # that stand for all the predicted ones; draws that choose them
_MOST_FREE, _STEPS = 4, 40  # directions in which the best value is sought; steps of that search


def one_sided_p_value(result: Result, site: Site) -> float:
    """Twice the tail, like every other p-value. NaN if no row bears on the belief in this way."""
    model = as_plain(on_sample(result.model))
    model = at_values(model, typical_values(result)) if model.curves else model
    site = model.sites[result.model.sites.index(site)]
    dependent = model.errors or isinstance(model.family, PartialCox)
    if model.rows is None or dependent or (predictor := _predictor(model, site)) is None:
        return math.nan
    columns = _columns(model, predictor)
    own = [
        number
        for number, each in enumerate(model.sites)
        if each.key == site.key or (each.default and each.weights[columns].any())
    ]
    rows = replace(model.rows, position=np.arange(len(model.rows.size)))
    bare = replace(without_sites(model, own), rows=rows, history=())
    believed = replace(bare, sites=(*bare.sites, _core(site)))
    predicted = _unlimited_rows(bare, predictor)
    if not predicted.any():
        return math.nan
    rest = replace(believed, rows=replace(rows, frequency=rows.frequency * ~predicted))
    scored = np.flatnonzero(predicted & ~_unlimited_rows(believed, predictor))
    free = _open(rest, predictor)
    moving = _moving_directions(bare, predictor, scored, free)
    if not len(scored) or moving.shape[1] > _MOST_FREE:
        return math.nan
    frequency = np.where(predicted, _SILENT, rows.frequency)
    sites = (*believed.sites, *_anchors(result, free))
    refit = replace(believed, rows=replace(rows, frequency=frequency), sites=sites)
    if not has_posterior(refit):
        return math.nan
    posterior = solve(refit, _DRAWS, _CHAINS, result.stream("one-sided"))
    refitted = replace(result, model=refit, posterior=posterior)
    return min(2 * _best_chance(refitted, rows.take(scored), moving), 1.0)


def _best_chance(result: Result, rows: Rows, moving: Floats) -> float:
    """The rows' predictive probability, with each draw at its best along these directions."""
    rows, drawn = _thinned(result, rows), result.posterior.coefficients

    def log_chance(shifts: Floats) -> Floats:
        shifted = drawn + (shifts @ moving.T).reshape(drawn.shape)
        moved = replace(result, posterior=replace(result.posterior, coefficients=shifted))
        with np.errstate(all="ignore"):
            each = log_likelihood(moved, PredictorDraws(moved), rows, slice(None))
        return np.nan_to_num(each @ rows.frequency, nan=-np.inf)

    return float(np.exp(_maximise(log_chance, drawn[..., 0].size, moving.shape[1])).mean())


def _thinned(result: Result, rows: Rows) -> Rows:
    """A weighted systematic sample, half of it in proportion to each row's log likelihood."""
    if len(rows.size) <= _MOST_ROWS:
        return rows
    with np.errstate(all="ignore"):
        each = log_likelihood(result, PredictorDraws(result, _PILOT), rows, slice(None))
    loss = np.nan_to_num(-np.median(each, axis=0)).clip(1e-300, 1e100) * rows.frequency
    order, share = np.argsort(loss), (loss / loss.sum() + 1 / len(loss)) / 2
    kept = order[systematic(share[order], _MOST_ROWS)]
    return replace(rows, frequency=rows.frequency / (_MOST_ROWS * share)).take(kept)


def _core(site: Site) -> Site:
    belief = site.belief
    if isinstance(belief, Compound):
        return replace(site, belief=belief.core)
    return replace(site, belief=Normal(belief.loc, belief.scale, per_sigma=belief.per_sigma))


def _predictor(model: Model, site: Site) -> int | None:
    """The number of the belief's predictor, if that can make a row's whole outcome certain."""
    if isinstance(model.family, Levelled):
        return 0
    number = int(model.predictor_of[site.weights != 0].min())
    if number == 0:
        return None if model.family.role(0).informing and not model.single else 0
    return number if model.family.further[number - 1 : number] == ("zero",) else None


def _columns(model: Model, predictor: int) -> Integers:
    levelled = isinstance(model.family, Levelled)
    return np.arange(len(model.names)) if levelled else model.predictors[predictor].columns


def _part(model: Model, predictor: int) -> Model:
    """A model of one predictor in `_columns`. It may have several rows for each row."""
    if isinstance(model.family, Levelled):
        return as_binary(model)
    return each_predictor(model, rising=True)[predictor]


def _open(model: Model, predictor: int) -> Floats:
    """A basis, in columns, of the changes that neither the rows nor the proper priors limit."""
    part = _part(model, predictor)
    proper = [site for site in part.sites if site.belief.shape.proper]
    basis = open_directions(part, Freedom.under(part, proper, part.blocks))
    whole = np.zeros((len(model.names), basis.shape[1]))
    whole[_columns(model, predictor)] = basis
    return whole


def _changes(model: Model, predictor: int, basis: Floats) -> tuple[Floats, Integers]:
    """How far each direction moves each row of the `_part`, and whose rows those are."""
    rows, basis = _part(model, predictor).rows, basis[_columns(model, predictor)]
    assert rows is not None
    changes = rows.matrix @ basis
    changes[np.abs(changes) <= _ROUNDING * (np.abs(rows.matrix) @ np.abs(basis))] = 0
    return changes, rows.position


def _unlimited_rows(model: Model, predictor: int) -> Booleans:
    """The rows whose outcomes the model can make certain at no cost."""
    assert model.rows is not None
    changes, owners = _changes(model, predictor, _open(model, predictor))
    unlimited = np.zeros(len(model.rows.size), bool)
    unlimited[owners] = True
    unlimited[owners[~changes.any(axis=1)]] = False
    return unlimited & (model.rows.response == 0) if predictor else unlimited


def _moving_directions(model: Model, predictor: int, scored: Integers, free: Floats) -> Floats:
    """The free directions that move these rows, each by about one and at right angles."""
    changes, owners = _changes(model, predictor, free)
    changes = changes[np.isin(owners, scored)]
    if not changes.any():
        return free[:, :0]
    _, sizes, axes = linalg.svd(changes / math.sqrt(len(changes)), full_matrices=False)
    real = sizes > _ROUNDING * sizes[0]
    return free @ axes[real].T / sizes[real]


def _anchors(result: Result, free: Floats) -> Sequence[Site]:
    """Priors that hold the free directions where the fit has them, and reach nothing else."""
    draws = np.concatenate(result.posterior.coefficients) @ free
    return [
        Site(f"free direction {at}", free[:, at], Normal(own.mean(), own.std()))
        for at, own in enumerate(draws.T)
    ]


def _maximise(height: Callable[[Floats], Floats], count: int, width: int) -> Floats:
    """The top of each of `count` concave functions, by a compass search from zero."""
    points, steps = np.zeros((count, width)), np.ones((count, width))
    best = height(points)
    for axis in [*range(width)] * _STEPS:
        trial = points.copy()
        trial[:, axis] += steps[:, axis]
        better = (found := height(trial)) > best
        points[better], best[better] = trial[better], found[better]
        steps[:, axis] *= np.where(better, 2, -0.5)
    return best
