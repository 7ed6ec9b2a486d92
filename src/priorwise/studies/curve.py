"""The posterior at several settings of one belief, each by the cheapest sound route."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.inference.approximated import exact_law
from priorwise.inference.posterior import Posterior
from priorwise.inference.solve import solve
from priorwise.model.averages import has_calls
from priorwise.model.defaults.vague import with_vague_parts
from priorwise.model.existence import check_existence
from priorwise.model.model import Model, Site
from priorwise.model.sources import sites_on
from priorwise.numerics.arrays import Floats
from priorwise.priors import Belief, Mixture, Spread, Student
from priorwise.priors.leaves import Compound
from priorwise.results.draws import Draws
from priorwise.results.events import Comparison, Event
from priorwise.results.intervals import tails
from priorwise.results.pointwise import refittable
from priorwise.results.probability import probability
from priorwise.results.quantities import describe_quantity, reader_of, site_quantity
from priorwise.results.result import Result
from priorwise.results.summary import estimates
from priorwise.studies.parallel import spread
from priorwise.studies.reweighting import Judge, Sample, Weighing, is_log_concave
from priorwise.studies.without import drop_sites

SETTINGS = ("loc", "location", "scale", "tails", "weight")
VAGUE_WEIGHT = "vague weight"  # the setting; a RobustMixture's "weight" is that of its narrow part
_CHAINS, _FEWEST_DRAWS = 4, 500  # of a refit, which otherwise has half the fit's draws
_FRUGAL_DRAWS = 250
_POOL, _EXACT_POOL = 4, 10  # refits' worth of draws without the key's beliefs
_POOL_VALUES = 20_000_000  # and the most numbers that they may hold
_STRIDE = 4  # one in this many settings is refitted first, to serve or to check its neighbours


@dataclass(frozen=True, eq=False)
class Point:
    """The posterior at one setting."""

    table: Floats  # for each quantity: mean, sd, median and the interval's ends
    probability: float  # of the event
    method: str
    effective: float  # draws, by the evenness of their weights
    converged: bool


@dataclass(frozen=True, eq=False)
class _Reader:
    """Takes from a posterior the little that a worker has to send back."""

    key: str
    quantities: Mapping[str, Comparison]  # the key's, and any other that is no parameter
    names: tuple[str, ...]
    event: Event | None

    def read(self, model: Model, posterior: Posterior) -> Sample:
        draws = Draws(model, posterior)
        derived = {name: each.margin(draws) for name, each in self.quantities.items()}
        return Sample(
            _beliefs(model, self.key),
            derived[self.key].ravel(),
            posterior.hyperparameters[..., 0].ravel(),
            np.array(
                [(derived if name in derived else draws)[name].ravel() for name in self.names]
            ),
            None if self.event is None else self.event.holds(draws).ravel(),
            posterior.convergence is None or bool(posterior.convergence.converged),
        )

    def refit(self, model: Model, draws: int, seed: np.random.SeedSequence) -> Sample:
        check_existence(model)
        return self.read(model, solve(model, draws, _CHAINS, seed))


def _beliefs(model: Model, key: str) -> tuple[Belief, ...]:
    return tuple(site.belief for site in model.sites if site.key == key)


def _with_vague_part(result: Result, site: Site) -> Mixture:
    """A belief that has none gets that of `robustify`, at a weight of zero."""
    if isinstance(site.belief, Mixture) and site.belief.has_vague_part:
        return site.belief
    model = replace(result.model, sites=(replace(site, belief=site.belief.robustify(0)),))
    return cast(Mixture, with_vague_parts(model, result.design).sites[0].belief)


def _template(result: Result, site: Site, vary: str) -> tuple[Belief, str]:
    """The belief that is varied, and the name of its setting."""
    belief = site.belief
    weighs = vary == "weight" and belief.tail_parameter != "weight"
    if weighs or (vary in ("tails", "weight") and isinstance(belief, Compound)):
        return _with_vague_part(result, site), VAGUE_WEIGHT
    if vary != "tails":
        return belief, vary
    if belief.tail_parameter:
        return belief, belief.tail_parameter
    # A normal is Student's law with infinitely many degrees of freedom.
    return Student(belief.loc, belief.scale, per_sigma=belief.per_sigma, label=belief.label), "df"


class SensitivityCurve:
    """Keeps every posterior that it draws, since later settings may be reweighted from it."""

    def __init__(
        self,
        result: Result,
        number: int,
        vary: str,
        event: Event | None,
        jobs: int | None,
        names: Sequence[str] = (),
        prob: float = 0.95,
        frugal: bool = False,
        known: Mapping[str, Comparison] | None = None,
    ) -> None:
        """A `frugal` curve suits a few settings of a large model: short refits, and no pool.

        `known` has quantities that `names` may name.
        """
        if not isinstance(vary, str) or vary not in SETTINGS:
            raise PriorwiseError(
                f'vary must be "loc", "scale", "tails" or "weight"; it is {reprlib.repr(vary)}.'
            )
        self.vary = vary = "loc" if vary == "location" else vary
        self.frugal = frugal
        self.result, self.number = refittable(result), number
        self.prob, self.jobs = prob, jobs
        self.site = site = result.model.sites[number]
        self.levels = (0.5, *tails(prob))
        self.template, self.setting = _template(result, site, vary)
        self.attribute = "weight" if self.setting == VAGUE_WEIGHT else self.setting
        own = self.template if self.setting == VAGUE_WEIGHT else site.belief
        self.current = float(getattr(own, self.attribute, np.inf))
        read = reader_of(result).quantity
        quantities = {name: read(name) for name in names if has_calls(name) and name != site.key}
        quantities |= known or {}
        quantities[site.key] = site_quantity(result.model, site)
        self.reader = _Reader(site.key, quantities, tuple(names) or (site.key,), event)
        self.own = self.reader.read(result.model, result.posterior)
        usual = max(_FEWEST_DRAWS, len(self.own.t) // (2 * _CHAINS))
        self.draws = _FRUGAL_DRAWS if frugal else usual
        self.refits: dict[float, Sample] = {}

    def belief(self, value: float) -> Belief:
        """The belief at a setting."""
        if value == self.current:
            return self.site.belief
        return self.template.replace(**{self.attribute: value})

    @cached_property
    def _without(self) -> Model:
        return drop_sites(self.result.model, sites_on(self.result.model, self.site.key))

    @cached_property
    def pool(self) -> Sample | None:
        """Draws without any belief on the key, if that posterior exists."""
        model = self._without
        try:
            draws = self.draws * (_POOL if exact_law(model) is None else _EXACT_POOL)
            size = len(model.names) + sum(len(group.levels) for group in model.groups)
            draws = max(self.draws, min(draws, _POOL_VALUES // (_CHAINS * size)))
            sample = self.reader.refit(model, draws, self.result.stream("without the key"))
        except NoPosteriorError:
            return None
        return sample if sample.converged else None

    def points(self, values: Sequence[float]) -> list[Point]:
        """The posterior at each setting."""
        models = {value: self._model(value) for value in sorted(values)}
        found = {value: self._exact(model) for value, model in models.items()}
        weighings = self._weighings([value for value, point in found.items() if point is None])
        return [found[value] or self._point(value, weighings[value]) for value in values]

    def _model(self, value: float) -> Model:
        sites = list(self.result.model.sites)
        sites[self.number] = replace(self.site, belief=self.belief(value))
        return replace(self.result.model, sites=tuple(sites))

    def _exact(self, model: Model) -> Point | None:
        if (exact := exact_law(model)) is None:
            return None
        event = self.reader.event
        linear = event is None or (
            len(list(event.comparisons())) == 1 and set(event.names) <= set(model.names)
        )
        quantities = self.reader.quantities
        linear &= all(each.weights.keys() <= set(model.names) for each in quantities.values())
        draws = 1 if linear else _POOL * self.draws  # other events may have no closed form
        posterior = exact.sample(draws, _CHAINS, self.result.stream("sensitivity"))
        result = replace(self.result, model=model, posterior=posterior)
        rows = [
            describe_quantity(result, quantities[name], self.prob)
            if name in quantities
            else estimates(result, [name], self.prob)
            for name in self.reader.names
        ]
        chance = np.nan if event is None else probability(result, event)
        return Point(np.vstack(rows), chance, "exact", np.inf, True)

    def _weighings(self, values: list[float]) -> dict[float, Weighing]:
        found = {value: self._reweigh(value) for value in values}
        if self._may_hide_modes:  # so refit some of those that were trusted on smooth tails
            trusted = {value: w for value, w in found.items() if w and w.extrapolated}
            ordered = list(trusted)
            checks = self._refit([*ordered[::_STRIDE], *ordered[-1:]])
            if not all(_agree(trusted[value], check) for value, check in checks.items()):
                checks = self._refit(ordered)
            found |= checks
        left = [value for value in values if found[value] is None]
        found |= self._refit(left[_STRIDE // 2 :: _STRIDE])
        found |= {value: self._reweigh(value) for value in left if found[value] is None}
        doubtful = [
            value
            for value in left
            if (weighing := found[value]) is None
            or (weighing.extrapolated and self._may_hide_modes)
        ]
        found |= self._refit(doubtful)
        return {value: weighing for value, weighing in found.items() if weighing}

    def _reweigh(self, value: float) -> Weighing | None:
        if value == self.current:
            return _even(self.own)
        if self._judge is None:
            return None
        beliefs = _beliefs(self._model(value), self.site.key)
        nearest = sorted(self.refits, key=lambda other: abs(other - value))[:2]
        samples = [self.pool, self.own, *(self.refits[other] for other in nearest)]
        tried = (self._judge.weigh(s, beliefs) for s in samples if s and s.converged)
        return next(filter(None, tried), None)

    def _refit(self, values: list[float]) -> dict[float, Weighing]:
        new = [value for value in dict.fromkeys(values) if value not in self.refits]
        tasks = [(self._model(v), self.draws, self.result.stream(f"refit at {v!r}")) for v in new]
        samples = spread(self.reader.refit, tasks, self.jobs, f"Refitting for {self.setting}")
        self.refits.update(zip(new, samples, strict=True))
        return {value: _even(self.refits[value]) for value in values}

    def _point(self, value: float, weighing: Weighing) -> Point:
        sample, weights = weighing.sample, weighing.weights
        method = "refitted" if sample is self.refits.get(value) else "reweighted"
        return Point(
            sample.describe(weights, self.levels),
            np.nan if sample.holds is None else min(float(weights @ sample.holds), 1.0),
            "fitted" if value == self.current else method,
            weighing.effective,
            sample.converged,
        )

    @cached_property
    def _judge(self) -> Judge | None:
        if self.frugal or self.pool is None:
            return None
        if len(self._without.sites) > len(self.result.model.sites) - len(self.own.beliefs):
            return None  # a default took the beliefs' place, so the pool is not just without them
        return Judge(self.result.model, self.pool.t, _CHAINS * self.draws)

    @cached_property
    def _may_hide_modes(self) -> bool:
        """Whether the posterior without the key's beliefs may have modes too faint to be drawn."""
        model = self.result.model
        learned = any(isinstance(scale.prior, Spread) for scale in model.hyperparameters[1:])
        return learned or not is_log_concave(model, self.site.key)


def _even(sample: Sample) -> Weighing:
    return Weighing(sample, np.full(len(sample.t), 1 / len(sample.t)))


def _agree(one: Weighing, other: Weighing) -> bool:
    """Whether two posteriors of the key differ by little more than Monte Carlo error."""
    means = [side.weights @ side.sample.t for side in (one, other)]
    sds = [
        np.sqrt(side.weights @ (side.sample.t - mean) ** 2)
        for side, mean in zip((one, other), means, strict=True)
    ]
    return bool(max(np.ptp(means), np.ptp(sds)) < 0.2 * min(sds))
