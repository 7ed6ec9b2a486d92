"""A model in, a posterior out: plan, search for the modes, and run the chains from them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.partial import PartialCox
from priorwise.inference import plan, thresholds
from priorwise.inference.approximated import as_plain, restore
from priorwise.inference.exact import closed_form
from priorwise.inference.exact.tuning import can_tune, tune
from priorwise.inference.plan import Plan
from priorwise.inference.posterior import NON_CENTRED, Convergence, Parameters, Posterior
from priorwise.inference.reductions.equal_rows import merge_equal_rows
from priorwise.inference.reductions.gaussian_approximation import stand_in
from priorwise.inference.reductions.marginalise import marginalise
from priorwise.inference.reductions.sigma_formula import as_unequal_sds
from priorwise.inference.reductions.strata import by_stratum
from priorwise.model.curves import with_derived_scale
from priorwise.model.model import Model
from priorwise.model.streamed import NO_CORESET, read_in
from priorwise.numerics.arrays import Floats
from priorwise.numerics.streams import generators_for

_PILOT_DRAWS, _PILOT_CHAINS = 250, 4


def settle(model: Model) -> Model:
    """The model with every scale that has a `rule` fixed at the value that the rule chooses.

    Where there is no closed form, the rule judges a stand-in. That comes from a pilot fit, which
    learns those scales and has a seed of its own, so that the choice depends on the data alone.
    """
    if not any(scale.rule for scale in model.hyperparameters):
        return model
    if model.approximation is not None:
        scales = settle(as_plain(model)).hyperparameters[1:]
        return replace(model, hyperparameters=(model.hyperparameters[0], *scales))
    if (whole := read_in(model, "A penalty's rule reads every row.")) is not model:
        return replace(model, hyperparameters=settle(whole).hyperparameters)
    if model.errors and model.further:
        raise PriorwiseError(
            "A penalty's rule cannot stand beside both ar() and a formula for sigma. Leave the "
            "penalty to be learned, or give its value."
        )
    if can_tune(model):
        return tune(model, model)
    exact = plan.small_terms(model, thresholds.MOST_STAND_IN_LEVELS)
    return tune(model, stand_in(model, pilot(model), exact))


def pilot(model: Model) -> Posterior:
    """A short fit with a seed of its own."""
    return solve(model, _PILOT_DRAWS, _PILOT_CHAINS, np.random.SeedSequence(0))


def solve(model: Model, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
    """The posterior of a model for which one exists."""
    if model.approximation is not None:
        return restore(model, solve(as_plain(model), draws, chains, seed), seed)
    if isinstance(model.family, PartialCox):
        strata, units = by_stratum(model)
        found = solve(strata, draws, chains, seed)
        return replace(found, coefficients=found.coefficients / units, coreset=None)
    if model.errors and model.further:
        plain, back = as_unequal_sds(model)
        return back(solve(plain, draws, chains, seed))
    chosen = plan.plan(model)
    if plan.takes_coreset(inner := chosen.rewritten.model):
        from priorwise.inference.coresets import sample_coreset

        def sampler(small: Model) -> Posterior:
            return _by_plan(plan.plan(small), draws, chains, seed)

        if posterior := sample_coreset(inner, sampler, draws * chains, seed):
            return chosen.rewritten.restore(posterior)
    if (whole := read_in(model, NO_CORESET)) is not model:
        chosen = plan.plan(model := whole)
    found = _by_plan(chosen, draws, chains, seed)
    scales = with_derived_scale(model, found.coefficients, found.hyperparameters)
    return replace(found, hyperparameters=scales)


def _by_plan(chosen: Plan, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
    generators = generators_for(seed, chains)
    if chosen.method == "closed_form":
        exact = closed_form(chosen.rewritten.model)
        assert exact is not None
        posterior = exact.sample(draws, chains, seed)
    elif chosen.method in ("shrinkage", "by_level"):
        chosen, posterior = _sample_large(chosen, draws, generators)
    else:
        posterior = _sample_dense(chosen, draws, generators)
    return replace(chosen.rewritten.restore(posterior), reason=chosen.reason)


def _sample_dense(chosen: Plan, draws: int, generators: list[np.random.Generator]) -> Posterior:
    from priorwise.inference.driver import sample  # a closed form need not wait for these
    from priorwise.inference.mcmc.dense.choice import dense_chains
    from priorwise.inference.modes.search import find_modes
    from priorwise.inference.modes.separation import survey_dense
    from priorwise.inference.target.problem import pose, pose_split
    from priorwise.inference.target.whitened import whiten

    model = chosen.rewritten.model
    if model.family.log_concave and not model.triangle:  # other modes are sought row by row
        model = merge_equal_rows(model)
    split = marginalise(model, [chosen.part]) if chosen.part else None
    if whitened := whiten(model) if chosen.whitened else None:
        problem = whitened.pose()
    else:
        problem = pose_split(split) if split else pose(model)
    collapsed, modes = chosen.method == "collapsed", None
    if whitened and not collapsed:
        from priorwise.inference.modes.noncentred import noncentred_modes

        modes = noncentred_modes(whitened, problem, generators[0])
    modes = modes or find_modes(problem, generators[0])
    starts, gaps = survey_dense(modes, len(generators))
    chains = dense_chains(modes, starts, generators, draws, collapsed)
    drawn, check = sample(chains, draws, gaps)
    drawn = split.restore(drawn, generators[0]) if split else drawn
    drawn = whitened.restore(problem, drawn, generators[0]) if whitened else drawn
    method = chains.method + NON_CENTRED * (modes.problem is not problem)
    return _posterior(model, drawn, method, check)


def _sample_large(
    chosen: Plan, draws: int, generators: list[np.random.Generator]
) -> tuple[Plan, Posterior]:
    """The posterior, and the plan that gave it: this one, or its fallback."""
    from priorwise.inference.driver import Update, sample, warm_up
    from priorwise.inference.mcmc.gibbs import Gibbs
    from priorwise.inference.mcmc.parallel import parallel_gibbs
    from priorwise.inference.mcmc.shrinkage.chains import ShrinkageChains
    from priorwise.inference.mcmc.shrinkage.whitened_chains import WhitenedChains
    from priorwise.inference.modes.approximation import approximate_modes, whitened_modes
    from priorwise.inference.modes.rare_columns import rare_separations
    from priorwise.inference.modes.separation import survey
    from priorwise.inference.target.whitened import whiten

    model = chosen.rewritten.model
    blocks = plan.shrunk(model) if chosen.method == "shrinkage" or plan.is_wide(model) else []
    whitened, first = whiten(model, dense=False) if chosen.whitened else None, generators[0]
    modes = whitened_modes(whitened, first) if whitened else approximate_modes(model, first)
    numbers, gaps = survey(whitened.rest if whitened else model, modes, len(generators))
    gaps += rare_separations(model, blocks, modes[0].centre)
    starts = [modes[number].start for number in numbers]
    if whitened:
        update: Update = WhitenedChains(whitened, blocks, starts, generators)
    elif blocks and not plan.needs_gibbs(model):
        update = ShrinkageChains(model, blocks, starts, generators)
    elif not gaps and (parallel := parallel_gibbs(model, blocks, starts[0], generators, draws)):
        update = parallel
    else:
        update = gibbs = Gibbs(model, blocks, starts, generators)
        gaps += gibbs.gaps
    warm_up(update, history := list[Floats]())
    if isinstance(update, ShrinkageChains):  # screening overrates modes among collinear columns
        gaps = [gap.unless_left(update.parameters(history[1])) for gap in gaps]
    separate = any(not gap.left for gap in gaps)
    replaceable, patience = plan.fallback(chosen.rewritten.original, separate)
    drawn, check = sample(update, draws, gaps, patience)
    if replaceable and not check.converged:
        second = plan.collapsed(chosen.rewritten.original)
        return second, _sample_dense(second, draws, generators)
    drawn = update.restore(drawn) if isinstance(update, WhitenedChains) else drawn
    return chosen, _posterior(model, drawn, update.method, check)


def _posterior(model: Model, drawn: Parameters, method: str, check: Convergence) -> Posterior:
    scales = model.constrain(drawn.log_scales)
    return Posterior(drawn.coefficients, scales, method, drawn.effects, check)
