"""`priorwise update`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from priorwise.cli.fit import show
from priorwise.cli.options import ModelOptions, Repeated, Switch, check_threshold, data_path
from priorwise.cli.outputs import check_outputs
from priorwise.cli.report import ReportOptions
from priorwise.cli.saved import open_fit
from priorwise.errors import PriorwiseError

_KEYWORDS = {"prior": "priors", "bound": "bounds", "link": "family", "cuts": "family"}
_KEYWORDS |= {"drift": "history", "history_weight": "history"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Changes(ModelOptions):
    """The options of `fit`, of which only those that are given count.

    Args:
        without: An option to drop, such as priors, bounds or trials. Repeatable.
    """

    family: str | None = None  # type: ignore[assignment]
    missing: str | None = None  # type: ignore[assignment]
    draws: int | None = None  # type: ignore[assignment]
    chains: int | None = None  # type: ignore[assignment]
    without: Repeated = field(default_factory=list)

    def changed(self) -> dict[str, Any]:
        """As keywords of `Fit.update`."""
        if (self.link or self.cuts) and not self.family:
            raise PriorwiseError("--link and --cuts need --family beside them.")
        given = (
            each.name for each in fields(ModelOptions) if getattr(self, each.name) not in (None, [])
        )
        every = replace(self, family=self.family or "gaussian").keywords()
        names = (_KEYWORDS.get(name, name) for name in given)
        dropped = (name.lstrip("-").replace("-", "_") for name in self.without)
        return {_KEYWORDS.get(name, name): None for name in dropped} | {n: every[n] for n in names}


def update(
    fit: Path,
    formula: str | None = None,
    /,
    *,
    data: str | None = None,
    changes: Changes | None = None,
    json: Switch = False,
    save: Path | None = None,
    save_rows: Switch = False,
    page: ReportOptions | None = None,
    check: Switch = False,
    conclusion: str | None = None,
    threshold: float | None = None,
) -> None:
    """Fit a saved model again. An option that is given replaces the old one, and the rest stay.

    Args:
        fit: A file from `fit --save`.
        formula: Another model, in which a dot is that side of the old one: ". ~ . + z".
        data: The rows. They are needed for a new column, or unless the fit has --save-rows.
        json: Print the results as JSON, at full precision.
        save: Write the new fit to this file.
        save_rows: Keep the fitted rows in that file.
        check: End with every check of the model.
        conclusion: An event whose probability to give, with the beliefs and without them.
        threshold: Say whether that probability is above this, below it, or too close to tell.
    """
    changes, page = changes or Changes(), page or ReportOptions()
    if save_rows and not save:
        raise PriorwiseError("--save-rows needs --save FILE.")
    check_threshold(threshold, conclusion)
    rows = None if data is None else data_path(data)
    inputs = [fit, rows, changes.priors, *changes.history_files, *page.checked_inputs()]
    check_outputs([save, page.report], inputs)
    fitted = open_fit(fit, None).update(formula, rows, **changes.changed())
    if save:
        fitted.save(save, rows=save_rows)
    show(fitted, page, json, conclusion, threshold, check)
