"""`priorwise fit`."""

from __future__ import annotations

from json import dumps
from pathlib import Path

import priorwise
from priorwise.cli.options import ModelOptions, Switch, check_threshold, data_path
from priorwise.cli.outputs import check_outputs
from priorwise.cli.report import ReportOptions
from priorwise.errors import PriorwiseError


def fit(
    data: str,
    formula: str,
    /,
    *,
    model: ModelOptions | None = None,
    json: Switch = False,
    save: Path | None = None,
    save_rows: Switch = False,
    page: ReportOptions | None = None,
    check: Switch = False,
    contributions: Switch = False,
    residuals: Path | None = None,
    conclusion: str | None = None,
    threshold: float | None = None,
) -> None:
    """Fit a regression, and say what became of each belief.

    Args:
        data: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file, or example:NAME for a shipped data
            set.
        formula: The model, as in "log(sales) ~ log(price) + promo".
        json: Print the results as JSON, at full precision.
        save: Write the fit to this file, for `priorwise predict`.
        save_rows: Keep the fitted rows in that file. By default they are left out.
        check: End with every check of the model. One that fails is shown in any case.
        contributions: End with what each term adds to the fitted total, and its return per unit.
        residuals: Write each fitted row's number and quantile residual to this .csv, .tsv or
            .parquet file.
        conclusion: An event, such as "dose > 0", whose probability to give, with the beliefs
            and without them. A report leads with it.
        threshold: Say whether that probability is above this, below it, or too close to tell.
    """
    from priorwise.data.files.writing import check_format, write_table

    model, page = model or ModelOptions(), page or ReportOptions()
    if save_rows and not save:
        raise PriorwiseError("--save-rows needs --save FILE.")
    check_threshold(threshold, conclusion)
    inputs = [data_path(data), model.priors, *model.history_files, *page.checked_inputs()]
    check_outputs([save, page.report, residuals], inputs)
    if residuals:
        check_format(residuals)
    fitted = priorwise.fit(formula, data_path(data), **model.keywords())
    if save:
        fitted.save(save, rows=save_rows)
    if residuals:
        found = fitted.residuals()
        write_table(found.set_axis(found.index + 1).rename_axis("row").reset_index(), residuals)
    show(fitted, page, json, conclusion, threshold, check, contributions)


def show(
    fitted: priorwise.Fit, page: ReportOptions, json: bool, conclusion: str | None,
    threshold: float | None, check: bool = False, contributions: bool = False,
) -> None:  # fmt: skip
    """Write any report, and print the fit."""
    from priorwise.present.checks import checks_section
    from priorwise.present.conclusion import conclusion_section
    from priorwise.present.contributions import contributions_section
    from priorwise.present.record import finite
    from priorwise.present.terminal import as_text

    page.write(fitted, conclusion, threshold)
    added = fitted.contributions() if contributions else None
    if json:
        record = fitted.to_dict(event=conclusion, threshold=threshold)
        record |= {} if added is None else {"contributions": finite(added.to_dict("index"))}
        print(dumps(record, indent=2, allow_nan=False))
        return
    ending = [checks_section(fitted.result)] if check else []
    ending += [] if added is None else [contributions_section(added)]
    if conclusion is not None:
        ending.append(conclusion_section(fitted.conclusion(conclusion, threshold)))
    print(fitted, *(as_text([section]) for section in ending), sep="\n\n")
