"""A report's opening: what was found, in words, and how far it rests on the beliefs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from priorwise.data.history import title_of
from priorwise.present.approximation import approximation_sentence
from priorwise.present.beliefs import (
    MOST_SENTENCES,
    by_urgency,
    conflict_warning,
    knock_on_caveat,
    title,
)
from priorwise.present.checks import misfit_warnings
from priorwise.present.conclusion import conclusion_section
from priorwise.present.convergence import convergence_warning
from priorwise.present.document import Paragraph, Table
from priorwise.present.page import Lead, Part
from priorwise.present.report.counts import PATIENTS, Data
from priorwise.present.report.effect import PLAIN, POINTS, Measure
from priorwise.present.words import listing
from priorwise.results.events import Event
from priorwise.results.quantities import describe_quantity
from priorwise.results.result import Result
from priorwise.studies.checks import findings
from priorwise.studies.conclusion import (
    ABOVE,
    BELOW,
    NEEDS_HISTORY,
    borrows,
    needs_defaults,
    only_history_tells,
    without_borrowing,
)
from priorwise.studies.conflicts import Conflict

_OUTCOMES = {
    "overrides data": "Against the data, the estimate follows",
    "undecided": "The data neither confirm nor overrule",
    "unclear": "Until the model is mended, the data cannot judge",
    "strained": "The data lean against, and the fit still uses,",
    "set aside": "The fit set aside",
    "unused": "The fit made little use of",
    "untestable": "The data cannot test",
    "agrees": "The data do not contradict",
}


@dataclass(frozen=True)
class _Estimate:
    """A measure in words. `alone` is without borrowing, or else `reason` says why it is not."""

    measure: Measure
    own: str
    alone: str = ""
    reason: str = ""


def opening(
    data: Data,
    found: Sequence[Conflict],
    effects: Sequence[Measure],
    conclusion: pd.DataFrame | None,
    borrowed: Sequence[str],
) -> Iterator[Part]:
    """Any warnings, the effect, the event, and then what was `borrowed` and what became of it."""
    result = data.result
    unsound = convergence_warning(result.posterior.convergence)
    for warning in filter(None, [*misfit_warnings(result), unsound]):
        yield Paragraph(warning, warning=True)
    alone = without_borrowing(result) if effects and borrows(result.model) else ""
    estimates = [_estimate(result, alone, each) for each in effects]
    trial = data.unit == PATIENTS or bool(result.model.history)
    subject = "borrowing" if trial else "the beliefs"
    if estimates:
        yield Lead(_lead(estimates[0], subject))
    if conclusion is not None:
        history = " and history" * bool(result.model.history)
        given = f"Given {data.phrase()}, and the priors{history} below"
        yield from conclusion_section(conclusion, given, "Without borrowing" * trial).parts
        if {ABOVE, BELOW} <= set(conclusion.get("decision", ())):
            verb = "rests on" if conclusion["decision"].iloc[0] == ABOVE else "is reversed by"
            yield Lead(f"So the conclusion {verb} {subject}.")
    if len(estimates) > 1:
        yield _table(estimates, subject)
    if estimates:
        yield Paragraph(_legend(result, estimates, subject))
    if not isinstance(alone, str) and convergence_warning(alone.posterior.convergence):
        words = f"The draws without {subject} did not converge, so do not rely on those estimates."
        yield Paragraph(words, warning=True)
    if any(each.alone for each in estimates) and needs_defaults(result):
        yield Paragraph(
            f"Without {subject} the data leave a coefficient unlimited, as an arm with no events "
            "does, so those estimates depend on the default prior's width. A ratio depends on it "
            "most."
        )
    caveats = knock_on_caveat(found), approximation_sentence(result)
    yield from map(Paragraph, filter(None, [_beliefs(found), *borrowed, *caveats]))
    if conflict := conflict_warning(found, findings(result)):
        yield Paragraph(conflict, warning=True)


def _estimate(result: Result, alone: Result | str, measure: Measure) -> _Estimate:
    own = measure.phrase(describe_quantity(result, measure.quantity)[0])
    if only_history_tells(result, Event((measure.quantity,), True)):
        return _Estimate(measure, own, reason=NEEDS_HISTORY)
    if isinstance(alone, str):
        return _Estimate(measure, own, reason=alone)
    return _Estimate(measure, own, measure.phrase(describe_quantity(alone, measure.quantity)[0]))


def _lead(estimate: _Estimate, subject: str) -> str:
    measure, own = estimate.measure, estimate.own.replace("(", "(95% interval ")
    name = measure.title + "," * bool(measure.between)
    text = f"The {'estimate of ' * (measure.shown == PLAIN and not measure.between)}{name} is {own}"
    if estimate.alone:
        return f"{text} with {subject}, and {estimate.alone} without."
    if estimate.reason:
        return f"{text} with {subject}. Without, it cannot be given: {estimate.reason}."
    return f"{text}."


def _table(estimates: Sequence[_Estimate], subject: str) -> Table:
    if not any(each.alone for each in estimates):
        return Table(("", "median (95% interval)"), [(e.measure.title, e.own) for e in estimates])
    rows = [(each.measure.title, each.own, each.alone or "not estimable") for each in estimates]
    return Table(("", f"with {subject}", f"without {subject}"), rows)


def _legend(result: Result, estimates: Sequence[_Estimate], subject: str) -> str:
    family, shown = result.model.family, [each.measure for each in estimates]
    text = "Estimates are given as posterior medians, with central 95% credible intervals."
    if any(each.shown == POINTS for each in shown):
        text += " Points are percentage points."
        if len(result.design.variables) > 1:
            text += " Each risk is averaged over everyone in the data, as if all were in that arm."
    plain = [each for each in shown if each.shown == PLAIN and not each.quantity.means]
    if not family.identity_link and any(
        e.quantity.weights.keys() & result.model.names for e in plain
    ):
        text += " A coefficient that is no ratio is on the scale of the link."
    for number, own in enumerate(family.further, 1):
        if any(each.name.startswith(f"{own}~") for each in plain):
            text += f" Those of {own}'s formula are on the {family.role(number).link} scale."
    if any(each.alone for each in estimates):
        dropped = "every earlier study and " * bool(result.model.history)
        text += f' "Without {subject}" leaves out {dropped}every stated belief about a coefficient'
        text += ", and has the default priors there."
    return text


def _beliefs(found: Sequence[Conflict]) -> str:
    titles: dict[str, list[str]] = {}
    studies = [each for each in by_urgency(found) if each.study is not None]
    for each in by_urgency(found):
        if each.study is None:
            titles.setdefault(each.verdict, []).append(title(each))
    sentences = [
        f"{_OUTCOMES[verdict]} the belief{'s' * (len(names) > 1)} on {listing(names)}."
        for verdict, names in titles.items()
    ]
    sentences += (
        f"{_OUTCOMES[each.verdict]} {title_of(each.study)} ({each.key})."
        for each in studies[:MOST_SENTENCES]
    )
    if split := [*dict.fromkeys(each.key for each in found if each.modes)]:
        sentences.append(f"The posterior of {listing(split)} has two modes: see Beliefs.")
    return " ".join(sentences)
