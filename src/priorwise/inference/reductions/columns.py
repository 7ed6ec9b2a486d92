"""Linear reparametrisations of a model: centred columns, fewer columns, more columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from priorwise.data.curved import CurveRows
from priorwise.data.rows import Rows
from priorwise.model.model import Block, Group, Model, Site
from priorwise.model.predictors import Centres, column_centres
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import NormalShape

_ROUNDING = 1e-12  # what is left of a site's weight, when centring cancels it


def centre_columns(model: Model, kept: Integers | slice = slice(0)) -> tuple[Model, Centres]:
    """The same model with centred columns, but for those `kept`. It drops rows that it can."""
    centres, moved = centring(model, kept)
    shift = centres.shift
    if (triangle := model.triangle) is not None:
        first = np.append(shift == 0, 1) * triangle.factor[0]
        triangle = replace(triangle, factor=np.vstack([first, triangle.factor[1:]]))
        model = replace(model, triangle=triangle, rows=model.rows if model.groups else None)
    return _rewrite(model, moved, lambda matrix, own: matrix - shift[own]), centres


def centring(
    model: Model, kept: Integers | slice = slice(0)
) -> tuple[Centres, Callable[[Floats], Floats]]:
    """The centres, and what they do to a site's weights."""
    blocked = {column for block in model.blocks for column in block.columns.tolist()}
    centres, sizes = column_centres(model, blocked, kept), np.zeros(len(model.names))
    if model.rows is not None and not model.single:  # a mean near zero is all rounding
        for predictor, rows in zip(
            model.predictors, (model.rows, *model.rows.further), strict=True
        ):
            sizes[predictor.columns] = np.abs(rows.matrix).max(axis=0)

    def moved(weights: Floats) -> Floats:
        found, on_levels = centres.on_centred(weights), np.abs(weights[centres.levels]).sum()
        return found * (np.abs(found) > _ROUNDING * (np.abs(weights) + on_levels * sizes))

    return centres, moved


def untied(model: Model, sites: Iterable[Site], shrunk: list[Block]) -> Integers:
    """The columns that neither these sites nor a block tie to a shrunk one."""
    ties = [site.weights.nonzero()[0] for site in sites] + [b.columns for b in model.blocks]
    ties += [np.union1d(s.weights.nonzero(), s.curved.places) for s in model.sites if s.curved]
    free = np.ones(len(model.names), bool)
    for block in shrunk:
        free[block.columns] = False
    while mixed := [tie for tie in ties if free[tie].any() and not free[tie].all()]:
        free[np.concatenate(mixed)] = False
    return np.flatnonzero(free)


def keep_columns(model: Model, columns: Integers) -> Model:
    """The model with all other coefficients at zero, less the priors that then say nothing."""
    place = np.full(len(model.names), -1)
    place[columns] = np.arange(len(columns))
    main, *further = (
        replace(p, columns=own[own >= 0], intercept=p.intercept and own[0] >= 0)
        for p in model.predictors
        for own in [place[p.columns]]
    )
    model = _rewrite(model, lambda w: w[columns], lambda matrix, own: matrix[:, place[own] >= 0])
    model = _keep_curved(model, place) if model.curves else model
    blocks = (replace(block, columns=place[block.columns]) for block in model.blocks)
    return replace(
        model,
        names=tuple(model.names[column] for column in columns),
        intercept=bool(main.intercept),
        triangle=None,
        sites=tuple(site for site in model.sites if site.weights.any()),
        blocks=tuple(block for block in blocks if block.columns.min() >= 0),
        bounds=tuple(
            replace(b, column=at) for b in model.bounds if (at := int(place[b.column])) >= 0
        ),
        further=tuple(further),
        ancillary=tuple(int(place[at]) for at in model.ancillary if place[at] >= 0),
    )


def _keep_curved(model: Model, place: Integers) -> Model:
    """Renumber what follows a curve. `place` is each coefficient's, or -1 for one that goes."""

    def kept(curved: CurveRows | None, places: Integers) -> CurveRows | None:
        columns = (
            tuple(each for each in curved.columns if places[each.column] >= 0) if curved else ()
        )
        return replace(curved, columns=columns).moved(places) if curved and columns else None

    sites = tuple(replace(site, curved=kept(site.curved, place)) for site in model.sites)
    if (rows := model.rows) is not None:
        stays = (place[predictor.columns] >= 0 for predictor in model.predictors)
        main, *further = (
            replace(own, curved=kept(own.curved, np.where(stay, np.cumsum(stay) - 1, -1)))
            for own, stay in zip((rows, *rows.further), stays, strict=True)
        )
        rows = replace(main, further=tuple(further))
    return replace(model, sites=sites, rows=rows)


def add_columns(model: Model, terms: Sequence[Group], matrix: Floats, predictor: int = 0) -> Model:
    """The model with further columns, whose coefficients have the law of this set's effects."""
    count, numbers = matrix.shape[1], iter(range(1 + len(model.further)))
    group, each = terms[0], count // len(terms)
    labels = group.levels if each == len(group.levels) else range(each)
    columns = len(model.names) + np.arange(count)
    law = (np.ones(count), np.zeros(count), NormalShape(), False)
    block = Block(group.name, "group effects", columns, *law, group.scale)
    block = replace(block, scale=None, covariance=group.covariance) if group.covariance else block
    model = _rewrite(
        model,
        lambda weights: np.append(weights, np.zeros(count)),
        lambda old, _: np.hstack([old, matrix]) if next(numbers) == predictor else old,
    )
    further = (
        replace(p, columns=np.append(p.columns, columns)) if number == predictor else p
        for number, p in enumerate(model.further, 1)
    )
    return replace(
        model,
        names=(*model.names, *(f"{term.name}[{label}]" for term in terms for label in labels)),
        triangle=None,
        blocks=(*model.blocks, block),
        further=tuple(further),
    )


def keep_groups(model: Model, terms: list[int]) -> Model:
    """The model with all other group terms at zero."""
    assert model.rows is not None
    numbers = iter(range(len(model.groups)))
    main, *further = (
        replace(rows, groups=tuple(members for members in rows.groups if next(numbers) in terms))
        for rows in (model.rows, *model.rows.further)
    )
    groups = tuple(model.groups[term] for term in terms)
    return replace(model, rows=replace(main, further=tuple(further)), groups=groups)


def _rewrite(
    model: Model, weights: Callable[[Floats], Floats], matrix: Callable[[Floats, Integers], Floats]
) -> Model:
    """Map all weights on coefficients, and each predictor's matrix, given with its columns."""
    rows: Rows | None = model.rows
    if rows is not None:
        pairs = zip((rows, *rows.further), model.predictors, strict=True)
        main, *further = (replace(own, matrix=matrix(own.matrix, p.columns)) for own, p in pairs)
        rows = replace(main, further=tuple(further))
    sites = tuple(replace(site, weights=weights(site.weights)) for site in model.sites)
    scales = (
        s if s.weights is None else replace(s, weights=weights(s.weights))
        for s in model.hyperparameters
    )
    return replace(model, rows=rows, sites=sites, hyperparameters=tuple(scales))
