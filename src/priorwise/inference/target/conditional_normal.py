"""The conditional normal law of γ given the scales and the sites' components (Laplace's method).

    precision = X'WX + Σ_sites r_k a a' / (two scales)² + Σ_varying F'F

It is the likelihood's quadratic expansion, which is exact for normal errors, times each site's
component. It is held as a triangle `root` = [R, t] with R γ - t ~ N(0, I), by Householder
reflections, and never squared, so a prior may be a trillion times tighter than the data.
"""

from __future__ import annotations

import math
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from priorwise.inference.target.chances import pick, weigh_sides
from priorwise.inference.target.density import (
    Target,
    log_density,
    marginal_precision,
    vary,
)
from priorwise.inference.target.varying import FACTOR, HEADER, LENGTH, PREPARE, ROWS, STRETCH, split
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine, shared
from priorwise.numerics.foreign import COMBINE, PROJECT, multiply

THETA, GRADIENT, POSITION, FORCE, MOMENTUM = range(5)  # the rows of a state; ξ is its position
STATE_ROWS = 5
MEAN, VARIANCE, CHANCES = range(3)  # a row of the cavities; the chances run to its end


class ConditionalNormal(NamedTuple):
    """The likelihood's expansions, one for each of its modes, and room to work."""

    points: Floats  # θ at each expansion
    expansions: Floats  # (points, p, p + 1), triangles to be divided by sigma ** power
    latest: int  # the line at which the one in use begins: curves keep theirs under the first
    power: float
    frozen: Floats  # a θ whose scales the law takes in place of the state's, or empty
    rows: Floats  # (sites and the rows of each F, p + 1)
    root: Floats  # of the search for modes; a chain has its own
    basis: Floats  # the inverse of R; if frozen, the scales' sds follow down the diagonal
    centre: Floats  # the mean of γ; if frozen, the scales' follow
    cavities: Floats  # (sites, 2 + components): the law of z without the site, and P(k | the rest)

    def private(self) -> ConditionalNormal:
        """A copy for another thread."""
        return deepcopy(self)


def conditional_normal(
    target: Target, points: Floats, expansions: Floats, power: float
) -> ConditionalNormal:
    width, sites = len(target.columns), target.sites
    cavities = np.zeros((len(sites), CHANCES + np.max(sites["last"] - sites["first"], initial=1)))
    count = len(sites) + 1 + width * len(split(target.varying))
    rows, root = np.zeros((count, width + 1)), np.zeros((width, width + 1))
    work = rows, root, np.zeros((width, width)), np.zeros(width), cavities
    latest = width * (expansions.shape[1] > width)
    return ConditionalNormal(np.array(points), expansions, latest, power, np.zeros(0), *work)


@inlined
def fix_derived(target: Target, law: ConditionalNormal, theta: Floats, point: int) -> None:
    """The law takes a derived sigma from its point, as it must not depend on γ. It takes the
    varying parts at its own scales.
    """
    if len(target.derived):
        theta[target.sigma] = law.points[point, target.sigma]
    vary(target, FACTOR, law.frozen if len(law.frozen) else theta, law.expansions[point, 0])


@inlined
def _add_varying(target: Target, i: int, rows: Floats, active: int) -> int:
    """Row i of each part's F joins the active rows. Returns their number."""
    start, size = 0, rows.shape[1]
    while start < len(target.varying):
        own = target.varying[start:]
        if own[ROWS]:
            row, stretch = own[HEADER + i * size :], own[STRETCH]
            for c in range(size):
                rows[active, c] = stretch * row[c]
            active += 1
        start += int(own[LENGTH])
    return active


@inlined
def site_stretch(target: Target, j: int, theta: Floats) -> float:
    """1 over the scale of site j."""
    site = target.sites[j]
    log_scale = theta[site["sigma"]] + theta[site["owner"]]
    stretch = math.exp(-log_scale) if log_scale != 0 else 1.0
    if site["gain"] > 0:
        return marginal_precision(site["gain"], stretch, math.exp(-theta[target.sigma]))[0]
    return stretch


@inlined
def _is_further(target: Target, column: int) -> bool:
    """Whether it is in a further predictor, such as a hurdle's, whose errors sigma does not set."""
    runs, found = target.runs, False
    for run in range(len(runs) if len(target.offset) > 1 else 0):
        found |= runs[run, 2] > 0 and runs[run, 0] <= column < runs[run, 1]
    return found


@shared
def factorise(
    target: Target, law: ConditionalNormal, theta: Floats, component: Integers, root: Floats
) -> float:
    """Fill `root` and return log |R|. The last entry of `component` picks the expansion."""
    width, rows, turn = len(root), law.rows, target.work[1]
    fix_derived(target, law, theta, component[-1])
    theta = law.frozen if len(law.frozen) else theta
    expansion = law.expansions[component[-1]]
    moving = math.exp(-law.power * theta[target.sigma])
    held = math.exp(-law.power * law.points[component[-1], target.sigma])
    j = active = 0
    log_determinant = 0.0
    for i in range(width):
        stretch = held if _is_further(target, i) else moving
        # Sites come in the order of their first columns, and join when those are reached.
        while j < len(target.sites) and target.entries[target.sites[j]["start"]]["column"] == i:
            site, precision = target.sites[j], target.components[component[j]]["precision"]
            j += 1
            if precision > 0:
                factor = math.sqrt(precision) * site_stretch(target, j - 1, theta)
                for c in range(width):
                    rows[active, c] = 0.0
                for e in range(site["start"], site["stop"]):
                    rows[active, target.entries[e]["column"]] = factor * target.entries[e]["weight"]
                centre = target.components[component[j - 1]]["centre"]
                rows[active, width] = factor * site["location"] + math.sqrt(precision) * centre
                active += 1
        active = _add_varying(target, i, rows, active)
        # One Householder reflection folds their column i into the expansion's row i.
        given, row, column = expansion[law.latest + i, i:], root[i, i:], target.work[0]
        square = (stretch * given[0]) ** 2
        for r in range(active):
            column[r] = rows[r, i]
            square += column[r] * column[r]
        norm = math.sqrt(square)
        lead = stretch * given[0] + norm
        for c in range(len(row)):
            turn[c] = lead * stretch * given[c]
        multiply(target.gemv, COMBINE, rows[0, i:], active, len(row), width + 1, column, 1.0, turn)
        unit = 1 / (norm * lead)
        for c in range(len(row)):
            turn[c] *= unit
            row[c] = lead * turn[c] - stretch * given[c]
        for r in range(active):
            folded, weight = rows[r, i:], column[r]
            for c in range(len(row)):
                folded[c] -= weight * turn[c]
        log_determinant += math.log(norm)
    return log_determinant


@routine
def confine(mean: float, sd: float, position: float, limits: Floats) -> tuple[float, float]:
    """A smooth map from a position to the limits' inside, and its slope.

    A standard normal position gives nearly N(mean, sd²) cut at the limits, wherever the mean is.
    """
    low, high = limits[0], limits[1]
    nearest = min(max(mean, low), high)
    sd = min(sd * sd / (sd + abs(mean - nearest)), (high - low) / 2)
    value = free = nearest + sd * position
    slope = 1.0
    for side, beyond in ((1.0, low - free), (-1.0, free - high)):
        fade = math.exp(-1.5 * abs(beyond) / sd)
        value += side * (max(beyond, 0.0) + sd * math.log1p(fade) / 1.5)
        slope -= (1.0 if beyond > 0 else fade) / (1 + fade)
    return min(max(value, low), high), sd * slope


@shared
def locate(
    target: Target, law: ConditionalNormal, component: Integers, root: Floats, state: Floats
) -> tuple[float, float]:
    """Put γ at the state's position ξ = R γ - t. Returns the log density, and log |dξ/dγ|."""
    width, theta = len(root), state[THETA]
    log_determinant = factorise(target, law, theta, component, root)
    for i in range(width - 1, -1, -1):
        row, solved = root[i, i + 1 :], theta[i + 1 :]
        total = root[i, width] + state[POSITION, i]
        for c in range(width - i - 1):
            total -= row[c] * solved[c]
        theta[i] = total / root[i, i]
        bound = i - width + len(target.limits)
        if bound >= 0:
            sd, position = 1 / root[i, i], state[POSITION, i]
            theta[i], slope = confine(theta[i] - sd * position, sd, position, target.limits[bound])
            log_determinant -= math.log(slope / sd)
    return log_density(target, theta, component, state[GRADIENT]), log_determinant


@routine
def standardise(target: Target, root: Floats, state: Floats) -> None:
    """Find the position at which `locate` gives the state's γ."""
    width, theta = len(root), state[THETA]
    for i in range(width):
        position = -root[i, width]
        for c in range(i, width):
            position += root[i, c] * theta[c]
        bound = i - width + len(target.limits)
        if bound >= 0:
            sd = 1 / root[i, i]
            mean, low, high = theta[i] - sd * position, -32.0, 32.0  # of asinh(position)
            for _ in range(56):
                middle = (low + high) / 2
                position = math.sinh(middle)
                short = confine(mean, sd, position, target.limits[bound])[0] < theta[i]
                low, high = (middle, high) if short else (low, middle)
        state[POSITION, i] = position


@routine
def component_given(
    target: Target, law: ConditionalNormal, j: int, theta: Floats, component: Integers, level: float
) -> float:
    """log P(site j's component | θ). If `level` is a uniform draw, it is first drawn from that."""
    vary(target, PREPARE, theta, theta)
    site, chances = target.sites[j], law.cavities[j, CHANCES:]
    z = -site["location"]
    for e in range(site["start"], site["stop"]):
        z += target.entries[e]["weight"] * theta[target.entries[e]["column"]]
    z *= math.exp(-theta[site["sigma"]] - theta[site["owner"]])
    first, count = site["first"], site["last"] - site["first"]
    if site["compound"]:
        total = weigh_sides(target.components[first : first + count], z, 0.0, chances)
    else:
        widest, total = target.components[first + count - 1]["precision"], 0.0
        for k in range(count):
            exponent = (widest - target.components[first + k]["precision"]) * 0.5 * z * z
            chances[k] = target.components[first + k]["height"] * math.exp(max(exponent, -700.0))
            total += chances[k]
    if level >= 0:
        component[j] = first + pick(chances, count, total * level)
    return math.log(chances[component[j] - first] / total)


@inlined
def log_share(target: Target, law: ConditionalNormal, theta: Floats, point: int) -> float:
    """log P(point | θ), by Student kernels. It keeps each expansion to the region that it fits."""
    if len(law.points) == 1:
        return 0.0
    width, total, own = len(target.columns), 0.0, 0.0
    for a in range(len(law.points)):
        log_sigma = law.points[a, target.sigma]
        distance = target.columns.shape[1] * (theta[target.sigma] - log_sigma) ** 2
        for i in range(width):
            gap = 0.0
            for c in range(i, width):
                gap += law.expansions[a, i, c] * (theta[c] - law.points[a, c])
            distance += gap * gap * math.exp(-2 * law.power * log_sigma)
        nearness = 1 / (1 + distance / (width + 4))
        share = nearness * nearness**2
        total += share
        own = share if a == point else own
    return math.log(own / total)


@shared
def invert(target: Target, law: ConditionalNormal, root: Floats) -> None:
    """Fill the law's basis and centre from a root."""
    width, basis, shift = len(root), law.basis, target.work[0]
    for i in range(width - 1, -1, -1):
        row, rest = basis[i, i:], width - i - 1
        row[0] = 1 / root[i, i]
        shift[i] = root[i, width]
        if rest:
            below = (basis[i + 1, i + 1 :], rest, rest, len(basis))
            multiply(target.gemv, COMBINE, *below, root[i, i + 1 :], 0.0, row[1:])
            for c in range(rest):
                row[c + 1] *= -row[0]
    multiply(target.gemv, PROJECT, basis[0], width, width, len(basis), shift, 0.0, law.centre)
