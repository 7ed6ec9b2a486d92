"""The default on the coefficients of ordered and unordered categories.

Categorical: the log odds of any level against any other get the prior of `coefficients`, so it does
not matter which is first. Against that one, any two are correlated at 1/2. Where an arm has
`few_events` of one level, the limit is on that level against the mean of the others.

Ordinal: the slopes get that prior. The cutpoints' mean, less eta at the column means, is
N(0, LEVEL²), and so is each gap between two of them, which their order makes half-normal.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from priorwise.data.prepare import Prepared
from priorwise.families.base import Family
from priorwise.model.assign import Assignment
from priorwise.model.columns import column_units
from priorwise.model.defaults import AT_MEANS
from priorwise.model.defaults.coefficients import (
    LEVEL,
    WIDTH,
    Slopes,
    integrated,
    open_columns,
    prior_factor,
    slope_prior,
    slope_sites,
    without_level,
)
from priorwise.model.defaults.few_events import arm_contrasts, marked, yes_or_no_contrasts
from priorwise.model.keys import dense
from priorwise.model.layout import Layout
from priorwise.model.limits import MOST_COLUMNS, too_many_columns
from priorwise.model.model import Bound, Site
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors import Normal


def level_sites(
    prepared: Prepared, family: Family, layout: Layout, given: Assignment, bounds: tuple[Bound, ...]
) -> list[Site]:
    """Normal priors on what the user's keys leave open."""
    if not layout.ancillary:
        return _categorical(prepared, layout, given, bounds)
    design, rows = prepared.design, prepared.rows
    assert rows is not None
    share, columns = rows.frequency / rows.frequency.sum(), np.arange(len(design.names))
    limits = WIDTH * arm_contrasts(design, rows, family, share, columns)
    return marked(_ordinal(prepared, layout, given, bounds, limits), limits)


def _categorical(
    prepared: Prepared, layout: Layout, given: Assignment, bounds: tuple[Bound, ...]
) -> list[Site]:
    count = len(prepared.design.levels) - 1
    places = np.array([predictor.columns for predictor in layout.predictors[:count]])
    among = linalg.cholesky(2 * (np.eye(count) - 1 / (count + 1)))
    shared = partial(_shared_prior, prepared, given, bounds, places)
    slopes, constant = shared(np.zeros((0, places.shape[1])))
    keys, sites = _keys(given, len(layout.names), places[:, _bearing(slopes, constant)]), []
    curved = [at for smooth in prepared.design.smooths for at in smooth.columns]
    if slopes.level is not None:
        root, kept = integrated(among, np.zeros(count, bool), _along(keys[:, places], constant))
        for row, own in zip(root, places[kept], strict=False):
            weights = np.zeros(len(layout.names))
            weights[places[kept]] = np.outer(row, prepared.column_mean)
            if len(layout.predictors) > count:  # the first level's curves
                weights[layout.predictors[-1].columns] = -row.sum() * prepared.column_mean[curved]
            key = layout.names[own[slopes.level]] + AT_MEANS
            sites.append(Site(key, weights, Normal(0, LEVEL), default=True))
        for own in places:
            level = dense(dict(zip(own, constant, strict=True)), keys.shape[1])
            keys = without_level(keys, level)[0]
    limits = _few_of_a_level(prepared, slopes, lambda contrasts: shared(contrasts)[0].root)
    root = np.vstack([np.kron(among, slopes.root), limits])
    return sites + marked(_on_slopes(prepared, layout, slopes, root, places, keys), limits)


def _few_of_a_level(
    prepared: Prepared, slopes: Slopes, root_with: Callable[[Floats], Floats]
) -> Floats:
    """Further rows of the root: for each level, what its limits add to one formula's precision."""
    design, rows, size = prepared.design, prepared.rows, len(prepared.design.levels)
    assert rows is not None
    found = [np.zeros((0, (size - 1) * len(slopes.columns)))]
    for level in range(size == 2, size if len(slopes.columns) else 0):  # two have one contrast
        own = yes_or_no_contrasts(
            design, rows, rows.response == level, np.arange(len(design.names))
        )
        if len(own):
            relative = linalg.solve_triangular(slopes.root, root_with(WIDTH * own).T, trans="T")
            directions, sizes, _ = np.linalg.svd(relative, full_matrices=False)
            added = (directions * np.sqrt(np.fmax(sizes**2 - 1, 0))).T[: len(own)] @ slopes.root
            against_others = (size * (np.arange(1, size) == level) - 1) / (size - 1)
            found.append(np.kron(against_others, added))
    return np.vstack(found)


def _ordinal(
    prepared: Prepared, layout: Layout, given: Assignment, bounds: tuple[Bound, ...], limits: Floats
) -> list[Site]:
    """The slopes are treated as beside an intercept, for which the first cutpoint stands in."""
    cuts, main, width = list(layout.ancillary), layout.predictors[0].columns, len(layout.names)
    assert prepared.rows is not None
    places, wider = np.append(cuts[0], main)[None], with_intercept(prepared)
    slopes = _shared_prior(wider, given, bounds, places, np.pad(limits, [(0, 0), (1, 0)]))[0]
    unit, sites = np.eye(len(cuts), width, cuts[0]), []
    keys = _keys(given, width, np.append(cuts, places[0, slopes.columns]))
    keys, on_level = without_level(keys, unit.sum(axis=0))
    if not on_level:
        weights = np.append(-prepared.column_mean, np.full(len(cuts), 1 / len(cuts)))
        offset = np.average(prepared.rows.offset, weights=prepared.rows.frequency)
        key = layout.names[cuts[0]] + AT_MEANS
        sites.append(Site(key, weights, Normal(float(offset), LEVEL), default=True))
    gaps = np.diff(unit, axis=0)
    on_gaps = _along(keys[:, None, cuts], np.tri(len(cuts))[:, 1:])[:, 0]
    root, kept = integrated(np.eye(len(gaps)), np.zeros(len(gaps), bool), on_gaps)
    for weights, cut in zip(root @ gaps[kept], np.array(cuts[1:], int)[kept], strict=False):
        sites.append(Site(layout.names[cut] + AT_MEANS, weights, Normal(0, LEVEL), default=True))
    for cut in unit:
        keys = without_level(keys, cut)[0]
    return sites + _on_slopes(wider, layout, slopes, slopes.root, places, keys)


def with_intercept(prepared: Prepared) -> Prepared:
    """With a first column of ones, which has no name."""
    design, rows = prepared.design, prepared.rows
    assert rows is not None
    smooths = (replace(s, columns=tuple(at + 1 for at in s.columns)) for s in design.smooths)
    terms = {term: tuple(at + 1 for at in columns) for term, columns in design.terms.items()}
    design = replace(design, names=("", *design.names), intercept=True, terms=terms)
    return replace(
        prepared,
        design=replace(design, smooths=(*smooths,)),
        rows=replace(rows, matrix=np.column_stack([np.ones(len(rows.size)), rows.matrix])),
        column_mean=np.append(1, prepared.column_mean),
        column_sd=np.append(0, prepared.column_sd),
    )


def _shared_prior(
    prepared: Prepared, given: Assignment, bounds: tuple[Bound, ...], places: Integers,
    contrasts: Floats,
) -> tuple[Slopes, Floats]:  # fmt: skip
    """One formula's prior, less the columns named in every copy of it; and what adds 1 to eta."""
    rows, constant = prepared.rows, np.zeros(places.shape[1])
    assert rows is not None
    shrunk = np.isin(places, [at for _, columns, _ in given.joints for at in columns])
    named = np.isin(places, list(given.named))
    common = Assignment(named={*np.flatnonzero(named.all(axis=0)).tolist()})
    if given.joints:
        common.joints = [("", tuple(np.flatnonzero(shrunk.all(axis=0))), given.joints[0][2])]
    limited = np.isin(places, [bound.column for bound in bounds]).any(axis=0)
    limits = tuple(Bound(at, 0, 0) for at in np.flatnonzero(limited).tolist())
    columns, everywhere = open_columns(prepared, common, limits)
    if (count := int(np.sum(~shrunk[:, columns]))) > MOST_COLUMNS:
        raise too_many_columns(count)
    if not len(columns):
        return Slopes(np.zeros((0, 0)), columns, np.zeros(0), None), constant
    share = rows.frequency / rows.frequency.sum()
    factor, found = prior_factor(rows, share, columns, WIDTH, contrasts)
    constant[columns] = 0 if found is None else found
    unit, no_keys = column_units(prepared, columns), np.zeros((0, len(columns)))
    return slope_prior(factor, found, columns, unit, everywhere, no_keys)[0], constant


def _bearing(slopes: Slopes, constant: Floats) -> Integers:
    """The columns that the prior speaks of."""
    return np.union1d(slopes.columns, np.flatnonzero(constant))


def _keys(given: Assignment, width: int, columns: Integers) -> Floats:
    """A row of weights for each combination, and for each of these columns that is named."""
    singles = ({at: 1.0} for at in columns.ravel().tolist() if at in given.named)
    return np.reshape([dense(key, width) for key in (*singles, *given.combinations)], (-1, width))


def _along(keys: Floats, directions: Floats) -> Floats:
    """keys @ directions, with zeros where only rounding errors are left."""
    product = keys @ directions
    return product * (np.abs(product) > 1e-9 * (np.abs(keys) @ np.abs(directions)))


def _on_slopes(
    prepared: Prepared, layout: Layout, slopes: Slopes, root: Floats, places: Integers,
    keys: Floats,
) -> list[Site]:  # fmt: skip
    """From a root for every copy of the slopes' columns, with the keys integrated out."""
    columns = places[:, slopes.columns].ravel()
    if not len(columns):
        return []
    unit = np.tile(column_units(prepared, slopes.columns), len(places))
    none = np.zeros(len(columns), bool)
    root, kept = integrated(root / unit, none, keys[:, columns] / unit)
    root, columns = root * unit[kept], columns[kept]
    if slopes.tie.any():  # a factor's columns are each taken against that of the level
        ties = np.kron(np.eye(len(places)), slopes.tie[:, None])[kept]
        root, columns = np.hstack([root, -root @ ties]), np.append(columns, places[:, slopes.level])
    return slope_sites(Slopes(root, columns, np.zeros(len(columns)), None), layout.names, WIDTH)
