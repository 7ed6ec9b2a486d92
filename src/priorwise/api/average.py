"""`average`: Bayesian model averaging over a formula's terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.fit import check_applicable
from priorwise.api.options import choose_seed, refuse_unknown, whole_number
from priorwise.api.weights import check_total_weight, too_few
from priorwise.data.design.design import Design
from priorwise.data.prepare import Prepared, prepare
from priorwise.errors import PriorwiseError, warn
from priorwise.families import Binomial, Family, Poisson, resolve
from priorwise.inference.subsets.space import candidates
from priorwise.model.assign import Keys, assign
from priorwise.model.build import belief_sites
from priorwise.model.keys import match
from priorwise.model.limits import MOST_COLUMNS
from priorwise.numerics.threads import limit
from priorwise.present.average import average_overview, average_record, average_warning
from priorwise.present.notebook import as_html
from priorwise.present.terminal import as_text
from priorwise.present.words import listing
from priorwise.priors.base import Belief
from priorwise.priors.leaves import Compound
from priorwise.priors.zellner import Zellner, ZellnerSiow
from priorwise.results.averaging import (
    Averaging,
    best_models,
    by_term,
    predict_average,
    summarise_average,
)
from priorwise.studies.averaging import Request, search

if TYPE_CHECKING:
    from os import PathLike

    from matplotlib.figure import Figure

FEWEST_DRAWS = 100
MOST_VALUES = 10**9  # chains × draws × terms
_PROPER = "Use a proper belief such as LPTN(0, 1) or Normal(0, 1), or leave it to the g-prior."


@public
@dataclass(frozen=True, eq=False, repr=False)
class Average:
    """An average over models. It never changes; coefficients are worked out on first use."""

    result: Averaging
    _summaries: dict[float, pd.DataFrame] = field(default_factory=dict, init=False)
    _jobs: int | None = field(default_factory=limit, init=False)

    @property
    def inclusion(self) -> pd.Series:
        """Each term's posterior probability of being in the model."""
        return by_term(self.result, self.result.findings.inclusion, "inclusion")

    @property
    def prior_inclusion(self) -> pd.Series:
        """The same before the data, once hierarchy and the limit on size are counted."""
        return by_term(self.result, self.result.findings.prior_inclusion, "prior_inclusion")

    @property
    def inclusion_mcse(self) -> pd.Series:
        """The Monte Carlo error of `inclusion`, which is zero for a Gaussian enumeration."""
        return by_term(self.result, self.result.findings.inclusion_error, "mcse")

    @property
    def converged(self) -> bool:
        """Whether the model sampler passed its check. An enumeration needs none."""
        return average_warning(self.result) is None

    @property
    def seed(self) -> int:
        """The seed that repeats this average."""
        return self.result.seed

    def models(self, count: int | None = 100) -> pd.DataFrame:
        """The most probable models, best first. None gives all that were kept, 4,096 at most."""
        return best_models(self.result, None if count is None else whole_number("count", count, 1))

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each coefficient, which counts as zero in the models that lack it."""
        if prob not in self._summaries:
            self._summaries[prob] = summarise_average(self.result, prob)
        return self._summaries[prob].copy()

    def predict(self, data: Any, prob: float = 0.95, *, intervals: bool = True) -> pd.DataFrame:
        """A row for each row of the data, with the columns of `Fit.predict`."""
        return predict_average(self.result, data, prob, intervals)

    def to_dict(self) -> dict[str, Any]:
        """All that the printout says, as plain values that JSON can hold."""
        return average_record(self.result, self.summary())

    def plot(self, kind: str = "inclusion", /, *values: Any, **options: Any) -> Figure:
        """A matplotlib figure of the `"inclusion"` probabilities or of the `"coefficients"`."""
        from priorwise.present.figures import draw

        return draw("average", kind, (self.result, *values), options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file for `load`. It holds no rows."""
        from priorwise.storage.saving import write

        write(self.result, path)

    def __repr__(self) -> str:
        return as_text(average_overview(self.result, self.summary()))

    def _repr_html_(self) -> str:
        return as_html(average_overview(self.result, self.summary()))


@public
def average(
    formula: str,
    data: Any,
    *,
    prior: Zellner = ZellnerSiow(),  # noqa: B008 - it is immutable
    model_prior: str | float = "beta-binomial",
    include: str | Iterable[str] = (),
    priors: Any = None,
    family: Any = "gaussian",
    trials: str | None = None,
    event: Any = None,
    freq_weights: str | None = None,
    var_weights: str | None = None,
    missing: str = "drop",
    sheet: str | int | None = None,
    draws: int = 2000,
    chains: int = 4,
    seed: int | None = None,
    jobs: int | None = None,
    **unknown: Any,
) -> Average:
    """Average over the regressions that have some of the formula's terms.

    Up to 2²² Gaussian models are enumerated, or 2¹⁶ binomial or Poisson ones. More than that, or
    any with beliefs or separation, are sampled.

    Args:
        formula: The largest model. An interaction enters only with its parts.
        data: A data frame, or the path of a CSV, Excel, Parquet, SAS, SPSS, Stata or R file.
        prior: On each model's slopes: `ZellnerSiow`, `HyperG`, `HyperGN` or `GPrior`.
        model_prior: `"beta-binomial"`, `"uniform"`, or each term's probability of inclusion.
        include: Terms that every model has.
        priors: Proper beliefs by coefficient or term, which hold whenever it is in the model.
        family: `"gaussian"`, `"binomial"` or `"poisson"`; or `Binomial(link)` for another link.
        trials: The column of binomial totals, or arithmetic such as "alive + dead".
        event: Which of a binomial response's two labels is modelled.
        freq_weights: A column; each row's likelihood is raised to its power.
        var_weights: A column; each row's error variance is divided by it.
        missing: `"drop"` leaves incomplete rows out of every model; `"raise"` refuses them.
        sheet: The sheet of an Excel file.
        draws: Kept draws in each chain, if the models are sampled.
        chains: Independent chains, if the models are sampled.
        seed: Fixes every random step. Without it, one is picked and kept as `Average.seed`.
        jobs: The most cores to use, also for later calls on the result. It never changes the draws.

    Raises:
        PriorwiseError: For anything that the caller can mend, with the cause and the cure.
    """
    refuse_unknown(average, unknown)
    draws, chains = whole_number("draws", draws, FEWEST_DRAWS), whole_number("chains", chains, 1)
    seed, (inclusion, described) = choose_seed(seed), _model_prior(model_prior)
    law = _check_priors(prior, family)
    reading: dict[str, Any] = {
        "trials": trials,
        "event": event,
        "freq_weights": freq_weights,
        "var_weights": var_weights,
        "missing": missing,
        "sheet": sheet,
    }
    check_applicable(law, reading)
    kind: dict[str, Any] = {"binary": law.binary, "family": law, "reduce": law.gaussian}
    prepared = prepare(formula, data, **kind, **reading)
    _check_rows(prepared, law, chains * draws)
    design = prepared.design
    beliefs = _beliefs(design, priors, law)
    request = Request(prior, _included(design, include), inclusion, beliefs, draws, chains, seed)
    found = search(prepared, law, request)
    read = design, prepared.count, prepared.dropped, prepared.notes
    texts = repr(prior), described, {design.names[at]: repr(each) for at, each in beliefs.items()}
    result = Averaging(*read, *texts, seed=seed, family=law, **found)
    if warning := average_warning(result):
        warn(warning)
    return Average(result)


def _model_prior(given: Any) -> tuple[float | None, str]:
    """Each term's probability of inclusion (None if that is uniform), and the prior in words."""
    if isinstance(given, str) and given == "beta-binomial":
        return None, "beta-binomial: each number of free terms is equally likely"
    if isinstance(given, str) and given == "uniform":
        return 0.5, "uniform: each model is equally likely"
    if isinstance(given, Real) and 0 < float(given) < 1:
        return float(given), f"each free term enters with probability {float(given):.6g}"
    raise PriorwiseError(
        'model_prior must be "beta-binomial", "uniform", or an inclusion probability between 0 '
        f"and 1; it is {given!r}."
    )


def _check_priors(prior: Any, family: Any) -> Family:
    law = resolve(family)
    if not (law.gaussian or type(law) in (Binomial, Poisson)):
        raise PriorwiseError(
            f"Model averaging takes the gaussian, binomial or poisson family, not {law.name}. Use "
            "fit with priors=Horseshoe(), which shrinks needless terms away in any family."
        )
    if not isinstance(prior, Zellner) or np.any(getattr(prior, "mean", 0)):
        raise PriorwiseError(
            "Bayes factors need a proper prior, centred on zero, for each model's slopes: prior "
            f"must be ZellnerSiow(), HyperG(), HyperGN() or GPrior(g), not {prior!r}. Beliefs "
            'about single terms go in priors, as in priors={"dose": LPTN(0.4, 0.1)}.'
        )
    return law


def _check_rows(prepared: Prepared, family: Family, draws: int) -> None:
    if prepared.rows is not None and prepared.rows.censored:
        raise PriorwiseError(
            "average needs a response that is not censored. Use fit with priors=Horseshoe(), or "
            "compare a few fits with compare."
        )
    design, rows = prepared.design, prepared.rows
    # Small weights are the remedy for overdispersion, and it is their counts that inform.
    counts = rows.frequency @ rows.response if rows and isinstance(family, Poisson) else 0.0
    if too_few(float(counts), prepared.count, len(design.names)):
        check_total_weight(prepared, learns_scale=family.gaussian)
    _check_terms(design)
    width, noun = (
        (len(design.terms), "terms") if family.gaussian else (len(design.names), "columns")
    )
    if draws * width > MOST_VALUES:
        raise PriorwiseError(
            f"{draws:,} draws of {width:,} {noun} are more than the {MOST_VALUES:,} values that an "
            "average may hold. Ask for fewer draws or chains."
        )
    if not family.gaussian and width > MOST_COLUMNS:
        raise PriorwiseError(
            f"A {family.name} average takes {MOST_COLUMNS:,} columns at most, and the formula has "
            f"{width:,}. Drop some terms, or use fit with priors=Horseshoe()."
        )


def _check_terms(design: Design) -> None:
    if design.further:
        raise PriorwiseError("Model averaging takes one formula. Remove those after a semicolon.")
    if design.curves:
        raise PriorwiseError(
            f"Model averaging needs fixed columns, not `{design.curves[0].label}`. Compute the "
            "curve as a column of the data, or fit a few models and compare them."
        )
    if design.series:
        raise PriorwiseError(
            f"Model averaging needs independent rows, not `{design.series.written.name}`. "
            "Use fit with priors=Horseshoe(), or fit a few models and compare them."
        )
    if special := [s.name for s in design.smooths] + [g.name for g in design.groups]:
        raise PriorwiseError(
            f"Model averaging does not cover smooths or group effects ({listing(special)}). Use "
            "a fixed basis such as bs(x, df=4), or a factor; each moves as one term."
        )
    if not candidates(design):
        raise PriorwiseError("The formula has no terms to choose among. List them: y ~ a + b + c.")


def _included(design: Design, include: Any) -> list[str]:
    terms, found = candidates(design), []
    for name in (
        include if isinstance(include, Iterable) and not isinstance(include, str) else [include]
    ):
        if (term := match(str(name), design.terms)) is None:
            raise PriorwiseError(
                f"include names {name!r}, which is not a term of the formula. Whole terms move "
                f"together, and these are {listing(terms, 30)}."
            )
        found += [term] * (term in terms)  # the intercept is always in
    return found


def _beliefs(design: Design, priors: Any, family: Family) -> dict[int, Belief]:
    """The belief on each column that has one."""
    if priors is None:
        return {}
    for key, value in priors.items() if isinstance(priors, Mapping) else [("*", priors)]:
        for source in value if isinstance(value, list | tuple) else [value]:
            if isinstance(source, Compound):
                raise PriorwiseError(
                    f"An average takes symmetric beliefs, and {key} has a {type(source).__name__}. "
                    "Use RobustMixture or LPTN, or fit the models and compare() them."
                )
            if not (isinstance(source, Belief) and source.shape.proper):
                raise PriorwiseError(
                    f"{source!r} on {key} cannot enter a Bayes factor here, as it is not a proper "
                    f"belief about one coefficient. {_PROPER}"
                )
    beliefs: dict[int, Belief] = {}
    given = assign(keys := Keys(design), priors)
    belief_sites(given, keys.layout, family)  # refuses per_sigma where there is no sigma
    for key, weights, belief in given.beliefs:
        column = min(weights)
        if list(weights.values()) != [1.0] or (design.intercept and column == 0):
            raise PriorwiseError(
                f"In an average a belief must be about one candidate's coefficient, and {key} is "
                "not one. The intercept is flat in every model."
            )
        if column in beliefs:
            raise PriorwiseError(
                f"{key} has several beliefs, whose product is not a normalised prior. Pool them "
                "into one, such as LPTN.from_interval(low, high)."
            )
        beliefs[column] = belief
    return beliefs
