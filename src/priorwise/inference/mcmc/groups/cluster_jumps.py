"""Mode jumps (Tjelmeland and Hegstad 2001) for the levels whose effects have several modes.

A mode's centre is the level's least-squares fit under that mode's weights, so it follows the rest
of the model. A jump takes the effects to the same standardised place about another centre, and is
accepted on the true density if that centre is then the likeliest. Levels jump independently.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from priorwise.inference.mcmc.updates import Conditional, GibbsState
from priorwise.inference.modes.effect_modes import EffectModes, Levels, effect_modes
from priorwise.model.effects import effect_roots
from priorwise.numerics.arrays import Floats, Integers

_OVERHEAD = 1e5  # nanoseconds in Python for one factor and chain
_LIGHTEST = -4.0  # the log mass below which no mode is proposed less often
_SLACK = 2.0  # nats by which a mass from one draw of the rest may be too high


class _Factor:
    """Some levels of the terms that share a grouping column, as the chains now have them."""

    def __init__(self, state: GibbsState, terms: list[int], wanted: Integers) -> None:
        rows = state.model.rows
        assert rows is not None
        level = rows.groups[terms[0]].level
        members = np.flatnonzero(np.isin(level, wanted))
        self.members = members[np.argsort(level[members], kind="stable")]
        self.numbers, self.counts = np.unique(level[members], return_counts=True)
        self.state, self.terms, self.rows = state, terms, rows.take(self.members)
        self.columns = np.column_stack([self.rows.groups[term].value for term in terms])
        self.places = self.numbers[:, None] + [state.span(term).start for term in terms]

    def given_the_rest(self, chains: int | slice) -> tuple[Levels, Floats]:
        """The levels, and their effects."""
        state, model = self.state, self.state.model
        logs, effects = state.log_scales[chains], state.draw[chains][..., self.places]
        root = np.zeros((*logs.shape[:-1], *[len(model.groups)] * 2))
        for terms, own in effect_roots(model, model.constrain(logs)):
            root[..., np.c_[terms], terms] = own
        inverse = np.linalg.inv(root[..., np.c_[self.terms], self.terms])
        eta, given = state.eta[chains][..., self.members], (self.rows, self.counts, self.columns)
        levels = Levels(model.family, *given, eta, logs[..., 0], inverse.mT @ inverse)
        return levels._replace(eta=levels.predictors(-effects)), effects


class _Jumps:
    """For one factor's levels that have several modes. Arrays are (..., modes, levels, ...)."""

    def __init__(self, factor: _Factor, modes: EffectModes, chain: int) -> None:
        self.factor, self.modes, levels = factor, modes, factor.given_the_rest(chain)[0]
        weights = np.array([levels.weights(effects) for effects in modes.effects])
        precision = np.array([levels.precision(own) for own in weights])
        covariance = np.repeat(np.linalg.inv(precision), levels.counts, axis=1)
        self.gains = np.vecdot(covariance, levels.columns[:, None]) * weights[..., None]
        self.root = np.linalg.cholesky(precision).mT
        self.basis, log_root = np.linalg.inv(self.root), np.linalg.slogdet(self.root)[1]
        tempered = np.fmax(modes.mass / 2, _LIGHTEST / 2)
        log_chances = special.log_softmax(np.where(np.isinf(modes.mass), -np.inf, tempered), 0)
        self.ladder, self.height = np.exp(log_chances).cumsum(axis=0), log_chances + log_root
        self.ladder /= self.ladder[-1]
        self.last = np.full((len(factor.state.draw), len(levels.counts)), -1)
        self.visits, self.crossings = np.zeros((2, *modes.mass.shape))

    def step(self) -> None:
        factor, state = self.factor, self.factor.state
        levels, effects = factor.given_the_rest(slice(None))
        centres = levels.total(self.gains * levels.errors()[0][:, None, :, None], 2)
        uniform = np.array([each.random((2, len(levels.counts))) for each in state.generators])
        old, position = self._likeliest(centres, effects)
        self._count(old)
        new = np.sum(self.ladder <= uniform[:, :1], axis=1)
        chain, level = np.indices(new.shape, sparse=True)
        moved = np.vecdot(self.basis[new, level], position[chain, old, level, None])
        moved += centres[chain, new, level]
        gain = levels.log_density(moved) - levels.log_density(effects)
        gain += self.height[old, level] - self.height[new, level]
        accepted = (new != old) & (self._likeliest(centres, moved)[0] == new)
        accepted &= np.log1p(-uniform[:, 1]) < gain
        shift = np.where(accepted[..., None], moved - effects, 0)
        state.draw[:, factor.places] += shift
        state.eta[:, 0, factor.members] += levels.fitted(shift)

    def shortfalls(self, effective: float) -> Iterator[tuple[str, float]]:
        """As for a `Separation`, between each mode and the level's others."""
        seen = self.visits / np.fmax(self.visits.sum(axis=0), 1)
        expected = special.softmax(self.modes.mass, 0) * np.exp(-_SLACK - self.modes.doubt)
        share = np.fmax(seen, expected)
        share = np.fmin(share, share.sum(axis=0) - share)
        worst = np.max(effective * share / (self.crossings + 1), axis=0)
        group = self.factor.state.model.groups[self.factor.terms[0]]
        for at in np.flatnonzero(worst > 1):
            yield f"{group.name}[{group.levels[self.factor.numbers[at]]}]", float(worst[at])

    def _likeliest(self, centres: Floats, effects: Floats) -> tuple[Integers, Floats]:
        """Each level's mode, and its standardised place about every centre."""
        position = np.vecdot(self.root, (effects[:, None] - centres)[..., None, :])
        return np.argmax(self.height - 0.5 * np.vecdot(position, position), axis=1), position

    def _count(self, modes: Integers) -> None:
        now, before = (each[:, None] == np.c_[: len(self.visits)] for each in (modes, self.last))
        self.visits += now.sum(axis=0)
        self.crossings += np.sum((now != before) & before.any(axis=1, keepdims=True), axis=0)
        self.last = modes


class ClusterJumps(Conditional):
    """For the main predictor's terms. Every other window of the warm-up ends with a search."""

    method = "random effects by level"

    def __init__(self, state: GibbsState) -> None:
        super().__init__(state)
        assert state.model.rows is not None
        sharing: dict[bytes, list[int]] = {}
        for term, members in enumerate(state.model.rows.groups):
            sharing.setdefault(members.level.tobytes(), []).append(term)
        self.factors = [
            _Factor(state, terms, np.arange(len(state.model.groups[terms[0]].levels)))
            for terms in sharing.values()
        ]
        self.jumps: list[_Jumps] = []

    @property
    def cost(self) -> float:
        return sum(_OVERHEAD + 200 * len(j.factor.members) + 20 * j.gains.size for j in self.jumps)

    def adapt(self, history: list[Floats]) -> bool:
        if len(history) % 2 == 0:
            return True
        self.jumps, chain = [], len(history) // 2 % len(self.state.draw)
        for factor in self.factors:
            modes = effect_modes(*factor.given_the_rest(chain), self.state.generators[chain])
            if (split := np.isfinite(modes.mass).sum(axis=0) > 1).any():
                own = _Factor(self.state, factor.terms, factor.numbers[split])
                self.jumps.append(_Jumps(own, EffectModes(*(m[:, split] for m in modes)), chain))
        return True

    def step(self) -> None:
        for jumps in self.jumps:
            jumps.step()

    def discard(self) -> None:
        for jumps in self.jumps:
            jumps.visits[:] = jumps.crossings[:] = 0

    def shortfalls(self, effective: float) -> list[tuple[str, float]]:
        return [found for jumps in self.jumps for found in jumps.shortfalls(effective)]
