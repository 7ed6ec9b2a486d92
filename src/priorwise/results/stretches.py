"""Series in short stretches, so that a chunk of rows does not run each one from its start."""

from __future__ import annotations

import threading
from dataclasses import replace

from priorwise.curves.chain import CurveInput
from priorwise.data.curved import CurveRows
from priorwise.data.rows import Rows
from priorwise.model.curves import Stocks
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats


class Stretches:
    """For draws (draws, all) of the hyperparameters. One pass over an input serves all chunks."""

    def __init__(self, model: Model, values: Floats, saved: Stocks | None = None) -> None:
        self._model, self._values, self._saved = model, values, saved or {}
        self._found: dict[tuple[int, int], tuple[CurveInput, Floats]] = {}
        self._lock = threading.Lock()

    def cut(self, rows: Rows, stocks: dict[str, Floats]) -> Rows:
        """The rows in stretches. The `stocks` from which those resume are filled in."""
        if not self._model.curves:
            return rows
        further = tuple(self.cut(each, stocks) for each in rows.further)
        curved = rows.curved and self.cut_columns(rows.curved, stocks)
        return replace(rows, curved=curved, further=further)

    def cut_columns(self, curved: CurveRows, stocks: dict[str, Floats]) -> CurveRows:
        return CurveRows(tuple(self._cut(each, stocks) for each in curved.inputs), curved.columns)

    def _cut(self, given: CurveInput, stocks: dict[str, Floats]) -> CurveInput:
        term, key = self._model.curves[given.term], (given.term, id(given.values))
        if not term.chain.carries or given.steady:
            return given
        with self._lock:
            if key not in self._found:  # which holds on to the array, so its id stays its own
                own = term.parameters(self._values), self._saved.get(term.chain.label)
                self._found[key] = term.chain.in_stretches(given, *own)
        whole, stocks[term.chain.label] = self._found[key]
        return replace(whole, point=given.point)
