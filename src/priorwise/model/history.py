"""A trial's model takes in earlier studies' rows, and gives them up again.

The model is built from the trial alone, so no default prior follows the history. Then each study's
rows go beneath the trial's, with frequencies times its weight, and its drifts become the last
columns of their predictors. Those are zero in the trial's rows and in any new ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.design.design import with_drifts
from priorwise.data.history import Earlier, about
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows, stacked
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import Censorable, last_time
from priorwise.model.assign import Assignment
from priorwise.model.build import belief_sites, with_whole_beliefs
from priorwise.model.drifts import Drift, read_drifts
from priorwise.model.layout import Layout
from priorwise.model.model import Model, Site, Study
from priorwise.model.predictors import whole_matrix
from priorwise.model.response import checked
from priorwise.model.times import for_times
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors import Normal


def for_all_times(prepared: Prepared, family: Family, priors: Any) -> tuple[Prepared, Family]:
    """`for_times`, with a baseline that suits every study's times, since they all share it."""
    own = prepared.rows
    if not (prepared.history and own and (own.censored or isinstance(family, Censorable))):
        return for_times(prepared, family, priors)
    parts = [own, *(_weighted(study) for study in prepared.history)]
    try:
        every, bound = for_times(replace(prepared, rows=stacked(parts)), family, priors)
    except PriorwiseError as error:
        for_times(prepared, family, priors)  # which speaks first, if the fault is the trial's
        raise PriorwiseError(f"In the history: {error}") from None
    assert every.rows is not None
    responses = np.split(every.rows.response, np.cumsum([len(part.size) for part in parts]))
    history = tuple(
        replace(study, rows=replace(study.rows, response=response))
        for study, response in zip(prepared.history, responses[1:], strict=False)
    )
    added = (f"With the history: {note}" for note in every.notes[len(prepared.notes) :])
    own, notes = replace(own, response=responses[0]), (*prepared.notes, *added)
    bound = replace(bound, last=last_time(own.response))  # type: ignore[type-var]
    return replace(prepared, rows=own, history=history, notes=notes), bound


def _weighted(study: Earlier) -> Rows:
    return replace(study.rows, frequency=study.rows.frequency * study.given.weight)


def borrow(prepared: Prepared, model: Model) -> tuple[Prepared, Model]:
    """Both with `prepared.history` taken in. The prepared rows stay the trial's own."""
    if not prepared.history:
        return prepared, model
    assert prepared.rows is not None
    studies, drifts = [], []
    for study in prepared.history:
        with about(study.given):
            alone = replace(prepared, rows=study.rows, triangle=None, glimpse=None)
            studies.append(replace(study, rows=checked(alone, model.family).rows))  # type: ignore[arg-type]
            drifts.append(read_drifts(prepared, model.family, study))
    every = [drift for own in drifts for drift in own]
    count = 1 + len(prepared.design.further)
    design = with_drifts(
        prepared.design, [[d.name for d in every if d.number == n] for n in range(count)]
    )
    layout, own = Layout.of(design), _with_columns(prepared.rows, every, ())
    parts = [
        _with_columns(_weighted(s), every, its) for s, its in zip(studies, drifts, strict=True)
    ]
    model, rows = _laid_out(model, layout), stacked([own, *parts])
    by_trials = bool(design.recipe.weights.trials)
    model = replace(
        model,
        rows=rows,
        triangle=model.triangle and reduce_rows(rows),
        sites=(*model.sites, *_sites(every, layout, model)),
        history=tuple(
            _record(*each, layout, by_trials) for each in zip(studies, drifts, strict=True)
        ),
    )
    more = (0, len(design.drifts))
    moments: dict[str, Any] = {
        name: np.pad(getattr(prepared, name), more) for name in ("column_mean", "column_sd")
    }
    triangle = prepared.triangle and reduce_rows(own)
    return replace(
        prepared, design=design, rows=own, triangle=triangle, history=(), **moments
    ), with_whole_beliefs(model, design)


def _with_columns(rows: Rows, every: Sequence[Drift], own: Sequence[Drift]) -> Rows:
    """The rows with a column for every drift, which is zero unless it is one of their own."""
    formulas, zero = [], np.zeros(len(rows.size))
    for number, each in enumerate((rows, *rows.further)):
        more = [drift.values if drift in own else zero for drift in every if drift.number == number]
        formulas.append(replace(each, matrix=np.vstack([each.matrix.T, *more]).T, further=()))
    return replace(formulas[0], further=tuple(formulas[1:]))


def _laid_out(model: Model, layout: Layout) -> Model:
    """The same priors, on the coefficients' places among more of them."""
    place = {name: column for column, name in enumerate(layout.names)}
    places = np.array([place[name] for name in model.names], np.int64)

    def moved(weights: Floats) -> Floats:
        return np.bincount(places, weights, len(place)).astype(float)

    return replace(
        model,
        names=layout.names,
        hyperparameters=tuple(
            scale if scale.weights is None else replace(scale, weights=moved(scale.weights))
            for scale in model.hyperparameters
        ),
        sites=tuple(
            replace(s, weights=moved(s.weights), curved=s.curved and s.curved.moved(places))
            for s in model.sites
        ),
        blocks=tuple(replace(block, columns=places[block.columns]) for block in model.blocks),
        bounds=tuple(replace(bound, column=int(places[bound.column])) for bound in model.bounds),
        further=layout.predictors[1:],
        ancillary=layout.ancillary,
    )


def _sites(drifts: Sequence[Drift], layout: Layout, model: Model) -> list[Site]:
    given, limits = Assignment(), Assignment()
    for drift in drifts:
        weights = {
            layout.names.index(name): w for name, w in ({drift.name: 1.0} | drift.along).items()
        }
        given.beliefs += [(drift.name, weights, belief) for belief in drift.beliefs]
        if drift.limit:
            own = {layout.names.index(drift.name): 1.0}
            limits.beliefs.append((f"limit on {drift.name}", own, drift.limit))
    defaults = (replace(site, default=True) for site in belief_sites(limits, layout, model.family))
    return [*belief_sites(given, layout, model.family), *defaults]


def _record(study: Earlier, drifts: Sequence[Drift], layout: Layout, by_trials: bool) -> Study:
    rows = study.rows
    return Study(
        label=study.given.label or "",
        rows=len(rows.size),
        observations=float(np.sum(rows.frequency * (rows.size if by_trials else 1))),
        weight=study.given.weight,
        drifts=tuple(layout.names.index(drift.name) for drift in drifts),
        pooled=tuple(layout.names.index(drift.name) for drift in drifts if drift.pooled),
    )


def earlier_rows(model: Model) -> list[Rows]:
    """Each earlier study's, with its weight in their frequencies."""
    assert model.rows is not None
    ends = len(model.rows.size) - np.cumsum([0, *(s.rows for s in model.history[::-1])])[::-1]
    return [model.rows.take(slice(*ends[at : at + 2])) for at in range(len(model.history))]


def with_own_rows(model: Model, rows: Rows) -> Model:
    """The model with other rows in place of the trial's. Any history stays."""
    rows = stacked([rows, *earlier_rows(model)]) if model.history else rows
    return replace(model, rows=rows, triangle=model.triangle and reduce_rows(rows))


def without_history(prepared: Prepared, model: Model) -> Model:
    """The model that borrows from no earlier patient. Its other priors and its names stay.

    A coefficient that is left with no row and no prior, as a drift is, is held by a default
    standard normal, which reaches nothing else.
    """
    if not model.history:
        return model
    drifts = [column for study in model.history for column in study.drifts]
    sites = [site for site in model.sites if not site.weights[drifts].any()]
    rows = model.own_rows
    triangle = model.triangle and (reduce_rows(rows) if rows else prepared.triangle)
    model = replace(model, rows=rows, triangle=triangle, history=())
    idle = ~_used(model) & ~np.any(
        [np.zeros(len(model.names)), *(s.weights for s in sites)], axis=0
    )
    for block in model.blocks:
        idle[block.columns] = False
    for at in np.flatnonzero(idle).tolist():
        sites.append(Site(model.names[at], np.eye(1, len(idle), at)[0], Normal(0, 1), default=True))
    return replace(model, sites=tuple(sites))


def _used(model: Model) -> Booleans:
    """The columns that are not zero in every row."""
    if model.rows is not None:
        return np.count_nonzero(whole_matrix(model, model.rows), axis=0) > 0
    assert model.triangle is not None
    return np.count_nonzero(model.triangle.factor[:, :-1], axis=0) > 0
