"""Mode jumps (Tjelmeland and Hegstad 2001) for sets of rows whose modes multiply.

Each set's modes divide θ into cells, by the nearest. A jump shifts θ by the gap between two of
them, and is accepted on the true density if it lands in the other's cell. The likelihood's
expansions are then shifted into the chain's cells. So they depend on θ, and the collapsed moves
that use them stay exact because they are confined to those cells.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from priorwise.inference.mcmc.dense.collapsed_moves import DenseChain, advance, redraw_labels
from priorwise.inference.mcmc.dense.multimodal_chains import MultimodalChains
from priorwise.inference.modes.search import Modes
from priorwise.inference.target.chances import pick
from priorwise.inference.target.conditional_normal import GRADIENT, THETA, ConditionalNormal
from priorwise.inference.target.density import Target, log_density
from priorwise.inference.target.varying import DENSITY, HEADER, VALUE, Places, Varying, memory_of
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.streams import acceptance, uniform

_COUNT, _SIZE, _FACES = range(HEADER, HEADER + 3)  # in the cells' memory
_OVERHEAD = 1e4  # nanoseconds in Python for one iteration


class _Sets(NamedTuple):
    """The modes of all the sets, a row each."""

    edges: Integers  # where each set's begin
    shifts: Floats
    chances: Floats  # of being proposed
    discriminants: Floats
    faces: Floats  # of the chain's cells, within which their product with (θ, 1) is not negative
    cells: Integers  # (points, sets): the modes at which the expansions stand


def _callback(
    job: int, memory: Any, integers: Any, theta: Any, gradient: Any, sites: Any, entries: Any
) -> None:
    if job == DENSITY:
        size, memory[VALUE] = integers[_SIZE], 0.0
        for face in range(integers[_COUNT]):
            start = _FACES + face * (size + 1)
            level = memory[start + size]
            for i in range(size):
                level += memory[start + i] * theta[i]
            if level < 0:
                memory[VALUE] = -math.inf


class _Cells(Varying):
    """Gives no density to any θ beyond these faces."""

    callback = staticmethod(_callback)
    adds_rows = False

    def __init__(self, faces: Floats) -> None:
        self.faces = faces

    def memory(self, places: Places, start: int) -> Floats:
        sizes = np.array([len(self.faces), self.faces.shape[1] - 1], np.int64)
        return np.append(sizes.view(float), self.faces)


@routine
def _nearest(sets: _Sets, s: int, theta: Floats) -> int:
    best, highest = sets.edges[s], -math.inf
    for mode in range(sets.edges[s], sets.edges[s + 1]):
        level = sets.discriminants[mode, len(theta)]
        for i in range(len(theta)):
            level += sets.discriminants[mode, i] * theta[i]
        if level > highest:
            best, highest = mode, level
    return best


@routine
def _try_jumps(plain: Target, sets: _Sets, chain: DenseChain) -> None:
    """One for each set, with the sites' components integrated out."""
    theta, trial, gradient = (
        chain.states[0, THETA],
        chain.states[1, THETA],
        chain.states[1, GRADIENT],
    )
    value = log_density(plain, theta, chain.components[0], gradient)
    for s in range(len(sets.edges) - 1):
        first, old = sets.edges[s], _nearest(sets, s, theta)
        new = first + pick(sets.chances[first:], sets.edges[s + 1] - first, uniform(chain.stream))
        for i in range(len(theta)):
            trial[i] = theta[i] + (sets.shifts[new, i] - sets.shifts[old, i])
        if new != old and _nearest(sets, s, trial) == new:
            proposed = log_density(plain, trial, chain.components[0], gradient)
            odds = math.log(sets.chances[old] / sets.chances[new])
            if uniform(chain.stream) < acceptance(proposed - value + odds):
                value = proposed
                for i in range(len(theta)):
                    theta[i] = trial[i]


@routine
def _enter_cells(law: ConditionalNormal, sets: _Sets, theta: Floats, lifts: Floats) -> None:
    width = len(law.root)
    for s in range(len(sets.edges) - 1):
        new = _nearest(sets, s, theta)
        for mode in range(sets.edges[s], sets.edges[s + 1]):
            for i in range(len(theta) + 1):
                sets.faces[mode, i] = sets.discriminants[new, i] - sets.discriminants[mode, i]
        for a in range(len(law.points)):
            old, sets.cells[a, s] = sets.cells[a, s], new
            for c in range(width if new != old else 0):
                gap = sets.shifts[new, c] - sets.shifts[old, c]
                law.points[a, c] += gap
                for i in range(c + 1):
                    lifts[a, i, width] += law.expansions[a, i, c] * gap


@kernel
def _jump(
    plain: Target, target: Target, law: ConditionalNormal, sets: _Sets, swept: Integers,
    chain: DenseChain, lifts: Floats,
) -> None:  # fmt: skip
    _try_jumps(plain, sets, chain)
    _enter_cells(law, sets, chain.states[0, THETA], lifts)
    redraw_labels(target, law, swept, chain, chain.roots[0])


class LocalJumpChains(MultimodalChains):
    """Each iteration begins with a jump for each of the modes' `local` sets."""

    method = "local mode jumps, collapsed moves and split Hamiltonian Monte Carlo"

    def __init__(self, modes: Modes, *given: Any) -> None:
        super().__init__(modes, *given)
        problem, law, target, local = self.problem, self.law, self.target, modes.local
        self.law = law._replace(points=law.points.copy(), expansions=law.expansions.copy())
        edges = np.cumsum([0, *(len(each.mass) for each in local)])
        table = np.vstack([each.discriminants for each in local])
        own = memory_of([_Cells(0 * table)], problem.places)
        self.target = target._replace(varying=np.append(own, target.varying))
        self.sets = _Sets(
            edges,
            np.vstack([each.shifts for each in local]),
            np.concatenate([special.softmax(each.mass / 2) for each in local]),
            table,
            self.target.varying[_FACES : len(own)].reshape(table.shape),
            np.column_stack([each.nearest(law.points) for each in local]) + edges[:-1],
        )
        self._jump, self._advance = specialised(_jump), specialised(advance)

    @property
    def cost(self) -> float:
        tries = len(self.sets.edges) - np.sum(self.sets.chances**2)
        return float(super().cost + _OVERHEAD + (tries + 2) * self.problem.cost)

    def jump(self, chain: DenseChain, lifts: Floats) -> None:
        """The last column of `lifts` is that of the expansions, or else is added to it."""
        given = self.law, self.sets, self.moves.swept
        self._jump(self.problem.target, self.target, *given, chain, lifts)

    def advance(self, out: Floats, thin: int) -> None:
        for chain, into in zip(self.chains, out, strict=True):
            for draw in np.repeat(np.arange(len(into)), thin).tolist():
                self.jump(chain, self.law.expansions)
                self._advance(self.target, self.law, self.moves, chain, 1, into[draw : draw + 1])

    def adapt(self, history: list[Floats]) -> bool:
        """The expansions stay, since the draws' mean lies between the modes."""
        return self.adapt_moves(history)


def collapsed_chains(modes: Modes) -> type[MultimodalChains]:
    """The kind that these modes need. Beside curves, any `local` ones are left to the check."""
    return LocalJumpChains if modes.local and not modes.problem.curved else MultimodalChains
