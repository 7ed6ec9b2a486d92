"""Draws of the linear predictor, a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from priorwise.data.curved import CurveRows
from priorwise.data.rows import GroupRows, Rows
from priorwise.inference.posterior import Marginals
from priorwise.model.curves import curved_columns, curved_part
from priorwise.model.effects import from_standard
from priorwise.model.predictors import is_plain, linear_predictors, with_strata
from priorwise.numerics.arrays import Floats, Integers, distinct_rows
from priorwise.results.result import Result
from priorwise.results.stretches import Stretches

CHUNK_VALUES = 2**16  # rows × draws in a chunk: small enough to stay in the processor's cache
FEWEST_ROWS = 8


class PredictorDraws:
    """The linear predictors, for every draw, or for at most `most` of them.

    Groups that the fit has not seen get new effects. Odd and even level numbers get independent
    ones, which is enough to compare two rows; no row depends on which others came with it.
    """

    def __init__(self, result: Result, most: int | None = None) -> None:
        posterior = result.posterior
        total = posterior.hyperparameters[..., 0].size
        step = -(-total // (most or total))

        def flat(draws: Floats) -> Floats:
            return draws.reshape(total, -1)[::step]

        scales = flat(posterior.hyperparameters)
        self.count, self._model = len(scales), result.model
        self.drawn = slice(None, None, step)  # which of all the draws
        self.values = np.ascontiguousarray(scales)  # of all the hyperparameters
        saved = {name: own[self.drawn] for name, own in result.stored.get("stocks", {}).items()}
        self._saved, self._stretches = saved, Stretches(result.model, self.values, saved)
        self.scale: Floats = np.ascontiguousarray(scales[:, 0])
        self._coefficients = np.asfortranarray(flat(posterior.coefficients))
        self._effects = [flat(effects).T for effects in posterior.effects]
        generator = np.random.default_rng(result.stream("new groups"))
        noise = [generator.standard_normal((2, self.count)).T for _ in result.model.groups]
        self._new_effects = [new.T for new in from_standard(result.model, scales, noise)]

    def chunks(self, rows: int) -> Iterator[slice]:
        """Slices that cover this many rows."""
        return slices(rows, max(CHUNK_VALUES // self.count, FEWEST_ROWS))

    def __call__(self, rows: Rows, part: slice | Integers) -> Floats:
        """(rows in the part, draws), with an axis between them if there are several predictors."""
        rows, effects = rows.take(part), [seen.T for seen in self._effects]
        groups = list(rows.all_groups)
        for term, (group, new) in enumerate(zip(groups, self._new_effects, strict=True)):
            if (unseen := group.level < 0).any():  # each row becomes a level of its own
                own = self._effects[term][np.maximum(group.level, 0)]
                own[unseen] = new[group.level[unseen] % 2]
                groups[term], effects[term] = GroupRows(np.arange(len(own)), group.value), own.T
                rows = rows.with_groups(groups)
        count = 1 + len(rows.further) + len(self._model.ancillary)
        eta = np.empty((len(rows.offset), count, self.count))
        given = self._model, self._stretches.cut(rows), self._coefficients, effects, eta.T
        linear_predictors(*given, values=self.values, stocks=self._stretches.stocks)
        return eta[:, 0] if self._model.single else with_strata(eta.T, rows).T

    def curved(self, curved: CurveRows, number: int = 0) -> Floats:
        """(rows, draws): what these curved columns add to the predictor of this number."""
        own = self._coefficients[:, self._model.predictor_of == number]
        curved = self._stretches.cut_columns(curved)
        return curved_part(self._model, curved, own, self.values, self._stretches.stocks).T

    def mean_curved(self, curved: CurveRows, number: int = 0) -> Floats:
        """The mean of that over the draws. A few draws at a time run through whole series."""
        own = self._coefficients[:, self._model.predictor_of == number]
        total = np.zeros(len(curved.columns[0].multiplier))
        for part in slices(self.count, max(CHUNK_VALUES // max(len(total), 1), FEWEST_ROWS)):
            stocks = {name: each[part] for name, each in self._saved.items()}
            for at, entries in curved_columns(self._model, curved, self.values[part], stocks):
                total += own[part, at] @ entries
        return total / self.count

    def means(self, rows: Rows, part: slice | Integers) -> Floats:
        """The mean response per trial, (rows in the part, draws)."""
        return self._model.family.mean_response(self(rows, part), self.scale, rows.size[part, None])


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
    return np.ascontiguousarray(np.concatenate(list(draws))[drawn]).mean(axis=0)


def centre(law: Marginals) -> Floats:
    """The mean, or the median where one residual degree of freedom leaves no mean."""
    mean = law.mean
    return mean if np.isfinite(mean).all() else law.ppf(0.5)


def slices(rows: int, length: int) -> Iterator[slice]:
    """Consecutive slices of one length that cover this many rows."""
    return (slice(start, start + length) for start in range(0, rows, length))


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
