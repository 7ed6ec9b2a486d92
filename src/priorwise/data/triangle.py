"""Gaussian rows reduced to a triangular factor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.linalg.lapack import dgeqrt, dpotrf, dtpqrt, dtrtri

from priorwise.data.chunks import chunk_height, map_chunks
from priorwise.data.rows import Rows
from priorwise.data.summaries import CACHE_CELLS
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices

_MOST_INFLATION = 1e3  # of any column's variance by the others: three digits of sixteen


@dataclass(frozen=True, eq=False)
class Triangle:
    """All that a Gaussian likelihood needs of its rows:

    log L = constant - count × log(sigma) - |factor @ (β, -1)|² / (2 sigma²).
    """

    factor: Floats  # R of the weighted [X, y - offset]; at most as many rows as columns
    count: float
    constant: float


def reduce_rows(rows: Rows) -> Triangle:
    """By QR, or from the cross products where many rows are far from collinear."""
    return ShiftedTriangle.of(rows).triangle()


@dataclass(frozen=True, eq=False)
class ShiftedTriangle:
    """The triangle of columns less a shift, which keeps the digits of columns far from zero.

    Column 0 is all ones wherever there is a shift, so a change of shift alters R's first row only.
    """

    shifted: Triangle
    shift: Floats | None

    @classmethod
    def of(cls, rows: Rows) -> ShiftedTriangle:
        matrix, target = rows.matrix, rows.values - rows.offset
        weight = rows.frequency * rows.size
        root = None if (weight == 1).all() else np.sqrt(weight)[:, None]
        width = matrix.shape[1] + 1
        height = max(CACHE_CELLS // width, 256)
        shift = _shift(matrix[:height], target[:height]) if _leads_with_ones(matrix) else None
        centre = np.zeros(width) if shift is None else shift
        blocks = partial(_blocks, matrix, target, centre, root, height)
        tall = len(matrix) > 4 * max(height, width)
        factor = _by_cholesky(_cross_products(blocks, len(matrix), width)) if tall else None
        if factor is None:
            factor = reduce(_absorb, blocks(slice(0, len(matrix))), np.zeros((0, width)))
        used = rows.frequency * (weight > 0)
        logs = np.log(rows.size, out=np.zeros(len(used)), where=(rows.size != 1) & (weight > 0))
        count = float(used.sum())
        constant = 0.5 * (used @ logs - count * np.log(2 * np.pi))
        return cls(Triangle(factor, count, float(constant)), shift)

    def __add__(self, other: ShiftedTriangle) -> ShiftedTriangle:
        shift = None if other.shift is None else self.shift
        first, second = self.shifted, other.shifted
        factor = _absorb(self._factor(shift), other._factor(shift))
        total = Triangle(factor, first.count + second.count, first.constant + second.constant)
        return ShiftedTriangle(total, shift)

    def triangle(self) -> Triangle:
        factor = np.ascontiguousarray(self._factor(None))
        return Triangle(factor, self.shifted.count, self.shifted.constant)

    def _factor(self, shift: Floats | None) -> Floats:
        """A copy of R, for another shift."""
        factor = self.shifted.factor.copy(order="F")
        if self.shift is not None:
            factor[0] += factor[0, 0] * (self.shift if shift is None else self.shift - shift)
        return factor


def _leads_with_ones(matrix: Floats) -> bool:
    return bool(matrix.size and (matrix[:, 0] == 1).all())


def _shift(matrix: Floats, target: Floats) -> Floats:
    """The means, taken about the first row so that a constant column shifts to exactly zero."""
    shift = np.append(matrix[0], target[0])
    shift += np.append((matrix - matrix[0]).mean(axis=0), (target - target[0]).mean())
    shift[0] = 0
    return shift


def _blocks(
    matrix: Floats, target: Floats, centre: Floats, root: Floats | None, height: int, part: slice
) -> Iterator[Floats]:
    """The shifted and weighted [X, y], in pieces that fit the processor's cache."""
    start, width = part.start, len(centre)
    while start < part.stop:
        at = slice(start, min(start + (height if start else max(height, width)), part.stop))
        block = np.empty((len(target[at]), width), order="F")
        np.subtract(matrix[at], centre[:-1], out=block[:, :-1])
        np.subtract(target[at], centre[-1], out=block[:, -1])
        if root is not None:
            block *= root[at]
        yield block
        start = at.stop


def _cross_products(blocks: Callable[[slice], Iterator[Floats]], count: int, width: int) -> Floats:
    """NumPy's product lets other threads run, as SciPy's does not."""
    parts = slices(count, max(4 * chunk_height(width), 16 * width))  # far larger than their sums
    with np.errstate(all="ignore"):
        sums = map_chunks(lambda part: reduce(np.add, (b.T @ b for b in blocks(part))), parts)
        return reduce(np.add, sums)


def _by_cholesky(products: Floats) -> Floats | None:
    """R from the cross products, which is quicker than QR; None if that would cost digits."""
    with np.errstate(all="ignore"):
        length = np.sqrt(np.diag(products))
        factor, failed = dpotrf(products / length / length[:, None])
        inflation = np.sum(dtrtri(factor)[0] ** 2, axis=1).max()
    sound = not failed and length.min() > 1e-100 and inflation < _MOST_INFLATION
    return np.asfortranarray(factor * length) if sound else None


def _absorb(factor: Floats, block: Floats) -> Floats:
    """R of a triangle stacked on more rows. Both may be overwritten."""
    width = factor.shape[1]
    panel = min(width, 8 if width <= 128 else 32)
    if len(factor) == width:
        return dtpqrt(0, panel, factor, block, overwrite_a=True, overwrite_b=True)[0]
    stack = np.vstack([factor, block]) if len(factor) else block
    reflected = dgeqrt(min(panel, len(stack)), stack, overwrite_a=True)[0]
    return np.asfortranarray(np.triu(reflected[:width]))
