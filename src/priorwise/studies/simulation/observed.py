"""Random effects that observed rows share with the rows still to be simulated.

A site's new patients have the effect that its observed ones had. So such effects are drawn from
their posterior given those responses, with every other parameter fixed at the truth.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.data.rows import GroupRows, Rows
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.inference.solve import solve
from priorwise.model.curves import rows_with
from priorwise.model.effects import term_sets
from priorwise.model.errors import with_known_errors
from priorwise.model.layout import qualified
from priorwise.model.model import Group, Hyperparameter, Model, Predictor, Site
from priorwise.model.predictors import linear_predictors, predictor_of_terms
from priorwise.numerics.arrays import Floats
from priorwise.priors import Normal
from priorwise.structures.correlation import pairs
from priorwise.structures.effects import EffectCovariance
from priorwise.studies.simulation.truth import Scenario, SharedEffects

_CHAINS, _DRAWS = 4, 1000
_NEGLIGIBLE = 1e-3  # of the smallest spread: the sd of an intercept, which every engine needs


def with_observed(scenario: Scenario, model: Model, observed: Floats, seed: int) -> Scenario:
    """The scenario for a design that has these responses, which are NaN in the other rows."""
    assert model.rows is not None
    seen, groups = ~np.isnan(observed), model.rows.all_groups
    if not seen.any():
        return scenario
    member, spread = scenario.clusters or (np.arange(len(seen)), 0.0)
    if spread and np.isin(member[~seen], member[seen]).any():
        raise PriorwiseError(
            "A cluster has both observed and blank responses, and cluster= has no model of the "
            "effect that they share. Use a group term such as (1 | g) in its place."
        )
    scenario = replace(scenario, observed=observed)
    terms = [term for term, sd in enumerate(scenario.group_sd) if sd]
    shared = any(np.isin(groups[t].level[~seen], groups[t].level[seen]).any() for t in terms)
    if not (shared or scenario.coefficient_sd.any()):
        return scenario
    reduced = _effects_model(scenario, model, observed, terms)
    reduced = with_known_errors(model, scenario.hyperparameters(model), reduced)
    posterior = solve(reduced, _DRAWS, _CHAINS, np.random.SeedSequence([seed, 2]))
    held = [*(predictor.columns[0] for predictor in reduced.predictors), *reduced.ancillary]
    effects = {
        term: (np.unique(groups[term].level[seen]), np.concatenate(draws))
        for term, draws in zip(terms, posterior.effects, strict=True)
    }
    smooths = np.delete(np.concatenate(posterior.coefficients), held, axis=1)
    return replace(scenario, shared=SharedEffects(smooths, effects))


def _known_spreads(
    scenario: Scenario, model: Model, rows: Rows, terms: list[int]
) -> tuple[list[Hyperparameter], list[Group], list[tuple[int, GroupRows]]]:
    """The true scales, these terms with the levels that the rows have, and each one's predictor."""
    own, groups, members = model.hyperparameters[0], [], []
    scales = [Hyperparameter(own.name, scenario.scale, transform=own.transform)]
    sets = ([term for term in each if term in terms] for each in term_sets(model.groups))
    for together in filter(None, sets):
        root, size = scenario.group_root(together), len(together)
        joint = EffectCovariance("", len(scales), np.arange(size), root, root) if size > 1 else None
        for term in together:
            group, member = model.groups[term], rows.all_groups[term]
            levels, level = np.unique(member.level, return_inverse=True)
            labels = tuple(group.levels[at] for at in levels)
            groups.append(Group(group.name, labels, len(scales), joint))
            members.append((predictor_of_terms(rows)[term], GroupRows(level, member.value)))
            scales.append(Hyperparameter(group.name, 1.0 if joint else scenario.group_sd[term]))
        scales += [Hyperparameter("cor", 0.0, transform="atanh")] * len(pairs(size))
    return scales, groups, members


def _effects_model(scenario: Scenario, model: Model, observed: Floats, terms: list[int]) -> Model:
    """The observed rows, in which only the smooths and these group terms' effects are unknown."""
    assert model.rows is not None
    rows = replace(model.rows, response=observed).take(np.flatnonzero(~np.isnan(observed)))
    rows = rows_with(model, rows, scenario.hyperparameters(model))
    scales, groups, members = _known_spreads(scenario, model, rows, terms)
    known, sds = linear_predictors(model, rows, scenario.coefficients), scenario.coefficient_sd
    least = _NEGLIGIBLE * min([*sds[sds > 0], *(scenario.group_sd[term] for term in terms)])
    spreads: dict[str, float] = {}
    formulas, predictors = [], []
    for number, (each, its) in enumerate(zip(model.predictors, (rows, *rows.further), strict=True)):
        drawn, start = sds[each.columns] > 0, len(spreads)
        spreads[qualified(each.name, "Intercept")] = least
        spreads |= {model.names[at]: sds[at] for at in each.columns[drawn]}
        predictors.append(Predictor(each.name, np.arange(start, len(spreads)), True))
        matrix = np.column_stack([np.ones(len(its.matrix)), its.matrix[:, drawn]])
        kept = tuple(member for of, member in members if of == number)
        formulas.append(replace(its, matrix=matrix, offset=known[number], groups=kept, further=()))
    rows = replace(formulas[0], further=tuple(formulas[1:]))
    beliefs = {name: Normal(0, sd) for name, sd in spreads.items()}
    beliefs |= {model.names[at]: Normal(scenario.coefficients[at], least) for at in model.ancillary}
    sites = map(Site, beliefs, np.eye(len(beliefs)), beliefs.values())
    return Model(
        names=tuple(beliefs),
        intercept=True,
        family=scenario.family(model).with_floor(0.0),
        rows=rows,
        triangle=reduce_rows(rows) if model.family.gaussian else None,
        hyperparameters=tuple(scales),
        sites=tuple(sites),
        groups=tuple(groups),
        further=tuple(predictors[1:]),
        ancillary=tuple(range(len(spreads), len(beliefs))),
    )
