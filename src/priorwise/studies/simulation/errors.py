"""The true covariance of errors that have a structure, from a table's columns."""

from __future__ import annotations

import numpy as np

from priorwise.data.columns import listing
from priorwise.errors import PriorwiseError
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats


def error_columns(model: Model) -> list[str]:
    """The names that they may have, beyond the hyperparameters'."""
    shown = model.errors.shown if model.errors else {}
    return [*shown, *map(_for_all, shown)]


def true_errors(model: Model, given: dict[str, Floats], scenarios: int) -> Floats:
    """Their hyperparameters, (scenarios, own). `given` gains sigma, and what stood for all."""
    if (errors := model.errors) is None:
        return np.zeros((scenarios, 0))
    own = [model.hyperparameters[at] for at in errors.scales]
    for name in errors.shown:
        for general in {_for_all(name), name.partition("(")[0]} & given.keys():
            given.setdefault(name, given[general])
    if not (errors.shown or own[0].learned):
        given.setdefault(own[0].name, np.full(scenarios, own[0].prior))
    if missing := [name for name in errors.shown or [own[0].name] if name not in given]:
        cure = f" Or let {_for_all(missing[0])} stand for all of a kind." * bool(errors.shown)
        raise PriorwiseError(f"truth has no column for {listing(missing)}. Add it.{cure}")
    found = errors.from_reported(given) or given
    given |= {name: found[name] for name in found.keys() - errors.shown.keys()}
    for scale in own:
        if scale.transform == "atanh" and np.abs(found[scale.name]).max() >= 1:
            raise PriorwiseError(f"In truth, {scale.name} must lie strictly between -1 and 1.")
        if scale.transform == "log" and found[scale.name].min() <= 0:
            raise PriorwiseError(f"In truth, {scale.name} must be positive.")
    return np.transpose([found[scale.name] for scale in own])


def _for_all(name: str) -> str:
    """`cor(visit)` for `cor(visit[1], visit[2])`."""
    return name.partition("[")[0] + ")"
