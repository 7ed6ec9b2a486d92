"""The search for the posterior's modes, by multistart ascent, with Laplace's mass for each.

    log mass = score - Σ_sites log P(k | its side) - ½ Σ_scales log curvature

A mode is a pattern of the beliefs' sides, with its scales and its expansion point. A side is kept
or dropped, or one of a mixture's peaks. The starts cross the likelihood's modes with each scale
small and large, and with those patterns.
Single sites change freely in a sweep. A mode that sweeps would reach too seldom, because several
sites or a scale must change with it, is `barred`, and needs a jump (Tjelmeland and Hegstad 2001).
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference import thresholds
from priorwise.inference.modes import ascent, ridges
from priorwise.inference.modes.ascent import CONTESTED, Peaks, climb, inflated
from priorwise.inference.modes.likelihood_modes import likelihood_modes
from priorwise.inference.modes.local_modes import LocalModes
from priorwise.inference.modes.newton import joint_basis
from priorwise.inference.target.chances import FREE, KEEP
from priorwise.inference.target.conditional_normal import CHANCES, ConditionalNormal
from priorwise.inference.target.problem import Problem
from priorwise.model.existence import is_unlimited
from priorwise.numerics.arrays import Booleans, Floats, Integers

RELEVANT = 13.0  # nats below the best mode, within which a mode is sampled
PROMISING = 30.0  # and within which the search goes on from it
_BARRIER = 2.0  # nats by which sweeps may propose a pattern too seldom
_DIP = 2.0  # nats that a normal falls in two sds. A ridge that dips less is part of one mode
_MOST_RESTARTS = 48
_MOST_VARIED = 4  # scales that are made large one at a time, besides all at once
_WORK = 6e5  # p³ for each of the sites that are tried though the data do not contest them
_FINEST = 1e14  # of a belief's scales, that its quantity may measure: rounding is then 2% of one
_REACH = 1e17  # of its scales, that its centre or the data's error may measure: tails end at 1e19
_REACH_AT_ZERO = 1e32  # a normal at 0 has no rounding, and by then is a constraint
_TINY = 1e-300


class Modes(NamedTuple):
    """The patterns that hold the posterior's mass, heaviest first."""

    problem: Problem
    law: ConditionalNormal
    peaks: Peaks
    top: float  # the first one's log mass
    mass: Floats  # in logarithms, less that
    side: Integers  # (modes, sites)
    chances: Floats  # (modes, sites, components): P(k | the rest); a held site stays on its side
    neighbour: Integers  # the nearest heavier mode
    barred: Booleans  # whether it needs a jump to get there
    local: tuple[LocalModes, ...] = ()  # sets of rows whose modes multiply all of these

    @property
    def separate(self) -> Booleans:
        """The modes whose crossings are counted: the barred, and a mixture's other peaks."""
        moved = self.side != self.side[self.neighbour]
        return self.barred | moved[:, self.problem.compound].any(axis=1)


def find_modes(
    problem: Problem, generator: np.random.Generator, thorough: bool = True, depth: float = RELEVANT
) -> Modes:
    """Those within `depth` nats of the best. Unless `thorough`, scales start at their guess."""
    _refuse_out_of_reach(problem)
    law, local = likelihood_modes(problem, generator)
    search = _Search(problem, law)
    modes = search.arrange(search.from_extremes(thorough))
    expanded: set[bytes] = set()
    while thorough and len(search.order) and len(expanded) < _MOST_RESTARTS:
        joined = np.union1d(np.flatnonzero(modes.barred), modes.neighbour[modes.barred])
        rough = np.round(modes.peaks.theta[:, problem.width : problem.free])
        labels = [row.tobytes() for row in np.hstack([search.patterns(modes.peaks), rough])]
        if not (fresh := [m for m in np.union1d([0], joined) if labels[m] not in expanded][:8]):
            break
        expanded.update(labels[m] for m in fresh)
        found = search.from_modes(modes, np.array(fresh), first=len(expanded) == len(fresh))
        modes = search.arrange([modes.peaks, *found]) if found else modes
    count = int(np.sum(modes.mass > -depth))
    head = (problem, modes.law, modes.peaks.take(np.arange(count)), modes.top)
    return Modes._make([*head, *(field[:count] for field in modes[4:-1]), tuple(local)])


def scale_sds(problem: Problem, peaks: Peaks) -> Floats:
    """Of the learned scales. A change of many components can make up for one of their scale."""
    shrunk = np.zeros(len(problem.guess))
    shrunk[problem.target.sites["owner"][problem.heavy & (problem.source < 0)]] = 0.8
    return np.fmax(peaks.scale_sd(), shrunk[problem.width : problem.free])


def scale_basis(modes: Modes) -> Floats:
    """An upper triangular root of the learned scales' covariance, at the best mode."""
    problem, peaks = modes.problem, modes.peaks
    basis, first = np.diag(peaks.scale_sd()[0]), problem.target.joint.start - problem.width
    if first < len(basis):
        target = problem.augmented(problem.heavy)
        basis[first:, first:] = joint_basis(target, peaks.theta[0], peaks.component[0])
    return basis


class _Search:
    """Climbs from chosen starts: first with some sites held, then with all of them free."""

    def __init__(self, problem: Problem, law: ConditionalNormal) -> None:
        self.problem, self.law, self.ridge = problem, law, ridges.ridge_width(problem.model)
        self.target, self.order = problem.augmented(problem.heavy), np.flatnonzero(problem.heavy)
        sites, count = self.target.sites, law.cavities.shape[1] - CHANCES
        sides = problem.side_of(np.minimum(sites["first"] + np.c_[:count], sites["last"] - 1)).T
        self.on_side = np.eye(problem.sides.max(initial=1))[sides]  # (sites, components, sides)
        owners, sigma = problem.owners, self.target.sigma
        self.varied = [[sigma]] * (problem.model.family.location_scale and sigma < problem.free)
        self.varied += [[place] for place in owners[:_MOST_VARIED]] + [owners] * (len(owners) > 1)

    def from_extremes(self, thorough: bool) -> list[Peaks]:
        """At each point: all beliefs dropped and all kept, with each scale large and small."""
        problem, theta = self.problem, self.law.points
        point, core = np.arange(len(theta)), np.zeros((len(theta), len(problem.source)), np.int64)
        dropped, kept = self._components(core + problem.sides, point), self._components(core, point)
        # Scales first fit the data alone: a wide spread could hide a conflict, and so stay wide.
        alone = ascent.climb_scales(self.target, self.law, theta, dropped).theta
        _refuse_too_tight(problem, alone[0])
        starts = [(alone, dropped), (theta, kept)]
        if problem.compound.any():
            starts.append((theta, self._components(self._nearest_sides(theta), point)))
        unshrunk = np.column_stack([np.tile(problem.widest[:-1], (len(theta), 1)), point])
        starts += [(alone, unshrunk)] * bool(np.any(unshrunk != dropped))
        for places in self.varied if thorough else ():
            starts.append((inflated(problem, self.law, theta, kept, places), kept))
            if places != [self.target.sigma]:
                starts.append((inflated(problem, self.law, theta, unshrunk, places), unshrunk))
                starts.append((alone - 4 * np.isin(np.arange(theta.shape[1]), places), dropped))
        for extreme in problem.extremes if thorough else ():
            moved = theta + extreme - problem.guess
            starts.append((moved, dropped))
            if problem.beliefs.any():
                sigma = [self.target.sigma] * ([self.target.sigma] in self.varied)
                starts.append((inflated(problem, self.law, moved, kept, sigma), kept))
        theta, component = (np.vstack(part) for part in zip(*starts, strict=True))
        return self._climb(theta, component, np.ones((len(theta), len(problem.source)), bool))

    def from_modes(self, modes: Modes, rows: Integers, first: bool) -> list[Peaks]:
        """Take each suspect to its other sides in these modes. At first, also keep or drop it."""
        problem, suspects = self.problem, self._suspects(modes)
        if not len(suspects):
            return []
        turns = (problem.sides - 1 + problem.compound)[suspects]
        suspects = np.repeat(suspects, turns)
        turn = np.concatenate([*map(np.arange, turns)])[:, None]
        alone = np.arange(len(self.target.sites)) == suspects[:, None]
        start = modes.peaks.take(np.repeat(rows, len(suspects)))
        held = np.tile(alone, (len(rows), 1))
        theta, component = start.theta, start.component
        sides = np.repeat(modes.side[rows], len(suspects), 0) + np.tile(turn + 1, (len(rows), 1))
        flipped = self._components(sides % problem.sides, component[:, -1])
        component[:, :-1][held] = flipped[:, :-1][held]
        starts = [(theta, component, held)]
        if first:
            best, point = theta[: len(alone)], component[: len(alone), -1]
            lone = self._components(np.where(alone, turn, problem.sides), point)
            rest = self._components(alone * problem.sides, point)
            large = [inflated(self.problem, self.law, best, lone, each) for each in self.varied]
            large += [best + each - self.problem.guess for each in self.problem.widened]
            starts += [(best, rest, alone), *((each, lone, alone) for each in large or [best])]
        return self._climb(*(np.vstack(part) for part in zip(*starts, strict=True)))

    def patterns(self, peaks: Peaks) -> Integers:
        """Each peak's beliefs' sides, and its point."""
        side = self.problem.side_of(peaks.component[:, :-1])
        return np.column_stack([side[:, self.problem.beliefs], peaks.component[:, -1]])

    def arrange(self, found: list[Peaks]) -> Modes:
        """Weigh and order the distinct peaks, and see which of them sweeps cannot join."""
        problem = self.problem
        peaks = self._distinct(Peaks(*(np.concatenate(f) for f in zip(*found, strict=True))))
        mass, side, chances, odds = self._weigh(peaks)
        order = np.argsort(-mass)[: np.sum(mass >= mass.max() - PROMISING)][:500]
        top, peaks, side, odds = float(mass.max()), peaks.take(order), side[order], odds[order]
        mass, point = mass[order] - top, peaks.component[:, -1]
        scales = peaks.theta[:, problem.width : problem.free]
        distance = 1.5 * (point[:, None] != point)
        for each in range(odds.shape[2]):
            there = (side == each).astype(float)
            distance += there @ (1 - there).T
        distance += np.abs(scales[:, None, :_MOST_VARIED] - scales[:, :_MOST_VARIED]).sum(axis=2)
        distance += 1e9 * ~np.tri(len(order), k=-1, dtype=bool)
        neighbour = np.argmin(distance, axis=1) * (np.arange(len(order)) > 0)

        differs, gain = side != side[neighbour], mass - mass[neighbour]
        mode, site = np.arange(len(order))[:, None], np.arange(side.shape[1])
        forth = np.sum(odds[neighbour[:, None], site, side] * differs, axis=1)
        back = np.sum(odds[mode, site, side[neighbour]] * differs, axis=1)
        barred = ~differs.any(axis=1) | (np.fmax(gain - forth, -gain - back) > _BARRIER)
        steps = (scales - scales[neighbour]) / scale_sds(problem, peaks)
        barred |= np.sum(steps**2, axis=1) > 6
        barred = (barred | (point != point[neighbour])) & (np.arange(len(order)) > 0)
        return Modes(problem, self.law, peaks, top, mass, side, chances[order], neighbour, barred)

    def _weigh(self, peaks: Peaks) -> tuple[Floats, Integers, Floats, Floats]:
        """The log masses; each site's side, its components' chances, and its odds for each side."""
        problem, sites, component = self.problem, self.target.sites, peaks.component[:, :-1]
        side, chances = problem.side_of(component), peaks.cavities[..., CHANCES:].copy()
        chances[:, ~problem.heavy, 0] = 1
        shares = (chances[:, :, None] @ self.on_side)[:, :, 0] + _TINY
        mode, site = np.arange(len(side))[:, None], np.arange(len(sites))
        stay, total = shares[mode, site, side], shares.sum(axis=2)
        own = chances[mode, site, component - sites["first"]] / stay
        free = (2 * stay > total) & ~problem.compound
        chances *= np.fmax(self.on_side[site, :, side], free[..., None])
        chances /= chances.sum(axis=2, keepdims=True) + _TINY
        mass = peaks.score - np.log(np.fmax(own, 0.01)).sum(axis=1)
        mass += np.log(scale_sds(problem, peaks)).sum(axis=1)
        mass = np.nan_to_num(mass, nan=-1e300, neginf=-1e300)
        # A third side that the expansion overrates takes the proposals that these two should get.
        due = total * np.exp(mass - mass.max())[:, None] / problem.sides * (problem.sides > 2)
        return mass, side, chances, np.log(shares) - np.log(np.fmax(stay, due))[..., None]

    def _distinct(self, peaks: Peaks) -> Peaks:
        """The highest of each set of peaks that share a pattern and overlap."""
        left, patterns = np.argsort(-peaks.score), self.patterns(peaks)
        found: list[int] = []
        theta = peaks.theta[:, : self.problem.free]
        sd = peaks.sd + (np.inf if self.problem.curved else 0)  # γ follows a curve along its ridge
        reach = 1.5 * np.hstack([sd, scale_sds(self.problem, peaks)])
        while len(left):
            heads: dict[bytes, int] = {}
            head = [heads.setdefault(patterns[m].tobytes(), m) for m in left]
            apart = np.any(np.abs(theta[left] - theta[head]) > reach[left] + reach[head], 1)
            if apart.any() and self.target.scales["joint"].any():
                ends = peaks.take(left[apart]), peaks.take(np.array(head)[apart])
                apart[apart] = ~self._on_one_ridge(*ends)
            left = left[apart]
            found += heads.values()
        return peaks.take(np.array(found))

    def _on_one_ridge(self, lower: Peaks, higher: Peaks) -> Booleans:
        """Whether the score never dips far on the way from each peak to the higher one.

        A covariance's sds are taken given γ. Where it trades off against γ they are too small, and
        climbs stop far apart on the ridge of one mode. A peak on a plateau stays a mode of its own.
        """
        joined = lower.curvature.min(axis=1) > thresholds.FUNNEL
        for share in (0.5, 0.25, 0.75):
            if joined.any():
                theta = share * higher.theta[joined] + (1 - share) * lower.theta[joined]
                given = self.target, self.law, theta, higher.component[joined]
                joined[joined] = ascent.climb_scales(*given, 0).score > lower.score[joined] - _DIP
        return joined

    def _suspects(self, modes: Modes) -> Integers:
        """The beliefs worth flipping: all in a small model, and the contested ones in a large."""
        beliefs = np.flatnonzero(self.problem.beliefs)
        tension = modes.peaks.tension()[:, beliefs].max(axis=0)
        tension[self.problem.compound[beliefs]] += CONTESTED  # its centre may be none of its parts'
        cube = self.problem.width**3 + 5 * self.problem.cost + self.problem.factor_cost
        contested = min(int(np.sum(tension > CONTESTED)), 8 + int(1e9 / cube))
        count = max(int(_WORK / 10 / cube), contested)
        return beliefs[np.argsort(-tension)[:count]]

    def _components(self, side: Integers, point: Integers) -> Integers:
        """Beliefs are at the heads of these sides, and blocks' rows at their likeliest."""
        problem, heads = self.problem, self.problem.heads(side)
        return np.column_stack([np.where(problem.source < 0, problem.likeliest, heads), point])

    def _nearest_sides(self, theta: Floats) -> Integers:
        """Each belief's likeliest side at each θ."""
        problem, sites = self.problem, self.target.sites
        z = theta[:, : problem.width] @ problem.site_weights.T - sites["location"]
        z *= np.exp(-theta[:, sites["sigma"]])
        side = np.zeros(z.shape, np.int64)
        for j in np.flatnonzero(problem.beliefs):
            own = self.target.components[sites[j]["first"] : sites[j]["last"]]
            levels = (
                own["log_height"] - 0.5 * own["precision"] * (z[:, j, None] - own["centre"]) ** 2
            )
            side[:, j] = own["side"][levels.argmax(axis=1)]
        return side

    def _climb(self, theta: Floats, component: Integers, held: Booleans) -> list[Peaks]:
        target, law, order = self.target, self.law, self.order
        side = KEEP - self.problem.side_of(component[:, :-1])
        choices = np.where(held & (self.problem.source >= 0), side, FREE)[:, order]
        if np.isfinite(self.ridge):
            theta = ridges.approach(self.problem, law, theta, component, self.ridge)
        first = self._distinct(climb(target, law, theta, component, order, choices))
        free = np.full((len(first.score), len(order)), FREE)
        return [first, climb(target, law, first.theta, first.component, order, free)]


def _refuse_too_tight(problem: Problem, theta: Floats) -> None:
    """Beliefs that are lost in the rounding of their quantities, as the data alone put them."""
    size = np.abs(problem.site_weights) @ np.abs(theta[: problem.width])
    location = np.abs(problem.target.sites["location"])
    size += np.minimum(location, 1e3 * size)  # a far belief is only dropped
    # Along collinear columns the data say nothing, and only rounding has put a quantity far out.
    for at in np.flatnonzero(size * np.exp(-theta[problem.target.sites["sigma"]]) > _FINEST):
        if (number := problem.source[at]) >= 0:
            weights = problem.model.sites[number].weights
            size[at] *= not is_unlimited(replace(problem.model, sites=()), weights)
    _refuse_beyond(problem, theta, size, _FINEST)


def _refuse_out_of_reach(problem: Problem) -> None:
    """Beliefs whose tails end short of the data, so that no search can leave their centres."""
    weights, target = problem.site_weights, problem.target
    marginal = np.vstack([weights[target.sites["gain"] > 0], problem.rough_rows[:-1].T])
    length = np.sqrt(np.vecdot(target.columns, target.columns) + np.sum(marginal**2, axis=0))
    sigma = np.exp(problem.power * problem.guess[target.sigma])
    errors = np.divide(sigma, length, out=0 * length, where=length > 0)  # roughly
    at_zero = (target.sites["location"] == 0) & (np.count_nonzero(weights, axis=1) == 1)
    reach = np.where(at_zero & ~problem.heavy, _REACH_AT_ZERO, _REACH)
    distance = np.abs(weights) @ errors + np.abs(target.sites["location"])
    _refuse_beyond(problem, problem.guess, distance, reach)


def _refuse_beyond(problem: Problem, theta: Floats, size: Floats, limit: Floats | float) -> None:
    sites = problem.target.sites
    size = size * np.exp(-theta[sites["sigma"]]) * (problem.source >= 0)
    finer = (
        np.where(problem.compound, problem.target.components["precision"][sites["first"]], 1) ** 0.5
    )
    size *= finer  # for a mixture's narrowest part
    if (size := np.where(size > limit, size, 0)).any():
        site = problem.model.sites[problem.source[size.argmax()]]
        scale = site.belief.scale / finer[size.argmax()]
        raise PriorwiseError(
            f"The belief on {site.key} is too tight to compute with: its scale of "
            f"{scale:.3g} is lost in the rounding of that quantity. Use at least "
            f"{1e3 * scale * size.max() / _FINEST:.0e}, or fix the value with an "
            "offset."
        )
