"""Collapsed Metropolis-Hastings moves of components, scales and modes (Knorr-Held and Rue 2002).

The state is (k, s, ξ), where ξ = R γ - t is γ standardised under its conditional normal law given
k and s. A move proposes new k and s, keeps ξ, and is accepted on p(γ, k, s) / |R|. As far as that
law is right, γ is thus integrated out: the chain moves freely between a kept prior and a dropped
one, and a scale near zero makes no funnel. A step of split HMC then renews ξ.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from priorwise.inference.mcmc.dense.split_hmc import Integrator, set_force, trajectory
from priorwise.inference.target.chances import pick
from priorwise.inference.target.component_sweep import sweep
from priorwise.inference.target.conditional_normal import (
    POSITION,
    THETA,
    ConditionalNormal,
    component_given,
    factorise,
    invert,
    locate,
    log_share,
    standardise,
)
from priorwise.inference.target.density import Records, Target
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, kernel, routine
from priorwise.numerics.streams import Stream, acceptance, normal_pair, uniform

# A log scale, a coefficient with a flat tail, or a bounded one's position, is proposed from a
# Student law (4 df), or at `walk_rate` by a random walk. `row` and `column` place it in the state.
PROPOSAL = np.dtype(
    [
        ("row", np.int64),
        ("column", np.int64),
        ("centre", float),
        ("spread", float),
        ("step", float),
        ("walk_rate", float),
    ]
)
# A jump joins two modes, its ends. A chain at either end tries it at that end's rate.
JUMP = np.dtype(
    [("start", np.int64), ("stop", np.int64), ("point", np.int64, 2), ("rate", float, 2)]
)
# The rows of the tally. Each scale has two, the walk's second.
GROWTH, CENTRED, JOINT, HMC, SWEEP, JUMPS, SCALES = range(7)


class DenseMoves(NamedTuple):
    """The moves of one iteration."""

    steps: int
    block: int  # how many sites are accepted together
    rates: Floats  # the shares of iterations that try the GROWTH, the CENTRED and the JOINT move
    joint: Integrator  # of that last one; its basis is upper triangular
    swept: Integers
    proposals: Records
    jumps: Records
    jump_sites: Integers
    jump_chances: Floats  # (jump sites, ends, components)
    jump_shifts: Floats  # (jumps, learned scales), from end 0 to end 1


class DenseChain(NamedTuple):
    """A chain's state is the first of each pair, and the second holds a proposal."""

    stream: Stream
    states: Floats
    components: Integers
    roots: Floats
    choices: Floats
    tally: Floats  # (moves, 2): summed acceptance, and tries


@inlined
def decide(tally: Floats, row: int, log_ratio: float, stream: Stream) -> bool:
    """Accept or reject a proposal, and count its chance in a row of the tally."""
    chance = acceptance(log_ratio)
    tally[row, 0] += chance
    tally[row, 1] += 1
    return uniform(stream) < chance


@routine
def propose_scalar(proposals: Records, h: int, walk: bool, stream: Stream, state: Floats) -> float:
    """Returns log Q(back) - log Q(forth), as every proposal does."""
    proposal, noise = proposals[h], normal_pair(stream)[0]
    row, column = proposal["row"], proposal["column"]
    if walk:
        state[row, column] += proposal["step"] * noise
        return 0.0
    old = (state[row, column] - proposal["centre"]) / proposal["spread"]
    new = noise / math.sqrt(-0.5 * math.log(uniform(stream) * uniform(stream)))
    state[row, column] = proposal["centre"] + proposal["spread"] * new
    return 2.5 * math.log((4 + new * new) / (4 + old * old))


@routine
def _jump_odds(
    target: Target, moves: DenseMoves, f: int, component: Integers
) -> tuple[float, float]:
    """How likely each end of a jump is to propose these components."""
    jump = moves.jumps[f]
    near = far = 1.0
    if jump["point"][0] != jump["point"][1]:
        near = 1.0 if component[-1] == jump["point"][0] else 0.0
        far = 1.0 if component[-1] == jump["point"][1] else 0.0
    for e in range(jump["start"], jump["stop"]):
        j = moves.jump_sites[e]
        k = component[j] - target.sites[j]["first"]
        near *= moves.jump_chances[e, 0, k]
        far *= moves.jump_chances[e, 1, k]
    return near, far


@routine
def _propose_jump(
    target: Target, moves: DenseMoves, f: int, stream: Stream, component: Integers, scales: Floats
) -> float:
    """Draw the end that the chain is at, and propose the other."""
    jump = moves.jumps[f]
    near, far = _jump_odds(target, moves, f, component)
    end = 1 if uniform(stream) * (near + far) < near else 0
    if near + far == 0 or uniform(stream) >= jump["rate"][1 - end]:
        return -np.inf
    for e in range(jump["start"], jump["stop"]):
        site = target.sites[moves.jump_sites[e]]
        k = pick(moves.jump_chances[e, end], site["last"] - site["first"], uniform(stream))
        component[moves.jump_sites[e]] = site["first"] + k
    if jump["point"][0] != jump["point"][1]:
        component[-1] = jump["point"][end]
    for h in range(moves.jump_shifts.shape[1]):
        scales[h] += (2 * end - 1) * moves.jump_shifts[f, h]
    new_near, new_far = _jump_odds(target, moves, f, component)
    return math.log((near + far) / (new_near + new_far) * jump["rate"][end] / jump["rate"][1 - end])


@routine
def _propose_uncollapsed(
    target: Target, law: ConditionalNormal, swept: Integers, kind: int, chain: DenseChain
) -> float:
    """Move one scale, and γ itself in place of ξ.

    In GROWTH γ is multiplied by the same factor, as nearly separated rows allow. In the CENTRED
    move γ stays and the components are integrated out, as they would otherwise pin their scale.
    """
    width, theta, component = len(target.columns), chain.states[1, THETA], chain.components[1]
    stream = chain.stream
    step = normal_pair(stream)[0] * (1.0 if kind == GROWTH else 2 / math.sqrt(len(swept)))
    theta[width + int(uniform(stream) * len(target.scales))] += step
    log_ratio = 0.0
    for i in range(width if kind == GROWTH else 0):
        theta[i] *= math.exp(step)
        log_ratio += step
    for j in swept[: len(swept) if kind == CENTRED else 0]:
        log_ratio += component_given(target, law, j, chain.states[0, THETA], component, -1.0)
        log_ratio -= component_given(target, law, j, theta, component, uniform(stream))
    return log_ratio


@inlined
def _propose_joint(target: Target, turn: Integrator, chain: DenseChain) -> float:
    """Split HMC on the hyperparameters that move together, while γ stays."""
    theta, position = chain.states[0, THETA, turn.first :], chain.states[0, POSITION, turn.first :]
    for i in range(turn.size - 1, -1, -1):
        gap = theta[i] - turn.centre[i]
        for c in range(i + 1, turn.size):
            gap -= turn.basis[i, c] * position[c]
        position[i] = gap / turn.basis[i, i]
    set_force(target, turn, chain.states[0])
    return trajectory(target, chain.components[0], turn, chain.stream, chain.states)[1]


@inlined
def _deal(moves: DenseMoves, stream: Stream, choices: Floats) -> None:
    """Bring a block of sites to the front in random order, which makes a sweep reversible."""
    swept = moves.swept
    for n in range(moves.block):
        other = n + int(uniform(stream) * (len(swept) - n))
        swept[n], swept[other] = swept[other], swept[n]
        choices[n] = uniform(stream)


@routine
def _centre_given_bounded(target: Target, law: ConditionalNormal, state: Floats) -> None:
    size = len(law.basis) - len(target.limits)
    for i in range(size):
        law.centre[i] = state[THETA, i]
        for c in range(i, size):
            law.centre[i] -= law.basis[i, c] * state[POSITION, c]


@routine
def redraw_labels(
    target: Target, law: ConditionalNormal, swept: Integers, chain: DenseChain, root: Floats
) -> None:
    """Draw the components and the point given θ, and refit the root and the position to them.

    With several points, jumps alone would miss the share of a mode that another point holds, and
    the components beside a core that its own expansion would always drop.
    """
    state, component = chain.states[0], chain.components[0]
    for j in swept:
        component_given(target, law, j, state[THETA], component, uniform(chain.stream))
    level = uniform(chain.stream)
    for point in range(len(law.points)):
        if level >= 0:
            component[-1] = point
        level -= math.exp(log_share(target, law, state[THETA], point))
    factorise(target, law, state[THETA], component, root)
    standardise(target, root, state)


@inlined
def _copy(chain: DenseChain, source: int) -> None:
    for row in range(POSITION + 1):
        for i in range(chain.states.shape[2]):
            chain.states[1 - source, row, i] = chain.states[source, row, i]
    for j in range(chain.components.shape[1]):
        chain.components[1 - source, j] = chain.components[source, j]


@kernel
def advance(
    target: Target, law: ConditionalNormal, moves: DenseMoves, chain: DenseChain, thin: int,
    out: Floats,
) -> None:  # fmt: skip
    """Fill `out` (draws, len(θ)), with `thin` iterations for each draw."""
    stream, state, trial = chain.stream, chain.states[0], chain.states[1]
    component, proposed = chain.components[0], chain.components[1]
    width, learned = len(target.columns), len(moves.proposals)
    before_hmc = learned + len(moves.jumps) + len(moves.rates)
    sweeps = -(-len(moves.swept) // moves.block)
    now, inverted = 0, False  # which root is the state's, and whether the basis is its inverse
    value, volume = locate(target, law, component, chain.roots[now], state)
    value += log_share(target, law, state[THETA], component[-1])
    for iteration in range(len(out) * thin):
        if len(law.points) > 1:
            redraw_labels(target, law, moves.swept, chain, chain.roots[now])
            value, volume = locate(target, law, component, chain.roots[now], state)
            value, inverted = value + log_share(target, law, state[THETA], component[-1]), False
        for move in range(before_hmc + sweeps + 1):
            _copy(chain, 0)
            scales, spare, row = trial[THETA, width:], chain.roots[1 - now], JUMPS
            keeps_position = True
            if move >= before_hmc and not inverted:
                invert(target, law, chain.roots[now])
                inverted = True
            if move < learned:
                proposal = moves.proposals[move]
                walk = uniform(stream) < proposal["walk_rate"]
                row = SCALES + 2 * move + walk
                keeps_position = proposal["row"] == POSITION or proposal["column"] >= width
                log_ratio = propose_scalar(moves.proposals, move, walk, stream, trial)
            elif learned + len(moves.jumps) <= move < before_hmc:
                row, keeps_position = move - learned - len(moves.jumps), False
                if uniform(stream) >= moves.rates[row]:
                    continue
                if row == JOINT:
                    log_ratio = _propose_joint(target, moves.joint, chain)
                else:
                    log_ratio = _propose_uncollapsed(target, law, moves.swept, row, chain)
            elif move < before_hmc:
                log_ratio = _propose_jump(target, moves, move - learned, stream, proposed, scales)
                if log_ratio == -np.inf:
                    continue
            elif move > before_hmc:
                row, inverted = SWEEP, False
                _deal(moves, stream, chain.choices)
                order = moves.swept[: moves.block]
                given = (trial[THETA], proposed, order, chain.choices, spare)
                log_ratio = sweep(target, law, *given)
            if not keeps_position:
                factorise(target, law, trial[THETA], proposed, spare)
                standardise(target, spare, trial)
            if move != before_hmc:
                new_value, new_volume = locate(target, law, proposed, spare, trial)
                log_ratio += (volume - new_volume) * keeps_position
                inverted = False
            else:
                row, new_volume, inverted = HMC, volume, not len(target.limits)
                size = len(law.basis) - len(target.limits)  # bounded ones have moves of their own
                turn = Integrator(law.centre, law.basis, moves.steps, 0, size)
                set_force(target, turn, state)
                if len(target.limits):
                    _centre_given_bounded(target, law, state)
                new_value, log_ratio = trajectory(target, component, turn, stream, chain.states)
            new_value += log_share(target, law, trial[THETA], proposed[-1])
            if decide(chain.tally, row, new_value - value + log_ratio, stream):
                _copy(chain, 1)
                value, volume = new_value, new_volume
                now = now if row == HMC else 1 - now
        for i in range(out.shape[1]):
            out[iteration // thin, i] = state[THETA, i]
