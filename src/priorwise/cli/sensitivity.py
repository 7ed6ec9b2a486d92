"""`priorwise sensitivity`."""

from __future__ import annotations

import math
import re
from json import dumps
from typing import Annotated, Any

from cyclopts import Parameter

import priorwise
from priorwise.cli.options import ModelOptions, Switch, check_threshold, data_path
from priorwise.errors import PriorwiseError


def sensitivity(
    data: str,
    formula: str,
    key: str | None = None,
    *,
    vary: str = "loc",
    values: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    conclusion: str | None = None,
    threshold: float | None = None,
    source: str | None = None,
    parameter: str | None = None,
    model: ModelOptions | None = None,
    json: Switch = False,
) -> None:
    """Show how the conclusion moves with one belief's location, scale or tails.

    Args:
        data: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file, or example:NAME for a shipped data
            set.
        formula: The model, as in "log(sales) ~ log(price) + promo".
        key: Whose belief to vary. It can be left out if only one key has any.
        vary: loc, scale, tails, or the weight of a vague part.
        values: The settings, as in "-1,0,1". By default they run from the data's estimate far out.
        conclusion: An event whose probability to follow, as in "promo > 0". --event does too.
        threshold: Also find the setting at which that probability crosses this one.
        source: Which of several beliefs on the key, by its label or its number from 0.
        parameter: What to describe, if not the key itself.
        json: Print the results as JSON, at full precision.
    """
    from priorwise.present.conclusion import conclusion_record, conclusion_section
    from priorwise.present.record import finite
    from priorwise.present.sensitivity import sensitivity_section
    from priorwise.present.terminal import as_text

    keywords = (model or ModelOptions()).keywords()
    if conclusion is None and re.search(r"\S\s*[<>]", keywords["event"] or ""):
        conclusion = keywords.pop("event")  # a comparison, so not a label of the response
    check_threshold(threshold, conclusion)
    fitted = priorwise.fit(formula, data_path(data), **keywords)
    beliefs = [site for site in fitted.result.model.sites if not site.default]
    key = key or _only_key([site.key for site in beliefs])
    labelled = source in [site.belief.label for site in beliefs]
    picked = int(source) if source and source.isdecimal() and not labelled else source
    options: dict[str, Any] = {"event": conclusion, "source": picked, "jobs": keywords["jobs"]}
    settings = None if values is None else values.split(",")
    table = fitted.sensitivity(key, vary, settings, parameters=parameter, **options)
    record: dict[str, Any] = {"seed": fitted.seed, "sensitivity": table.to_dict("records")}
    remarks = []
    if threshold is not None:
        tipping = fitted.tipping_point(key, vary, threshold=threshold, **options)
        record["tipping_points"] = [] if math.isnan(tipping) else [tipping.value, *tipping.others]
        remarks.append(str(tipping))
    sections = [sensitivity_section(table, remarks)]
    if conclusion is not None:
        found = fitted.conclusion(conclusion, threshold)
        record["conclusion"] = conclusion_record(found)
        sections.append(conclusion_section(found))
    print(dumps(finite(record), indent=2) if json else as_text(sections))


def _only_key(keys: list[str]) -> str:
    if len(set(keys)) == 1:
        return keys[0]
    if not keys:
        raise PriorwiseError('There is no belief to vary. Give one: --prior "dose=LPTN(0.4, 0.1)".')
    raise PriorwiseError(f"Say whose belief to vary, with --key: {', '.join(dict.fromkeys(keys))}.")
