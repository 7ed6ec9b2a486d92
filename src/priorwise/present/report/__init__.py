"""A fit as a page that a reviewer could sign."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import pandas as pd

from priorwise.data.files.atomic import atomic_write
from priorwise.errors import PriorwiseError, require
from priorwise.families.partial import PartialCox
from priorwise.present.beliefs import MOST_ROWS, beliefs_section, by_urgency
from priorwise.present.checks import checks_section
from priorwise.present.contributions import contributions_section
from priorwise.present.document import Facts, Paragraph, Table
from priorwise.present.overview import (
    estimates_section,
    model_section,
    most_wanted,
    readable_coefficients,
)
from priorwise.present.page import Chapter, Code, Part, as_page
from priorwise.present.provenance import provenance
from priorwise.present.report import images
from priorwise.present.report.counts import PATIENTS, Data, unit_of
from priorwise.present.report.design import design_parts
from priorwise.present.report.effect import Measure, measures
from priorwise.present.report.opening import opening
from priorwise.present.report.priors import Priors
from priorwise.present.report.sensitivity import Sensitivity
from priorwise.present.words import number
from priorwise.results.arms import arms_of
from priorwise.results.contributions import contributions
from priorwise.results.extents import extents, varying
from priorwise.results.pointwise import can_refit
from priorwise.results.result import Result
from priorwise.results.summary import diagnostics
from priorwise.studies.checks import findings
from priorwise.studies.conflicts import Conflict, on_coefficients
from priorwise.studies.robustness import Effort, effort_for

MOST_DRAWN = 6  # keys with a figure of their own
MOST_TRACED = 2  # parameters whose draws are shown, if all have converged
FEWEST_ROWS = 5  # whose residuals are worth a figure


def write_report(
    result: Result,
    found: Sequence[Conflict],
    path: str | os.PathLike[str],
    conclusion: pd.DataFrame | None,
    heading: str | None,
    design: Sequence[pd.DataFrame],
    unit: str | None,
) -> None:
    """Write the page. Its cost is bounded, however many beliefs and coefficients there are."""
    require("matplotlib", "plot", "A report")
    asked = {} if conclusion is None else conclusion.attrs
    event, threshold = asked.get("event"), asked.get("threshold")
    with atomic_write(path) as scratch:
        arms = arms_of(result, event)
        data = Data(result, arms, unit_of(result, arms, unit, bool(design)))
        effects = measures(result, sites := on_coefficients(found), arms, event)
        sensitivity = Sensitivity(result, sites, next(iter(effects), None), event, threshold)
        priors = Priors(data, sites, sensitivity)
        chapters: list[Chapter] = [
            ("Conclusion", opening(data, found, effects, conclusion, priors.summary())),
            ("Data", data.parts()),
            _model(result),
            ("Priors", priors.parts()),
        ]
        if found:
            chapters.append(_beliefs(result, found))
        if sites:
            chapters.append(("Sensitivity", sensitivity.parts()))
        if design:
            size = data.totals[0].get("observations") if result.design.has_formula else None
            parts = design_parts(design, event, threshold, size)
            chapters.append(("Design: simulated error rates", parts))
        chapters += [("Estimates", _estimates(data)), *_curves(result, found)]
        chapters += _contributions(data)
        chapters.append(("Checks", _checks(result, effects)))
        chapters.append(("To repeat this analysis", _repeat(result)))
        heading = heading or f"Bayesian regression of {result.design.response}"
        scratch.write_text(as_page(str(heading), chapters), encoding="utf-8")


def _model(result: Result) -> Chapter:
    """Less what is counted under Data."""
    section = model_section(result)
    return section.title, [
        Facts([row for row in part.rows if row[0] not in ("Rows", "History")])
        if isinstance(part, Facts)
        else part
        for part in section.parts
    ]


def _estimates(data: Data) -> Iterator[Part]:
    result = data.result
    yield from estimates_section(result).parts
    if data.arms and len(result.design.variables) == 1 and len(data.arms.levels) == 2:
        return  # the opening has all that a figure could show
    if len(result.model.names) > 1:
        yield images.image("The coefficients and their intervals.", "fit", "coefficients", result)
    if isinstance(result.model.family, PartialCox):  # which has no mean response
        return
    if varying(result, extents(result)) and not (data.arms and data.unit == PATIENTS):
        try:
            yield images.image("The mean response against each variable.", "fit", "effects", result)
        except PriorwiseError as error:  # a transform may be undefined between the data's values
            yield Paragraph(f"The effects cannot be drawn at typical values: {error}")


def _curves(result: Result, found: Sequence[Conflict]) -> list[Chapter]:
    if not result.design.curves:
        return []
    words = "What each curve's column adds to the response, with any lift tests and carry-over."
    try:
        return [("Response curves", [images.image(words, "fit", "curves", result, found)])]
    except PriorwiseError:  # no one curve moves the mean, which the effects then show
        return []


def _contributions(data: Data) -> list[Chapter]:
    """For a fit with curves, unless it is a trial's, or its response has no total."""
    if not data.result.design.curves or data.unit == PATIENTS:
        return []
    try:
        section = contributions_section(contributions(data.result))
    except PriorwiseError:
        return []
    return [(section.title, section.parts)]


def _beliefs(result: Result, found: Sequence[Conflict]) -> Chapter:
    section = beliefs_section(found, findings(result))
    parts: list[Part] = [*section.parts]
    found = on_coefficients(found)
    keys = list(dict.fromkeys(each.key for each in by_urgency(found) if not each.pooled))
    if len(keys) > MOST_DRAWN:
        parts.append(
            Paragraph(f"The figures show the {MOST_DRAWN} most troubled of {len(keys):,} keys.")
        )
    refit = can_refit(result) and effort_for(result) < Effort.FRUGAL
    for key in keys[:MOST_DRAWN]:
        description = f"The belief on {key}, the data alone and the posterior."
        parts.append(images.belief(description, result, found, [key], refit))
    return section.title, parts


def _checks(result: Result, effects: Sequence[Measure]) -> Iterator[Part]:
    if findings(result):
        yield from checks_section(result).parts
    yield from _fit_to_rows(result)
    if (check := result.posterior.convergence) is None:
        yield Paragraph("The draws are independent, so there is no convergence to check.")
        return
    names = most_wanted(result, readable_coefficients(result)) + result.draws.parameters[:MOST_ROWS]
    found = diagnostics(result, names)
    columns = (found[name] for name in ("r_hat", "ess_bulk", "ess_tail", "mcse_mean"))
    rows = [
        (name, f"{r_hat:.3f}", f"{bulk:,.0f}", f"{tail:,.0f}", number(error, 2))
        for name, r_hat, bulk, tail, error in zip(names, *columns, strict=True)
    ]
    yield Paragraph(
        "Sound draws have an R-hat near 1, and several hundred effective draws or more."
    )
    yield Table(("", "R-hat", "effective draws", "in the tails", "error of the mean"), rows)
    used = [name for each in effects for name in each.quantity.weights if name in result.draws]
    traced = [*dict.fromkeys(used or names)][:MOST_TRACED] if check.converged else None
    yield images.image("Each chain's draws in order.", "fit", "traces", result, traced)


def _fit_to_rows(result: Result) -> Iterator[Part]:
    rows = result.model.rows
    if not result.design.has_formula:
        yield Paragraph("Only estimates were given, so the model behind them cannot be checked.")
        return
    if isinstance(result.model.family, PartialCox):
        yield Paragraph("The partial likelihood has no baseline hazard, and so no residuals.")
        return
    if result.prepared.count < FEWEST_ROWS:
        yield Paragraph("The table is too short for its residuals to show a misfit.")
        return
    if rows is not None or result.prepared.head is not None:
        words = "The residuals against what may explain them."
        yield images.image(words, "fit", "residuals", result)
    if rows is None:
        yield Paragraph("The rows were not kept, so there is no predictive check.")
    elif rows.censored:
        words = "The fitted curves over those of the rows alone."
        yield images.image(words, "fit", "survival", result)
    else:
        yield images.image("The responses beside replicates of them.", "fit", "predictive", result)


def _repeat(result: Result) -> Iterator[Part]:
    facts = provenance(result)
    yield Code(f"from priorwise import *\n\n{facts['call']}")
    yield Paragraph(f"The fit was made with {facts['versions']}.")
    yield Paragraph(f"The SHA-256 digest of the data, as numbers in the model: {facts['digest']}")
