"""The blocked Gibbs sampler (Geman and Geman 1984), for models too large for one dense target.

    core | rest,   each predictor's shrunk columns | rest,   its random effects | rest

The core is every column that no prior ties to a shrunk one, and the directions that it shares with
the effects. It gets the dense sampler's moves. A scale is known to all but the update that owns it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.inference.mcmc.dense.conditional_chains import CoreChains
from priorwise.inference.mcmc.groups.chains import GroupChains
from priorwise.inference.mcmc.groups.cluster_jumps import ClusterJumps
from priorwise.inference.mcmc.groups.common_shift import CommonShift
from priorwise.inference.mcmc.groups.cross_products import CrossProductChains, takes_cross_products
from priorwise.inference.mcmc.shrinkage.conditional_chains import ConditionalShrinkage
from priorwise.inference.mcmc.updates import Conditional, GibbsState
from priorwise.inference.modes.local_modes import has_heavy_errors
from priorwise.inference.modes.separation import Separation
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.columns import (
    centre_columns,
    keep_columns,
    keep_groups,
    untied,
)
from priorwise.inference.reductions.effect_bases import turn_effects, whiten_terms
from priorwise.inference.reductions.equal_rows import merge_equal_rows
from priorwise.model.curves import curved_places
from priorwise.model.levels import in_every_level
from priorwise.model.model import Block, Model
from priorwise.model.predictors import predictor_of_terms
from priorwise.numerics.arrays import Floats

_OVERHEAD = 4e4  # nanoseconds in Python for one iteration of one chain


class Gibbs(Conditional):
    """The `shrunk` blocks go to the shrinkage sampler."""

    def __init__(
        self,
        model: Model,
        shrunk: list[Block],
        starts: list[Parameters],
        generators: list[np.random.Generator],
    ) -> None:
        self.written, terms = model, range(len(model.groups))
        model = merge_equal_rows(replace(whiten_terms(model, terms), triangle=None))
        model, self.centres = centre_columns(model, curved_places(model))
        assert model.rows is not None
        centred = [
            Parameters(
                self.centres.centre(beta.copy()), logs, turn_effects(self.written, terms, u, False)
            )
            for beta, logs, u in starts
        ]
        super().__init__(state := GibbsState(model, centred, generators))
        inner = untied(model, model.sites, shrunk)
        core = keep_columns(keep_groups(model, []), inner)
        numbers = {int(model.predictor_of[block.columns[0]]) for block in shrunk}
        kind = CrossProductChains if not shrunk and takes_cross_products(state) else GroupChains
        groups = [kind(state, k) for k in sorted(set(predictor_of_terms(model.rows)))]
        shares = {update.target.predictor: update.share for update in groups}
        outer = [
            ConditionalShrinkage(state, core, inner, k, shares.get(k)) for k in sorted(numbers)
        ]
        owned = {index for update in groups for index in update.scales}.union(
            *(u.scales for u in outer)
        )
        values = model.constrain(state.log_scales[0]).tolist()
        core = replace(core, hyperparameters=tuple(
            replace(scale, prior=value) if index in owned else scale
            for index, (scale, value) in enumerate(zip(core.hyperparameters, values, strict=True))
        ))  # fmt: skip
        shared = np.zeros((0, self.shape[1]))
        for update in groups:
            core, directions = update.share(core)
            shared = np.vstack([shared, directions])
        self.updates: list[Conditional] = [*outer, *groups]
        self.updates += [CommonShift(state, copies) for copies in in_every_level(model)]
        if model.groups and has_heavy_errors(model.family):
            self.updates.append(ClusterJumps(state))
        self.gaps: list[Separation] = []
        self.multimodal = False  # whether the core is, given the start
        if core.names:
            apart = np.array([start is not starts[0] for start in starts])
            self.updates.insert(0, chains := CoreChains(state, core, inner, shared, apart))
            for update in groups:
                update.follow(chains)
            self.gaps = self._gaps(chains) if model.curves else []
            self.multimodal = bool(chains.gaps)
        self.method = ", with ".join(dict.fromkeys(update.method for update in self.updates))

    @property
    def cost(self) -> float:
        return _OVERHEAD + sum(update.cost for update in self.updates)

    def _gaps(self, core: CoreChains) -> list[Separation]:
        """Those between the core's modes, which a search at known curves cannot see."""
        found, width = [], len(self.written.names)
        for gap in core.gaps:
            own, shared, scales = np.split(gap.weights, [len(core.inner), core.problem.width])
            weights = np.zeros(width)
            weights[core.inner] = own
            weights += weights[self.centres.levels] @ self.centres.gains
            if not shared.any():
                found.append(gap._replace(weights=np.append(weights, scales)))
        return found

    def step(self) -> None:
        for update in self.updates:
            update.step()

    def adapt(self, history: list[Floats]) -> bool:
        settled = [update.adapt(history) for update in self.updates]
        return all(settled)

    def discard(self) -> None:
        for update in self.updates:
            update.discard()

    def shortfalls(self, effective: float) -> list[tuple[str, float]]:
        return [found for update in self.updates for found in update.shortfalls(effective)]

    def parameters(self, out: Floats) -> Parameters:
        drawn = super().parameters(out)
        effects = turn_effects(self.written, range(len(drawn.effects)), drawn.effects, True)
        return Parameters(
            self.centres.uncentre(drawn.coefficients.copy()), drawn.log_scales, effects
        )
