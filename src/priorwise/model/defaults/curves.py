"""The parameters of a model's curves, and the default on each curved coefficient.

That default is proper in every family. Under a flat one there is no posterior: as `decay` nears 1
the column shrinks with 1 - decay, and the coefficient's range grows to make up for it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorwise.data.design.curves import chain_of, default_of
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.families.censoring import is_timed
from priorwise.model.curves import curved_scale
from priorwise.model.defaults.weights import row_shares
from priorwise.model.model import CurveTerm, Hyperparameter, Model, Predictor, Site
from priorwise.model.predictors import on_link_scale
from priorwise.numerics.arrays import Floats
from priorwise.priors import Gamma, LogNormal, Normal, Spread

# The change over one sd of the column at its reference. A line is a `half` far beyond the data,
# with a coefficient to match: a tenth of this width bends precise data that lie on a line.
WIDTH = 100.0  # in sds of the response
UNITLESS_WIDTH = 10.0  # where the linear predictor has no units, and effects are a fraction of 1


class _Place(NamedTuple):
    formula: int
    column: int  # in that formula
    at: int  # among the model's coefficients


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


def curved_coefficients(rows: Rows | None, predictors: Sequence[Predictor]) -> Iterator[_Place]:
    """Each column that follows a learned curve."""
    for number, own in enumerate((rows, *rows.further) if rows else ()):
        for column in own.curved.places if own.curved else ():
            yield _Place(number, column, int(predictors[number].columns[column]))


def with_curve_defaults(model: Model, named: Collection[int] = ()) -> Model:
    """With the default on each curved coefficient that is not `named` and has no prior alone."""
    if not model.curves:
        return model
    rows, held = model.own_rows, {*named, *_with_own_prior(model)}
    places = (each for each in curved_coefficients(rows, model.predictors) if each.at not in held)
    return replace(model, sites=(*model.sites, *(_default(model, each) for each in places)))


def _with_own_prior(model: Model) -> set[int]:
    alone = (s for s in model.sites if s.curved is None and np.count_nonzero(s.weights) == 1)
    held = {int(site.weights.nonzero()[0][0]) for site in alone}
    return held.union(*(block.columns.tolist() for block in model.blocks))


def _default(model: Model, place: _Place) -> Site:
    rows, family = model.own_rows, model.family.main
    assert rows is not None
    column, width = (rows, *rows.further)[place.formula].matrix[:, place.column], UNITLESS_WIDTH
    if follows := not place.formula and family.has_sigma and not is_timed(family):
        linked = on_link_scale(replace(rows, further=()), family)
        width = WIDTH * _size(linked.values - linked.offset, linked.frequency)
    share = rows.frequency if place.formula or family.has_sigma else row_shares(rows, family)
    belief, weights = Normal(0, width / _size(column, share)), np.zeros(len(model.names))
    weights[place.at] = 1
    return Site(model.names[place.at], weights, belief, default=True, uses_response=follows)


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


def _check_flat(model: Model) -> None:
    """Refuse a curved coefficient with no proper prior, unless its curve's tails allow that.

    As `half` grows the coefficient's range grows in proportion, which a light tail makes up for.
    """
    assert model.rows is not None
    bounded = (bound for bound in model.bounds if np.isfinite([bound.low, bound.high]).all())
    held = _with_own_prior(model).union(bound.column for bound in bounded)
    for predictor, rows in zip(model.predictors, (model.rows, *model.rows.further), strict=True):
        for each in rows.curved.columns if rows.curved else ():
            assert rows.curved is not None
            terms = [model.curves[rows.curved.inputs[at].term] for at in each.inputs]
            scales = [model.hyperparameters[at] for term in terms for at in term.scales if at >= 0]
            if (at := int(predictor.columns[each.column])) not in held and not _allows_flat(scales):
                raise NoPosteriorError(
                    f"With a flat prior on {model.names[at]} there may be no posterior, as its "
                    f"column can shrink to nothing with {scales[0].name}. Leave it its default, "
                    "which is weak, or give it a prior such as Normal(0, 1000)."
                )


def _allows_flat(scales: list[Hyperparameter]) -> bool:
    prior = scales[0].prior
    light = isinstance(prior, LogNormal) or (isinstance(prior, Gamma) and prior.shape > 1)
    return len(scales) == 1 and light and scales[0].name.startswith("half(")
