"""Sampling the models: chains that start apart, and run until they agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priorwise.inference.posterior import Convergence
from priorwise.inference.subsets.factors import Grid, refuse_exact_fit
from priorwise.inference.subsets.findings import MOST_LISTED, Findings, Listed, States
from priorwise.inference.subsets.moves import (
    CHI,
    DENSITY,
    LOG_SCALE,
    RATIO,
    SQUARES,
    SubsetChain,
    SubsetTarget,
    run_chain,
)
from priorwise.inference.subsets.space import Space
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.streams import stream_of
from priorwise.numerics.tables import tabulate
from priorwise.priors.base import Belief, Spread

LARGEST_ERROR = 0.01  # Monte Carlo standard error of an inclusion probability
LARGEST_R_HAT, FEWEST_EFFECTIVE = 1.02, 400
BUDGET = 4e10  # arithmetic operations, roughly, in the last and longest round
_BATCHES = 10
_NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
class _Round:
    members: Booleans  # (chains, draws, terms)
    believed: Floats
    values: Floats
    shares: Floats  # (chains, batches, terms): of all sweeps, those that had the term


def _neighbours(space: Space) -> Integers:
    """For each term, the free terms whose first columns are most correlated with its own."""
    first = space.factor[:, space.starts[:-1]]
    few = max(min(_NEIGHBOURS, space.free - 1), 1)
    found = np.zeros((space.terms, few), np.int64)
    for start in range(space.forced, space.terms, 512):
        terms = np.arange(start, min(start + 512, space.terms))
        unlike = -np.abs(first[:, terms].T @ first[:, space.forced :])
        unlike[terms - start, terms - space.forced] = 1
        found[terms] = space.forced + np.argpartition(unlike, few - 1)[:, :few]
    return found


def _target(
    space: Space, prior: Spread | float, grid: Grid, beliefs: Sequence[Belief]
) -> SubsetTarget:
    centre = float(0.5 * np.log(grid.g[grid.log_mass.argmax()]))
    tables = [np.zeros(0)]
    if isinstance(prior, Spread):
        tables[0] = tabulate(lambda x: prior.log_density(x + centre), octaves=7)
    starts = {}
    for shape in dict.fromkeys(belief.shape for belief in beliefs):
        starts[shape] = sum(map(len, tables))
        tables.append(tabulate(shape.log_density, shape.kink))
    columns = np.flatnonzero(space.believed)
    numbers, places = np.zeros((len(columns), 3)), np.zeros((len(columns), 3), np.int64)
    for at, (column, belief) in enumerate(zip(columns, beliefs, strict=True)):
        length, unit = space.lengths[column], space.lengths[-1]
        scale = belief.scale * length / (1 if belief.per_sigma else unit)
        numbers[at] = belief.loc * length / unit, scale, belief.per_sigma
        places[at] = space.term_of[column], starts[belief.shape], column
    return SubsetTarget(
        columns=np.array(space.factor.T, order="C"),
        starts=space.starts,
        forced=space.forced,
        most_columns=space.most_columns,
        df=space.df,
        log_prior=space.log_prior,
        parent_starts=np.searchsorted(space.links[:, 0], np.arange(space.terms + 1)),
        parents=space.links[:, 1].copy(),
        neighbours=_neighbours(space),
        belief_of=np.where(space.believed, np.cumsum(space.believed) - 1, -1),
        beliefs=numbers,
        belief_places=places,
        tables=np.concatenate(tables),
        centre=centre,
        learned=isinstance(prior, Spread),
        informed=True,
    )


class _Chain:
    """Chains start from sizes that range from the forced terms alone to a crowded model."""

    def __init__(self, target: SubsetTarget, crowding: float, seed: np.random.SeedSequence) -> None:
        self._target, self._generator = target, np.random.default_rng(seed)
        terms, (columns, rows) = len(target.starts) - 1, target.columns.shape
        room = min(columns, rows + int(np.diff(target.starts).max()))
        wanted = int(crowding * min(terms - target.forced, target.most_columns // 2, 50))
        chosen = target.forced + self._generator.permutation(terms - target.forced)[:wanted]
        believing = target.belief_places[:, 0] if crowding > 0.5 else chosen
        self._entering = np.unique(np.concatenate([np.arange(target.forced), chosen, believing]))
        self._state = SubsetChain(
            inside=np.zeros(terms, bool),
            children=np.zeros(terms, np.int64),
            counts=np.zeros(2, np.int64),
            order=np.zeros(room, np.int64),
            q=np.zeros((room, rows)),
            r=np.zeros((room, room)),
            theta=np.zeros(len(target.beliefs)),
            earlier=np.zeros(len(target.beliefs)),
            left=np.zeros((1, rows)),
            spare=np.zeros((2, rows)),
            values=np.array([target.centre, target.df, 0, 0, 0]),
            stream=stream_of(self._generator),
        )

    def run(self, draws: int, sweeps: int) -> tuple[Booleans, Floats, Floats, Floats]:
        """In batches, between which Ctrl-C is heard."""
        state = self._state
        members = np.empty((draws, len(state.inside)), bool)
        believed, values = np.empty((draws, len(state.theta))), np.empty((draws, len(state.values)))
        shares = np.zeros((_BATCHES, len(state.inside)))
        for batch, visits in enumerate(shares):
            part = slice(batch * draws // _BATCHES, (batch + 1) * draws // _BATCHES)
            chi = self._generator.chisquare(self._target.df, (part.stop - part.start, sweeps))
            kept = members[part], believed[part], values[part]
            run_chain(self._target, state, self._entering, chi, *kept, visits)
            self._entering = self._entering[:0]
            visits /= chi.size
        return members, believed, values, shares


def _errors(shares: Floats) -> Floats:
    """From the spread of the batches, or of the chains if that says more."""
    chains, batches, terms = shares.shape
    error = shares.reshape(-1, terms).std(axis=0, ddof=1) / np.sqrt(chains * batches)
    if chains > 1:
        error = np.maximum(error, shares.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(chains))
    return error


def _check(
    drawn: _Round, names: Sequence[str], believed: Sequence[str], sweeps: int
) -> Convergence:
    from priorwise.inference.diagnostics import diagnose

    traces = np.dstack([drawn.members.sum(axis=2), drawn.values[..., DENSITY], drawn.believed])
    # A trace that seldom leaves one value has no useful ranks. Its term's error is still checked.
    usual = np.median(traces, axis=(0, 1))
    varied = np.flatnonzero((np.abs(traces - usual) > 1e-9).mean(axis=(0, 1)) > 0.05)
    r_hat = effective = np.zeros(0)
    if len(varied):
        found = diagnose(np.ascontiguousarray(traces[..., varied]))
        r_hat, effective = found["r_hat"], found["ess_bulk"]
    kept = traces.shape[0] * traces.shape[1]
    passed = (r_hat <= LARGEST_R_HAT) & (effective >= min(FEWEST_EFFECTIVE, kept / 5))
    labels, error = ["the model's size", "its probability", *believed], _errors(drawn.shares)
    troubled = [names[term] for term in np.argsort(-error) if error[term] > LARGEST_ERROR]
    troubled = list(dict.fromkeys(troubled + [labels[trace] for trace in varied[~passed]]))
    worst = float(r_hat.max(initial=1.0)), float(effective.min(initial=kept))
    return Convergence(not troubled, *worst, tuple(troubled), sweeps)


def _converge(
    target: SubsetTarget, names: Sequence[str], draws: int, seeds: list[np.random.SeedSequence]
) -> tuple[_Round, Convergence]:
    """A round that fails is the warm-up for a longer one."""
    crowding = np.linspace(0, 1, len(seeds))
    chains = [_Chain(target, *start) for start in zip(crowding, seeds, strict=True)]
    for chain in chains:
        chain.run(max(draws // 5, 100), 1)
    believed = [names[term] for term in target.belief_places[:, 0]]
    sweeps = 1
    while True:
        parts = zip(*(chain.run(draws, sweeps) for chain in chains), strict=True)
        drawn = _Round(*map(np.stack, parts))
        check = _check(drawn, names, believed, sweeps)
        size = drawn.members.mean(axis=(0, 1)) @ np.diff(target.starts)
        move = 1000 + 10 * target.informed * (size + 2) * target.columns.shape[1]
        if check.converged or 3 * sweeps * drawn.members.size * move > BUDGET:
            return drawn, check
        sweeps *= 3


def _prior_inclusion(space: Space, target: SubsetTarget, seed: np.random.SeedSequence) -> Floats:
    """By symmetry, or else from the same sampler with the data left out."""
    widths = np.bincount(space.term_of, ~space.believed, space.terms)
    free = widths[space.forced :]
    room = space.most_columns - widths[: space.forced].sum()
    if not len(space.links) and (free.sum() <= room or np.ptp(free) == 0):
        return space.symmetric_inclusion(space.free if free.sum() <= room else int(room // free[0]))
    alone = target._replace(informed=False, learned=False)
    drawn, _ = _converge(alone, [""] * space.terms, 1000, seed.spawn(4))
    return drawn.shares.mean(axis=(0, 1))


def sample_models(
    space: Space,
    prior: Spread | float,
    grid: Grid,
    beliefs: Sequence[Belief],
    names: Sequence[str],
    draws: int,
    seeds: list[np.random.SeedSequence],
) -> Findings:
    """One chain for each seed. `prior` is on √g, and `beliefs` follow the believed columns."""
    if (beliefs or len(grid.g) > 1) and len(space.believed) < min(space.df, len(space.factor)):
        refuse_exact_fit(space.least_ratio)
    target = _target(space, prior, grid, beliefs)
    drawn, check = _converge(target, names, draws, seeds)
    total = len(seeds) * draws
    members, values = drawn.members.reshape(total, -1), drawn.values.reshape(total, -1).T
    packed = np.packbits(members, axis=1)
    _, first, model, repeats = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), True, True, True
    )
    best = np.argsort(-repeats, kind="stable")[:MOST_LISTED]
    listed, ratio = members[first[best]], values[RATIO, first[best]]
    if beliefs:
        log_factors = ratio = np.full(len(best), np.nan)
    else:
        log_factors = grid.log_factors(np.diff(space.starts) @ listed.T, np.minimum(ratio, 1))
    s, variance = 1 / (1 + np.exp(-2 * values[LOG_SCALE])), values[SQUARES] / values[CHI]
    moments = np.stack([s, s**2, variance, s * variance])
    if space.df <= 2:
        moments[2:] = np.inf
    believed = drawn.believed.reshape(total, -1)
    return Findings(
        inclusion=drawn.shares.mean(axis=(0, 1)),
        prior_inclusion=_prior_inclusion(space, target, seeds[0]),
        inclusion_error=_errors(drawn.shares),
        best=Listed(listed, np.log(repeats[best] / total), log_factors, 1 - ratio),
        count=len(first),
        members=members[first],
        weights=repeats / total,
        states=States(model, np.full(total, 1 / total), believed, s, np.sqrt(variance), moments),
        convergence=check,
    )
