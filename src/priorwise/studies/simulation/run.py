"""Split a simulation into tasks, follow each study through its looks, and add the answers up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

import numpy as np
import pandas as pd

from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.results.events import Comparison
from priorwise.results.predictor import distinct
from priorwise.studies.parallel import spread
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.question import BELOW, MEAN, Question
from priorwise.studies.simulation.times import Timing
from priorwise.studies.simulation.truth import Scenario, true_values

COLUMNS = ("success_rate", "mcse", "bias", "bias_mcse", "coverage", "coverage_mcse", "failed")
LOOK_COLUMNS = ("mean_size", "stopped_early")
_STREAM = 20  # studies that share a random stream, and so the fewest in a task
_MOST_STUDIES, _MOST_CELLS = 2500, 1_000_000  # in a task: studies, and studies × rows
# The default number of studies behind a design's answer: if answered together, and if one by one.
MANY_STUDIES, FEW_STUDIES = 10_000, 1000


class Source(Protocol):
    def responses(self, model: Model, studies: int, generator: np.random.Generator) -> Floats:
        """(studies, rows)."""


@dataclass(frozen=True, eq=False)
class Look:
    """One analysis of a study. The last has all its rows."""

    analysis: Analysis
    question: Question
    size: int = 0  # patients so far
    rows: Integers | None = None  # of the design, if not all
    trials: Integers | None = None  # so far, in every row of the design, if it splits them
    share: float = 1.0  # of the events, in a study of times


@dataclass(frozen=True, eq=False)
class Case:
    """One row of the table."""

    scenario: Source
    looks: tuple[Look, ...]
    timing: Timing | None = None  # in a study of times
    calibrating: bool = False  # then no study stops for success, and its data get a digest
    estimand: Comparison | None = None  # as the truth reads it, if each study has its own value

    @property
    def is_quick(self) -> bool:
        return all(look.analysis.is_quick(look.analysis.model()) for look in self.looks)

    @property
    def default_studies(self) -> int:
        return MANY_STUDIES if self.is_quick else FEW_STUDIES


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What became of some studies."""

    answers: Floats  # (studies, looks, width); NaN after a study's last look
    last: Integers  # the look at which each ended
    sizes: Integers  # and its patients then
    digests: Integers  # (studies, looks), equal for equal data; if calibrating
    reason: str | None  # for the first failed fit

    @classmethod
    def joined(cls, parts: Sequence[Outcomes]) -> Outcomes:
        return cls(
            np.concatenate([part.answers for part in parts]),
            np.concatenate([part.last for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.digests for part in parts]),
            next((part.reason for part in parts if part.reason), None),
        )

    @property
    def fits(self) -> int:
        return int(self.last.sum()) + len(self.last)

    @property
    def failed(self) -> int:
        return self.fits - int(np.count_nonzero(~np.isnan(self.answers[..., MEAN])))

    def successes(self, case: Case) -> Booleans:
        passed = (look.question.succeeds(self.answers[:, at]) for at, look in enumerate(case.looks))
        return np.asarray(np.any([*passed], axis=0))


def run(
    cases: Sequence[Case],
    studies: int,
    seed: int,
    jobs: int | None,
    label: str = "Simulating studies",
) -> list[Outcomes]:
    """A study's random numbers depend only on the seed and its number, so all cases share them."""
    plans = [_plan(case, studies) for case in cases]
    tasks = [(case, part, seed) for case, plan in zip(cases, plans, strict=True) for part in plan]
    parts = iter(spread(_run_part, tasks, jobs, label))
    return [Outcomes.joined(list(islice(parts, len(plan)))) for plan in plans]


def _plan(case: Case, studies: int) -> list[range]:
    size = min(_MOST_STUDIES, _MOST_CELLS // case.looks[-1].analysis.count)
    size = _STREAM * max(size // _STREAM if case.is_quick else 1, 1)
    return [range(start, min(start + size, studies)) for start in range(0, studies, size)]


def _run_part(case: Case, part: range, seed: int) -> Outcomes:
    model = case.looks[-1].analysis.own_model()
    generators = (np.random.default_rng([seed, 0, start]) for start in part[::_STREAM])
    drawn = [_at_looks(case, model, generator) for generator in generators]
    responses = [np.concatenate(each)[: len(part)] for each in zip(*drawn, strict=True)]
    stream, question = np.random.SeedSequence([seed, 1, part.start]), case.looks[-1].question
    if case.estimand is None:
        return _follow(case, responses, question.error, stream)
    own = zip(_own_errors(case, model, part, seed), stream.spawn(len(part)), strict=False)
    return Outcomes.joined(
        [_follow(case, [y[[at]] for y in responses], *each) for at, each in enumerate(own)]
    )


def _at_looks(case: Case, model: Model, generator: np.random.Generator) -> list[Floats]:
    """The responses that each look sees. The finished studies are the same with any looks.

    A row's trials are exchangeable, so the successes among its first ones are hypergeometric.
    """
    assert model.rows is not None
    response, trials = case.scenario.responses(model, _STREAM, generator), model.rows.size
    if timing := case.timing:
        signed = timing.censored(response)
        return [*(timing.at_share(signed, look.share) for look in case.looks[:-1]), signed]
    found = []
    for look in reversed(case.looks):
        if look.trials is not None:
            good, bad = response.astype(np.int64), (trials - response).astype(np.int64)
            response = generator.hypergeometric(good, bad, look.trials).astype(float)
            trials = look.trials.astype(float)
        found.append(response if look.rows is None else response[:, look.rows])
    return found[::-1]


def _follow(
    case: Case, responses: Sequence[Floats], error: Comparison, stream: np.random.SeedSequence
) -> Outcomes:
    """A study whose interim fit fails goes on, as a real one would."""
    studies, looks = len(responses[0]), len(case.looks)
    answers = np.full((studies, looks, case.looks[0].question.width), np.nan)
    last, going, reason = np.zeros(studies, np.int64), np.arange(studies), None
    sizes, digests = last.copy(), np.zeros((studies, looks * case.calibrating), np.int64)
    for at, (look, own) in enumerate(
        zip(case.looks, [*stream.spawn(looks - 1), stream], strict=True)
    ):
        question, seen = replace(look.question, error=error), responses[at][going]
        found, why = look.analysis.answer(seen, question, own)
        answers[going, at], last[going], reason = found, at, reason or why
        sizes[going] = case.timing.entered(seen) if case.timing else look.size
        stops = question.is_futile(found)
        if case.calibrating:
            digests[going, at] = _digest(look.analysis, seen)
        else:
            stops |= question.succeeds(found)
        if not len(going := going[~stops]):
            break
    return Outcomes(answers, last, sizes, digests, reason)


def _digest(analysis: Analysis, responses: Floats) -> Integers:
    """A hash of each study's responses, whatever their order among rows that are alike."""
    rows = analysis.prepared.rows
    assert rows is not None
    alike = analysis.prepared.clusters is None and rows.series is None
    kinds = distinct(rows)[1] if alike else np.arange(responses.shape[1])
    cells = pd.util.hash_array(responses.ravel()).reshape(responses.shape)
    return (cells @ (pd.util.hash_array(kinds + 1) | 1)).view(np.int64)


def _own_errors(case: Case, model: Model, part: range, seed: int) -> Iterator[Comparison]:
    """A mean holds the groups' effects, so each study has its own true one."""
    scenario, last = case.scenario, case.looks[-1]
    assert isinstance(scenario, Scenario)
    assert case.estimand is not None
    values = true_values(scenario, last.analysis.model())
    for start in part[::_STREAM]:
        effects = scenario.parameters(model, _STREAM, np.random.default_rng([seed, 0, start]))[1]
        for study in range(_STREAM):
            for group, drawn in zip(model.groups, effects, strict=True):
                values |= zip(group.effect_names, drawn[study], strict=True)
            yield last.question.error.less(case.estimand.margin(values))


def rate_of(successes: Booleans) -> tuple[float, float]:
    """A share of studies, and its Monte Carlo error."""
    rate = float(np.mean(successes))
    return rate, float(np.sqrt(rate * (1 - rate) / len(successes)))


def figures(case: Case, outcomes: Outcomes) -> tuple[float, ...]:
    """`COLUMNS` and `LOOK_COLUMNS`. Bias and coverage are those of each study's last look.

    A failed fit is no success and covers nothing. It has no estimate, so it has no bias.
    """
    answers = outcomes.answers[np.arange(len(outcomes.last)), outcomes.last]
    errors, prob = answers[~np.isnan(answers[:, MEAN]), MEAN], case.looks[-1].question.prob
    assert prob is not None
    return (
        *rate_of(outcomes.successes(case)),
        errors.mean() if len(errors) else np.nan,
        errors.std(ddof=1) / np.sqrt(len(errors)) if len(errors) > 1 else np.nan,
        *rate_of(np.abs(answers[:, BELOW] - 0.5) <= prob / 2),
        outcomes.failed,
        float(outcomes.sizes.mean()),
        float(np.mean(outcomes.last < len(case.looks) - 1)),
    )
