"""`fit`: a formula, data and priors in; a `Fit` out."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from priorwise.api.boundary import public
from priorwise.api.fitted import Fit
from priorwise.api.fitted_data import Origin
from priorwise.api.formulas import completed
from priorwise.api.options import choose_seed, refuse_unknown, whole_number
from priorwise.api.weights import check_total_weight
from priorwise.data.history import History, studies_in
from priorwise.data.prepare import Prepared, prepare
from priorwise.errors import PriorwiseError, warn
from priorwise.families import resolve
from priorwise.families.base import Family
from priorwise.families.censored import takes_times
from priorwise.families.hazards import LearnedBaseline
from priorwise.inference.clusters import clustered
from priorwise.inference.solve import settle, solve
from priorwise.model.build import build_model
from priorwise.model.existence import check_existence
from priorwise.model.existence.streamed import streaming
from priorwise.model.history import borrow, for_all_times
from priorwise.model.layout import Layout
from priorwise.model.model import Model
from priorwise.model.overlap import refuse_overlap, refuse_same_source
from priorwise.model.response import checked
from priorwise.present.convergence import convergence_warning
from priorwise.priors.base import Spread
from priorwise.results.head import head_of
from priorwise.results.result import Result

FEWEST_DRAWS = 10
MOST_VALUES = 10**9  # chains × draws × parameters: 8 GB


@public
def fit(
    formula: str,
    data: Any,
    *,
    family: str | Family = "gaussian",
    priors: Any = None,
    sigma: Spread | float | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    history: History | Sequence[History] | None = None,
    trials: str | None = None,
    event: Any = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    cluster: str | None = None,
    missing: str = "drop",
    sheet: str | int | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    jobs: int | None = None,
    **unknown: Any,
) -> Fit:
    """Fit a regression. The library picks the method, and there is nothing to tune.

    Args:
        formula: Such as `"log(sales) ~ log(price) + promo + (1 | shop)"`. Further formulas, for
            `sigma`, `dispersion` or `zero`, follow semicolons, as in `"y ~ x; sigma ~ arm"`.
        data: A data frame, or the path of a CSV, Excel, Parquet, SAS, SPSS, Stata or R file.
        family: `"gaussian"`, `"student"`, `"laplace"`, `"lptn"`, `"binomial"`, `"beta_binomial"`,
            `"poisson"`, `"negative_binomial"`, `"gamma"`, `"lognormal"`, `"beta"`, such a name
            after `"zero_inflated_"` or `"hurdle_"`; `"ordinal"` or `"categorical"`; for
            `Surv(time, event)`, `"cox"`, `"weibull"`, `"exponential"`, `"lognormal"` or
            `"loglogistic"`; or an object from `priorwise.families`.
        priors: One prior for all slopes, or a mapping from keys to priors. A list of priors on
            one key stands for independent sources.
        sigma: A prior on the error's scale, or a number when it is known.
        bounds: Hard limits on coefficients, as in `{"price": (None, 0)}`.
        history: Earlier patients to borrow from: a `History`, or a list of them.
        trials: The column of binomial totals, or arithmetic such as "alive + dead".
        event: Which of a binomial response's two labels is modelled, or which value of the
            status in `Surv(time, status)` is the event.
        freq_weights: A column; each row's likelihood is raised to its power.
        var_weights: A column; each row's error variance is divided by it.
        cluster: A column of labels, for rows that depend on each other. The likelihood becomes a
            normal approximation, as wide as the cluster-robust covariance.
        missing: `"drop"` leaves out incomplete rows and warns; `"raise"` refuses them.
        sheet: The sheet of an Excel file.
        draws: Kept draws in each chain.
        chains: Independent chains.
        seed: Fixes every random step. Without it, one is picked and kept as `Fit.seed`.
        jobs: The most cores to use, also for later calls on the result. It never changes the draws.

    Raises:
        PriorwiseError: For anything that the caller can mend, with the cause and the cure.
    """
    refuse_unknown(fit, unknown)
    draws, chains = whole_number("draws", draws, FEWEST_DRAWS), whole_number("chains", chains, 1)
    seed = choose_seed(seed)
    law, studies = resolve(family), studies_in(history)
    formula = completed(formula, law, priors)
    beliefs = {"priors": priors, "sigma": sigma, "bounds": bounds}
    reading: dict[str, Any] = {
        "trials": trials,
        "event": event,
        "freq_weights": freq_weights,
        "var_weights": var_weights,
        "cluster": cluster,
        "missing": missing,
        "sheet": sheet,
    }
    check_applicable(law, reading)
    check_history(studies, cluster)
    for study in studies if sheet is None else ():
        refuse_same_source(study, data)
    kind: dict[str, Any] = {"binary": law.binary, "family": law, "reduce": law.gaussian}
    kind |= {"history": studies, "priors": priors, "peek": head_of}
    kind["stream"] = not isinstance(law, LearnedBaseline)  # which all the times shape
    prepared = prepare(formula, data, **kind, **reading)
    check_size(prepared, draws, chains)
    prepared, law = for_all_times(prepared, law, priors)
    prepared = checked(prepared, law)
    model = build_model(prepared, law, priors=priors, sigma=sigma, bounds=bounds)
    check_total_weight(prepared, model.hyperparameters[0].varies)
    refuse_overlap(prepared)
    prepared, model = borrow(prepared, model)
    prepared, model = streaming(prepared, model)
    check_existence(model)
    arguments = {"family": family, **beliefs, **reading, "draws": draws, "chains": chains}
    arguments |= {"history": [study.without_rows() for study in studies]} if studies else {}
    found = sampled(prepared, clustered(model, prepared.clusters), seed, arguments)
    return Fit(found.result, Origin.of(data, _snapshot(history)))


def sampled(prepared: Prepared, model: Model, seed: int, arguments: Mapping[str, Any]) -> Fit:
    """The fit of a model that has a posterior."""
    model = settle(model)
    posterior = solve(model, arguments["draws"], arguments["chains"], np.random.SeedSequence(seed))
    if warning := convergence_warning(posterior.convergence):
        warn(warning)
    return Fit(Result(prepared, model, posterior, seed, _snapshot(arguments)))


def _snapshot(value: Any) -> Any:
    """A copy of the containers, which the caller may change later. Priors are immutable."""
    if isinstance(value, Mapping):
        return {key: _snapshot(entry) for key, entry in value.items()}
    return copy.copy(value) if isinstance(value, list | np.ndarray) else value


def check_history(studies: Sequence[History], cluster: str | None) -> None:
    if studies and cluster is not None:
        raise PriorwiseError(
            "cluster= cannot weigh a history's rows. Use a group term such as (1 | site) in its "
            "place, or fit the earlier study and carry it with as_prior()."
        )


def check_applicable(family: Family, options: Mapping[str, Any]) -> None:
    events = family.binary or takes_times(family)
    for name, applies in (("trials", family.has_trials), ("event", events)):
        if options[name] is not None and not applies:
            raise PriorwiseError(
                f'{name} has no meaning for the {family.name} family. Use family="binomial", '
                f"or leave {name} out."
            )
    if options["var_weights"] is not None and family.has_trials:
        raise PriorwiseError(
            f"var_weights has no meaning for the {family.name} family, whose variance follows from "
            "its mean. Give counts of successes with trials, or repeat rows with freq_weights."
        )


def check_size(prepared: Prepared, draws: int, chains: int) -> None:
    layout = Layout.of(prepared.design)
    parameters = len(layout.names) + sum(len(group.levels) for group in layout.groups) + 1
    if chains * draws * parameters > MOST_VALUES:
        raise PriorwiseError(
            f"{chains:,} chains of {draws:,} draws of {parameters:,} parameters are more than the "
            f"{MOST_VALUES:,} numbers that a fit may hold. Ask for fewer draws or chains."
        )
