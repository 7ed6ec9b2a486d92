"""Effects for groups that the fit has not seen: one for each, which all its rows share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.opening import load_columns
from priorwise.data.rows import GroupRows, Rows
from priorwise.model.effects import from_standard
from priorwise.results.result import Result
from priorwise.results.splits import check_drawn


def with_new_groups(result: Result, rows: Rows, data: Any) -> tuple[Result, Rows]:
    """A posterior that has those groups too, and the rows numbered for it.

    A group's draws depend only on its label, so they are the same in every table that names it.
    """
    if not any((group.level < 0).any() for group in rows.all_groups):
        return result, rows
    posterior, noise, members = result.posterior, [], []
    shape = posterior.hyperparameters.shape[:2]
    terms = zip(_key_columns(result.design), rows.all_groups, posterior.effects, strict=True)
    for term, (names, group, seen) in enumerate(terms):
        unseen, level = np.flatnonzero(group.level < 0), group.level.copy()
        _, first, place = np.unique(level[unseen], return_index=True, return_inverse=True)
        check_drawn(len(first), result.draw_count, "Take fewer new groups at a time.")
        labels = load_columns(data, names).iloc[rows.position[unseen[first]]]
        own = np.empty((len(first), *shape))
        for target, label in zip(own, labels.itertuples(index=False), strict=True):
            spelt = [str(value).removesuffix(".0") for value in label]
            seed = result.stream(f"new group {term}")
            seed = np.random.SeedSequence(seed.entropy, spawn_key=tuple(repr(spelt).encode()))
            np.random.default_rng(seed).standard_normal(out=target)
        level[unseen] = seen.shape[-1] + place
        noise.append(np.moveaxis(own, 0, -1))
        members.append(GroupRows(level, group.value))
    new = from_standard(result.model, posterior.hyperparameters, noise)
    effects = tuple(np.concatenate(pair, -1) for pair in zip(posterior.effects, new, strict=True))
    return replace(result, posterior=replace(posterior, effects=effects)), rows.with_groups(members)


def _key_columns(design: Design) -> list[list[str]]:
    """Those that name the groups, for each term of every formula."""
    terms = (term for each in (design, *design.further.values()) for term in each.groups)
    return [list(design.recipe.formula.variables(term.grouping.keys)) for term in terms]
