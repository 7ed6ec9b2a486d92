"""Chains by columns, for global-local shrinkage (Polson and Scott 2011): β_j ~ N(0, τ² λ_j²)."""

from __future__ import annotations

import math

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.mcmc.shrinkage.collapsed_update import CollapsedUpdate
from priorwise.inference.mcmc.shrinkage.iteration import advance
from priorwise.inference.mcmc.shrinkage.precision_update import PrecisionUpdate
from priorwise.inference.mcmc.shrinkage.target import new_chain, shrinkage_target
from priorwise.inference.mcmc.shrinkage.tuning import set_curvature, tune
from priorwise.inference.mcmc.updates import TargetChains, a_few
from priorwise.inference.posterior import Parameters
from priorwise.model.model import Block, Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.dispatch import specialised


class ShrinkageChains(TargetChains):
    """The `shrunk` blocks get local scales. `eta` is the starts', if others add to it."""

    method = "collapsed moves by columns"

    def __init__(
        self,
        model: Model,
        shrunk: list[Block],
        starts: list[Parameters],
        generators: list[np.random.Generator],
        eta: Floats | None = None,
        predictor: int = 0,
    ) -> None:
        problem, self.target = shrinkage_target(model, shrunk, starts[0].log_scales, predictor)
        super().__init__(problem, generators)
        self.thetas = np.array([problem.from_model(*start[:2]) for start in starts])
        self.by_rows: CollapsedUpdate | None = None
        self.by_precision: PrecisionUpdate | None = None
        self.collapsed: CollapsedUpdate | PrecisionUpdate | None = None  # the one that is in use
        self.iterate = specialised(advance)  # between two of its updates
        self.period, self.window_thin = 1.0, 2  # the first is the iterations for a collapsed update
        set_curvature(problem, self.target, self.thetas, eta)
        self.moves = tune(problem, self.target, self.thetas)
        pairs = zip(self.thetas, self.streams, strict=True)
        self.chains = [new_chain(self.target, theta, stream) for theta, stream in pairs]

    @property
    def cost(self) -> float:
        return self._sweep_cost() + (self.collapsed.cost / self.period if self.collapsed else 0)

    def advance(self, out: Floats, thin: int) -> None:
        for number, into in enumerate(out):
            self.advance_chain(number, into, thin)

    def advance_chain(self, number: int, out: Floats, thin: int) -> None:
        chain, generator = self.chains[number], self.generators[number]
        if self.collapsed is None:
            advance(self.target, self.moves, chain, thin, out)
            return
        turns = math.ceil(thin / self.period)  # in each draw, each with at most one update
        for draw, _ in np.ndindex(len(out), turns):
            if generator.random() < thin / (turns * self.period):
                self.collapsed.update(chain, generator)
            self.iterate(self.target, self.moves, chain, round(thin / turns), out[draw, None])

    def adapt(self, history: list[Floats], eta: Floats | None = None) -> bool:
        """`eta` is that of `a_few` of the last draws, if others add to it."""
        thetas = np.vstack(list(history[-1]))
        set_curvature(
            self.problem, self.target, a_few(history[-1], len(self.target.curvature)), eta
        )
        self.moves = tune(self.problem, self.target, thetas)
        self._choose_collapsed(thetas, a_few(history[-1], len(self.target.curvature)), eta)
        if isinstance(self.collapsed, PrecisionUpdate):
            self.window_thin = round(self.period)
            return len(history) >= 5
        self.window_thin = max(2, round(self.period / 2) * bool(self.collapsed))
        return len(history) >= (6 if self.collapsed else 4)  # sigma may have a long way to go

    def follow_rows(self) -> None:
        """Call this after the target's columns or response have been rewritten."""
        if isinstance(self.collapsed, PrecisionUpdate):
            self.collapsed.follow_rows()

    def _choose_collapsed(self, thetas: Floats, few: Floats, eta: Floats | None) -> None:
        """Spend on collapsed updates if single steps are far shorter than the posterior is wide."""
        problem, target = self.problem, self.target
        # To cross its posterior, a typical column needs about this many steps, and sigma that many.
        variance = thetas.var(axis=0)
        column = np.quantile(variance[: problem.width] * target.priors["information"], 0.9)
        sigma = 2 * len(target.curvature) * variance[target.dense.sigma]
        crowded = column > thresholds.CROWDED and problem.width > thresholds.WHOLE_BLOCK
        loose = target.normal and problem.width > len(target.curvature) and sigma > thresholds.LOOSE
        self.collapsed = collapsed = self._cheaper_update(loose) if crowded or loose else None
        if collapsed is None:
            return
        ratio = collapsed.cost / self._sweep_cost()
        crowded = crowded and 2 * column > ratio
        self.period = max(1.0, ratio / 8 if crowded else ratio)
        if not (crowded or loose):
            self.collapsed = None
        elif isinstance(collapsed, PrecisionUpdate):
            self._lean_on(collapsed, few, eta)
        else:
            collapsed.adapt()

    def _cheaper_update(self, loose: bool) -> CollapsedUpdate | PrecisionUpdate | None:
        """Only the one by rows moves sigma, and only the other takes errors that are not normal."""
        if self.target.normal:
            self.by_rows = self.by_rows or CollapsedUpdate(self.target)
        if loose or self.problem.width > thresholds.MOST_FACTORED:
            return self.by_rows
        own = self.by_precision = self.by_precision or PrecisionUpdate(self.problem, self.target)
        cheaper = self.by_rows is None or own.cost < self.by_rows.cost
        return own if cheaper and own.acceptance > thresholds.FEWEST_ACCEPTED else self.by_rows

    def _lean_on(self, update: PrecisionUpdate, few: Floats, eta: Floats | None) -> None:
        """Adapt it. If it is often accepted, it does the work of the swaps and the block moves."""
        moves, local_scales = self.moves, np.array([chain.local_scales for chain in self.chains])
        if update.acceptance > thresholds.OFTEN_ACCEPTED:
            rate = moves.block_rate if self.problem.heavy.any() else 0.1
            self.moves = moves._replace(swaps=moves.swaps[:0], block_rate=rate)
        update.adapt(moves.swaps, local_scales, few, eta)

    def _sweep_cost(self) -> float:
        (width, length), moves = self.target.columns.shape, self.moves
        visit = 100 + (0.3 if self.target.normal else 5) * length
        members = min(width, 20 + self.target.priors["presence"].sum())
        block = members * (300 + visit + 0.2 * members * (length + members))
        visits = 0.4 * (len(moves.order) + len(moves.swaps)) + 4 * len(moves.trades)
        visits += 8 * len(self.target.scale_moves)
        return float(visits * visit + moves.block_rate * block + 60 * width)
