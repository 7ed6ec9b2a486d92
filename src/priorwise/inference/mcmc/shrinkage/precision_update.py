"""A collapsed update by the coefficients' precision, at a cost of columns³, in any family.

It suits columns that are strongly collinear, as spectra are: none can move alone, and an effect
passes between neighbours only if all the others make up for it. See `precision_moves`.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference.mcmc.shrinkage.precision_factor import Quadratic
from priorwise.inference.mcmc.shrinkage.precision_members import NEW, PrecisionMoves
from priorwise.inference.mcmc.shrinkage.precision_moves import WALK, propose
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget
from priorwise.inference.reductions.expansion import row_curvatures
from priorwise.inference.target.density import Records
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.foreign import blas_address

_LARGE, _OTHERS = 14, 18  # members on average: for their λ, and for having often been large
_MATCHINGS = 4  # and so the most partners of a column
_HEAVY = 4.0  # times `large`: a prior that lets a λ reach it has tails that can give way to τ
_LONGEST = 4.0  # step in a log scale


class PrecisionUpdate:
    """Call `adapt` before any update."""

    def __init__(self, problem: Problem, target: ShrinkageTarget) -> None:
        self.problem, self.target = problem, target
        width, rows = problem.width, len(target.curvature)
        room = np.zeros((2, width, width + 1)), np.zeros((width, width)), np.zeros(width)
        self.law = Quadratic(
            blas_address("dpotrf"), blas_address("dger"),
            np.zeros(rows), np.zeros(rows), np.zeros((width, width + 1)), np.arange(width),
            np.arange(width), *room, np.zeros(max(rows, width)), np.zeros(1, np.int32),
        )  # fmt: skip
        places = target.dense.scales["place"]
        moved = target.scale_moves[:, places].any(axis=0) & (places != target.dense.sigma)
        self.walks = np.array([(h, 0.5, 0, 0, 0) for h in np.flatnonzero(moved)], WALK)
        self.accepted = self.tried = 0.0
        self.propose = specialised(propose)

    @property
    def cost(self) -> float:
        width, length = self.target.columns.shape
        return 6e4 + width * (700 + 0.6 * length + 3 * width + 0.06 * width**2) + 20 * length

    @property
    def acceptance(self) -> float:
        """Since the last adaptation; 1 until it has been tried."""
        return (self.accepted + 1) / (self.tried + 1)

    def adapt(
        self, swaps: Records, local_scales: Floats, thetas: Floats, eta: Floats | None
    ) -> None:
        """Fit the steps to their tally, the members to the chains' λ, and the rows' expansion."""
        priors, walks = self.target.priors, self.walks
        local, share = priors["table"] >= 0, priors["large_rate"] ** 2 * (priors["table"] >= 0)
        presence, large = np.zeros(len(priors)), np.full(len(priors), np.inf)
        if count := np.count_nonzero(local):
            sizes = local_scales[:, local] / priors["typical"][local]
            large[local] = priors["typical"][local] * np.quantile(
                sizes, max(1 - _LARGE / count, 0.5)
            )
            presence = np.minimum(_OTHERS * share / share.sum(), 1)
        heavy = priors["owner"][local_scales.max(axis=0) > _HEAVY * large]
        walks["yielding"] = np.isin(self.target.dense.scales["place"][walks["scale"]], heavy)
        room = np.zeros(4, np.int64), np.zeros((4, NEW + 1))
        self.moves = PrecisionMoves(presence, large, _matchings(swaps, len(priors)), walks, *room)
        walks["step"] *= np.exp(3 * ((walks["accepted"] + 0.3) / (walks["tried"] + 1) - 0.3))
        walks["step"] = np.minimum(walks["step"], _LONGEST)
        walks["accepted"] = walks["tried"] = self.accepted = self.tried = 0
        if not self.target.normal:
            self._expand(thetas, self.problem.predictors(thetas) if eta is None else eta)
        self.follow_rows()

    def follow_rows(self) -> None:
        target, law = self.target, self.law
        if target.normal:
            law.weight[:], law.working[:] = target.curvature, target.dense.likelihood.response[:, 0]
        scaled = target.columns[:, : len(law.weight)] * np.sqrt(law.weight)
        law.gram[:, :-1] = scaled @ scaled.T

    def update(self, chain: ShrinkageChain, generator: np.random.Generator) -> None:
        before = chain.theta.copy(), chain.local_scales.copy()
        chance = self.propose(self.target, self.moves, chain, self.law)
        self.accepted, self.tried = self.accepted + chance, self.tried + 1
        if generator.random() >= chance:
            chain.theta[:], chain.local_scales[:] = before

    def _expand(self, thetas: Floats, eta: Floats) -> None:
        """Give the expansion the rows' average gradient and curvature."""
        target, law, log_sigma = self.target, self.law, thetas[:, self.target.dense.sigma]
        found = row_curvatures(self.problem.model, eta, log_sigma, target.predictor)
        unit = np.exp(-target.powers[target.dense.sigma] * log_sigma) / len(thetas)
        gradient, law.weight[:] = unit @ found[0], unit @ found[1]
        step = np.divide(gradient, law.weight, out=np.zeros(len(gradient)), where=law.weight > 0)
        law.working[:] = eta[:, target.predictor].mean(axis=0) + step


def _matchings(swaps: Records, width: int) -> Integers:
    """Greedy edge colouring of the pairs, among which each column's closest partners come first."""
    partners, first = np.tile(np.arange(width), (_MATCHINGS, 1)), swaps["first"]
    starts = np.flatnonzero(np.diff(first, prepend=-1))
    rank = np.arange(len(swaps)) - np.repeat(starts, np.diff(starts, append=len(swaps)))
    for j, k in swaps[["first", "second"]][np.lexsort((first, rank // 2))].tolist():
        free = (partners[:, j] == j) & (partners[:, k] == k)
        if free.any() and k not in partners[:, j]:
            partners[free.argmax(), [j, k]] = k, j
    return partners
