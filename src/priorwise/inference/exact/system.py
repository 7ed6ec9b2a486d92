"""Mixed estimation (Theil and Goldberger 1961): normal priors as further rows under the data's.

A row (a, y) says a @ β = y + error. The error's sd is sigma in the `fixed` stack, and
t × sigma in the `scaled` one. Here t is a learned block scale, or 1/sigma when the scaled rows
are beliefs in the coefficients' own units.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Spread


@dataclass(frozen=True, eq=False)
class WideBlock:
    """A block with more columns than there are equations to inform it.

    β[columns] = mean + sd × (basis @ w + null). Only w enters the system. The null-space part
    is orthogonal to the basis and keeps its prior.
    """

    columns: Integers
    mean: Floats
    sd: Floats
    basis: Floats
    scaled: bool


@dataclass(frozen=True, eq=False)
class AugmentedSystem:
    """The unknowns are each wide block's w, then the other coefficients."""

    fixed: Floats  # the data's rows come first
    scaled: Floats
    data_rows: int
    count: float  # of equations, the data's before they were reduced
    constant: float  # the logarithm of the densities' constant factors
    substitution: Floats  # takes (unknowns, -1) to (β, -1), but for the null spaces
    wide: list[WideBlock]
    scalar: int | None  # the scale that needs quadrature


def known_value(model: Model, index: int | None) -> float | None:
    """The value of one of the model's scales, or None if it is learned."""
    prior = 1.0 if index is None else model.hyperparameters[index].prior
    return None if isinstance(prior, Spread) else float(prior)


def has_closed_form(model: Model) -> bool:
    """Whether the errors and priors are normal, and one scalar's quadrature is enough."""
    shapes = [site.belief.shape for site in model.sites] + [block.shape for block in model.blocks]
    if model.triangle is None or not model.family.gaussian or model.groups or model.bounds:
        return False
    if model.curves or any(block.covariance for block in model.blocks):
        return False
    floors = any(scale.floor for scale in model.hyperparameters)
    return all(shape.normal for shape in shapes) and not floors and len(_scalars(model)) <= 1


def _scalars(model: Model) -> list[int]:
    """The scales that need quadrature."""
    scalars = [i for i in range(1, len(model.hyperparameters)) if model.hyperparameters[i].learned]
    prior = model.hyperparameters[0].prior
    per_sigma = [site.belief.per_sigma for site in model.sites]
    per_sigma += [block.per_sigma for block in model.blocks]
    if isinstance(prior, Spread) and (prior.conjugate is None or not all(per_sigma)):
        scalars.append(0)
    return scalars


def _in_sigmas(model: Model, per_sigma: bool, scale: int | None) -> tuple[float, bool]:
    """What multiplies a prior's rows to put their error in sigmas, and whether t scales them."""
    sigma, size = known_value(model, 0), known_value(model, scale)
    multiplier = (1.0 if per_sigma or sigma is None else sigma) / (size or 1.0)
    return multiplier, size is None or (sigma is None and not per_sigma)


def build_system(model: Model) -> AugmentedSystem:
    """The equations of a model that has a closed form."""
    width, triangle, scalar = len(model.names), model.triangle, next(iter(_scalars(model)), None)
    assert triangle is not None
    parts, are_scaled = [triangle.factor], [False]
    constant = triangle.constant
    for site in model.sites:
        multiplier, scaled = _in_sigmas(model, site.belief.per_sigma, None)
        multiplier /= site.belief.scale
        parts.append(multiplier * np.append(site.weights, site.loc)[None])
        are_scaled.append(scaled)
        constant += np.log(multiplier)
    informed = np.vstack(parts)
    wide: list[WideBlock] = []
    for block in model.blocks:
        multiplier, scaled = _in_sigmas(model, block.per_sigma, block.scale)
        if block.root.ndim == 1 and len(block.columns) > len(informed):
            sd = 1 / (multiplier * block.root)
            basis = np.linalg.qr((informed[:, block.columns] * sd).T)[0]
            wide.append(WideBlock(block.columns, block.mean, sd, basis, scaled))
            continue
        parts.append(multiplier * block.equations(width))
        are_scaled.append(scaled)
        constant += len(block.columns) * np.log(multiplier) + block.log_determinant
    equations, substitution = np.vstack(parts), _substitution(width, wide)
    ranks = [part.basis.shape[1] for part in wide]
    if wide:  # each w has a standard normal prior
        equations = np.vstack([equations @ substitution, np.eye(sum(ranks), substitution.shape[1])])
    is_scaled = np.repeat(are_scaled + [part.scaled for part in wide], [*map(len, parts), *ranks])
    priors = len(equations) - len(parts[0])
    constant -= 0.5 * priors * np.log(2 * np.pi)
    stacks, count = (equations[~is_scaled], equations[is_scaled]), triangle.count + priors
    return AugmentedSystem(*stacks, len(parts[0]), count, constant, substitution, wide, scalar)


def _substitution(width: int, wide: list[WideBlock]) -> Floats:
    places = np.arange(width + 1)
    plain = np.delete(places, [column for part in wide for column in part.columns])
    matrix = np.equal.outer(places, plain).astype(float)
    for part in reversed(wide):
        matrix = np.hstack([np.zeros((width + 1, part.basis.shape[1])), matrix])
        matrix[part.columns, : part.basis.shape[1]] = part.sd[:, None] * part.basis
        matrix[part.columns, -1] = -part.mean
    return matrix
