"""Under heavy-tailed errors, an effect whose rows fall into clusters has a mode at each.

A jump draws two of the level's rows, and shifts the effect by the gap between their residuals. The
same rows in the other order undo it, so the proposal is symmetric. Levels jump independently.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from priorwise.data.rows import Rows
from priorwise.inference.mcmc.updates import Conditional, GibbsState
from priorwise.inference.modes.local_modes import residuals
from priorwise.model.effects import term_sets, to_standard
from priorwise.numerics.arrays import Floats, Integers

_FAR = 6.0  # sigmas, from which the level's own steps seldom reach an outlier
_RIVAL = 0.3  # of a level's rows, that must be so far out for it to jump
_OVERHEAD = 5e4  # nanoseconds in Python for one term and chain


class _Split(NamedTuple):
    """The levels of one term that jump, and their rows, level by level."""

    term: int
    levels: Integers
    counts: Integers
    members: Integers
    rows: Rows
    value: Floats


class ClusterJumps(Conditional):
    """For the main predictor's terms. The warm-up finds the levels that need them."""

    method = "random effects by level"

    def __init__(self, state: GibbsState) -> None:
        super().__init__(state)
        self.needed = [np.zeros(len(group.levels), bool) for group in state.model.groups]
        self.splits: list[_Split] = []

    @property
    def cost(self) -> float:
        return sum(_OVERHEAD + 100 * len(split.members) for split in self.splits)

    def adapt(self, history: list[Floats]) -> bool:
        state, rows = self.state, self.state.model.rows
        assert rows is not None
        self.splits, far = [], np.abs(self._residuals(rows, state.eta)[0]) > _FAR
        for term, (own, needed) in enumerate(zip(rows.groups, self.needed, strict=False)):
            weight = rows.frequency * (own.value != 0)
            for chain in far:
                needed |= np.bincount(own.level, weight * (chain - _RIVAL), len(needed)) > 0
            if len(members := np.flatnonzero(needed[own.level] & (weight > 0))):
                members = members[np.argsort(own.level[members], kind="stable")]
                levels, counts = np.unique(own.level[members], return_counts=True)
                given = rows.take(members), own.value[members]
                self.splits.append(_Split(term, levels, counts, members, *given))
        return True

    def step(self) -> None:
        for split in self.splits:
            self._jump(split)

    def _jump(self, split: _Split) -> None:
        state, (term, levels, counts, members, rows, value) = self.state, split
        first, eta = np.cumsum(counts) - counts, state.eta[..., members]
        uniform = np.array([each.random((3, len(levels))) for each in state.generators])
        pairs = first + (counts * uniform[:, :2]).astype(np.int64)
        fitting = np.multiply(*self._residuals(rows, eta)) / value
        shift = np.diff(np.take_along_axis(fitting[:, None], pairs, axis=2), axis=1)[:, 0]
        moved = eta.copy()
        moved[:, 0] += np.repeat(shift, counts, axis=1) * value
        change = self._log_rows(rows, moved) - self._log_rows(rows, eta)
        gain = np.add.reduceat(change, first, axis=1) + self._prior_gain(term, levels, shift)
        shift *= np.log1p(-uniform[:, 2]) < gain
        state.draw[:, state.span(term).start + levels] += shift
        state.eta[:, 0, members] += np.repeat(shift, counts, axis=1) * value

    def _residuals(self, rows: Rows, eta: Floats) -> tuple[Floats, Floats]:
        return residuals(self.state.model.family, rows, eta, self.state.log_scales[:, :1])

    def _log_rows(self, rows: Rows, eta: Floats) -> Floats:
        given = rows.response, rows.size, self.state.log_scales[:, 0]
        return self.state.model.family.evaluate(eta, *given)[0] * rows.frequency

    def _prior_gain(self, term: int, levels: Integers, shift: Floats) -> Floats:
        model, effects = self.state.model, self.state.parameters(self.state.draw).effects
        own = next(terms for terms in term_sets(model.groups) if term in terms)
        both = [np.array([each, each]) for each in effects]
        both[term][1][:, levels] += shift
        standard = to_standard(model, model.constrain(self.state.log_scales), both)
        before, after = np.sum([standard[at][..., levels] ** 2 for at in own], axis=0)
        return (before - after) / 2
