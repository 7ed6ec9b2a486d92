"""A posterior's draws, by the names that users know."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Posterior
from priorwise.model.effects import correlated
from priorwise.model.keys import Names
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats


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
        self._shown = model.errors.shown if model.errors else {}
        self.scales = {
            scale.name: index
            for index, scale in enumerate(model.hyperparameters)
            if (index or model.family.scale_name) and scale.name not in self._shown
        } | self._shown
        self.learned = {
            name: index
            for name, index in self.scales.items()
            if model.hyperparameters[index].varies
        }
        self.logarithms = {
            name + "_" * (name in self.columns): column for name, column in model.logarithms.items()
        }
        hidden = set(self.logarithms.values()).union(*(study.pooled for study in model.history))
        self.coefficients = [name for name, at in self.columns.items() if at not in hidden]
        self.parameters = [*self.learned, *self.logarithms]  # all else that varies, but effects

    @cached_property
    def effects(self) -> dict[str, tuple[int, int]]:
        """The group term and the level of each effect."""
        return {
            f"{group.name}[{label}]": (term, level)
            for term, group in enumerate(self._model.groups)
            for level, label in enumerate(group.levels)
        }

    @cached_property
    def _derived(self) -> dict[int, Floats]:
        """The sds and correlations of correlated effects, by the places of their namesakes."""
        found, values = dict[int, Floats](), self._posterior.hyperparameters
        for _, covariance in correlated(self._model.groups):
            reported = np.moveaxis(covariance.reported(values), -1, 0)
            found |= dict(zip(covariance.scales, reported, strict=True))
        return {at: own for at, own in found.items() if self._model.hyperparameters[at].learned}

    @cached_property
    def _reported(self) -> dict[str, Floats]:
        """The visits' sds and correlations."""
        assert self._model.errors is not None
        return self._model.errors.reported(self._posterior.hyperparameters)

    def resolve(self, name: str) -> str:
        """The fit's own spelling of a name, whatever its spacing and quotes."""
        if name in self.columns or name in self.scales or name in self.effects:
            return name
        known = Names([*self.columns, *self.scales, *self.logarithms, *self.effects])
        found = known.find(str(name))
        if found is None:
            raise UnknownParameterError(known.unknown(str(name)))
        return found

    def __getitem__(self, name: str) -> Floats:
        name = self.resolve(name)
        if name in self.columns:
            values = self._posterior.coefficients[..., self.columns[name]]
        elif name in self.logarithms:
            values = np.exp(self._posterior.coefficients[..., self.logarithms[name]])
        elif name in self._shown:
            values = self._reported[name]
        elif self.scales.get(name) in self._derived:
            values = self._derived[self.scales[name]]
        elif name in self.scales:
            index = self.scales[name]
            values = (
                self._posterior.hyperparameters[..., index]
                ** self._model.hyperparameters[index].report_power
            )
        else:
            term, level = self.effects[name]
            values = self._posterior.effects[term][..., level]
        values = np.array(values)  # a copy, so that not even `setflags` reaches the fit
        values.flags.writeable = False
        return values

    def __iter__(self) -> Iterator[str]:
        return iter([*self.coefficients, *self.parameters])

    def __len__(self) -> int:
        return len(self.coefficients) + len(self.parameters)

    def __repr__(self) -> str:
        chains, draws = self._posterior.hyperparameters.shape[:2]
        return f"<{chains} chains of {draws} draws of {list(self)}>"
