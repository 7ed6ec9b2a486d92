"""Earlier studies' rows, read with the trial's own formula.

Centres, scales and knots are the trial's. Levels are those of all the studies together, and each
study's groups are its own.
"""

from __future__ import annotations

import os
import reprlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from priorwise.data.columns import Level, listing, look, shown
from priorwise.data.design.design import Design, Recipe, build_design
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.learn import Pass, Summaries
from priorwise.data.design.levels import Seen, translate
from priorwise.data.opening import check_columns, open_source
from priorwise.data.rows import GroupRows, Rows
from priorwise.data.table import Table, as_table
from priorwise.errors import PriorwiseError, PriorwiseWarning, warn

MOST_STUDIES = 100  # each has a refit for its verdict. More are a group term's job


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """An earlier study's patients, for `fit` to borrow from.

    Args:
        data: Its rows, with the columns that the formula uses: a data frame or a file's path.
        drift: A belief about how far its level lies from today's, on the linear predictor; or a
            mapping from keys to such beliefs. 0 pools. By default it is LPTN(0, 0.2, rho=0.8),
            times sigma where there is one.
        weight: The power on its likelihood, from 0 to 1.
        label: Its name in the results.
    """

    data: Any
    drift: Any = None
    weight: float = 1
    label: str | None = None

    def __post_init__(self) -> None:
        weight = self.weight
        if isinstance(weight, bool) or not isinstance(weight, Real) or not 0 <= float(weight) <= 1:
            raise PriorwiseError(
                "A history's weight is the share of its patients that count, from 0 to 1; it is "
                f"{reprlib.repr(weight)}. To let the data decide how much to borrow, use drift=."
            )
        if self.label is not None and not (isinstance(self.label, str) and self.label.strip()):
            raise PriorwiseError(f"A history's label is text; it is {reprlib.repr(self.label)}.")
        object.__setattr__(self, "weight", float(weight))
        if isinstance(self.drift, Mapping):
            object.__setattr__(self, "drift", dict(self.drift))

    def __repr__(self) -> str:
        path = isinstance(self.data, str | os.PathLike)
        options = {"drift": self.drift, "weight": self.weight, "label": self.label}
        given = (f", {k}={v!r}" for k, v in options.items() if v is not None and v != 1)
        return f"History({repr(os.fspath(self.data)) if path else 'earlier'}{''.join(given)})"

    def without_rows(self) -> History:
        """All that it says but a frame."""
        return self if isinstance(self.data, str | os.PathLike) else replace(self, data=None)


@dataclass(frozen=True, eq=False)
class Earlier:
    """One study as numbers, in the trial's columns. Its weight is yet to be applied."""

    given: History  # whose label is empty if it is the only one and has none
    rows: Rows


def studies_in(history: Any) -> tuple[History, ...]:
    """What `fit` takes as `history`, each with a label of its own."""
    listed = history if isinstance(history, list | tuple) else [history] * (history is not None)
    if not all(isinstance(each, History) for each in listed):
        raise PriorwiseError(
            "history= takes pw.History(old), or a list of them, where `old` holds an earlier "
            "study's rows. For a study of which you have only a summary, use priors=."
        )
    if len(listed) > MOST_STUDIES:
        raise PriorwiseError(
            f"history= takes at most {MOST_STUDIES} studies. Fit more with a term (1 | study)."
        )
    if len(listed) > 1:
        listed = [replace(each, label=each.label or str(at)) for at, each in enumerate(listed, 1)]
    if len({each.label for each in listed}) < len(listed):
        raise PriorwiseError("Two earlier studies have the same label. Give each its own.")
    return tuple(listed)


def title_of(label: str | None) -> str:
    """A study in a sentence."""
    return "the history" + f" {label!r}" * bool(label)


@contextmanager
def about(study: History) -> Iterator[None]:
    """Say which study an error or a warning is about."""
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
    except PriorwiseError as error:
        raise type(error)(f"In {title_of(study.label)}: {error}") from None
    for each in caught or ():
        if issubclass(each.category, PriorwiseWarning):
            warn(f"In {title_of(study.label)}: {each.message}")
        else:
            warnings.warn(each.message, stacklevel=1)


class Joiner:
    """Reads the earlier studies for a blank recipe, and takes part in learning it."""

    def __init__(
        self, studies: Sequence[History], recipe: Recipe, names: list[str], refuse: bool
    ) -> None:
        if studies and recipe.formula.series:
            raise PriorwiseError(
                "history= needs independent errors. Use a group term such as (1 | id) in place of "
                "ar() or unstructured(), or fit the earlier study and carry it with as_prior()."
            )
        self.notes: list[str] = []
        self.tables: dict[History, Table] = {}
        self.whole: dict[History, Table] = {}  # with the rows that are left out
        for study in studies:
            if not study.weight:
                self.notes.append(f"Left out {title_of(study.label)}, whose weight is zero.")
                continue
            with about(study):
                self.tables[study] = self._read(study, recipe, names, refuse)

    def _read(self, study: History, recipe: Recipe, names: list[str], refuse: bool) -> Table:
        source, weights = open_source(study.data, header=names), recipe.weights
        wanted = [n for n in names if n != weights.freq_weights or n in source.columns]
        try:
            check_columns(wanted, source.columns)
        except PriorwiseError as error:
            cure = "If all its rows have one value there, add it, as in old.assign(arm='placebo')."
            raise PriorwiseError(f"{error} {cure}") from None
        self.whole[study] = as_table(source.load(wanted), wanted)
        table, counts = recipe.select(self.whole[study], refuse, recipe.keys)
        counts.require_rows()
        self.notes += (
            f"In {title_of(study.label)}: {n}" for n in (*source.notes, *counts.report())
        )
        return table

    def joined(self, run_pass: Pass) -> Pass:
        """A pass that finds levels in every study, and all else in the trial alone."""

        def run(function: Callable[[Table], Summaries]) -> Summaries:
            found = run_pass(function)
            for study, table in self.tables.items():
                if all(isinstance(each, Seen) for each in found):
                    with about(study):
                        found = [*map(_together, found, function(table))]
            return found

        return run if self.tables else run_pass

    def encode(self, recipe: Recipe, trial: Table) -> tuple[Design, tuple[Earlier, ...]]:
        """The design, with every study's groups, and each earlier study's rows."""
        if not self.tables:
            return build_design(recipe), ()
        groups, found = _groups(recipe, trial), []
        for study, table in self.tables.items():
            with about(study):
                self.notes += _new_levels(recipe, trial, table, title_of(study.label))
                design = build_design(replace(recipe, groups=(own := _groups(recipe, table))))
                timeline = recipe.timeline(self.whole[study], apart=True)
                rows = design.rows(Evaluator(table, recipe.states, timeline))
            terms = [term for each in (design, *design.further.values()) for term in each.groups]
            members = [
                GroupRows(each.level + len(groups[term.grouping.name]), each.value)
                for term, each in zip(terms, rows.all_groups, strict=True)
            ]
            found.append(Earlier(study.without_rows(), rows.with_groups(members)))
            for name, levels in own.items():
                groups[name] += ([*a, f"{b} ({study.label or 'history'})"] for *a, b in levels)
        return build_design(replace(recipe, groups=groups)), tuple(found)


def _together(own: Seen, other: Seen) -> Seen:
    """The levels of both. The trial's first stays first, if it has others to be compared with."""
    if len(own.declared) > 1:  # of groups, which `encode` finds again
        return own
    levels = [level for (level,) in own.in_order()]
    more = translate([level for (level,) in other.in_order()], levels)
    declared = own.declared[0] or (levels[:1] if len(levels) > 1 and {*more} - {*levels} else [])
    return Seen(own.combinations | {(level,) for level in more}, [declared], own.rows + other.rows)


def _groups(recipe: Recipe, table: Table) -> dict[str, list[list[Level]]]:
    formula, evaluator = recipe.formula.whole, Evaluator(table, recipe.states)
    keys = {
        g.name: [evaluator.labels(formula.factors[k]) for k in g.keys] for g in formula.groupings
    }
    return {name: [*map(list, Seen.of(labels).in_order())] for name, labels in keys.items()}


def _new_levels(recipe: Recipe, trial: Table, table: Table, title: str) -> Iterator[str]:
    """Notes on the levels that only the history has. Another spelling of today's is refused."""
    for label, node in recipe.formula.whole.factors.items():
        if levels := recipe.states.get(label, {}).get("levels"):
            today, then = (
                [
                    levels[at]
                    for at in np.unique(Evaluator(t, recipe.states).level_codes(node, levels))
                ]
                for t in (trial, table)
            )
            looks = {look(level): level for level in today}
            new = [level for level in then if level not in today]
            for level in new:
                if (twin := looks.get(look(level))) is not None:
                    raise PriorwiseError(
                        f"`{label}` holds {shown(level)}, where today's rows have {shown(twin)}. "
                        "Spell them alike."
                    )
            if len(new) == len(then) and len(today) > 1:
                raise PriorwiseError(
                    f"`{label}` holds {listing(new)}, and today's rows {listing(today)}. With no "
                    "level in common there is nothing to borrow. Code them alike."
                )
            if new:
                yield f"In `{label}`, only {title} has {listing(new)}."
