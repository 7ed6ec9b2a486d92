"""The coefficients that would mean something else in a fit to other rows."""

from __future__ import annotations

from collections.abc import Iterator

from priorwise.data.design.design import Design
from priorwise.data.formula.expressions import Node
from priorwise.data.transforms.learned import TRANSFORMS
from priorwise.results.result import Result


def relearned_columns(result: Result) -> set[int]:
    """Those that rest on a centre, a scale or knots which each fit learns from its own rows."""
    model, design, found = result.model, result.design, set[int]()
    if not design.has_formula:
        return found
    if _learning(design.recipe.formula.response):
        return set(range(len(model.names)))
    for predictor, own in zip(model.predictors, (design, *design.further.values()), strict=True):
        moved = list(_moved(own))
        found.update(predictor.columns[[at for term in moved for at in own.terms.get(term, ())]])
        if "Intercept" in moved and model.family.ancillary_shift:  # cutpoints take its place
            found.update(model.ancillary)
    return set(map(int, found))


def _moved(design: Design) -> Iterator[str]:
    """Such a term, unless it is only centred; and the terms that hold where that factor is zero."""
    nodes = design.recipe.formula.factors
    for term, labels in design.term_factors.items():
        for label in labels:
            if learning := _learning(nodes[label]):
                yield "Intercept"
                yield from (t for t, own in design.term_factors.items() if own <= labels - {label})
                if learning != [nodes[label]] or nodes[label].operation != "center":
                    yield term


def _learning(node: Node) -> list[Node]:
    """The calls in it whose constants are not written out."""
    return [part for part in node.walk() if part.operation in TRANSFORMS and not _is_written(part)]


def _is_written(call: Node) -> bool:
    given = call.options
    if call.operation in ("scale", "standardize"):
        constants = given.get("center", True), given.get("scale", given.get("rescale", True))
        return all(each is not True for each in constants)
    knots = {"knots", "lower_bound", "upper_bound"} <= given.keys() and not given.get("constraints")
    return knots or bool(given.get("raw"))
