"""The check that chains have weighed separate modes, by counting their crossings.

Two modes are told apart by the one quantity on which their Laplace approximations overlap least.
A two-state Markov chain that crosses C times has C / (4 p (1 - p)) effective draws of the share p
(Raftery and Lewis 1992). That share is the draws' or Laplace's, so a mode that was never visited
counts too. Laplace's gives way only if a chain began in the mode, left it, and long stayed away,
or if it left at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from priorwise.inference.modes.ascent import normal_at
from priorwise.inference.modes.local_modes import LocalModes
from priorwise.inference.modes.search import RELEVANT, Modes, scale_sds
from priorwise.inference.posterior import Parameters
from priorwise.inference.target.problem import Problem
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats

_MOST, _DRAWS = 24, 48  # modes, and draws of each
_APART = 2.5  # the gap between two modes, over the sum of their sds
_SLACK = 1.0  # nats by which Laplace's mass may be too high
_STARTED = 7.0  # nats below the best mode, within which a chain starts in a mode
_LONG = 4  # iterations for each draw, over which a chain must stay away
_PASSING = 0.2  # of a chain's early draws, which a mode that it has left may still have


class LocatedMode(NamedTuple):
    """A mode in a model's own terms."""

    mass: float  # in logarithms
    centre: Parameters
    draws: Parameters  # of its normal approximation
    start: Parameters  # the centre, with a draw of whatever was marginalised
    doubt: float = 0.0  # nats by which its mass may be too low


class Separation(NamedTuple):
    """A quantity weights @ (coefficients, scales) that is 0 at one mode and 1 at another."""

    name: str
    weights: Floats
    origin: float
    shares: Floats  # of the posterior near each, by Laplace's method
    started: bool  # whether a chain begins at the second
    left: bool = False  # whether one of the two was at once left by all chains

    def shortfall(self, drawn: Parameters, effective: float, thin: int) -> float:
        """The factor by which these draws are too few, for this many effective ones."""
        sides = self._sides_of(drawn)
        seen = np.array([np.mean(sides < 0), np.mean(sides > 0)])
        crossings = sum(np.count_nonzero(np.diff(chain[chain != 0])) for chain in sides)
        rate = effective / (crossings + 1)
        laplace = rate * np.fmax(seen, self.shares * np.exp(-_SLACK) * (not self.left)).min()
        return float(max(rate * seen.min(), min(laplace, _LONG / thin if self.started else np.inf)))

    def unless_left(self, early: Parameters) -> Separation:
        """Laplace's share gives way if all chains had left a mode by these early draws.

        It is then light, as they return far more slowly than they left. Any visits still count.
        """
        sides = self._sides_of(early)
        held = [np.mean(sides == side, axis=1).max() > _PASSING for side in (-1, 1)]
        return self._replace(left=self.started and bool(held[0] != held[1]))

    def _sides_of(self, drawn: Parameters) -> Floats:
        return _sides(np.concatenate(drawn[:2], axis=-1) @ self.weights - self.origin)


def survey_dense(modes: Modes, chains: int) -> tuple[list[int], list[Separation]]:
    """`survey` for a dense target, whose chains start at the search's own peaks."""
    local = [gap for each in modes.local for gap in local_separations(modes.problem, each)]
    if not modes.separate.any():
        return [0] * chains, local
    located = locate(modes)
    starts, gaps = survey(modes.problem.model, list(located.values()), chains)
    return [list(located)[start] for start in starts], gaps + local


def local_separations(problem: Problem, local: LocalModes) -> Iterator[Separation]:
    """Each on the fit of the row that moves most, and named for the largest part of that move."""
    origin, width = problem.to_model(local.origin), problem.width
    units = problem.from_model(np.eye(width), np.tile(origin.log_scales, (width, 1)))[:, :width]
    for shift in local.shifts[1:]:
        row = local.rows[np.abs(local.rows @ shift).argmax()]
        row = row / (row @ shift)
        weights, sides = units @ row[:width], _sides(local.shifts @ row)
        name = problem.model.names[np.argmax(weights * problem.to_model(shift).coefficients)]
        shares = np.array([sides < 0, sides > 0]) @ special.softmax(local.mass)
        weights = np.append(weights, 0 * origin.log_scales)
        yield Separation(name, weights, row @ local.origin, shares, False)


def locate(modes: Modes) -> dict[int, LocatedMode]:
    """The best mode, and those that are separate, by their numbers."""
    problem, peaks, found = modes.problem, modes.peaks, {}
    noise = np.random.default_rng(0).standard_normal((_DRAWS, problem.free))
    sd = scale_sds(problem, peaks)
    for m in np.union1d([0], np.flatnonzero(modes.separate))[:_MOST]:
        basis = normal_at(problem.target, modes.law, peaks.theta[m].copy(), peaks.component[m])[0]
        thetas = np.tile(peaks.theta[m], (_DRAWS, 1))
        thetas[:, : problem.width] += noise[:, : problem.width] @ basis.T
        thetas[:, problem.width : problem.free] += noise[:, problem.width :] * sd[m]
        centre, drawn = problem.to_model(peaks.theta[m]), problem.to_model(problem.derive(thetas))
        found[int(m)] = LocatedMode(modes.top + modes.mass[m], centre, drawn, centre)
    return found


def survey(
    model: Model, modes: list[LocatedMode], chains: int
) -> tuple[list[int], list[Separation]]:
    """A mode for each chain to start in, and a separation for each that lies apart from the rest.

    The first mode is the heaviest. The starts are apart, so that moves that fail show in the check.
    """
    if len(modes) == 1:
        return [0] * chains, []
    beliefs = {site.key: site.weights for site in model.sites if not site.default}
    names = [*model.names, *(scale.name for scale in model.hyperparameters), *beliefs]
    size = len(names) - len(beliefs)
    keys = np.reshape([*beliefs.values()], (-1, len(model.names)))
    keys = np.pad(keys, [(0, 0), (0, len(model.hyperparameters))])

    def quantities(drawn: Parameters) -> Floats:
        values = np.concatenate(drawn[:2], axis=-1)
        return np.concatenate([values, values @ keys.T], axis=-1)

    centre = np.array([quantities(mode.centre) for mode in modes])
    sd = np.array([quantities(mode.draws).std(axis=0) for mode in modes])
    sd[sd <= 1e-15 * np.abs(centre)] = np.inf  # what the approximation holds fixed tells nothing
    mass = np.array([mode.mass for mode in modes]) - modes[0].mass
    heads, found, starts = [0], [], [0]
    for m in np.flatnonzero(mass + [mode.doubt for mode in modes] > -RELEVANT)[1:]:
        ratio = np.abs(centre[m] - centre[heads]) / (sd[m] + sd[heads])
        nearest = int(ratio.max(axis=1).argmin())
        if ratio[nearest, at := int(ratio[nearest].argmax())] > _APART:
            start = centre[heads[nearest], at]
            gap = centre[m, at] - start
            sides = _sides((centre[:, at] - start) / gap)
            shares = np.array([sides < 0, sides > 0]) @ np.exp(mass) / np.exp(mass).sum()
            weights = np.eye(1, size, at)[0] if at < size else keys[at - size]
            started = len(starts) < chains and mass[m] + modes[m].doubt > -_STARTED
            found.append(Separation(names[at], weights / gap, start / gap, shares, started))
            heads, starts = [*heads, int(m)], starts + [int(m)] * int(started)
    return (starts * chains)[:chains], found


def _sides(values: Floats) -> Floats:
    """-1 near the first mode and 1 near the second. Between them a draw is on neither side."""
    return (values > 0.75).astype(float) - (values < 0.25)
