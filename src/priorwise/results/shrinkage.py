"""How much of the data's estimate a normal joint prior keeps, and NormalGamma's posterior."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg

from priorwise.data.triangle import reduce_rows
from priorwise.errors import PriorwiseError
from priorwise.inference.exact import Conjugate
from priorwise.inference.exact.system import known_value
from priorwise.model.errors import whitened_rows
from priorwise.model.model import Block
from priorwise.numerics.arrays import Floats
from priorwise.priors.conjugate import NormalGamma
from priorwise.results.curves import typical_values
from priorwise.results.intervals import percent, tails
from priorwise.results.pointwise import fitted_rows
from priorwise.results.result import Result


def shrinkage(result: Result, prob: float = 0.95) -> pd.DataFrame:
    """For each direction, factor = d² s² / (1 + d² s²): 1 is least squares, 0 is the prior's mean.

    Here s is the block's scale, and d is a singular value of its columns in the prior's units.
    """
    ends, model = tails(prob), result.model
    if model.errors and model.single:  # at the posterior's median covariance
        white = whitened_rows(model, fitted_rows(result), typical_values(result))
        model = replace(model, triangle=reduce_rows(white))
    blocks = [block for block in model.blocks if block.shape.normal]
    if model.approximation is not None:
        raise PriorwiseError(
            "Shrinkage factors need the rows' own likelihood, and this fit rests on a normal "
            "approximation. Set its summary() beside that of a fit without the prior."
        )
    if not blocks or model.triangle is None:
        raise PriorwiseError(
            "Shrinkage factors need the gaussian family, one sigma and a normal joint prior: "
            "GPrior, ZellnerSiow, HyperG, HyperGN, Ridge, NormalGamma, UnitInformation or a smooth."
        )
    factor, tables = model.triangle.factor[:, :-1], {}
    if model.intercept and not any(0 in block.columns for block in model.blocks):
        factor = factor[1:]  # the first row of the triangle holds the means
    for block in blocks:
        d = _singular_values(factor[:, block.columns], block)
        overall = np.ptp(d) <= 1e-6 * d[0]  # as for a g-prior
        d = d[:1] if overall else d
        scales, weights, quantiles = _scale_law(result, block, ends)
        mean = np.array([weights @ _factor(value, scales) for value in d])
        tables[block.key] = pd.DataFrame(
            np.column_stack([d, mean, _factor(d[:, None], quantiles)]),
            pd.Index(["all"] if overall else range(1, len(d) + 1), object),
            ["singular_value", "factor", *map(percent, ends)],
        )
    return pd.concat(tables, names=["key", "direction"])


def _factor(d: Floats, scale: Floats) -> Floats:
    return (d * scale) ** 2 / (1 + (d * scale) ** 2)


def _singular_values(columns: Floats, block: Block) -> Floats:
    root = block.root
    return linalg.svdvals(columns / root if root.ndim == 1 else np.linalg.solve(root.T, columns.T))


def _scale_law(
    result: Result, block: Block, ends: tuple[float, float]
) -> tuple[Floats, Floats, Floats]:
    """The block's scale in sigmas: values, their weights, and two quantiles."""
    exact, known = result.posterior.exact, known_value(result.model, block.scale)
    if block.per_sigma and known is not None:
        return np.array([known]), np.ones(1), np.full(2, known)
    if block.per_sigma and isinstance(exact, Conjugate) and block.scale is not None:
        points, weights = exact.scalars.lattice.points, exact.scalars.lattice.weights
        return np.exp(points), weights, np.concatenate([*map(exact.scale(block.scale).ppf, ends)])
    draws = result.posterior.hyperparameters.reshape(-1, len(result.model.hyperparameters))
    scales = np.ones(len(draws)) if block.scale is None else draws[:, block.scale]
    scales = scales if block.per_sigma else scales / draws[:, 0]
    return scales, np.full(len(scales), 1 / len(scales)), np.quantile(scales, ends)


@dataclass(frozen=True, eq=False)
class NormalGammaPosterior:
    """β ~ N(mean, sigma² precision⁻¹), and 1/sigma² ~ Gamma(df/2, sum_squares/2)."""

    mean: pd.Series
    precision: pd.DataFrame
    df: float
    sum_squares: float

    def as_prior(self) -> NormalGamma:
        """The same law, as a prior for further rows."""
        return NormalGamma(
            self.mean.to_numpy(), self.precision.to_numpy(), self.df, self.sum_squares
        )


def normal_gamma(result: Result) -> NormalGammaPosterior:
    """The parameters of a posterior that is normal-gamma."""
    exact, model = result.posterior.exact, result.model
    if (
        not isinstance(exact, Conjugate)
        or exact.system.scalar is not None
        or np.isinf(exact.scalars.df)
    ):
        raise PriorwiseError(
            "This posterior is not normal-gamma. That needs the gaussian family, a conjugate prior "
            "on one unknown sigma, and priors that are flat, NormalGamma, UnitInformation, "
            "Normal(..., per_sigma=True), or GPrior or Ridge with a fixed value. Use summary()."
        )
    assert model.triangle is not None
    rows = [model.triangle.factor[:, :-1]]
    rows += [site.weights[None] / site.belief.scale for site in model.sites]
    for block in model.blocks:
        rows.append(
            block.equations(len(model.names))[:, :-1] / (known_value(model, block.scale) or 1)
        )
    root, names, df = np.vstack(rows), list(model.names), exact.scalars.df
    return NormalGammaPosterior(
        pd.Series(exact.spectrum.centre, names, name="mean", copy=True),
        pd.DataFrame(root.T @ root, names, names),
        float(df),
        float(df * exact.scalars.nodes.variance[0]),
    )
