"""Which of the dense sampler's moves a target gets: collapsed ones only where its modes need them.

A funnel (Neal 2003) is a scale whose posterior is vague beside its law given the coefficients.
"""

from __future__ import annotations

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.driver import Update, warm_up
from priorwise.inference.mcmc.dense.delayed_acceptance import delayed_acceptance
from priorwise.inference.mcmc.dense.local_jumps import collapsed_chains
from priorwise.inference.mcmc.dense.repeated_rows import repeated_rows
from priorwise.inference.mcmc.dense.unimodal_chains import UnimodalChains
from priorwise.inference.modes.ascent import climb_scales, normal_at
from priorwise.inference.modes.search import Modes, scale_basis
from priorwise.inference.modes.sites import judge_sites, with_precisions
from priorwise.inference.target.scales import sites_scaled_by


def dense_chains(
    modes: Modes,
    starts: list[int],
    generators: list[np.random.Generator],
    draws: int,
    collapsed: bool,
) -> Update:
    """Warmed-up chains of the cheapest kind that will do, unless they must be `collapsed`."""
    problem, theta, curvature = modes.problem, modes.peaks.theta[0], modes.peaks.curvature[0]
    awkward, precision = judge_sites(modes)
    smooth = not (
        modes.barred.any() or problem.model.bounds or problem.curved or _has_funnel(modes)
    )
    repeated = None if problem.model.triangle else repeated_rows(problem)
    if smooth and not (awkward.any() or modes.local or collapsed):
        target, component = with_precisions(modes, precision)
        basis = np.zeros((problem.free, problem.free))
        basis[problem.width :, problem.width :] = scale_basis(modes)
        basis[: problem.width, : problem.width] = normal_at(target, modes.law, theta, component)[0]
        frame, cheapest = (theta, basis, generators), repeated.posed() if repeated else problem
        cheap = cheapest.cost < thresholds.LOOK_UP_COST * problem.cost
        if not cheap and (delayed := delayed_acceptance(problem, *frame, draws)):
            return delayed
        chains = warm_up(UnimodalChains(cheapest, *frame))
        if chains.steps <= thresholds.MOST_HMC_STEPS or not problem.model.family.location_scale:
            return chains
    sharp = np.where(problem.target.scales["joint"], thresholds.SHARP_JOINT, thresholds.SHARP)
    frozen = smooth and bool(np.all(curvature > sharp))
    moves = collapsed_chains(modes)(modes, starts, awkward, precision, generators, frozen)
    if repeated and len(modes.law.points) == 1 and not modes.local:
        moves.look_up_rows(repeated)
    return warm_up(moves)


def _has_funnel(modes: Modes) -> bool:
    """Whether some scale is vague, reaches its floor or zero, or is far better known given γ."""
    problem, peak = modes.problem, modes.peaks.take(np.zeros(1, np.int64))
    target, places = problem.target, np.arange(problem.width, problem.free)
    owned = np.array([sites_scaled_by(target.sites, at) for at in target.scales["place"].tolist()])
    owned = owned + problem.width * (places == target.sigma)
    room = peak.theta[0, places] - target.scales["floor"]
    least = np.where(owned, np.fmax(thresholds.FUNNEL, 0.5 * owned), thresholds.VAGUE)
    shaping = np.isin(places, problem.shaping)
    least[shaping] = np.where(target.scales["joint"], thresholds.FUNNEL, thresholds.STEADY)[shaping]
    if not np.all(peak.curvature[0] > np.fmax(least, thresholds.FUNNEL / room**2)):
        return True
    steps = thresholds.REMOTE * peak.scale_sd().T * np.eye(len(problem.guess))[places]
    below = peak.theta - np.vstack([steps, -steps[shaping]])  # a correlation levels off both ways
    given = problem.augmented(problem.heavy), modes.law, below, peak.component.repeat(len(below), 0)
    fall = peak.score - climb_scales(*given, 0).score
    return bool(np.any(fall < thresholds.PLATEAU))
