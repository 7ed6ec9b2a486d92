"""Records as JSON, and back. Only the classes listed here are ever rebuilt.

A file knows a class by its tag and a field by its name, so modules may move freely. A field added
later needs a default. A renamed one is listed in `_STORED_AS`, and a removed one in `_UNUSED`.
"""

from __future__ import annotations

import dataclasses
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from priorwise import curves, families, priors
from priorwise.curves.chain import Chain, CurveInput
from priorwise.data.columns import Labels
from priorwise.data.curved import CurvedColumn, CurveRows
from priorwise.data.design.design import Design
from priorwise.data.design.timeline import Timeline
from priorwise.data.prepare import Prepared
from priorwise.data.rows import GroupRows, Rows, SeriesRows
from priorwise.data.sets import RowSets
from priorwise.data.table import Table
from priorwise.data.triangle import Triangle
from priorwise.errors import PriorwiseError
from priorwise.families.baseline import Baseline
from priorwise.families.censored import Censored
from priorwise.families.censored_student import CensoredStudent
from priorwise.families.estimated import Estimated
from priorwise.families.learned_df import LearnedStudent
from priorwise.families.partial import PartialCox
from priorwise.families.scale_regression import ScaleRegression
from priorwise.families.weibull import WeibullByScale
from priorwise.inference.posterior import Convergence, Posterior
from priorwise.inference.subsets.factors import Grid
from priorwise.inference.subsets.findings import Findings, Listed, States
from priorwise.inference.subsets.space import Space
from priorwise.model.approximation import Approximation, Clustering, ScaleLaw
from priorwise.model.model import (
    Block,
    Bound,
    CurveTerm,
    Group,
    Hyperparameter,
    Model,
    Predictor,
    Site,
    Study,
)
from priorwise.priors import shapes
from priorwise.priors.base import Powered
from priorwise.priors.beta import LogitBeta
from priorwise.priors.correlations import HaarPartial, LogRatio, Truncated, Uniform
from priorwise.priors.lkj import PartialCorrelation, SpreadRatio
from priorwise.priors.spreads import LogNormalPareto
from priorwise.results.averaging import Averaging
from priorwise.results.extents import Extent
from priorwise.results.last_rows import LastRows
from priorwise.results.modes import Mode
from priorwise.results.result import Result
from priorwise.storage.archive import NewerFileError
from priorwise.structures.autoregression import Autoregression, ContinuousAutoregression
from priorwise.structures.effects import EffectCovariance
from priorwise.structures.unstructured import Unstructured
from priorwise.studies.checks.finding import Finding
from priorwise.studies.conflicts import Conflict


def _exported(module: Any, kind: str) -> dict[str, type]:
    named = {f"{kind} {name}": getattr(module, name) for name in module.__all__}
    return {tag: cls for tag, cls in named.items() if dataclasses.is_dataclass(cls)}  # type: ignore[misc]


_CLASSES: dict[str, type] = {
    "fit": Result,
    "data": Prepared,
    "model": Model,
    "posterior": Posterior,
    "rows": Rows,
    "group rows": GroupRows,
    "triangle": Triangle,
    "row sets": RowSets,
    "approximation": Approximation,
    "clustering": Clustering,
    "scale law": ScaleLaw,
    "family Estimated": Estimated,
    "variables": Table,
    "labels": Labels,
    "extent": Extent,
    "belief": Site,
    "scale": Hyperparameter,
    "block": Block,
    "group": Group,
    "covariance of effects": EffectCovariance,
    "series rows": SeriesRows,
    "autoregression": Autoregression,
    "continuous autoregression": ContinuousAutoregression,
    "unstructured errors": Unstructured,
    "last rows": LastRows,
    "curve term": CurveTerm,
    "chain of curves": Chain,
    "curve rows": CurveRows,
    "curve input": CurveInput,
    "curved column": CurvedColumn,
    "timeline": Timeline,
    "bound": Bound,
    "earlier study": Study,
    "predictor": Predictor,
    "family ScaleRegression": ScaleRegression,
    "family LearnedStudent": LearnedStudent,
    "family Censored": Censored,
    "family CensoredStudent": CensoredStudent,
    "family WeibullByScale": WeibullByScale,
    "family PartialCox": PartialCox,
    "baseline": Baseline,
    "convergence": Convergence,
    "conflict": Conflict,
    "check": Finding,
    "mode": Mode,
    "average": Averaging,
    "model space": Space,
    "prior on g": Grid,
    "findings": Findings,
    "best models": Listed,
    "model draws": States,
    "prior Uniform": Uniform,
    "prior Truncated": Truncated,
    "prior HaarPartial": HaarPartial,
    "prior LogRatio": LogRatio,
    "prior LogNormalPareto": LogNormalPareto,
    "prior Powered": Powered,
    "prior LogitBeta": LogitBeta,
    "prior PartialCorrelation": PartialCorrelation,
    "prior SpreadRatio": SpreadRatio,
    **_exported(priors, "prior"),
    **_exported(curves, "curve"),
    **_exported(shapes, "shape"),
    **_exported(families, "family"),
}
_TAGS = {cls: tag for tag, cls in _CLASSES.items()}
_STORED_AS = {
    (families.Binomial, "link_name"): "link",
    (families.Ordinal, "link_name"): "link",
    (Model, "hyperparameters"): "scales",
    (Posterior, "hyperparameters"): "scales",
}
_UNUSED = {(Unstructured, "defaults")}


def _fields(cls: Any) -> dict[str, str]:
    """Each field's attribute, by its name in the file."""
    names = getattr(cls, "_fields", None) or [
        f.name for f in dataclasses.fields(cls) if f.init and f.metadata.get("saved", True)
    ]
    return {_STORED_AS.get((cls, name), name): name for name in names}


class Encoder:
    """Turns values into JSON, and collects their arrays. One that is shared is stored once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[int, int] = {}

    def __call__(self, value: Any) -> Any:
        if (tag := _TAGS.get(type(value))) is not None:
            fields = _fields(type(value)).items()
            return {"record": [tag, {key: self(getattr(value, name)) for key, name in fields}]}
        match value:
            case np.generic():
                return self(value.item())
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"number": str(value)}
            case np.ndarray():
                if self._numbers.setdefault(id(value), len(self.arrays)) == len(self.arrays):
                    self.arrays.append(value)
                return {"array": self._numbers[id(value)]}
            case tuple() | list():
                return [*map(self, value)]
            case Mapping():
                return {"mapping": {key: self(entry) for key, entry in value.items()}}
            case Design():
                return {"design": value.to_dict()}
        raise PriorwiseError(
            f"This fit cannot be saved: {type(value).__name__} is not part of priorwise, and a "
            "saved file holds no code. Use the library's own priors, families and curves, or "
            "pickle it."
        )


def decode(value: Any, arrays: Sequence[np.ndarray]) -> Any:
    """The inverse of `Encoder`. Lists become tuples."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return tuple(decode(entry, arrays) for entry in value)
        case {"number": str(text)}:
            return float(text)
        case {"array": int(number)}:
            return arrays[number]
        case {"mapping": dict(entries)}:
            return {key: decode(entry, arrays) for key, entry in entries.items()}
        case {"design": dict(saved)}:
            return Design.from_dict(saved)
        case {"record": [str(tag), dict(fields)]}:
            if tag not in _CLASSES:
                raise NewerFileError(f"a {reprlib.repr(tag)}, which this release lacks")
            fields = {key: fields[key] for key in fields if (_CLASSES[tag], key) not in _UNUSED}
            if unknown := fields.keys() - _fields(_CLASSES[tag]):
                raise NewerFileError(f"{reprlib.repr(min(unknown))} in its {tag}")
            names = _fields(kind := _CLASSES[tag])
            if kind in (families.Binomial, families.Ordinal):  # which take `link`, as in the file
                names = {key: key for key in names}
            return kind(**{names[key]: decode(entry, arrays) for key, entry in fields.items()})
    raise ValueError(f"{reprlib.repr(value)} means nothing")
