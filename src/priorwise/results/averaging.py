"""Everything that is known about one model average, and the tables that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.families import Family, Gaussian
from priorwise.inference.subsets.coefficients import Averaged, Drawn, average_coefficients
from priorwise.inference.subsets.factors import Grid
from priorwise.inference.subsets.findings import Findings
from priorwise.inference.subsets.space import Space, candidates
from priorwise.model.predictors import add_up
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.resampling import systematic
from priorwise.numerics.slices import slices
from priorwise.results.drawn_intervals import linked_intervals, spreads_with_noise
from priorwise.results.intervals import describe_law, description_labels, tails
from priorwise.results.predict import prediction_table
from priorwise.results.predictor import FEWEST_ROWS, distinct


@dataclass(frozen=True, eq=False)
class Averaging:
    """Plain arrays and text, and the design. It holds no rows."""

    design: Design
    count: int
    dropped: int
    notes: tuple[str, ...]
    prior: str
    model_prior: str
    beliefs: Mapping[str, str]  # by coefficient
    terms: tuple[str, ...]  # in the order of the space
    columns: Integers  # the design's, in the order of the space
    space: Space
    grid: Grid
    findings: Findings
    seed: int
    family: Family = field(default_factory=Gaussian)
    observations: float | None = None  # the n of the prior on g, if that is not the rows
    cautions: tuple[str, ...] = ()  # sentences on separation and overdispersion

    @cached_property
    def coefficients(self) -> Averaged | Drawn:
        if self.findings.coefficients is not None:
            return Drawn(self.findings.coefficients)
        seed = np.random.SeedSequence([self.seed, 1])
        return average_coefficients(self.space, self.grid, self.findings, seed)

    @cached_property
    def term_order(self) -> Integers:
        """Each term's place in the space, in the formula's order."""
        place = {term: at for at, term in enumerate(self.terms)}
        return np.array([place[term] for term in candidates(self.design)])

    @cached_property
    def column_order(self) -> Integers:
        """Each of the design's columns' place among the averaged `coefficients`."""
        places = np.zeros(len(self.design.names), np.int64)
        places[self.columns] = 1 + np.arange(len(self.columns))
        return places


def by_term(result: Averaging, values: Floats, name: str) -> pd.Series:
    """Values in the space's order, as a series in the formula's."""
    index = pd.Index(candidates(result.design), name="term")
    return pd.Series(values[result.term_order], index, name=name)


def best_models(result: Averaging, count: int | None) -> pd.DataFrame:
    """A row for each of the most probable models."""
    best, names = result.findings.best, np.array(candidates(result.design), object)
    members = best.members[:count, result.term_order]
    columns = {
        "terms": [tuple(names[inside]) for inside in members],
        "size": members.sum(axis=1),
        "probability": np.exp(best.log_probability[:count]),
        "log_probability": best.log_probability[:count],
        "log_bayes_factor": best.log_bayes_factor[:count],
        "r_squared": best.r_squared[:count],
    }
    if best.error is not None:
        columns["log_bayes_factor_mcse"] = best.error[:count]
    return pd.DataFrame(columns, pd.RangeIndex(1, len(members) + 1, name="rank"))


def summarise_average(result: Averaging, prob: float) -> pd.DataFrame:
    """A row for each coefficient, which counts as zero in the models that lack it."""
    inclusion = np.append(1.0, result.findings.inclusion[result.space.term_of])
    values = np.column_stack([describe_law(result.coefficients, prob), inclusion])
    index = pd.Index(result.design.names, name="parameter")
    return pd.DataFrame(
        values[result.column_order], index, [*description_labels(prob), "inclusion"]
    )


def predict_average(result: Averaging, data: Any, prob: float, intervals: bool) -> pd.DataFrame:
    """The same table as a fit's predictions."""
    ends, law = tails(prob), result.coefficients

    def values(rows: Rows) -> Floats:
        if isinstance(law, Drawn):
            return _linked_values(result, law, rows, ends if intervals else None)
        mean = add_up(rows, law.mean[result.column_order])
        return np.column_stack([mean, _spreads(result, law, rows, ends)] if intervals else [mean])

    return prediction_table(result.design.encode(data), values, ends if intervals else None)


def _linked_values(
    result: Averaging, law: Drawn, rows: Rows, ends: tuple[float, float] | None
) -> Floats:
    """Each row's mean response for one trial, and with `ends` the rest of a prediction."""
    first, place = distinct(rows)
    rows, draws = rows.take(first), np.ascontiguousarray(law.draws[:, result.column_order].T)

    def etas(part: slice) -> Floats:
        return rows.matrix[part] @ draws + rows.offset[part, None]

    if ends:
        return linked_intervals(result.family, np.ones(1), etas, FEWEST_ROWS, rows.size, ends)[
            place
        ]
    means = (result.family.mean(etas(part)).mean(1) for part in slices(len(first), FEWEST_ROWS))
    return np.concatenate([*means])[place, None]


def _spreads(
    result: Averaging, averaged: Averaged, rows: Rows, ends: tuple[float, float]
) -> Floats:
    """From draws, the same for each row: the mean's sd and interval, and a new observation's."""
    weights, count = averaged.states.weights, len(averaged.states.weights)
    chosen = systematic(weights, count)
    draws = averaged.draws[:, result.column_order].tocsr()[chosen]
    if draws.nnz > 0.05 * count * draws.shape[1]:
        draws = draws.toarray()
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    errors = np.random.default_rng([result.seed, 2]).permutation(scores)
    noise = result.space.lengths[-1] * averaged.states.sigma[chosen] * errors
    table = np.empty((len(rows.matrix), 5))
    for part in slices(len(table), 32):
        mean = np.ascontiguousarray(rows.matrix[part] @ draws.T) + rows.offset[part, None]
        table[part] = spreads_with_noise(mean, noise, rows.size[part], ends)
    if result.space.df <= 2:
        table[:, 0] = np.inf
    return table
