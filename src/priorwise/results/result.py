"""Everything that is known about one fit. Every answer is a function of this record."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from priorwise.data.design import Design
from priorwise.data.prepare import Prepared
from priorwise.inference.posterior import Posterior
from priorwise.model.model import Model
from priorwise.results.draws import Draws


@dataclass(frozen=True, eq=False)
class Result:
    """The data as prepared, the model as resolved, and its posterior."""

    prepared: Prepared
    model: Model
    posterior: Posterior
    seed: int
    arguments: Mapping[str, Any]  # the keyword arguments of `fit`, as given, but for the seed
    stored: Mapping[str, Any] = field(default_factory=dict)  # answers that came with a saved fit

    @property
    def design(self) -> Design:
        return self.prepared.design

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was done to the data."""
        return self.prepared.notes

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.model, self.posterior)

    def stream(self, purpose: str) -> np.random.SeedSequence:
        """A seed that depends only on the fit's own and on what it is for."""
        return np.random.SeedSequence([self.seed, zlib.crc32(purpose.encode())])
