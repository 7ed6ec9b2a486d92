"""The density of a quantity under its beliefs, under the data alone, and under both."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from priorwise.inference.solve import solve
from priorwise.model.model import Model, Site
from priorwise.model.sources import sites_on
from priorwise.numerics.arrays import Floats
from priorwise.priors.compound import parts_of
from priorwise.priors.leaves import Compound, leaves_of
from priorwise.results.curves import site_draws
from priorwise.results.modes import two_modes
from priorwise.results.pointwise import can_refit
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict
from priorwise.studies.without import drop_sites, model_without

_DRAWS, _CHAINS = 1000, 4  # of a refit
_KERNELS = 500
_NEIGHBOURS = 30  # kernels on one side, whose span sets a kernel's width


class Density(NamedTuple):
    """Heights at increasing points, and the stretches (low, high) that hold its mass."""

    x: Floats
    height: Floats
    bulk: list[tuple[float, float]]
    approximate: bool = False


def posterior_density(result: Result, key: str) -> Density:
    return _density(result, _site(result.model, key))


def data_density(result: Result, conflict: Conflict, refit: bool = True) -> Density | None:
    """Without any belief on the key, or None where that leaves no posterior.

    Without a refit it is the normal law that has the conflict table's mean and sd.
    """
    if conflict.rests_on_it:
        return None
    if not (refit and can_refit(result)):
        mean, sd, z = conflict.without_mean, conflict.without_sd, np.linspace(-5, 5, 201)
        return Density(mean + sd * z, np.exp(-z * z / 2), [(mean - 3 * sd, mean + 3 * sd)], True)
    numbers = sites_on(result.model, conflict.key)
    # A saved verdict may rest on a default, and the figure must then show the same.
    model = model_without(result.model, numbers) or drop_sites(result.model, numbers)
    posterior = solve(model, _DRAWS, _CHAINS, result.stream("data alone"))
    return _density(
        replace(result, model=model, posterior=posterior), _site(result.model, conflict.key)
    )


def belief_density(conflict: Conflict) -> Density:
    """Relative to its peak, which an improper belief has too."""
    belief, steps = conflict.belief, np.sinh(np.linspace(-25, 25, 2001))
    z = np.unique([part.centre + part.width * steps for part in parts_of(belief.shape)])
    loc, scale, log_height = belief.loc, conflict.scale, belief.shape.log_density(z)
    parts = [
        leaf.belief for leaf in leaves_of(belief.core if isinstance(belief, Compound) else belief)
    ]
    reach = [(part.loc, 3 * part.scale * scale / belief.scale) for part in parts]
    bulk = merged([(centre - half, centre + half) for centre, half in reach])
    return Density(loc + scale * z, np.exp(log_height - log_height.max()), bulk)


def _site(model: Model, key: str) -> Site:
    return model.sites[sites_on(model, key)[0]]


def _density(result: Result, site: Site) -> Density:
    model, posterior, weights = result.model, result.posterior, site.weights
    draws = site_draws(result, site).ravel()
    limits = [
        end * weights[bound.column] + site.offset
        for bound in model.bounds
        if np.array_equal(np.flatnonzero(weights), [bound.column]) and not site.curved
        for end in (bound.low, bound.high)
    ]
    found = smoothed(draws, *sorted(limits))
    if posterior.exact is None:
        return found
    x = np.linspace(found.x[0], found.x[-1], 201)
    below = posterior.exact.linear(np.tile(weights, (len(x), 1))).cdf(x - site.offset)
    return found._replace(x=x, height=np.gradient(below, x))


def smoothed(draws: Floats, low: float = -np.inf, high: float = np.inf) -> Density:
    """Normal kernels as wide as the draws near each are sparse, reflected at hard limits.

    One width for all would flatten a narrow spike, or else shatter a wide mode beside it.
    """
    centres = np.quantile(draws, (np.arange(_KERNELS) + 0.5) / _KERNELS, method="inverted_cdf")
    cuts = [round(mode.share * _KERNELS) for mode in two_modes(draws)[:1]]
    widths = np.concatenate([_widths(side) for side in np.split(centres, cuts)])
    x = np.sort((centres[:, None] + widths[:, None] * np.arange(-4, 5)).clip(low, high), axis=None)
    x = np.unique([*x[::4], x[-1]])
    mirrored = [x, *(2 * end - x for end in (low, high) if math.isfinite(end))]
    kernels = (np.exp(-0.5 * ((at[:, None] - centres) / widths) ** 2) for at in mirrored)
    height = np.sum([each @ (1 / widths) for each in kernels], axis=0)
    bulk = np.column_stack([centres - widths, centres + widths])[2:-2].clip(low, high)
    return Density(x, height / (_KERNELS * math.sqrt(2 * math.pi)), merged(bulk.tolist()))


def _widths(centres: Floats) -> Floats:
    """For one mode: the usual share of its spread, or less where the draws crowd together."""
    widths = np.minimum(2.2 * _span(centres, _NEIGHBOURS), 0.25 * centres.std())
    widths = np.maximum(widths, _span(centres, min(2, len(centres) // 2)))  # a stray is no spike
    return widths.clip(np.spacing(np.abs(centres).max()) + 1e-300)


def _span(centres: Floats, neighbours: int) -> Floats:
    """How far each must reach to take in this many others, on its more crowded side."""
    spans, none = centres[neighbours:] - centres[:-neighbours], np.full(neighbours, np.inf)
    return np.minimum(np.append(none, spans), np.append(spans, none))[: len(centres)]


def merged(stretches: list[tuple[float, float]], gap: float = 0.0) -> list[tuple[float, float]]:
    """The stretches in order, joined wherever no more than this gap parts them."""
    joined: list[tuple[float, float]] = []
    for low, high in sorted(stretches):
        if joined and low - joined[-1][1] <= gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], high)
        else:
            joined.append((low, high))
    return joined
