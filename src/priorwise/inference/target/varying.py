"""Parts of a target that vary with its hyperparameters otherwise than by a scale:

    log p(θ) += c(s) - |F(s) (γ, -1)|² / 2,

and sites whose weights and locations follow s. Each part is a compiled callback, which kernels
call by its address, as they do a family's. So a model without one compiles and runs none of it.

    callback(job, memory, integers, theta, gradient, sites, entries)

All but the job are bare pointers, and `integers` is `memory` seen as whole numbers. The jobs are:

    PREPARE   write whatever follows from s: sites, their entries, or a sheared sigma
    FACTOR    the same; and leave an upper triangle at memory[HEADER:], F / memory[STRETCH]
    DENSITY   after PREPARE and all the sites: set memory[VALUE], and add to the gradient

In FACTOR the likelihood's expansion stands in the gradient's place.
F only shapes proposals, so it may be rough. The gradient may be too, at the price of rejections.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import callback

PREPARE, FACTOR, DENSITY, OWN_JOBS = range(4)
# The first entries of a part's memory.
ADDRESS, LENGTH, ROWS, PRIOR, STRETCH, VALUE, HEADER = range(7)

_RIDGE = 1e-8  # of a column's length, which keeps a conditioner invertible
_NUMBERS, _WHOLE = types.CPointer(types.float64), types.CPointer(types.int64)
_SIGNATURE = types.void(types.int64, _NUMBERS, _WHOLE, _NUMBERS, _NUMBERS, *[types.voidptr] * 2)
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 6)


class Places(NamedTuple):
    """Where a model's unknowns are in a target."""

    order: Integers  # the model's column at each place in γ
    scales: Integers  # where in θ each of the model's hyperparameters is
    sigma: int  # where sigma is sampled. That is scales[0], unless it is sheared


class Varying(ABC):
    """Hyperparameters are named by their numbers in the model.

    A part that `shears` has sigma sampled as log sigma + h(s), for some h of its own that makes
    the two nearly independent. It writes log sigma, and takes the chain rule through h. It may
    do the same for others, which it `derives`. Their values then follow log sigma's in θ.
    """

    callback: ClassVar[Callable[..., None]]
    adds_rows = True  # whether it has an F
    is_prior = False  # rather than a part of the likelihood
    shears = False
    derives: Sequence[int] = ()
    shaping: Sequence[int] = ()  # those on which it depends
    joint: Sequence[int] = ()  # of which these are tied together, so they move by their gradient
    density_cost = factor_cost = 0.0  # roughly, in nanoseconds

    @abstractmethod
    def memory(self, places: Places, start: int) -> Floats:
        """What its callback will find from memory[start] onwards, after the header and F."""

    def extremes(self, log_scales: Floats) -> Floats:
        """Other values (starts, hyperparameters) than this guess, from which to seek modes."""
        return np.zeros((0, len(log_scales)))

    def widened(self, log_scales: Floats) -> Floats:
        """Those of them at which it restrains nothing, so that any one belief can be kept."""
        return np.zeros((0, len(log_scales)))


class Memory:
    """Arrays one after another. Whole numbers keep their bits."""

    def __init__(self, start: int) -> None:
        self.parts, self.end = list[Floats](), start

    def add(self, array: np.ndarray | int) -> int:
        """An array, or room for so many numbers. Returns its start."""
        array = np.zeros(array) if isinstance(array, int) else array.ravel()
        self.parts.append(array if array.dtype == float else array.astype(np.int64).view(float))
        self.end += len(array)
        return self.end - len(array)


def condition(table: Floats, kept: Integers | tuple[()] = ()) -> tuple[Floats, Floats]:
    """Q' and R, for a table (columns, rows) = R'Q' whose Q is nearly orthonormal.

    Products of Q's columns keep their digits. The `kept` columns stay as they are.
    """
    fixed = np.setdiff1d(np.arange(len(table)), kept)
    lengths = np.linalg.norm(table[fixed], axis=1)
    ridge = np.diag(_RIDGE * np.where(lengths > 0, lengths, 1))
    orthonormal, conditioner = table.copy(), np.eye(len(table))
    basis, conditioner[np.ix_(fixed, fixed)] = np.linalg.qr(np.vstack([table[fixed].T, ridge]))
    orthonormal[fixed] = basis[: table.shape[1]].T
    return orthonormal, conditioner


def memory_of(parts: Sequence[Varying], places: Places) -> Floats:
    """All the parts' memory, one after another. One that shears comes last."""
    width, found = len(places.order), [np.zeros(0)]
    for part in sorted(parts, key=lambda part: part.shears):
        head = np.zeros(HEADER + part.adds_rows * width * (width + 1))
        own = part.memory(places, len(head))
        address = callback(part.callback, _SIGNATURE).address
        head[[ADDRESS, LENGTH, ROWS]] = address, len(head) + len(own), part.adds_rows
        head[PRIOR] = part.is_prior
        found += [head, own]
    return np.concatenate(found)


def split(memory: Floats) -> list[Floats]:
    """A view of each part's."""
    length = int(memory[LENGTH]) if len(memory) else 0
    return [memory[:length], *split(memory[length:])] if length else []


def either(memory: Floats, prior: bool) -> Floats:
    """The memory of the parts that are priors, or else of the others."""
    return np.concatenate([memory[:0], *(own for own in split(memory) if own[PRIOR] == prior)])


def run_job(
    parts: Sequence[Floats], jobs: Sequence[int], thetas: Floats, outs: Floats,
    records: Sequence[NDArray[Any]],
) -> None:  # fmt: skip
    """Give each part its job from Python, for each θ and what stands for its gradient."""
    pairs = zip(parts, jobs, strict=True)
    calls = [(_PROTOTYPE(int(own[ADDRESS])), job, own.ctypes.data) for own, job in pairs]
    sites, entries = (each.ctypes.data for each in records)
    starts = np.outer(np.arange(len(thetas)), [thetas.strides[0], outs.strides[0]])
    for theta, out in (starts + np.array([thetas.ctypes.data, outs.ctypes.data])).tolist():
        for function, job, own in calls:
            function(job, own, own, theta, out, sites, entries)
