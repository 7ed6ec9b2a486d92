"""Group effects as sets of terms: those of one set are jointly normal, and sets are independent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from priorwise.data.rows import Rows
from priorwise.model.model import Group, Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.structures.effects import EffectCovariance

_DEPENDENT = 1e-11  # of a column's length in a level, that the earlier ones may leave as rounding


def term_sets(groups: Sequence[Group]) -> list[list[int]]:
    """The terms' numbers. Correlated ones are neighbours."""
    found: dict[object, list[int]] = {}
    for term, group in enumerate(groups):
        found.setdefault(group.scales if group.covariance else term, []).append(term)
    return list(found.values())


def correlated(groups: Sequence[Group]) -> Iterator[tuple[list[int], EffectCovariance]]:
    """The sets of several terms, each with its covariance."""
    for terms in term_sets(groups):
        if covariance := groups[terms[0]].covariance:
            yield terms, covariance


def effect_roots(model: Model, values: Floats) -> Iterator[tuple[list[int], Floats]]:
    """Each set, with a square root (..., terms, terms) of its covariance at these values."""
    for terms in term_sets(model.groups):
        group = model.groups[terms[0]]
        alone = values[..., group.scale, None, None]
        yield terms, group.covariance.root(values) if group.covariance else alone


def mix(matrix: Floats, parts: Sequence[Floats]) -> list[Floats]:
    """matrix (..., terms, terms) times each level's vector, given as one (..., levels) a term."""
    return [
        sum((row[..., j, None] * parts[j] for j in range(1, len(parts))), row[..., :1] * parts[0])
        for row in np.moveaxis(matrix, -2, 0)
    ]


def from_standard(model: Model, values: Floats, noise: Sequence[Floats]) -> list[Floats]:
    """The effects that standard normal ones give, at these values of the hyperparameters."""
    roots = effect_roots(model, values)
    return [each for terms, root in roots for each in mix(root, [noise[t] for t in terms])]


def to_standard(model: Model, values: Floats, effects: Sequence[Floats]) -> list[Floats]:
    """The inverse of `from_standard`."""
    found = [each / values[..., [g.scale]] for g, each in zip(model.groups, effects, strict=True)]
    for terms, covariance in correlated(model.groups):
        own = slice(terms[0], terms[-1] + 1)
        found[own] = mix(covariance.inverse_root(values), effects[own])
    return found


def log_volume(model: Model, values: Floats) -> Floats:
    """The log determinant of `from_standard`."""
    total = np.zeros(values.shape[:-1])
    for first, *_ in term_sets(model.groups):
        group = model.groups[first]
        own = group.covariance
        each = own.log_determinant(values) if own else np.log(values[..., group.scale])
        total += len(group.levels) * each
    return total


def standard_columns(model: Model, rows: Rows, values: Floats) -> list[Floats]:
    """For each term, the rows' values that standard normal effects would multiply."""
    columns = [members.value for members in rows.all_groups]
    roots = effect_roots(model, values)
    return [each for terms, root in roots for each in mix(root.T, [columns[t] for t in terms])]


def level_bases(
    level: Integers, columns: Floats, count: int, rounding: float = _DEPENDENT
) -> tuple[Floats, Floats]:
    """Q (terms, rows) and R (levels, terms, terms) of each level's rows of these columns.

    It is Gram-Schmidt, twice over. A column that adds nothing in a level has zeros there.
    """
    bases, loadings = np.array(columns, float), np.zeros((count, len(columns), len(columns)))
    for own, column in enumerate(bases):
        whole = np.sqrt(np.bincount(level, column**2, count))
        for earlier in [*range(own)] * 2:
            along = np.bincount(level, bases[earlier] * column, count)
            column -= along[level] * bases[earlier]
            loadings[:, earlier, own] += along
        length = np.sqrt(np.bincount(level, column**2, count)) if own else whole
        loadings[:, own, own] = length = length * (length > rounding * whole)
        column /= np.where(length > 0, length, np.inf)[level]
    return bases, loadings
