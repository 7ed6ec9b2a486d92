"""A limit on the default where a few rows have coefficients of their own, as a rare level does.

The g-prior gives a level with a share f of the rows an sd of WIDTH/√f, which is 900 for one row in
32,000. If those rows all have one outcome, that is the width of its posterior too. So the linear
predictor there also gets a normal prior about the common level. The rows are found by leverage,
whatever columns span them. A measured column's outliers are left alone, as its slope moves others.
"""

from __future__ import annotations

import numpy as np

from priorwise.data.rows import Rows
from priorwise.numerics.arrays import Floats, Integers

DEVIATION = 10.0  # of a rare level from the common one

# A row is rare if its leverage per share is this far above twice the mean, which is the rank.
_MARGIN = 16.0
_UNMOVED = 1e-10  # the share of a direction's sum of squares that rounding leaves in other rows
_BLOCK = 20_000  # rows


def rare_contrasts(rows: Rows, share: Floats, columns: Integers, factor: Floats) -> Floats:
    """Combinations of these columns' coefficients, each N(0, 1). `factor` is R of [1, columns]."""
    lengths = np.fmax(np.linalg.norm(factor, axis=0), 1e-300)
    left, values, right = np.linalg.svd(factor / lengths, full_matrices=False)
    rank = np.count_nonzero(values > 1e-12 * values[0])
    whitening = (right[:rank] / lengths).T / values[:rank]
    others, rare, shares = np.zeros((rank, rank)), [], []
    for start in range(0, len(share), _BLOCK):
        own = share[start : start + _BLOCK]
        whitened = whitening[0] + rows.matrix[start : start + _BLOCK, columns] @ whitening[1:]
        is_rare = np.square(whitened).sum(axis=1) > 2 * rank + _MARGIN
        others += (whitened.T * (own * ~is_rare)) @ whitened
        squares, directions = np.linalg.eigh(others)
        if squares[0] > _UNMOVED:
            return np.zeros((0, len(columns)))
        rare.append(whitened[is_rare])
        shares.append(own[is_rare])
    directions = directions[:, squares <= _UNMOVED]  # which move only the rare rows
    basis = np.vstack(rare) @ directions
    leverage = np.concatenate(shares) * np.square(basis).sum(axis=1)  # 1 for each level
    root = np.linalg.qr(np.sqrt(leverage)[:, None] * basis, "r")
    return root @ (left[1:, :rank] @ directions).T @ factor[1:, 1:] / DEVIATION
