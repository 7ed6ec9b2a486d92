"""A fit as a page that a reviewer could sign."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from priorwise.data.files.atomic import atomic_write
from priorwise.errors import PriorwiseError, require
from priorwise.model.describe import brief
from priorwise.present.beliefs import MOST_ROWS, beliefs_section, by_urgency, title
from priorwise.present.checks import checks_section
from priorwise.present.conclusion import chance
from priorwise.present.document import Paragraph, Table
from priorwise.present.figures import draw
from priorwise.present.opening import opening
from priorwise.present.overview import (
    estimates_section,
    model_section,
    most_wanted,
    priors_section,
    readable_coefficients,
)
from priorwise.present.page import Chapter, Code, Image, Part, as_page
from priorwise.present.provenance import provenance
from priorwise.present.words import beside, number
from priorwise.results.extents import extents, varying
from priorwise.results.pointwise import can_refit, fitted_rows
from priorwise.results.probability import event_of
from priorwise.results.result import Result
from priorwise.results.summary import diagnostics
from priorwise.studies.checks import findings
from priorwise.studies.conflicts import Conflict
from priorwise.studies.sensitivity import sensitivity

MOST_DRAWN = 6  # keys with a figure of their own
MOST_VARIED = 3  # beliefs whose sensitivity is traced
CENTRES = 11  # tried for each of them
# Draws × the numbers that each draw reads. Past the first, sensitivity is frugal; past the second,
# it is for one belief.
DEAR, VERY_DEAR = 1e8, 4e9
_DPI = 150


def write_report(
    result: Result,
    found: Sequence[Conflict],
    path: str | os.PathLike[str],
    conclusion: pd.DataFrame | None,
    heading: str | None,
) -> None:
    """Write the page. Its cost is bounded, however many beliefs and coefficients there are."""
    require("matplotlib", "plot", "A report")
    event = None if conclusion is None else conclusion.attrs["event"]
    with atomic_write(path) as scratch:
        first, model = opening(result, found, conclusion), model_section(result)
        chapters: list[Chapter] = [("Conclusion", first), (model.title, model.parts)]
        chapters += [("Priors", priors_section(result).parts), ("Estimates", _estimates(result))]
        if found:
            section = beliefs_section(found, findings(result))
            chapters.append((section.title, [*section.parts, *_beliefs(result, found)]))
            chapters.append(("Sensitivity", _sensitivity(result, found, event)))
        chapters += [("Checks", _checks(result)), ("To repeat this analysis", _repeat(result))]
        heading = heading or f"Bayesian regression of {result.design.response}"
        scratch.write_text(as_page(str(heading), chapters), encoding="utf-8")


def _image(description: str, subject: str, kind: str, *values: Any) -> Image:
    figure: Any = draw(subject, kind, values, {})
    return Image(figure._repr_png_(_DPI), description)


def _estimates(result: Result) -> Iterator[Part]:
    yield from estimates_section(result).parts
    yield _image("The coefficients and their intervals.", "fit", "coefficients", result)
    if varying(result, extents(result)):
        try:
            yield _image("The mean response against each variable.", "fit", "effects", result)
        except PriorwiseError as error:  # a transform may be undefined between the data's values
            yield Paragraph(f"The effects cannot be drawn at typical values: {error}")


def _beliefs(result: Result, found: Sequence[Conflict]) -> Iterator[Part]:
    urgent = by_urgency(found)
    rows = [
        (
            each.key,
            each.belief.label or each.study or "not stated",
            each.prior if each.pooled else brief(each.belief.replace(label=None)),
        )
        for each in (found if len(found) <= MOST_ROWS else urgent[:MOST_ROWS])
    ]
    yield Table(("belief on", "source", "prior"), rows, 3)
    keys = list(dict.fromkeys(each.key for each in urgent))
    if len(keys) > MOST_DRAWN:
        yield Paragraph(f"The figures show the {MOST_DRAWN} most troubled of {len(keys):,} keys.")
    for key in keys[:MOST_DRAWN]:
        description = f"The belief on {key}, the data alone and the posterior."
        yield _image(description, "fit", "beliefs", result, found, key)


def _sensitivity(result: Result, found: Sequence[Conflict], event: str | None) -> Iterator[Part]:
    if not can_refit(result):
        yield Paragraph("This fit was saved without its rows, so other beliefs cannot be tried.")
        return
    named = () if event is None else event_of(result, event).names
    varied = sorted(by_urgency(found), key=lambda each: each.key not in named)
    words = "Each belief is moved, narrowed and widened in turn, while the others stay as given."
    work = _work(result)
    frugal, most = work > DEAR, 1 if work > VERY_DEAR else MOST_VARIED
    if len(found) > most:
        words += f" This covers {most} of {len(found):,}; sensitivity() gives any other."
    if frugal:
        words += (
            " The fit is large, so only two other centres are tried, with fewer draws. Others may "
            "move the estimate further; sensitivity() traces the whole curve."
        )
    yield Paragraph(words)
    for conflict in varied[:most]:
        key = conflict.key
        source = [each is conflict for each in found if each.key == key].index(True)
        scales = conflict.belief.scale * np.array([1 / 3, 1, 3])
        try:
            moved, scaled = (
                sensitivity(result, key, vary, values, event, source, None, 0.95, 1, frugal)
                for vary, values in (("loc", _centres(conflict, frugal)), ("scale", scales))
            )
        except PriorwiseError as error:
            yield Paragraph(f"{title(conflict)} cannot be varied: {error}")
            continue
        yield Paragraph(_movement(conflict, moved, event))
        yield _image(f"The posterior as {title(conflict)} moves.", "table", "sensitivity", moved)
        yield _widths(conflict, scaled, event)


def _work(result: Result) -> int:
    """A measure of the fit's cost that, unlike a clock, gives the same page every time."""
    model, (chains, draws, columns) = result.model, result.posterior.coefficients.shape
    if (law := model.approximation) is not None and not law.power:
        return int(chains * draws * columns**2)
    reduced = model.triangle is not None and not (model.groups or model.errors)
    rows = min(result.prepared.count, columns) if reduced else len(fitted_rows(result).matrix)
    return int(
        chains * draws * rows * (columns + 10 * len(model.groups))
    )  # a term takes many passes


def _centres(conflict: Conflict, frugal: bool) -> list[float]:
    """The belief's own centre, and others on both sides of what the data say."""
    loc, centre, gap = conflict.belief.loc, conflict.without_mean, conflict.without_sd
    if not (math.isfinite(centre) and math.isfinite(gap)):
        centre, gap = loc, 0.0
    # A robust belief pulls hardest at about two sds of the gap, just before it is set aside.
    steps = np.array([-2, 2]) if frugal else np.linspace(-5, 5, CENTRES)
    return sorted({loc, *(centre + math.hypot(gap, conflict.scale) * steps).tolist()})


def _movement(conflict: Conflict, table: pd.DataFrame, event: str | None) -> str:
    def span(column: str) -> str:
        ends = table[column].min(), table[column].max()
        low, high = (chance(e) if column == "probability" else beside(e, conflict.sd) for e in ends)
        return f"stays {low}" if low == high else f"ranges from {low} to {high}"

    outcome = "" if event is None else f", and P({event}) {span('probability')}"
    return (
        f"{title(conflict)}: as the belief's centre {span('value')}, the median of "
        f"{conflict.key} {span('median')}{outcome}."
    )


def _widths(conflict: Conflict, table: pd.DataFrame, event: str | None) -> Table:
    columns = ["median", "2.5%", "97.5%"]
    labels = ("a third as wide", "as given", "three times as wide")
    rows = [
        (
            label + " (not converged)" * (not row["converged"]),
            *(beside(row[name], conflict.sd) for name in columns),
            *([] if event is None else [chance(row["probability"])]),
        )
        for label, row in zip(labels, table.to_dict("records"), strict=True)
    ]
    return Table(("if the belief were", *columns, *["probability"] * (event is not None)), rows)


def _checks(result: Result) -> Iterator[Part]:
    if findings(result):
        yield from checks_section(result).parts
    if result.model.rows is not None or result.prepared.head is not None:
        yield _image("The residuals against what may explain them.", "fit", "residuals", result)
    if not result.design.has_formula:
        yield Paragraph("Only estimates were given, so the model behind them cannot be checked.")
    elif result.model.rows is None:
        yield Paragraph("The rows were not kept, so there is no predictive check.")
    elif result.model.rows.censored:
        yield _image("The fitted curves over those of the rows alone.", "fit", "survival", result)
    else:
        yield _image("The responses beside replicates of them.", "fit", "predictive", result)
    if result.posterior.convergence is None:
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
    yield _image("Each chain's draws in order.", "fit", "traces", result)


def _repeat(result: Result) -> Iterator[Part]:
    facts = provenance(result)
    yield Code(f"from priorwise import *\n\n{facts['call']}")
    yield Paragraph(f"The fit was made with {facts['versions']}.")
    yield Paragraph(f"The SHA-256 digest of the data, as numbers in the model: {facts['digest']}")
