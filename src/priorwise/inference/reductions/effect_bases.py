"""Correlated terms on their centred and whitened columns, where no origin costs a sampler digits.

Z u = (Z T) v,   u = T v,   for the covariance's `whitening` T.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from priorwise.data.rows import GroupRows
from priorwise.model.effects import correlated, mix
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats


def whiten_terms(model: Model, chosen: Collection[int]) -> Model:
    """The model in which those of these terms that are correlated have the effects v."""
    if model.rows is None or not any(model.groups[term].covariance for term in chosen):
        return model
    groups, members = list(model.groups), list(model.rows.all_groups)
    for terms, old in correlated(model.groups):
        if terms[0] in chosen:
            basis = np.linalg.solve(old.whitening, old.basis).astype(float)
            new = replace(old, basis=basis, whitening=np.eye(old.size))
            values = mix(old.whitening.T, [members[term].value for term in terms])
            for term, value in zip(terms, values, strict=True):
                groups[term] = replace(groups[term], covariance=new)
                members[term] = GroupRows(members[term].level, value)
    return replace(model, rows=model.rows.with_groups(members), groups=tuple(groups))


def turn_effects(
    model: Model, chosen: Collection[int], effects: Sequence[Floats], to_written: bool
) -> tuple[Floats, ...]:
    """u from v for these terms of the model as written, or else v from u."""
    found = list(effects)
    for terms, covariance in correlated(model.groups):
        if terms[0] in chosen:
            own, turn = slice(terms[0], terms[-1] + 1), covariance.whitening
            found[own] = mix(
                turn if to_written else np.linalg.inv(turn).astype(float), effects[own]
            )
    return tuple(found)
