"""How well a model predicts each set of dependent rows from the other sets, by PSIS.

A set's score is its rows' joint log density; or, where the model has no joint law for them, the
sum of each row's own. Every copy of a row leaves with its set.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.data.sets import RowSets
from priorwise.errors import PriorwiseError
from priorwise.inference.pareto import smooth
from priorwise.model.errors import series_of
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.slices import slices
from priorwise.numerics.threads import on_cores
from priorwise.results.pointwise import fitted_rows
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result
from priorwise.results.series import joint_log_likelihoods

_SETS_AT_ONCE = 128
_FEWEST_SERIES = 5  # as of clusters: fewer scores have no standard error to speak of


def dependent_sets(result: Result) -> RowSets | None:
    """The sets that a fit must leave out whole; None if its rows are independent.

    Series that are few, or have coefficients of their own, cannot be predicted from each other.
    There each row is left out alone, and predicted from both sides.
    """
    if term := result.design.series:
        rows = fitted_rows(result)
        level, labels = series_of(rows).level, term.labels
        own = sum(np.ptp(level[column != 0]) == 0 for column in rows.matrix.T if column.any())
        if len(labels) >= max(_FEWEST_SERIES, 2 * own):
            return RowSets(":".join(term.written.keys), labels, level)
    return result.prepared.clusters


def common_sets(results: Mapping[Any, Result]) -> RowSets | None:
    """The sets by which fits to the same rows are compared: those of any fit that has some."""
    found = [(name, sets) for name, each in results.items() if (sets := dependent_sets(each))]
    for name, sets in found[1:]:
        if not sets.same_as(found[0][1]):
            raise PriorwiseError(
                f"{found[0][0]!r} and {name!r} model the dependence between rows in ways that "
                "cannot be compared: their sets of rows differ, or only one gives a set a joint "
                "density. Give both the same clusters, or the same series."
            )
    return found[0][1] if found else None


def score_sets(result: Result, sets: RowSets) -> Floats:
    """(3, sets): each one's score when it is left out and when it is left in, and Pareto's k."""
    _check_predictable(result)
    rows, predictor = fitted_rows(result), PredictorDraws(result)
    order, terms = np.argsort(sets.member, kind="stable"), _own_terms(rows, sets)
    starts = np.searchsorted(sets.member[order], np.arange(len(sets.labels) + 1))
    predictor.expect(len(order))

    def scores(part: slice) -> Floats:
        places = order[starts[part.start] : starts[part.stop]]
        batch = _Batch(result, predictor, rows.take(places), sets.member[places] - part.start)
        totals = batch.totals(terms) if result.model.approximation is None else np.zeros(0)
        weights, shape = _weights(result, totals, part)
        with np.errstate(divide="ignore"):
            both = np.log([weights, np.full(weights.shape, 1 / predictor.count)])
        found = special.logsumexp(both + totals, -1) if sets.joint else batch.by_row(both)
        return np.vstack([found, shape])

    return np.hstack([*on_cores(scores, slices(len(sets.labels), _SETS_AT_ONCE))])


def _weights(result: Result, totals: Floats, part: slice) -> tuple[Floats, Floats]:
    """For the draws, without each of these sets; and Pareto's k.

    An approximation has no factor for a cluster. Its estimates move by the cluster's influence.
    """
    if (law := result.model.approximation) is None:
        return smooth(-totals)
    assert law.clustering is not None
    assert law.clustering.influence is not None
    influence, posterior = law.clustering.influence[part], result.posterior
    coefficients = posterior.coefficients.reshape(-1, len(result.model.names))
    errors = coefficients @ law.equations[:, :-1].T - law.equations[:, -1]
    shifts = influence[:, :-1]
    squares = np.sum(errors**2, axis=1)
    moved = squares + 2 * shifts @ errors.T + np.sum(shifts**2, axis=1, keepdims=True)
    ratios = law.log_density(moved) - law.log_density(squares)
    if law.scale is not None:
        own = result.model.unconstrain(posterior.hyperparameters)[..., 0].ravel()
        own = own - coefficients @ law.scale.slopes
        ratios -= np.nan_to_num(influence[:, -1:]) * (own - own.mean()) / own.std()
    weights, shape = smooth(ratios)
    return weights, np.where(np.isnan(influence[:, -1]), np.inf, shape)


def _check_predictable(result: Result) -> None:
    """Refuse clusters that all have a fixed effect."""
    law = result.model.approximation
    if law is None or law.clustering is None or law.clustering.influence is None:
        return
    if np.isnan(law.clustering.influence[:, -1]).all() and not result.model.blocks:
        raise PriorwiseError(
            f"No cluster of `{law.clustering.name}` can be predicted from the others, because each "
            "has a coefficient of its own, or the rows are separated. For leave-one-out, take "
            "such terms out of the formula, or give them Ridge()."
        )


def score_set(result: Result, rows: Rows, sets: RowSets, number: int) -> float:
    """One set's score under a fit to other rows."""
    places, predictor = np.flatnonzero(sets.member == number), PredictorDraws(result)
    batch = _Batch(result, predictor, rows.take(places), 0 * places)
    even = np.full((1, 1, predictor.count), -np.log(predictor.count))
    if not sets.joint:
        return float(batch.by_row(even)[0, 0])
    return float(special.logsumexp(even + batch.totals(_own_terms(rows, sets))))


def _own_terms(rows: Rows, sets: RowSets) -> list[int]:
    """The group terms whose levels are the sets. A set that is left out takes its effects along."""
    return [t for t, g in enumerate(rows.groups) if sets.same_as(RowSets("", (), g.level))]


@dataclass(frozen=True, eq=False)
class _Batch:
    """The rows of a few sets, which `member` numbers from 0 and in order."""

    result: Result
    predictor: PredictorDraws
    rows: Rows
    member: Integers

    def _log_densities(self) -> Iterator[tuple[slice, Floats]]:
        """Chunks (rows, draws), with each row taken alone."""
        family, predictor, rows = self.result.model.family, self.predictor, self.rows
        for part in predictor.chunks(len(rows.size)):
            given = rows.response[part], rows.size[part], predictor.scale
            yield part, family.log_likelihood(predictor(rows, part).T, *given).T

    def totals(self, own: list[int]) -> Floats:
        """The log likelihoods, (sets, draws). Normal errors let `own` terms be integrated out."""
        model = self.result.model
        if model.errors or (own and model.family.gaussian):
            return joint_log_likelihoods(model, self.predictor, self.rows, self.member, own)
        totals = np.zeros((self.member[-1] + 1, self.predictor.count))
        for part, terms in self._log_densities():
            self._add(totals, part, terms)
        return totals

    def by_row(self, log_weights: Floats) -> Floats:
        """The sums of the rows' own log densities, for each of several (sets, draws) of weights."""
        sums = np.zeros((self.member[-1] + 1, len(log_weights)))
        for part, terms in self._log_densities():
            self._add(
                sums, part, special.logsumexp(log_weights[:, self.member[part]] + terms, -1).T
            )
        return sums.T

    def _add(self, sums: Floats, part: slice, values: Floats) -> None:
        numbers, starts = np.unique(self.member[part], return_index=True)
        sums[numbers] += np.add.reduceat(self.rows.frequency[part, None] * values, starts)
