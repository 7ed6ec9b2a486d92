"""The options that describe a planned trial, for every command that simulates one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from json import dumps
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from priorwise.cli.options import DesignOptions, HistoryOptions, Repeated, data_path
from priorwise.errors import PriorwiseError

if TYPE_CHECKING:
    import pandas as pd

_MOST_SCENARIOS = 10_000


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RuleOptions:
    """As the last base class, these come first in the help.

    Args:
        truth: NAME=VALUES, as in "treated=0,0.4", once for each parameter: every combination is a
            scenario. Or a file with a row for each scenario.
        success: An event, as in "treated > 0". Repeat it for criteria that must all pass, each
            with its threshold after a colon and a space, as in "treated > 0.2: 0.5".
        prior: LABEL: KEY=PRIOR, as in "robust: Intercept=LPTN(0, 0.1)". Repeat a label to add to
            its priors. "none:" stands for the default priors. The label may be left out.
        threshold: A study succeeds if the event's posterior probability is above this, 0.975 by
            default. Give one, or one for each look, as in 0.999,0.976.
        looks: The shares of every arm at which a study is analysed, as in 0.5,1.
        futility: A study stops at an interim look if the first event's probability is below this.
        entry: For Surv(time, event), the design's column of entry times. Its time is each row's
            follow-up, and looks are at shares of the events.
        jobs: Processes to use, or -1 for every core.
    """

    truth: Repeated
    success: Repeated
    prior: Repeated = field(default_factory=list)
    threshold: str | None = None
    looks: str | None = None
    futility: str | None = None
    entry: str | None = None
    jobs: int | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrialOptions(HistoryOptions, DesignOptions, RuleOptions):
    """All that `simulate`, `calibrate` and `sample_size` share, as text."""

    def keywords(self) -> dict[str, Any]:
        from priorwise.cli import parsing

        looks = _numbers(self.looks, "--looks")
        return super().keywords() | {
            "truth": _truth(self.truth),
            "priors": {
                k: parsing.priors(texts, None) for k, texts in _labelled(self.prior).items()
            },
            "success": criteria(self.success),
            "threshold": _numbers(self.threshold, "--threshold"),
            "looks": [looks] if isinstance(looks, float) else looks,
            "futility": _numbers(self.futility, "--futility"),
            "history": self.studies(),
        }


def criteria(options: Sequence[str]) -> Any:
    """What the library takes as `success`."""
    found = {}
    for text in options:
        event, *rest = _split_at_colon(text)
        if event in found:
            raise PriorwiseError(f"--success has {event!r} twice. Keep one.")
        found[event] = _numbers(": ".join(rest) or None, f"the threshold in --success {text!r}:")
    return next(iter(found)) if list(found.values()) == [None] else found


def show(table: pd.DataFrame, json: bool) -> None:
    from priorwise.present.simulation import design_sections, null_rows
    from priorwise.present.terminal import as_text

    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    record = {k: v for k, v in table.attrs.items() if k != "null_scenarios"}
    if (null := null_rows(table)) is not None:
        record["null_rows"] = null.nonzero()[0].tolist()
    record["rows"] = rows
    print(dumps(record, indent=2, default=str) if json else as_text(design_sections(table)))


def _numbers(text: str | None, what: str) -> Any:
    """One number, or a list in which `none` is None."""
    if text is None:
        return None
    try:
        values = [None if v.strip().lower() == "none" else float(v) for v in text.split(",")]
    except ValueError:
        raise PriorwiseError(
            f"Cannot read {what} {text!r}. Write a number, or several with commas, as in 0.5,1."
        ) from None
    return values if len(values) > 1 else values[0]


def _split_at_colon(text: str) -> list[str]:
    """At a colon and a space, since the colon in `a:b` is part of a key."""
    from priorwise.results.syntax import split_outside

    return split_outside(text, r":(?:\s|$)")[0]


def _truth(options: Sequence[str]) -> Any:
    import pandas as pd

    if len(options) == 1 and "=" not in options[0]:
        return data_path(options[0])
    grid: dict[str, list[float]] = {}
    for text in options:
        name, _, values = map(str.strip, text.rpartition("="))
        try:
            numbers = [float(value) for value in values.split(",")]
        except ValueError:
            numbers = []
        if not (name and numbers) or name in grid:
            raise PriorwiseError(
                f"Cannot read --truth {text!r}. Write NAME=VALUES once for each parameter, as in "
                '"treated=0,0.4", or give one file.'
            )
        grid[name] = numbers
    if math.prod(map(len, grid.values())) > _MOST_SCENARIOS:
        raise PriorwiseError(f"--truth gives over {_MOST_SCENARIOS:,} scenarios. Use fewer values.")
    return pd.MultiIndex.from_product(list(grid.values()), names=list(grid)).to_frame(index=False)


def _labelled(options: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for text in options:
        *label, rest = _split_at_colon(text)
        found[": ".join(label) or "given"] += filter(None, [rest])
    return found or {"default": []}
