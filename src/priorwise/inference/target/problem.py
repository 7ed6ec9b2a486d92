"""A model in the sampler's coordinates: see `density` for what they are.

Columns are centred, γ₀ = β₀ + centre @ β, and hyperparameters are unconstrained.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from priorwise.inference.posterior import Parameters
from priorwise.inference.reductions.blocks_by_level import LevelRows
from priorwise.inference.reductions.marginalise import MarginalRows, Split
from priorwise.inference.target import density, varying
from priorwise.inference.target.curved import Curved
from priorwise.inference.target.density import Records, Target
from priorwise.inference.target.level_blocks import LevelBlocks
from priorwise.inference.target.mixtures import Rounded
from priorwise.inference.target.scales import first_scales, scale_records, sites_scaled_by
from priorwise.inference.target.sides import lay_out
from priorwise.inference.target.varying import Places, Varying
from priorwise.model.curves import curved_places
from priorwise.model.factors import PriorFactor, factors_of
from priorwise.model.model import Model
from priorwise.model.predictors import Centres, column_centres, offsets, whole_matrix
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.foreign import GEMV
from priorwise.numerics.rows import Likelihood, plain
from priorwise.priors.base import NormalShape, Shape

_FAINT = 1e-300  # a weight that only makes an entry


@dataclass(frozen=True, eq=False)
class Problem:
    """A compiled target, and the way back from its parameters to the model's."""

    model: Model
    target: Target  # no site is augmented
    order: Integers  # the model's column at each place in γ
    centres: Centres
    place: Integers  # where in θ each of the model's scales is
    guess: Floats  # a first θ, of which only the scales mean anything
    source: Integers  # each site's number among the model's, or -1 for a block's row
    site_weights: Floats  # (sites, width)
    remainders: Integers  # each site's table when it is augmented
    constant: float  # what the target's log density lacks
    posed_again: Callable[[], Problem]
    parts: Sequence[Varying] = ()

    @property
    def width(self) -> int:
        return len(self.order)

    @property
    def free(self) -> int:
        """How many of θ's first entries are unknown."""
        return self.width + len(self.target.scales)

    @property
    def names(self) -> tuple[str, ...]:
        """Of those entries."""
        scales = dict(zip(self.place.tolist(), self.model.hyperparameters, strict=True))
        learned = (scales[at].name for at in self.target.scales["place"].tolist())
        return (*(self.model.names[at] for at in self.order), *learned)

    @property
    def places(self) -> Places:
        return Places(self.order, self.place, self.target.sigma)

    @property
    def power(self) -> float:
        return self.model.family.error_power

    @cached_property
    def heavy(self) -> Booleans:
        """The sites that have several components."""
        return (self.target.sites["last"] - self.target.sites["first"] > 1) | self.compound

    @cached_property
    def compound(self) -> Booleans:
        """The sites whose shapes have parts."""
        return self.target.sites["compound"] > 0

    @cached_property
    def sides(self) -> Integers:
        """How many each site has. A block's rows are neither kept nor dropped, so they have one."""
        return 1 + self.side_of(self.target.sites["last"] - 1)

    def side_of(self, component: Integers) -> Integers:
        """For a component of each site, along the last axis."""
        return self.target.components["side"][component] * (self.source >= 0)

    def heads(self, side: Integers) -> Integers:
        """The components from which these sides are climbed. Past its last, a site is dropped."""
        heads = np.where(side == 0, self.target.sites["first"], self.widest[:-1])
        for j in np.flatnonzero(self.compound):
            first, last = self.target.sites[["first", "last"]][j]
            own = self.target.components["side"][first:last]
            heads[..., j] = first + np.searchsorted(own, side[..., j])
        return heads

    @cached_property
    def beliefs(self) -> Booleans:
        """The sites that can be kept or dropped, or be at one of several parts."""
        return self.sides > 1

    @cached_property
    def widest(self) -> Integers:
        """Each site's widest component, and then the first expansion point."""
        return np.append(self.target.sites["last"] - 1 + self.compound, 0)

    @cached_property
    def likeliest(self) -> Integers:
        """Each site's component of most prior mass."""
        components, spans = self.target.components, self.target.sites[["first", "last"]].tolist()
        mass = components["height"] / np.sqrt(components["precision"] + 1e-300)
        best = {span: span[0] + mass[slice(*span)].argmax() for span in set(spans)}
        return np.array([best[span] for span in spans], np.int64)

    @cached_property
    def owners(self) -> list[int]:
        """The places of the learned scales of blocks, those with the most sites first."""
        counts = np.bincount(self.target.sites["owner"], minlength=self.free)[: self.free]
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()

    @property
    def shaping(self) -> Integers:
        """The places of the hyperparameters on which a varying part depends."""
        return self.place[[index for part in self.parts for index in part.shaping]]

    @property
    def extremes(self) -> Floats:
        """Other first θ, which the varying parts propose."""
        logs = self.guess[self.place]
        return self._at([each for part in self.parts for each in part.extremes(logs)])

    @property
    def widened(self) -> Floats:
        """Those at which a part restrains nothing."""
        logs = self.guess[self.place]
        return self._at([each for part in self.parts for each in part.widened(logs)])

    def _at(self, found: list[Floats]) -> Floats:
        thetas = np.tile(self.guess, (len(found), 1))
        thetas[:, self.place] = np.reshape(found, (len(found), len(self.place)))
        thetas[:, self.free :] = self.guess[self.free :]
        return thetas

    @cached_property
    def rough_rows(self) -> Floats:
        """The varying parts' F at the guess, as further `columns` and, last, their response."""
        self.run(varying.FACTOR, self.guess[None].copy())
        size, sigma = self.width + 1, np.exp(self.power * self.guess[self.target.sigma])
        rows = [
            own[varying.HEADER :][: self.width * size] * own[varying.STRETCH] * sigma
            for own in varying.split(self.target.varying)
            if own[varying.ROWS] and not own[varying.PRIOR]
        ]
        return np.concatenate([np.zeros(0), *rows]).reshape(-1, size).T

    @property
    def curved(self) -> Curved | None:
        return next((part for part in self.parts if isinstance(part, Curved)), None)

    @property
    def records(self) -> tuple[Records, Records]:
        return self.target.sites, self.target.entries

    def run(self, job: int, thetas: Floats, outs: Floats | None = None) -> None:
        """Give the varying parts a job at each θ. One of a part's own jobs goes to the last.

        Curves only ever prepare, since there is no expansion to give them.
        """
        parts, first = varying.split(self.target.varying), int(bool(self.curved))
        others = parts[first:] if job < varying.OWN_JOBS else parts[-1:]
        jobs = [varying.PREPARE] * first + [job] * len(others)
        outs = thetas if outs is None else outs
        varying.run_job(parts[:first] + others, jobs, thetas, outs, self.records)

    def derive(self, thetas: Floats) -> Floats:
        """Fill in a sheared sigma, in place."""
        if self.target.sigma != self.place[0]:
            self.run(varying.PREPARE, thetas.reshape(-1, thetas.shape[-1]))
        return thetas

    @property
    def factor_cost(self) -> float:
        """Roughly the nanoseconds that the varying parts' F takes, at new values."""
        return sum(part.factor_cost for part in self.parts)

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds of one gradient. Budgets use this and never a clock."""
        priors = 8 * len(self.source) + len(self.target.entries) + 100 * self.compound.sum()
        priors += int(sum(part.density_cost for part in self.parts))
        return 200 + self.target.row_cost + priors + 0.2 * self.width**2

    def private(self) -> Problem:
        """One for another thread. Curves hold addresses in their target, so they start afresh."""
        return self.posed_again() if self.curved else replace(self, target=self.target.private())

    def augmented(self, chosen: Booleans) -> Target:
        """The target in which the chosen sites have components."""
        sites = self.target.sites.copy()
        sites["augmented"] = chosen
        sites["table"] = np.where(chosen, self.remainders, sites["table"])
        return self.target._replace(sites=sites)

    def to_model(self, thetas: Floats) -> Parameters:
        columns = np.argsort(self.order) if self.model.bounds else slice(self.width)
        coefficients = self.centres.uncentre(thetas[..., columns].copy())
        return Parameters(coefficients, thetas[..., self.place])

    def from_model(self, coefficients: Floats, log_scales: Floats) -> Floats:
        thetas = np.zeros((*coefficients.shape[:-1], len(self.guess)))
        thetas[..., : self.width], thetas[..., self.place] = coefficients, log_scales
        self.centres.centre(thetas[..., : self.width])
        if self.model.bounds:
            thetas[..., : self.width] = thetas[..., self.order]
        if (sampled := self.target.sigma) != self.place[0]:  # at zero it gives minus the shear
            thetas[..., sampled] = log_scales[..., 0] - self.derive(thetas)[..., self.place[0]]
            thetas[..., self.place[0]] = log_scales[..., 0]
        return thetas

    def contributions(self, thetas: Floats) -> Floats:
        """eta (..., predictors, rows), less the offsets."""
        target, (count, length) = self.target, self.target.offset.shape
        if self.curved and thetas.ndim > 1:
            return np.array([self.contributions(theta) for theta in thetas])
        if self.curved:
            self.run(varying.PREPARE, thetas[None].copy())
        if len(target.runs) == count == 1 and not len(target.ancillary):
            return (thetas[..., : self.width] @ target.columns)[..., None, :]
        eta = np.zeros((*thetas.shape[:-1], count + len(target.ancillary), length))
        for first, end, k in target.runs.tolist():
            eta[..., k, :] += thetas[..., first:end] @ target.columns[first:end]
        eta[..., count:, :] = thetas[..., target.ancillary, None]
        return eta

    def predictors(self, thetas: Floats) -> Floats:
        eta = self.contributions(thetas)
        eta[..., : len(self.target.offset), :] += self.target.offset
        return eta


def pose(
    model: Model, marginal: Sequence[MarginalRows] = (), log_scales: Floats | None = None,
    parts: Sequence[Varying] = (),
) -> Problem:  # fmt: skip
    """Turn a model's likelihood, sites and blocks into a target. `log_scales` is a first guess."""
    again = partial(pose, model, marginal, log_scales, parts)
    parts = [
        Curved(part.model, part.whitened) if isinstance(part, Curved) else part for part in parts
    ]
    if model.curves and model.rows:
        model = replace(model, triangle=None)
        parts = [Curved(model), *parts]
    width, centres = len(model.names), column_centres(model, kept=curved_places(model))
    joined = (LevelRows.of_block(block, width) for block in model.blocks if block.covariance)
    parts = [*(LevelBlocks(model, rows) for rows in joined), *parts]
    parts.sort(key=lambda part: not isinstance(part, Curved))
    place, sampled, joint = _places(model, parts)
    guess = np.zeros(place[-1] + 1)
    guess[place[:-1]] = first_scales(model) if log_scales is None else log_scales
    bounded = [bound.column for bound in model.bounds]
    limits = np.reshape([(bound.low, bound.high) for bound in model.bounds], (-1, 2)).astype(float)
    order = np.append(np.delete(np.arange(width), bounded), bounded).astype(np.int64)

    factors = [*factors_of(model), *(each for rows in marginal for each in _as_factors(rows))]
    weights = np.reshape([factor.weights / factor.unit for factor in factors], (-1, width))
    weights = _with_curved_entries(model, centres.on_centred(weights))[:, order]
    tables = [np.zeros(0)]
    sites, entries, *mixtures, rank = _site_records(factors, weights, place, tables)
    sites["feasible"] = _feasible_share(sites, entries, width, limits)
    if marginal:
        gain, members = (np.concatenate(part) for part in list(zip(*marginal, strict=True))[1:3])
        last = np.argsort(rank)[-len(gain) :]
        sites["gain"][last], sites["count"][last] = gain, members
    scales, constant = scale_records(model, sites, place, guess, tables)
    scales = scales[np.argsort(np.where(scales["place"] == place[0], sampled, scales["place"]))]
    scales["joint"] = np.isin(scales["place"], place[joint])
    derived = np.zeros(0)
    if (sigma := model.hyperparameters[0]).weights is not None:
        ends = np.log(sigma.prior), sites_scaled_by(sites, place[0]), 0  # type: ignore[arg-type]
        derived = np.append(centres.on_centred(sigma.weights)[order], ends)

    likelihood, columns, offset = _centred_rows(model, centres)
    owners = model.predictor_of[order]
    edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
    runs = np.c_[edges[:-1], edges[1:], owners[edges[:-1]]]
    ancillary = np.argsort(order)[list(model.ancillary)]
    rows = columns[order] if bounded else columns, runs[runs[:, 2] < len(offset)], ancillary
    work = np.zeros((5, max(density.CHUNK * len(offset) + len(ancillary), len(guess), len(sites))))
    priors = (sites, entries, mixtures[0], scales, limits, np.concatenate(tables))
    memory = varying.memory_of(parts, Places(order, place[:-1], sampled))
    target = Target(GEMV, likelihood, sampled, derived, *rows, offset, *priors, memory, work)
    source = np.where(rank < len(model.sites), rank, -1)
    rest = source, weights[rank], mixtures[1], constant, again, parts
    problem = Problem(model, target, order, centres, place[:-1], guess, *rest)
    if curved := problem.curved:
        curved.bind(problem)
    if parts:
        guess[:] = problem.from_model(np.zeros(width), guess[place[:-1]])
    return problem


def pose_split(split: Split, log_scales: Floats | None = None, rounded: bool = False) -> Problem:
    """The target of what marginalising has left."""
    parts = [LevelBlocks(split.rest, rows) for rows in split.level_rows]
    guess = split.guess(first_scales(split.rest) if log_scales is None else log_scales)
    return pose(split.rest, split.marginal_rows(rounded), guess, parts)


def _places(model: Model, parts: Sequence[Varying]) -> tuple[Integers, int, list[int]]:
    """Where in θ each scale is, then the zero; where sigma is sampled; and the joint scales."""
    scales = model.hyperparameters
    joint = [index for part in parts for index in part.joint if scales[index].learned]
    kinds = [2 * (not scale.learned) + (index in joint) for index, scale in enumerate(scales)]
    ranks = np.argsort(np.argsort(kinds, kind="stable"))
    place = len(model.names) + np.append(ranks, len(scales))
    sampled = int(place[0])
    if scales[0].learned and any(part.shears for part in parts):
        apart = [0, *(index for part in parts for index in part.derives), -1]
        place[apart] = place[-1] + np.arange(len(apart))
    return place, sampled, joint


def _with_curved_entries(model: Model, weights: Floats) -> Floats:
    """A weight that follows a curve needs its entry, even if it is zero at the reference."""
    for own, site in zip(weights, model.sites, strict=False):
        for column in site.curved.places if site.curved else ():
            own[column] = own[column] or _FAINT
    return weights


def _as_factors(marginal: MarginalRows) -> list[PriorFactor]:
    weights = marginal.rows[:, :-1].copy()
    weights[~weights.any(axis=1), -1] = _FAINT  # every site needs an entry
    law = (1.0, NormalShape(), marginal.per_sigma, marginal.scale, 1.0, ())
    return [PriorFactor("", a, y, *law) for a, y in zip(weights, marginal.rows[:, -1], strict=True)]


def _centred_rows(model: Model, centres: Centres) -> tuple[Likelihood, Floats, Floats]:
    """The likelihood, its centred columns, and its offsets."""
    if model.triangle is not None:  # its rows stand for all the data
        columns = np.array(model.triangle.factor.T, order="C")
        if len(centres.levels):
            columns[1:-1, 0] = 0
        ones = np.ones(columns.shape[1])
        return model.family.likelihood(columns[-1], ones, ones), columns[:-1], 0 * ones[None]
    rows = model.rows
    assert rows is not None
    columns = np.subtract(whole_matrix(model, rows).T, centres.shift[:, None], order="C")
    likelihood = model.family.likelihood(rows.response, rows.size, rows.frequency)
    return likelihood, columns, plain(offsets(rows))


def _site_records(
    factors: list[PriorFactor], weights: Floats, place: Integers, tables: list[Floats]
) -> tuple[Records, Records, Records, Integers, Integers]:
    """Sites in the order of their first columns. Their shapes' tables are added to `tables`."""
    order = np.argsort(np.argmax(weights != 0, axis=1), kind="stable")
    factors = [factors[j] for j in order]
    site, column = np.nonzero(weights[order])
    entries = np.zeros(len(site), density.ENTRY)
    entries["column"], entries["weight"] = column, weights[order[site], column]

    layout: dict[Shape, tuple[int, ...]] = {}
    components = [np.zeros(0, density.COMPONENT)]
    for shape in dict.fromkeys(factor.shape for factor in factors):
        own, table, remainder = lay_out(Rounded(shape) if shape.pole else shape)
        first, start, compound = sum(map(len, components)), sum(map(len, tables)), bool(shape.parts)
        components.append(own)
        tables += [table, remainder]
        layout[shape] = start, compound, first, first + len(own) - compound, start + len(table)

    sites = np.zeros(len(order), density.SITE)
    edges = np.searchsorted(site, np.arange(len(order) + 1))
    sites["start"], sites["stop"] = edges[:-1], edges[1:]
    sites["location"] = [factor.loc / factor.unit for factor in factors]
    sites["sigma"] = place[[0 if factor.per_sigma else -1 for factor in factors]]
    sites["owner"] = place[[-1 if factor.owner is None else factor.owner for factor in factors]]
    fields = np.array([layout[factor.shape] for factor in factors], np.int64).reshape(-1, 5).T
    sites["table"], sites["compound"], sites["first"], sites["last"], remainders = fields
    return sites, entries, np.concatenate(components), remainders, order


def _feasible_share(sites: Records, entries: Records, width: int, limits: Floats) -> Floats:
    """Roughly how much of each site's core is within bounds, if it is on one coefficient."""
    share, first = np.ones(len(sites)), entries[sites["start"]]
    bound = first["column"].astype(int) - width + len(limits)
    on = (bound >= 0) & (sites["stop"] == sites["start"] + 1)
    ends = special.ndtr(limits[bound[on]].T * first["weight"][on] - sites["location"][on])
    share[on] = np.abs(ends[1] - ends[0]) + 1e-6
    return share
