"""What the checks of the model found, in sentences and in a table."""

from __future__ import annotations

import math
from collections.abc import Mapping

from priorwise.present.document import Paragraph, Section, Table
from priorwise.present.words import listing, number, p_value
from priorwise.results.result import Result
from priorwise.studies.checks import failures, findings
from priorwise.studies.checks.finding import LEVEL, NEW, UNDERSTATES, Finding

MOST_NAMED = 3  # quantities whose intervals are too narrow


def misfit_sections(result: Result) -> list[Section]:
    """The section that leads the printout, if any check failed."""
    failed, parts = failures(result), []
    for name, each in failed.items():  # on a line of its own, a call is not broken
        parts += [Paragraph(_diagnosis(result, name, each), warning=True), Paragraph(each.advice)]
    title = f"Failed check{'s' * (len(failed) > 1)}: {listing(list(failed))}"
    return [Section(title, parts)] if parts else []


def misfit_warnings(result: Result) -> list[str]:
    """For each failed check: what it found, what that does to the intervals, and the remedy."""
    failed = failures(result).items()
    return [f"{_diagnosis(result, name, each)} {each.advice}" for name, each in failed]


def check_facts(result: Result) -> list[tuple[str, str]]:
    """A line for the model's section."""
    if not (sound := passed(findings(result))):
        return []
    return [("Checks", f"passed for {listing(sound)}")]


def passed(checked: Mapping[str, Finding]) -> list[str]:
    """The checks that had something to test, and passed."""
    return [name for name, each in checked.items() if each.passed and not math.isnan(each.p_value)]


def checks_section(result: Result) -> Section:
    """Every check that applies."""
    rows = [
        (name, _outcome(each), number(each.statistic), p_value(each.p_value), factor(each.largest))
        for name, each in findings(result).items()
    ]
    legend = (
        "A check fails when a misfit is both beyond chance and large enough to matter. "
        '"Widening" is the most by which that misfit makes an interval too narrow.'
    )
    table = Table(("", "outcome", "statistic", "p-value", "widening"), rows, 2)
    return Section("Checks", [table, Paragraph(legend)])


def factor(widening: float) -> str:
    """As in "1.3" or "12"."""
    return f"{widening:,.{int(widening < 9.95)}f}"


def _outcome(finding: Finding) -> str:
    if not finding.passed:
        return "failed"
    return "not tested" if math.isnan(finding.p_value) else "passed"


def _diagnosis(result: Result, name: str, finding: Finding) -> str:
    narrowness = _narrowness(result, finding) if finding.widening else ""
    return f"The {name} check failed. {finding.misfit} {narrowness}".rstrip()


def _narrowness(result: Result, finding: Finding) -> str:
    """Beliefs' keys are named first, then single slopes, and then the rest."""
    narrow = {name: value for name, value in finding.widening.items() if value >= UNDERSTATES}
    if not narrow:
        return "The intervals are wide enough, but the estimates may be off."
    keys = {site.key for site in result.model.sites if not site.default}
    terms = result.layout.terms.values()
    levels = {result.model.names[at] for term in terms if len(term) > 1 for at in term}
    lesser = {*levels, "Intercept", LEVEL, NEW}
    ranked = sorted(narrow, key=lambda name: (name not in keys, name in lesser, -narrow[name]))
    phrases = [f"{factor(narrow[name])} for {name}" for name in ranked[:MOST_NAMED]]
    if rest := ranked[MOST_NAMED:]:
        phrases.append(f"up to {factor(max(narrow[name] for name in rest))} for others")
    return f"The data's intervals are too narrow, by a factor of {listing(phrases)}."
