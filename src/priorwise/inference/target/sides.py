"""A shape with parts as a mixture of normals that each have their own centre:

    q(z) = Σ h_k exp(-r_k (z - c_k)²/2).

A symmetric part brings its scale mixture. A skewed one is covered by tangent normals that stay
below it, as in a variance-mean mixture (Barndorff-Nielsen, Kent and Sørensen 1982). The components
are sorted into sides, as a plain belief's are into kept and dropped: parts that make one peak
share a side, and all heavy tails share the last. The search tries every side.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from priorwise.inference.target.density import COMPONENT, Records
from priorwise.inference.target.mixtures import (
    CORE,
    DEEPEST,
    GAP,
    fit_mixture,
    fit_weights,
    shape_table,
)
from priorwise.inference.target.parts import table_of_parts, table_of_remainder
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Shape, ShapePart

_SLACK = 0.1  # nats by which a tangent normal may pass above the shape
_POINTS = 1201
_ONE_PEAK = 1.5  # widths between two centres; equal normals make two peaks from 2 apart
_LOOSER = 100.0  # than the span of all the parts, is the component that stands for no belief


@functools.lru_cache(maxsize=64)
def lay_out(shape: Shape) -> tuple[Records, Floats, Floats]:
    """The components by side, the table of log g, and that of log w.

    A side begins with its narrowest part's main component. One more component follows the last
    side. It is no part of q, and is so loose that sweeps and climbs can start from it.
    """
    if not shape.parts:
        return _components(shape), shape_table(shape), fit_mixture(shape).remainder
    heads: list[ShapePart] = []
    pieces = []
    for part in sorted(shape.parts, key=lambda part: part.width):
        side = next((at for at, head in enumerate(heads) if _one_peak(head, part)), len(heads))
        heads += [part] * (side == len(heads))
        own = _components(part.shape) if part.shape.symmetric else _tangents(part.shape).copy()
        own["side"] = np.where(own["side"], len(shape.parts), side)
        own["centre"] = part.centre + part.width * own["centre"]
        own["precision"] /= part.width**2
        own["log_height"] += math.log(part.weight / part.width)
        pieces.append(own)
    found = np.concatenate(pieces)
    found = found[np.argsort(found["side"], kind="stable")]
    found["side"] = np.minimum(found["side"], len(heads))
    found["height"] = np.exp(found["log_height"])
    table = table_of_parts(shape.parts, [shape_table(part.shape) for part in shape.parts])
    remainder = table_of_remainder(table, found["log_height"], found["centre"], found["precision"])
    span = max(abs(part.centre) + part.width for part in shape.parts)
    loosest = np.zeros(1, COMPONENT)
    loosest["precision"] = min((_LOOSER * span) ** -2, found["precision"].min())
    loosest["side"] = found["side"][-1]
    return np.concatenate([found, loosest]), table, remainder


def _one_peak(narrow: ShapePart, wide: ShapePart) -> bool:
    near = abs(wide.centre - narrow.centre) < _ONE_PEAK * narrow.width
    return near and (narrow.width / wide.width) ** 2 > CORE


def _components(shape: Shape) -> Records:
    """Of a symmetric shape: its core is side 0, and its tails side 1."""
    mixture = fit_mixture(shape)
    found = np.zeros(len(mixture.height), COMPONENT)
    found["precision"], found["height"] = mixture.precision, mixture.height
    found["log_height"], found["side"][mixture.core :] = np.log(mixture.height), 1
    return found


@functools.lru_cache(maxsize=64)
def _tangents(shape: Shape) -> Records:
    """Of a log-concave shape that peaks at zero. Each is the widest that fits beneath it there."""
    reach = np.linspace(-45, 45, 9001)
    reach = reach[shape.log_density(shape.kink * np.sinh(reach)) > DEEPEST]
    z = shape.kink * np.sinh(np.linspace(reach[0], reach[-1], _POINTS))
    log_g = shape.log_density(z)
    slope, outwards = np.gradient(log_g, z), np.argsort(-log_g)
    covered, rows = np.full(_POINTS, -np.inf), []
    while len(short := outwards[(log_g - covered)[outwards] > GAP]):
        step, level, rise = z - z[short[0]], log_g[short[0]], slope[short[0]]
        excess = level + rise * step - log_g - _SLACK
        precision = np.max(2 * excess[step != 0] / step[step != 0] ** 2)
        covered = np.maximum(covered, level + step * (rise - 0.5 * precision * step))
        rows.append((precision, z[short[0]] + rise / precision, level + rise**2 / (2 * precision)))
    precision, centre, log_height = np.transpose(rows)
    terms = log_height - 0.5 * precision * (z[:, None] - centre) ** 2
    found = np.zeros(len(rows), COMPONENT)
    found["precision"], found["centre"] = precision, centre
    found["log_height"] = log_height + np.log(fit_weights(terms, log_g, np.ones(_POINTS))[1])
    return found
