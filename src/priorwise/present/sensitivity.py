"""A sensitivity table, to be read."""

from __future__ import annotations

import pandas as pd

from priorwise.present.document import Paragraph, Section, Table
from priorwise.present.words import beside, number


def sensitivity_section(table: pd.DataFrame, remarks: list[str]) -> Section:
    """One quantity's rows, with the fit's own setting marked."""
    setting, event = table.attrs["setting"], table.attrs["event"]
    ends = [label for label in table.columns if label.endswith("%")]
    header = [setting, "method", "mean", "sd", *ends, *(["probability"] if event else [])]
    rows = [
        [
            f"{row['value']:.10g}{' *' if row['current'] else ''}",
            row["method"] if row["converged"] else "not converged",
            beside(row["mean"], row["sd"]),
            number(row["sd"]),
            *(beside(row[end], row["sd"]) for end in ends),
            *([f"{row['probability']:.3f}"] if event else []),
        ]
        for row in table.to_dict("records")
    ]
    legend = ["* marks the belief as given."] if table["current"].any() else []
    legend += [f"The probability is that of {event}."] if event else []
    notes = [Paragraph(text) for text in (" ".join(legend), *remarks) if text]
    first = table.iloc[0]
    title = f"{first['parameter']}, as the belief on {first['key']} varies in {setting}"
    return Section(title, [Table(header, rows, words=2), *notes])
