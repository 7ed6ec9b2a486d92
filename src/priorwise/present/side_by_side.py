"""Several fits in one table, as text, Markdown, LaTeX or HTML. Every cell is escaped."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from priorwise.errors import harmless
from priorwise.present.document import Paragraph, Section, Table
from priorwise.present.notebook import as_html
from priorwise.present.terminal import aligned
from priorwise.present.words import number, rounded
from priorwise.results.intervals import percent, tails

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, these two would be read as part of the last one's \\
    "*": "{*}",
}
_MARKDOWN = {character: f"\\{character}" for character in "\\`*_[]|~$"} | {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
}


@dataclass(frozen=True, eq=False)
class Column:
    """What is shown of one fit."""

    summary: pd.DataFrame
    last: Sequence[str]  # its parameters that are no coefficients
    facts: Mapping[str, str]


def side_by_side(columns: Mapping[str, Column], form: str, prob: float) -> str:
    """A line for each parameter's mean, one for its interval, and then the facts."""
    last = {name for column in columns.values() for name in column.last}
    names = dict.fromkeys(name for column in columns.values() for name in column.summary.index)
    estimates = []
    for name in sorted(names, key=last.__contains__):
        cells = (_cells(column.summary, name, prob) for column in columns.values())
        lines = zip([name, "", "(inclusion)"], *cells, strict=True)
        estimates += [line for line in lines if any(line[1:])]
    labels = dict.fromkeys(label for column in columns.values() for label in column.facts)
    facts = [(label, *(c.facts.get(label, "") for c in columns.values())) for label in labels]
    note = f"Posterior means, with central {percent(prob)} intervals."
    return FORMATS[form](Table(["", *columns], [*estimates, *facts]), len(estimates), note)


def _cells(summary: pd.DataFrame, name: str, prob: float) -> tuple[str, str, str]:
    if name not in summary.index:
        return "", "", ""
    row = summary.loc[name]
    low, high = (row[percent(end)] for end in tails(prob))
    spread = (high - low) / 4 or row["sd"]
    mean, *ends = (
        rounded(each, spread) if spread else number(each) for each in (row["mean"], low, high)
    )
    return mean, "({}, {})".format(*ends), f"{row['inclusion']:.2f}" if "inclusion" in row else ""


def _text(table: Table, split: int, note: str) -> str:
    header, *lines = aligned(table)
    rule = "-" * max(map(len, [header, *lines]))
    return "\n".join([header, rule, *lines[:split], rule, *lines[split:], rule, note])


def _markdown(table: Table, split: int, note: str) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (harmless(cell).translate(str.maketrans(_MARKDOWN)) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    rule = "|:--" + "|--:" * (len(table.header) - 1) + "|"
    return "\n".join([line(table.header), rule, *map(line, table.rows), "", note])


def _latex(table: Table, split: int, note: str) -> str:
    def escape(text: str) -> str:
        text = harmless(text).translate(str.maketrans(_LATEX))
        return re.sub(r"(?<![\w)])-(?=\d)", "$-$", text)

    header, *lines = (" & ".join(map(escape, row)) + r" \\" for row in (table.header, *table.rows))
    width, rule = len(table.header), r"\hline"
    body = [rule, header, rule, *lines[:split], rule, *lines[split:], rule]
    foot = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escape(note)}}}"
    return "\n".join([rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", *body, foot, r"\end{tabular}"])


def _html(table: Table, split: int, note: str) -> str:
    return as_html([Section("", [table, Paragraph(note)])]).replace("<h4></h4>", "", 1)


FORMATS: dict[str, Callable[[Table, int, str], str]] = {
    "text": _text,
    "markdown": _markdown,
    "latex": _latex,
    "html": _html,
}
