"""Markov chain Monte Carlo model composition (Madigan and York 1995), on the shared driver.

A term's inclusion probability is the share of all sweeps that had it. Its error comes from batch
means (Geyer 1992).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from priorwise.inference import thresholds
from priorwise.inference.diagnostics import thinned_quantiles
from priorwise.inference.driver import Update, converge, warm_up
from priorwise.inference.posterior import Convergence
from priorwise.inference.subsets import moves
from priorwise.inference.subsets.factors import Grid, refuse_exact_fit
from priorwise.inference.subsets.findings import MOST_LISTED, Findings, Listed, States
from priorwise.inference.subsets.moves import SubsetChain, SubsetTarget
from priorwise.inference.subsets.space import Space
from priorwise.inference.target.mixtures import shape_table
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows
from priorwise.numerics.streams import stream_of
from priorwise.numerics.tables import tabulate
from priorwise.numerics.threads import on_cores
from priorwise.priors.base import Belief, Spread

LARGEST_ERROR = 0.01  # Monte Carlo standard error of an inclusion probability
_BATCHES = 10
_NEIGHBOURS = 4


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


def subset_target(
    space: Space, prior: Spread | float, grid: Grid, beliefs: Sequence[Belief]
) -> SubsetTarget:
    centre = float(0.5 * np.log(grid.g[grid.log_mass.argmax()]))
    tables = [np.zeros(0)]
    if isinstance(prior, Spread):
        tables[0] = tabulate(lambda x: prior.log_density(x + centre), octaves=7)
    starts = {}
    for shape in dict.fromkeys(belief.shape for belief in beliefs):
        starts[shape] = sum(map(len, tables))
        tables.append(shape_table(shape))
    columns, records = np.flatnonzero(space.believed), []
    for column, term, belief in zip(columns, space.term_of[columns], beliefs, strict=True):
        length, unit = space.lengths[column], space.lengths[-1]
        loc, scale = belief.loc / unit, belief.scale / (1 if belief.per_sigma else unit)
        records.append((loc * length, scale * length, belief.per_sigma, term, starts[belief.shape]))
    belief_starts = np.searchsorted(columns, space.starts)
    return SubsetTarget(
        columns=np.ascontiguousarray(space.factor.T[:-1][~space.believed]),
        starts=space.starts - belief_starts,
        believed=np.ascontiguousarray(space.factor.T[[*columns, -1]]),
        belief_starts=belief_starts,
        beliefs=np.array(records, moves.BELIEF),
        forced=space.forced,
        most_columns=space.most_columns,
        df=space.df,
        log_prior=space.log_prior,
        parent_starts=np.searchsorted(space.links[:, 0], np.arange(space.terms + 1)),
        parents=space.links[:, 1].copy(),
        neighbours=_neighbours(space),
        tables=np.concatenate(tables),
        centre=centre,
        learned=isinstance(prior, Spread),
        informed=True,
    )


def _new_chain(
    target: SubsetTarget, coefficients: int, generator: np.random.Generator
) -> SubsetChain:
    terms, (columns, rows) = len(target.starts) - 1, target.columns.shape
    room = min(columns, rows + int(np.diff(target.starts).max()))
    values = np.append([target.centre, target.df, 0, 0, 0], np.zeros(coefficients))
    return SubsetChain(
        inside=np.zeros(terms, bool),
        children=np.zeros(terms, np.int64),
        counts=np.zeros(2, np.int64),
        order=np.zeros(room, np.int64),
        q=np.zeros((room, rows)),
        r=np.zeros((room, room)),
        theta=values[moves.VALUES :],
        earlier=np.zeros(len(target.beliefs)),
        left=np.zeros(rows),
        spare=np.zeros((2, rows)),
        values=values,
        stream=stream_of(generator),
    )


def _start(target: SubsetTarget, fullness: float, generator: np.random.Generator) -> Integers:
    """A chain's first terms: from the forced ones alone at 0, to a large model at 1."""
    free = len(target.starts) - 1 - target.forced
    wanted = int(fullness * min(free, target.most_columns // 2, 50))
    chosen = target.forced + generator.permutation(free)[:wanted]
    believing = target.beliefs["term"] if fullness > 0.5 else chosen
    return np.unique(np.concatenate([np.arange(target.forced), chosen, believing]))


class ModelChains(Update):
    """A draw is its model as words of bits, the chain's values, and the believed coefficients."""

    method = "model composition"

    def __init__(
        self,
        target: SubsetTarget,
        names: Sequence[str],
        seeds: list[np.random.SeedSequence],
        traced: Sequence[str] = (),
    ) -> None:
        self.traced = traced or [names[term] for term in target.beliefs["term"]]
        self.target, self.names, self.size = target, names, 0.0
        self.generators = [np.random.default_rng(seed) for seed in seeds]
        self.chains = [_new_chain(target, len(self.traced), each) for each in self.generators]
        self.edges = np.cumsum([-(-len(names) // moves.WORD), moves.VALUES])
        self.shape = len(seeds), self.edges[-1] + len(self.traced)
        # By batch and chain: the sweeps with each term, then all sweeps.
        self.visits = np.zeros((2 * _BATCHES, len(seeds), len(names) + 1))
        self.batch_length = 1
        starts = zip(self.chains, np.linspace(0, 1, len(seeds)), self.generators, strict=True)
        for chain, fullness, generator in starts:
            moves.enter_terms(target, chain, _start(target, fullness, generator))

    @property
    def cost(self) -> float:
        rows = self.target.informed * self.target.columns.shape[1]
        return len(self.names) * (300 + 3 * (self.size + 2) * rows)

    def advance(self, out: Floats, thin: int) -> None:
        for part in np.array_split(out, min(_BATCHES, out.shape[1]), axis=1):
            visits = self._open_batch()
            each = on_cores if part.shape[1] * thin * self.cost >= thresholds.THREAD_WORK else map
            tasks = ((number, own, thin, visits[number]) for number, own in enumerate(part))
            list(each(lambda task: self.run(*task), tasks))
            visits[:, -1] += part.shape[1] * thin

    def run(self, number: int, out: Floats, thin: int, visits: Floats) -> None:
        """Advance one chain."""
        chi = self.generators[number].chisquare(self.target.df, (len(out), thin))
        moves.run_chain(self.target, self.chains[number], chi, out, visits)

    def _open_batch(self) -> Floats:
        """The first that is not full. If all are, neighbours merge, so memory does not grow."""
        if self.visits[-1, 0, -1] >= self.batch_length:
            self.visits[:_BATCHES] = self.visits[::2] + self.visits[1::2]
            self.visits[_BATCHES:], self.batch_length = 0, self.visits[:_BATCHES, 0, -1].min()
        return self.visits[np.argmax(self.visits[:, 0, -1] < self.batch_length)]

    def discard(self) -> None:
        self.visits[:], self.batch_length = 0, 1

    def adapt(self, history: list[Floats]) -> bool:
        widths = np.diff(self.target.starts + self.target.belief_starts)
        self.size = self.members(history[-1]).mean(axis=(0, 1)) @ widths
        return len(history) >= 4

    def members(self, draws: Floats) -> Booleans:
        """Whether each draw has each term."""
        packed = draws[..., : self.edges[0]].astype("<u4").view(np.uint8)
        return np.unpackbits(packed, -1, len(self.names), "little").view(bool)

    def tally(self, words: Floats) -> tuple[Booleans, Integers, Integers, Floats, Integers]:
        """The distinct models, a draw of each, each draw's, their shares, and the best of them."""
        first, model = distinct_rows(words)
        repeats = np.bincount(model)
        best = np.argsort(-repeats, kind="stable")[:MOST_LISTED]
        return self.members(words[first]), first, model, repeats / len(words), best

    def monitored(self, out: Floats) -> tuple[Sequence[str], Floats]:
        """A trace that seldom leaves one value has no useful ranks. Its term's error is checked."""
        words, values, believed = np.split(out, self.edges, axis=2)
        size = np.bitwise_count(words.astype(np.uint32)).sum(axis=2)
        traces = np.dstack([size, values[..., moves.DENSITY], believed])
        labels = ["the model's size", "its probability", *self.traced]
        varied = np.flatnonzero(np.ptp(thinned_quantiles(traces, [0.2, 0.8]), axis=0) > 1e-9)
        return [labels[trace] for trace in varied], traces[..., varied]

    def inclusion(self) -> tuple[Floats, Floats]:
        """The probabilities, and errors from the batches' spread, or the chains' if larger."""
        batches = self.visits[self.visits[..., -1] > 0]
        total = batches.sum(axis=0)
        inclusion, error = total[:-1] / total[-1], np.zeros(len(self.names))
        for units in batches, self.visits.sum(axis=0):
            squares = np.sum((units[:, :-1] - units[:, -1:] * inclusion) ** 2, axis=0)
            error = np.fmax(error, np.sqrt(squares / max(1 - 1 / len(units), 0.5)) / total[-1])
        return inclusion, error

    def sample(self, draws: int) -> tuple[Floats, Convergence]:
        def errors(*_: object) -> dict[str, float]:
            return dict(zip(self.names, (self.inclusion()[1] / LARGEST_ERROR) ** 2, strict=True))

        return converge(warm_up(self), draws, errors)


def prior_inclusion(space: Space, target: SubsetTarget, seed: np.random.SeedSequence) -> Floats:
    """By symmetry, or else from the same sampler with the data left out."""
    free = np.diff(target.starts[space.forced :])
    room = space.most_columns - target.starts[space.forced]
    if not len(space.links) and (free.sum() <= room or np.ptp(free) == 0):
        return space.symmetric_inclusion(space.free if free.sum() <= room else int(room // free[0]))
    alone = target._replace(
        informed=False, learned=False, beliefs=target.beliefs[:0], belief_starts=0 * target.starts
    )
    chains = ModelChains(alone, [str(term) for term in range(space.terms)], seed.spawn(4))
    chains.sample(1000)
    return chains.inclusion()[0]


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
    target = subset_target(space, prior, grid, beliefs)
    chains, total = ModelChains(target, names, seeds), len(seeds) * draws
    out, check = chains.sample(draws)
    words, values, believed = np.split(out.reshape(total, -1), chains.edges, axis=1)
    values, (inclusion, error) = values.T, chains.inclusion()
    members, first, model, shares, best = chains.tally(words)
    listed, ratio = members[best], values[moves.RATIO, first[best]]
    if beliefs:
        log_factors = ratio = np.full(len(best), np.nan)
    else:
        log_factors = grid.log_factors(np.diff(space.starts) @ listed.T, np.minimum(ratio, 1))
    s = 1 / (1 + np.exp(-2 * values[moves.LOG_SCALE]))
    variance = values[moves.SQUARES] / values[moves.CHI]
    moments = np.stack([s, s**2, variance, s * variance])
    if space.df <= 2:
        moments[2:] = np.inf
    return Findings(
        inclusion=inclusion,
        prior_inclusion=prior_inclusion(space, target, seeds[0]),
        inclusion_error=error,
        best=Listed(listed, np.log(shares[best]), log_factors, 1 - ratio),
        count=len(first),
        members=members,
        weights=shares,
        states=States(
            model, np.full(total, 1 / total), believed.copy(), s, np.sqrt(variance), moments
        ),
        convergence=check,
    )
