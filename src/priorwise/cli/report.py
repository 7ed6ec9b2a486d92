"""The options of a report, for every command that writes one."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from cyclopts import Parameter

import priorwise
from priorwise.cli.options import Repeated
from priorwise.errors import PriorwiseError


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """What `Fit.report` takes, but for the conclusion.

    Args:
        report: Write a report to this HTML file.
        design: Add to the report a file that simulate, calibrate or sample-size printed with
            --json. Repeatable.
        title: The report's title.
        unit: What the report calls the observations, as in patients.
    """

    report: Path | None = None
    design: Repeated = field(default_factory=list)
    title: str | None = None
    unit: str | None = None

    def checked_inputs(self) -> list[Path]:
        """The design's files, which are refused before any work is done if they are unsound."""
        given = [name for name in ("design", "title", "unit") if getattr(self, name)]
        if given and not self.report:
            raise PriorwiseError(f"--{given[0]} needs --report FILE.")
        if self.design:
            from priorwise.present.report.design import read_design

            read_design(self.design)
        return [*map(Path, self.design)]

    def write(self, fitted: priorwise.Fit, event: str | None, threshold: float | None) -> None:
        if self.report:
            fitted.report(
                self.report, event=event, threshold=threshold, title=self.title,
                design=self.design, unit=self.unit,
            )  # fmt: skip
