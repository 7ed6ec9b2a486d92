"""Group effects as ordinary columns under a normal block, which suits terms with few levels.

The dense sampler then integrates them out of every jump, so a belief can change sides together
with the spread that it needs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.rows import GroupRows
from priorwise.data.triangle import reduce_rows
from priorwise.inference.posterior import Posterior
from priorwise.model.model import Block, Group, Model
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import NormalShape

_FEW, _MOST = 40, 200  # levels in all
_DROPPING = 8.0  # nats that it typically costs to drop a belief


@dataclass(frozen=True, eq=False)
class Rewritten:
    """A model in which some terms have become columns, and the way back."""

    original: Model
    model: Model
    columns: dict[int, slice]  # by the term's number

    def restore(self, posterior: Posterior) -> Posterior:
        """The original model's posterior, from that of the rewritten one."""
        if not self.columns:
            return posterior
        others, draws = iter(posterior.effects), posterior.coefficients
        effects = tuple(
            draws[..., self.columns[term]] if term in self.columns else next(others)
            for term in range(len(self.original.groups))
        )
        coefficients = draws[..., : len(self.original.names)].copy()
        return replace(posterior, coefficients=coefficients, effects=effects, exact=None)


def as_columns(model: Model) -> Rewritten:
    """Rewrite the smallest terms, as many as the dense sampler has room for."""
    assert model.rows is not None
    terms, members = model.groups, model.rows.groups
    wider, columns = model, {}
    for term in sorted(range(len(terms)), key=lambda term: len(terms[term].levels)):
        group, start = terms[term], len(wider.names)
        stop = start + len(group.levels)
        if stop - len(model.names) <= _room(model, members[term], len(group.levels)):
            matrix = np.zeros((len(members[term].level), len(group.levels)))
            matrix[np.arange(len(matrix)), members[term].level] = members[term].value
            wider, columns[term] = add_columns(wider, group, matrix), slice(start, stop)
    assert wider.rows is not None
    left = [term for term in range(len(terms)) if term not in columns]
    rows = replace(wider.rows, groups=tuple(members[term] for term in left))
    triangle = reduce_rows(rows) if columns and not left and model.family.gaussian else None
    wider = replace(wider, rows=rows, triangle=triangle, groups=tuple(terms[term] for term in left))
    return Rewritten(model, wider, columns)


def add_columns(model: Model, group: Group, matrix: Floats) -> Model:
    """The model with further columns, whose coefficients have the law of this term's effects."""
    assert model.rows is not None
    count = matrix.shape[1]
    labels = group.levels if count == len(group.levels) else range(count)
    names = (*model.names, *(f"{group.name}[{label}]" for label in labels))
    columns = np.arange(len(model.names), len(names))
    law = (np.ones(count), np.zeros(count), NormalShape(), False, group.scale)
    block = Block(group.name, "group effects", columns, *law)
    rows = replace(model.rows, matrix=np.hstack([model.rows.matrix, matrix]))
    sites = tuple(replace(s, weights=np.append(s.weights, np.zeros(count))) for s in model.sites)
    blocks = (*model.blocks, block)
    return replace(model, names=names, rows=rows, triangle=None, sites=sites, blocks=blocks)


def _room(model: Model, members: GroupRows, levels: int) -> float:
    """How many levels may be columns. Beliefs that the effects could absorb make room for more.

    If dropping them costs c nats, a wider spread may buy them back. That second mode lies behind
    a barrier of about c² / (4 × levels) nats, unless the spread jumps with them.
    """
    assert model.rows is not None
    if not _FEW < levels <= _MOST:
        return _FEW
    squares = np.bincount(members.level, members.value**2, levels) + 1e-300
    absorbed = np.zeros(len(model.names), bool)
    for number, column in enumerate(model.rows.matrix.T):
        varying = column - column.mean() * (model.intercept and np.ptp(members.value) == 0 < number)
        between = np.bincount(members.level, members.value * varying, levels) ** 2 / squares
        absorbed[number] = between.sum() > 0.9 * (varying @ varying)
    held = [site for site in model.sites if not (site.default or site.belief.shape.normal)]
    cost = _DROPPING * sum(bool(site.weights[absorbed].any()) for site in held)
    return min(max(_FEW, cost**2 / 10), _MOST)
