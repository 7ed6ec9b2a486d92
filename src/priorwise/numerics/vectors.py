"""Arithmetic on whole vectors, for kernels, which have no array expressions."""

from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, routine


@inlined
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inlined
def assign(factor: float, values: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = factor * values[i]


@inlined
def add(factor: float, values: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] += factor * values[i]


@routine
def copy(source: Floats, into: Floats) -> None:
    for i in range(len(source)):
        into[i] = source[i]
