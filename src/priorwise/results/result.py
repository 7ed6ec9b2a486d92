"""Everything that is known about one fit. Every answer is a function of this record."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from priorwise.data.columns import listing
from priorwise.data.design.design import Design
from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.inference.posterior import Posterior
from priorwise.model.averages import has_calls, read_key
from priorwise.model.keys import Names, dense, match
from priorwise.model.layout import Layout
from priorwise.model.levels import slope_columns
from priorwise.model.model import Model
from priorwise.model.sources import find_site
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

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.design)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was done to the data."""
        return self.prepared.notes

    @property
    def draw_count(self) -> int:
        """In all the chains."""
        return self.posterior.hyperparameters[..., 0].size

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.model, self.posterior)

    def find_site(self, key: Any, source: int | str | None) -> int:
        """The number of one belief. A term, a tuple or "*" will do if it covers only one."""
        held = dict.fromkeys(site.key for site in self.model.sites if not site.default)
        if has_calls(key) and not match(key, [*held, *self.model.names]):
            key = self._same_quantity(key)
        covered = [] if match(key, held) else [name for name in self._columns(key) if name in held]
        if len(covered) > 1:
            raise PriorwiseError(
                f"{key!r} covers the beliefs on {listing(covered)}. Name one of them."
            )
        return find_site(self.model, covered[0] if covered else key, source)

    def _same_quantity(self, key: str) -> str:
        """The key of a belief that another spelling of at(...) means."""
        terms, offset = read_key(self.prepared, Names(self.model.names), key)
        weights = np.append(dense(terms, len(self.model.names)), offset)
        same = (
            s for s in self.model.sites if np.allclose([*s.weights, s.offset], weights, 1e-12, 0)
        )
        return next((site.key for site in same), key)

    def _columns(self, key: Any) -> list[str]:
        names, terms = self.layout.names, self.layout.terms
        if isinstance(key, tuple):
            return [name for part in key for name in self._columns(part)]
        if term := match(key, terms):
            return [names[column] for column in terms[term]]
        if name := match(key, names):
            return [name]
        return [names[at] for at in slope_columns(self.design)] if match(key, ["*"]) else []

    def stream(self, purpose: str) -> np.random.SeedSequence:
        """A seed that depends only on the fit's own and on what it is for."""
        return np.random.SeedSequence([self.seed, zlib.crc32(purpose.encode())])
