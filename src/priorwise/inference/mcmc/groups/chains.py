"""Random effects of many levels, u ~ N(0, Σ), as a Gibbs step (Zeger and Karim 1991).

For normal errors it draws p(Σ | rest) p(u | Σ, rest), the collapsed sampler of Papaspiliopoulos,
Roberts and Zanella (2020). Otherwise it interweaves non-centred and centred moves (Yu, Meng 2011).
"""

from __future__ import annotations

import numpy as np

from priorwise.families.hazards import LearnedBaseline
from priorwise.inference.mcmc.dense.conditional_chains import CoreChains
from priorwise.inference.mcmc.dense.multimodal_chains import (
    acceptance_rates,
    adapt_proposals,
    well_fitted,
)
from priorwise.inference.mcmc.groups.effect_priors import LEFT, effect_priors
from priorwise.inference.mcmc.groups.frailty import GUMBEL_SD, with_baseline
from priorwise.inference.mcmc.groups.level_moves import move_levels
from priorwise.inference.mcmc.groups.nested_cholesky import (
    Terms,
    convert,
    find_nests,
    inform,
    scatter,
)
from priorwise.inference.mcmc.groups.set_proposals import fit_axes
from priorwise.inference.mcmc.groups.shared_directions import find_bases
from priorwise.inference.mcmc.groups.spread_moves import (
    Followers,
    make_followers,
    move_centred,
    move_non_centred,
)
from priorwise.inference.mcmc.groups.target import (
    ETA,
    POSITION,
    GroupChain,
    GroupTarget,
    group_targets,
)
from priorwise.inference.mcmc.updates import Conditional, GibbsState, a_few, later_half
from priorwise.inference.reductions.columns import add_columns
from priorwise.inference.reductions.expansion import row_curvatures
from priorwise.inference.thresholds import effects_work
from priorwise.model.effects import effect_roots, term_sets
from priorwise.model.model import Model
from priorwise.model.predictors import predictor_of_terms
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import kernel
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.streams import fill_normal, stream_of
from priorwise.numerics.vectors import copy

_CORRELATED = 0.3  # with a spread, for the coefficients to follow it
# Past so many rows a second try of a spread costs as much as it gains, if the spreads' draws are
# no more correlated than this.
_DEAR_ROWS, _MIXING = 5000, 0.35
_MORE_TRIES = 2  # times as many, for a slow frailty: together they cost less than the levels' moves


@kernel
def _step(target: GroupTarget, followers: Followers, chain: GroupChain) -> None:
    nest, depth, position = target.nest, len(target.nest.terms), target.by_level[POSITION]
    copy(chain.eta, target.points[0, ETA])
    scatter(nest, depth, -1.0, chain.effects, chain.eta)
    move_non_centred(target, followers, chain)
    if target.exact:
        for own in range(depth):
            first, end = nest.span[own, 0], nest.span[own, 1]
            fill_normal(chain.stream, position[first:], end - first)
        convert(nest, position, chain.effects, True)
    else:
        for own in range(depth):
            move_levels(target, chain, own)
        first = 0
        while first < depth:
            move_centred(target, chain, first)
            first += nest.priors.layout[LEFT, first]
    scatter(nest, depth, 1.0, chain.effects, chain.eta)


class GroupChains(Conditional):
    """All of one predictor's terms. Call `share`, and then `follow`, before any step."""

    method = "random effects by level"

    def __init__(self, state: GibbsState, predictor: int) -> None:
        super().__init__(state)
        model, rows = state.model, state.model.rows
        assert rows is not None
        self.own = [term for term in state.terms if predictor_of_terms(rows)[term] == predictor]
        members, groups = ([each[t] for t in self.own] for each in (rows.all_groups, model.groups))
        edges = np.cumsum([0, *(len(group.levels) for group in groups)])
        self.terms = Terms(
            np.array([each.level for each in members], np.int64) + edges[:-1, None],
            np.array([each.value for each in members], float),
            np.column_stack([edges[:-1], edges[1:]]),
            effect_priors(groups),
        )
        self.groups, self.nests = groups, find_nests(self.terms)
        self.targets = group_targets(model, predictor, self.nests, groups, state.log_scales[0])
        self.target, self.scales = self.targets[0], self.targets[0].proposals["column"].tolist()
        self.effects = state.draw[:, state.span(self.own[0]).start : state.span(self.own[-1]).stop]
        self.streams = [stream_of(generator) for generator in state.generators]
        self.tries = [target.moved for target in self.targets]
        self.step_nest = specialised(_step)
        self._expand_over(state.draw[:1])

    @property
    def cost(self) -> float:
        rows = len(self.target.centre) * sum(len(nest.terms) for nest in self.nests)
        load = effects_work(rows, len(self.nests) * self.effects.shape[1], self.target.exact)
        return float(load * len(self.scales) / len(self.own))

    def share(self, core: Model) -> tuple[Model, Floats]:
        """The core with a column for each shared direction, and those as weights on a draw."""
        state, terms, k, found = self.state, self.terms, self.target.predictor, []
        sets, logs = term_sets(self.groups), state.log_scales[0].copy()
        for own, root in effect_roots(state.model, state.model.constrain(logs)):
            logs[[state.model.groups[t].scale for t in own]] = np.log(np.linalg.norm(root, axis=1))
        bases = find_bases(core, k, terms, sets, self.nests, self.target.curvature, logs)
        for own, basis in zip(sets, bases, strict=True):
            by_row = basis.T[terms.level[own[0]] - terms.span[own[0], 0]]
            loadings = np.hstack([by_row * terms.value[at, :, None] for at in own])
            core = add_columns(core, [self.groups[at] for at in own], loadings, k)
            for at in own:
                found.append(np.zeros((len(basis), self.shape[1])))
                found[-1][:, state.span(self.own[at])] = basis
        return core, np.vstack(found)

    def follow(self, core: CoreChains) -> None:
        self.core = core
        slopes = np.zeros((len(self.scales), core.problem.width))
        self.followers = make_followers(core.problem, slopes)

    def step(self) -> None:
        state, core, following = self.state, self.core, self.followers.slopes.any()
        thetas = core.thetas(state.draw) if following else np.zeros(core.chains.shape)
        for number, stream in enumerate(self.streams):
            own = self.effects[number], state.eta[number, self.target.predictor], thetas[number]
            chain = GroupChain(stream, *own, state.log_scales[number : number + 1])
            if not state.model.single:
                self.target.others[0] = self.target.likelihood.pack(state.eta[number])
            for target in self.targets:
                self.step_nest(target, self.followers, chain)
        if following:
            moved = core.problem.to_model(thetas).coefficients
            state.coefficients[:, core.inner] = moved[:, : len(core.inner)]
            if len(places := self.followers.ancillary):
                state.eta[:, -len(places) :] = thetas[:, places, None]

    def adapt(self, history: list[Floats]) -> bool:
        """Fit the spreads' proposals, the expansion and the followers to the draws."""
        log_spreads = self.state.parameters(later_half(history)).log_scales[:, self.scales]
        along = fit_axes(self.target.proposals, self.target.axes, log_spreads)
        accepted = acceptance_rates([self.target.tally])
        adapt_proposals(self.target.proposals, along, accepted)
        settled = len(history) >= (3 if well_fitted(accepted, np.concatenate(self.tries)) else 4)
        if not self.target.exact:
            draws = a_few(history[-1], len(self.target.centre))
            self._expand_over(draws if settled else draws[::4])  # the next window renews it
            self._fit_followers(history)
            if len(history) > 1:
                self._choose_tries(self.state.parameters(history[-1]).log_scales[..., self.scales])
        return settled

    def _fit_followers(self, history: list[Floats]) -> None:
        """A baseline hazard follows only a lone term."""
        model, problem, draws = self.state.model, self.core.problem, later_half(history)
        coefficients, log_scales, _ = self.state.parameters(draws)
        free = self.target.predictor == 0 and not problem.curved  # curves differ between chains
        follows, noise = (problem.model.predictor_of == 0) & free, 0.0
        if free and isinstance(model.family, LearnedBaseline) and len(model.groups) == 1:
            follows[list(problem.model.ancillary)], noise = True, GUMBEL_SD
        slopes, inner = np.zeros((len(self.scales), problem.width)), self.core.inner
        sds = np.isin(self.scales, [group.scale for group in self.groups])
        totals = np.hypot(np.exp(log_scales[:, self.scales][:, sds]), noise)
        slopes[sds, : len(inner)] = _regress(coefficients[:, inner], totals)
        self.followers = make_followers(problem, slopes * follows)
        if noise and slopes.any():
            middle = draws.mean(axis=0)
            middle[self.state.span(0)] = 0
            given = model, self.state.predictors(middle), self.target.centre, totals
            self.followers = with_baseline(self.followers, problem, *given)

    def _choose_tries(self, log_spreads: Floats) -> None:
        """Fewer for those that mixed well in this window (chains, draws, spreads), or else more."""
        jumps = np.square(np.diff(log_spreads, axis=1)).mean(axis=(0, 1))
        slow = jumps < 2 * (1 - _MIXING) * log_spreads.var(axis=(0, 1))
        for at, (target, moved) in enumerate(zip(self.targets, self.tries, strict=True)):
            kept = slow[moved] | (np.arange(len(moved)) < len(np.unique(moved)))
            kept |= len(target.centre) <= _DEAR_ROWS
            more = np.tile(moved[slow[moved]], _MORE_TRIES * bool(self.followers.noise))
            self.targets[at] = target._replace(moved=np.append(moved[kept], more))

    def _expand_over(self, draws: Floats) -> None:
        """Take each row's average gradient and curvature."""
        target, eta = self.target, self.state.predictors(draws)
        log_scale = self.state.parameters(draws).log_scales[:, 0]
        unit = np.exp(2 * target.power * log_scale) / len(draws)
        gradient, curvature = row_curvatures(self.state.model, eta, log_scale, target.predictor)
        target.centre[:] = eta[:, target.predictor].mean(axis=0)
        target.gradient[:], target.curvature[:] = unit @ gradient, unit @ curvature
        for nest in self.nests:
            inform(nest, target.curvature)


def _regress(coefficients: Floats, spreads: Floats) -> Floats:
    """The coefficients' slopes on each spread, or zeros where it explains little of any."""
    x, y = spreads - spreads.mean(axis=0), coefficients - coefficients.mean(axis=0)
    norm = np.linalg.norm(x, axis=0) + 1e-9 * spreads[0]
    slopes = np.linalg.lstsq(x / norm, y, rcond=1e-3)[0]
    strong = np.any(np.abs(slopes) > _CORRELATED * np.linalg.norm(y, axis=0), axis=1)
    return slopes * (strong / norm)[:, None]
