"""The options that a fit was given, and the form in which a saved file holds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from priorwise.results.result import Result


def options_of(result: Result) -> dict[str, Any]:
    """All that are known, whether or not the fit was loaded."""
    saved = result.stored.get("options", {})
    return {**{name: _unpack(value) for name, value in saved.items()}, **result.arguments}


def pack(value: Any) -> Any:
    """A file's keys are text, and it has no lists."""
    if isinstance(value, Mapping):
        return {"pairs": [(key, pack(entry)) for key, entry in value.items()]}
    return {"list": [*map(pack, value)]} if isinstance(value, list) else value


def _unpack(value: Any) -> Any:
    match value:
        case {"pairs": tuple(pairs)} if all(isinstance(p, tuple) and len(p) == 2 for p in pairs):
            return {key: _unpack(entry) for key, entry in pairs}
        case {"list": tuple(entries)}:
            return [*map(_unpack, entries)]
    return value
