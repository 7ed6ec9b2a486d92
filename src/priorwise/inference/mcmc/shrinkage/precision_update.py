"""A collapsed update by the coefficients' precision, at a cost of columns³, in any family.

It suits columns that are strongly collinear, as spectra are: none can move alone, and an effect
passes between neighbours only if all the others make up for it. See `precision_moves`.
"""

from __future__ import annotations

import numpy as np

from priorwise.families.location import HeavyTailed
from priorwise.inference import thresholds
from priorwise.inference.mcmc.shrinkage.iteration import Run
from priorwise.inference.mcmc.shrinkage.precision_factor import Quadratic
from priorwise.inference.mcmc.shrinkage.precision_members import NEW, PrecisionMoves
from priorwise.inference.mcmc.shrinkage.precision_moves import WALK, advance_by_precision
from priorwise.inference.mcmc.shrinkage.precision_rows import error_mixture
from priorwise.inference.mcmc.shrinkage.target import ShrinkageTarget
from priorwise.inference.reductions.expansion import row_curvatures
from priorwise.inference.target.density import Records
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.foreign import blas_address

_LARGE, _OTHERS = 14, 18  # members on average: for their λ, and for having often been large
_MATCHINGS = 4  # and so the most partners of a column
_HEAVY = 4.0  # times `large`: a prior that lets a λ reach it has tails that can give way to τ
_ACCEPTED = 0.5  # of a scale's steps. A guided walk does best at more than a random one
_LONGEST = 4.0  # step in a log scale


class PrecisionUpdate:
    """Call `adapt` before any update."""

    def __init__(self, problem: Problem, target: ShrinkageTarget, chains: int) -> None:
        self.problem, self.target = problem, target
        width, rows = problem.width, len(target.curvature)
        self.weight, self.working = np.zeros((2, rows))
        self.gram = np.zeros((width, width))
        family, self.mixture = problem.model.family, np.zeros((0, 0))
        few = rows < thresholds.DRAWN_WEIGHTS * width and problem.model.single
        if few and isinstance(family, HeavyTailed) and family.location_scale:
            self.mixture = error_mixture(family.shape)
            self.working[:] = family.link(target.dense.likelihood.response[:, 0])
        self.laws = [self._new_law() for _ in range(chains)]
        places = target.dense.scales["place"]
        moved = target.scale_moves[:, places].any(axis=0) & (places != target.dense.sigma)
        walks = np.array([(h, 0.5, 1, 1, 0, 0, 0) for h in np.flatnonzero(moved)], WALK)
        self.walks, self.tally = np.tile(walks, (chains, 1)), np.zeros((chains, 2))
        self.kernel = specialised(advance_by_precision)

    @property
    def cost(self) -> float:
        width, length = self.target.columns.shape
        weights = length * (200 + width + 0.03 * width**2) if self.mixture.size else 0
        return (
            2e4 + weights + width * (600 + 0.4 * length + 3 * width + 0.05 * width**2) + 10 * length
        )

    @property
    def acceptance(self) -> float:
        """Since the last adaptation; 1 until it has been tried."""
        accepted, tried = self.tally.sum(axis=0) + 1
        return float(accepted / tried)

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
        accepted, tried = walks["accepted"].sum(axis=0), walks["tried"].sum(axis=0)
        walks["step"] *= np.exp(3 * ((accepted + _ACCEPTED) / (tried + 1) - _ACCEPTED))
        walks["step"] = np.minimum(walks["step"], _LONGEST)
        walks["accepted"] = walks["tried"] = self.tally[:] = 0
        partners, length = _matchings(swaps, len(priors)), thetas.shape[1]
        self.moves = [
            PrecisionMoves(
                presence, large, partners, own, tally,
                np.zeros((2, length)), np.zeros(4, np.int64), np.zeros((4, NEW + 1)),
            )
            for own, tally in zip(walks, self.tally, strict=True)
        ]  # fmt: skip
        if not (self.target.normal or self.mixture.size):
            self._expand(thetas, self.problem.predictors(thetas) if eta is None else eta)
        self.follow_rows()

    def follow_rows(self) -> None:
        target = self.target
        if target.normal:
            self.weight[:] = target.curvature
            self.working[:] = target.dense.likelihood.response[:, 0]
        scaled = target.columns[:, : len(self.weight)] * np.sqrt(self.weight)
        self.gram[:] = scaled @ scaled.T

    def advance(self, number: int, run: Run, period: float) -> None:
        """One chain's iterations, with an update in each `period` of them."""
        self.kernel(*run, self.moves[number], self.laws[number], 1 / period)

    def _new_law(self) -> Quadratic:
        """Where the weights are drawn, each chain has its own."""
        width, rows, drawn = len(self.gram), len(self.weight), bool(self.mixture.size)
        weight, gram = (each.copy() if drawn else each for each in (self.weight, self.gram))
        return Quadratic(
            blas_address("dpotrf"), blas_address("dsyrk"), blas_address("dger"),
            weight, self.working, gram, np.zeros(width),
            self.mixture.copy(), np.zeros((width, rows * drawn)),
            np.arange(width), np.arange(width), np.zeros((2, width + 1, width + 1)),
            np.zeros((width, width)), np.zeros(width), np.zeros(max(rows, width)),
            np.zeros(1, np.int32),
        )  # fmt: skip

    def _expand(self, thetas: Floats, eta: Floats) -> None:
        """Give the expansion the rows' average gradient and curvature."""
        target, log_sigma = self.target, thetas[:, self.target.dense.sigma]
        found = row_curvatures(self.problem.model, eta, log_sigma, target.predictor)
        unit = np.exp(-target.powers[target.dense.sigma] * log_sigma) / len(thetas)
        gradient, self.weight[:] = unit @ found[0], unit @ found[1]
        step = np.divide(gradient, self.weight, out=np.zeros(len(gradient)), where=self.weight > 0)
        self.working[:] = eta[:, target.predictor].mean(axis=0) + step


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
