"""Studies of the time to an event, with staggered entry and a limit to each row's follow-up.

Here a response is one signed time: positive for an event, negative if it is censored, and zero for
a patient who has yet to enter.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.model.build import build_model
from priorwise.model.existence import check_existence
from priorwise.model.history import for_all_times
from priorwise.model.model import Model
from priorwise.model.response import checked
from priorwise.numerics.arrays import Floats, Integers
from priorwise.studies.simulation import fast_times
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.arms import with_rows
from priorwise.studies.simulation.censored import ends_of
from priorwise.studies.simulation.question import Question


@dataclass(frozen=True, eq=False)
class Timing:
    follow_up: Floats  # for each row, as are the next two
    entry: Floats
    observed: Floats  # NaN in the rows to be simulated; the others are whole at every look

    def __getitem__(self, rows: Integers) -> Timing:
        return Timing(self.follow_up[rows], self.entry[rows], self.observed[rows])

    def censored(self, times: Floats) -> Floats:
        """The finished studies, from times (studies, rows) that have no limit."""
        signed = np.where(times <= self.follow_up, times, -self.follow_up)
        return np.where(np.isnan(self.observed), signed, self.observed)

    def at_share(self, signed: Floats, share: float) -> Floats:
        """The same studies, on the day when each has had this share of its events."""
        waiting, dates = np.isnan(self.observed), self.entry + np.abs(signed)
        happened = (signed > 0) & waiting
        number = np.maximum(np.ceil(share * happened.sum(axis=1) - 1e-9), 1).astype(np.int64)
        ordered = np.sort(np.where(happened, dates, np.inf), axis=1)
        day = np.take_along_axis(ordered, number[:, None] - 1, axis=1)
        return np.where(waiting & (dates > day), np.minimum(self.entry - day, 0), signed)

    def entered(self, signed: Floats) -> Integers:
        return np.count_nonzero(signed[:, np.isnan(self.observed)], axis=1)


def with_times(prepared: Prepared, signed: Floats) -> Prepared:
    """The rows that have entered, with these times."""
    assert prepared.rows is not None
    response = prepared.rows.response.copy()
    response[:, :2] = ends_of(signed)
    kept = np.flatnonzero(signed)
    return with_rows(prepared, replace(prepared.rows, response=response).take(kept), kept)


@dataclass(frozen=True, eq=False)
class TimedAnalysis(Analysis):
    """A study's model has the rows that have entered, and a baseline that suits its own times."""

    law: Family | None = None  # of the true times, where the family leaves that to the data

    def own_model(self) -> Model:
        if self.law is None:
            return super().own_model()
        return build_model(checked(self.as_true().prepared, self.law), self.law)

    def is_quick(self, model: Model) -> bool:
        return super().is_quick(model) and fast_times.is_suited(model)

    def checked_model(self, response: Floats) -> Model:
        if not response.any():
            raise PriorwiseError("No patient has been followed yet.")
        check_existence(model := self.model(response))
        return model

    def _together(
        self, model: Model, responses: Floats, question: Question, generator: np.random.Generator
    ) -> tuple[Floats, Floats, Integers]:
        answers = fast_times.answer(self, model, responses, question, generator)
        return responses, answers, np.arange(len(responses))

    def _read(self, prepared: Prepared, response: Floats | None) -> tuple[Prepared, Family]:
        prepared = prepared if response is None else with_times(prepared, response)
        prepared, family = for_all_times(prepared, self.family, self.beliefs["priors"])
        return checked(prepared, family, observed=response is not None), family
