"""Rows that sum up other rows. Totals that add up are left out; other summaries are refused."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from priorwise.data.columns import listing, shown
from priorwise.data.files.cells import number, text_columns
from priorwise.errors import PriorwiseError

ROUNDING = 1e-3  # how far a printed total may lie from the sum of its printed parts
MEAN_ROUNDING = 0.1  # and a printed mean from theirs, in standard deviations
COMPARED_ROWS = 10_000  # so many of each part tell whether a label's rows hold means
LAST_ROWS = 4  # a summary stands first or among these, as Mean does above SD, Min and Max
RARE = 0.05  # a label with a greater share of the rows is a level, wherever it stands
FEW_ROWS = 8  # among so few, any level is rare and near an edge, and a row may be a sum by chance
_SUMMARY = re.compile(
    r"\b((sub)?tota+l(e|s|t)?|mean|average|avg|median|mittelwert|durchschnitt|moyenne)\b"
    r"|^(sum|summe|all|overall|(ins)?gesamt(summe)?)(:|$| )",
    re.IGNORECASE,
)
# Each of those has one of these, which are far quicker to rule out in a column of identifiers.
_STEMS = (
    "tota",
    "mean",
    "aver",
    "avg",
    "median",
    "mittel",
    "durch",
    "moyen",
    "sum",
    "all",
    "gesamt",
)


def summary_labels(frame: pd.DataFrame) -> pd.Series:
    """Each row's label if it speaks of a summary, and otherwise ""."""
    labels, codes = pd.Index([""]), np.zeros(len(frame), dtype=np.int32)
    for cells in text_columns(frame).values():
        texts = [text for text in cells.categories.tolist() if isinstance(text, str)]
        joined = "".join(texts).lower()
        suspects = texts if any(stem in joined for stem in _STEMS) else ()
        if found := [text for text in suspects if _SUMMARY.search(text[:60])]:
            labels = labels.union(found, sort=False)
            own = np.append(labels.get_indexer(cells.categories), -1)[cells.codes]
            codes = np.where(own > 0, own, codes)
    return pd.Series(pd.Categorical.from_codes(codes, labels), frame.index)


def find_totals(parts: Iterable[pd.DataFrame], mark: str) -> tuple[list[str], list[str]]:
    """The labels whose rows hold sums of the others, and those whose rows are data."""
    tallies, first, last = [], list[str](), list[str]()
    for frame in parts:
        keys = summary_labels(frame)
        tallies.append(_tally(frame, keys, mark))
        first = first or keys.iloc[:1].tolist()
        last = [*last, *keys.iloc[-LAST_ROWS:]][-LAST_ROWS:]
    sums, sizes, counts = (
        pd.concat(part).groupby(level=0, observed=True) for part in zip(*tallies, strict=True)
    )
    tally = sums.sum(), sizes.max(), counts.sum()
    labels = [label for label, rows in tally[2].rows.items() if label and rows]
    alone = (label for label in labels[:100] if _are_sums([label], *tally))
    totals = labels if _are_sums(labels, *tally) else list(alone)
    others = [label for label in labels if label not in totals]
    _refuse_summaries(others, tally[2], {*first, *last})
    return totals, others


def _tally(frame: pd.DataFrame, keys: pd.Series, mark: str) -> tuple[pd.DataFrame, ...]:
    """For each label: every column's sum and greatest size, and counts of its rows and cells."""
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    for at, cells in text_columns(frame).items():
        values = [number(mark, str(value)) for value in cells.categories]
        frame[at] = np.array([*values, None], dtype=float)[cells.codes]
    numbers = frame.select_dtypes("number").astype(float)
    # Each labelled row is compared with the run of other rows directly above it.
    head, labelled = numbers.iloc[:COMPARED_ROWS], keys.iloc[:COMPARED_ROWS] != ""
    above = head.mask(labelled, axis=0).groupby(labelled.cumsum() - labelled)
    gap = (head - above.transform("mean")).abs() / above.transform("std")
    counts = pd.DataFrame({"cells": gap.count(axis=1), "means": (gap < MEAN_ROUNDING).sum(axis=1)})
    grouped = numbers.groupby(keys, observed=False)
    return (
        grouped.sum(),
        np.fmax(grouped.max(), -grouped.min()),
        counts.groupby(keys, observed=False).sum().assign(rows=grouped.size()),
    )


def _are_sums(
    labels: list[str], sums: pd.DataFrame, sizes: pd.DataFrame, counts: pd.DataFrame
) -> bool:
    """Totals, subtotals or both add up to a whole multiple of the other rows, in some column."""
    own = sums.index.isin(labels)
    ratio, rows = sums[own].sum() / sums[~own].sum(), counts.rows[own].sum()
    times, own_size, size = ratio.round(), sizes[own].max(), sizes[~own].max()
    # Chance can give a level called Total such a sum, but hardly with fewer and larger rows.
    stands_out = (own_size > size) & (times * counts.rows[~own].sum() >= 1.5 * rows)
    exact = np.isclose(ratio, times, rtol=1e-9) & (own_size != size) & (rows == 1)
    fits = times.between(1, rows) & (exact | (stands_out & ((ratio - times).abs() <= ROUNDING)))
    return bool(fits.any())


def _refuse_summaries(labels: list[str], counts: pd.DataFrame, outer: set[str]) -> None:
    """Unlike a level, a summary is rare and at the table's edge, or holds the means of groups."""
    found, total = [], counts.rows.sum()
    for label, cells, means, rows in counts.loc[labels].itertuples():
        # A longer label may be a remark or, if it repeats, a level such as Total loss.
        words = len(label.split())
        rare = words <= 3 if rows == 1 else words == 1 and rows <= RARE * total
        stands_apart = label in outer and rare and total > FEW_ROWS
        holds_means = (label in outer or rows > 1) and means > 2 / 3 * cells
        if stands_apart or holds_means:
            found.append(shown(label))
    if found:
        raise PriorwiseError(
            f"The rows labelled {listing(found, 4)} look like summaries, and not all are sums of "
            "the other rows. Delete them. If they are data, change the label, or give the table "
            "as a data frame."
        )


def refuse_final_sums(frame: pd.DataFrame, sums: pd.Series, rows: int) -> None:
    """A total with no label, or an unknown one. `frame` ends the table, which has these sums."""
    last = frame.iloc[-1:].select_dtypes("number").sum(min_count=1).dropna().astype(float)
    telling = rows > FEW_ROWS and (last.abs() > FEW_ROWS).any()  # unlike 0, 1, 1, 2
    if telling and np.allclose(last, sums[last.index].astype(float) - last, rtol=ROUNDING):
        raise PriorwiseError(
            f"Row {rows}, the last, holds the sums of the rows above it. Delete it. If it is data, "
            "give the table as a data frame."
        )
