"""The options of a fit that are not plain values, in a form that a saved file can hold."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from priorwise.errors import PriorwiseError
from priorwise.families import resolve
from priorwise.results.options import options_of, pack
from priorwise.results.result import Result
from priorwise.storage.records import Encoder


def packed_options(result: Result) -> dict[str, Any]:
    """By name. One that holds a frame, or a class of the user's own, is left out."""
    found = {}
    for name, value in options_of(result).items():
        if name != "history" and not isinstance(value, str | int | None):
            with suppress(PriorwiseError):
                Encoder()(packed := pack(resolve(value) if name == "family" else value))
                found[name] = packed
    return found
