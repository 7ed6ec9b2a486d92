"""`priorwise average`."""

from __future__ import annotations

from contextlib import suppress
from json import dumps
from pathlib import Path

import priorwise
from priorwise.cli.options import Repeated, Switch, data_path
from priorwise.cli.outputs import check_outputs


def average(
    data: str,
    formula: str,
    /,
    *,
    family: str = "gaussian",
    link: str | None = None,
    prior: Repeated = (),  # type: ignore[assignment]
    priors: Path | None = None,
    model_prior: str = "beta-binomial",
    include: Repeated = (),  # type: ignore[assignment]
    trials: str | None = None,
    event: str | None = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    missing: str = "drop",
    sheet: str | None = None,
    draws: int = 2000,
    chains: int = 4,
    seed: int | None = None,
    jobs: int | None = None,
    save: Path | None = None,
    json: Switch = False,
) -> None:
    """Average over the models that have some of the formula's terms.

    Args:
        data: A CSV, Excel, Parquet, SAS, SPSS, Stata or R file, or example:NAME for a data set of
            priorwise's own.
        formula: The largest model, as in "yield ~ soil * rain + sun".
        family: gaussian, binomial or poisson.
        link: Of the binomial family: logit, probit or cloglog.
        prior: The g-prior on each model's slopes, such as "HyperG()"; by default "ZellnerSiow()".
            Or KEY=BELIEF for one term, as in "rain=LPTN(0.4, 0.1)". Repeatable.
        priors: A table of beliefs, with the columns key, prior and, if you like, source.
        model_prior: beta-binomial, uniform, or each term's probability of inclusion.
        include: A term that every model has. Repeatable.
        trials: The column of binomial totals, or arithmetic such as "alive + dead".
        event: Which of a binomial response's two labels to model.
        freq_weights: A column that counts each row that many times.
        var_weights: A column by which each row's error variance is divided.
        missing: For incomplete rows: drop, or raise.
        sheet: The name of a sheet in an Excel file.
        draws: Kept draws in each chain, if the models are sampled.
        chains: How many chains sample them.
        seed: Fixes the draws.
        jobs: The most cores to use. By default all are.
        save: Write the average to this file, for `priorwise predict`.
        json: Print the results as JSON, at full precision.
    """
    from priorwise.cli import parsing
    from priorwise.priors.zellner import Zellner

    check_outputs([save], [data_path(data), priors])
    beliefs = dict(parsing.priors(list(prior), priors) or {})
    slopes = beliefs.pop("*") if isinstance(beliefs.get("*"), Zellner) else priorwise.ZellnerSiow()
    over_models: str | float = model_prior
    with suppress(ValueError):
        over_models = float(model_prior)
    averaged = priorwise.average(
        formula,
        data_path(data),
        prior=slopes,
        model_prior=over_models,
        include=include,
        priors=beliefs or None,
        family=parsing.family(family, link),
        trials=trials,
        event=event,
        freq_weights=freq_weights,
        var_weights=var_weights,
        missing=missing,
        sheet=sheet,
        draws=draws,
        chains=chains,
        seed=seed,
        jobs=jobs,
    )
    if save:
        averaged.save(save)
    print(dumps(averaged.to_dict(), indent=2, allow_nan=False) if json else averaged)
