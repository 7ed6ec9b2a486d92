"""Where every level of a categorical response has effects, only their differences reach the data.

Adding c to one group's effect at every level changes no probability, so moves of one predictor at a
time creep along c. Given the differences c is normal, with the sum of the levels' prior precisions.
This draws it, after moving the spreads with c integrated out (marginal augmentation: Meng and van
Dyk 1999). It needs no likelihood.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.updates import Conditional, GibbsState
from priorwise.model.effects import effect_roots
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Spread

_ROUNDS = 4  # of random-walk steps on the log spreads


class CommonShift(Conditional):
    """`copies` are one set of terms, in each predictor."""

    method = "random effects by level"

    def __init__(self, state: GibbsState, copies: list[list[int]]) -> None:
        super().__init__(state)
        model, self.copies = state.model, copies
        assert model.rows is not None
        self.members = [model.rows.all_groups[term] for term in copies[0]]
        self.scales = [model.groups[terms[0]].scale for terms in copies]
        self.priors = [model.hyperparameters[at].prior for at in self.scales]

    @property
    def cost(self) -> float:
        return 1e5 + self.state.eta[0].size * len(self.members)

    def adapt(self, history: list[Floats]) -> bool:
        return True

    def step(self) -> None:
        state = self.state
        spans = [[state.span(term) for term in terms] for terms in self.copies]
        effects = np.array([[state.draw[:, span] for span in own] for own in spans])
        effects = effects.transpose(0, 2, 1, 3)  # (predictors, chains, terms, groups)
        if len(self.members) == 1:
            self._move_spreads(effects[:, :, 0])
        values = state.model.constrain(state.log_scales)
        found = {terms[0]: root for terms, root in effect_roots(state.model, values)}
        inverse = np.linalg.inv([found[terms[0]] for terms in self.copies])
        precisions = inverse.mT @ inverse
        total = precisions.sum(axis=0)
        noise = np.array([g.standard_normal(effects.shape[2:]) for g in state.generators])
        pull = np.linalg.cholesky(total) @ noise - np.sum(precisions @ effects, axis=0)
        for at, shift in enumerate(np.linalg.solve(total, pull).transpose(1, 0, 2)):
            for own in spans:
                state.draw[:, own[at]] += shift
            state.eta += (self.members[at].value * shift[:, self.members[at].level])[:, None]

    def _move_spreads(self, effects: Floats) -> None:
        """From effects (predictors, chains, groups)."""
        state, groups = self.state, effects.shape[2]
        gaps = np.square(effects[:, None] - effects).sum(axis=3).T
        learned = [(k, prior) for k, prior in enumerate(self.priors) if isinstance(prior, Spread)]

        def log_density(logs: Floats) -> Floats:
            precision = np.exp(-2 * logs)
            total = precision.sum(axis=1)
            squares = np.einsum("ck,ckl,cl->c", precision, gaps, precision) / (2 * total)
            value = -groups * (logs.sum(axis=1) + np.log(total) / 2) - squares / 2
            return value + sum(prior.log_density(logs[:, k]) for k, prior in learned)

        logs, moving = state.log_scales[:, self.scales], [k for k, _ in learned]
        shape = _ROUNDS, 2, len(self.scales)
        noise = np.array([g.standard_normal(shape) for g in state.generators]).transpose(1, 2, 0, 3)
        slack = np.transpose([g.exponential(size=_ROUNDS) for g in state.generators])
        level = log_density(logs)
        for (step, size), allowed in zip(noise, slack, strict=True):
            trial = logs.copy()  # a small spread is known far less well than a large one
            trial[:, moving] += (step * np.exp(size) / np.sqrt(groups))[:, moving].clip(-5, 5)
            proposed = log_density(trial)
            taken = proposed + allowed > level
            logs[taken], level[taken] = trial[taken], proposed[taken]
        state.log_scales[:, self.scales] = logs
