"""Where a coreset's posterior lies, and whether it may have a better mode elsewhere."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.data.sampling import WeightedRows
from priorwise.inference.coresets.check import in_model
from priorwise.inference.coresets.derivatives import Point, row_levels
from priorwise.inference.modes.ascent import normal_at
from priorwise.inference.modes.likelihood_modes import modes_near, peaks_from_starts
from priorwise.inference.modes.search import PROMISING, find_modes
from priorwise.inference.posterior import Posterior
from priorwise.inference.target.density import evaluate
from priorwise.inference.target.problem import Problem, pose
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats

_MOST_MODES = 16  # that are checked against the rows
_APART = 4.0  # sds in a typical parameter, beyond which a peak is another mode
_NEAR, _NEAR_ERROR = 3.0, 0.05  # sds from the mode, and the nats that a coreset may be off there
_CLEAR = 5.0  # standard errors of the sampling, by which such a mode must be the lower


@dataclass(frozen=True, eq=False)
class Located:
    problem: Problem
    theta: Floats  # the heaviest mode
    point: Point  # there, and as wide as if every belief were dropped
    root: Floats  # of the coefficients' covariance, in rows
    modes: tuple[Floats, Floats, Floats]  # their coefficients, log scales and log masses

    def distance(self, other: Point) -> float:
        return self.distance_to(other.coefficients, other.log_scale)

    def distance_to(self, coefficients: Floats, log_scale: float) -> float:
        """The root mean square over the parameters, in sds."""
        gaps = np.linalg.solve(self.root.T, coefficients - self.point.coefficients)
        if self.problem.model.hyperparameters[0].learned:
            gaps = np.append(gaps, (log_scale - self.point.log_scale) / self.point.scale_sd)
        return float(np.sqrt(np.mean(gaps**2)))


def locate(model: Model) -> Located:
    problem = pose(model)
    modes = find_modes(problem, np.random.default_rng(0), depth=PROMISING)
    peaks, width = modes.peaks, problem.width
    widest = np.append(problem.widest[:-1], peaks.component[0, -1])
    component = np.where(np.append(problem.source >= 0, False), widest, peaks.component[0])
    steps = np.zeros((width, len(problem.guess)))
    steps[:, :width] = normal_at(problem.target, modes.law, peaks.theta[0].copy(), component)[0].T
    root = problem.to_model(steps).coefficients
    coefficients, log_scale = in_model(problem, peaks.theta[:_MOST_MODES])
    sd = (
        peaks.scale_sd()[0, problem.target.sigma - width] if model.hyperparameters[0].learned else 0
    )
    point = Point.of(model, coefficients[0], float(log_scale[0]), root, sd)
    found = coefficients, log_scale, modes.mass[:_MOST_MODES]
    return Located(problem, peaks.theta[0], point, root, found)


def point_of_draws(model: Model, posterior: Posterior) -> Point:
    log_scale = model.unconstrain(posterior.hyperparameters)[..., 0].ravel()
    draws = posterior.coefficients.reshape(len(log_scale), -1)
    centre = draws.mean(axis=0)
    root = (draws - centre) / np.sqrt(len(draws))
    return Point.of(model, centre, float(log_scale.mean()), root, float(log_scale.std()))


def has_rival(located: Located, sample: WeightedRows) -> bool:
    """Whether a distant mode is so nearly as high that the sample cannot rank the two."""
    problem, model = located.problem, located.problem.model
    if model.family.log_concave and all(site.default for site in model.sites):
        return False
    peaks = peaks_from_starts(problem, np.random.default_rng(0), depth=np.inf)
    near = modes_near(problem, peaks[0]._replace(theta=located.theta[None]), depth=np.inf)
    local = [located.theta + shift for each in near for shift in each.shifts[1:]]
    thetas = np.vstack([located.theta, *(peak.theta for peak in peaks), *local])
    points = np.column_stack(in_model(problem, thetas))
    distances = np.array([located.distance_to(at[:-1], at[-1]) for at in points])
    apart = distances > _APART
    apart[1 + len(peaks) :] = True  # the local ones, though only in a few parameters
    density = evaluate(problem.target, thetas)[0]
    for at in np.flatnonzero(apart):
        length = distances[at] * np.sqrt(points.shape[1])
        error = _sampling_error(model, sample, points[0], points[at], _NEAR / max(length, _NEAR))
        if error > 1 and density[at] - density[0] > -_CLEAR * error:
            return True
    return False


def _sampling_error(
    model: Model, sample: WeightedRows, mode: Floats, other: Floats, near: float
) -> float:
    """Of the log likelihood's change between two points: coefficients, then the log scale.

    Calibration has settled the changes over a `near` share of the way, forwards and back. Only what
    those do not explain of each row's whole change is in doubt, as in a regression estimator.
    """
    rows, points = sample.rows, mode + np.outer([0, 1, near, -near], other - mode)
    with np.errstate(all="ignore"):  # a step back may cross cutpoints
        levels = row_levels(model, rows, points[:, :-1], points[:, -1])
        if model.hyperparameters[0].learned:
            normaliser = model.family.normaliser(rows.response, rows.size, points[:, -1:])
            levels += rows.frequency * normaliser
        changes = (levels[1:] - levels[0]) * np.sqrt(sample.weight * (sample.weight - 1))
    whole, settled = changes[0], np.nan_to_num(changes[1:].T, posinf=0, neginf=0)
    slopes = np.linalg.pinv(settled) @ whole
    left = np.append(whole - settled @ slopes, _NEAR_ERROR * slopes)
    return float(min(np.linalg.norm(left), np.linalg.norm(whole)))
