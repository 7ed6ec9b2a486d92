"""A report's opening: what was found, in words, and how far it rests on the beliefs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd

from priorwise.present.approximation import approximation_sentence
from priorwise.present.beliefs import by_urgency, conflict_warning, knock_on_caveat, title
from priorwise.present.checks import misfit_warnings
from priorwise.present.conclusion import conclusion_section
from priorwise.present.convergence import convergence_warning
from priorwise.present.document import Facts, Paragraph, Table
from priorwise.present.overview import readable_coefficients, without_intercepts
from priorwise.present.ratios import ratio_phrase
from priorwise.present.words import beside, count, listing
from priorwise.results.events import Comparison
from priorwise.results.quantities import describe_quantity, reader_of
from priorwise.results.ratios import Ratios
from priorwise.results.result import Result
from priorwise.results.summary import estimates
from priorwise.studies.checks import findings
from priorwise.studies.conflicts import Conflict

MOST_ESTIMATES = 5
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


def opening(
    result: Result, found: Sequence[Conflict], conclusion: pd.DataFrame | None
) -> list[Paragraph | Facts | Table]:
    """Warnings of misfit and unsound draws, then the event, the estimates and the beliefs."""
    parts: list[Paragraph | Facts | Table] = []
    parts += (Paragraph(warning, warning=True) for warning in misfit_warnings(result))
    asked: dict[str, Comparison | None] = {}
    if warning := convergence_warning(result.posterior.convergence):
        parts.append(Paragraph(warning, warning=True))
    if conclusion is not None:
        asked = _asked(result, conclusion.attrs["event"])
        data = count(result.prepared.count, "row") if result.design.has_formula else "estimates"
        given = f"Given these {data} and the priors below"
        parts += conclusion_section(conclusion, given).parts
    sentences = _estimates(result, found, asked), _beliefs(found), knock_on_caveat(found)
    parts += map(Paragraph, filter(None, [*sentences, approximation_sentence(result)]))
    if warning := conflict_warning(found, findings(result)):
        parts.append(Paragraph(warning, warning=True))
    return parts


def _asked(result: Result, event: str) -> dict[str, Comparison | None]:
    """What an event speaks of: parameters, and quantities made of at(...) or mean(...)."""
    reader, asked = reader_of(result), dict[str, Comparison | None]()
    for part in reader.event(event).comparisons():
        asked.update([reader.subject(event, part)] if part.written else dict.fromkeys(part.weights))
    return asked


def _estimates(
    result: Result, found: Sequence[Conflict], asked: Mapping[str, Comparison | None]
) -> str:
    believed = [
        each.key for each in found if each.key in result.draws.columns and each.study is None
    ]
    curves = {f"{smooth.name}[linear]" for smooth in result.layout.smooths}
    plain = [name for name in readable_coefficients(result) if name not in curves]
    every = list(dict.fromkeys([*asked, *believed] or without_intercepts(result, plain)))
    names = every[:MOST_ESTIMATES]
    rows = [
        describe_quantity(result, quantity)[0]
        if (quantity := asked.get(name))
        else estimates(result, [name])[0]
        for name in names
    ]
    ratios = Ratios(result).of_coefficients(names)
    phrases = [
        f"{name} is {beside(median, sd)} ({beside(low, sd)} to {beside(high, sd)})"
        + (
            f", so its {ratios[name]} is {ratio_phrase([median, low, high])}"
            if name in ratios
            else ""
        )
        for name, (_, sd, median, low, high) in zip(names, rows, strict=True)
    ]
    scale = "" if result.model.family.identity_link else ", on the scale of the link"
    if scale and any(own and own.means for own in asked.values()):
        scale += " (but a mean is on that of the response)"
    for number, own in enumerate(result.model.family.further, 1):
        if any(name.startswith(f"{own}~") for name in names):
            scale += (
                f", and on the {result.model.family.role(number).link} scale for {own}'s formula"
            )
    rest = " The others are under Estimates." * (len(every) > len(names))
    return f"As medians with 95% intervals{scale}: {'; '.join(phrases)}.{rest}" * bool(names)


def _beliefs(found: Sequence[Conflict]) -> str:
    titles: dict[str, list[str]] = {}
    for each in by_urgency(found):
        titles.setdefault(each.verdict, []).append(title(each))
    sentences = [
        f"{_OUTCOMES[verdict]} the belief{'s' * (len(names) > 1)} on {listing(names)}."
        for verdict, names in titles.items()
    ]
    if split := [*dict.fromkeys(each.key for each in found if each.modes)]:
        sentences.append(f"The posterior of {listing(split)} has two modes: see Beliefs.")
    return " ".join(sentences)
