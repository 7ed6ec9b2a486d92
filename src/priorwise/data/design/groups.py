"""A formula's group terms, each with one column: a factor as a slope gives several."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from priorwise.data import limits
from priorwise.data.design.coding import Codings
from priorwise.data.design.terms import Product, lay_out
from priorwise.data.formula.parsing import limit_effects
from priorwise.data.formula.parts import Grouping, Term
from priorwise.data.rows import GroupRows

FAR_ORIGIN = 2.0  # sds of a slope's column, between its mean and zero


@dataclass(frozen=True)
class GroupTerm:
    """One column's effect in each group. `prefix` names a further formula, as in "sigma~"."""

    grouping: Grouping
    levels: tuple[str, ...]
    product: Product = field(repr=False, compare=False)
    prefix: str = ""

    @property
    def slope(self) -> str:
        """The name of the coefficient that the effects vary around."""
        return ":".join(part.name for part in self.product) or "Intercept"

    @property
    def term(self) -> str:
        return ":".join(self.grouping.slope)

    @property
    def factor(self) -> str:
        return ":".join(self.grouping.keys)

    @property
    def name(self) -> str:
        return self.prefix + f"{self.slope} | " * bool(self.product) + self.factor

    @property
    def spread(self) -> str:
        return f"sd({self.name})"

    @property
    def correlations(self) -> str:
        """The key for all of them."""
        return f"cor({self.prefix}{self.factor})"

    def correlation_with(self, later: GroupTerm) -> str:
        return f"cor({self.prefix}{self.slope}, {later.slope} | {self.factor})"


def group_terms(
    groupings: Sequence[Grouping], factors: Mapping[str, Codings], found: Mapping[str, Any]
) -> Iterator[GroupTerm]:
    """`found` has each grouping's combinations of levels, by its name."""
    for _, together in groupby(groupings, lambda each: (each.beside, each.keys, each.correlated)):
        first, *others = together
        levels = tuple(":".join(map(str, each)) for each in found[first.name])
        columns = _columns(first, factors)
        for grouping in (first, *others):
            yield from (GroupTerm(grouping, levels, each) for each in columns[grouping.slope])


def _columns(grouping: Grouping, factors: Mapping[str, Codings]) -> dict[Term, list[Product]]:
    """Those of each slope in its brackets, which are coded as in a formula of their own."""
    found: dict[Term, list[Product]] = {slope: [] for slope in grouping.beside}
    for count, (term, product) in enumerate(lay_out(sorted(found, key=len), factors), 1):
        found[term].append(product)
        limit_effects(count * grouping.correlated)
        cure = "For a factor f of many levels, write (1 | g) + (1 | g:f)."
        limits.enforce(len(found[term]), limits.GROUP_COLUMNS, "columns in a group's slope", cure)
    return found


def correlated_sets(terms: Sequence[GroupTerm]) -> list[list[int]]:
    """The terms' numbers, with those of one pair of brackets together if they are correlated."""
    found: dict[object, list[int]] = {}
    for at, term in enumerate(terms):
        own = term.grouping
        found.setdefault((term.prefix, own.beside, own.keys) if own.correlated else at, []).append(
            at
        )
    return list(found.values())


def far_origins(terms: Sequence[GroupTerm], members: Sequence[GroupRows]) -> Iterator[str]:
    """A sentence on each slope that is independent of its intercept at a value far from its own."""
    intercepts = {frozenset(term.grouping.keys) for term in terms if not term.product}
    for term, value in zip(terms, (each.value for each in members), strict=True):
        own = term.grouping
        if frozenset(own.keys) not in intercepts or (own.correlated and () in own.beside):
            continue
        if abs(value.mean()) > FAR_ORIGIN * value.std() > 0 and abs(np.sign(value).mean()) == 1:
            yield (
                f"The groups' intercepts and slopes of `{term.slope}` are taken as independent at "
                f"{term.slope} = 0, far from its values of {value.min():.4g} to {value.max():.4g}, "
                f"and the answer rests on that origin. Write ({term.term} | {term.factor}), which "
                "has no origin, or centre the column."
            )
