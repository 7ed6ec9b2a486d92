"""The threshold that holds the worst false-positive rate of some scenarios."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.studies.simulation.question import PROBABILITY
from priorwise.studies.simulation.run import Case, Outcomes, rate_of, run

_PILOT = 0.2  # of the studies, to learn near which threshold probabilities must be precise
_RISK = 0.05  # that the true rate at the threshold found is above alpha
_SUREST = 1e-6  # a probability is not resolved any nearer to 0 or 1


@dataclass(frozen=True)
class Boundary:
    """Look k has the threshold Φ(c × shape[k]), for one c; or, if shape[k] is 0, fixed[k]."""

    shape: tuple[float, ...]
    fixed: tuple[float, ...]

    @classmethod
    def of(cls, given: Sequence[float | None]) -> Boundary:
        """None is to be found. If none is, they are all scaled, as standard normal quantiles."""
        fixed = tuple(cut or 0.0 for cut in given)
        if None in given or len(set(given)) == 1:
            return cls(tuple(float(cut is None or None not in given) for cut in given), fixed)
        if min(fixed) <= 0.5:
            raise PriorwiseError(
                "Thresholds that give a boundary its shape must be above 0.5. To keep some as "
                "they are, write None for those that are to be found."
            )
        return cls(tuple(special.ndtri(fixed) / special.ndtri(min(fixed))), fixed)

    def thresholds(self, critical: float) -> list[float]:
        pairs = zip(self.shape, self.fixed, strict=True)
        return [float(special.ndtr(critical * own)) if own else cut for own, cut in pairs]

    def scores(self, chances: Floats) -> Floats:
        """For probabilities (studies, looks), the c below which each passes."""
        shape, z = np.array(self.shape), special.ndtri(chances.clip(_SUREST, 1 - _SUREST))
        free = np.where(chances > 1 - _SUREST, np.inf, z / np.where(shape, shape, 1))
        return np.where(shape > 0, free, np.where(chances > self.fixed, np.inf, -np.inf))


@dataclass(frozen=True, eq=False)
class Calibrated:
    thresholds: list[float]  # for each look
    worst_rate: float
    mcse: float
    outcomes: list[Outcomes]


def calibrate(
    cases: Sequence[Case],
    boundary: Boundary,
    alpha: float,
    studies: int,
    seed: int,
    jobs: int | None,
) -> Calibrated:
    """The lowest thresholds that hold every case to `alpha`, beyond Monte Carlo error."""
    allowed = most_successes(alpha, studies)
    critical = float(special.ndtri(1 - alpha))
    for count, label in ((math.ceil(_PILOT * studies), "Pilot studies"), (studies, "Calibrating")):
        cases = [_with_thresholds(case, boundary.thresholds(critical)) for case in cases]
        outcomes = run(cases, count, seed, jobs, label)
        scores = _scores(cases, outcomes, boundary)
        lowest = np.sort(scores)[:, -1 - allowed * count // studies].max()
        critical = _between(lowest, scores) if np.isfinite(lowest) else critical
    if not np.isfinite(lowest):
        rate = np.mean(scores >= lowest if lowest > 0 else scores > lowest, axis=1).max()
        raise PriorwiseError(_why_none(lowest > 0, rate, alpha))
    worst = max(rate_of(own > critical) for own in scores)
    return Calibrated(boundary.thresholds(critical), *worst, outcomes)


def most_successes(alpha: float, studies: int) -> int:
    """The most at which an exact binomial test shows a rate to be under `alpha`."""
    counts = np.arange(1, math.ceil(alpha * studies))
    return int(np.count_nonzero(special.bdtr(counts, studies, alpha) <= _RISK))


def _why_none(too_many: bool, rate: float, alpha: float) -> str:
    if too_many:
        return (
            f"No threshold holds the false-positive rate to {alpha:g} beyond Monte Carlo error: "
            f"{rate:.1%} of one scenario's studies pass a fixed threshold, or are all but certain "
            "of success. Raise any fixed thresholds, borrow less, or narrow the drift in truth."
        )
    return (
        f"Any threshold holds the false-positive rate to {alpha:g}, since at most {rate:.1%} of "
        "the studies have a posterior and pass the other criteria. Calibrate the criterion that "
        "decides, by writing it first."
    )


def _with_thresholds(case: Case, thresholds: Sequence[float]) -> Case:
    looks = (
        replace(look, question=replace(look.question, threshold=cut))
        for look, cut in zip(case.looks, thresholds, strict=True)
    )
    return replace(case, looks=tuple(looks), calibrating=True)


def _scores(cases: Sequence[Case], outcomes: Sequence[Outcomes], boundary: Boundary) -> Floats:
    """(cases, studies): a study succeeds if the critical value is below its score.

    Studies with the same data share their mean probability, so that no threshold parts them.
    """
    every = Outcomes.joined(outcomes)
    chances = every.answers[..., PROBABILITY]
    passed = ~np.isnan(chances)
    for at, look in enumerate(cases[0].looks):
        seen = passed[:, at].copy()
        kind = np.unique(every.digests[seen, at], return_inverse=True)[1]
        chances[seen, at] = (np.bincount(kind, chances[seen, at]) / np.bincount(kind))[kind]
        passed[:, at] &= look.question.others_pass(every.answers[:, at])
    scores = np.where(passed, boundary.scores(np.nan_to_num(chances)), -np.inf)
    return scores.max(axis=1).reshape(len(cases), -1)


def _between(lowest: float, scores: Floats) -> float:
    """Halfway to the next score, which leaves counts the most room for a fit's own error."""
    above = scores[(scores > lowest) & np.isfinite(scores)]
    following = above.min() if len(above) else max(special.ndtri(1 - _SUREST), lowest)
    return float(-special.ndtri(special.ndtr(-np.array([lowest, following])).mean()))
