"""How many observations inform a combination, where only a Gaussian triangle is left of them."""

from __future__ import annotations

import numpy as np

from priorwise.data.triangle import Triangle
from priorwise.model.informing import ROUNDING
from priorwise.numerics.arrays import Floats
from priorwise.results.extents import extents
from priorwise.results.result import Result


def count_triangle(result: Result, triangle: Triangle, weights: Floats) -> float | None:
    """`count_rows` from the cross-products, or None if that takes the rows.

    The weights of the rows that a column of 0s and 1s picks out add up to its coefficient's.
    """
    design = result.design
    if not design.intercept and design.recipe.weights.var_weights:
        return None
    columns = triangle.factor[:, :-1]
    squares = np.square(columns).sum(axis=0)
    total = squares[0] if design.intercept else triangle.count
    sums = columns[:, 0] @ columns if design.intercept else total * result.prepared.column_mean
    indicator, known = np.isclose(sums, squares, ROUNDING, 0), extents(result)
    counts = []
    for term, factors in design.term_factors.items():
        own, names = list(design.terms[term]), design.recipe.formula.variables(factors)
        if len(factors) == 1 and indicator[own].all() and design.intercept:
            net = np.append(weights[own], weights[0] - weights[own].sum())
            counted = np.abs(net) > ROUNDING * np.abs(net).max()
            if counted.any() and not counted.all():
                counts.append(np.append(sums[own], total - sums[own].sum())[counted].sum())
        elif any(name not in known or known[name].levels for name in names):
            return None
    return None if len(counts) > 1 else float(counts[0] if counts else total)
