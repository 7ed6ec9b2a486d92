"""Whether errors that have a structure keep their covariance away from a singular one.

Near it, each row that fits exactly beyond the rank of its columns gives a factor 1/ε, and the
priors give ε² at most. So a surplus of such rows leaves no posterior, or one piled up at a limit.
"""

from __future__ import annotations

import numpy as np

from priorwise.errors import NoPosteriorError
from priorwise.model.errors import series_of
from priorwise.model.existence.span import Span, triangle_of
from priorwise.model.model import Model

_SURPLUS = 2  # rows; one may fit by chance, as tied scores do
_FIRST = 4  # times as many rows as columns, which nearly always show that the fit is not exact


def check_errors(model: Model) -> None:
    """Refuse rows that some singular covariance fits exactly."""
    errors, rows = model.errors, model.rows
    if errors is None or rows is None:
        return
    if not any(model.hyperparameters[at].learned for at in errors.scales):
        return
    table = np.column_stack([rows.matrix, rows.response - rows.offset])
    for cause, own in errors.singular(series_of(rows), table * np.sqrt(rows.size)[:, None]):
        few = own[:: max(1, len(own) // (_FIRST * own.shape[1]))]
        if len(own) >= _SURPLUS and _surplus(few) >= 0 and _surplus(own) >= _SURPLUS:
            raise NoPosteriorError(
                f"No posterior exists for `{errors.name}`: {cause}. Check that the response was "
                "not copied or computed from another. A baseline belongs among the predictors or "
                "among the rows, not both."
            )


def _surplus(table: np.ndarray) -> int:
    """The rows beyond the rank, if the other columns give the last exactly; else -1."""
    factor = triangle_of(table, False)
    if len(factor) == factor.shape[1] and abs(factor[-1, -1]) > 1e-6 * np.abs(factor[:, -1]).max():
        return -1
    span = Span(factor[:, :-1], False)
    return -1 if span.solve(factor[:, -1]) is None else len(table) - span.rank
