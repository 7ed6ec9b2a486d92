"""What is needed to repeat a fit."""

from __future__ import annotations

import hashlib
import inspect
import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from priorwise.data.rows import Rows
from priorwise.results.result import Result

_PACKAGES = ("priorwise", "numpy", "scipy", "numba", "pandas")
_USUAL = {"missing": "drop", "family": "gaussian"}


def provenance(result: Result) -> Mapping[str, str]:
    """The call, the versions and a digest of the data. A loaded fit gives those of its making."""
    if "provenance" in result.stored:
        return result.stored["provenance"]
    versions = [f"{name} {version(name)}" for name in _PACKAGES]
    return {
        "call": _call(result),
        "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
        "digest": _digest(result),
    }


def _call(result: Result) -> str:
    """Python that repeats the fit, after `from priorwise import *`."""
    options = [
        f"{name}={_written(value, name == 'family')}"
        for name, value in {**result.arguments, "seed": result.seed}.items()
        if value is not None and not (isinstance(value, str) and value == _USUAL.get(name))
    ]
    name, data = "fit", [repr(result.design.formula), "data"]
    if not result.design.has_formula:
        name, data = "from_estimates", ["estimates", "covariance"]
    return f"{name}(\n" + "".join(f"    {line},\n" for line in [*data, *options]) + ")"


def _written(value: Any, family: bool = False) -> str:
    if family and not isinstance(value, str):
        return f"families.{value.__name__ if inspect.isclass(value) else repr(value)}"
    if isinstance(value, Mapping):
        entries = (f"        {_written(key)}: {_written(each)},\n" for key, each in value.items())
        return "{\n" + "".join(entries) + "    }"
    return repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)


def _digest(result: Result) -> str:
    """SHA-256 of the numbers that were fitted: the rows, their triangle, or each chunk's digest."""
    model = result.model
    if model.stream is not None:
        each = model.stream.chunks.map(lambda rows, _: _sha(_numbers(rows)))
        return hashlib.sha256("".join(each).encode()).hexdigest()
    arrays = (
        _numbers(model.rows) if model.rows else [model.triangle.factor] if model.triangle else []
    )
    clusters = result.prepared.clusters
    return _sha(arrays if clusters is None else [*arrays, clusters.member])


def _numbers(rows: Rows) -> list[np.ndarray]:
    arrays = [*rows.matrix.T, rows.response, rows.offset, rows.size, rows.frequency]
    arrays += [array for own in rows.further for array in (*own.matrix.T, own.offset)]
    arrays += [rows.series.level, rows.series.time] if rows.series else []
    curved = (own.curved for own in (rows, *rows.further) if own.curved)
    arrays += [given.values for each in curved for given in each.inputs]
    return arrays + [array for group in rows.all_groups for array in (group.level, group.value)]


def _sha(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()
