"""Coordinates in which the information is I. They leave out collinear and separated directions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from priorwise.data.triangle import reduce_rows
from priorwise.inference import thresholds
from priorwise.inference.clusters.maximum import Maximum, independent_columns
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Coordinates:
    """z = root @ β, and `directions` has a change in β for a unit change in each."""

    root: Floats
    directions: Floats
    separated: int  # how many directions were left out for that reason
    penalised: bool  # whether the rows are too few to leave residuals without the penalty
    loadings: Floats  # weights @ this is how the estimate of weights @ β moves with the score
    kept: Floats  # a root of the share of each direction's score that the fit takes up

    @classmethod
    def at(cls, model: Model, top: Maximum) -> Coordinates:
        assert model.rows is not None
        root, directions, separated = _whitening(model, top)
        rows = model.rows.frequency.sum() * model.family.predictors
        penalised = len(top.penalty) > 0 and len(root) > thresholds.MOST_UNPENALISED * rows
        if not (penalised or separated or len(root) < len(model.names)):
            return cls(root, directions, separated, False, directions, np.eye(len(root)))
        stacked = np.vstack([root, top.penalty[:, :-1]]) if penalised else root
        lengths = np.linalg.norm(top.earlier, axis=0) + np.linalg.norm(stacked, axis=0) + 1e-300
        left, sizes, right = np.linalg.svd(stacked / lengths, full_matrices=False)
        clear = sizes > 1e-13 * sizes.max(initial=0)
        left = left[: len(root), clear]
        loadings = (right[clear] / lengths).T / sizes[clear] @ left.T
        kept = np.transpose(np.linalg.qr(left.T, "r")) if penalised else np.eye(len(root))
        return cls(root, directions, separated, penalised, loadings, kept)


def _whitening(model: Model, top: Maximum) -> tuple[Floats, Floats, int]:
    columns = independent_columns(top.earlier, model)
    basis, square = np.linalg.qr(top.earlier[:, columns])
    directions = np.zeros((len(model.names), len(columns)))
    directions[columns] = linalg.solve_triangular(square, np.eye(len(columns)))
    now = reduce_rows(top.working).factor[:, :-1] @ directions
    _, sizes, turn = np.linalg.svd(now, full_matrices=False)
    regular = sizes**2 > thresholds.VANISHING
    sizes, turn = sizes[regular], turn[regular]
    # As a triangle, so that the first directions move the main predictor alone.
    rotation, triangle = np.linalg.qr(sizes[:, None] * turn)
    root, directions = triangle @ basis.T @ top.earlier, directions @ (turn.T / sizes @ rotation)
    return root, directions, int(np.sum(~regular))
