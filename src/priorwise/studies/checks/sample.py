"""The rows that a check reads, and their residuals at a few draws from the posterior.

At one draw, quantile residuals are independent standard normals under the model, whatever was
estimated on the way: groups, smooths or more columns than rows (Johnson 2007). So a statistic keeps
its textbook law, and its mean over draws varies less than that law says.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from priorwise.data.glimpse import SPREAD_ROWS
from priorwise.data.rows import Rows
from priorwise.model.predictors import linear_predictors
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import with_typical_columns
from priorwise.results.head import MOST_ROWS, first_rows
from priorwise.results.predictor import PredictorDraws, mean_predictors
from priorwise.results.residuals import Limits, limits, randomise
from priorwise.results.result import Result
from priorwise.studies.checks.arrangement import Arrangements, arrangements
from priorwise.studies.checks.finding import Finding
from priorwise.studies.checks.sandwich import Sandwich

_MOST_DRAWS = 16  # fewer as the rows grow, since one draw is then much like another


@dataclass(eq=False)
class Sample:
    """Arrays of residuals are (draws, rows)."""

    result: Result  # whose posterior may be that without the beliefs
    rows: Rows
    given: Result  # the fit as the user has it
    worth: float = 1.0  # of a row, in independent rows; less once autocorrelation is found

    @property
    def count(self) -> int:
        return len(self.rows.size)

    @property
    def share(self) -> float:
        """Of all the rows that were fitted."""
        return min(self.count / self.result.prepared.count, 1.0)

    @cached_property
    def eta(self) -> Floats:
        """Its posterior mean, (predictors, rows)."""
        posterior = self.result.posterior
        if self.result.model.curves:
            return mean_predictors(self.result, self.rows)
        effects = [draws.mean((0, 1)) for draws in posterior.effects]
        return linear_predictors(self.result.model, self.rows, self.coefficients, effects)

    @cached_property
    def coefficients(self) -> Floats:
        """Their means; beside curves, the medians, at which the rows hold those too."""
        centre = np.median if self.result.model.curves else np.mean
        return centre(self.result.posterior.coefficients, axis=(0, 1))

    @cached_property
    def drawn(self) -> tuple[Floats, Floats]:
        """Draws of eta as a family takes it, and of the hyperparameters, the family's first."""
        predictor = PredictorDraws(self.result, np.clip(MOST_ROWS // self.count, 1, _MOST_DRAWS))
        eta = np.ascontiguousarray(predictor(self.rows, slice(None)).T)
        if (power := self.rows.frequency.mean()) < 1:  # such weights widen the posterior
            centre = self.eta[0] if self.result.model.single else self.eta
            eta = centre + np.sqrt(power) * (eta - centre)
        return eta, predictor.values

    @cached_property
    def limits(self) -> Limits:
        return limits(self.result, self.rows, *self.drawn)

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.result.stream("checks"))

    @cached_property
    def residuals(self) -> Floats:
        return randomise(self.limits, self.generator)

    @cached_property
    def sandwich(self) -> Sandwich:
        return Sandwich(self.result, self.rows, self.eta, self.given)

    @cached_property
    def lean(self) -> float:
        """In standard errors, how far the residuals rise or fall with any column, or lie from 0."""
        matrix, residuals = self.rows.matrix, self.residuals.mean(axis=0)
        matrix = matrix - matrix.mean(axis=0)
        along = residuals @ matrix / np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
        return float(np.nanmax(np.abs([residuals.sum() / np.sqrt(self.count), *along])))

    def of(self, rows: Rows) -> Sample:
        """The same for other rows."""
        return replace(self, rows=rows)


@dataclass(frozen=True, eq=False)
class Samples:
    """Both are all the rows, where those are few."""

    first: Sample  # consecutive rows, for what depends on their order
    spread: Sample  # rows from all over the data
    arranged: Arrangements  # of the first
    failed: dict[str, Finding] = field(default_factory=dict)  # the checks so far

    @classmethod
    def of(cls, result: Result, given: Result) -> Samples:
        (rows, table), every = first_rows(given), given.model.own_rows
        rows, every = (
            with_typical_columns(result, rows),
            every and with_typical_columns(result, every),
        )
        first = spread = Sample(result, rows, given)
        if is_tabulated(whole := every or given.prepared.spread or rows, given):
            spread = first.of(copies_of(whole, first.generator))
            return cls(spread, spread, Arrangements())
        if first.count < len(whole.size) or (every is None and first.share < 1):
            spread = first.of(spread_rows(whole, first.generator, SPREAD_ROWS))
        arranged = arrangements(given.design, rows, table) if first.count else None
        if arranged is None or (arranged.by_response and first.share < 1):
            return cls(spread, spread, Arrangements())  # the response chose such first rows
        return cls(first, spread, arranged)


def spread_rows(rows: Rows, generator: np.random.Generator, most: int) -> Rows:
    """All of them, or one at random from each of `most` stretches."""
    if (count := len(rows.size)) <= most:
        return rows
    edges = np.arange(most + 1) * count // most
    return rows.take(generator.integers(edges[:-1], edges[1:]))


def is_tabulated(rows: Rows, result: Result) -> bool:
    """Whether frequencies count how often each response came. Other weights leave rows as rows."""
    if not result.design.recipe.weights.freq_weights or (rows.frequency % 1).any():
        return False
    rows = rows.take(slice(MOST_ROWS))
    mixed = np.random.default_rng(0).random(rows.matrix.shape[1])
    pattern = np.einsum("ij,j->i", rows.matrix, mixed) + rows.offset + np.e * rows.size
    pattern += sum(np.pi ** (at + 1) * group.level for at, group in enumerate(rows.groups))
    patterns, responses, pairs = (
        len(np.unique(values)) / max(len(values), 1)
        for values in (pattern, rows.values, pattern + 1j * rows.values)
    )
    return pairs == 1 and patterns < 1 and (result.model.family.discrete or responses <= 0.5)


def copies_of(rows: Rows, generator: np.random.Generator, most: int = MOST_ROWS) -> Rows:
    """A row for each copy that whole frequencies stand for, or for `most` of those copies."""
    ends = rows.frequency.cumsum()
    if ends[-1] <= most:
        picks = np.arange(ends[-1])
    else:
        picks = (np.arange(most) + generator.random(most)) * (ends[-1] / most)
    rows = rows.take(np.searchsorted(ends[:-1], picks, "right"))
    return replace(rows, frequency=np.ones(len(picks)))
