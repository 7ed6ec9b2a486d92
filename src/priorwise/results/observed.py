"""The fitted responses, adjusted to the typical values at which an effect is drawn.

With O the observed mean of some rows, E their fitted mean and C the drawn curve's mean over them,
the adjusted mean is g⁻¹(g(C) + g(O) − g(E)). For one row and the identity that is a partial
residual; for the logarithm it is indirect standardisation, C × O / E. Shares take the logit.
With no other variable C is E, and the data stay as they are.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from priorwise.data.columns import Column
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.rows import GroupRows, Rows
from priorwise.data.table import Table
from priorwise.families.levels import Levelled
from priorwise.model.predictors import with_strata
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.curves import typical_values
from priorwise.results.extents import Extent, fitted_variables, typical_rows
from priorwise.results.predictor import mean_predictors
from priorwise.results.result import Result


def is_share(result: Result) -> bool:
    """Whether the mean response lies between 0 and 1."""
    family = result.model.family
    return family.binary or family.has_trials or family.share or bool(result.design.levels)


def typical_means(result: Result, rows: Rows) -> Floats:
    """(rows, 1), or (rows, levels): at the posterior mean of eta, and the scale's median."""
    model, eta = result.model, mean_predictors(result, rows)
    eta = eta[0] if model.single else with_strata(eta, rows)
    if isinstance(model.family, Levelled):
        return model.family.probabilities(eta).T
    return model.family.mean_response(eta, typical_values(result)[0], rows.size)[:, None]


@dataclass(frozen=True, eq=False)
class Observed:
    """Arrays of responses are (rows, 1), or (rows, levels) for categories."""

    result: Result
    known: Mapping[str, Extent]
    rows: Rows
    table: Table

    @classmethod
    def of(cls, result: Result, known: Mapping[str, Extent]) -> Observed | None:
        """All the fitted rows, a sample of streamed ones, or None if they were not saved."""
        rows, table, design = result.model.own_rows, fitted_variables(result), result.design
        if rows is None and (table := result.prepared.glimpse) is not None:
            rows = design.rows(Evaluator(table, design.recipe.states))
        return None if rows is None or table is None else cls(result, known, rows, table)

    def column(self, name: str) -> Column | None:
        """A file from release 0.1.0 holds only the variables that are columns of the model."""
        return self.table.columns.get(name)

    @cached_property
    def weights(self) -> Floats:
        return self.rows.frequency * self.rows.size

    @cached_property
    def values(self) -> Floats:
        """Per trial."""
        response, family = self.rows.response[:, None], self.result.model.family
        if isinstance(family, Levelled):
            return 1.0 * (response == np.arange(len(family.levels)))
        return response / np.maximum(self.rows.size[:, None], 1) ** family.has_trials

    @cached_property
    def fitted(self) -> Floats:
        return typical_means(self.result, self.rows)

    def curve(self, settings: Mapping[str, Any]) -> Floats:
        """The fitted mean at these settings, with all else typical and no group."""
        rows = typical_rows(self.result, self.known, settings)
        unseen = (GroupRows(np.full(len(rows.size), -1), each.value) for each in rows.all_groups)
        return typical_means(self.result, rows.with_groups(unseen))

    def adjusted(
        self, own: Integers, level: int, curve: Floats, starts: Integers | None = None
    ) -> Floats:
        """For each of these rows, or for the sets of them that begin at `starts`."""
        parts = np.array([self.values[own, level], self.fitted[own, level], curve])
        ratios = not is_share(self.result) and not self._additive
        with np.errstate(all="ignore"):
            if starts is not None:
                parts[:2] *= self._balance(parts[1], curve) if ratios else 1
                sums = np.add.reduceat(self.weights[own], starts)
                parts = np.add.reduceat(parts * self.weights[own], starts, axis=1) / sums
            observed, fitted, curve = parts
            if is_share(self.result):
                shift = special.logit(curve) - special.logit(fitted)
                return special.expit(special.logit(observed.clip(0, 1)) + shift)
            return curve * observed / fitted if ratios else curve + observed - fitted

    @cached_property
    def _additive(self) -> bool:
        return self.result.model.family.identity_link or bool((self.fitted < 0).any())

    def _balance(self, fitted: Floats, curve: Floats) -> Floats | float:
        """Quasi-likelihood weights, relative to those on the curve. Without them, a few rows that
        other variables make large and noisy would decide O / E."""
        variance, ones = self.result.model.family.main.variance, np.ones(len(curve))
        scale = typical_values(self.result)[0]
        try:
            own, drawn = (each / variance(each, ones, scale) for each in (fitted, curve))
        except NotImplementedError:
            return 1.0
        return np.nan_to_num(own / drawn, nan=1.0, posinf=1.0)
