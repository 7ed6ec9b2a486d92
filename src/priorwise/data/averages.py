"""The fitted rows with some variables set, as in `at(arm='placebo')`, and their averages."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from priorwise.data.columns import Column, Labels, as_labels, listing, shown
from priorwise.data.curved import CurveRows
from priorwise.data.design.curves import is_learned
from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.design.learn import state_of
from priorwise.data.design.levels import places
from priorwise.data.design.terms import Product, curve_rows, fill_matrix
from priorwise.data.formula.expressions import Node
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.data.selection import select, with_numbers
from priorwise.data.table import Table
from priorwise.data.transforms.learned import TRANSFORMS
from priorwise.data.variables import plain_columns, with_matrix
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors.checks import suggestion

Settings = Mapping[str, Node]  # by variable: its new value, in terms of the old ones


def shares(prepared: Prepared) -> Floats:
    """Each fitted row's share of the observations, by its trials and frequency."""
    rows = prepared.rows
    assert rows is not None
    by_trials = prepared.design.recipe.weights.trials and rows.size.any()
    counts = rows.frequency * rows.size if by_trials else rows.frequency
    return counts / counts.sum()


def overall(prepared: Prepared, number: int) -> Floats:
    """The averages of one formula's columns and then of its offset; NaN for one that is lost."""
    design, rows = _formula(prepared, number), prepared.rows
    if rows is not None and prepared.stream is None:
        own, share = (rows, *rows.further)[number], shares(prepared)
        return np.array([_average(column, share) for column in (*own.matrix.T, own.offset)])
    if prepared.averages:
        return prepared.averages[number].copy()
    means = np.full(len(design.names), np.nan)
    if not (number or design.recipe.weights.trials):
        means = prepared.column_mean.copy()
    means[: design.intercept] = 1
    return np.append(means, np.nan if design.recipe.formula.offsets else 0.0)


def average_at(prepared: Prepared, number: int, settings: Settings) -> Floats:
    """`overall`, with every column and offset that uses a set variable worked out again."""
    design, found = _formula(prepared, number), overall(prepared, number)
    formula = design.recipe.formula
    offsets = [formula.factors[label] for label in formula.offsets]
    used = _variables([*(part.node for parts in design.products for part in parts), *offsets])
    _check_names(settings, used, prepared.design)
    moved = [at for at, parts in enumerate(design.products) if _touched(parts, settings)]
    offsets *= not settings.keys().isdisjoint(_variables(offsets))
    nodes = [*(part.node for at in moved for part in design.products[at]), *offsets]
    if evaluator := _fitted(prepared, settings, nodes):
        share = shares(prepared)
        names = [design.names[at] for at in moved]
        matrix = fill_matrix([design.products[at] for at in moved], names, evaluator)
        found[moved] = [_average(column, share) for column in matrix.T]
        if offsets:
            found[-1] = _average(np.sum([*map(evaluator.finite, offsets)], axis=0), share)
    elif nodes:
        found = _from_means(design, found, settings, moved, offsets)
    if np.isnan(found).any():
        return average_at(_read_in(prepared), number, settings)
    return found


def curved_at(
    prepared: Prepared, number: int, settings: Settings
) -> dict[tuple[int, str], Callable[[], CurveRows]]:
    """How to get each of those averages that follows a curve's learned parameters.

    The keys are its column and the settings that reach it, so equal keys have equal averages.
    """
    design, found = _formula(prepared, number), dict[tuple[int, str], Callable[[], CurveRows]]()
    for at, parts in enumerate(design.products if design.curves else ()):
        if any(is_learned(part.node, design.recipe.states) for part in parts):
            own = {v: settings[v] for v in _variables(part.node for part in parts) if v in settings}
            spelled = repr({name: node.label for name, node in own.items()})
            found[at, spelled] = partial(_curved_average, prepared, at, parts, own)
    return found


def _curved_average(prepared: Prepared, at: int, parts: Product, settings: Settings) -> CurveRows:
    nodes, design = [part.node for part in parts], prepared.design
    if evaluator := _fitted(prepared, settings, nodes):
        share = shares(prepared)
    elif set(_variables(nodes)) <= _constants(settings).keys():
        evaluator, share = _one_row(design, settings), np.ones(1)
    else:
        raise _needs_rows(prepared)
    curved = curve_rows({at: parts}, evaluator)
    assert curved is not None
    return curved.summed(curved.columns[0], share)


def rows_at(prepared: Prepared, settings: Settings) -> tuple[Rows, Floats]:
    """The fitted rows with these variables set, and each one's share."""
    design, formula = prepared.design, prepared.design.recipe.formula
    _check_names(settings, formula.inputs(formula.predicting), design)
    nodes = [formula.factors[label] for label in formula.used]
    if evaluator := _fitted(prepared, settings, nodes):
        assert prepared.rows is not None
        rows = design.rows(evaluator, response=False)
        rows.size[:], share = prepared.rows.size, shares(prepared)
    elif set(design.variables) <= _constants(settings).keys():  # so all the rows are alike
        rows, share = design.rows(_one_row(design, settings), response=False), np.ones(1)
    else:
        return rows_at(_read_in(prepared), settings)
    for term, members in zip(design.groups, rows.groups, strict=True):
        if (members.level < 0).any():
            raise PriorwiseError(f"The groups of `{term.name}` are {listing(term.levels)}.")
    return rows, share


def _formula(prepared: Prepared, number: int) -> Design:
    return (prepared.design, *prepared.design.further.values())[number]


def _average(values: Floats, share: Floats) -> float:
    """Exact for a constant, so that a column which is set alike on two sides cancels."""
    return float(values[0] + share @ (values - values[0]))


def _variables(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.inputs()))


def _constants(settings: Settings) -> dict[str, Node]:
    """The settings that are the same in every row, whatever the rows."""
    return {name: node for name, node in settings.items() if not node.variables()}


def _touched(parts: Product, settings: Settings) -> Product:
    return tuple(part for part in parts if not settings.keys().isdisjoint(part.node.inputs()))


def _check_names(settings: Settings, used: Iterable[str], design: Design) -> None:
    if not design.has_formula:
        raise PriorwiseError("This fit was made from estimates, so it has no rows to average over.")
    used = list(used)
    known = f"It can set: {listing(used, 30) or 'nothing'}."
    for name, node in settings.items():
        if name in design.variables and name not in used:
            raise PriorwiseError(
                f"`{name}` has no coefficient in this predictor, and group effects count as zero, "
                f"so setting it would change nothing. {known}"
            )
        if name not in used:
            raise PriorwiseError(
                f"The formula uses no column `{name}`.{suggestion(name, used)} {known}"
            )
        for other in node.variables():
            if other not in design.variables:
                raise PriorwiseError(
                    f"The value of `{name}` uses `{other}`, which is not one of the formula's "
                    f"columns. For a label, use quotes, as in {name}={other!r}."
                )


def _fitted(prepared: Prepared, settings: Settings, nodes: list[Node]) -> Evaluator | None:
    """For the fitted rows once their variables are set; None if the nodes need one that is lost."""
    if prepared.rows is None or prepared.stream is not None:
        return None
    table = with_matrix(prepared.design, prepared.rows, prepared.variables)
    needed = {*_variables(nodes)}.difference(settings).union(_variables(settings.values()))
    if not needed <= table.columns.keys():
        return None
    counts = shares(prepared) * prepared.rows.frequency.sum()
    design, statistics = prepared.design, dict[str, object]()
    table, timeline = _set(design, table, settings, counts, statistics), design.timeline
    if timeline:  # whose other times are set as well
        carried = _variables(node for node in nodes if node.label in timeline.places)
        every = Evaluator(timeline.table, statistics)
        new = {name: every.value(node) for name, node in settings.items() if name in carried}
        whole = Table({**timeline.table.columns, **new}, timeline.table.position)
        timeline = replace(timeline, table=with_numbers(whole, design.recipe.numeric & {*new}))
    return Evaluator(table, design.recipe.states, timeline)


def _one_row(
    design: Design, settings: Settings, old: Mapping[str, Column] | None = None
) -> Evaluator:
    """For a row with these variables set, which stands for all."""
    table = _set(design, Table(old or {}, np.zeros(1, np.int64)), settings, np.ones(1))
    return Evaluator(table, design.recipe.states)


def _set(
    design: Design, table: Table, settings: Settings, counts: Floats,
    statistics: dict[str, object] | None = None,
) -> Table:  # fmt: skip
    """Every value is worked out from the old ones. `counts` weigh `statistics`, such as mean(x)."""
    states = {} if statistics is None else statistics
    evaluator, columns = Evaluator(table, states), dict[str, Column]()
    for name, node in settings.items():
        for part in node.walk():
            if transform := TRANSFORMS.get(part.operation):
                summary = transform.summary.of(evaluator.finite(part.arguments[0]), counts)
                states[part.label] = state_of(part, summary)
        value = columns[name] = evaluator.value(node)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            evaluator.check_finite(value, node.label)
        _check_levels(design, name, value, table.columns.get(name))
    recipe = design.recipe
    new, found = select(Table(columns, table.position), (), recipe.numeric, keys=recipe.keys)
    if found.incomplete:
        raise PriorwiseError(f"The value of `{next(iter(found.missing))}` is missing. Give one.")
    return Table({**table.columns, **new.columns}, table.position)


def _check_levels(design: Design, name: str, value: Column, old: Column | None) -> None:
    """A mistyped label must be refused even where the formula only compares it with another."""
    recipe, levels = design.recipe, None
    if isinstance(old, Labels) and name not in recipe.numeric and name not in recipe.keys:
        levels = old.values
    for label, node in recipe.formula.factors.items():
        inner = node.arguments[0] if node.operation == "C" else node
        if inner.operation == "column" and inner.value == name:
            levels = recipe.states.get(label, {}).get("levels", levels)
    labels = as_labels(value) if levels or isinstance(value, Labels) else None
    if labels is not None and levels and (unknown := places(labels, levels) < 0).any():
        wrong = labels.values[labels.codes[unknown.argmax()]]
        near = suggestion(str(wrong), list(map(str, levels)))
        raise PriorwiseError(
            f"`{name}` has no level {shown(wrong)}.{near} Its levels are: {listing(levels, 30)}."
        )


def _from_means(
    design: Design, means: Floats, settings: Settings, moved: list[int], offsets: list[Node]
) -> Floats:
    """Without the rows: a constant times another column's mean, or a straight line in the means."""
    plain, constants = plain_columns(design), _constants(settings)
    centre = {name: means[[at]] for name, at in plain.items()}
    straight = {
        name: node
        for name, node in settings.items()
        if _is_straight(node)
        and np.isfinite(means[[plain.get(v, -1) for v in node.variables()]]).all()
        if set(node.variables()) <= plain.keys()
    }
    evaluator = _one_row(design, straight | constants, centre)
    known = {
        frozenset(p.name for p in parts): means[at] for at, parts in enumerate(design.products)
    }
    known[frozenset()], found = 1.0, means.copy()
    for at in moved:
        touched = _touched(design.products[at], settings)
        rest = frozenset(p.name for p in design.products[at]).difference(p.name for p in touched)
        names, found[at] = _variables(part.node for part in touched), np.nan
        if set(names) <= constants.keys() or (plain.get(names[0]) == at and names[0] in straight):
            value = fill_matrix([touched], [design.names[at]], evaluator)[0, 0]
            found[at] = value and value * known.get(rest, np.nan)
    if offsets:
        fixed = set(_variables(offsets)) <= constants.keys()
        found[-1] = sum(evaluator.finite(node)[0] for node in offsets) if fixed else np.nan
    return found


def _is_straight(node: Node) -> bool:
    """Whether it is a constant plus multiples of variables."""
    if node.operation == "column" or not node.variables():
        return True
    varying = [bool(side.variables()) for side in node.arguments]
    scaled = {"Mult": not all(varying), "Div": not varying[-1]}
    linear = scaled.get(node.operation, node.operation in ("Add", "Sub", "UAdd", "USub", "I"))
    return linear and all(map(_is_straight, node.arguments))


def _read_in(prepared: Prepared) -> Prepared:
    """For what the columns' means cannot answer."""
    if prepared.stream is None:
        raise _needs_rows(prepared)
    return prepared.in_memory()


def _needs_rows(prepared: Prepared) -> PriorwiseError:
    if prepared.rows is not None:
        return PriorwiseError("It needs a variable that the saved file does not hold. Fit again.")
    return PriorwiseError(
        "It needs the fitted rows, which were streamed or were not saved. Fit a data frame in "
        "memory and save it with rows=True, or set every variable of these terms to a constant."
    )
