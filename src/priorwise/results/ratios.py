"""Which combinations of coefficients are the logarithms of ratios, and what those are called."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import chain

import numpy as np

from priorwise.data.design.coding import FactorColumn
from priorwise.data.design.design import Design
from priorwise.families.laws import law_of
from priorwise.numerics.arrays import Floats
from priorwise.results.result import Result

_BASIS_NAME = re.compile(r"\)(\[\d+\]|\d+)$")  # bs(x)[0] or ns(x, 3)1, among another tool's names


class Ratios:
    """A ratio compares two rows. So it holds no level, such as an intercept, and no basis."""

    def __init__(self, result: Result) -> None:
        self._model, self._names = result.model, result.model.family.ratios
        self._designs = (result.design, *result.design.further.values())

    def name(self, weights: Floats) -> str | None:
        """Of exp(weights @ β), as in "odds ratio"; None if it is no ratio."""
        if not any(self._names):
            return None
        (orders, levels), used = self._columns, weights != 0
        names = {dict(enumerate(self._names)).get(k) for k in self._model.predictor_of[used]}
        moves = np.abs(levels @ weights) > 1e-9 * np.abs(weights).sum()
        if len(names) > 1 or not (name := names.pop()) or moves.any() or orders[used].min() < 0:
            return None
        if orders[used].min() < 2:  # an interaction beside its main effect is a ratio in a group
            return name
        return f"ratio of {re.sub('ratio', 'ratios', name, count=1)}"

    def of_coefficients(self, names: Iterable[str]) -> dict[str, str]:
        """The ratio's name, for those of these parameters that have one."""
        place = {name: at for at, name in enumerate(self._model.names)}
        units = ((name, np.eye(1, len(place), place[name])[0]) for name in names if name in place)
        return {name: ratio for name, unit in units if (ratio := self.name(unit))}

    @cached_property
    def _columns(self) -> tuple[Floats, Floats]:
        """How many differences each coefficient takes, or -1; and each predictor's level."""
        model = self._model
        orders = np.full(len(model.names), -1)
        levels = np.zeros((len(self._designs), len(model.names)))
        for level, design, predictor in zip(levels, self._designs, model.predictors, strict=True):
            own = np.array(_orders(design), int)
            constant = [at for at in design.terms.values() if not own[list(at)].any()][:1]
            level[predictor.columns[list(*constant)]] = 1
            own_level = model.ancillary or model.family.ancillary_shift  # the family's
            if constant or own_level or not design.products:  # or a column may be the level
                orders[predictor.columns] = own
        orders[model.predictors[0].columns[self._changing_with_time()]] = -1
        return orders, levels

    def _changing_with_time(self) -> list[int]:
        """Columns that move a hazard's shape too. Their slopes hold at time 1, in whatever unit."""
        design, law = self._designs[0], law_of(self._model.family)
        if not (law and law.proportional and law.scale_name in design.further):
            return []
        shaping = set(design.further[law.scale_name].variables)
        used = (chain(*(part.node.variables() for part in parts)) for parts in design.products)
        return [at for at, variables in enumerate(used) if shaping.intersection(variables)]


def _orders(design: Design) -> list[int]:
    if not design.products:  # another tool's estimates, of which only the names are known
        unclear = (":" in name or _BASIS_NAME.search(name) for name in design.names)
        return [0] * design.intercept + [-1 if each else 1 for each in unclear][design.intercept :]

    def order(part: FactorColumn) -> float:
        state = design.recipe.states.get(part.node.label) or {}
        if state.get("fields") or isinstance(part.pick, np.ndarray):
            return -np.inf
        return float("levels" not in state or part.reference is not None)

    return [int(max(sum(map(order, parts)), -1)) for parts in design.products]
