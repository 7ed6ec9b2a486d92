"""A formula and a table become a design and its rows."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from priorwise.curves.base import Parameter
from priorwise.data import limits
from priorwise.data.chunks import chunk_height
from priorwise.data.columns import is_date
from priorwise.data.design.censored import count_outcomes
from priorwise.data.design.curves import curve_nodes
from priorwise.data.design.design import Design, Recipe
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.groups import far_origins
from priorwise.data.design.learn import Learner, Summaries, blank_recipe
from priorwise.data.design.outcomes import count_levels
from priorwise.data.formula.expressions import CENSORED
from priorwise.data.formula.parsing import parse_formula, words_in
from priorwise.data.formula.parts import Formula
from priorwise.data.formula.spellings import RESERVED
from priorwise.data.glimpse import Glimpse, glimpse
from priorwise.data.history import Earlier, History, Joiner
from priorwise.data.kept import Kept, keep
from priorwise.data.opening import DaskSource, check_columns, open_source, quoting_advice
from priorwise.data.rows import Rows
from priorwise.data.selection import RowCounts, Weights
from priorwise.data.sets import RowSets, cluster_column, clusters_in, without_blanks
from priorwise.data.source import Source
from priorwise.data.streams import Stream, columns_of, survey
from priorwise.data.summaries import Moments
from priorwise.data.table import Table, as_table
from priorwise.data.triangle import ShiftedTriangle, Triangle
from priorwise.data.variables import beside_matrix
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices

HELD_CELLS = 10_000_000  # a stream of no more is loaded after all, so that its fit keeps its rows
MOST_STREAMED_COLUMNS = 300  # past which a coreset is nearly as large as the rows


@dataclass(frozen=True, eq=False)
class Prepared:
    design: Design
    rows: Rows | None  # None if they were streamed
    triangle: Triangle | None
    count: int  # rows used
    dropped: int  # rows left out for a missing value
    column_mean: Floats  # both weighted by frequency
    column_sd: Floats
    notes: tuple[str, ...]  # sentences for the printout
    glimpse: Table | None = None  # some rows of the variables, which show where their values lie
    head: Any = None  # what `peek` kept
    clusters: RowSets | None = None
    variables: Table | None = None  # those of the rows that the matrix does not hold
    averages: tuple[Floats, ...] = ()  # of each formula's columns and offset, in a saved fit
    history: tuple[Earlier, ...] = ()  # until `model.history.borrow` takes it in
    curve_parameters: Mapping[str, Parameter] = field(default_factory=dict)  # by their keys
    # For rows that are streamed and have no triangle. While a model is built, `rows` is its sample.
    stream: Stream | None = field(default=None, metadata={"saved": False})
    spread: Rows | None = field(default=None, metadata={"saved": False})  # over any streamed rows

    def in_memory(self) -> Prepared:
        """With all of a stream's rows in its place. They are read in once."""
        if self.stream is None:
            return self
        rows, variables = self.stream.held
        return replace(self, rows=rows, variables=variables, stream=None)


def prepare(
    formula: str,
    data: Any,
    *,
    binary: bool = False,
    family: Family | None = None,
    event: Any = None,
    trials: str | None = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    cluster: str | None = None,
    missing: str = "drop",
    sheet: str | int | None = None,
    reduce: bool = False,
    stream: bool = False,
    history: Sequence[History] = (),
    priors: Any = None,
    peek: Callable[[Source, Any, list[str], bool], Any] | None = None,
) -> Prepared:
    """Learn the formula's levels and transforms from a frame or file, and encode its rows.

    With `binary`, the response may be True/False or two labels, of which `event` counts as 1.
    If the `family` is one of categories, the response becomes each row's place among its levels.
    With `reduce`, the rows also become a triangle, and a large source is streamed, unless the
    formula has further ones after semicolons. With `stream`, any other large source of independent
    rows becomes a `Stream`. All the formulas get the same rows. Of `priors`, only those on curves'
    parameters count here: they set the values at which columns are held.
    """
    if missing not in ("drop", "raise"):
        raise PriorwiseError(f'missing= takes "drop" or "raise", not {missing!r}.')
    weights = Weights(trials, freq_weights, var_weights)
    header = {*words_in(formula), *words_in(trials or ""), *weights.names, *cluster_column(cluster)}
    source = open_source(data, sheet, header)
    weights = weights.among(source.columns)
    others = [*weights.names, *cluster_column(cluster)]
    parsed = _parse(formula, source.columns, others)
    variables = (*parsed.response.variables(), *parsed.variables(parsed.used), *others)
    names = list(dict.fromkeys(variables))
    reduce = reduce and not parsed.further and parsed.response.operation not in CENSORED
    streamed = (
        (reduce or stream)
        and not (parsed.groupings or parsed.series or curve_nodes(parsed) or cluster or history)
        and source.is_large(names)
    )
    frame = source.sample(names) if streamed else source.load(names)
    sample, head = as_table(frame, names), peek and peek(source, frame, names, streamed)
    del frame  # a file's holds the unused columns too
    sample = source.typed(sample, names) if streamed else sample
    sample = without_blanks(sample, cluster) if cluster else sample
    recipe = blank_recipe(parsed, weights, sample)
    passes = _Passes(recipe, missing == "raise", sample, source if streamed else None, names)
    if streamed and not reduce:
        passes.keep()
    joiner = Joiner(history, recipe, names, missing == "raise")
    learner = Learner(recipe, sample, joiner.joined(passes))
    recipe = learner.learn(binary, event, family)
    timeline, parameters = learner.learn_curves(passes.table, priors)
    design, earlier = joiner.encode(recipe, passes.table)
    design = replace(design, timeline=timeline)
    width = columns_of(design)
    if passes.kept and (passes.counts.used * width <= HELD_CELLS or width > MOST_STREAMED_COLUMNS):
        passes.load()
    found = _encoded(passes, design, family, reduce)
    seen = found.glimpse
    notes = (
        *_kinds_of_response(design, found.kinds),
        *source.notes,
        *passes.counts.report(),
        *_dates(parsed, passes.table),
        *learner.notes,
        *joiner.notes,
        *_origins(design, found.rows),
    )
    return Prepared(
        design,
        found.rows,
        found.triangle,
        passes.counts.used,
        passes.counts.incomplete,
        found.moments.mean,
        found.moments.sd(),
        notes,
        seen.few() if seen else glimpse(passes.table),
        head,
        clusters_in(passes.table, cluster) if cluster else None,
        None if passes.stream else beside_matrix(design, passes.table),
        found.averages,
        history=earlier,
        curve_parameters=parameters,
        stream=found.stream,
        spread=design.rows(Evaluator(seen.in_order(), recipe.states)) if seen else None,
    )


def _kinds_of_response(design: Design, kinds: Rows | None) -> Iterator[str]:
    if kinds and design.levels:
        yield count_levels(design.response, design.levels, kinds)
    elif kinds:
        recipe = design.recipe
        yield from count_outcomes(recipe.formula.response, kinds, recipe.outcomes or {})


def _dates(formula: Formula, table: Table) -> Iterator[str]:
    numbers = {*formula.inputs(formula.predicting), *formula.response.variables()}
    for name, column in table.columns.items():
        if is_date(column) and name in numbers:
            yield f"`{name}` is a date: as a number, it counts days from 1970-01-01."


def _origins(design: Design, rows: Rows | None) -> Iterator[str]:
    if rows:
        for each, own in zip(
            (design, *design.further.values()), (rows, *rows.further), strict=True
        ):
            yield from far_origins(each.groups, own.groups)


class _Encoded(NamedTuple):
    rows: Rows | None
    triangle: Triangle | None
    moments: Moments
    glimpse: Glimpse | None  # of a stream
    kinds: Rows | None  # whose frequencies count each kind of response
    averages: tuple[Floats, ...] = ()
    stream: Stream | None = None


def _encoded(passes: _Passes, design: Design, family: Family | None, reduce: bool) -> _Encoded:
    """The rows in memory, or else a stream's sample or its triangle."""
    if passes.kept:
        assert family is not None
        stream, moments, averages, kinds, seen = survey(
            passes.kept, design, family, passes.counts.used
        )
        found = _Encoded(stream.sample.weighted, None, moments, seen, kinds, averages, stream)
    elif passes.stream:
        moments, shifted, sampled = passes(partial(_digest_blocks, design))
        found = _Encoded(None, shifted.triangle(), moments, sampled, None)
    else:
        rows = design.rows(Evaluator(passes.table, design.recipe.states, design.timeline))
        moments, shifted = _digest(rows, reduce)
        found = _Encoded(rows, shifted and shifted.triangle(), moments, None, rows)
    _check_magnitudes(design, moments, found.rows or found.triangle)  # type: ignore[arg-type]
    further = found.rows.further if found.rows else ()
    for other, own in zip(design.further.values(), further, strict=True):
        if other.names:
            _check_magnitudes(other, Moments.of(own.matrix, own.frequency), own)
    return found


def _check_magnitudes(design: Design, moments: Moments, held: Rows | Triangle) -> None:
    """Refuse a column or a response in units that would overflow or vanish when squared."""
    sizes = np.fmax(np.abs(moments.mean), moments.sd())
    if isinstance(held, Rows):
        lost = sizes == 0  # zero, or too small to square
        sizes[lost] = np.abs(held.matrix[:, lost]).max(axis=0)
        sizes = np.append(sizes, [np.abs(held.values).max(), np.abs(held.offset).max(initial=1)])
    else:
        sizes = np.append(sizes, np.abs(held.factor[:, -1]).max())
    beyond = (sizes > limits.MAGNITUDE) | ((sizes > 0) & (sizes < 1 / limits.MAGNITUDE))
    if beyond.any():
        name = [*design.names, design.response, "offset"][beyond.argmax()]
        raise PriorwiseError(
            f"`{name}` has values of a size outside {1 / limits.MAGNITUDE:g} to "
            f"{limits.MAGNITUDE:g}, which cannot be computed with. Correct them, or change units."
        )


def _parse(text: str, columns: Sequence[str], others: list[str]) -> Formula:
    """`others` are the columns that options name."""
    try:
        formula = parse_formula(text)
        mentioned = [*formula.response.variables(), *formula.variables(formula.factors)]
        for name in RESERVED.keys() & set(mentioned).difference(columns):
            raise PriorwiseError(f"The data have no column `{name}`. {RESERVED[name]}")
        check_columns(mentioned + others, columns)
    except PriorwiseError as error:
        raise PriorwiseError(f"{error}{quoting_advice(text, columns)}") from None
    if formula.dot is None and all(other.dot is None for other in formula.further.values()):
        return formula
    further = {name: _dot(other, columns, others) for name, other in formula.further.items()}
    return parse_formula(text, _dot(formula, columns, others), further)


def _dot(formula: Formula, columns: Sequence[str], others: list[str]) -> list[str]:
    """The columns that have no other role in this formula."""
    bent = ("s", "curve")
    smoothed = [
        label for label in chain(*formula.terms) if formula.factors[label].operation in bent
    ]
    keys = [key for group in formula.groupings for key in group.keys]
    keys += [formula.series.time, *formula.series.keys] if formula.series else []
    taken = {*formula.response.variables(), *others}
    taken.update(formula.variables([*formula.offsets, *smoothed, *keys]))
    return [name for name in columns if name not in taken and not name.startswith("Unnamed: ")]


class _Passes:
    """Sums a function's summaries of the usable rows: the sample's, or a stream's part by part."""

    def __init__(
        self, recipe: Recipe, refuse: bool, sample: Table, stream: Source | None, names: list[str]
    ) -> None:
        self.select = partial(recipe.select, refuse=refuse)
        self.stream, self.names = stream, names
        self.table, self.counts = self.select(sample)
        self.kept: Kept | None = None
        if stream is None:
            self.counts.require_rows()

    def keep(self) -> None:
        """Parse the stream once, for all the passes that follow."""
        assert self.stream is not None
        self.kept = keep(self.stream, self.select, self.names)
        parts: list[Summaries] = [*self.kept.counts]
        self.counts = RowCounts(*functools.reduce(_add, parts))
        self.counts.require_rows()

    def load(self) -> None:
        """Hold the stream's rows after all."""
        assert self.kept is not None
        self.table = Table.joined([*self.kept.map(lambda table, _: table)])
        self.stream = self.kept = None

    def __call__(self, function: Callable[[Table], Summaries]) -> Summaries:
        if self.stream is None:
            return function(self.table)
        if self.kept:
            return functools.reduce(_add, self.kept.map(lambda table, _: function(table)))
        usable = self.select

        def work(table: Table) -> tuple[Summaries, RowCounts]:  # for Dask's workers, so no `self`
            table, counts = usable(table)
            return function(table) if counts.used else (), counts

        totals: Summaries = ()
        self.counts = RowCounts(0, 0, 0, Counter())
        for found, counts in self.stream.map(work, self.names):
            start = self.counts.total * isinstance(self.stream, DaskSource)
            totals = _add(totals, [f.after(start) if isinstance(f, Glimpse) else f for f in found])
            self.counts = RowCounts(*_add(self.counts, counts))
        self.counts.require_rows()
        return totals


def _add(first: Summaries, second: Summaries) -> Summaries:
    """Place by place. A part with no usable rows has no summaries."""
    return [*map(operator.add, first, second)] or first or second


def _digest(rows: Rows, reduce: bool) -> Summaries:
    """The columns' moments, and with `reduce` the rows' shifted triangle."""
    triangle = ShiftedTriangle.of(rows) if reduce else None
    if triangle is None or triangle.shift is None or (rows.size != 1).any():
        return Moments.of(rows.matrix, rows.frequency), triangle
    # Beside an intercept, R's first row holds the means and the others the spread about them.
    factor = triangle.shifted.factor[:, :-1]
    mean = triangle.shift[:-1] + factor[0] / factor[0, 0]
    return Moments(triangle.shifted.count, mean, np.square(factor[1:]).sum(axis=0)), triangle


def _digest_blocks(design: Design, table: Table) -> Summaries:
    """`_digest` for one part of a stream, and then a glimpse of it."""
    blocks = (table[part] for part in slices(len(table), chunk_height(len(design.names))))
    rows = (design.rows(Evaluator(block, design.recipe.states)) for block in blocks)
    digest = functools.reduce(_add, (_digest(part, reduce=True) for part in rows))
    return [*digest, Glimpse.of(table)]
