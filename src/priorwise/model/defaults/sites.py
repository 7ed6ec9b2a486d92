"""The defaults on all of a model's coefficients, given what the user's keys cover."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.families.base import Family
from priorwise.families.partial import PartialCox
from priorwise.model.assign import Assignment, Keys, assign
from priorwise.model.defaults.ancillary import ancillary_sites
from priorwise.model.defaults.coefficients import default_sites
from priorwise.model.defaults.curves import apart_from, curved_coefficients, with_curve_defaults
from priorwise.model.defaults.further import further_sites
from priorwise.model.defaults.levels import level_sites, with_intercept
from priorwise.model.defaults.times import shape_blocks, timed_sites
from priorwise.model.layout import Layout, each_formula
from priorwise.model.model import Bound, Model, Site
from priorwise.priors import Flat, Ridge
from priorwise.priors.parse import parsed


def all_default_sites(
    formulas: list[Prepared], layout: Layout, family: Family, given: Assignment,
    bounds: tuple[Bound, ...],
) -> list[Site]:  # fmt: skip
    """Curved coefficients have no part in these, and get their own once the model is whole."""
    curved = [place.at for place in curved_coefficients(formulas[0].rows, layout.predictors)]
    given = replace(given, named=given.named.union(curved))
    sites = _plain_defaults(formulas, layout, family, given, bounds)
    return [apart_from(site, curved) for site in sites] if curved else sites


def _plain_defaults(
    formulas: list[Prepared], layout: Layout, family: Family, given: Assignment,
    bounds: tuple[Bound, ...],
) -> list[Site]:  # fmt: skip
    first, main, width = formulas[0], layout.predictors[0].columns, len(layout.names)
    if first.design.levels:
        return level_sites(first, family, layout, given, bounds)
    if isinstance(family, PartialCox):  # the slopes' are those beside a level, which has none
        limits = tuple(replace(bound, column=bound.column + 1) for bound in bounds)
        sites = default_sites(with_intercept(first), family, given.on(np.append(-1, main)), limits)
        return [replace(site, weights=site.weights[1:]) for site in sites if not site.weights[0]]
    if len(main) == width and len(formulas) == 1:
        return default_sites(first, family, given, bounds)
    limits = tuple(bound for bound in bounds if bound.column < len(main))
    sites = default_sites(first, family.main, given.on(main), limits)
    sites = [replace(s, weights=np.pad(s.weights, (0, width - len(main)))) for s in sites]
    sites = timed_sites(sites, first, family, layout)
    for number, predictor in enumerate(layout.predictors[1:], 1):
        role = family.role(number)
        sites += further_sites(first, formulas[number], predictor, role, given, bounds, width)
    if layout.ancillary:
        sites += ancillary_sites(first, family, layout, given)
    return sites


def with_default_priors(prepared: Prepared, model: Model, priors: Any) -> Model:
    """A model that has lost its beliefs, with the defaults that `fit` gives where there are none.

    What the user's `priors` made flat stays flat, and so does any drift.
    """
    if model.stream is not None and prepared.rows is None:
        prepared = replace(prepared, rows=model.stream.sample.weighted)
    if prepared.rows is None:  # a triangle or estimates, whose defaults are flat
        return model
    keys = Keys(prepared.design, prepared=prepared)
    priors = priors if isinstance(priors, Mapping) else {"*": priors}
    given = assign(keys, {key: Flat() for key, value in priors.items() if _is_flat(value)})
    shapes = shape_blocks(model.family, keys.layout, given.named)
    for block in model.blocks:
        shapes = [each for each in shapes if each.key != block.key]
        if not block.default and block.columns[0] not in model.ancillary:
            given.named.update(columns := tuple(block.columns.tolist()))
            given.joints.append((block.key, columns, Ridge()))  # only its columns count here
    given.named.update(*(study.drifts for study in model.history))
    formulas = each_formula(prepared)
    sites = all_default_sites(formulas, keys.layout, model.family, given, model.bounds)
    model = replace(model, sites=tuple(sites), blocks=(*model.blocks, *shapes))
    return with_curve_defaults(model, given.named)


def _is_flat(value: Any) -> bool:
    value = parsed(value)
    return all(map(_is_flat, value)) if isinstance(value, list | tuple) else isinstance(value, Flat)
