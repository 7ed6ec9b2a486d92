"""The modes of a large model, by penalised quasi-likelihood (Breslow and Clayton 1993).

The likelihood becomes weighted least squares. Its random effects, and the shrunk columns that
screening leaves, are then marginalised as normal, and the search runs on the few columns that
remain. The expansion is renewed at the best mode until it settles. A mode's mass is Laplace's,
times the true likelihood over the expansion's.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from priorwise.families.starts import Start
from priorwise.inference.modes.effect_modes import without_extreme_effects
from priorwise.inference.modes.likelihood_modes import family_starts
from priorwise.inference.modes.screening import MOST_SCREENED, screen
from priorwise.inference.modes.search import PROMISING, find_modes
from priorwise.inference.modes.separation import LocatedMode, locate
from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.columns import (
    centre_columns,
    keep_columns,
    keep_groups,
)
from priorwise.inference.reductions.gaussian_approximation import gaussian_model
from priorwise.inference.reductions.marginalise import Part, marginalise
from priorwise.inference.target.problem import pose, pose_split
from priorwise.inference.target.scales import first_scales
from priorwise.inference.target.whitened import Whitened
from priorwise.model.curves import at_values, curved_places
from priorwise.model.model import Block, Model
from priorwise.model.predictors import linear_predictors
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.priors.base import NormalShape, Shape
from priorwise.priors.leaves import leaves_of

_MOST_ITERATIONS = 30
_FEW = 8  # draws, for the uncertainty of each row's fit
_MOST_STRATA = 6  # scales that stay learned in the marginalised columns
_UNSEEN, _MOST_UNSEEN = 4.0, 12  # a part's scales from every mode; such parts that are tried
_DOUBT, _FOREIGN_DOUBT = 3.0, 8.0  # nats, under an expansion; and between two expansions


def approximate_modes(model: Model, generator: np.random.Generator) -> list[LocatedMode]:
    """The modes of a model that is too large for one dense target, heaviest first."""
    model = _at_likely_curves(model, generator) if model.curves else model
    guess, (model, centres) = first_scales(model), centre_columns(model)
    if model.family.gaussian:
        modes = _modes_of(model, guess, generator, True)
    else:
        modes = _under_each_expansion(model, guess, generator)
    for mode in modes:
        for values in (mode.centre, mode.draws, mode.start):
            centres.uncentre(values.coefficients)
    return sorted(modes, key=lambda mode: -mode.mass)


def _at_likely_curves(model: Model, generator: np.random.Generator) -> Model:
    """The curves known, at their mode beside no effects or shrunk columns. Their beliefs go."""
    sites = tuple(site for site in model.sites if site.curved is None)
    shrunk = [at for block in model.blocks if block.is_local for at in block.columns]
    kept = np.union1d(np.delete(np.arange(len(model.names)), shrunk), curved_places(model))
    small = keep_columns(keep_groups(replace(model, sites=sites), []), kept)
    theta = find_modes(problem := pose(small), generator, False).peaks.theta[0]
    return at_values(replace(model, sites=sites), model.constrain(theta[problem.place]))


def whitened_modes(whitened: Whitened, generator: np.random.Generator) -> list[LocatedMode]:
    """The same for errors that have a structure, in the terms of the `rest`.

    Their likelihood is exact here, but the columns that screening leaves are held at zero.
    """
    rest = whitened.rest
    problem = replace(whitened, rest=replace(rest, blocks=())).pose()  # for the rows alone
    assert rest.triangle is not None
    rows = replace(rest.triangle, factor=whitened.table(problem, problem.guess.copy()).T)
    rows.factor[:, problem.order] = rows.factor[:, :-1].copy()
    screened, bulk = _screened(replace(rest, triangle=rows), whitened.guess)
    scales = list(screened.hyperparameters)
    for at in whitened.rows.shaping:
        scales[at] = rest.hyperparameters[at]
    kept = np.delete(np.arange(len(rest.names)), [at for block in bulk for at in block.columns])
    problem = whitened.on_columns(replace(screened, hyperparameters=tuple(scales)), kept).pose()

    def whole(found: Parameters) -> Parameters:
        coefficients = np.zeros((*found.log_scales.shape[:-1], len(rest.names)))
        coefficients[..., kept] = found.coefficients
        return found._replace(coefficients=coefficients)

    modes = locate(find_modes(problem, generator, True, PROMISING)).values()
    return [LocatedMode(m.mass, whole(m.centre), whole(m.draws), whole(m.start)) for m in modes]


def _under_each_expansion(
    model: Model, guess: Floats, generator: np.random.Generator
) -> list[LocatedMode]:
    rows, settled = model.rows, list[Floats]()
    assert rows is not None
    usual = Start(np.atleast_2d(model.family.start(rows.response, rows.size)), guess[0])
    modes = _settle(model, usual, guess, generator, settled)
    best = modes[0].centre  # outliers show only once its effects are taken out
    offset = linear_predictors(model, rows, 0 * best.coefficients, best.effects)[0]
    starts = family_starts(replace(model, rows=replace(rows, offset=offset)), guess[0], generator)
    fitted = _predictors(model, best), best.log_scales[0]
    starts += [Start(*fitted, weight) for weight in without_extreme_effects(model, best)]
    for start in starts[1:]:
        modes += _settle(model, start, guess, generator, settled)
    for weight, held in _at_unseen_parts(model, modes):
        own = list[Floats]()  # no other expansion has its mode
        found = _settle(held, usual, guess, generator, own)
        settled += own
        modes += [mode._replace(mass=mode.mass + np.log(weight)) for mode in found]
    doubt = _FOREIGN_DOUBT if len(settled) > 1 else _DOUBT
    return [mode._replace(doubt=mode.doubt + doubt) for mode in modes]


def _at_unseen_parts(model: Model, modes: list[LocatedMode]) -> list[tuple[float, Model]]:
    """Each part of a mixture that no mode lies in: its weight, and the model with it alone.

    An expansion at one part may be far off at another.
    """
    found = []
    for number, site in enumerate(model.sites):
        if len(leaves := leaves_of(site.belief)) == 1 or site.belief.per_sigma:
            continue
        values = np.array([mode.centre.coefficients @ site.weights for mode in modes])
        for weight, part, _ in leaves:
            if (gap := np.abs(values + site.offset - part.loc).min() / part.scale) > _UNSEEN:
                sites = (
                    *model.sites[:number],
                    replace(site, belief=part),
                    *model.sites[number + 1 :],
                )
                found.append((gap, weight, replace(model, sites=sites)))
    return [each[1:] for each in sorted(found, key=lambda each: each[0])[:_MOST_UNSEEN]]


def _settle(
    model: Model, start: Start, guess: Floats, generator: np.random.Generator, settled: list[Floats]
) -> list[LocatedMode]:
    """The modes under the expansion that a start leads to; none if it is among those `settled`."""
    rows, eta, weight = model.rows, start.eta, start.weight
    assert rows is not None
    log_scales, thorough, searches = np.append(start.log_scale, guess[1:]), False, 0
    near, sd = 1 + 0.002 * len(rows.size), 0 * eta
    for iteration in range(_MOST_ITERATIONS):
        scale = log_scales[0]
        normal = gaussian_model(model, eta, scale, False, weight, sd * bool(model.further))
        modes, searches = _modes_of(normal, log_scales, generator, thorough), searches + thorough
        goal = _predictors(model, modes[0].centre)
        information = model.family.information(eta, rows.response, rows.size, scale, False)[1]
        steps = (goal - np.array([eta, *settled]))[:, : len(information)]
        squares, *others = np.einsum("kin,ijn,kjn->k", steps, information * rows.frequency, steps)
        squares += len(rows.size) * np.sum((goal - eta)[len(information) :, 0] ** 2) / len(eta)
        if iteration and min(others, default=np.inf) < 10 * near:
            return []
        last, thorough = thorough, squares < near or iteration >= _MOST_ITERATIONS - 2
        if model.further or model.hyperparameters[0].learned:  # or it would fit the overfitted rows
            beta, _, effects = modes[0].draws
            some = linear_predictors(model, rows, beta[:_FEW], [each[:_FEW] for each in effects])
            sd[0] = some[:, 0].std(axis=0, ddof=1)
        log_scales, weight = _with_own_scale(model, modes[0].centre, goal, sd), 1.0
        if last and (thorough or searches == 3):
            break
        eta = goal if model.family.location_scale else _damped(model, eta, goal, scale, squares)
    settled.append(goal)
    return _corrected(model, normal, modes, log_scales[0] - modes[0].centre.log_scales[0])


def _corrected(
    model: Model, normal: Model, modes: list[LocatedMode], shift: float
) -> list[LocatedMode]:
    """Weigh by the true likelihood, whose log scale is `shift` above that of the expansion.

    Where it falls short of the expansion, the mode may only have been misplaced.
    """
    excess = []
    for mode in modes:
        own = mode.centre.log_scales[:1]
        expected = _log_likelihood(normal, _predictors(normal, mode.centre), own)[0]
        own += shift
        excess.append(_log_likelihood(model, _predictors(model, mode.centre), own)[0] - expected)
    doubts = np.clip(excess[0] - np.array(excess), 0, _FOREIGN_DOUBT)
    return [
        m._replace(mass=m.mass + e, doubt=d) for m, e, d in zip(modes, excess, doubts, strict=True)
    ]


def _predictors(model: Model, at: Parameters) -> Floats:
    assert model.rows is not None
    return linear_predictors(model, model.rows, at.coefficients, at.effects)


def _log_likelihood(model: Model, eta: Floats, log_scales: Floats) -> Floats:
    """At one eta (predictors, rows), for each of several values of the family's scale."""
    rows, family = model.rows, model.family
    assert rows is not None
    given = rows.response, rows.size
    kernels = [
        family.evaluate(eta[None], *given, at[None])[0][0] @ rows.frequency for at in log_scales
    ]
    return kernels + family.total_normaliser(*given, rows.frequency, log_scales)


def _damped(model: Model, eta: Floats, goal: Floats, log_scale: float, squares: float) -> Floats:
    """A Newton step, halved while the likelihood falls by more than its curvature explains."""
    level = _log_likelihood(model, eta, np.array([log_scale]))[0]
    for _ in range(30):
        if _log_likelihood(model, goal, np.array([log_scale]))[0] > level - 4 * squares - 10:
            break
        goal, squares = (eta + goal) / 2, squares / 4
    return goal


def _with_own_scale(model: Model, best: Parameters, eta: Floats, sd: Floats) -> Floats:
    """The log scales, with the family's own renewed if least squares did not learn it."""
    own, log_scales = model.hyperparameters[0], best.log_scales.copy()
    if own.weights is not None:
        log_scales[0] = np.log(own.prior) + own.weights @ best.coefficients  # type: ignore[arg-type]
    elif own.learned and not model.family.location_scale:
        grid = log_scales[0] + np.array([0, -0.2, 0.2, -0.7, 0.7, -2, 2])
        density = sum(_log_likelihood(model, at, grid) for at in (eta - sd, eta + sd)) / 2
        density += own.prior.log_density(grid)  # type: ignore[union-attr]
        log_scales[0] = grid[np.argmax(np.nan_to_num(density, nan=-np.inf))]
    return log_scales


def _modes_of(
    model: Model, log_scales: Floats, generator: np.random.Generator, thorough: bool
) -> list[LocatedMode]:
    """The modes of a model with normal errors."""
    model, bulk = _screened(model, log_scales)
    split = marginalise(model, [*sorted(model.groups, key=lambda term: len(term.levels)), *bulk])
    problem = pose_split(split, log_scales, rounded=True)
    constant = problem.constant + 0.5 * problem.width * np.log(2 * np.pi)
    return [
        LocatedMode(
            mass=mode.mass + constant,
            centre=split.restore(mode.centre, None),
            draws=split.restore(mode.draws, generator),
            start=split.restore(mode.centre, generator),
        )
        for mode in locate(find_modes(problem, generator, thorough, PROMISING)).values()
    ]


def _screened(model: Model, log_scales: Floats) -> tuple[Model, list[Block]]:
    """The model with most of its shrunk columns in normal blocks of their own, and those blocks."""
    local = [block for block in model.blocks if block.is_local]
    explicit, blocks = _explicit_columns(model, local), [b for b in model.blocks if b not in local]
    learned = [b.scale for b in sorted(local, key=lambda block: -len(block.columns))[:_MOST_STRATA]]
    roots: dict[tuple[bool, int | None], Floats] = defaultdict(lambda: np.zeros(len(explicit)))
    for block in local:
        root = np.zeros(len(explicit))
        root[block.columns] = block.root
        if np.any(own := root * explicit):
            blocks.append(_block(own, block.shape.uncapped, block.per_sigma, block.scale))
            if block.shape.cap < np.inf:  # a slab is nearly a second, normal prior
                blocks.append(_block(own / block.shape.cap, NormalShape(), block.per_sigma, None))
        if block.scale in learned or block.scale is None:
            roots[block.per_sigma, block.scale] += root - own
        else:
            roots[block.per_sigma, None] += (root - own) / np.exp(log_scales[block.scale])
    bulk = [_block(root, NormalShape(), *key) for key, root in roots.items() if root.any()]
    used = {
        0,
        *(block.scale for block in blocks + bulk),
        *(at for term in model.groups for at in term.scales),
    }
    used.update(at for block in blocks if block.covariance for at in block.covariance.scales)
    scales = (
        scale if at in used else replace(scale, prior=np.exp(log_scales[at]))
        for at, scale in enumerate(model.hyperparameters)
    )
    return replace(model, blocks=(*blocks, *bulk), hyperparameters=tuple(scales)), bulk


def _block(root: Floats, shape: Shape, per_sigma: bool, scale: int | None) -> Block:
    columns = np.flatnonzero(root)
    return Block("", "", columns, root[columns], np.zeros(len(columns)), shape, per_sigma, scale)


def _explicit_columns(model: Model, local: list[Block]) -> Booleans:
    """Those with any prior but a local block, and those of local blocks that screening picks."""
    normal, heavy = np.zeros((2, len(model.names)), bool)
    for block in local:
        (normal if block.shape.normal else heavy)[block.columns] = True
    explicit = ~(normal * (normal.sum() > MOST_SCREENED) | heavy * (heavy.sum() > MOST_SCREENED))
    explicit[[bound.column for bound in model.bounds][:MOST_SCREENED]] = True
    for site in model.sites:
        explicit |= (site.weights != 0) * (np.count_nonzero(site.weights) <= MOST_SCREENED)
    if np.any(candidates := heavy & ~explicit):
        assert model.triangle is not None
        picked = screen(model.triangle, explicit & ~normal, candidates)
        parts: list[Part] = [*model.groups, *(block for block in local if block.shape.normal)]
        if parts:
            split = marginalise(model, parts)  # within these, the noise may be far less
            assert split.rest.triangle is not None
            within = screen(split.rest.triangle, explicit[split.others], candidates[split.others])
            explicit[split.others[within]] = True
        explicit[picked] = True
    explicit[0] |= not explicit.any()
    return explicit
