"""The options of a fit that are not plain values, in a form that a saved file can hold."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from priorwise.errors import PriorwiseError
from priorwise.families import resolve
from priorwise.results.result import Result
from priorwise.storage.records import Encoder


def packed_options(result: Result) -> dict[str, Any]:
    """By name. One that holds a frame, or a class of the user's own, is left out."""
    found = {}
    for name, value in options_of(result).items():
        if name != "history" and not isinstance(value, str | int | None):
            with suppress(PriorwiseError):
                Encoder()(packed := _pack(resolve(value) if name == "family" else value))
                found[name] = packed
    return found


def options_of(result: Result) -> dict[str, Any]:
    """All that are known, whether or not the fit was loaded."""
    saved = result.stored.get("options", {})
    return {**{name: _unpack(value) for name, value in saved.items()}, **result.arguments}


def _pack(value: Any) -> Any:
    """A file's keys are text, and it has no lists."""
    if isinstance(value, Mapping):
        return {"pairs": [(key, _pack(entry)) for key, entry in value.items()]}
    return {"list": [*map(_pack, value)]} if isinstance(value, list) else value


def _unpack(value: Any) -> Any:
    match value:
        case {"pairs": tuple(pairs)} if all(isinstance(p, tuple) and len(p) == 2 for p in pairs):
            return {key: _unpack(entry) for key, entry in pairs}
        case {"list": tuple(entries)}:
            return [*map(_unpack, entries)]
    return value
