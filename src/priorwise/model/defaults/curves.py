"""The parameters of a model's curves, and the default on each curved coefficient.

That default is on the coefficient times its column's sd, given the curve. One of a fixed width
would favour the curves whose columns are small, so that a channel with no effect would seem to
have a long carry-over. And it would cut off the straight line, whose coefficient is infinite.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.design.curves import chain_of, default_of
from priorwise.data.prepare import Prepared
from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.families.censoring import is_timed
from priorwise.model.curves import (
    CurvedCoefficient,
    curved_coefficients,
    curved_formulas,
    curved_scale,
    sd_shares,
)
from priorwise.model.model import CurveTerm, Hyperparameter, Model, Site
from priorwise.model.predictors import on_link_scale
from priorwise.numerics.arrays import Floats
from priorwise.priors import Belief, Gamma, LogNormal, Mixture, Normal, Spread
from priorwise.priors.spreads import LogNormalPareto

# The change over one sd of the column.
WIDTH = 100.0  # in sds of the response
UNITLESS_WIDTH = 10.0  # where the linear predictor has no units, and effects are a fraction of 1


def curve_terms(
    prepared: Prepared, given: Mapping[str, Any], first: int
) -> tuple[tuple[CurveTerm, ...], list[Hyperparameter]]:
    """The terms that learn, and their hyperparameters, which take their places from `first`."""
    states, terms, scales = prepared.design.recipe.states, [], dict[str, Hyperparameter]()
    for node in prepared.design.curves:
        chain = chain_of(node, states)
        for key, learned in zip(chain.names, states[node.label]["learned"], strict=True):
            own = prepared.curve_parameters[key]
            prior = given.get(key, default_of(own))
            if isinstance(prior, Spread) and not learned:
                raise PriorwiseError(f"To fix {key}, write its key just so, with the number.")
            if learned:
                scales[key] = Hyperparameter(
                    key, prior, default=key not in given, transform=own.transform
                )
        places = [first + [*scales].index(key) if key in scales else -1 for key in chain.names]
        if max(places, default=-1) >= 0:
            terms.append(CurveTerm(chain, tuple(places)))
    return tuple(terms), list(scales.values())


def with_curve_defaults(model: Model, named: Collection[int] = ()) -> Model:
    """With the default on each curved coefficient that has no proper prior alone.

    But one that is `named` and has no belief stays flat.
    """
    if not model.curves:
        return model
    flat = {*named} - {at for at, _ in _beliefs_alone(model)}
    rows, held = model.own_rows, {*flat, *_with_own_prior(model)}
    places = (each for each in curved_coefficients(rows, model.predictors) if each.at not in held)
    model = replace(model, sites=(*model.sites, *(_default(model, each) for each in places)))
    scales = list(model.hyperparameters)
    for at in (at for _, own in _flat_coefficients(model) for at in own):
        if scales[at].default and isinstance(prior := scales[at].prior, LogNormalPareto):
            scales[at] = replace(scales[at], prior=LogNormal(prior.mean, prior.sd))
    return replace(model, hyperparameters=tuple(scales))


def _beliefs_alone(model: Model) -> Iterator[tuple[int, Belief]]:
    for site in model.sites:
        if site.curved is None and np.count_nonzero(site.weights) == 1:
            yield int(site.weights.nonzero()[0][0]), site.belief


def _with_own_prior(model: Model) -> set[int]:
    own = _beliefs_alone(model)
    held = {at for at, belief in own if isinstance(belief, Mixture) or belief.shape.proper}
    return held.union(*(block.columns.tolist() for block in model.blocks))


def _default(model: Model, place: CurvedCoefficient) -> Site:
    rows, family, width = model.own_rows, model.family, UNITLESS_WIDTH
    assert rows is not None
    if follows := not place.formula and family.has_sigma and not is_timed(family.main):
        linked = on_link_scale(rows, family)
        width = WIDTH * _size(linked.values - linked.offset, linked.frequency)
    column = (rows, *rows.further)[place.formula].matrix[:, place.column]
    weights, name = np.zeros(len(model.names)), model.names[place.at]
    weights[place.at] = _size(column, sd_shares(rows))
    return Site(name, weights, Normal(0, width), default=True, uses_response=follows)


def _size(values: Floats, weights: Floats) -> float:
    """Their sd; or, if they are all alike, their size, or else 1."""
    weights = weights if weights.any() else np.ones(len(values))
    mean = np.average(values, weights=weights)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return float(sd if sd > 1e-12 * abs(mean) else abs(mean) or 1.0)


def apart_from(site: Site, curved: list[int]) -> Site:
    """A default on the level takes curved columns at zero, as their means move with the curve."""
    weights = site.weights.copy()
    weights[curved] = 0
    return replace(site, weights=weights)


def check_priors(model: Model) -> None:
    """Refuse the priors that have no meaning beside a learned curve."""
    if not model.curves:
        return
    tuned = [f"{scale.rule!r} for {scale.name}" for scale in model.hyperparameters if scale.rule]
    for prior in (*tuned, *(block.label for block in model.blocks if block.uses_response)):
        raise PriorwiseError(
            f"{prior} is set by a fit of fixed columns, and `{model.curves[0].chain.label}` is "
            "learned. Use a prior that is learned too, such as Ridge(), or fix the curve's "
            "parameters with numbers."
        )
    measured = [site.key for site in model.sites if site.belief.per_sigma]
    measured += [block.key for block in model.blocks if block.per_sigma]
    if measured and curved_scale(model):
        raise PriorwiseError(
            f"The prior on {measured[0]} is measured in sigma, whose formula has a learned curve. "
            "Give it a belief in its own units, or fix that curve's parameters with numbers."
        )
    _check_flat(model)


def _flat_coefficients(model: Model) -> Iterator[tuple[int, list[int]]]:
    """Each curved one with no proper prior, and the places of its curves' parameters."""
    bounded = (bound for bound in model.bounds if np.isfinite([bound.low, bound.high]).all())
    held = _with_own_prior(model).union(bound.column for bound in bounded)
    for curved in curved_formulas(model):
        for each in (each for each in curved.columns if each.column not in held):
            terms = [model.curves[curved.inputs[at].term] for at in each.inputs]
            yield each.column, [at for term in terms for at in term.scales if at >= 0]


def _check_flat(model: Model) -> None:
    """Refuse a curved coefficient with no proper prior, unless its curve's tails allow that.

    As `half` grows the coefficient's range grows in proportion, which a light tail makes up for.
    So the default on `half` is then a plain LogNormal. Nothing makes up for `decay` near 1.
    """
    for at, places in _flat_coefficients(model):
        first = model.hyperparameters[places[0]]
        prior = first.prior
        light = type(prior) is LogNormal or (isinstance(prior, Gamma) and prior.shape > 1)
        if not (len(places) == 1 and light and first.name.startswith("half(")):
            raise NoPosteriorError(
                f"With a flat prior on {model.names[at]} there may be no posterior, as its "
                f"column can shrink to nothing with {first.name}. Leave it its default, "
                "which is weak, or give it a prior such as Normal(0, 1000)."
            )
