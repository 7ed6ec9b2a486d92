"""Random effects as ordinary columns under a normal block (Henderson 1975).

    eta = [X Z] (β, u),  u ~ N(0, Σ ⊗ I)

The dense sampler then integrates them out of every move, so a belief can change sides together
with the spread that it needs. That suits terms with few levels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.triangle import reduce_rows
from priorwise.inference.posterior import Posterior
from priorwise.inference.reductions.columns import add_columns, keep_groups
from priorwise.inference.reductions.effect_bases import turn_effects, whiten_terms
from priorwise.model.effects import term_sets
from priorwise.model.model import Model
from priorwise.model.predictors import predictor_of_terms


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
        effects = turn_effects(self.original, self.columns, effects, to_written=True)
        coefficients = draws[..., : len(self.original.names)].copy()
        return replace(posterior, coefficients=coefficients, effects=effects, exact=None)


def as_columns(model: Model, chosen: list[int]) -> Rewritten:
    """Rewrite the chosen terms, which must be whole sets."""
    if not chosen:
        return Rewritten(model, model, {})
    assert model.rows is not None
    white = whiten_terms(model, chosen)
    assert white.rows is not None
    wider = keep_groups(white, [term for term in range(len(model.groups)) if term not in chosen])
    columns, predictors = {}, predictor_of_terms(model.rows)
    for terms in (each for each in term_sets(model.groups) if each[0] in chosen):
        groups, start = [white.groups[term] for term in terms], len(wider.names)
        count = len(groups[0].levels)
        matrix = np.zeros((len(model.rows.size), len(terms) * count))
        for first, term in zip(range(0, matrix.shape[1], count), terms, strict=True):
            members = white.rows.all_groups[term]
            matrix[np.arange(len(matrix)), first + members.level] = members.value
            columns[term] = slice(start + first, start + first + count)
        wider = _with_known_root(add_columns(wider, groups, matrix, predictors[terms[0]]))
    assert wider.rows is not None
    triangle = reduce_rows(wider.rows) if model.family.gaussian else None
    return Rewritten(model, replace(wider, triangle=triangle), columns)


def _with_known_root(model: Model) -> Model:
    """If the last block has a covariance that is known, it becomes an ordinary one."""
    *others, block = model.blocks
    own, scales = block.covariance, model.hyperparameters
    if own is None or any(scales[at].learned for at in own.scales):
        return model
    inverse = own.inverse_root(np.array([np.nan if s.learned else s.prior for s in scales]))
    root = np.kron(inverse, np.eye(len(block.columns) // own.size)).astype(float)
    return replace(model, blocks=(*others, replace(block, root=root, covariance=None)))
