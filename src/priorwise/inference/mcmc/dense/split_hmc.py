"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal 2014).

With θ = centre + basis @ ξ, the target is N(ξ; 0, I) times a remainder, and the mass matrix is
(basis basis')⁻¹. A step is half a kick by the remainder's gradient, an exact rotation of position
and momentum, and half a kick. A quarter turn would give independent draws of a normal target; a
little more makes them alternate about the mean.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from priorwise.inference.target.conditional_normal import FORCE, GRADIENT, MOMENTUM, POSITION, THETA
from priorwise.inference.target.density import Target, log_density
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import routine, shared
from priorwise.numerics.foreign import COMBINE, PROJECT, multiply
from priorwise.numerics.streams import Stream, fill_normal, uniform

_LEAST_ANGLE, _ANGLE_RANGE = 1.85, 0.3
_CAREFUL_SHARE = 0.025  # of trajectories take short steps, which reach and leave tails and walls


class Integrator(NamedTuple):
    """The normal law about which a trajectory turns, and its number of steps."""

    centre: Floats
    basis: Floats
    steps: int
    first: int  # the entries of θ that move, from this one
    size: int


@routine
def set_force(target: Target, integrator: Integrator, state: Floats) -> None:
    """The remainder's gradient by ξ, from the target's by θ."""
    _, basis, _, first, size = integrator
    force, position, gradient = (
        state[FORCE, first:],
        state[POSITION, first:],
        state[GRADIENT, first:],
    )
    for i in range(size):
        force[i] = position[i]
    multiply(target.gemv, COMBINE, basis[0], size, size, len(basis), gradient, 1.0, force)


@shared
def trajectory(
    target: Target, component: Integers, integrator: Integrator, stream: Stream, states: Floats
) -> tuple[float, float]:
    """Propose the second state. Returns its log density, and the kinetic energy that was lost."""
    (centre, basis, steps, first, size), state, trial = integrator, states[0], states[1]
    theta, position, force, momentum = trial[THETA], trial[POSITION], trial[FORCE], trial[MOMENTUM]
    if uniform(stream) < _CAREFUL_SHARE:
        steps = 3 * steps + 3
    angle = (_LEAST_ANGLE + _ANGLE_RANGE * uniform(stream)) / steps
    cosine, sine, kick = math.cos(angle), math.sin(angle), angle / 2
    fill_normal(stream, momentum, size)
    for i in range(len(theta)):
        theta[i], position[i], force[i] = state[THETA, i], state[POSITION, i], state[FORCE, i]
    theta, position, force = theta[first:], position[first:], force[first:]
    value = lost = 0.0
    for i in range(size):
        lost += 0.5 * momentum[i] * momentum[i]
    for _ in range(steps):
        for i in range(size):
            x, v = position[i], momentum[i] + kick * force[i]
            position[i], momentum[i] = cosine * x + sine * v, cosine * v - sine * x
            theta[i] = centre[i]
        multiply(target.gemv, PROJECT, basis[0], size, size, len(basis), position, 1.0, theta)
        value = log_density(target, trial[THETA], component, trial[GRADIENT])
        set_force(target, integrator, trial)
        kick = angle
    for i in range(size):
        v = momentum[i] + 0.5 * angle * force[i]
        lost -= 0.5 * v * v
    return value, lost


def adapt_steps(steps: int, accepted: float) -> int:
    """More steps if too few trajectories were accepted. The error falls with the step's square."""
    wanted = 0.24 if steps < 3 else 0.2  # rejected
    if 1 - accepted > wanted:
        return min(math.ceil(steps * math.sqrt((1 - accepted) / wanted)), 128)
    return max(min(steps, math.ceil(steps * (1.1 - accepted) / (0.1 + wanted))), (steps + 1) // 2)
