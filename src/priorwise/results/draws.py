"""A posterior's draws, by the names that users know."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Posterior
from priorwise.model.keys import match
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Spread


class UnknownParameterError(PriorwiseError, KeyError):
    """A name that the fit does not have."""

    __str__ = PriorwiseError.__str__


class Draws(Mapping[str, Floats]):
    """Read-only arrays of shape (chains, draws).

    Iteration gives the coefficients and the learned scales. Group effects, such as
    `"school[Ash]"`, and scales that are fixed can be looked up too.
    """

    def __init__(self, model: Model, posterior: Posterior) -> None:
        self._model, self._posterior = model, posterior
        self.columns = {name: column for column, name in enumerate(model.names)}
        self.scales: dict[str, int] = {}
        for index, scale in enumerate(model.scales):
            if index or model.family.scale_name:
                name = scale.name
                while name in self.columns or name in self.scales:  # a predictor called sigma
                    name += "_"
                self.scales[name] = index
        self.learned = {
            name: index
            for name, index in self.scales.items()
            if isinstance(model.scales[index].prior, Spread)
        }

    @cached_property
    def effects(self) -> dict[str, tuple[int, int]]:
        """The group term and the level of each effect."""
        return {
            f"{group.name}[{label}]": (term, level)
            for term, group in enumerate(self._model.groups)
            for level, label in enumerate(group.levels)
        }

    def resolve(self, name: str) -> str:
        """The fit's own spelling of a name, whatever its spacing and quotes."""
        if name in self.columns or name in self.scales or name in self.effects:
            return name
        known = [*self.columns, *self.scales, *self.effects]
        found = match(str(name), known)
        if found is None:
            near = get_close_matches(str(name), known[:20_000], 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
            raise UnknownParameterError(
                f"The fit has no parameter {name!r}.{hint} It has {listed}."
            )
        return found

    def __getitem__(self, name: str) -> Floats:
        name = self.resolve(name)
        if name in self.columns:
            values = self._posterior.coefficients[..., self.columns[name]]
        elif name in self.scales:
            index = self.scales[name]
            values = self._posterior.scales[..., index] ** self._model.scales[index].report_power
        else:
            term, level = self.effects[name]
            values = self._posterior.effects[term][..., level]
        values = np.array(values)  # a copy, so that not even `setflags` reaches the fit
        values.flags.writeable = False
        return values

    def __iter__(self) -> Iterator[str]:
        return iter([*self.columns, *self.learned])

    def __len__(self) -> int:
        return len(self.columns) + len(self.learned)

    def __repr__(self) -> str:
        chains, draws = self._posterior.scales.shape[:2]
        return f"<{chains} chains of {draws} draws of {list(self)}>"
