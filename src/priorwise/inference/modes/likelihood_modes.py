"""The likelihood's modes, by iteratively reweighted least squares (Green 1984) from many starts.

    γ ← argmin Σ weight × (working response - x'γ)² + the sites' normal components

The quadratic expansion at each only shapes proposals. There can be several: a few rows of high
leverage are either outliers or the truth about a slope, and a far belief can be kept by a wider
dispersion or sigma.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from priorwise.data.chunks import map_chunks
from priorwise.families.starts import Start
from priorwise.inference import thresholds
from priorwise.inference.modes import ascent
from priorwise.inference.modes.ascent import CONTESTED, Peaks, climb
from priorwise.inference.modes.effect_modes import without_extreme_effects
from priorwise.inference.modes.local_modes import (
    LocalModes,
    combinations,
    has_heavy_errors,
    local_modes,
    to_expand,
)
from priorwise.inference.modes.outlier_sets import outlier_starts
from priorwise.inference.reductions.expansion import working_factor, working_rows
from priorwise.inference.target.chances import FREE, KEEP
from priorwise.inference.target.conditional_normal import (
    CHANCES,
    ConditionalNormal,
    conditional_normal,
)
from priorwise.inference.target.density import Target, evaluate, log_likelihoods
from priorwise.inference.target.problem import Problem
from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats, Integers

_NEGLIGIBLE = 16.0  # nats below the best mode
_MOST_POINTS, _MOST_HELD, _MOST_PARTS, _MOST_SETS = 8, 6, 16, 24
_LOCAL_DEPTH = 10.0  # nats below the best, within which a local mode is sampled
_WEIGHTY = 5.0  # and within which it needs crossings to pass the check
_BETTER, _MOST_ROUNDS = 1.0, 4  # nats above it, for the search to move there; and such moves
_NARROWER, _WIDER = 5, 10  # on the log scale: starts at which the rows, or a belief, prevail
_DROP = 0.0  # beside a sweep's choices: the site is left out of it, at its widest


def family_starts(model: Model, log_scale: float, generator: np.random.Generator) -> list[Start]:
    """The family's starts. The first is the usual one."""
    assert model.rows is not None
    own = model.hyperparameters[0]
    floor = np.log(own.floor + 1e-300) if own.learned else log_scale
    return list(model.family.starts(model.rows, log_scale, floor, generator))


def likelihood_modes(
    problem: Problem, generator: np.random.Generator
) -> tuple[ConditionalNormal, list[LocalModes]]:
    """The conditional law, with an expansion near each posterior mode that needs its own; and the
    sets of rows whose modes multiply those.
    """
    model, target = problem.model, problem.target
    if model.triangle is not None:
        return _exact_law(problem), []
    if problem.curved and model.family.gaussian:  # any point gives the exact triangle
        exact = expand(problem, problem.predictors(problem.guess), problem.guess, True)
        return conditional_normal(target, problem.guess[None], exact[None], problem.power), []
    found = peaks_from_starts(problem, generator)
    more = outlier_starts(problem, found, _MOST_SETS) if _has_outlier_sets(problem) else []
    found += [_refine(problem, start, _dropped(problem), [])[-1] for start in more]
    local, sets = _at_local_modes(problem, max(found, key=lambda peak: peak.score[0]))
    found = sorted(found + local, key=lambda peak: -peak.score[0])
    shifted = [each for s, each in enumerate(sets) if s not in to_expand(sets)]
    law = _law_at(problem, found, _MOST_POINTS + len(more) + len(local), shifted)
    return law, _left_out(sets, law.points)


def modes_near(problem: Problem, peak: Peaks, depth: float = _LOCAL_DEPTH) -> list[LocalModes]:
    """The modes that differ from a peak only in which of some rows are outliers."""
    if not has_heavy_errors(problem.model.family):
        return []
    theta = peak.theta[0].copy()
    expansion = expand(problem, problem.predictors(theta), theta, False)
    law = conditional_normal(problem.target, theta[None], expansion[None], problem.power)
    sets = local_modes(problem, law, theta, peak.component[0], depth)
    # Curves rewrite the expansions, so none can be shifted to another mode.
    return [each._replace(unevenness=np.inf) for each in sets] if problem.curved else sets


def weighty_modes(problem: Problem, theta: Floats) -> list[LocalModes]:
    """The heavier of those, near a θ that was found without this problem's own search."""
    peak = Peaks(theta[None], problem.widest[None], *np.zeros((4, 1)))
    return modes_near(problem, peak, _WEIGHTY)


def _left_out(sets: list[LocalModes], points: Floats) -> list[LocalModes]:
    """The sets whose modes do not all have expansions at these points."""
    expanded = [sets[s] for s in to_expand(sets)]
    reached = set(zip(*(each.nearest(points).tolist() for each in expanded), strict=True))
    done = to_expand(sets) if reached.issuperset(combinations(expanded, _LOCAL_DEPTH)) else []
    return [each for s, each in enumerate(sets) if s not in done]


def _at_local_modes(problem: Problem, best: Peaks) -> tuple[list[Peaks], list[LocalModes]]:
    """The peaks that sets of rows make, as far as they get expansions; and those sets."""

    def shifted(sets: list[LocalModes], modes: Iterable[int]) -> Peaks:
        theta = best.theta[0] + sum(each.shifts[m] for each, m in zip(sets, modes, strict=True))
        start = Start(problem.predictors(theta), theta[problem.target.sigma])
        return _refine(problem, start, _dropped(problem), [])[-1]

    found, sets = list[Peaks](), modes_near(problem, best)
    while any(each.mass.max() > _BETTER for each in sets) and len(found) < _MOST_ROUNDS:
        found.append(shifted(sets, [int(each.mass.argmax()) for each in sets]))
        if not found[-1].score[0] > best.score[0]:
            break
        best, sets = found[-1], modes_near(problem, found[-1])
    expanded = [sets[s] for s in to_expand(sets)]
    found += [shifted(expanded, modes) for modes in combinations(expanded, _LOCAL_DEPTH)[1:]]
    return found, sets


def peaks_from_starts(
    problem: Problem, generator: np.random.Generator, depth: float = 0.0
) -> list[Peaks]:
    """Best first. A climb may stop short once it is sure to end over `depth` nats too low."""
    model, large, dropped = problem.model, problem.owners, _dropped(problem)
    starts = family_starts(model, problem.guess[problem.target.sigma], generator)
    climbs = [(start, dropped, own) for own in ([], large)[: 1 + bool(large)] for start in starts]
    found = [peaks[-1] for peaks in _refine_each(problem, climbs)]
    theta = max(found, key=lambda peak: peak.score[0]).theta[0]
    for weight in without_extreme_effects(model, problem.to_model(theta)):
        start = Start(problem.predictors(theta), theta[problem.target.sigma], weight)
        found.append(_refine(problem, start, dropped, [])[-1])
    tension = np.max([peak.tension()[0] for peak in found], axis=0)
    learned, rival = model.hyperparameters[0].learned, max(p.score[0] for p in found) - depth
    strained = learned and _strains_a_normal(problem, np.vstack([peak.theta for peak in found]))
    # A normal belief cannot be dropped. Either it gives way to the rows, or their scale does.
    for change in (-_NARROWER, _WIDER * model.family.location_scale) * strained:
        start = starts[0]._replace(log_scale=starts[0].log_scale + change)
        found.append(_refine(problem, start, dropped, [], rival)[-1])
    tension *= problem.beliefs & ~problem.compound
    if contested := np.argsort(-tension)[: min(np.sum(tension > CONTESTED), _MOST_HELD)].tolist():
        wide = _WIDER * model.family.location_scale * learned
        start = starts[0]._replace(log_scale=starts[0].log_scale + wide)
        singly = [np.arange(len(dropped)) == site for site in contested if dropped[site] == _DROP]
        held = [problem.beliefs, *singly * bool(problem.beliefs.sum() > 1)]
        climbs = [(start, np.where(kept, KEEP, FREE), large) for kept in held]
        for peaks in _refine_each(problem, climbs, rival):
            # A further predictor that keeps a belief is seen by no expansion made elsewhere.
            found += peaks if model.further else peaks[-1:]
    best = max(found, key=lambda peak: peak.score[0])
    found += _at_other_parts(problem, starts[0], best, best.score[0] - depth)
    return sorted(found, key=lambda peak: -peak.score[0])


def _strains_a_normal(problem: Problem, thetas: Floats) -> bool:
    """Whether some θ lies far from a site that has no other side to go to."""
    sites = problem.target.sites
    z = thetas[:, : problem.width] @ problem.site_weights.T - sites["location"]
    z *= np.exp(-thetas[:, sites["sigma"]])
    squares = problem.target.components["precision"][sites["first"]] * z**2
    return bool(np.any(squares[:, ~problem.heavy & (problem.source >= 0)] > CONTESTED**2))


def _dropped(problem: Problem) -> Floats:
    """Where a belief may outweigh the rows, it is first held dropped. Then it is held kept."""
    outweighs = problem.target.sigma < problem.free or not problem.model.family.log_concave
    return np.where(problem.beliefs & outweighs, _DROP, FREE)


def _has_outlier_sets(problem: Problem) -> bool:
    """Whether errors are heavy-tailed, and rows so few that each sways the fit."""
    model, rows = problem.model, problem.target.columns.shape[1]
    heavy = model.family.location_scale and not model.family.log_concave
    few = problem.width < rows <= min(thresholds.SET_ROWS, thresholds.SET_RATIO * problem.width)
    return heavy and few and model.single and not problem.parts


def _law_at(
    problem: Problem, found: list[Peaks], most: int, shifted: list[LocalModes]
) -> ConditionalNormal:
    """The law with an expansion at each of these peaks, best first, that is apart from the rest.

    One that differs from another only in the `shifted` sets' modes gets none. Chains would cross
    to it, and so pass their check, even if they could reach no other combination of those modes.
    """
    target = problem.target
    points: list[Floats] = []
    expansions: list[Floats] = []
    for (theta,), _, (score,), *_ in found:
        if points and (score < found[0].score[0] - _NEGLIGIBLE or len(points) == most):
            break
        if all(_apart(problem, *known, theta) for known in zip(expansions, points, strict=True)):
            points.append(theta)
            expansions.append(expand(problem, problem.predictors(theta), theta, True))
    thetas, factors = np.array(points), np.array(expansions)
    back = sum((each.shifts[each.nearest(thetas)] for each in shifted), 0 * thetas)
    kept = np.count_nonzero(back, axis=1) == 0
    first = list(zip(factors[kept], thetas[kept], strict=True))
    for at in np.flatnonzero(~kept):
        kept[at] = all(_apart(problem, *known, thetas[at] - back[at]) for known in first)
    return conditional_normal(target, thetas[kept], factors[kept], problem.power)


def _at_other_parts(problem: Problem, start: Start, best: Peaks, rival: float) -> list[Peaks]:
    """The peaks with a mixture held on another side, since no one expansion can weigh them all."""
    sites, now, others = problem.target.sites, problem.side_of(best.component[0, :-1]), []
    for j in np.flatnonzero(problem.compound & problem.beliefs):
        own = problem.target.components["side"][sites[j]["first"] : sites[j]["last"]]
        chances = np.bincount(own, best.cavities[0, j, CHANCES:][: len(own)])
        others += [(chances[s] / chances.sum(), j, s) for s in range(len(chances)) if s != now[j]]
    held = [
        np.where(np.arange(len(sites)) == j, KEEP - side, FREE)
        for _, j, side in sorted(others)[-_MOST_PARTS:]
    ]
    climbs = [(start, each, problem.owners) for each in held]
    return [peaks[0] for peaks in _refine_each(problem, climbs, rival)]


def _exact_law(problem: Problem) -> ConditionalNormal:
    target, theta = problem.target, problem.guess[None]
    rows = np.column_stack([target.columns.T, target.likelihood.response])
    exact = _square(linalg.qr(rows, mode="r")[0] if len(target.limits) else rows)
    law = conditional_normal(target, theta, exact[None], 1.0)
    for _ in range(
        2 * bool(len(target.limits) and not problem.curved)
    ):  # the force on a bound depends on sigma
        theta = ascent.climb_scales(target, law, theta, problem.widest[None]).theta
        pressed = _against_bounds(problem, exact, theta[0])
        law = conditional_normal(target, theta, pressed[None], 1.0)
    return law


def _apart(problem: Problem, expansion: Floats, point: Floats, theta: Floats) -> bool:
    """Whether θ lies beyond the bulk of the normal law at a point."""
    sigma, gap = problem.target.sigma, theta - point
    distance = float(np.sum((expansion[: problem.width, :-1] @ gap[: problem.width]) ** 2))
    distance *= np.exp(-2 * problem.power * point[sigma])
    if problem.curved:  # very different coefficients may give the same fit
        distance = _distance_of_fits(problem, point, theta)
    return bool(distance + problem.target.likelihood.frequency.sum() * gap[sigma] ** 2 > 9)


def _distance_of_fits(problem: Problem, point: Floats, theta: Floats) -> float:
    """The squared gap between their predictors, under the rows' information at the point."""
    rows, (eta, other) = problem.model.rows, problem.predictors(np.array([point, theta]))
    assert rows is not None
    given = rows.response, rows.size, point[problem.target.sigma], True
    information = problem.model.family.information(eta, *given)[1] * rows.frequency
    gap = (other - eta)[: len(information)]
    return float(np.einsum("in,ijn,jn", gap, information, gap))


def _refine_each(
    problem: Problem, climbs: list[tuple[Start, Floats, list[int]]], rival: float = -np.inf
) -> list[list[Peaks]]:
    """`_refine` for each of these arguments, on the cores if the rows are many."""
    if problem.curved or problem.target.columns.size < thresholds.PARALLEL_CLIMB_CELLS:
        return [_refine(problem, *each, rival) for each in climbs]
    return list(map_chunks(lambda each: _refine(problem.private(), *each, rival), climbs))


def _refine(
    problem: Problem, start: Start, sides: Floats, large: list[int], rival: float = -np.inf
) -> list[Peaks]:
    """Climb from a start, with the `large` scales inflated. Sites keep their `sides` at first.

    It returns where it ends, after any point at which it let the sites go. It stops early if it has
    no prospect of nearing a rival's score.
    """
    target, held = problem.augmented(problem.heavy), sides <= KEEP
    component = np.append(problem.heads(np.where(held, KEEP - sides, problem.sides)), 0)[None]
    score, before = -np.inf, []
    theta, eta, weight = problem.guess.copy(), start.eta, start.weight
    theta[target.sigma] = start.log_scale
    for iteration in range(60):
        expansion = expand(problem, eta, theta, False, weight)
        law = conditional_normal(target, theta[None], expansion[None], problem.power)
        if large and not iteration:
            theta = ascent.inflated(problem, law, theta[None], component, large)[0]
        rounds = 0 if held.any() and not iteration else 1
        order = np.flatnonzero(problem.heavy & (sides != _DROP))  # those stay at their widest
        peak = climb(target, law, theta[None], component, order, sides[None, order], rounds)
        component, gain, score = peak.component, float(peak.score[0]) - score, float(peak.score[0])
        if not problem.model.family.location_scale:
            theta = (
                theta
                if iteration
                else _first_point(problem, expansion[: problem.width], theta, eta)
            )
            peak.theta[0] = _damped(target, component[0], theta, peak.theta[0])
        theta, eta, weight = peak.theta[0], problem.predictors(peak.theta[0]), 1.0
        hopeless = iteration > 2 and score + 10 * abs(gain) < rival - 2 * _NEGLIGIBLE
        if hopeless or not abs(gain) >= (0.02 if np.all(sides == FREE) else 0.3):
            decisive = held.sum() == 1 or problem.model.family.log_concave
            if np.all(sides == FREE) or (hopeless and decisive):
                break
            sides, before = np.full(len(sides), FREE), [peak]
    return [*before, peak]


def _first_point(problem: Problem, expansion: Floats, theta: Floats, eta: Floats) -> Floats:
    """Ancillary coefficients may need their priors, and then the start itself is the safer."""
    target, top = problem.target, _data_alone(problem, expansion, theta)
    if not len(target.ancillary):
        return top
    main = np.flatnonzero(problem.model.predictor_of[problem.order] == 0)
    columns = target.columns[main]
    square = np.eye(problem.width, problem.width + 1)
    square[np.ix_(main, main)], square[target.ancillary, -1] = columns @ columns.T, eta[1:, 0]
    square[main, -1] = columns @ (eta[0] - target.offset[0])
    points = np.array([top, _data_alone(problem, square, theta)])
    levels = np.nan_to_num(log_likelihoods(target, points, False)[0], nan=-np.inf)
    return points[levels.argmax()]


def _data_alone(problem: Problem, expansion: Floats, theta: Floats) -> Floats:
    """θ at the top of an expansion, where the likelihood is finite whatever the priors say."""
    theta, limits = theta.copy(), problem.target.limits
    norms = np.linalg.norm(expansion[:, :-1], axis=0) + 1e-300
    theta[: problem.width] = np.linalg.lstsq(expansion[:, :-1] / norms, expansion[:, -1])[0] / norms
    bounded = theta[problem.width - len(limits) : problem.width]
    np.clip(bounded, *limits.T, out=bounded)
    return theta


def _damped(target: Target, component: Integers, start: Floats, end: Floats) -> Floats:
    """A Newton step, halved until it does not overshoot."""
    width, same_scales = len(target.columns), end.copy()
    same_scales[:width] = start[:width]
    levels = evaluate(target, np.array([start, same_scales]), component)[0]
    levels[np.isnan(levels)] = -np.inf  # a derived sigma overflowed
    if levels[1] > levels[0] - width:  # integrating the coefficients out may cost that much
        start, levels[0] = same_scales, levels[1]
    for _ in range(40):
        if evaluate(target, end[None], component)[0] >= levels[0] - 1e-6:
            break
        end = (start + end) / 2
    return end


def expand(
    problem: Problem, eta: Floats, theta: Floats, at_mode: bool, weight: Floats | float = 1.0
) -> Floats:
    """The triangle of the likelihood's least-squares problem at eta."""
    model, log_scale = problem.model, theta[problem.target.sigma]
    weight = weight * np.exp(2 * problem.power * log_scale)
    given = model.predictor_of[problem.order], eta, log_scale, at_mode, weight
    if curved := problem.curved:
        working = working_rows(model, curved.with_ones(problem), *given)
        return curved.expansion(problem, working, theta)
    factor = working_factor(model, problem.target.columns.T, *given)
    return _against_bounds(problem, _square(factor), theta)


def _against_bounds(problem: Problem, expansion: Floats, theta: Floats) -> Floats:
    """Add a row for each bound that the data press on, so that the rest can be placed given it.

    Pressed with a force μ, a coefficient has mean and sd 1/μ, and the row gives it those too.
    """
    target, limits = problem.target, problem.target.limits
    if not len(limits):
        return expansion
    from scipy import optimize

    power, first = problem.power, problem.width - len(limits)
    law = conditional_normal(target, theta[None], expansion[None], power)
    root = ascent.root_at(target, law, theta, problem.widest)[first:, first:]
    norm = np.linalg.norm(root[:, :-1], axis=0)
    found = optimize.lsq_linear(root[:, :-1] / norm, root[:, -1], tuple(limits.T * norm), "bvls")
    best, sd = found.x / norm, np.linalg.norm(np.linalg.inv(root[:, :-1]), axis=1)
    force = (root[:, :-1] @ best - root[:, -1]) @ root[:, :-1]
    pressed = np.flatnonzero(np.abs(force) > 1.5 / sd)
    rows = np.zeros((len(pressed), problem.width + 1))
    rows[np.arange(len(pressed)), first + pressed] = force[pressed]
    rows[:, -1] = force[pressed] * best[pressed] + 2
    stacked = np.vstack([expansion, rows * np.exp(power * theta[target.sigma])])
    return _square(linalg.qr(stacked, mode="r")[0])


def _square(factor: Floats) -> Floats:
    """A triangular factor with one row for each coefficient and no negative diagonal."""
    width = factor.shape[1] - 1
    square = np.zeros((width, width + 1))
    square[: len(factor)] = factor[:width]
    return square * np.where(np.diag(square) < 0, -1, 1)[:, None]
