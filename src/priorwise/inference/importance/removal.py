"""A posterior without one belief, by importance link functions (MacEachern and Peruggia 2000).

Through each draw runs a line along which only t = a'β changes much. On it the posterior is
f(t) g(t), for the belief's density g, and f is close to a normal N. Move the draw to t' ~ N and
weigh it by f(t')/N(t') × r(t)/(f(t) g(t)), where r ∝ N q has a known integral and q is g's mixture.
That is exact whatever N is. A second point, drawn beyond the belief, gives the tail area.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from priorwise.inference import thresholds
from priorwise.inference.coresets import chunks_of, on_coreset
from priorwise.inference.coresets.check import holds_at
from priorwise.inference.importance.tails import p_value_of_draws
from priorwise.inference.modes.ascent import normal_at
from priorwise.inference.modes.likelihood_modes import weighty_modes
from priorwise.inference.modes.local_modes import has_heavy_errors
from priorwise.inference.modes.search import find_modes
from priorwise.inference.modes.sites import judge_sites, with_precisions
from priorwise.inference.posterior import Posterior, Without
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.mixtures import fit_mixture
from priorwise.inference.target.problem import pose
from priorwise.inference.target.whitened import whiten
from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors.base import Belief
from priorwise.priors.leaves import Compound

_DRAWS = 2000
_CHECKED = 4  # of the moved draws, the farthest among them, against the rows behind a coreset

Line = Callable[[Floats], tuple[Floats, Floats]]  # t -> log f(t) and its slope, for each draw


class Removal:
    """Shares the work on one posterior among all the quantities that are asked about."""

    def __init__(self, model: Model, posterior: Posterior, generator: np.random.Generator) -> None:
        self.chunks = None if posterior.coreset is None else chunks_of(model)
        model = on_coreset(model, posterior)
        whitened, self.generator = whiten(model) if model.errors else None, generator
        self.problem = problem = whitened.pose() if whitened else pose(model)
        self.centres = whitened.centres if whitened else problem.centres
        step = max(1, posterior.hyperparameters[..., 0].size // _DRAWS)
        log_scales = model.unconstrain(posterior.hyperparameters[:, ::step])
        beta = posterior.coefficients[:, ::step]
        thetas = problem.from_model(
            self.centres.centre(beta.copy()) if whitened else beta, log_scales
        )
        self.thetas, modes = thetas.reshape(-1, thetas.shape[-1]), find_modes(problem, generator)
        uneven, precision = judge_sites(modes)
        self.law, self.mode = modes.law, modes.peaks.theta[0]
        self.several_modes = bool(modes.barred.any() or modes.local)
        self.contested = uneven | (modes.side[0] > 0)
        # Lines must leave a spike where it is, so its site counts as kept.
        core = problem.target.components["precision"][problem.target.sites["first"]]
        self.precision = np.where(uneven, core, precision)
        self.normal, self.component = with_precisions(modes, self.precision)
        self.likelihood = problem.target.likelihood_alone()
        self.level, self.gradient = evaluate(self.likelihood, self.thetas)

    def without(
        self, weights: Floats, beliefs: list[Belief], site: int | None, offset: float = 0.0
    ) -> Without | None:
        """`site` numbers the one symmetric belief among the model's; None means it has none here.

        Returns None where these draws cannot tell, and the model must be refitted.
        """
        problem, width = self.problem, self.problem.width
        removed = problem.source == (-2 if site is None else site)
        combination = self.centres.on_centred(weights)
        if site is not None and (self.several_modes or self._near_contested(combination, removed)):
            return None
        if self._has_local_modes(site):
            return None
        basis, centre = self._normal_law(np.where(removed, 0, self.precision))
        loading = combination @ basis
        variance, middle = loading @ loading, combination @ centre
        if not 0 < variance < np.inf:
            return None
        t = self.thetas[:, :width] @ combination
        sigma, sampled = np.exp(self.thetas[:, problem.place[0]]), problem.target.sigma
        sd = np.sqrt(variance) * np.exp(self.law.power * (self.thetas - self.mode)[:, sampled])
        direction = basis @ loading / variance
        line = self._line(direction, t, middle + 2 * sd, removed)
        mean = middle + sd**2 * line(np.full_like(t, middle))[1]

        def log_excess(at: Floats) -> Floats:  # log f/N
            return line(at)[0] + 0.5 * ((at - mean) / sd) ** 2

        base = -log_excess(t)
        if site is not None:
            base -= _log_tilt(beliefs[0], t + offset, mean + offset, sd, sigma)
        strata = (self.generator.permutation(len(t)) + 0.5) / len(t)
        moved = mean + sd * special.ndtri(strata)
        log_weight = base + log_excess(moved)
        total = special.logsumexp(log_weight)
        weight = np.exp(log_weight - total)
        if not 1 / (weight @ weight) > thresholds.FEWEST_EFFECTIVE * len(t):
            return None
        average = weight @ moved
        spread = np.sqrt(weight @ (moved - average) ** 2)
        if site is not None:  # a strong pull may have decided the fate of other beliefs
            pulled = abs(t.mean() - average) > thresholds.STRONGEST_PULL * spread
            if (pulled and problem.heavy.sum() > 1) or not self._coreset_holds(
                direction, moved - t
            ):
                return None

        def p_value(belief: Belief) -> float:
            if isinstance(belief, Compound):
                return p_value_of_draws(belief, moved + offset, weight, sigma)
            loc, scale = belief.loc - offset, belief.scale * sigma**belief.per_sigma
            side = np.copysign(1, loc - average)
            log_tail, beyond = self._beyond(mean, sd, loc, scale, side, strata)
            tail = np.exp(special.logsumexp(base + log_tail + log_excess(beyond)) - total)
            return float(np.clip(2 * min(tail, 1 - tail), 0, 1))

        return Without(float(average + offset), float(spread), tuple(map(p_value, beliefs)))

    def _beyond(
        self, mean: Floats, sd: Floats, loc: float, scale: Floats, side: float, strata: Floats
    ) -> tuple[Floats, Floats]:
        """The log chance that N(mean, sd) lies on this side of N(loc, scale); a draw given that."""
        both = np.hypot(sd, scale)
        log_tail = special.log_ndtr(side * (mean - loc) / both)
        blurred = -side * special.ndtri_exp(log_tail + np.log(strata))
        noise = self.generator.standard_normal(len(strata))
        return log_tail, mean + sd * (sd * blurred + scale * noise) / both

    def _coreset_holds(self, direction: Floats, steps: Floats) -> bool:
        """Whether any coreset is also good for draws that have moved by these steps."""
        if self.chunks is None:
            return True
        some = np.argsort(steps)[np.linspace(0, len(steps) - 1, _CHECKED).astype(np.int64)]
        thetas = self.thetas[np.append(0, some)]
        thetas[1:, : len(direction)] += np.outer(steps[some], direction)
        return holds_at(self.problem, self.chunks, thetas, thresholds.QUADRATIC_ERROR)

    def _normal_law(self, precision: Floats) -> tuple[Floats, Floats]:
        """A root of γ's covariance, and its mean, when the sites have these precisions."""
        self.normal.components["precision"][self.component[:-1]] = precision
        return normal_at(self.normal, self.law, self.mode, self.component)

    def _has_local_modes(self, site: int | None) -> bool:
        """Whether, without that belief, some rows have modes that no one line would reach."""
        model = self.problem.model
        if not has_heavy_errors(model.family):
            return False
        others = replace(model, sites=tuple(s for at, s in enumerate(model.sites) if at != site))
        return bool(weighty_modes(pose(others), self.mode))

    def _near_contested(self, combination: Floats, removed: Booleans) -> bool:
        others = self.problem.site_weights[self.contested & ~removed]
        if not len(others):
            return False
        basis = self._normal_law(np.where(self.contested | removed, 0, self.precision))[0]
        loadings = np.vstack([others, combination]) @ basis
        with np.errstate(all="ignore"):
            loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
        return not np.all(np.abs(loadings[:-1] @ loadings[-1]) < thresholds.ENTANGLED)

    def _line(self, direction: Floats, t: Floats, probe: Floats, removed: Booleans) -> Line:
        """log f along `direction`. The likelihood's rows are read only if it is not quadratic."""
        target, width = self.problem.target, self.problem.width
        direction = np.append(direction, np.zeros(self.thetas.shape[1] - width))
        expansion = self.law.expansions[self.component[-1], :, :-1]
        curvature = np.sum((expansion @ direction[:width]) ** 2) * np.exp(
            -2 * self.law.power * self.thetas[:, target.sigma]
        )
        slope = self.gradient @ direction
        step = (probe - t)[:16]
        true = evaluate(self.likelihood, self.thetas[:16] + np.outer(step, direction))[0]
        expected = self.level[:16] + step * (slope[:16] - 0.5 * curvature[:16] * step)
        quadratic = bool(np.sqrt(np.mean((true - expected) ** 2)) < thresholds.QUADRATIC_ERROR)
        rest = target._replace(sites=target.sites[~removed])
        rest = rest.priors_alone() if quadratic else rest

        def line(at: Floats) -> tuple[Floats, Floats]:
            step = at - t
            value, gradient = evaluate(rest, self.thetas + np.outer(step, direction))
            if quadratic:
                value += step * (slope - 0.5 * curvature * step)
            return value, gradient @ direction + (slope - curvature * step if quadratic else 0)

        return line


def _log_tilt(belief: Belief, t: Floats, mean: Floats, sd: Floats, sigma: Floats) -> Floats:
    """log of g(t)/q(t) × ∫ N q: all that the belief does to the mass of a draw's line."""
    mixture, scale = fit_mixture(belief.shape), belief.scale * sigma**belief.per_sigma
    z, gap = (t - belief.loc) / scale, (mean - belief.loc) / scale

    def log_mixture(square: Floats, variance: Floats) -> Floats:
        widened = 1 + np.outer(mixture.precision, variance)
        exponent = -0.5 * np.outer(mixture.precision, square) / widened
        top = exponent[-1]
        return top + np.log(
            mixture.height @ (np.exp(np.fmax(exponent - top, -700)) / np.sqrt(widened))
        )

    log_w = belief.shape.log_density(z) - log_mixture(z**2, 0 * z)
    log_mass = log_mixture(gap**2, (sd / scale) ** 2) - np.log(scale)
    return log_w + log_mass + belief.correct_trace * np.log(sigma)
