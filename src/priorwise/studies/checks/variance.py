"""Errors whose spread changes with a predictor: Levene's test on each column's thirds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.data.design.design import Design
from priorwise.model.keys import quote
from priorwise.numerics.arrays import Floats, Integers
from priorwise.results.head import MOST_COLUMNS
from priorwise.studies.checks.counts import is_binary
from priorwise.studies.checks.finding import CHANCE, FEWEST_ROWS, MATTERS, NEW, Finding
from priorwise.studies.checks.outliers import GROSS
from priorwise.studies.checks.sample import Sample, Samples

_POWER = 2 / 3  # makes the size of a normal residual nearly normal (Wilson and Hilferty 1931)
_FEWEST_IN_BIN = 5
_RATIO = 2.0  # of two spreads, the usual limit for treating them as one
_ROWS_A_COLUMN = 5  # with fewer, the fitted values follow the errors


def unequal_variance(samples: Samples) -> Finding | None:
    """The largest spread over the smallest, along the column where they differ most surely."""
    sample = samples.spread
    family, design = sample.result.model.family, sample.result.design
    if family.scale_name in (None, "shape") or is_binary(sample):
        return None
    columns = range(design.intercept, len(design.names))[:MOST_COLUMNS]
    bent = samples.failed.get("outliers", Finding()).statistic > GROSS  # and all residuals with it
    if bent or not columns or sample.count < FEWEST_ROWS:
        return Finding()
    bins = _thirds(sample, columns)
    p_values, spreads = _levene(sample, bins)
    best = int(p_values.argmin())
    ratio = float(np.nanmax(spreads[best]) / np.nanmin(spreads[best]))
    found = Finding(ratio, float(min(p_values[best] * len(bins), 1)))
    if not found.p_value < CHANCE:
        return found
    variances = spreads[best][bins[best]] ** 2
    variances = np.nan_to_num(variances / np.nanmean(variances), nan=1.0)
    sandwich, new = sample.sandwich, float(np.sqrt(variances.max()))
    modelled = sandwich.by_variances(variances)
    if modelled.max() < MATTERS and (new < MATTERS or ratio < _RATIO):
        return replace(found, widening=sandwich.named(modelled) | {NEW: new})
    found = replace(found, widening=sandwich.named(modelled, sandwich.empirical()) | {NEW: new})
    ranked = np.argsort(p_values[: len(columns)], stable=True)
    ranked = ranked[: max(np.count_nonzero(p_values[: len(columns)] < CHANCE), 1)]
    terms = list(dict.fromkeys(term_of(design, columns[at]) for at in ranked))[:3]
    column = design.names[columns[best]] if best < len(columns) else ""
    misfit = (
        f"The residuals' spread changes by a factor of {ratio:,.1f} with "
        f"{column or 'the fitted value'}."
    )
    remedy = f"; {family.scale_name} ~ {' + '.join(terms)}"
    advice = f'End the formula with "{remedy}".'
    plain = design.recipe.formula.response.operation == "column"
    if family.scale_name in design.further:
        advice = f"Let the formula for {family.scale_name} follow {terms[0]} more closely."
    elif family.gaussian and sample.rows.values.min() > 0 and plain and not column:
        advice += f" Or model the logarithm of {design.response}."
    return replace(found, misfit=misfit, remedy=remedy, advice=advice, column=column)


def _thirds(sample: Sample, columns: range) -> Integers:
    """0, 1 or 2, (columns, rows). Last, where it is another, comes the fitted value's."""
    matrix = sample.rows.matrix
    values = matrix[:, columns.start : columns.stop].T
    if len(columns) > 1 and _ROWS_A_COLUMN * matrix.shape[1] <= sample.count:
        main = sample.coefficients[sample.result.model.predictor_of == 0]
        values = np.vstack([values, matrix @ main + sample.rows.offset])
    values = np.ascontiguousarray(values)
    ordered, third = np.sort(values), sample.count // 3
    return (values > ordered[:, third, None]).astype(int) + (values >= ordered[:, -third, None])


def _levene(sample: Sample, bins: Integers) -> tuple[Floats, Floats]:
    """Each column's p-value, and the spread in each of its bins: NaN in one of too few rows."""
    sizes = np.abs(sample.residuals) ** _POWER
    size, total = sizes.mean(axis=0), sample.count * sizes.var(axis=1).mean()
    counts = np.array([np.bincount(each, minlength=3) for each in bins])
    means = np.array([np.bincount(each, size, 3) for each in bins]) / counts
    means[counts < _FEWEST_IN_BIN] = np.nan
    share = np.nansum(counts * (means - size.mean()) ** 2, axis=1) / total
    across = np.maximum((counts >= _FEWEST_IN_BIN).sum(axis=1) - 1, 1)
    inside = np.maximum(sample.count * sample.worth - 1 - across, 1)
    p_values = special.betainc(inside / 2, across / 2, np.clip(1 - share, 0, 1))
    means[np.isnan(means).all(axis=1)] = 1
    return np.nan_to_num(p_values, nan=1.0), means ** (1 / _POWER)


def term_of(design: Design, column: int) -> str:
    """The term that has this column, as a formula spells it."""
    factors, term = design.recipe.formula.factors, next(
        name for name, columns in design.terms.items() if column in columns
    )  # fmt: skip
    nodes = (factors[label] for label in sorted(design.term_factors[term], key=term.find))
    return ":".join(quote(n.value) if n.operation == "column" else n.label for n in nodes)
