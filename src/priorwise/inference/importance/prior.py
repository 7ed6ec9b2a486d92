"""The prior's normalising constant, which the evidence needs (Kass and Raftery 1995):

    p(y) = ∫ likelihood × priors / ∫ priors.

An improper prior makes that arbitrary, and one that follows the response counts the data twice.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.levels import Levelled
from priorwise.inference.exact.spectrum import column_lengths
from priorwise.model.curves import per_sd
from priorwise.model.defaults import AT_MEANS
from priorwise.model.errors import proper_prior
from priorwise.model.existence.directions import Freedom
from priorwise.model.existence.span import listed, restrict
from priorwise.model.model import Block, Bound, Hyperparameter, Model, Site
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Spread
from priorwise.priors.compound import distribution
from priorwise.priors.leaves import leaves_of

_LOO = "Or compare the models by loo(), which needs no such care."
_ON_STEPS = np.sinh(np.linspace(0, 45, 45_001))


@dataclass(frozen=True, eq=False)
class Axes:
    """Quantities weights @ β - origin that are independent under the prior, given the scales."""

    weights: Floats
    origin: Floats
    owner: Integers  # the scale that multiplies each, or 0 for none


def check_prior(model: Model) -> None:
    """Refuse a prior under which the evidence is arbitrary, or counts the data twice."""
    for site in model.sites:
        if site.curved:
            cause = f"the belief on {site.key} follows a curve, and the prior cannot be normalised"
            raise _refusal(cause, "State beliefs about the curve's parameters and coefficient.")
        if site.default and site.uses_response and site.key in model.names:
            cure = "Give it a prior of your own, such as Normal(0, 100)."
            raise _refusal(f"the default prior on {site.key} follows the response", cure)
        if (at := per_sd(model, site)) is not None and not _is_whole_or_half(model, at):
            cure = "Give that coefficient a prior of your own, such as Normal(0, 10)."
            raise _refusal(f"the bound on {site.key} cuts off an unknown share of its prior", cure)
        if not site.belief.shape.proper:
            raise _refusal(f"{site.belief!r} on {site.key} is improper", "Use LPTN, which is not.")
        if site.uses_response:
            cure = "Give one of your own, as in robustify(0.2, vague=Normal(0, 10))."
            raise _refusal(f"the vague part of the belief on {site.key} follows the response", cure)
        follows = not (model.intercept or isinstance(model.family, Levelled))
        if site.default and site.key.endswith(AT_MEANS) and follows:
            cure = "Give every coefficient a prior of your own, such as Normal(0, 2.5)."
            raise _refusal("without an intercept the default priors follow the response", cure)
    for block in model.blocks:
        if block.uses_response:
            raise _refusal(f"{block.label} depends on the response", "Use GPrior() instead.")
    main = model.groups[: len(model.rows.groups)] if model.rows else model.groups
    smooths = (b for b in model.blocks if b.default and not model.predictor_of[b.columns[0]])
    own_spreads = {part.scale for part in main} | {part.scale for part in smooths}
    for index, scale in enumerate(model.hyperparameters[1:], 1):
        cure = f"Give it a proper prior of your own, as in {proper_prior(model, scale)}."
        if scale.rule:
            cure = "Fix it beforehand, or leave it to be learned under a prior."
            raise _refusal(f"{scale.name} was chosen from the response", cure)
        if isinstance(scale.prior, Spread) and not scale.prior.proper:
            raise _refusal(f"the prior on {scale.name} is improper", cure)
        if scale.default and index in own_spreads and model.family.has_sigma:
            raise _refusal(f"the default prior on {scale.name} follows the response's spread", cure)
    levels = [predictor.columns[0] for predictor in model.predictors if predictor.intercept]
    if flat := [model.names[at] for at in flat_columns(model) if at not in levels]:
        cure = "Give each slope a proper prior, such as Normal(0, 1), or use priors=ZellnerSiow()."
        if isinstance(model.family, Levelled):
            cure = "Leave it to the default, or give a proper prior, such as Normal(0, 2.5)."
        raise _refusal(f"the prior on {listed(flat)} is flat", cure)


def _is_whole_or_half(model: Model, at: int) -> bool:
    """Whether a coefficient has no bound but zero, which cuts as much off a normal of any width."""
    ends = [end for own in model.bounds if own.column == at for end in (own.low, own.high)]
    return all(end == 0 or np.isinf(end) for end in ends)


def flat_columns(model: Model) -> list[int]:
    """The coefficients that can go to infinity with no loss of prior density."""
    freedom = Freedom.under(model, model.sites, model.blocks)
    if not freedom.held.size:
        return freedom.columns.tolist()
    directions = restrict(np.diag(1 / column_lengths(freedom.held)), freedom.held)
    return freedom.columns[directions.any(axis=1)].tolist()


def normalise(model: Model, level: Floats) -> tuple[Axes, float]:
    """The prior's axes, and log ∫ prior. A flat intercept's axis is `level`, with density 1."""
    width = len(model.names)
    on_axis: dict[tuple[float, ...], list[Site]] = defaultdict(list)
    for site in model.sites:
        on_axis[tuple(site.weights / _pivot(site) + 0.0)].append(site)
    limits, log_mass = {}, _log_floor_mass(model.hyperparameters[0])
    for bound in model.bounds:
        if block := next((b for b in model.blocks if bound.column in b.columns), None):
            log_mass += _log_half(model, block, bound)
        else:
            axis = tuple(np.eye(1, width, bound.column)[0])
            limits[axis] = (bound.low, bound.high)
            on_axis.setdefault(axis, [])
    axes = [(np.array(axis), 0.0, 0) for axis in on_axis]
    for block in model.blocks:
        axes += [(row[:-1], row[-1], block.scale or 0) for row in block.equations(width)]
        log_mass += block.log_determinant
    for number, predictor in enumerate(model.predictors):
        if predictor.intercept and not any(row[predictor.columns[0]] for row, _, _ in axes):
            axes.append((level * (model.predictor_of == number), 0.0, 0))
    rows, origin, owner = map(np.array, zip(*axes, strict=True))
    if len(rows) != width or not np.isfinite(log_volume := np.linalg.slogdet(rows)[1]):
        raise overlap_refusal()
    for axis, sites in on_axis.items():
        log_mass += _log_axis_mass(sites, *limits.get(axis, (-np.inf, np.inf)))
    return Axes(rows, origin, owner), float(log_mass - log_volume)


def overlap_refusal() -> PriorwiseError:
    return _refusal(
        "priors or bounds overlap, as those on a, b and a + b do, and their product cannot be "
        "normalised",
        "Keep as many quantities with priors as there are coefficients, with the sources on each "
        "all in its own units.",
    )


def _refusal(cause: str, cure: str) -> PriorwiseError:
    return PriorwiseError(f"The model has no usable evidence: {cause}. {cure} {_LOO}")


def _pivot(site: Site) -> float:
    return float(site.weights[np.flatnonzero(site.weights)[0]])


def _log_half(model: Model, block: Block, bound: Bound) -> float:
    """A bound at the centre of a symmetric prior keeps half of it, whatever the scale."""
    centre = block.mean[list(block.columns).index(bound.column)]
    if block.root.ndim == 1 and (bound.low, bound.high) in ((-np.inf, centre), (centre, np.inf)):
        return -np.log(2)
    raise _refusal(
        f"the bound on {model.names[bound.column]} cuts off an unknown share of {block.label}",
        "Give that coefficient a belief of its own.",
    )


def _log_floor_mass(scale: Hyperparameter) -> float:
    if not (scale.floor and isinstance(scale.prior, Spread) and scale.prior.proper):
        return 0.0
    grid = np.log(scale.floor) + np.linspace(0, 100, 100_001)
    return float(np.log(np.trapezoid(np.exp(scale.prior.log_density(grid)), grid)))


def _log_axis_mass(sites: list[Site], low: float, high: float) -> float:
    """log ∫ Π g_j(pivot_j t) dt over the limits."""
    if not sites:  # uniform between two limits, or else a flat intercept
        return float(np.log(high - low)) if np.isfinite(high - low) else 0.0
    if len(sites) == 1 and (low, high) == (-np.inf, np.inf):
        return float(-np.log(abs(_pivot(sites[0]))))
    if any(site.belief.per_sigma for site in sites):
        raise overlap_refusal()
    if len(sites) == 1:  # by tail areas, since an LPTN keeps mass beyond any grid
        belief, pivot = sites[0].belief, _pivot(sites[0])
        ends = np.sort(pivot * np.array([low, high]) - sites[0].loc) / belief.scale
        below, above = distribution(belief.shape, ends)
        if (mass := np.ptp(below if below[0] < 0.5 else above)) > 1e-290:
            return float(np.log(mass / abs(pivot)))
    parts = [(site, leaf.belief) for site in sites for leaf in leaves_of(site.belief)]
    marks = [((part.loc - s.offset) / _pivot(s), part.scale / _pivot(s)) for s, part in parts]
    marks += [(end, 1e-3 * marks[0][1]) for end in (low, high) if np.isfinite(end)]
    grids = [at + side * scale * _ON_STEPS for at, scale in marks for side in (-1, 1)]
    grid = np.unique(np.concatenate(grids).clip(low, high))
    log_density = np.sum(
        [site.belief.logpdf(_pivot(site) * grid + site.offset) for site in sites], axis=0
    )
    top = log_density.max()
    return float(top + np.log(np.trapezoid(np.exp(log_density - top), grid)))
