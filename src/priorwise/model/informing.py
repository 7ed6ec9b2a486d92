"""How many observations inform a combination of coefficients.

The data's estimate of it is a weighted sum over the rows. A factor's level does not count if its
rows have no weight in that sum, or if their weights cancel where another level's do not. So the
treated do not count towards a control mean, though they help to adjust it for a covariate.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.model.errors import series_of
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers, distinct_rows

ROUNDING = 1e-10  # a share of a sum that is taken for zero
_FIRST_ROWS = 1000  # which show a continuous column to have no levels, without a pass over all


def count_rows(design: Design, model: Model, rows: Rows, influence: Floats, number: int) -> float:
    """The observations in the levels that count, from each row's weight in one predictor."""
    design, own = (design, *design.further.values())[number], (rows, *rows.further)
    least, counted = ROUNDING * np.abs(influence).sum(), np.ones(len(influence), bool)
    for level in _levels(design, own[number]):
        net = np.abs(np.bincount(level, influence)) > least
        counted &= (net if net.any() else np.bincount(level, np.abs(influence)) > least)[level]
    if model.errors and not model.errors.stationary:  # a trial counts its patients
        return len(np.unique(series_of(rows).level[counted | ~counted.any()]))
    each = rows.frequency if number else _observations(model.family, rows)
    return float(each[counted].sum() or each.sum())  # no row may have all those levels at once


def _levels(design: Design, rows: Rows) -> Iterator[Integers]:
    """Each row's level, for each term that gives every one of its levels a mean of its own."""
    for term, factors in design.term_factors.items():
        within = [term]
        if len(factors) > 1:
            within = [name for name, other in design.term_factors.items() if other <= factors]
        columns = [at for name in within if design.term_factors[name] for at in design.terms[name]]
        if columns and distinct_rows(rows.matrix[:_FIRST_ROWS, columns])[1].max() <= len(columns):
            level = distinct_rows(rows.matrix[:, columns])[1]
            if level.max() <= len(columns):
                yield level


def _observations(family: Family, rows: Rows) -> Floats:
    """How many each row stands for.

    Counts with no dispersion can be pooled by adding their exposures, so there each unit of
    exposure is an observation.
    """
    pooled = family.discrete and not family.has_trials and not (family.scale_name or family.further)
    return rows.frequency * rows.size * (np.exp(rows.offset) if pooled else 1.0)
