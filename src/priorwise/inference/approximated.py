"""A model whose likelihood is an `Approximation`, as one that the other methods can take.

Estimates b of covariance (R'R)⁻¹ are a regression of R b on R, with errors of variance one. For
Student's tails that variance is learned, as if from `df` further rows whose mean square is one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from priorwise.data.triangle import Triangle
from priorwise.errors import NoPosteriorError
from priorwise.families.levels import Ordered
from priorwise.families.location import Gaussian
from priorwise.inference.exact import Conjugate, closed_form
from priorwise.inference.exact.marginals import ScaleMarginal
from priorwise.inference.posterior import Marginals, Posterior
from priorwise.model.approximation import Approximation
from priorwise.model.model import Hyperparameter, Model, Site
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Jeffreys, Normal
from priorwise.priors.mixture import at_sigma

_SCALE = "the covariance's scale"
_TRIED = 50  # rows, on which a draw's likelihood is tried


def as_plain(model: Model) -> Model:
    """A model with no approximation, and the same posterior for all but the family's scale."""
    if (law := model.approximation) is None:
        return model
    blocks = tuple(
        replace(block, root=block.root / law.sigma, per_sigma=False) if block.per_sigma else block
        for block in model.blocks
    )
    sites = tuple(in_own_units(site, model) for site in model.sites)
    model = replace(model, sites=sites, blocks=blocks, approximation=None)
    return _tempered(model, law) if law.power else _regression(model, law)


def in_own_units(site: Site, model: Model) -> Site:
    """A site as `as_plain` has it."""
    if model.approximation is None or not site.belief.per_sigma:
        return site
    return replace(site, belief=at_sigma(site.belief, model.approximation.sigma))


def triangle_of(law: Approximation) -> Triangle:
    """The regression's, but for its constant."""
    rank, width = law.equations.shape
    factor, spare = np.zeros((width, width)), law.df if np.isfinite(law.df) else 0.0
    factor[:rank], factor[-1, -1] = np.linalg.qr(law.equations, "r"), np.sqrt(spare)
    return Triangle(factor, rank + spare, 0.0)


def _regression(model: Model, law: Approximation) -> Model:
    own = Hyperparameter(_SCALE, Jeffreys() if np.isfinite(law.df) else 1.0)
    priors = model.sites, model.blocks, (), model.bounds
    scales = own, *model.hyperparameters[1:]
    return Model(model.names, model.intercept, Gaussian(), None, triangle_of(law), scales, *priors)


def _tempered(model: Model, law: Approximation) -> Model:
    assert model.rows is not None
    assert law.supplement is not None
    own, *others = model.hyperparameters
    own = replace(own, prior=law.sigma, tilt=0.0, floor=0.0) if own.learned else own
    added = (Site("", row[:-1], Normal(row[-1], 1), default=True) for row in law.supplement)
    rows = replace(model.rows, frequency=law.power * model.rows.frequency)
    return replace(model, rows=rows, sites=(*model.sites, *added), hyperparameters=(own, *others))


def restore(model: Model, plain: Posterior, seed: np.random.SeedSequence) -> Posterior:
    """The model's posterior, from that of `as_plain`."""
    generator = np.random.default_rng([*seed.generate_state(2), 1])
    plain = _possible(model, _rearranged(model, plain), generator) if model.ancillary else plain
    law, own, scales = model.approximation, model.hyperparameters[0], plain.hyperparameters.copy()
    assert law is not None
    if law.scale is not None:
        table = law.scale.quantiles
        uniform = generator.random(scales.shape[:2])
        errors = np.interp(uniform, np.linspace(0, 1, len(table)), table)
        values = TRANSFORMS[own.transform].constrain(plain.coefficients @ law.scale.slopes + errors)
        scales[..., 0] = np.maximum(values, own.floor) if own.floor else values
    else:
        scales[..., 0] = law.sigma if own.weights is None else own.derive(plain.coefficients)
    exact = None
    if isinstance(plain.exact, Conjugate) and _stays_exact(model):
        exact = ApproximatedExact(model, plain.exact)
    return replace(plain, hyperparameters=scales, exact=exact)


def _rearranged(model: Model, plain: Posterior) -> Posterior:
    """With each draw's cutpoints sorted (Chernozhukov, Fernández-Val and Galichon 2009).

    Around a level of few rows a normal law crosses them often, and with many such levels always.
    Those that priors cross on average, or that have bounds, are left for `_possible`.
    """
    own, drawn = list(model.ancillary), plain.coefficients.copy()
    if not isinstance(model.family, Ordered) or any(b.column in own for b in model.bounds):
        return plain
    gaps = np.diff(drawn[..., own])
    if (gaps.mean(axis=(0, 1)) < -gaps.std(axis=(0, 1))).any():
        return plain
    drawn[..., own] = np.sort(drawn[..., own])
    return replace(plain, coefficients=drawn)


def _possible(model: Model, plain: Posterior, generator: np.random.Generator) -> Posterior:
    """With other draws in place of those that have no likelihood.

    A normal law has no limits, so now and then it gives a negative shape, for one.
    """
    assert model.rows is not None
    rows = model.rows.take(np.linspace(0, len(model.rows.size) - 1, _TRIED).astype(np.int64))
    drawn = [
        each.reshape(-1, each.shape[-1]).copy()
        for each in (plain.coefficients, plain.hyperparameters)
    ]
    eta = linear_predictor(model, rows, drawn[0])
    with np.errstate(all="ignore"):
        density = model.family.log_likelihood(eta, rows.response, rows.size, np.ones(len(eta)))
    possible = np.isfinite(density).all(axis=1)
    if not possible.any():
        raise NoPosteriorError(
            f"With cluster=, these priors leave {model.names[-1]} no value that the rows allow. "
            "Check them, or use a group term such as (1 | g) in its place."
        )
    others = generator.choice(np.flatnonzero(possible), int(np.sum(~possible)))
    for each in drawn:
        each[~possible] = each[others]
    coefficients, scales = (each.reshape(*plain.coefficients.shape[:2], -1) for each in drawn)
    return replace(plain, coefficients=coefficients, hyperparameters=scales)


def exact_law(model: Model) -> Conjugate | ApproximatedExact | None:
    """Any model's posterior in closed form, if it has one."""
    if model.approximation is None:
        return closed_form(model)
    plain = closed_form(as_plain(model)) if _stays_exact(model) else None
    return plain and ApproximatedExact(model, plain)


def _stays_exact(model: Model) -> bool:
    """Whether there is one predictor, and any learned scale is independent of it."""
    law = model.approximation
    assert law is not None
    return model.single and not law.power and (law.scale is None or model.family.gaussian)


@dataclass(frozen=True, eq=False)
class ApproximatedExact:
    """Implements `Exact`. As noise, sigma counts as known."""

    model: Model
    plain: Conjugate

    def linear(
        self, weights: Floats, noise: Floats | float = 0.0, blur: Floats | float = 0.0
    ) -> Marginals:
        assert self.model.approximation is not None
        return self.plain.linear(weights, 0.0, blur + noise * self.model.approximation.sigma**2)

    def scale(self, index: int, power: float = 1.0) -> Marginals:
        if index:
            return self.plain.scale(index, power)
        assert self.model.approximation is not None
        assert self.model.approximation.scale is not None
        table = self.model.approximation.scale.quantiles
        levels, middles = np.linspace(0, 1, len(table)), (table[1:] + table[:-1]) / 2
        return ScaleMarginal(
            lambda value: np.interp(value, table, levels),
            lambda level: np.interp([level], levels, table),
            lambda times: special.logsumexp(times * middles) - np.log(len(middles)),
            power,
        )

    def sample(self, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
        """Independent draws."""
        return restore(self.model, self.plain.sample(draws, chains, seed), seed)
