"""The same rows with another response."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from priorwise.data import limits
from priorwise.data.design.design import Design
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows, stacked
from priorwise.data.selection import as_counts
from priorwise.data.streams import Stream
from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.levels import Levelled
from priorwise.model.model import Model
from priorwise.model.offsets import check_offsets
from priorwise.numerics.arrays import Floats

Holder = TypeVar("Holder", Model, Prepared)

# In median distances from the median. Samplers reach scales within 1e55 of their first guess.
FARTHEST_OUTLIER = 1e40


def checked(prepared: Prepared, family: Family, observed: bool = True) -> Prepared:
    """The rows, if the family can have produced them. A stand-in response is not `observed`."""
    if prepared.rows is None:
        return prepared
    family = with_levels(prepared.design, family)
    prepared = replace(
        prepared, design=replace(prepared.design, ancillary=_named_apart(prepared, family))
    )
    if prepared.stream is not None:
        prepared = with_stream(prepared, _checked_stream(prepared.stream, family, prepared.design))
    assert prepared.rows is not None
    if family.discrete:
        prepared = with_response(prepared, as_counts(prepared.rows.response))
    assert prepared.rows is not None
    family.check(prepared.rows, prepared.design.response)
    _check_counts(prepared.rows, family)
    if family.identity_link and not family.gaussian:
        _check_outliers(prepared.rows)
    if prepared.design.levels:  # no trial fit can tell an offset from its logarithm
        _check_cells(prepared.rows, family)
        family, observed = family.main, False
    check_offsets(prepared, family, observed)
    return prepared


def with_stream(prepared: Prepared, stream: Stream) -> Prepared:
    """With its sample as the rows."""
    return replace(prepared, rows=stream.sample.weighted, stream=stream)


def _checked_stream(stream: Stream, family: Family, design: Design) -> Stream:
    """Each chunk is checked beside the rows that some checks want to find somewhere."""
    sample, label = stream.sample.rows, design.response
    greatest = sample.take(np.array([sample.values.argmax(), sample.size.argmax()]))

    def check(rows: Rows, _: int) -> bool:
        both = stacked([replace(r, matrix=r.matrix[:, :0], further=()) for r in (rows, greatest)])
        whole = _with_counts(both) if family.discrete else both
        family.check(whole, label)
        return family.discrete and not np.array_equal(whole.response, both.response)

    return stream.changed(_with_counts) if any([*stream.chunks.map(check)]) else stream


def _with_counts(rows: Rows) -> Rows:
    return replace(rows, response=as_counts(rows.response))


def with_levels(design: Design, family: Family) -> Family:
    """A family of categories takes its levels from the design."""
    if isinstance(family, Levelled):
        return family.with_levels(design.levels, 1 + len(design.further))
    return family


def _named_apart(prepared: Prepared, family: Family) -> tuple[str, ...]:
    """An ancillary coefficient whose name a term has, such as `shape`, gets an underscore."""
    return tuple(name + "_" * (name in prepared.design.terms) for name in family.ancillary)


def _check_cells(rows: Rows, family: Family) -> None:
    """The checks for separation, and the search beside groups, hold a row for each predictor."""
    cells = family.predictors**2 * len(rows.size) * max(rows.matrix.shape[1], 1)
    cure = "Merge some levels, drop columns, or merge equal rows with freq_weights."
    limits.enforce(cells, limits.MATRIX_CELLS, "rows × columns × levels²", cure)


def _check_counts(rows: Rows, family: Family) -> None:
    counted = (
        ("count", rows.values, family.discrete),
        ("total of trials", rows.size, family.has_trials),
        ("frequency weight", rows.frequency, not family.gaussian),
    )
    for name, values, applies in counted:
        if applies and values[row := values.argmax()] > limits.COUNT:
            raise PriorwiseError(
                f"The {name} in row {rows.position[row] + 1} is {values[row]:.3g}, and the "
                f"{family.name} family takes {limits.COUNT:g} at most. Correct or drop the row."
            )


def _check_outliers(rows: Rows) -> None:
    distance = np.abs(rows.values - np.median(rows.values))
    row, usual = distance.argmax(), np.median(distance)
    if 0 < FARTHEST_OUTLIER * usual < distance[row]:
        raise PriorwiseError(
            f"The response in row {rows.position[row] + 1} is {rows.values[row]:.3g}, over "
            f"{FARTHEST_OUTLIER:g} times as far from the median as is usual: too far to compute "
            "with. Correct or drop the row."
        )


def with_response(holder: Holder, response: Floats) -> Holder:
    """A model keeps its priors. To let default priors follow, rebuild it from prepared data."""
    assert holder.rows is not None
    rows = replace(holder.rows, response=response)
    return replace(holder, rows=rows, triangle=holder.triangle and reduce_rows(rows))
