"""The marginal likelihood: exact where it can be, and otherwise estimated with its error."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.inference.exact.conjugate import Conjugate
from priorwise.inference.importance.bridge import bridge
from priorwise.inference.importance.prior import Axes, check_prior, normalise, overlap_refusal
from priorwise.inference.posterior import Posterior
from priorwise.inference.solve import solve
from priorwise.model.layout import each_formula
from priorwise.model.model import Model
from priorwise.model.sources import default_marginal
from priorwise.model.streamed import read_in
from priorwise.numerics.arrays import Floats
from priorwise.results.pointwise import refittable
from priorwise.results.result import Result
from priorwise.studies.prior.draw import log_ordered_mass
from priorwise.studies.prior.order import cutpoints

MOST_PARAMETERS = 500
_WISHED, _STABLE = 0.05, 0.25  # Monte Carlo errors: to draw more above, and to flag above
_FEWEST_SHARED = 50  # draws, below which the error itself is a guess
_CHAINS, _DRAWS = 4, 5000  # of a second, longer run


@dataclass(frozen=True, repr=False)
class Evidence:
    """The logarithm of the marginal likelihood."""

    value: float
    mcse: float
    method: str
    stable: bool = True

    def __float__(self) -> float:
        return self.value

    @property
    def caveat(self) -> str:
        """A sentence on an unstable estimate."""
        if self.stable:
            return ""
        return (
            "The log evidence is unstable, and may be off by more than its Monte Carlo error of "
            f"{self.mcse:.2g}. Fit with many more draws, or compare the models by loo()."
        )

    def __repr__(self) -> str:
        error = f" ± {self.mcse:.2g}" if self.mcse else ""
        return f"log evidence {self.value:.3f}{error} ({self.method}). {self.caveat}".strip()


def log_evidence(result: Result) -> Evidence:
    """A flat intercept counts as a density of 1, and an improper prior on sigma as written."""
    if result.model.approximation is not None:
        raise PriorwiseError(
            "The evidence needs the rows' own likelihood, and this fit rests on a normal "
            "approximation that has no such constant. Compare fits to clustered rows by loo()."
        )
    model, exact = refittable(result).model, result.posterior.exact
    if model.history:
        raise PriorwiseError(
            "The evidence of a fit that borrows would count the history's rows as the trial's own. "
            "Compare such fits by loo(), which scores the trial's rows alone."
        )
    check_prior(model)
    if isinstance(exact, Conjugate):
        if np.isnan(exact.log_evidence):
            raise overlap_refusal()
        return Evidence(float(exact.log_evidence), 0.0, "exact")
    size = len(model.names) + sum(len(group.levels) for group in model.groups)
    if size > MOST_PARAMETERS:
        raise PriorwiseError(
            f"The evidence can be estimated for up to {MOST_PARAMETERS} coefficients and group "
            f"effects, and this model has {size:,}. Compare the models by loo()."
        )
    model = read_in(model, "The evidence reads every row for each draw.")
    formulas = each_formula(replace(result.prepared, rows=result.prepared.rows or model.rows))
    means = np.concatenate([own.column_mean for own in formulas])
    axes, log_mass = _normalise(model, means)
    generator = np.random.default_rng(result.stream("evidence"))
    ordered, doubt = log_ordered_mass(model, generator) if cutpoints(model) else (0.0, 0.0)

    def estimate(posterior: Posterior) -> Evidence:
        value, mcse, shared = bridge(model, posterior, axes, generator)
        value, mcse = value - ordered, float(np.hypot(mcse, doubt))
        mixed = posterior.convergence is None or posterior.convergence.converged
        stable = bool(mixed and mcse <= _STABLE and shared >= _FEWEST_SHARED)
        return Evidence(value - log_mass, mcse, "bridge sampling", stable)

    chains, draws = result.posterior.hyperparameters.shape[:2]
    if draws >= 200 and chains * draws >= max(1000, 10 * size):
        first = estimate(result.posterior)
        if (first.stable and first.mcse <= _WISHED) or chains * draws >= _CHAINS * _DRAWS:
            return first
    return estimate(solve(model, _DRAWS, _CHAINS, result.stream("more draws for the evidence")))


def _normalise(model: Model, level: Floats) -> tuple[Axes, float]:
    """The prior's axes and log mass. Bounds on the joint default keep a normal probability."""
    shares = {bound: default_marginal(model, bound.column) for bound in model.bounds}
    cut = {bound: share for bound, share in shares.items() if share is not None}
    others = tuple(bound for bound in model.bounds if bound not in cut)
    axes, log_mass = normalise(replace(model, bounds=others), level)
    if not cut:
        return axes, log_mass
    from scipy import stats  # slow to import

    root = np.array(list(cut.values()))
    sd = np.linalg.norm(root, axis=1)
    low, high = np.transpose([(bound.low, bound.high) for bound in cut]) / sd
    correlation = root @ root.T / np.outer(sd, sd)
    law = stats.multivariate_normal(cov=correlation, allow_singular=True, seed=0)
    law.abseps, law.maxpts = 1e-12, 100_000  # SciPy 1.14 takes neither as an argument
    if not (mass := law.cdf(high, lower_limit=low)) > 0:
        raise overlap_refusal()
    return axes, log_mass + float(np.log(mass))
