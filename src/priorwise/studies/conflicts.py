"""What became of each belief."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from priorwise.inference.importance.tails import p_value_of_normal
from priorwise.model.defaults.stated import stated_hyperpriors
from priorwise.model.describe import brief
from priorwise.model.drifts import DEFAULT_DRIFT, POOLED_WIDTH
from priorwise.model.model import Site
from priorwise.priors import Mixture
from priorwise.priors.base import Belief
from priorwise.priors.leaves import Compound
from priorwise.results.curves import centre_and_spread, site_draws
from priorwise.results.modes import Mode, two_modes
from priorwise.results.ratios import Ratios
from priorwise.results.result import Result
from priorwise.studies.checks import failures
from priorwise.studies.checks.finding import UNDERSTATES
from priorwise.studies.checks.pooling import check_name
from priorwise.studies.verdicts import (
    CONFLICT,
    WARNING,
    Evidence,
    holm,
    kept_share,
    one_sided_verdict,
    verdict,
)

if TYPE_CHECKING:
    from priorwise.studies.without import Without


@dataclass(frozen=True)
class Conflict:
    """One belief beside the posterior without it, whose numbers are NaN if there is none."""

    key: str
    belief: Belief
    scale: float  # the core's, in the quantity's units: times sigma's median if `per_sigma`
    mean: float  # of the posterior, with the belief
    sd: float
    without_mean: float
    without_sd: float
    p_value: float
    kept: float
    sources: int  # beliefs on this key
    p_adjusted: float = math.nan
    rival: Conflict | None = None  # of several, the one that is kept the most
    modes: tuple[Mode, ...] = ()
    widening: float = math.nan  # of `without_sd`, by the checks; NaN if it was saved before any
    misfit: str = ""  # the check that asks for it
    study: str | None = None  # the label of the earlier study, if this is about its drift
    pooled: bool = False  # whether the belief stands for a drift of exactly zero
    pooling_fails: bool = False  # whether today's rows contradict what its study pools
    ratio: str | None = None  # what exp(the quantity) is called, if it is a ratio
    stated: str = ""  # the prior on a hyperparameter, of which `belief` may be only a summary

    @property
    def prior(self) -> str:
        return "0 (pooled)" if self.pooled else self.stated or repr(self.belief)

    @property
    def source(self) -> str:
        """Its label, or failing that the prior itself."""
        return self.belief.label or brief(self.belief)

    @property
    def rests_on_it(self) -> bool:
        """Whether there is no posterior without it. Any p-value is then from one-sided data."""
        return math.isnan(self.without_sd)

    @property
    def pull(self) -> float:
        return (self.mean - self.without_mean) / self.without_sd

    @property
    def sd_ratio(self) -> float:
        return self.sd / self.without_sd

    @property
    def p_widened(self) -> float:
        """The p-value once the data's sd is widened; NaN where no check asks for that."""
        if not self.misfit or self.rests_on_it:
            return math.nan
        if isinstance(self.belief, Compound):
            law = self.without_mean, self.widening * self.without_sd, self.scale / self.belief.scale
            return max(self.p_value, p_value_of_normal(self.belief, *law))
        spread = math.hypot(self.widening * self.without_sd, self.scale)
        return max(self.p_value, _p_value(self.belief.loc - self.without_mean, spread))

    @property
    def verdict(self) -> str:
        """A study's first drift also answers for all that the study pools."""
        return "overrides data" if self.pooling_fails else self.own_verdict

    @property
    def own_verdict(self) -> str:
        if self.rests_on_it:
            given = 1 - self.belief.weight if isinstance(self.belief, Mixture) else 1
            return one_sided_verdict(self.p_value, self.kept, given)
        rival_kept = None if self.rival is None else self.rival.kept
        # Data that could check the default drift can check pooling.
        vagueness = (
            self.without_sd / self.scale / (DEFAULT_DRIFT.scale / POOLED_WIDTH) ** self.pooled
        )
        numbers = self.p_value, self.kept, self.pull, self.sd_ratio, vagueness
        return verdict(Evidence(*numbers, rival_kept, self.p_widened))

    @property
    def contradicted(self) -> bool:
        """Whether the data contradict it, even after allowing for any misfit."""
        return self.p_value < CONFLICT and not self.p_widened >= CONFLICT

    @property
    def warns(self) -> bool:
        """Whether the data contradict it even after allowing for the number of beliefs."""
        return self.contradicted and self.p_adjusted < WARNING


def conflicts(result: Result) -> tuple[Conflict, ...]:
    """A record for each belief that the user gave, grouped by key; then the hyperparameters'."""
    if "conflicts" in result.stored:
        return result.stored["conflicts"]
    by_key: dict[str, list[Site]] = defaultdict(list)
    for site in result.model.sites:
        if not site.default:
            by_key[site.key].append(site)
    if not (by_key or stated_hyperpriors(result.model)):
        return ()
    from priorwise.studies.hyperpriors import hyperpriors
    from priorwise.studies.without import posteriors_without

    without = posteriors_without(result.model, result.posterior, result.stream("without"))
    ratios = Ratios(result)
    found = [
        each
        for key, sites in by_key.items()
        for each in _judge(result, sites, without[key], ratios.name(sites[0].weights))
    ]
    for prior, draws in hyperpriors(result):
        # The checks widen only coefficients, so the worst stands in.
        asked = (_widening(result, name) for name in result.model.names)
        widening, misfit = max(asked, default=(1.0, ""))
        record = Conflict(**prior._asdict(), scale=prior.belief.scale, sources=1)
        modes = two_modes(draws) if record.verdict == "undecided" else ()
        found.append(replace(record, modes=modes, widening=widening, misfit=misfit))
    for study in result.model.history:
        own = [at for at, each in enumerate(found) if each.study == study.label]
        if own and check_name(study) in failures(result):
            found[own[0]] = replace(found[own[0]], pooling_fails=True)
    adjusted = holm(np.array([each.p_value for each in found]))
    return tuple(
        replace(each, p_adjusted=float(p)) for each, p in zip(found, adjusted, strict=True)
    )


def on_coefficients(found: Sequence[Conflict]) -> list[Conflict]:
    """The records of sites, which alone can be drawn and varied."""
    return [each for each in found if not each.stated]


def conflict_table(found: Sequence[Conflict]) -> pd.DataFrame:
    """The records as the table that users see."""
    numbers = ("without_mean", "without_sd", "p_value", "p_adjusted", "kept", "pull", "sd_ratio")
    rivals = [each.rival and each.rival.source for each in found]
    return pd.DataFrame(
        {
            "key": pd.Series([each.key for each in found], dtype=str),
            "prior": pd.Series([each.prior for each in found], dtype=str),
            **{name: np.array([getattr(each, name) for each in found], float) for name in numbers},
            "rival": pd.Series(rivals, dtype=object),
            "verdict": pd.Series([each.verdict for each in found], dtype=str),
        }
    )


def _judge(
    result: Result, sites: list[Site], without: Without | None, ratio: str | None
) -> list[Conflict]:
    """The records of one key's sources."""
    posterior, weights = result.posterior, sites[0].weights
    values = site_draws(result, sites[0]).ravel()
    sigma = posterior.hyperparameters[..., 0].ravel()
    mean, sd = centre_and_spread(result.model, values)
    if posterior.exact is not None:
        law = posterior.exact.linear(weights[None])
        mean, sd = law.mean[0] + sites[0].offset, law.sd[0]
    p_values = without.p_values if without else _one_sided(result, sites)
    found = [
        Conflict(
            key=site.key,
            belief=site.belief,
            scale=site.belief.scale * (float(np.median(sigma)) if site.belief.per_sigma else 1.0),
            mean=float(mean),
            sd=float(sd),
            without_mean=math.nan if without is None else float(without.mean),
            without_sd=math.nan if without is None else float(without.sd),
            p_value=float(p_values[place]),
            kept=kept_share(site.belief, values, sigma),
            sources=len(sites),
            ratio=ratio,
        )
        for place, site in enumerate(sites)
    ]
    for study in result.model.history:
        if weights[list(study.drifts)].any():
            pooled = result.draws.columns[sites[0].key] in study.pooled
            facts: dict[str, Any] = {"study": study.label, "pooled": pooled}
            found = [replace(each, **facts, ratio=None if pooled else ratio) for each in found]
    found = [replace(each, rival=_rival(each, found)) for each in found]
    if any(each.verdict == "undecided" for each in found):
        modes = two_modes(values)
        found = [replace(each, modes=modes) for each in found]
    widening, misfit = _widening(result, sites[0].key)
    return [replace(each, widening=widening, misfit=misfit) for each in found]


def _one_sided(result: Result, sites: list[Site]) -> tuple[float, ...]:
    from priorwise.studies.one_sided import one_sided_p_value

    return tuple(one_sided_p_value(result, site) for site in sites)


def _widening(result: Result, key: str) -> tuple[float, str]:
    """The most by which a failed check finds this key's interval too narrow, and that check."""
    asked = [(each.widening.get(key, 1.0), name) for name, each in failures(result).items()]
    return max((pair for pair in asked if pair[0] >= UNDERSTATES), default=(1.0, ""))


def _rival(own: Conflict, sources: list[Conflict]) -> Conflict | None:
    def differs(other: Conflict) -> bool:
        gap, spread = own.belief.loc - other.belief.loc, math.hypot(own.scale, other.scale)
        return _p_value(gap, spread) < CONFLICT

    return max(filter(differs, sources), key=lambda other: other.kept, default=None)


def _p_value(gap: float, sd: float) -> float:
    """Two-sided, for a normal gap."""
    return math.erfc(abs(gap) / sd / math.sqrt(2))
