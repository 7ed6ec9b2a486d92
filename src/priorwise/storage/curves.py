"""What a saved fit keeps of its curves, and whether that fits together once it is loaded."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.curves.chain import CurveInput
from priorwise.data.curved import CurveRows
from priorwise.data.design.curves import chain_of, is_learned, order_of
from priorwise.data.design.timeline import Timeline, without_dates
from priorwise.model.model import Model
from priorwise.results.curves import final_stocks, site_draws, with_rises
from priorwise.results.result import Result
from priorwise.storage.checks import need, need_numbers, need_places


def with_curves_kept(bare: Result, whole: Result) -> Result:
    """With the fitted times, if it has rows. If not, with draws in place of what holds inputs."""
    model, timeline = bare.model, whole.design.timeline
    if model.rows is not None:
        kept: dict[str, Any] = {"timeline": without_dates(timeline)} if timeline else {}
        return replace(bare, stored={**bare.stored, **kept})
    if not model.curves:
        return bare
    keys = {site.key: site_draws(whole, site) for site in model.sites if site.curved}
    rises = {**bare.stored, "rises": with_rises(whole).coefficients}
    sites = tuple(replace(s, curved=s.curved and CurveRows((), ())) for s in model.sites)
    return replace(
        bare,
        prepared=replace(bare.prepared, triangle=None),
        model=replace(model, sites=sites, triangle=None),
        stored={**rises, "stocks": final_stocks(whole), "curved keys": keys},
    )


def with_timeline(result: Result) -> Result:
    """A loaded fit whose design has the fitted times again, if they were kept."""
    if (timeline := result.stored.get("timeline")) is None:
        return result
    design = replace(result.design, timeline=timeline)
    return replace(result, prepared=replace(result.prepared, design=design))


def check_curves(result: Result) -> None:
    """Raise ValueError unless the curves, their inputs and the draws agree."""
    model, design, states = result.model, result.design, result.design.recipe.states
    sample = result.posterior.hyperparameters.shape[:2]
    learned = [node for node in design.curves if is_learned(node, states)]
    need(
        [states[node.label]["number"] for node in learned] == [*range(len(model.curves))], "curves"
    )
    for node in design.curves:
        chain, state = chain_of(node, states), states[node.label]
        counts = [len(curve.parameters(np.array([1.0, 2.0]))) for curve in chain.curves]
        need([*chain.firsts, len(chain.reference)] == np.cumsum([0, *counts]).tolist(), "curves")
        shape = (len(state.get("ends", ())), len(counts))
        need(not order_of(node) or np.shape(state["stocks"]) == shape, "curves")
        if node in learned:
            term = model.curves[state["number"]]
            need(vars(term.chain) == vars(chain) and len(term.scales) == sum(counts), "curves")
            need_places(np.array(term.scales) + 1, len(model.hyperparameters) + 1, "curves")
            if order_of(node) and model.rows is None:
                need_numbers(
                    result.stored["stocks"][node.label], (sample[0] * sample[1], *shape), "curves"
                )
    for draws in result.stored.get("curved keys", {}).values():
        need_numbers(draws, sample, "curves")
    if (rises := result.stored.get("rises")) is not None:
        need_numbers(rises, result.posterior.coefficients.shape, "curves")
    for site in model.sites:
        _check_rows(model, site.curved, len(model.names), None)
    for rows in (model.rows, *model.rows.further) if model.rows else ():
        _check_rows(model, rows.curved, rows.matrix.shape[1], len(rows.size))
    if (timeline := result.stored.get("timeline")) is not None:
        need(isinstance(timeline, Timeline) and not (timeline.is_new or timeline.fitted), "curves")
        arrays = [*timeline.table.columns.values(), *(p.time for p in timeline.places.values())]
        need(all(len(each) == len(timeline.table) for each in arrays), "curves")


def _check_rows(model: Model, curved: CurveRows | None, width: int, count: int | None) -> None:
    for given in curved.inputs if curved else ():
        _check_input(model, given)
    for each in curved.columns if curved else ():
        assert curved is not None
        need(each.column in range(width) and each.inputs, "curves")
        need(count in (None, len(each.multiplier)), "curves")
        for at in each.inputs:
            need(at in range(len(curved.inputs)), "curves")
            need_numbers(each.multiplier, curved.inputs[at].point.shape, "curves")


def _check_input(model: Model, given: CurveInput) -> None:
    size = len(given.values)
    need(given.term in range(len(model.curves)) and given.resumes is None, "curves")
    need_numbers(given.values, (size,), "curves")
    need_places(given.point, size, "curves")
    need_places(given.bounds, size + 1, "curves")
    need(given.bounds[0] == 0 and given.bounds[-1] == size, "curves")
    need((np.diff(given.bounds) > 0).all(), "curves")
