"""Cross-validation (Allen 1974) or empirical Bayes (Morris 1983), to fix a scale before the fit:

    t = argmin PRESS(t),   or   t = argmax p(y | t).

Both are exact, and cost little for each trial value once the model is diagonalised. Several scales
are tuned in turn until none moves.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference.exact.conjugate import closed_form
from priorwise.inference.exact.cross_validation import press
from priorwise.inference.exact.system import has_closed_form
from priorwise.model.model import Hyperparameter, Model
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Spread
from priorwise.priors.spreads import Jeffreys

_MARGIN = np.log(1e3)  # the search runs from a millionth of a direction kept to a millionth lost
_MOST_ROUNDS = 50
_UNKNOWN = Jeffreys()  # marks the scale that is being tuned; any prior would do


def can_tune(model: Model) -> bool:
    """Whether the model has a closed form once all but one of its tuned scales are fixed."""
    first, *others = (index for index, scale in enumerate(model.hyperparameters) if scale.rule)
    trial = _with_priors(model, {**dict.fromkeys(others, 1.0), first: _UNKNOWN})
    return has_closed_form(trial)


def tune(model: Model, judge: Model) -> Model:
    """The model with every scale that has a `rule` fixed at the value that suits `judge` best."""
    tuned = [index for index, scale in enumerate(model.hyperparameters) if scale.rule]
    values = dict.fromkeys(tuned, 1.0)
    for _ in range(_MOST_ROUNDS if len(tuned) > 1 else 1):
        before = np.log(list(values.values()))
        for index in tuned:
            values[index] = _best(_with_priors(judge, {**values, index: _UNKNOWN}), index)
        if np.abs(np.log(list(values.values())) - before).max() < 1e-3:
            break
    return _with_priors(model, dict(values))


def _with_priors(model: Model, priors: dict[int, Spread | float]) -> Model:
    scales = (replace(s, prior=priors.get(i, s.prior)) for i, s in enumerate(model.hyperparameters))
    return replace(model, hyperparameters=tuple(scales))


def _best(model: Model, index: int) -> float:
    exact, scale = closed_form(model), model.hyperparameters[index]
    assert exact is not None
    d = exact.spectrum.d[exact.spectrum.d > 0]
    if not len(d):
        raise _refusal(scale, "has nothing to go on, as the data do not inform these columns")
    low, high = -np.log(d.max()) - _MARGIN, -np.log(d.min()) + _MARGIN
    if scale.rule != "cv":
        return _minimise(lambda points: -exact.scalars.state(points).log_likelihood, low, high)
    if (rows := model.rows) is None:
        raise _refusal(scale, "needs the rows in memory, and these were streamed")
    return _minimise(lambda points: press(exact, rows, points), low, high)


def _minimise(loss: Callable[[Floats], Floats], low: float, high: float) -> float:
    """The scale at the lowest point of a grid that is narrowed around it."""
    for count in (81, 21, 21, 21):
        points = np.linspace(low, high, count)
        best = int(np.argmin(loss(points)))
        low, high = points[max(best - 1, 0)], points[min(best + 1, count - 1)]
    return float(np.exp(points[best]))


def _refusal(scale: Hyperparameter, reason: str) -> PriorwiseError:
    return PriorwiseError(
        f"Choosing {scale.name} by {scale.rule!r} {reason}. "
        "Use Ridge(), which learns the penalty under a prior, or give it a number."
    )
