"""Passes over the rows that learn a formula's levels and transforms."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse, islice
from typing import Any

import numpy as np

from priorwise.curves.base import Parameter
from priorwise.data import limits
from priorwise.data.columns import Labels, Level, is_text, listing, look, number_in, numbers_in
from priorwise.data.design.censored import check_spellings, compared_labels, learn_event
from priorwise.data.design.curves import (
    checked_input,
    curve_nodes,
    is_learned,
    learn_parameters,
    order_of,
    parameters_of,
    source,
)
from priorwise.data.design.design import Recipe
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.levels import Seen, translate
from priorwise.data.design.outcomes import check_formula, response_levels, subject
from priorwise.data.design.series import SeriesTerm
from priorwise.data.design.timeline import Timeline, learn_ends, learn_times
from priorwise.data.design.times import describe
from priorwise.data.files.cells import looks_like_date, unreadable_dates
from priorwise.data.formula.expressions import CENSORED, WHOLE_FACTORS, Node, column_node
from priorwise.data.formula.parts import Formula, Grouping
from priorwise.data.selection import Weights, weights_in
from priorwise.data.summaries import Tally
from priorwise.data.table import Table
from priorwise.data.transforms.learned import TRANSFORMS
from priorwise.errors import PriorwiseError, warn
from priorwise.families.base import Family
from priorwise.families.levels import Levelled

Summaries = Sequence[Any]  # of some rows. Each can be added to its like, of other rows
Pass = Callable[[Callable[[Table], Summaries]], Summaries]  # a function's, over all usable rows
_COUNT_OR_BAND = re.compile(r"\d*|\.|[<>≤≥]=? ?\d+|\d+ ?(\+|[-–] ?\d+|(or|and) [a-z]+)")  # 3+, 1-2


def blank_recipe(formula: Formula, weights: Weights, sample: Table) -> Recipe:
    numeric = {name for name, column in sample.columns.items() if not is_text(column)}
    # Text that must be numbers is converted first, so that a mark such as NA counts as missing.
    for node in _nodes_in_calls(formula):
        if node.operation not in ("I", "C", "strata", "Eq", "NotEq", "In", "NotIn"):
            sides = node.arguments[:-1] if node.operation == "Surv" else node.arguments
            sides = sides[:1] if node.operation == "curve" else sides
            numeric.update(side.value for side in sides if side.operation == "column")
    if formula.response.operation == "Surv":
        numeric.update(_numbers_as_text(formula.response.arguments[-1], sample))
    return Recipe(formula, weights, frozenset({*numeric, *weights.names}), {}, {}, None)


def _numbers_as_text(node: Node, sample: Table) -> list[str]:
    """The node's column, if it holds nothing but numbers and marks such as NA."""
    column = sample.columns.get(node.value) if node.operation == "column" else None
    return [node.value] if isinstance(column, Labels) and None not in numbers_in(column) else []


class Learner:
    """Fills in a blank recipe. `sample` is some or all of the rows, before any is left out."""

    def __init__(self, recipe: Recipe, sample: Table, run_pass: Pass) -> None:
        self.recipe, self.sample, self.run_pass = recipe, sample, run_pass
        self.notes: list[str] = []

    def learn(self, binary: bool, event: Any, family: Family | None = None) -> Recipe:
        formula = self.recipe.formula.whole
        self._check_roles(formula)
        left = formula.response
        binary = binary and not (self.recipe.weights.trials or left.operation in CENSORED)
        if event is not None and not (binary or left.operation == "Surv"):
            raise PriorwiseError(
                "event= applies only to a binomial response without trials, or to Surv()."
            )
        self._learn_transforms()
        labels = dict.fromkeys(chain(*formula.terms, *(g.slope for g in formula.groupings)))
        factors = list(filter(self._is_factor, map(formula.factors.__getitem__, labels)))
        for node in factors:
            _refuse_measurements_as_text(node, self.sample)
        labelled = binary or self.recipe.weights.trials or isinstance(family, Levelled)
        if not labelled and self._is_factor(left):
            _refuse_labels(formula.response, self.sample)
        found = self._survey(factors, _see_factor)
        coded = (s for node, s in zip(factors, found, strict=True) if node.operation != "strata")
        columns = sum(len(seen.combinations) - 1 for seen in coded)
        limits.enforce(columns, limits.COLUMNS, "columns in a formula's factors")
        for node, seen in zip(factors, found, strict=True):
            self._learn_levels(node, seen)
        keys = [[formula.factors[key] for key in grouping.keys] for grouping in formula.groupings]
        for grouping, seen in zip(formula.groupings, self._survey(keys, _see), strict=True):
            self._learn_groups(grouping, seen)
        if term := SeriesTerm.of(formula, {}):  # such rows are never streamed
            (state,) = self._survey([term], SeriesTerm.learn)
            self._note_lookalikes(term.time.label, state.get("visits", ()))
            self.recipe.states[term.written.name] = state
        if isinstance(family, Levelled):
            return replace(self.recipe, outcomes=self._categories(family))
        if left.operation == "Surv":
            return replace(self.recipe, outcomes=self._event(left.arguments[-1], event))
        if binary:
            (seen,) = self._survey([[formula.response]], _see)
            return replace(self.recipe, outcomes=self._outcomes(event, seen))
        return self.recipe

    def learn_curves(
        self, used: Table, priors: Any
    ) -> tuple[Timeline | None, dict[str, Parameter]]:
        """The fitted times, and the parameters by their keys. Such rows are never streamed."""
        recipe, states, parameters = self.recipe, self.recipe.states, dict[str, Parameter]()
        nodes = curve_nodes(recipe.formula)
        limits.enforce(len(nodes), limits.CURVES, "curves in a formula")
        for at, node in enumerate(nodes):
            x = checked_input(node, Evaluator(used, states).finite(source(node)), used)
            own = list(parameters_of(node, x))
            state = learn_parameters(node, own, priors, [states[n.label] for n in nodes[:at]])
            times = learn_times(node, recipe.every_row(self.sample)) if order_of(node) else {}
            states[node.label] = state | times
            parameters = {key: each for _, key, each in own} | parameters
            known = zip(state["names"], state["reference"], state["learned"], strict=True)
            notes = [f"{name} is fixed at {v:g}." for name, v, learned in known if not learned]
            if times and (step := describe(times["clock"])) != "1":
                notes.append(f"What is carried over decays once in each step of {step}.")
            self.notes += [note for note in notes if note not in self.notes]
        for grouping in recipe.formula.whole.groupings:
            for label in grouping.slope:
                if is_learned(recipe.formula.factors[label], states):
                    raise PriorwiseError(
                        f"A curve that is learned cannot be the slope of `{grouping.name}`. For a "
                        f"coefficient in each group, write C({grouping.keys[0]}):{label}; or fix "
                        "the curve's parameters with numbers in priors."
                    )
        evaluator = Evaluator(used, states, recipe.timeline(self.sample))
        for node in filter(order_of, nodes):
            states[node.label] |= learn_ends(node, evaluator)
        return evaluator.timeline, parameters

    def _event(self, status: Node, event: Any) -> dict[str, Any]:
        compared = compared_labels(status)
        columns = [*filter(self._is_factor, map(column_node, compared))]
        own, *others = self._survey([[node] for node in (status, *columns)], _see)
        for column, seen in zip(columns, others, strict=True):
            check_spellings(status, column.value, compared[column.value], _levels(seen))
        return learn_event(status, _levels(own), event)

    def _survey(self, subjects: Sequence[Any], summarise: Callable[..., Any]) -> Summaries:
        """Each subject's summary of the rows, from one pass."""
        states = self.recipe.states  # Dask sends the function to workers, so it holds no `self`
        return subjects and self.run_pass(
            lambda table: [summarise(subject, Evaluator(table, states)) for subject in subjects]
        )

    def _is_factor(self, node: Node) -> bool:
        if node.operation == "I":
            return self._is_factor(node.arguments[0])
        if node.operation == "column":
            return node.value not in self.recipe.numeric
        return node.operation in ("C", "strata")

    def _check_roles(self, formula: Formula) -> None:
        response, factors = formula.response, formula.factors
        for sentence, wrong in formula.idle:
            if wrong:
                raise PriorwiseError(sentence)
            warn(sentence)
        if response.operation in WHOLE_FACTORS - {"C"}:
            raise PriorwiseError(f"The response must be one column, not `{response.label}`.")
        _check_censoring(self.recipe.formula)
        if (response.label,) in formula.terms:
            raise PriorwiseError(f"`{response.label}` is on both sides of ~. Remove it from one.")
        for label in chain(*(term for term in formula.terms if len(term) > 1)):
            if factors[label].operation == "s":
                raise PriorwiseError(
                    f"`{label}` cannot be in an interaction. Use a fixed basis, as in "
                    "cr(x, df=4):g, or add the smooth with +."
                )
        for grouping in formula.groupings:
            smooth = any(factors[label].operation == "s" for label in grouping.slope)
            if smooth or any(factors[k].operation in WHOLE_FACTORS - {"C"} for k in grouping.keys):
                raise PriorwiseError(
                    f"In the group term `{grouping.name}`, the group must be a column, and the "
                    "slope cannot be a smooth. For a curve in each group, write (cr(x, df=3) | g)."
                )

    def _learn_transforms(self) -> None:
        """Inner transforms come first. A pass holds one tally at most, as each may be long."""
        nodes, columns = _nodes_in_calls(self.recipe.formula), 0
        waiting = {node.label: node for node in nodes if node.operation in TRANSFORMS}
        tallies = sum(map(_needs_tally, waiting.values()))
        limits.enforce(tallies, limits.BASES, "splines, polynomials and quantiles in a formula")
        summarise = partial(_summarise, self.recipe.weights.freq_weights)
        while waiting:
            ready = [node for node in waiting.values() if waiting.keys().isdisjoint(_inner(node))]
            ready = [*filterfalse(_needs_tally, ready), *islice(filter(_needs_tally, ready), 1)]
            for node, summary in zip(ready, self._survey(ready, summarise), strict=True):
                state = self.recipe.states[node.label] = state_of(waiting.pop(node.label), summary)
                columns += len(state.get("fields", ()))
            limits.enforce(columns, limits.COLUMNS, "columns in a formula's bases")

    def _learn_levels(self, node: Node, seen: Seen) -> None:
        name, levels = node.label, _levels(seen)
        if len(levels) > _most_levels(node) or len(levels) > max(100, 0.9 * seen.rows):
            raise _identifier(node, len(levels), seen.rows)
        declared = node.options.get("levels") or seen.declared[0]
        if not isinstance(declared, list) or any(isinstance(v, list | dict) for v in declared):
            raise PriorwiseError(f"In `{name}`, levels= takes a list, such as ['a', 'b'].")
        declared, present = list(dict.fromkeys(translate(declared, levels))), set(levels)
        if empty := [level for level in declared if level not in present and level != ""]:
            self.notes.append(f"`{name}` has no rows at {listing(empty)}: left out of its levels.")
        if node.options.get("levels"):
            levels = [level for level in declared if level in present]
        if len(levels) < 2:
            raise PriorwiseError(
                f"`{name}` has {'only the level ' + repr(levels[0]) if levels else 'no level'} in "
                "the rows used, so it has no effect to estimate. Take it out of the formula."
            )
        self._note_lookalikes(name, levels)
        if "NA" in present:
            self.notes.append(f"In `{name}`, NA is a level. A missing label is an empty cell.")
        self.recipe.states[name] = {"levels": levels}

    def _note_lookalikes(self, name: str, levels: Iterable[Level]) -> None:
        """They may be one label mistyped."""
        spellings: dict[str, Level] = {}
        for level in (level for level in levels if isinstance(level, str)):
            if (first := spellings.setdefault(look(level), level)) != level:
                self.notes.append(f"In `{name}`, {first!r} and {level!r} are separate levels.")
                return

    def _learn_groups(self, grouping: Grouping, seen: Seen) -> None:
        limits.enforce(len(seen.combinations), limits.GROUP_LEVELS, f"groups in `{grouping.name}`")
        if len(seen.combinations) == 1:
            self.notes.append(f"With one group, sd({grouping.name}) rests on its prior.")
        groups = self.recipe.groups[grouping.name] = [list(found) for found in seen.in_order()]
        self._note_lookalikes(grouping.keys[-1], (group[-1] for group in groups))

    def _categories(self, family: Levelled) -> dict[str, Any]:
        check_formula(self.recipe.formula, family)
        node = subject(left := self.recipe.formula.response)
        column = self.sample.columns[node.value] if node.operation == "column" else None
        (seen,) = self._survey([[left]], _see)
        levels = response_levels(left, family, column, _levels(seen))
        if unused := [
            level for level in translate(seen.declared[0], levels) if level not in levels
        ]:
            self.notes.append(f"`{node.label}` has no rows at {listing(unused)}: left out.")
        self._note_lookalikes(node.label, levels)
        return {"levels": levels, "ordered": family.ordered}

    def _outcomes(self, event: Any, seen: Seen) -> dict[str, Any]:
        name, levels = self.recipe.formula.response.label, _levels(seen)
        if event is None and not self._is_factor(self.recipe.formula.response):
            # Numbers stand as they are, and the family checks their range.
            return {"event": True if isinstance(levels[0], bool) else 1}
        if len(levels) == 1 and len(seen.declared[0]) == 2:
            levels = seen.declared[0]
        if len(levels) != 2:
            raise PriorwiseError(
                f"A binary response needs two labels, and `{name}` has {len(levels):,}: "
                f"{listing(levels)}. Correct the others, or empty them if they are missing."
                + ' For more, use family="categorical" or "ordinal".'
                * (len(levels) > 2)
            )
        chosen = levels[1] if event is None else translate([np.asarray(event).item()], levels)[0]
        if chosen not in levels:
            raise PriorwiseError(
                f"event={event!r} is not in `{name}`, which has {listing(levels)}."
            )
        return {"levels": levels, "event": levels[levels.index(chosen)]}


def _check_censoring(formula: Formula) -> None:
    nodes = [formula.factors[label] for label in formula.used]
    for node in nodes:
        if node.operation in CENSORED:
            raise PriorwiseError(f"`{node.label}` is a response. Write it left of ~.")
    strata = [node.label for node in nodes if node.operation == "strata"]
    if strata and formula.response.operation not in CENSORED:
        raise PriorwiseError(f"`{strata[0]}` needs Surv(time, event) left of ~. Or write C(x).")
    if len(strata) > 1 or (strata and (strata[0],) not in formula.terms):
        raise PriorwiseError(
            "The main formula takes one term of strata, added with +. For each combination of "
            "several columns, write strata(a, b)."
        )


def _nodes_in_calls(formula: Formula) -> Iterator[Node]:
    roots = (formula.response, *(formula.factors[label] for label in formula.used))
    return chain(*(root.walk() for root in roots if root.arguments))


def _inner(node: Node) -> Iterator[str]:
    """The labels of the transforms within this one."""
    return (part.label for part in node.arguments[0].walk() if part.operation in TRANSFORMS)


def _needs_tally(node: Node) -> bool:
    return TRANSFORMS[node.operation].summary is Tally


def state_of(node: Node, summary: Any) -> dict[str, Any]:
    """What a transform learns from the summary of its argument."""
    try:
        with np.errstate(all="ignore"):
            return TRANSFORMS[node.operation].learn(summary, **node.options)
    except (TypeError, ValueError) as error:
        raise PriorwiseError(f"Cannot compute `{node.label}`: {error}.") from error


def _summarise(frequency: str | None, node: Node, evaluator: Evaluator) -> Any:
    values = evaluator.finite(node.arguments[0])
    return TRANSFORMS[node.operation].summary.of(values, weights_in(evaluator.table, frequency))


def _see(nodes: Sequence[Node], evaluator: Evaluator) -> Seen:
    return Seen.of([evaluator.labels(node) for node in nodes])


def _see_factor(node: Node, evaluator: Evaluator) -> Seen:
    labels = evaluator.labels(node)
    if (count := np.count_nonzero(np.bincount(labels.codes))) > _most_levels(node):
        raise _identifier(node, int(count), len(labels))
    return Seen.of([labels])


def _levels(seen: Seen) -> list[Level]:
    levels = [level for (level,) in seen.in_order()]
    # The parts of a streamed file can differ in type.
    kinds = {type(level) for level in levels}
    if kinds == {int, float}:
        return [float(level) for level in levels]
    if kinds == {int, str} and not seen.declared[0]:
        return sorted(set(map(str, levels)))
    return levels


def _most_levels(node: Node) -> int:
    return limits.GROUP_LEVELS if node.operation == "strata" else limits.LEVELS


def _identifier(node: Node, levels: int, rows: int) -> PriorwiseError:
    name, most = node.label, _most_levels(node)
    return PriorwiseError(
        f"`{name}` has {levels:,} levels in {rows:,} rows: too many for a factor, which may have "
        f"{most:,} and should repeat them. If it is an identifier, take it out of the "
        f"formula. If it names groups, write (1 | {name})."
    )


def _refuse_labels(response: Node, table: Table) -> None:
    column = table.columns.get(response.value)
    labels = column.values if isinstance(column, Labels) else []
    if 2 <= len(labels) <= limits.RESPONSE_LEVELS and {None} == set(map(number_in, labels)):
        many = 'For categories, use family="categorical", or "ordinal" if they have an order.'
        raise PriorwiseError(
            f"The response `{response.label}` holds the labels {listing(labels)}. "
            + ('For a yes/no outcome, use family="binomial".' if len(labels) == 2 else many)
        )


def _refuse_measurements_as_text(node: Node, table: Table) -> None:
    """Numbers or dates that a stray cell turned into text must not pass as a factor."""
    name, column = node.label, table.columns.get(node.value)
    if not isinstance(column, Labels) or column.declared:
        return
    codes = column.codes[column.codes >= 0]
    tried, counts = np.unique(codes[:: max(1, len(codes) // 1000)], return_counts=True)
    texts = [str(column.values[code]) for code in tried]
    spelled = [text.replace(",", ".") for text in texts]
    numeric = [any(map(str.isdigit, text)) and number_in(text) is not None for text in spelled]
    cure = f"If `{name}` is a factor, write C({name})."

    def mostly(found: list[bool]) -> bool:
        return bool(2 * counts[np.array(found, dtype=bool)].sum() > counts.sum())

    def refuse(strays: Any, kind: str) -> None:
        why = f"in a column of {kind}. Correct it, or leave it empty if it is missing. {cure}"
        table.refuse(name, column, column.holds(strays), why)

    if mostly([looks_like_date(text) for text in texts]):
        refuse(unreadable_dates([str(value) for value in column.values]), "dates")
    few = len(texts) <= min(20, len(codes) / 2)
    if not mostly(numeric) or (few and all(map(_COUNT_OR_BAND.fullmatch, map(str, column.values)))):
        return
    refuse([number_in(str(value).replace(",", ".")) is None for value in column.values], "numbers")
    if len(spelled) > 20 or not all(text.isdigit() for text in spelled):
        raise PriorwiseError(
            f"`{name}` holds numbers as text, such as {column.values[codes[0]]!r}. Convert it "
            f"with pandas.to_numeric, or write I(1 * {name}). {cure}"
        )
