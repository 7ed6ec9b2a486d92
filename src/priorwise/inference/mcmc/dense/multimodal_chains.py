"""Chains for a posterior with spikes, several modes or funnels: their collapsed moves, and tuning.

A mode jump (Tjelmeland and Hegstad 2001) shifts the scales by the gap between two modes, and draws
the components that differ from their chances at the far end.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.mcmc.dense.collapsed_moves import (
    HMC,
    JOINT,
    JUMP,
    PROPOSAL,
    SCALES,
    SWEEP,
    DenseChain,
    DenseMoves,
    advance,
)
from priorwise.inference.mcmc.dense.repeated_rows import RepeatedRows
from priorwise.inference.mcmc.dense.split_hmc import Integrator, adapt_steps
from priorwise.inference.mcmc.updates import TargetChains, a_few, later_half
from priorwise.inference.modes.ascent import root_at
from priorwise.inference.modes.likelihood_modes import expand
from priorwise.inference.modes.search import Modes, scale_basis
from priorwise.inference.modes.sites import with_precisions
from priorwise.inference.target.conditional_normal import POSITION, STATE_ROWS, THETA
from priorwise.inference.target.density import Records, Target, evaluate
from priorwise.inference.target.problem import Problem
from priorwise.numerics.arrays import Booleans, Floats, Integers

_MOST_JUMPS = 16.0  # tried in one iteration, on average
_WELL_FITTED = 0.75  # the share accepted of independent proposals that more warm-up would not mend


class MultimodalChains(TargetChains):
    """`awkward` sites get components, and the others their typical `precision` in proposals.

    If the scales are `frozen`, they move in the HMC step, and the other moves take them as known.
    """

    method = "collapsed moves and split Hamiltonian Monte Carlo"

    def __init__(
        self,
        modes: Modes,
        starts: list[int],
        awkward: Booleans,
        precision: Floats,
        generators: list[np.random.Generator],
        frozen: bool = False,
    ) -> None:
        super().__init__(problem := modes.problem, generators)
        beliefs = problem.heavy & (problem.source >= 0)
        # A block's typical precisions hold only near the mode of its scale, not down a funnel.
        few = [own for own in (beliefs, problem.heavy) if own.sum() <= thresholds.FEW_SITES]
        self.swept = swept = np.any([awkward, *few], axis=0)
        target, typical = with_precisions(modes, precision)
        self.target = problem.augmented(swept)._replace(components=target.components)
        self.law, theta = modes.law, modes.peaks.theta[0]
        proposals, sites = _first_proposals(modes), np.flatnonzero(swept)
        basis, joint = np.zeros((problem.free, problem.free)), target.joint
        basis[problem.width :, problem.width :] = scale_basis(modes)
        own = theta[joint].copy(), basis[joint, joint].copy()
        turn = Integrator(*own, 2, joint.start, joint.stop - joint.start)
        if frozen:
            centre = theta[: problem.free].copy()
            self.law = self.law._replace(frozen=theta.copy(), basis=basis, centre=centre)
            proposals = proposals[:0]
        proposals = np.append(proposals, _flat_tail_proposals(modes, target, typical))
        rates = np.zeros(0) if frozen else _first_rates(problem, swept)
        jumps = _jumps(modes, swept)
        self.moves = DenseMoves(1, max(len(sites), 1), rates, turn, sites, proposals, *jumps)

        self.repeated: RepeatedRows | None = None
        self.chains = []
        for start, stream in zip(starts, self.streams, strict=True):
            states = np.zeros((2, STATE_ROWS, len(theta)))
            states[0, THETA] = modes.peaks.theta[start]
            components = np.tile(modes.peaks.component[start], (2, 1))
            components[:, :-1][:, ~swept] = typical[:-1][~swept]
            room = np.zeros((2, problem.width, problem.width + 1)), np.zeros(len(swept))
            tally = np.zeros((SCALES + 2 * len(proposals), 2))
            self.chains.append(DenseChain(stream, states, components, *room, tally))

    @property
    def cost(self) -> float:
        moves, width = self.moves, self.problem.width
        sweeps = len(moves.swept) / moves.block
        count = len(moves.proposals) + moves.jumps["rate"][:, 0].sum() + 2 * sweeps
        count += (joint := bool(moves.rates[JOINT:].any()))
        factor = 60 * width + 0.1 * (len(self.law.rows) - 1) * width**2
        gradients = count + moves.steps + joint * moves.joint.steps
        varying = (len(moves.proposals) + joint) * self.problem.factor_cost
        each = self.problem.cost - (self.repeated.saving if self.repeated else 0)
        return float((count + 1) * factor + gradients * each + varying)

    def look_up_rows(self, repeated: RepeatedRows) -> None:
        """Only with one expansion, as `log_share` weighs several by the target's own rows."""
        self.repeated, self.target = repeated, repeated.within(self.target)

    def advance(self, out: Floats, thin: int) -> None:
        def run(batch: range, problem: Problem) -> None:
            target, law, moves = self.target, self.law, self.moves
            if len(batch) < len(self.chains):  # a sweep shuffles its sites in place
                target = problem.augmented(self.swept)._replace(components=target.components)
                target = self.repeated.within(target) if self.repeated else target
                law, moves = law.private(), moves._replace(swept=moves.swept.copy())
            for number in batch:
                advance(target, law, moves, self.chains[number], thin, out[number])

        self.in_batches(run, out.shape[1] * thin)

    def adapt(self, history: list[Floats]) -> bool:
        """Renew a lone expansion that the draws have left, and start again on the moves."""
        drawn, sigma = a_few(history[-1], self.target.offset.size), self.target.sigma
        left = (
            abs(drawn[:, sigma].mean() - self.law.points[0, sigma]) > 2 * drawn[:, sigma].std() > 0
        )
        left &= len(self.law.points) == 1 and self.problem.model.triangle is None
        if left := left and len(self.moves.proposals) > 0:
            self.law.points[0] = point = drawn.mean(axis=0)
            eta = self.problem.predictors(drawn if self.problem.curved else point[None])
            self.law.expansions[0] = expand(self.problem, eta.mean(axis=0), point, True)
        return self.adapt_moves(history) and not left

    def adapt_moves(self, history: list[Floats], dear: bool = False) -> bool:
        """Adapt the HMC steps, the size of a sweep's block, and the scales' proposals.

        If iterations are `dear`, proposals that already fit well get no further windows.
        """
        moves, accepted = self.moves, acceptance_rates([chain.tally for chain in self.chains])
        steps = adapt_steps(moves.steps, accepted[HMC])
        block = -(-moves.block // (2 if accepted[SWEEP] < 0.5 else 1))
        moves.rates[:] = np.minimum(5 * accepted[: len(moves.rates)], 1) * (moves.rates > 0)
        turn, learned = moves.joint, moves.proposals["column"][moves.proposals["row"] == THETA]
        if moves.rates[JOINT:].any():
            turn.centre[:] = later_half(history)[:, self.target.joint].mean(axis=0)
            turn = turn._replace(steps=adapt_steps(turn.steps, accepted[JOINT]))
        self.moves = moves._replace(steps=steps, block=block, joint=turn)
        if len(moves.proposals):
            adapt_proposals(moves.proposals, later_half(history)[:, learned], accepted)
        enough = steps <= moves.steps and turn.steps <= moves.joint.steps
        settled = (enough and block == moves.block) or len(history) >= 10
        fitted = not len(moves.proposals) or (
            dear and not len(moves.jumps) and well_fitted(accepted)
        )
        return settled and len(history) >= (3 if fitted else 5)


def acceptance_rates(tallies: list[Floats]) -> Floats:
    """Of each move, since the last call: this clears the tallies."""
    accepted, tried = np.sum(tallies, axis=0).T
    for tally in tallies:
        tally[:] = 0
    return (accepted + 0.5) / (tried + 1)


def well_fitted(accepted: Floats, tried: Integers | slice = slice(None)) -> bool:
    """Whether these proposals are, from the acceptance rates."""
    return bool(np.all(accepted[SCALES::2][tried] > _WELL_FITTED))


def _first_rates(problem: Problem, swept: Booleans) -> Floats:
    """Growth is for a link, and the centred move for a scale whose sites mostly have components."""
    joint = problem.target.scales["joint"].any()
    if not problem.owners or problem.model.bounds:
        return np.array([0.0, 0.0, 1.0] if joint else [])
    owned = (problem.target.sites["owner"] == owner for owner in problem.owners)
    centred = any(swept[sites].mean() > 0.5 for sites in owned)
    return np.array([not problem.model.family.location_scale, centred] + [1] * int(joint), float)


def _first_proposals(modes: Modes) -> Records:
    """One for each learned scale that the joint move may not serve, then for each bounded one."""
    problem = modes.problem
    learned, bounded = problem.free - problem.width, len(problem.target.limits)
    proposals = np.zeros(learned + bounded, PROPOSAL)
    proposals["row"] = [THETA] * learned + [POSITION] * bounded
    proposals["column"] = problem.width + np.append(np.arange(learned), np.arange(-bounded, 0))
    proposals["centre"][:learned] = modes.peaks.theta[0, problem.width : problem.free]
    proposals["spread"] = np.append(modes.peaks.scale_sd()[0], np.ones(bounded))
    proposals["step"], proposals["walk_rate"] = 2 * proposals["spread"], 0.5
    well_known = modes.peaks.curvature.min(axis=0) > thresholds.STEADY
    served = problem.target.scales["joint"] * well_known * (not modes.barred.any())
    return np.delete(proposals, np.flatnonzero(served))


def _flat_tail_proposals(modes: Modes, target: Target, component: Integers) -> Records:
    """One for each of the few coefficients along which the density levels off on one side.

    It does so where extra zeros may be absent. HMC about the mode crosses such a tail slowly.
    """
    problem, theta = modes.problem, modes.peaks.theta[0]
    if problem.model.family.location_scale or problem.model.bounds or problem.curved:
        return np.zeros(0, PROPOSAL)
    sd = 1 / np.linalg.norm(root_at(target, modes.law, theta, component)[:, :-1], axis=0)
    steps = thresholds.REMOTE * sd[:, None] * np.eye(len(sd), len(theta))
    normal = target._replace(sites=problem.augmented(problem.heavy).sites)
    values = evaluate(normal, np.vstack([theta, theta - steps, theta + steps]), component)[0]
    fall = values[0] - np.fmax(*values[1:].reshape(2, -1))
    flattest = np.argsort(fall)[: thresholds.MOST_FLAT_TAILS]
    columns = flattest[fall[flattest] < thresholds.PLATEAU]
    return np.array([(THETA, k, theta[k], 2 * sd[k], 6 * sd[k], 0.5) for k in columns], PROPOSAL)


def adapt_proposals(proposals: Records, scales: Floats, accepted: Floats) -> None:
    leap, walk = accepted[SCALES::2], accepted[SCALES + 1 :: 2]
    learned = proposals[: scales.shape[1]]
    learned["centre"] = scales.mean(axis=0)
    learned["spread"] = np.fmax(0.9 * scales.std(axis=0), learned["spread"] / 4)
    proposals["step"] *= np.exp(2 * (walk - 0.44))
    proposals["walk_rate"] = np.where(leap > 0.5, 0.1, np.where(leap > 0.2, 0.3, 0.7))


def _jumps(modes: Modes, swept: Booleans) -> tuple[Records, Integers, Floats, Floats]:
    """A jump for each barred mode, over the sites that differ. Equal jumps are listed once."""
    problem, peaks = modes.problem, modes.peaks
    jumps: dict[object, list] = {}
    members, chances = [np.zeros(0, np.int64)], [np.zeros((0, 2, modes.chances.shape[2]))]
    shifts = []
    for mode in np.flatnonzero(modes.barred):
        ends = [modes.neighbour[mode], mode]
        moved = np.flatnonzero(swept & (modes.chances[ends].min(axis=0).sum(axis=1) < 0.7))
        point = peaks.component[ends, -1]
        shift = np.diff(peaks.theta[ends, problem.width : problem.free], axis=0)[0]
        turned = np.flatnonzero(modes.side[ends[0]] != modes.side[mode])
        sides = frozenset((*modes.side[end, turned], peaks.component[end, -1]) for end in ends)
        label = (turned.tobytes(), moved.tobytes(), sides, np.round(np.abs(4 * shift)).tobytes())
        if label not in jumps:
            both = modes.chances[ends][:, moved]
            both[both < 1e-3] = 0  # so that a chain at neither end spends nothing on it
            chances.append((both / (both.sum(axis=2, keepdims=True) + 1e-300)).swapaxes(0, 1))
            start = sum(map(len, members))
            members.append(moved)
            shifts.append(shift)
            jumps[label] = [start, start + len(moved), point, np.zeros(2)]
        jumps[label][-1] += np.exp(modes.mass[mode] - 0.5 * modes.mass[ends[0]])
    records = np.array([tuple(jump) for jump in jumps.values()], JUMP)
    rate = np.clip(10 * records["rate"][:, 0], 0.01, 0.9)  # a light mode is left at once
    records["rate"][:, 0], records["rate"][:, 1] = rate / max(rate.sum() / _MOST_JUMPS, 1), 0.9
    learned = problem.free - problem.width
    all_chances = np.ascontiguousarray(np.concatenate(chances))
    return records, np.concatenate(members), all_chances, np.reshape(shifts, (len(shifts), learned))
