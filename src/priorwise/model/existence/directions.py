"""Directions in which the coefficients can move for ever: collinearity and separation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from priorwise.data.chunks import HeldChunks
from priorwise.data.rows import Rows
from priorwise.data.sampling import first_sample
from priorwise.model.existence.cone import rising_direction
from priorwise.model.existence.span import (
    Span,
    combine,
    factor_of,
    has_intercept,
    restrict,
    triangle_of,
)
from priorwise.model.model import Block, Model, Site
from priorwise.numerics.arrays import Floats, Integers

_SAMPLED, _SAVING = 200, 20  # rows for each column in a sample; all the rows over those, at least


@dataclass(frozen=True, eq=False)
class Freedom:
    """The changes d in the coefficients that some priors, and the bounds, leave open."""

    columns: Integers  # d is zero in all others
    held: Floats  # held @ d = 0
    signs: Floats  # signs × d ≥ 0, from bounds on one side

    @classmethod
    def of(cls, model: Model) -> Freedom:
        """Under all its proper priors."""
        return cls.under(model, (s for s in model.sites if s.belief.shape.proper), model.blocks)

    @classmethod
    def under(cls, model: Model, sites: Iterable[Site], blocks: Iterable[Block]) -> Freedom:
        width = len(model.names)
        free, signs, combinations = np.ones(width, bool), np.zeros(width), []
        for block in blocks:
            free[block.columns] = False
        for site in sites:
            (named,) = site.weights.nonzero()
            if len(named) == 1:
                free[named] = False
            else:
                combinations.append(site.weights)
        for weights in reversed(combinations):  # which undoes a triangle, as of the default
            if np.count_nonzero(weights[free]) == 1:
                free &= weights == 0
        combinations = [weights for weights in combinations if weights[free].any()]
        for bound in model.bounds:
            below, above = bound.low > -np.inf, bound.high < np.inf
            free[bound.column] &= not (below and above)
            signs[bound.column] = int(below) - int(above)
        return cls(
            np.flatnonzero(free), np.reshape(combinations, (-1, width))[:, free], signs[free]
        )

    @property
    def dimensions(self) -> int:
        if not self.held.size:
            return len(self.columns)
        return restrict(np.eye(len(self.columns)), self.held).shape[1]

    def limits(self, basis: Floats) -> Floats:
        """The bounds, as rows that must not fall along a combination of the basis."""
        return (self.signs[:, None] * basis)[self.signs != 0]


def collinear_columns(model: Model, freedom: Freedom) -> Integers:
    """The columns whose coefficients can move together without changing any row."""
    columns = freedom.columns
    if not len(columns):
        return columns
    basis = _null(model, freedom)
    if basis.size and freedom.signs.any():
        limits = freedom.limits(basis)
        unbounded = restrict(basis, np.diag(freedom.signs))
        if unbounded.size:
            basis = unbounded
        elif (direction := rising_direction(limits)) is None:
            return columns[:0]
        else:
            basis = combine(basis, direction[:, None])
    return columns[basis.any(axis=1)]


def open_directions(model: Model, freedom: Freedom) -> Floats:
    """A basis, in columns, that spans every change on which the data set no limit.

    Those are the changes that move no row but the separated ones.
    """
    while len(separated := separation(model, freedom)[1]):
        assert model.rows is not None
        frequency = model.rows.frequency.copy()
        frequency[separated] = 0
        model = replace(model, rows=replace(model.rows, frequency=frequency))
    basis = _null(model, freedom) if len(freedom.columns) else np.zeros((0, 0))
    whole = np.zeros((len(model.names), basis.shape[1]))
    whole[freedom.columns] = basis
    return whole


def samples_of(model: Model) -> Iterator[Model]:
    """On a few of very many rows, the cheaper first. What these limit, all the rows do."""
    rows, width = model.rows, len(model.names)
    if rows is None or model.triangle or (stride := len(rows.size) // _SAMPLED // width) < _SAVING:
        return
    rows = Rows(rows.matrix, rows.response, rows.offset, rows.size, rows.frequency, rows.position)
    yield replace(model, rows=rows.take(slice(None, None, stride)))
    some = first_sample(HeldChunks(rows), model.family, width).rows
    if len(some.size) < _SAVING * _SAMPLED * width:
        yield replace(model, rows=some)


def _null(model: Model, freedom: Freedom) -> Floats:
    columns = freedom.columns
    if any(not _null(some, freedom).size for some in samples_of(model)):
        return np.zeros((len(columns), 0))
    span = Span(factor_of(model, columns)[:, :-1], has_intercept(model, columns))
    return restrict(span.null(), freedom.held)


def separation(model: Model, freedom: Freedom) -> tuple[Integers, Integers]:
    """The columns of one direction in which the likelihood rises for ever, and its rows.

    They are slopes, unless none takes part.
    """
    if (found := _rising(model, freedom)) is None:
        return freedom.columns[:0], freedom.columns[:0]
    moving = freedom.columns[found.standard != 0]
    return moving[1:] if len(moving) > 1 and has_intercept(model, moving) else moving, found.rows


def rising_change(model: Model, freedom: Freedom) -> tuple[Floats, Integers] | None:
    """That direction in the free coefficients, if there is one, and its rows."""
    found = _rising(model, freedom)
    return found and (combine(found.to_original, found.standard[:, None])[:, 0], found.rows)


class _Rising(NamedTuple):
    standard: Floats  # the direction, in standardised columns
    to_original: Floats
    rows: Integers


def _rising(model: Model, freedom: Freedom) -> _Rising | None:
    rows, columns = model.rows, freedom.columns
    if rows is None or not len(columns):
        return None
    for some in samples_of(model):
        if not (_null(some, freedom).size or _rising(some, freedom)):
            return None
    used = rows.frequency * rows.size > 0
    side = model.family.open_side(rows.response, rows.size)[used]
    if not side.any():
        return None
    matrix, intercept = rows.matrix[np.ix_(used, columns)], has_intercept(model, columns)
    standard, to_original = _standardise(matrix, intercept)
    basis = np.eye(len(columns))
    if not side.all():  # the other rows must stay as they are
        basis = Span(triangle_of(standard[side == 0], intercept), intercept).null()
    basis = restrict(basis, combine(freedom.held, to_original))
    if not basis.size:
        return None
    basis = linalg.orth(basis)
    opened = (standard[side != 0] * side[side != 0, None]) @ basis
    opened[np.abs(opened) < 1e-11] = 0
    direction = rising_direction(np.vstack([opened, freedom.limits(to_original @ basis)]))
    if direction is None or (rise := opened @ direction).max() <= 0:
        return None
    change = basis @ direction
    change[np.abs(change) <= 1e-6 * np.abs(change).max()] = 0
    return _Rising(change, to_original, np.flatnonzero(used)[side != 0][rise > 1e-6 * rise.max()])


def _standardise(matrix: Floats, intercept: bool) -> tuple[Floats, Floats]:
    """Columns of a like size, and the matrix that takes their coefficients to the original ones."""
    centre = matrix.mean(axis=0) * (np.arange(matrix.shape[1]) > 0) * intercept
    matrix = matrix - centre
    spread = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
    spread[spread == 0] = 1
    to_original = np.diag(1 / spread)
    to_original[0] -= centre / spread
    return matrix / spread, to_original
