"""Which method a model gets, and why: the cheapest that is exact for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.partial import PartialCox, Strata
from priorwise.inference import thresholds
from priorwise.inference.exact.system import has_closed_form
from priorwise.inference.reductions.columns import centring, untied
from priorwise.inference.reductions.effects_as_columns import Rewritten, as_columns
from priorwise.inference.reductions.marginalise import Part, marginal_part
from priorwise.inference.reductions.nesting import nested_terms
from priorwise.model.curves import curved_places
from priorwise.model.effects import correlated, term_sets
from priorwise.model.levels import in_every_level
from priorwise.model.model import Block, Model

METHODS = ("closed_form", "marginalised", "shrinkage", "by_level", "dense", "collapsed")
_wanted: ContextVar[str | None] = ContextVar("method", default=None)


class Unsuitable(PriorwiseError):
    """The method that `using` asked for cannot take the model."""


class Plan(NamedTuple):
    """A method for `rewritten.model`. "collapsed" is "dense", with no choice of moves."""

    method: str
    reason: str
    rewritten: Rewritten
    part: Part | None = None  # what is marginalised
    whitened: bool = False  # `target.whitened` takes the rows, and integrates out all groups


@contextmanager
def using(method: str | None) -> Iterator[None]:
    """Send fits to one of `METHODS`, or averages to "subsets", with no fallback: for tests."""
    token = _wanted.set(method)
    try:
        yield
    finally:
        _wanted.reset(token)


def plan(model: Model) -> Plan:
    """The first method that is worthwhile, unless `using` names one."""
    wanted = _wanted.get()
    few = thresholds.CURVE_LEVELS if model.curves else thresholds.FEW_LEVELS
    room = {"dense": np.inf, "collapsed": np.inf}.get(wanted or "", few)
    if model.errors:
        options = _whitened_options(as_columns(model, _crossed_terms(model, room == np.inf)))
    else:
        options = _independent_options(model, room)
    for option, worthwhile in options:
        if option.method == wanted or (worthwhile and not wanted):
            return option
    if wanted:
        raise Unsuitable(f"The method {wanted!r} cannot take this model.")
    if model.curves and _capped(model, but=shrunk(model)):
        raise PriorwiseError(
            "A horseshoe's slab cannot be sampled on a learned curve's coefficient, nor beside "
            "such a curve and ar(), unstructured() or a belief that is per_sigma. Give the curves' "
            "coefficients priors of their own, or leave the slab out."
        )
    if _capped(model) and isinstance(model.family, Strata):
        raise PriorwiseError("A partial likelihood takes no horseshoe's slab. Leave the slab out.")
    if _capped(model, but=shrunk(model)):
        raise PriorwiseError(
            "A horseshoe's slab cannot be sampled beside beliefs that tie its columns to another "
            "formula's or to a cutpoint. Where the scale has a formula, only the main one can "
            "have a slab, and no belief may be per_sigma. Leave the slab out."
        )
    raise PriorwiseError(
        f"This model must be sampled, and {_unshrunk(model):,} of its coefficients have no "
        f"shrinkage prior; the limit is {thresholds.MOST_COLUMNS:,}. Give the many columns "
        "Horseshoe(), Lasso() or Ridge(), or write a factor of many levels as (1 | factor)."
    )


def coreset_size(model: Model) -> int:
    """The fewest rows that can be given any gradient and Hessian."""
    equations = (width := len(model.names) + 1) * (width + 3) // 2
    return max(thresholds.FEWEST_CORESET, thresholds.CORESET_PER_EQUATION * equations)


def takes_coreset(model: Model) -> bool:
    """Whether the rows are independent, and so many that a coreset is worth trying."""
    count = len(model.rows.size) if model.rows else model.stream.chunks.count if model.stream else 0
    least = max(thresholds.CORESET_FROM, thresholds.CORESET_GAIN * coreset_size(model))
    return count >= least and not (model.triangle or model.groups or model.errors or model.curves)


def small_terms(model: Model, room: float) -> list[int]:
    """The smallest group terms, as many as have this many levels in all."""
    sets = [] if _wanted.get() == "by_level" else term_sets(model.groups)
    if sets and (copies := in_every_level(model)):  # they go together
        sets = [[*chain(*own)] for own in copies]
    levels = np.array([len(terms) * len(model.groups[terms[0]].levels) for terms in sets])
    order = np.argsort(levels, kind="stable")
    return [term for at in order[np.cumsum(levels[order]) <= room] for term in sets[at]]


def fallback(model: Model, separate: bool) -> tuple[bool, float]:
    """Whether `collapsed` can take over from chains by level or by column, and their patience.

    They may never cross between `separate` modes, so they then get few, and more room is found.
    """
    if _wanted.get():
        return False, thresholds.PATIENCE if separate else np.inf
    terms = _crossed_terms(model) if model.errors else range(len(model.groups))
    width = len(model.names) + sum(len(model.groups[term].levels) for term in terms)
    entries = 0 if model.rows is None else width * len(model.rows.size)
    most = thresholds.FALLBACK_COLUMNS if separate else thresholds.CHEAP_COLUMNS
    if width > most or entries > thresholds.FALLBACK_ENTRIES or _capped(model):
        return False, np.inf
    least = thresholds.PATIENCE if separate else thresholds.LONG_PATIENCE
    return True, max((width / thresholds.EVEN_COLUMNS) ** 3, least)


def collapsed(model: Model) -> Plan:
    reason = "the posterior has modes or a funnel that only collapsed moves can cross"
    terms = _crossed_terms(model) if model.errors else small_terms(model, np.inf)
    return Plan("collapsed", reason, as_columns(model, terms), whitened=bool(model.errors))


def enumerates(free_terms: int, hierarchy: bool) -> bool:
    """Whether to try listing every model of an average. A hierarchy may leave few of many."""
    most = thresholds.MOST_NESTED_TERMS if hierarchy else thresholds.MOST_FREE_TERMS
    return free_terms <= most and _wanted.get() != "subsets"


def shrunk(model: Model) -> list[Block]:
    """The blocks that the shrinkage sampler can take. It moves one predictor at a time."""
    owner, derived = model.predictor_of, model.hyperparameters[0].weights is not None
    blocks = [b for b in model.blocks if b.is_local and not (derived and owner[b.columns[0]])]
    blocks = [block for block in blocks if block.columns[0] not in model.ancillary]
    if (model.single and not model.curves) or not blocks:
        return blocks
    # A derived sigma must see every prior that it scales, or their sum of squares.
    scaled = [site.belief.per_sigma for site in model.sites]
    scaled += [block.per_sigma for block in set(model.blocks).difference(blocks)]
    moved = centring(model, curved_places(model))[1]
    sites = [replace(site, weights=moved(site.weights)) for site in model.sites]
    tied = np.delete(np.arange(len(owner)), untied(model, sites, blocks))
    spanning = any(s.weights[tied].any() and np.ptp(owner[s.weights != 0]) for s in sites)
    # Curves move with their coefficients in the dense core, which errors with a structure lack.
    spanning |= bool(model.curves) and bool(
        model.errors or np.isin(curved_places(model), tied).any()
    )
    return [] if spanning or any(scaled) else blocks


def is_wide(model: Model) -> bool:
    """Whether the model is better sampled by columns than as a whole."""
    blocks = shrunk(model)
    load = sum(
        len(b.columns) / (thresholds.NORMAL_COLUMNS if b.shape.normal else thresholds.HEAVY_COLUMNS)
        for b in blocks
    )
    many = load > 1 or (load > 0 and len(model.names) > thresholds.MOST_COLUMNS)
    poles = sum(len(block.columns) for block in blocks if block.shape.pole)
    in_core = bool(model.groups) and not (model.errors or _capped(model))
    return many or poles > thresholds.POLE_COLUMNS * in_core


def is_dense(model: Model) -> bool:
    """Whether one target can hold the whole model."""
    apart = model.groups or _capped(model) or isinstance(model.family, PartialCox)
    return (
        not (apart or (model.errors and model.further))
        and len(model.names) <= thresholds.MOST_COLUMNS
    )


def needs_gibbs(model: Model) -> bool:
    """Whether shrunk columns stand beside what only the dense or the by-level moves do well."""
    if model.rows is None:
        return False
    slopes = _unshrunk(model) > model.intercept
    rivals = sum(not site.belief.shape.normal for site in model.sites) > 1
    rough = slopes and (bool(model.bounds) or not model.family.log_concave)
    rough |= any(site.belief.shape.parts for site in model.sites) and not model.family.gaussian
    effects = bool(model.groups) or any(block.covariance for block in model.blocks)
    return effects or bool(model.curves) or not model.single or rivals or rough


def gibbs_samplers(model: Model, blocks: Sequence[Block], chains: int, draws: int) -> int:
    """Among how many to share the chains. Each repeats the setting up, and Python's work."""
    assert model.rows is not None
    rows, columns = len(model.rows.size), sum(len(block.columns) for block in blocks)
    normal = model.family.gaussian
    work = sum(thresholds.effects_work(rows, len(each.levels), normal) for each in model.groups)
    work += columns * thresholds.column_work(rows, normal)
    if work < thresholds.CALL_WORK or work * draws < thresholds.PARALLEL_WORK:
        return 1
    room = 1 + int(thresholds.MOST_COPIED_CELLS // (rows * max(len(model.names), 1)))
    return min(chains, room, 2 if work < thresholds.THREAD_WORK else thresholds.MOST_SAMPLERS)


def _independent_options(model: Model, room: float) -> Iterator[tuple[Plan, bool]]:
    """`_options`, with the small terms as columns. Correlated ones are better left out of those if
    they can be marginalised, or if they lie on a ridge, which the moves by level follow.
    """
    small = small_terms(model, room)
    if room == np.inf or not (joint := [own for own, _ in correlated(model.groups)]):
        yield from _options(as_columns(model, small))
        return
    largest = max(joint, key=lambda own: len(own) * len(model.groups[own[0]].levels))
    others = [term for term in range(len(model.groups)) if term not in largest]
    if model.family.gaussian and sum(len(model.groups[t].levels) for t in others) <= room:
        options = _options(as_columns(model, others))
        yield from (each for each in options if each[0].method == "marginalised")
    ridges = [own for own, c in correlated(model.groups) if c.obliquity > thresholds.MOST_OBLIQUITY]
    yield from _options(
        as_columns(model, [t for t in small if not any(t in own for own in ridges)])
    )


def _options(rewritten: Rewritten) -> Iterator[tuple[Plan, bool]]:
    """Each method that can take the model, in order of preference, and whether it is worthwhile."""
    model = rewritten.model
    if has_closed_form(model):
        yield Plan("closed_form", "errors and priors are normal", rewritten), True
    if _unshrunk(model) > thresholds.MOST_COLUMNS:
        return
    wide = is_wide(model)
    if len(model.names) <= thresholds.MOST_COLUMNS and (found := marginal_part(model)):
        part, rows = found
        rest = replace(model, blocks=tuple(block for block in model.blocks if block is not part))
        if not _capped(rest):
            reason = "normal errors let one normal block or group term be integrated out"
            cheap, width = rows <= thresholds.MOST_MARGINAL_ROWS, len(model.names)
            if part.covariance:
                cheap = width <= thresholds.LEVEL_COLUMNS or rows * width**2 < thresholds.LEVEL_WORK
            yield Plan("marginalised", reason, rewritten, part), cheap and not is_wide(rest)
    slabless = not _capped(model, but=shrunk(model) if wide else [])
    if shrunk(model) and slabless:
        # Correlated columns would move apart from the shrunk slopes that they vary around.
        tied = is_dense(model) and any(block.covariance for block in model.blocks)
        apart = wide and not (tied and len(model.names) <= thresholds.EVEN_COLUMNS)
        yield Plan("shrinkage", "the shrunk columns are many, or have a pole", rewritten), apart
    if model.groups and slabless:
        yield Plan("by_level", "the random effects are too many to be columns", rewritten), True
    if is_dense(model):
        for method in ("dense", "collapsed"):
            yield Plan(method, "all the coefficients fit in one dense factor", rewritten), True


def _crossed_terms(model: Model, every: bool = False) -> list[int]:
    """Beside errors that have a structure, the group terms that must become columns."""
    assert model.rows is not None
    nested = [] if every else nested_terms(model)
    terms = [term for term in range(len(model.groups)) if term not in nested]
    levels, rows = sum(len(model.groups[term].levels) for term in terms), len(model.rows.size)
    if levels > thresholds.MOST_CROSSED_LEVELS or levels * rows > thresholds.FALLBACK_ENTRIES:
        raise PriorwiseError(
            f"Beside {model.errors and model.errors.name}, one factor whose levels hold whole "
            f"series may have any number of them. The other group terms have {levels:,} effects "
            f"in {rows:,} rows, and the limits are {thresholds.MOST_CROSSED_LEVELS:,} effects and "
            f"{thresholds.FALLBACK_ENTRIES:,.0f} effects × rows. Use coarser groups, or a smooth."
        )
    return terms


def _whitened_options(rewritten: Rewritten) -> Iterator[tuple[Plan, bool]]:
    """`_options` for errors that have a structure."""
    model = rewritten.model
    if _unshrunk(model) > thresholds.MOST_COLUMNS:
        return
    if shrunk(model) and not any(block.covariance for block in model.blocks):
        reason = "the shrunk columns are many, or have a pole"
        yield Plan("shrinkage", reason, rewritten, whitened=True), is_wide(model)
    if not _capped(model) and len(model.names) <= thresholds.MOST_COLUMNS:
        reason = "the errors' structure gives the coefficients an exact triangle"
        for method in ("marginalised",) if model.groups else ("dense", "collapsed"):
            yield Plan(method, reason, rewritten, whitened=True), True


def _capped(model: Model, but: Sequence[Block] = ()) -> bool:
    return any(block.shape.cap < np.inf for block in set(model.blocks).difference(but))


def _unshrunk(model: Model) -> int:
    return len(model.names) - sum(len(block.columns) for block in shrunk(model))
