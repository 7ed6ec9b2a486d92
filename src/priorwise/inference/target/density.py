"""The log posterior and its gradient, compiled once for every model.

    log p(θ) = Σ frequency × kernel(eta) + Σ_sites log g(z) + Σ_scales table(s)

θ = (γ, s). γ is the coefficients of centred columns, bounded ones last. s is the hyperparameters,
unconstrained: the learned ones, the others, and a zero for "no scale". Every prior on coefficients
is a list of sites, as in expectation propagation (Minka 2001), with z = (a'γ - location) / (two
scales). An augmented site has a mixture component k: its table is of log w, and it adds
log h_k - r_k (z - c_k)²/2. A marginal row is a normal site of variance sigma² + gain × (two
scales)². Any `varying` parts add their own terms.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwise.inference import thresholds
from priorwise.inference.target.parts import look_up_site
from priorwise.inference.target.varying import ADDRESS, DENSITY, LENGTH, PREPARE, VALUE, either
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, kernel, routine, shared
from priorwise.numerics.foreign import COMBINE, PROJECT, call, multiply
from priorwise.numerics.rows import Likelihood, log_rows
from priorwise.numerics.slices import shares
from priorwise.numerics.tables import look_up
from priorwise.numerics.threads import cores, on_cores

Records = NDArray[Any]

SITE = np.dtype(
    [
        ("start", np.uint32),  # its entries; an unsigned index needs no test for wrap-around
        ("stop", np.uint32),
        ("location", float),
        ("sigma", np.uint32),  # where in θ its two scales are
        ("owner", np.uint32),
        ("gain", float),  # if positive, the site is a marginal row, with `count` rows' normaliser
        ("count", float),
        ("table", np.int64),
        ("augmented", np.int64),
        ("compound", np.int64),  # 1 if its shape has parts: see `parts` and `sides`
        ("first", np.int64),  # its components run from first to last, side by side
        ("last", np.int64),
        ("feasible", float),  # the share of its core that bounds leave
    ]
)
ENTRY = np.dtype([("column", np.uint32), ("weight", float)])
COMPONENT = np.dtype(
    [
        ("precision", float),
        ("centre", float),  # 0 unless its site is compound
        ("height", float),
        ("log_height", float),
        ("side", np.int64),  # 0 in the core, which keeps a belief, and 1 in the tails
    ]
)
SCALE = np.dtype(
    [
        ("table", np.int64),
        ("centre", float),
        ("floor", float),
        ("place", np.uint32),  # in θ, where the table is read: its own, unless it is sheared
        ("joint", np.uint32),  # see `Varying`; these come last
    ]
)

LEVEL, COUNT, SQUARES = -3, -2, -1  # the last entries of Target.derived
CHUNK = 512  # rows at a time, so that their columns stay in the cache for the gradient
_WRITTEN = ("sites", "entries", "varying", "work")


class Target(NamedTuple):
    """A model as compiled code sees it."""

    gemv: int
    likelihood: Likelihood
    sigma: int  # where in θ the family's scale is
    derived: Floats  # empty, or that scale's weights on γ; then its LEVEL, and see `_of_derived`
    columns: Floats  # (coefficients, rows)
    runs: Integers  # the first and the end of each run of columns, and their predictor
    ancillary: Integers  # where in θ the family's own coefficients are
    offset: Floats  # (predictors, rows)
    sites: Records
    entries: Records
    components: Records
    scales: Records  # the learned ones
    limits: Floats  # (bounded, 2), for the last coefficients
    tables: Floats
    varying: Floats  # the memory of such parts, if any
    work: Floats  # (5, at least CHUNK × predictors and len(θ) and the sites)

    @property
    def joint(self) -> slice:
        """Where in θ the hyperparameters are that move together."""
        free = len(self.columns) + len(self.scales)
        return slice(free - int(self.scales["joint"].sum()), free)

    @property
    def row_cost(self) -> float:
        """Roughly the nanoseconds that the rows add to one gradient."""
        return (0.25 * (len(self.columns) - len(self.ancillary)) + 5) * self.columns.shape[1]

    def private(self) -> Target:
        """With its own copy of all that kernels write to, for another thread. Not for curves."""
        written = {name: getattr(self, name).copy() for name in _WRITTEN}
        likelihood = self.likelihood._replace(options=self.likelihood.options.copy())
        return self._replace(likelihood=likelihood, **written)

    def likelihood_alone(self) -> Target:
        own = self._replace(varying=either(self.varying, prior=False))
        return own._replace(sites=self.sites[:0], scales=self.scales[:0], derived=self.derived[:0])

    def priors_alone(self) -> Target:
        own = self._replace(varying=either(self.varying, prior=True))
        return own._replace(columns=np.zeros((len(self.columns), 0)))


@inlined
def vary(target: Target, job: int, theta: Floats, gradient: Floats) -> float:
    """Give a job to each varying part. Returns the sum of their values."""
    start, total = 0, 0.0
    while start < len(target.varying):
        own = target.varying[start:]
        call(int(own[ADDRESS]), (job, own, own, theta, gradient, target.sites, target.entries))
        start, total = start + int(own[LENGTH]), total + own[VALUE]
    return total


@routine
def _log_chunk(target: Target, start: int, theta: Floats, gradient: Floats) -> float:
    """The log likelihood of CHUNK rows. It adds to the gradient, unless that is empty."""
    length, work, gemv = target.columns.shape[1], target.work, target.gemv
    eta, slope, count = work[0], work[2], min(CHUNK, length - start)
    for k in range(len(target.offset)):
        own, offset = eta[k * count :], target.offset[k, start:]
        for i in range(count):
            own[i] = offset[i]
    for run in range(len(target.runs)):
        first, k = target.runs[run, 0], target.runs[run, 2]
        block = (target.columns[first, start:], target.runs[run, 1] - first, count, length)
        multiply(gemv, COMBINE, *block, theta[first:], 1.0, eta[k * count :])
    for a in range(len(target.ancillary)):
        eta[len(target.offset) * count + a] = theta[target.ancillary[a]]
    given = (start, count, eta, theta[target.sigma], work[1], slope, work[3])
    value, by_scale = log_rows(target.likelihood, *given)
    if len(gradient):
        gradient[target.sigma] += by_scale
        for a in range(len(target.ancillary)):
            gradient[target.ancillary[a]] += slope[len(target.offset) * count + a]
        for run in range(len(target.runs)):
            first, k = target.runs[run, 0], target.runs[run, 2]
            block = (target.columns[first, start:], target.runs[run, 1] - first, count, length)
            multiply(gemv, PROJECT, *block, slope[k * count :], 1.0, gradient[first:])
    return value


@routine
def log_likelihood(target: Target, theta: Floats, gradient: Floats) -> float:
    """The rows' part of the log density. It adds to the gradient."""
    value = 0.0
    for start in range(0, target.columns.shape[1], CHUNK):
        value += _log_chunk(target, start, theta, gradient)
    return value


@kernel
def _log_likelihoods(target: Target, thetas: Floats, values: Floats, gradients: Floats) -> None:
    for start in range(0, target.columns.shape[1], CHUNK):
        for i in range(len(thetas)):
            values[i] += _log_chunk(target, start, thetas[i], gradients[i])


def log_likelihoods(target: Target, thetas: Floats, gradient: bool) -> tuple[Floats, Floats]:
    """The same at many θ, with one pass through memory. Without `gradient` that has no columns."""
    return _at_each(_log_likelihoods, target, thetas, gradient * thetas.shape[1])


def _at_each(
    fill: Callable[..., None], target: Target, thetas: Floats, size: int, *given: Integers
) -> tuple[Floats, Floats]:
    """A kernel's values and gradients. Threads share out the θ if there are enough rows."""
    thetas = np.ascontiguousarray(thetas)
    values, gradients = np.zeros(len(thetas)), np.zeros((len(thetas), size))
    tasks = min(len(thetas), int(len(thetas) * target.row_cost / thresholds.THREAD_WORK))
    if tasks < 2 or len(target.varying):
        fill(target, thetas, *given, values, gradients)
        return values, gradients

    def fill_share(own: slice) -> None:
        fill(target.private(), thetas[own], *given, values[own], gradients[own])

    list(on_cores(fill_share, shares(len(thetas), min(tasks, cores()))))
    return values, gradients


@inlined
def _of_derived(target: Target, theta: Floats, gradient: Floats) -> float:
    """-COUNT log sigma - SQUARES / (2 sigma²), for a derived sigma, and the chain rule to γ.

    These are the normalisers of the priors that it scales, and any that lie outside this target.
    """
    derived, log_sigma = target.derived, theta[target.sigma]
    squares = derived[SQUARES] * math.exp(-2 * log_sigma)
    for i in range(len(target.columns)):
        gradient[i] += derived[i] * (gradient[target.sigma] - derived[COUNT] + squares)
    return -derived[COUNT] * log_sigma - 0.5 * squares


@routine
def marginal_precision(gain: float, per_spread: float, per_sigma: float) -> tuple[float, float]:
    """1/sd of a marginal row, and the spread's share of its variance."""
    between = gain / (per_spread * per_spread)
    precision = 1 / (between + 1 / (per_sigma * per_sigma))
    return math.sqrt(precision), between * precision


@shared
def log_density(target: Target, theta: Floats, component: Integers, gradient: Floats) -> float:
    """The log posterior up to a constant, jointly with the augmented sites' components."""
    width = len(target.columns)
    for i in range(len(theta)):
        gradient[i] = 0.0
    if len(target.derived):
        theta[target.sigma] = target.derived[LEVEL]
        for i in range(width):
            theta[target.sigma] += target.derived[i] * theta[i]
    vary(target, PREPARE, theta, gradient)
    value = log_likelihood(target, theta, gradient)
    for b in range(len(target.limits)):
        if not target.limits[b, 0] <= theta[width - len(target.limits) + b] <= target.limits[b, 1]:
            value = -np.inf
    shrink = target.work[4]
    for i in range(width, len(theta)):
        shrink[i] = math.exp(-theta[i]) if theta[i] != 0 else 1.0
    for h in range(len(target.scales)):
        scale, place = target.scales[h], target.scales[h]["place"]
        term, slope = look_up(target.tables, scale["table"], theta[place] - scale["centre"])
        value += term if theta[place] >= scale["floor"] else -np.inf
        gradient[place] += slope
    for j in range(len(target.sites)):
        site = target.sites[j]
        lead = target.entries[site["start"]]  # most sites have no other
        z = lead["weight"] * theta[lead["column"]] - site["location"]
        for e in range(site["start"] + 1, site["stop"]):
            z += target.entries[e]["weight"] * theta[target.entries[e]["column"]]
        stretch = shrink[site["sigma"]] * shrink[site["owner"]]
        if site["gain"] > 0:
            stretch, share = marginal_precision(site["gain"], stretch, shrink[target.sigma])
            z *= stretch
            term, slope = -0.5 * z * z, -z
            term += site["count"] * math.log(stretch) if site["count"] else 0.0
            by_scale = z * z - site["count"]
            gradient[target.sigma] += (1 - share) * by_scale
            by_scale *= share
        else:
            z *= stretch
            term, slope = look_up_site(target.tables, site["table"], site["compound"], z)
            if site["augmented"]:
                chosen = target.components[component[j]]
                gap = z - chosen["centre"]
                term += chosen["log_height"] - 0.5 * chosen["precision"] * gap * gap
                slope = -chosen["precision"] * gap  # w only ripples: its slope would mislead a step
            by_scale = -slope * z
        value += term
        if site["sigma"] != site["owner"]:  # or else it has neither
            gradient[site["sigma"]] += by_scale
            gradient[site["owner"]] += by_scale
        gradient[lead["column"]] += slope * stretch * lead["weight"]
        for e in range(site["start"] + 1, site["stop"]):
            gradient[target.entries[e]["column"]] += slope * stretch * target.entries[e]["weight"]
    value += vary(target, DENSITY, theta, gradient)
    return value + _of_derived(target, theta, gradient) if len(target.derived) else value


@kernel
def _evaluate(
    target: Target, thetas: Floats, component: Integers, values: Floats, gradients: Floats
) -> None:
    for i in range(len(thetas)):
        values[i] = log_density(target, thetas[i], component, gradients[i])


def evaluate(
    target: Target, thetas: Floats, component: Integers | None = None
) -> tuple[Floats, Floats]:
    """The log density and its gradient at each row. Only augmented sites need `component`."""
    chosen = np.zeros(len(target.sites), np.int64) if component is None else component
    return _at_each(_evaluate, target, thetas, thetas.shape[1], chosen)
