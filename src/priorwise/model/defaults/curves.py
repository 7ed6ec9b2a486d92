"""The parameters of a model's curves, and the default on each curved coefficient.

That default is proper in every family. Under a flat one there is no posterior: as `decay` nears 1
the column shrinks with 1 - decay, and the coefficient's range grows to make up for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.design.curves import chain_of, default_of
from priorwise.data.prepare import Prepared
from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.model.columns import column_units
from priorwise.model.layout import Layout
from priorwise.model.model import CurveTerm, Hyperparameter, Model, Site
from priorwise.model.predictors import on_link_scale
from priorwise.priors import Gamma, LogNormal, Normal, Spread

# The change over one sd of the column at its reference, in sds of the response or in the linear
# predictor's own units. It leaves room for a `half` far beyond the data, and a slope to match.
WIDTH = 10.0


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
            if learned != isinstance(prior, Spread):
                raise PriorwiseError(f"To fix {key}, write its key just so, with the number.")
            if learned:
                scales[key] = Hyperparameter(
                    key, prior, default=key not in given, transform=own.transform
                )
        places = [first + [*scales].index(key) if key in scales else -1 for key in chain.names]
        if max(places, default=-1) >= 0:
            terms.append(CurveTerm(chain, tuple(places)))
    return tuple(terms), list(scales.values())


def curved_coefficients(
    formulas: Sequence[Prepared], layout: Layout
) -> Iterator[tuple[int, int, int]]:
    """Each one's formula, its column there, and its number in the model."""
    for number, (own, predictor) in enumerate(zip(formulas, layout.predictors, strict=True)):
        for column in own.rows.curved.places if own.rows and own.rows.curved else ():
            yield number, column, int(predictor.columns[column])


def curved_site(
    own: Prepared, family: Family | None, column: int, coefficient: int, layout: Layout
) -> Site:
    """The default on one of them. `family` is None in a further formula."""
    assert own.rows is not None
    unit, follows = 1.0, bool(family and family.has_sigma and not is_timed(family))
    if family and follows:
        rows = on_link_scale(own.rows, family)
        values = rows.values - rows.offset
        mean = np.average(values, weights=rows.frequency)
        unit = np.sqrt(np.average((values - mean) ** 2, weights=rows.frequency)) or abs(mean) or 1.0
    belief = Normal(0, float(WIDTH * unit / column_units(own, np.array([column]), family)[0]))
    weights = np.eye(1, len(layout.names), coefficient)[0]
    return Site(layout.names[coefficient], weights, belief, default=True, uses_response=follows)


def apart_from(site: Site, curved: list[int]) -> Site:
    """A default on the level takes curved columns at zero, as their means move with the curve."""
    weights = site.weights.copy()
    weights[curved] = 0
    return replace(site, weights=weights)


def check_flat(model: Model) -> None:
    """Refuse a curved coefficient with no proper prior, unless its curve's tails allow that.

    As `half` grows the coefficient's range grows in proportion, which a light tail makes up for.
    """
    if not (model.curves and model.rows):
        return
    held = {int(at) for block in model.blocks for at in block.columns}
    held |= {b.column for b in model.bounds if np.isfinite([b.low, b.high]).all()}
    for site in model.sites:
        if site.curved is None and np.count_nonzero(site.weights) == 1:
            held.add(int(site.weights.nonzero()[0][0]))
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
