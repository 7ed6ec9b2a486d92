"""Split a simulation into tasks, and add their answers up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from priorwise.model.model import Model
from priorwise.numerics.arrays import Floats
from priorwise.studies.parallel import spread
from priorwise.studies.simulation.analysis import Analysis
from priorwise.studies.simulation.question import BELOW, MEAN, PROBABILITY, Question
from priorwise.studies.simulation.truth import Scenario

COLUMNS = ("success_rate", "mcse", "bias", "bias_mcse", "coverage", "coverage_mcse", "failed")
_STREAM = 20  # studies that share a random stream, and so the fewest in a task
_MOST_STUDIES, _MOST_CELLS = 2500, 1_000_000  # in a task: studies, and studies × rows


@dataclass(frozen=True, eq=False)
class Case:
    """One row of the table."""

    scenario: Scenario
    analysis: Analysis
    question: Question


def run(
    cases: Sequence[Case], studies: int, seed: int, jobs: int
) -> tuple[list[tuple[float, ...]], str | None]:
    """Each case's figures, and the reason for the first failed fit.

    A study's random numbers depend only on the seed and its number, so all cases share them.
    """
    plans = [_plan(case, studies) for case in cases]
    tasks = [(case, part, seed) for case, plan in zip(cases, plans, strict=True) for part in plan]
    results = spread(_run_part, tasks, jobs, "Simulating studies")
    parts = (answers for answers, _ in results)
    rows = [
        _figures(np.concatenate(list(islice(parts, len(plan)))), case.question)
        for case, plan in zip(cases, plans, strict=True)
    ]
    return rows, next((reason for _, reason in results if reason), None)


def _plan(case: Case, studies: int) -> list[range]:
    size = min(_MOST_STUDIES, _MOST_CELLS // case.analysis.prepared.count)
    size = _STREAM * max(size // _STREAM if case.analysis.is_quick(case.analysis.model()) else 1, 1)
    return [range(start, min(start + size, studies)) for start in range(0, studies, size)]


def _run_part(case: Case, part: range, seed: int) -> tuple[Floats, str | None]:
    model = case.analysis.model()
    generators = (np.random.default_rng([seed, 0, start]) for start in part[::_STREAM])
    responses = np.concatenate([case.scenario.responses(model, _STREAM, g) for g in generators])
    stream = np.random.SeedSequence([seed, 1, part.start])
    if not (case.question.error.means and model.groups):
        return case.analysis.answer(responses[: len(part)], case.question, stream)
    studies = zip(
        responses, _own_questions(case, model, part, seed), stream.spawn(len(part)), strict=False
    )
    found = [case.analysis.answer(y[None], question, own) for y, question, own in studies]
    return np.concatenate([row for row, _ in found]), next((why for _, why in found if why), None)


def _own_questions(case: Case, model: Model, part: range, seed: int) -> Iterator[Question]:
    """A mean holds the groups' effects, so each study has its own true one."""
    values = {name: np.array(value) for name, value in case.scenario.values.items()}
    for start in part[::_STREAM]:
        effects = case.scenario.parameters(model, _STREAM, np.random.default_rng([seed, 0, start]))[
            1
        ]
        for study in range(_STREAM):
            for group, drawn in zip(model.groups, effects, strict=True):
                values |= zip(group.effect_names, drawn[study], strict=True)
            yield replace(case.question, error=case.question.error.less(values))


def _figures(answers: Floats, question: Question) -> tuple[float, ...]:
    """A failed fit is no success and covers nothing. It has no estimate, so it has no bias."""
    studies, errors = len(answers), answers[~np.isnan(answers[:, MEAN]), MEAN]
    success = float(np.mean(answers[:, PROBABILITY] > question.threshold))
    coverage = float(np.mean(np.abs(answers[:, BELOW] - 0.5) <= question.prob / 2))
    return (
        success,
        np.sqrt(success * (1 - success) / studies),
        errors.mean() if len(errors) else np.nan,
        errors.std(ddof=1) / np.sqrt(len(errors)) if len(errors) > 1 else np.nan,
        coverage,
        np.sqrt(coverage * (1 - coverage) / studies),
        studies - len(errors),
    )
