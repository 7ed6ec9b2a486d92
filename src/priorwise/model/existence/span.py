"""What a set of columns can and cannot tell apart, to within their rounding errors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers

# A column is known to this share of its length, plus this share of its length about its mean.
_STORED, _COMPUTED = 1e-15, 1e-13
_NEGLIGIBLE = 1e-7  # of a unit vector


def triangle_of(table: Floats, intercept: bool) -> Floats:
    """R of a table's QR. Columns far from zero keep their digits if the first is all ones."""
    centre = table[0] * (np.arange(table.shape[1]) > 0) * intercept
    factor = np.asarray(np.linalg.qr(table - centre, "r"))
    factor[0] += factor[0, 0] * centre
    return factor


def factor_of(model: Model, columns: Integers) -> Floats:
    """A short matrix with the inner products of these columns and, last, the etas that fit best."""
    if model.triangle is not None:
        return model.triangle.factor[:, np.append(columns, -1)]
    rows = model.rows
    assert rows is not None
    target = model.family.start(rows.response, rows.size) - rows.offset
    table = np.column_stack([rows.matrix[:, columns], target])[rows.frequency * rows.size > 0]
    if not len(table):
        return np.zeros((1, len(columns) + 1))
    return triangle_of(table, has_intercept(model, columns))


def has_intercept(model: Model, columns: Integers) -> bool:
    return model.intercept and len(columns) > 0 and columns[0] == 0


class Span:
    """Columns of a triangular factor. With `intercept`, rows after the first hold them centred."""

    def __init__(self, factor: Floats, intercept: bool) -> None:
        self._factor, self._first = factor, int(intercept and factor[0, 0] != 0)
        self._noise = self._noise_of(factor[:, self._first :])
        self._scaled = factor[self._first :, self._first :] / self._noise  # errors are now below 1

    def _noise_of(self, columns: Floats) -> Floats:
        whole, centred = (np.hypot.reduce(part) for part in (columns, columns[self._first :]))
        return np.where(whole != 0, _STORED * np.abs(whole) + _COMPUTED * np.abs(centred), 1.0)

    @cached_property
    def _singular(self) -> tuple[Floats, Floats, Floats]:
        left, values, right = np.linalg.svd(self._scaled, full_matrices=False)
        clear = values > 1
        return left[:, clear], values[clear], right[clear]

    @cached_property
    def rank(self) -> int:
        count, width = self._scaled.shape
        if count >= width > 0:
            # The norm of the inverse bounds the least singular value, at a fraction of its cost.
            inverse, singular = linalg.lapack.dtrtri(np.linalg.qr(self._scaled, "r"))
            if not singular and np.abs(inverse).max() * width < 1:
                return width + self._first
        return len(self._singular[1]) + self._first

    def null(self) -> Floats:
        """A basis, in columns, of the changes in the coefficients that change no row."""
        width = self._factor.shape[1]
        if self.rank == width:
            return np.zeros((width, 0))
        right = self._singular[2]
        basis = np.linalg.qr(right.T, "complete")[0][:, len(right) :]
        basis[np.linalg.norm(basis, axis=1) < _NEGLIGIBLE] = 0
        return self._with_intercept(basis / self._noise[:, None], 0.0)

    def solve(self, target: Floats) -> Floats | None:
        """Coefficients that reproduce the target exactly, if any do."""
        left, values, right = self._singular
        along = left.T @ target[self._first :]
        scaled = right.T @ (along / values)
        allowed = self._noise_of(target[:, None])[0] * target.any() + np.linalg.norm(scaled)
        if np.linalg.norm(target[self._first :] - left @ along) > allowed:
            return None
        scaled[np.abs(scaled) * np.linalg.norm(self._scaled, axis=0) < allowed] = 0
        return self._with_intercept((scaled / self._noise)[:, None], target[0])[:, 0]

    def _with_intercept(self, slopes: Floats, first_target: float) -> Floats:
        if not self._first:
            return slopes
        top = self._factor[0]
        rest = first_target - top[1:] @ slopes
        rest[np.abs(rest) < 10 * _COMPUTED * (np.abs(top[1:]) @ np.abs(slopes))] = 0
        return np.vstack([rest / top[0], slopes])


def restrict(basis: Floats, weights: Floats) -> Floats:
    """The part of a basis along which no row of `weights` changes."""
    if not (basis.size and len(weights)):
        return basis
    length = np.linalg.norm(np.abs(weights) @ np.abs(basis), axis=1, keepdims=True)
    _, values, right = np.linalg.svd(weights @ basis / np.where(length > 0, length, 1))
    return combine(basis, right[np.count_nonzero(values > 1e-10) :].T)


def combine(basis: Floats, shares: Floats) -> Floats:
    """basis @ shares, with exact zeros where only rounding errors are left."""
    product = basis @ shares
    size = np.multiply.outer(np.abs(basis).sum(axis=1), np.abs(shares).max(axis=0, initial=0))
    return np.where(np.abs(product) > _NEGLIGIBLE * size, product, 0)


def listed(names: Sequence[str], most: int = 8) -> str:
    """Names for a sentence."""
    shown = [repr(name) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
