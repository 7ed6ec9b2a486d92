"""Keys that one fit hands to the next, which must code its factors and outcomes alike.

A name such as g[T.b] or Intercept does not say which level it is measured from.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.design.terms import Product
from priorwise.errors import PriorwiseError
from priorwise.model.layout import Layout

Coding = dict[str, str]  # the words that are true of each factor or outcome


class CarriedKey(str):
    """A key's text, with the coding of each of its coefficients in the fit that wrote it."""

    codings: dict[str, Coding]


def carried(text: str, codings: dict[str, Coding]) -> str:
    key = CarriedKey(text)
    key.codings = {name: coding for name, coding in codings.items() if coding}
    return key if key.codings else text


def check_carried(keys: Iterable[object], design: Design) -> None:
    """A factor that only one of the fits has is the formulas' doing, and passes."""
    if not (own := [key for key in keys if isinstance(key, CarriedKey)]):
        return
    now = codings_of(design)
    for name, coding in (item for key in own for item in key.codings.items()):
        for subject, before in coding.items():
            if (after := now.get(name, {}).get(subject, before)) != before:
                raise PriorwiseError(
                    f"The belief on {name} would mean something else here: in the fit that it "
                    f"comes from, {subject} {before}, and in this one it {after}. Code both fits "
                    "alike, by the order of a categorical column's levels or by event=; or carry "
                    "keys that name their levels, as in as_prior(\"at(g='b') - at(g='a')\")."
                )


def codings_of(design: Design) -> dict[str, Coding]:
    """For each coefficient, the choices of coding that its meaning rests on."""
    if not design.has_formula:
        return {}
    found, outcomes = list[Coding](), _outcomes(design)
    for own in (design, *design.further.values()):
        found += _of_columns(own, own.products)
    found += _of_columns(design, [()]) * len(design.ancillary)  # as for an intercept
    names = Layout.of(design).names
    return {name: outcomes | coding for name, coding in zip(names, found, strict=True)}


def _outcomes(design: Design) -> Coding:
    if design.title:
        return {"the response": f"has the reference level {design.levels[0]!r}"}
    if design.levels:
        return {f"the higher of {sorted(two)}": f"is {two[1]!r}" for two in pairwise(design.levels)}
    levels = (design.recipe.outcomes or {}).get("levels", ()) if design.event else ()
    words = "is not the event", "is the event"
    return {f"the outcome {level!r}": words[level == design.event] for level in map(str, levels)}


class _Kind(NamedTuple):
    """What the columns of one term share."""

    measured: frozenset[str]
    factors: frozenset[str]
    contrasts: tuple[tuple[str, str], ...]  # the factors that are so coded, and how

    @classmethod
    def of(cls, design: Design, product: Product) -> _Kind:
        measured, factors, contrasts = set(), set(), []
        for _, node, pick, reference in product:
            if not (levels := design.recipe.states.get(node.label, {}).get("levels")):
                measured.add(node.label)
                continue
            factors.add(name := ", ".join(node.variables()))
            if reference is not None:
                contrasts.append((name, f"has the reference level {reference!r}"))
            elif isinstance(pick, np.ndarray):
                contrasts.append((name, f"is {node.label} with the levels {levels}"))
        return cls(frozenset(measured), frozenset(factors), tuple(contrasts))

    def rests_on(self, other: _Kind) -> bool:
        """Whether that only adds factors to this one, which then holds at their origin."""
        return other.measured == self.measured and other.factors.issuperset(dict(self.contrasts))


def _of_columns(design: Design, products: Iterable[Product]) -> list[Coding]:
    every = dict.fromkeys(_Kind.of(design, product) for product in design.products)
    coded = [kind for kind in every if kind.contrasts]
    return [
        dict(pair for other in coded if kind.rests_on(other) for pair in other.contrasts)
        for kind in (_Kind.of(design, product) for product in products)
    ]
