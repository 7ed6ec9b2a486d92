"""Draws of the linear predictor, a few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np

from priorwise.data.curved import CurveRows
from priorwise.data.rows import GroupRows, Rows
from priorwise.inference.posterior import Marginals
from priorwise.model.curves import curved_columns, curved_part
from priorwise.model.effects import from_standard
from priorwise.model.predictors import is_plain, linear_predictors, predictor_of_terms, with_strata
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.numerics.slices import slices
from priorwise.numerics.threads import on_cores
from priorwise.results.hazards import mean_responses
from priorwise.results.result import Result
from priorwise.results.stretches import Stretches

Answer = TypeVar("Answer")

CHUNK_VALUES = 2**17  # rows × draws in a chunk: small enough to stay in the processor's cache
FEWEST_ROWS = 8
CHUNKS_IN_TASK = 16  # that one core takes at a time: some tens of milliseconds
_TRANSPOSED_DRAWS = 128  # at a time, which stay in the cache


class PredictorDraws:
    """The linear predictors, for every draw, or for at most `most` of them.

    Groups that the fit has not seen get new effects. Odd and even level numbers get independent
    ones, which is enough to compare two rows; no row depends on which others came with it.
    """

    def __init__(self, result: Result, most: int | None = None) -> None:
        posterior, model, total = result.posterior, result.model, result.draw_count
        self.drawn = slice(None, None, -(-total // (most or total)))  # which of all the draws

        def flat(draws: Floats) -> Floats:
            return draws.reshape(total, -1)[self.drawn]

        self.values = np.ascontiguousarray(flat(posterior.hyperparameters))
        self.scale: Floats = np.ascontiguousarray(self.values[:, 0])
        self.count, self._model = len(self.values), model
        lines = max(len(model.predictors), len(result.design.levels))  # of draws, for one row
        self.height = max(CHUNK_VALUES // (self.count * lines), FEWEST_ROWS)
        self.mean_of = mean_responses(model.family, self.scale)
        saved = {name: own[self.drawn] for name, own in result.stored.get("stocks", {}).items()}
        self._saved, self._stretches = saved, Stretches(model, self.values, saved)
        # These all have the draws along their last axis.
        coefficients = flat(posterior.coefficients).T
        self._coefficients = [
            np.ascontiguousarray(coefficients[p.columns]) for p in model.predictors
        ]
        self._ancillary = np.ascontiguousarray(coefficients[list(model.ancillary)])
        self._effects = [flat(effects).T for effects in posterior.effects]
        generator = np.random.default_rng(result.stream("new groups"))
        noise = [generator.standard_normal((2, self.count)).T for _ in model.groups]
        self._new_effects = [new.T for new in from_standard(model, self.values, noise)]

    def expect(self, rows: int) -> None:
        """Get ready for a pass. One level's draws lie far apart, so many rows repay a copy."""
        self._effects = [_transposed(own) if len(own) < rows else own for own in self._effects]

    def chunks(self, rows: int) -> Iterator[slice]:
        """Slices that cover this many rows."""
        self.expect(rows)
        return slices(rows, self.height)

    def map(self, function: Callable[[slice], Answer], rows: int) -> Iterator[Answer]:
        """Its answer for each of those chunks in turn, on the cores that are allowed."""
        chunks = list(self.chunks(rows))
        tasks = (chunks[part] for part in slices(len(chunks), CHUNKS_IN_TASK))
        return chain.from_iterable(on_cores(lambda task: [*map(function, task)], tasks))

    def table(self, function: Callable[[slice], Floats], rows: int) -> Floats:
        """Those answers, one beneath another."""
        return np.concatenate([*self.map(function, rows)])

    def __call__(self, rows: Rows, part: slice | Integers) -> Floats:
        """(rows in the part, draws), with an axis between them if there are several predictors."""
        rows, count = rows.take(part), len(self._coefficients)
        eta = np.empty((len(rows.offset), count + len(self._ancillary), self.count))
        for number, own in enumerate((rows, *rows.further)):
            self._fill(eta[:, number], own, number)
        for term, number in enumerate(predictor_of_terms(rows)):
            eta[:, number] += self._group_part(term, rows.all_groups[term])
        eta[:, count:] = self._ancillary
        return eta[:, 0] if self._model.single else with_strata(eta.T, rows).T

    def _fill(self, eta: Floats, rows: Rows, number: int) -> None:
        """With one formula's columns and offset. A few rows use few of a factor's columns."""
        matrix = rows.matrix * is_plain(rows) if rows.curved else rows.matrix
        filled = matrix.any(axis=0)
        used = filled if 2 * filled.sum() < filled.size else slice(None)
        np.matmul(matrix[:, used], self._coefficients[number][used], out=eta)
        if rows.offset.any():
            eta += rows.offset[:, None]
        if rows.curved:
            eta += self.curved(rows.curved, number)

    def _group_part(self, term: int, group: GroupRows) -> Floats:
        effects, unseen = self._effects[term][group.level.clip(0)], group.level < 0
        effects[unseen] = self._new_effects[term][group.level[unseen] % 2]
        return effects if (group.value == 1).all() else effects * group.value[:, None]

    def curved(self, curved: CurveRows, number: int = 0) -> Floats:
        """(rows, draws): what these curved columns add to the predictor of this number."""
        stocks: dict[str, Floats] = {}
        curved = self._stretches.cut_columns(curved, stocks)
        return curved_part(self._model, curved, self._coefficients[number].T, self.values, stocks).T

    def mean_curved(self, curved: CurveRows, number: int = 0) -> Floats:
        """The mean of that over the draws. A few draws at a time run through whole series."""
        own = self._coefficients[number].T
        total = np.zeros(len(curved.columns[0].multiplier))
        for part in slices(self.count, max(CHUNK_VALUES // max(len(total), 1), FEWEST_ROWS)):
            stocks = {name: each[part] for name, each in self._saved.items()}
            for at, entries in curved_columns(self._model, curved, self.values[part], stocks):
                total += own[part, at] @ entries
        return total / self.count

    def means(self, rows: Rows, part: slice | Integers) -> Floats:
        """The mean response per trial, (rows in the part, draws)."""
        return self.mean_of(rows, part, self(rows, part))


def _transposed(draws: Floats) -> Floats:
    """`ascontiguousarray`, which is several times slower for a large transpose."""
    if draws.flags.c_contiguous:
        return draws
    found = np.empty(draws.shape)
    for part in slices(draws.shape[1], _TRANSPOSED_DRAWS):
        found[:, part] = draws[:, part]
    return found


def mean_predictors(result: Result, rows: Rows, most: int | None = None) -> Floats:
    """The posterior mean of eta, (predictors, rows). A new group's effect has mean zero.

    Curves are worked out for every draw, or for at `most` so many.
    """
    posterior = result.posterior
    if posterior.exact is not None:  # which has one predictor, and no group effects
        parts = (centre(posterior.exact.linear(rows.matrix[part])) for part in exact_chunks(rows))
        return (np.concatenate([np.empty(0), *parts]) + rows.offset)[None]
    predictor = PredictorDraws(result, most) if result.model.curves else None
    drawn = predictor.drawn if predictor else slice(None)
    effects = [np.append(_mean(draws, drawn), 0.0) for draws in posterior.effects]
    model, means = result.model, _mean(posterior.coefficients, drawn)
    if predictor is None:
        return linear_predictors(model, as_one_new_group(rows), means, effects)
    formulas = (rows, *rows.further)
    for own, each in zip(formulas, model.predictors, strict=True):
        means[each.columns] *= is_plain(own)
    eta = linear_predictors(model, as_one_new_group(rows), means, effects)
    for number, own in enumerate(formulas):
        if own.curved:
            eta[number] += predictor.mean_curved(own.curved, number)
    return eta


def as_one_new_group(rows: Rows) -> Rows:
    """The same rows, with -1 for every level that the fit has not seen."""
    return rows.with_groups(GroupRows(g.level.clip(-1), g.value) for g in rows.all_groups)


def _mean(draws: Floats, drawn: slice) -> Floats:
    """Summed in one order whatever the layout in memory, so that a loaded fit rounds alike."""
    return np.ascontiguousarray(np.reshape(draws, (math.prod(draws.shape[:2]), -1))[drawn]).mean(
        axis=0
    )


def centre(law: Marginals) -> Floats:
    """The mean, or the median where one residual degree of freedom leaves no mean."""
    mean = law.mean
    return mean if np.isfinite(mean).all() else law.ppf(0.5)


def exact_chunks(rows: Rows) -> Iterator[slice]:
    """Slices for a closed form, which may hold a grid of some hundred points for each row."""
    return slices(len(rows.matrix), 4096)


def distinct(rows: Rows) -> tuple[Integers, Integers]:
    """One row for each distinct prediction, and every row's place among those."""
    levels = [np.maximum(group.level, -1) for group in rows.all_groups]
    values = [group.value for group in rows.all_groups]
    values += [part for other in rows.further for part in (other.matrix, other.offset)]
    values += [rows.response[:, 3:]] if rows.censored else []
    for curved in filter(None, (own.curved for own in (rows, *rows.further))):
        levels += [each.point for each in curved.inputs]
        values += [each.multiplier for each in curved.columns]
    return distinct_rows(np.column_stack([*levels, *values, rows.matrix, rows.offset, rows.size]))
