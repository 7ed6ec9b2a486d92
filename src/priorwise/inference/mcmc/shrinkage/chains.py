"""Chains by columns, for global-local shrinkage (Polson and Scott 2011): β_j ~ N(0, τ² λ_j²)."""

from __future__ import annotations

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.mcmc.shrinkage.collapsed_update import CollapsedUpdate
from priorwise.inference.mcmc.shrinkage.iteration import Run, advance
from priorwise.inference.mcmc.shrinkage.precision_update import PrecisionUpdate
from priorwise.inference.mcmc.shrinkage.target import ShrinkageTarget, new_chain, shrinkage_target
from priorwise.inference.mcmc.shrinkage.tuning import set_curvature, tune
from priorwise.inference.mcmc.updates import TargetChains, a_few
from priorwise.inference.posterior import Parameters
from priorwise.model.model import Block, Model
from priorwise.numerics.arrays import Floats
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.threads import on_cores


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
        self.period = 1.0  # iterations for each of its updates
        self.window_thin = 2
        self.kernel = specialised(advance)
        set_curvature(problem, self.target, self.thetas, eta)
        self.moves = tune(problem, self.target, self.thetas)
        pairs = zip(self.thetas, self.streams, strict=True)
        self.chains = [new_chain(self.target, theta, stream) for theta, stream in pairs]

    @property
    def cost(self) -> float:
        return self._sweep_cost() + (self.collapsed.cost / self.period if self.collapsed else 0)

    @property
    def local_scales(self) -> Floats:
        """(chains, columns)."""
        return np.array([chain.local_scales for chain in self.chains])

    def advance(self, out: Floats, thin: int) -> None:
        def run(batch: range) -> None:
            target = self.target._replace(dense=self.target.dense.private())
            for number in batch:
                self.advance_chain(target, number, out[number], thin)

        list(on_cores(run, self.batches(out.shape[1] * thin)))

    def advance_chain(self, target: ShrinkageTarget, number: int, out: Floats, thin: int) -> None:
        """`target` is this one's, or a copy with its own scratch."""
        run = Run(target, self.moves, self.chains[number], thin, out)
        if self.collapsed:
            self.collapsed.advance(number, run, self.period)
        else:
            self.kernel(*run)

    def adapt(self, history: list[Floats], eta: Floats | None = None) -> bool:
        """`eta` is that of `a_few` of the last draws, if others add to it."""
        thetas, few = np.vstack(list(history[-1])), a_few(history[-1], len(self.target.curvature))
        set_curvature(self.problem, self.target, few, eta)
        self.moves = tune(self.problem, self.target, thetas)
        self._choose_collapsed(thetas, few, eta)
        if isinstance(self.collapsed, PrecisionUpdate):
            self.window_thin = round(self.period)
            return len(history) >= 5
        self.window_thin = max(1, round(self.period / 4)) if self.collapsed else 2
        return len(history) >= (6 if self.collapsed else 4)  # sigma may have a long way to go

    def follow_rows(self) -> None:
        """Call this after the target's columns or response have been rewritten."""
        if self.collapsed:
            self.collapsed.follow_rows()

    def _choose_collapsed(self, thetas: Floats, few: Floats, eta: Floats | None) -> None:
        """Spend on collapsed updates if single steps are far shorter than the posterior is wide."""
        problem, target = self.problem, self.target
        # To cross its posterior, each column needs about this many steps, and sigma that many.
        variance, rows = thetas.var(axis=0), len(target.curvature)
        steps = variance[: problem.width] * target.priors["information"]
        sigma = 2 * rows * variance[target.dense.sigma]
        typical, worst = np.quantile(steps, [0.9, 1]) * (problem.width > thresholds.WHOLE_BLOCK)
        crowded, stuck = typical > thresholds.CROWDED, worst / thresholds.STUCK
        loose = target.normal and problem.width > rows and sigma > thresholds.LOOSE
        wanted = crowded or loose or stuck > 1
        self.collapsed = collapsed = self._cheaper_update(loose) if wanted else None
        if collapsed is None:
            return
        ratio = collapsed.cost / self._sweep_cost()
        self.period = max(1.0, ratio / thresholds.UPDATE_WORK)
        if max(2 * typical * crowded, 2 * sigma * loose, stuck) < ratio:
            self.collapsed = None
        elif isinstance(collapsed, PrecisionUpdate):
            self._lean_on(collapsed, ratio, few, eta)
        else:
            collapsed.adapt(self.local_scales)
            if not (collapsed.visits or len(self.moves.bounded)):  # a bound rejects many updates
                self._sweep_seldom(thresholds.LIGHT_TAIL_SWEEPS)

    def _cheaper_update(self, loose: bool) -> CollapsedUpdate | PrecisionUpdate | None:
        """Only the one by rows moves sigma, and only the other takes errors that are not normal."""
        if self.target.normal:
            self.by_rows = self.by_rows or CollapsedUpdate(self.target, self.generators)
        if loose or self.problem.width > thresholds.MOST_FACTORED:
            return self.by_rows
        own = self.by_precision or PrecisionUpdate(self.problem, self.target, len(self.chains))
        self.by_precision = own
        cheaper = self.by_rows is None or own.cost < self.by_rows.cost
        return own if cheaper and own.acceptance > thresholds.FEWEST_ACCEPTED else self.by_rows

    def _lean_on(
        self, update: PrecisionUpdate, ratio: float, few: Floats, eta: Floats | None
    ) -> None:
        """Adapt it. The more often it is accepted, the less is spent on moves by columns."""
        share = ratio / (self.period * thresholds.UPDATE_WORK * update.acceptance)
        self._sweep_seldom(min(1.0, share))
        update.adapt(self.moves.swaps, self.local_scales, few, eta)

    def _sweep_seldom(self, share: float) -> None:
        """Beliefs need their block moves all the same."""
        block_rate = self.moves.block_rate * (1 if self.problem.heavy.any() else share)
        self.moves = self.moves._replace(sweep_rate=share, block_rate=block_rate)

    def _sweep_cost(self) -> float:
        (width, length), moves = self.target.columns.shape, self.moves
        visit = thresholds.column_work(length, self.target.normal)
        members = min(width, 20 + self.target.priors["presence"].sum())
        block = members * (300 + visit + 0.2 * members * (length + members))
        visits = 0.4 * moves.sweep_rate * (len(moves.order) + len(moves.swaps)) + 4 * len(
            moves.trades
        )
        visits += 8 * len(self.target.scale_moves)
        return float(visits * visit + moves.block_rate * block + 60 * width)
