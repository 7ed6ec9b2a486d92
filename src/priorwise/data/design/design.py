"""What a formula learned from its data: enough to encode any new rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.design.censored import censored_response
from priorwise.data.design.coding import Codings, FactorColumn, code_factor
from priorwise.data.design.curves import curve_nodes, order_of
from priorwise.data.design.evaluate import Evaluator, counts_in
from priorwise.data.design.groups import GroupTerm, group_terms
from priorwise.data.design.levels import group_codes
from priorwise.data.design.outcomes import subject
from priorwise.data.design.series import SeriesTerm
from priorwise.data.design.terms import Product, curve_rows, fill_matrix, lay_out
from priorwise.data.design.timeline import Timeline, lay_out_times
from priorwise.data.formula.expressions import CENSORED, Node
from priorwise.data.formula.parsing import parse_formula, words_in
from priorwise.data.formula.parts import Formula
from priorwise.data.opening import check_columns, open_source
from priorwise.data.rows import GroupRows, Rows
from priorwise.data.selection import RowCounts, Weights, as_counts, select, weights_in, with_numbers
from priorwise.data.table import Table, as_table
from priorwise.errors import PriorwiseError
from priorwise.families.hazards import MOST_STRATA
from priorwise.numerics.arrays import Booleans, Floats


@dataclass(frozen=True)
class Smooth:
    """Penalised columns: their coefficients are independent N(0, sd²), in the predictor's units."""

    name: str
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Encoded:
    """New data as rows. The other fields have an entry for every input row."""

    rows: Rows
    complete: Booleans
    extrapolated: Booleans  # beyond the outer knots of a spline
    index: pd.Index


@dataclass(frozen=True, eq=False)
class Recipe:
    """A parsed formula, and all that was learned for it. The learned parts are plain JSON."""

    formula: Formula
    weights: Weights
    numeric: frozenset[str]  # the variables that are not text
    states: dict[str, Any]  # by label: a transform's constants, or a factor's levels
    groups: dict[str, Any]  # by name: the combinations of levels
    outcomes: dict[str, Any] | None  # "levels", with an "event" or "ordered"; Surv's "status"

    @property
    def keys(self) -> set[str]:
        """The variables that only name groups, so that a new group may have any label."""
        formula = self.formula.whole
        keys = formula.variables(chain(*(grouping.keys for grouping in formula.groupings)))
        keys += formula.variables(
            (formula.series.time, *formula.series.keys) if formula.series else ()
        )
        keys += tuple(v for n in curve_nodes(formula) for o in order_of(n) for v in o.variables())
        others = chain(*formula.terms, formula.offsets, *(g.slope for g in formula.groupings))
        return set(keys).difference(formula.inputs(others))

    def select(
        self, table: Table, refuse: bool = False, keys: Collection[str] = (), response: bool = True
    ) -> tuple[Table, RowCounts]:
        """The rows that `selection.select` keeps, but for those with no exposure."""
        weights = [name for name in self.weights.weighting if response and name in table.columns]
        ends = self.formula.ends if response else ()
        table, counts = select(table, weights, self.numeric, refuse, keys, ends)
        if not (count := int((unexposed := self._unexposed(table, response)).sum())):
            return table, counts
        counts = counts._replace(used=counts.used - count, unexposed=count)
        return table[np.flatnonzero(~unexposed)], counts

    def _unexposed(self, table: Table, response: bool) -> Booleans:
        """Where an offset is log(0), so that the response can only be zero, and tells nothing."""
        evaluator, left = Evaluator(table, {}), self.formula.response
        found = np.zeros(len(table), bool)
        if response and not (left.is_arithmetic and self.numeric.issuperset(left.variables())):
            return found
        offsets = (self.formula.factors[label] for label in self.formula.offsets)
        for node in (node for node in offsets if node.is_arithmetic):
            if (none := np.isneginf(offset := evaluator.numbers(node))).any():
                wrong = none & (response and evaluator.numbers(left) != 0)
                why = f"which means no exposure, yet `{left.label}` is not zero there."
                table.refuse(node.label, offset, wrong, f"{why} Correct or remove the row.")
                found |= none
        return found

    def every_row(self, table: Table) -> Evaluator:
        """For the right sides' variables, in a table from which no row has been left out."""
        names = self.formula.variables(self.formula.predicting)
        table = Table({name: table.columns[name] for name in names}, table.position)
        return Evaluator(with_numbers(table, self.numeric, self.keys), self.states)

    def timeline(self, table: Table, **kind: Any) -> Timeline | None:
        """That of such a table, if a curve carries."""
        nodes = [node for node in curve_nodes(self.formula) if order_of(node)]
        return lay_out_times(nodes, self.every_row(table), **kind) if nodes else None


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of a model, by name, and how to make them. What it saves holds no rows."""

    formula: str
    response: str
    names: tuple[str, ...]
    intercept: bool
    terms: Mapping[str, tuple[int, ...]]
    term_factors: Mapping[str, frozenset[str]]
    references: Mapping[str, str]  # factor -> the level that the others are compared with
    event: str | None  # the value of a binary response that counts as 1
    variables: tuple[str, ...]  # the data columns that the right sides need
    smooths: tuple[Smooth, ...]
    groups: tuple[GroupTerm, ...]
    recipe: Recipe
    products: tuple[Product, ...]
    further: dict[str, Design]  # by the name left of each further formula's ~
    ancillary: tuple[str, ...] = ()  # the names of the family's own coefficients
    levels: tuple[str, ...] = ()  # of a response that is a category
    title: str = ""  # the level whose predictor this is, if `further` has the other levels'
    drifts: tuple[str, ...] = ()  # the last of the names: columns that only earlier studies have

    series: SeriesTerm | None = None  # whose columns new rows may lack
    curves: tuple[Node, ...] = ()  # the curve terms, with those of the further formulas
    timeline: Timeline | None = None  # the fitted times, over which new rows are laid

    @property
    def has_formula(self) -> bool:
        """Unless it is a `named_design`."""
        return len(self.products) == len(self.names)

    def encode(self, data: Any, *, response: bool = False, steady: bool = False) -> Encoded:
        """Encode new data exactly as the fitted rows were.

        Without the response, frequencies are ignored, and totals or variance weights are 1
        unless the data give them. If `steady`, what is carried over has settled in each row.
        """
        if not self.has_formula:
            raise PriorwiseError(
                "This fit was made from estimates, so it has no formula to apply to rows. Ask for "
                'a combination of them, as in probability("a + 2*b > 0"), or fit the rows.'
            )
        recipe, needed = self.recipe, list(self.variables)
        if response:
            needed += recipe.formula.response.variables() + recipe.weights.names
        source = open_source(data, header=needed + (self.series.variables if self.series else []))
        check_columns(needed, source.columns)
        if set(recipe.weights.size_columns) <= set(source.columns):
            needed += recipe.weights.size_columns
        needed += [v for v in (self.series.variables if self.series else ()) if v in source.columns]
        needed = list(dict.fromkeys(needed))
        frame = source.load(needed)
        table = as_table(frame, needed)
        timeline = None if steady else recipe.timeline(table, is_new=True, fitted=self.timeline)
        table, _ = recipe.select(table, keys=recipe.keys, response=response)
        evaluator = Evaluator(table, recipe.states, timeline, steady)
        rows = self.rows(evaluator, response=response)
        complete, extrapolated = np.zeros((2, len(frame)), dtype=bool)
        complete[rows.position], extrapolated[rows.position] = True, evaluator.extrapolated
        return Encoded(rows, complete, extrapolated, frame.index)

    def rows(self, evaluator: Evaluator, *, response: bool = True) -> Rows:
        """The evaluator's table as rows, which share no memory with the user's data."""
        recipe, table = self.recipe, evaluator.table
        factors, ones = recipe.formula.factors, np.ones(len(table))
        size = counts_in(table, recipe.weights.size)
        if recipe.weights.trials:
            size = as_counts(size)
        if recipe.weights.var_weights:
            size[size == 0] = 1  # such rows take no part in a fit, yet have predictions
        observed = self._response(evaluator) if response else ones * np.nan
        if (strata := recipe.formula.strata) is not None:  # which new rows need too
            codes = evaluator.level_codes(strata, recipe.states[strata.label]["levels"])
            observed = np.column_stack([observed, codes] if response else [observed] * 3 + [codes])
        own = Rows(
            fill_matrix(self.products, self.names, evaluator),
            observed,
            sum((evaluator.finite(factors[label]) for label in recipe.formula.offsets), 0 * ones),
            size,
            weights_in(table, recipe.weights.freq_weights) if response else ones,
            table.position,
            self._members(evaluator) if self.groups else (),
        )
        if self.curves:
            own = replace(own, curved=curve_rows(dict(enumerate(self.products)), evaluator))
        further = (
            own
            if self.title and other.names == self.names
            else other.rows(evaluator, response=False)
            for other in self.further.values()
        )
        series = self.series.encode(evaluator) if self.series else None
        return replace(own, further=tuple(further), series=series)

    def _members(self, evaluator: Evaluator) -> tuple[GroupRows, ...]:
        factors, terms = self.recipe.formula.factors, self.groups
        names = {term.grouping.keys: term.grouping.name for term in terms}
        levels = {
            keys: group_codes(
                [evaluator.labels(factors[k]) for k in keys], self.recipe.groups[name]
            )
            for keys, name in names.items()
        }
        values = fill_matrix([t.product for t in terms], [t.slope for t in terms], evaluator)
        return tuple(map(GroupRows, (levels[term.grouping.keys] for term in terms), values.T))

    def _response(self, evaluator: Evaluator) -> Floats:
        node, outcomes = self.recipe.formula.response, self.recipe.outcomes
        if node.operation in CENSORED:
            return censored_response(node, evaluator, outcomes or {})
        if outcomes is None or "levels" not in outcomes:
            return evaluator.finite(node).copy()
        codes = evaluator.level_codes(node, outcomes["levels"])
        if self.levels:
            return codes.astype(float)
        return (codes == outcomes["levels"].index(outcomes["event"])).astype(float)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON. Of the data it holds only levels, centres, scales, knots and stocks."""
        if not self.has_formula:
            return {"formula": self.formula, "names": list(self.names), "intercept": self.intercept}
        recipe = self.recipe
        learned = {"states": recipe.states, "groups": recipe.groups, "outcomes": recipe.outcomes}
        return {
            "formula": self.formula,
            "dot": list(recipe.formula.dot or ()),
            "further_dots": {name: list(f.dot or ()) for name, f in recipe.formula.further.items()},
            "weights": asdict(recipe.weights),
            "numeric": sorted(recipe.numeric),
            "ancillary": list(self.ancillary),
            "drifts": [list(each.drifts) for each in (self, *self.further.values())],
            **deepcopy(learned),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Design:
        try:
            if "names" in saved:
                names = tuple(map(str, saved["names"]))
                return named_design(str(saved["formula"]), names, bool(saved["intercept"]))
            words_in(saved["formula"])
            formula = parse_formula(saved["formula"], saved["dot"], saved.get("further_dots"))
            learned = deepcopy([saved["states"], saved["groups"], saved["outcomes"]])
            weights, numeric = Weights(**saved["weights"]), frozenset(saved["numeric"])
            design = build_design(Recipe(formula, weights, numeric, *learned))
            if any(drifts := saved.get("drifts", ())):
                design = with_drifts(design, drifts)
            return replace(design, ancillary=tuple(map(str, saved.get("ancillary", ()))))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise PriorwiseError(f"The saved design is damaged ({error!r}). Refit.") from error


def named_design(title: str, names: tuple[str, ...], intercept: bool) -> Design:
    """Coefficients of which only the names are known. g[T.a] and g[T.b] make the term g."""
    terms: dict[str, tuple[int, ...]] = {}
    for at, name in enumerate(names):
        term = re.sub(r"\[[^][]*\](?=:|$)", "", name)
        term = term if term and term not in names else name
        terms[term] = (*terms.get(term, ()), at)
    recipe = Recipe(parse_formula("estimates ~ 1"), Weights(), frozenset(), {}, {}, None)
    named: dict[str, Any] = {"formula": title, "names": names, "intercept": intercept}
    factors = dict.fromkeys(terms, frozenset[str]())
    return replace(build_design(recipe), **named, terms=terms, term_factors=factors, products=())


def build_design(recipe: Recipe, main: bool = True) -> Design:
    if recipe.outcomes and "ordered" in recipe.outcomes:
        return _of_categories(recipe, tuple(map(str, recipe.outcomes["levels"])))
    formula = recipe.formula
    strata = formula.strata.label if formula.strata else ""
    own = [term for term in formula.terms if term != (strata,)]
    factors = {label: _codings(recipe, label) for label in dict.fromkeys(chain(*own))}
    # A partial likelihood has no intercept, yet its factors are coded as beside one.
    partial = bool(strata) and len(recipe.states[strata]["levels"]) > MOST_STRATA
    columns = [column for column in lay_out(own, factors) if column[0] or not partial]
    products = tuple(parts for _, parts in columns)
    names = [":".join([part.name for part in parts]) or "Intercept" for parts in products]
    terms: dict[str, list[int]] = {}
    term_factors = {}
    for at, (term, _) in enumerate(columns):
        terms.setdefault(label := ":".join(term) or "Intercept", []).append(at)
        term_factors[label] = frozenset(term)
    if main or names or not (formula.offsets or formula.groupings):
        _check_names(names, formula)
    smooths = [
        Smooth(label, tuple(at for at in terms[label] if names[at] != f"{label}[linear]"))
        for label in factors
        if formula.factors[label].operation == "s"
    ]
    slopes = dict.fromkeys(chain(*(grouping.slope for grouping in formula.groupings)))
    codings = {label: _codings(recipe, label) for label in slopes}
    return Design(
        formula=formula.text,
        response=formula.response.label,
        names=tuple(names),
        intercept=() in formula.terms and not partial,
        terms={label: tuple(own) for label, own in terms.items()},
        term_factors=term_factors,
        references={p.node.label: p.reference for p in chain(*products) if p.reference is not None},
        event=str(recipe.outcomes["event"]) if "event" in (recipe.outcomes or ()) else None,  # type: ignore[index]
        variables=formula.variables(formula.predicting),
        smooths=tuple(smooths),
        groups=tuple(group_terms(formula.groupings, codings, recipe.groups)),
        recipe=recipe,
        products=products,
        series=SeriesTerm.of(formula, recipe.states),
        curves=tuple(curve_nodes(formula)),
        further={
            name: build_design(replace(recipe, formula=other), main=False)
            for name, other in formula.further.items()
        },
    )


def _of_categories(recipe: Recipe, levels: tuple[str, ...]) -> Design:
    """Cutpoints take the intercept's place. Unordered levels each get the formula, but the first.

    Among three or more, that one gets its group terms and penalised columns, as a last predictor.
    """
    formula, ordered = recipe.formula, (recipe.outcomes or {})["ordered"]
    if ordered:
        formula = replace(formula, terms=((), *filter(None, formula.terms)))
    each = build_design(replace(recipe, formula=formula, outcomes=None))
    design = replace(each, recipe=recipe, response=subject(formula.response).label, levels=levels)
    if ordered:
        return keep_columns(design, range(1, len(each.names)))
    further = dict.fromkeys(levels[2:], each)
    if further and (each.groups or each.smooths):
        further[levels[0]] = keep_columns(each, [at for s in each.smooths for at in s.columns])
    return replace(design, title=levels[1], further=further)


def keep_columns(design: Design, columns: Sequence[int]) -> Design:
    """The design with these columns alone, among which are the penalised ones."""
    place = {column: at for at, column in enumerate(columns)}
    terms = {
        term: tuple(place[at] for at in own if at in place) for term, own in design.terms.items()
    }
    terms = {term: own for term, own in terms.items() if own}
    return replace(
        design,
        names=tuple(design.names[at] for at in columns),
        intercept=design.intercept and 0 in place,
        terms=terms,
        term_factors={term: design.term_factors[term] for term in terms},
        smooths=tuple(Smooth(s.name, tuple(place[at] for at in s.columns)) for s in design.smooths),
        products=tuple(design.products[at] for at in columns),
    )


def with_drifts(design: Design, names: Sequence[Sequence[str]]) -> Design:
    """The design with more columns in each formula, which are zero in every row that it encodes."""
    own, *others = (tuple(map(str, each)) for each in names)
    zero = Node("constant", "0", value=0)
    pairs = zip(design.further.items(), others, strict=True)
    return replace(
        design,
        names=design.names + own,
        products=(*design.products, *((FactorColumn(name, zero),) for name in own)),
        drifts=own,
        further={name: with_drifts(other, [its]) for (name, other), its in pairs},
    )


def _codings(recipe: Recipe, label: str) -> Codings:
    node = recipe.formula.factors[label]
    codings = code_factor(node, recipe.states.get(label, {}))
    if node.operation == "s" and (node.arguments[0].label,) in recipe.formula.terms:
        return [codings[0][1:]]  # in x + s(x), the straight line is x's own
    return codings


def _check_names(names: Sequence[str], formula: Formula) -> None:
    if not names and formula.groupings:
        raise PriorwiseError(
            "The formula has group effects but no coefficients. Keep the intercept, as in "
            "`y ~ 1 + (1 | g)`, so that the groups vary around it, or add a predictor."
        )
    if not names:
        one = ", or 1" * (() not in formula.terms)
        raise PriorwiseError(f"`{formula.text[:60]}` has no coefficients. Add a predictor{one}.")
    if len(set(names)) < len(names):
        twice = names[pd.Index(names).duplicated().argmax()]
        raise PriorwiseError(
            f"Two coefficients would be named `{twice}`. Rename a column or level."
        )
