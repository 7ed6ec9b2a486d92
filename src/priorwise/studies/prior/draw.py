"""Independent draws of all parameters from a model's joint prior.

Sources and bounds on one quantity merge into one law. Enough of the laws to fix every coefficient
are drawn directly, and whatever overlaps them is met by rejection.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from priorwise.data.columns import listing
from priorwise.errors import PriorwiseError
from priorwise.families.levels import Levelled
from priorwise.inference.posterior import Posterior
from priorwise.model.curves import follows_curve, key_values, per_sd, sd_ratio, with_derived_scale
from priorwise.model.effects import from_standard
from priorwise.model.errors import new_responses, proper_prior
from priorwise.model.factors import PriorFactor, factors_of, outside
from priorwise.model.model import Hyperparameter, Model
from priorwise.model.predictors import linear_predictor
from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import compound
from priorwise.priors.base import Shape, Spread
from priorwise.studies.prior.grids import LARGEST, GridLaw, law_of_logs, law_of_product, narrowest
from priorwise.studies.prior.order import Folding, cutpoints, in_order

_BATCH, _BUDGET = 2_000_000, 100_000_000  # numbers proposed at once, and in all
_FEWEST_RISING = 10


def draw_prior(
    model: Model, draws: int, generator: np.random.Generator, ordered: bool = True
) -> Posterior:
    """One chain of independent draws. An improper prior is refused by name.

    Unless `ordered`, cutpoints that folding leaves out of order are kept.
    """
    _refuse_improper(model)
    basis, overlapping = _choose_basis(model, _merged(model))
    overlapping += _curved(model)
    scale_laws = {
        at: _scale_law(scale, sum(at in f.scales for law in overlapping for f in law.factors))
        for at, scale in enumerate(model.hyperparameters)
        if isinstance(scale.prior, Spread)
    }
    inverse = np.linalg.inv(np.reshape([law.weights for law in basis], (len(basis),) * 2))
    fold = _folding(model, basis)
    in_sigma = _measured_in_derived(model, basis, overlapping, inverse)
    width, kept, found, tried, count = len(basis) + len(model.hyperparameters), [], 0, 0, draws
    while found < draws:
        scales = np.column_stack([
            TRANSFORMS[scale.transform].constrain(scale_laws[at].draw(count, generator))
            if at in scale_laws else np.full(count, scale.prior)
            for at, scale in enumerate(model.hyperparameters)
        ])  # fmt: skip
        values = [law.draw(scales, generator) for law in basis]
        if (sigma := model.hyperparameters[0]).weights is not None:
            scales[:, 0] = sigma.derive(np.transpose(values) @ inverse.T)
            for at in in_sigma:  # which that did not depend on
                values[at] = basis[at].draw(scales, generator)
        beta = fold(np.reshape(values, (-1, count))).T @ inverse.T
        chance = sum((law.log_height(beta, scales) for law in overlapping), np.zeros(count))
        chance[outside(model.bounds, beta) | (ordered & ~in_order(model, beta))] = -np.inf
        kept.append(np.hstack([beta, scales])[chance >= -generator.exponential(size=count)])
        found, tried = found + len(kept[-1]), tried + count
        count = max(min(2 * tried, _BATCH // width), 1)
        hopeless = draws * width * tried / (found + 3) > _BUDGET and found < tried / 100
        if hopeless and tried * width > _BATCH:
            raise _too_rare(model, overlapping)
    beta, scales = np.split(np.concatenate(kept)[None, :draws], [len(basis)], axis=2)
    scales = with_derived_scale(model, beta, scales)
    noise = [generator.standard_normal((1, draws, len(group.levels))) for group in model.groups]
    effects = tuple(from_standard(model, scales, noise))
    return Posterior(beta, scales, "independent draws from the prior", effects)


def log_ordered_mass(model: Model, generator: np.random.Generator) -> tuple[float, float]:
    """The log of the prior's share in which the cutpoints rise, and its Monte Carlo error."""
    fold = _folding(model, _choose_basis(model, _merged(model))[0])
    count = _BATCH // len(model.names)
    beta = draw_prior(replace(model, groups=()), count, generator, False).coefficients[0]
    if (rising := int(in_order(model, beta).sum())) < _FEWEST_RISING:
        raise _too_rare(model, [])
    return fold.log_share + np.log(rising / count), np.sqrt(1 / rising - 1 / count)


def _folding(model: Model, basis: list[_Law]) -> Folding:
    limits = {model.names[bound.column]: (bound.low, bound.high) for bound in model.bounds}
    laws = [
        (limits.get(law.key), *((f.loc, f.width, f.shape) for f in law.factors)) for law in basis
    ]
    symmetric = [
        law.on_grid is None and law.factors[0].loc == 0 and not law.factors[0].shape.parts
        for law in basis
    ]
    return Folding(model, [law.weights for law in basis], laws, symmetric)


def draw_responses(
    model: Model, parameters: Posterior, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """For each draw of the parameters, the rows' means and new responses: (draws, rows) each.

    For categories the means are each row's probability of each level, (draws, rows × levels).
    """
    rows = model.rows
    assert rows is not None
    given, values = (parameters.coefficients, parameters.effects), parameters.hyperparameters
    eta = np.concatenate(linear_predictor(model, rows, *given, values=values))
    values = np.concatenate(values)
    with np.errstate(over="ignore"):
        if isinstance(model.family, Levelled):
            means = model.family.probabilities(eta).mT.reshape(len(eta), -1)
        else:
            means = model.family.mean_response(eta, values[:, :1], rows.size)
        return means, new_responses(model, rows, eta, values, generator)


@dataclass(frozen=True, eq=False)
class _Law:
    """All that is believed of weights @ β: one factor, or several on a grid."""

    key: str
    weights: Floats
    factors: tuple[PriorFactor, ...]
    on_grid: GridLaw | None = None
    curved: Callable[[Floats, Floats], Floats] | None = None  # the quantity, if it follows a curve
    ratio: Callable[[Floats], Floats] | None = None  # that divides a curved coefficient's default

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        """Those that are hardest to meet by rejection come first."""
        pole = any(factor.shape.pole for factor in self.factors)
        width = min(map(narrowest, self.factors), default=np.inf)
        if self.on_grid is not None:  # bounds may be narrower
            width = min(width, float(self.on_grid.grid[-1] - self.on_grid.grid[0]))
        scaled = any(factor.scales for factor in self.factors)
        return not self.ratio, not pole, not scaled, width / np.linalg.norm(self.weights)

    def draw(self, scales: Floats, generator: np.random.Generator) -> Floats:
        count = len(scales)
        if self.on_grid is not None:
            return self.on_grid.draw(count, generator)
        (factor,) = self.factors
        width, shape = _width(factor, scales), factor.shape
        width = width / self.ratio(scales) if self.ratio else width
        if shape.pole:  # the variance is 1 / (1/(s λ)² + 1/(cap × sigma)²)
            width = width * np.exp(_mixing(shape).draw(count, generator))
            cap = shape.cap * (scales[:, 0] if factor.per_sigma else 1)
            return factor.loc + generator.standard_normal(count) / np.hypot(1 / width, 1 / cap)
        if shape.parts:
            return factor.loc + width * compound.draw(shape, count, generator).clip(
                -LARGEST, LARGEST
            )
        size = np.minimum(shape.inverse_tail((1 - generator.random(count)) / 2), LARGEST)
        return factor.loc + width * size * generator.choice([-1.0, 1.0], count)

    def log_height(self, beta: Floats, scales: Floats) -> Floats:
        """Its log density less the largest that can be. The scales' own priors take the 1/s."""
        value = self.curved(beta, scales) if self.curved else beta @ self.weights
        if self.on_grid is not None:
            return self.on_grid.log_height(value)
        (factor,) = self.factors
        z = (value - factor.loc) / _width(factor, scales)
        return factor.shape.log_density(z) - compound.log_ceiling(factor.shape)


def _measured_in_derived(
    model: Model, basis: list[_Law], overlapping: list[_Law], inverse: Floats
) -> list[int]:
    """The laws that must wait for a sigma which follows from the other laws' draws."""
    if (weights := model.hyperparameters[0].weights) is None:
        return []
    scaled = [law for law in (*basis, *overlapping) if any(f.per_sigma for f in law.factors)]
    places = [at for at, law in enumerate(basis) if law in scaled]
    through = np.abs(weights @ inverse)
    if len(places) < len(scaled) or (through[places] > 1e-10 * through.max()).any():
        raise PriorwiseError(
            f"The priors on {listing([law.key for law in scaled])} are measured in a sigma that "
            "has a formula, and overlap with others, so they cannot be drawn from. Give each "
            "coefficient one prior, or leave per_sigma out."
        )
    return places


def _width(factor: PriorFactor, scales: Floats) -> Floats:
    return factor.width * scales[:, list(factor.scales)].prod(axis=1)


@cache
def _mixing(shape: Shape) -> GridLaw:
    return law_of_logs(lambda log_width: np.asarray(shape.log_mixing(log_width)))


def _curved(model: Model) -> list[_Law]:
    """The beliefs whose weights follow a curve. They are met by rejection alone."""
    sites = tuple(site for site in model.sites if site.curved)
    return [
        _Law(site.key, site.weights, (factor,), curved=partial(key_values, model, site))
        for site, factor in zip(sites, factors_of(replace(model, sites=sites)), strict=False)
    ]


def _merged(model: Model) -> list[_Law]:
    laws, alike = [], defaultdict(list)
    for site in model.sites:
        if (at := per_sd(model, site)) is not None:
            own = next(iter(factors_of(replace(model, sites=(site,)))))
            laws.append(_Law(site.key, site.weights, (own,), ratio=partial(sd_ratio, model, at)))
    plain = tuple(site for site in model.sites if not follows_curve(model, site))
    for factor in factors_of(replace(model, sites=plain)):
        if factor.scales or factor.shape.pole:
            laws.append(_Law(factor.key, factor.weights, (factor,)))
            continue
        lead = factor.weights[np.flatnonzero(factor.weights)[0]]
        width = factor.width / (lead if factor.shape.parts else abs(lead))  # a skew turns round
        unit = replace(factor, loc=factor.loc / lead, width=width)
        alike[tuple(factor.weights / lead)].append(unit)
    limits = {}
    for bound in model.bounds:
        weights = tuple((np.arange(len(model.names)) == bound.column).astype(float))
        if weights in alike or np.isfinite(bound.high - bound.low):
            limits[weights] = bound.low, bound.high
    for weights in dict.fromkeys([*alike, *limits]):
        factors, on_grid = tuple(alike[weights]), None
        if len(factors) > 1 or weights in limits or not factors[0].shape.symmetric:
            on_grid = law_of_product(factors, *limits.get(weights, (-np.inf, np.inf)))
        key = factors[0].key if factors else model.names[weights.index(1)]
        laws.append(_Law(key, np.array(weights), factors, on_grid))
    return laws


def _choose_basis(model: Model, laws: list[_Law]) -> tuple[list[_Law], list[_Law]]:
    """Laws on independent quantities that fix the coefficients, and the other laws."""
    basis: list[_Law] = []
    size, overlapping = len(model.names), []
    unit, span = np.full(size, np.finfo(float).tiny), np.zeros((size, size))
    for law in laws:
        unit = np.maximum(unit, np.abs(law.weights))
    for law in sorted(laws, key=lambda law: law.rank):
        rest = law.weights / unit
        rest /= np.linalg.norm(rest)
        for _ in range(2):
            rest = rest - np.dot(span[: len(basis)] @ rest, span[: len(basis)])
        if np.linalg.norm(rest) > 1e-11:
            span[len(basis)] = rest / np.linalg.norm(rest)
            basis.append(law)
        else:
            overlapping.append(law)
    if len(basis) < size:
        free = [model.names[at] for at in np.flatnonzero(np.square(span).sum(axis=0) < 1 - 1e-9)]
        raise PriorwiseError(
            f"The prior is flat on {listing(free)}, and Flat() is improper, so nothing can be "
            f"drawn. Give a proper prior, as in priors={{{free[0]!r}: Normal(loc, scale)}}."
        )
    return basis, overlapping


def _scale_law(scale: Hyperparameter, divisions: int) -> GridLaw:
    """A scale's law, when that many overlapping factors are each divided by it."""
    prior = scale.prior
    assert isinstance(prior, Spread)
    on_grid = law_of_logs(
        lambda x: prior.log_density(x) + (scale.tilt - divisions) * x, scale.floor
    )
    if divisions and on_grid.grid[0] <= -np.log(LARGEST):
        raise PriorwiseError(
            f"Overlapping priors are each measured in {scale.name}, and with {prior!r} they pile "
            f"up where it is zero. Give {scale.name} an InverseGamma prior or a known value, or "
            "leave per_sigma out."
        )
    return on_grid


def _refuse_improper(model: Model) -> None:
    for site in model.sites:
        if site.uses_response and site.default:
            raise PriorwiseError(
                f"The default on {site.key} takes its width from the response, so it is no prior "
                f"to draw from. Give one, as in priors={{{site.key!r}: Normal(loc, scale)}}."
            )
        if site.uses_response:
            raise PriorwiseError(
                f"The vague part of the belief on {site.key} takes its width from the response, so "
                "it is no prior to draw from. Give one, as in robustify(0.2, vague=Normal(0, 10))."
            )
        if not site.belief.shape.proper:
            raise PriorwiseError(
                f"{site.belief!r} on {site.key} is improper, so nothing can be drawn from it. "
                "LPTN is robust and proper."
            )
    for scale in model.hyperparameters:
        if isinstance(scale.prior, Spread) and not scale.prior.proper:
            cure = proper_prior(model, scale) if scale.transform == "atanh" else "HalfNormal(scale)"
            raise PriorwiseError(
                f"{scale.prior!r}, the {'default ' * scale.default}prior on {scale.name}, is "
                "improper, so nothing can be drawn from it. Give a proper one, such as "
                f"{cure}, or a known value."
            )
        if scale.rule:
            raise PriorwiseError(
                f"{scale.rule!r} chooses {scale.name} from the response, so it is no prior to draw "
                "from. Give a number or a prior."
            )


def _too_rare(model: Model, overlapping: list[_Law]) -> PriorwiseError:
    keys = [*(law.key for law in overlapping), *(model.names[b.column] for b in model.bounds)]
    keys += ["the order of the cutpoints"] * bool(cutpoints(model))
    return PriorwiseError(
        f"The priors or bounds on {listing(list(dict.fromkeys(keys)))} leave too little of what "
        "the other priors allow: nearly every draw breaks one. Reconcile them, or draw without one."
    )
