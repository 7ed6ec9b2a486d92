"""`Fit`: the object that users hold. Each method hands over to a function of the `Result`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.fitted_data import Origin
from priorwise.api.options import whole_number
from priorwise.api.predicting import Predicting
from priorwise.errors import PriorwiseError, harmless, warn
from priorwise.numerics.arrays import Floats
from priorwise.numerics.threads import limit, limited
from priorwise.present.document import Section
from priorwise.present.notebook import as_html
from priorwise.present.overview import overview
from priorwise.present.record import record
from priorwise.present.terminal import as_text
from priorwise.priors.base import check_call
from priorwise.priors.checks import number
from priorwise.results.arviz import to_arviz
from priorwise.results.discounted import discounted
from priorwise.results.intervals import check_prob
from priorwise.results.probability import event_of, probability
from priorwise.results.residuals import residuals
from priorwise.results.result import Result
from priorwise.results.shrinkage import NormalGammaPosterior, normal_gamma, shrinkage
from priorwise.results.summary import summarise
from priorwise.studies.checks import check_table, without_idle_columns
from priorwise.studies.conflicts import conflict_table, conflicts

if TYPE_CHECKING:
    from os import PathLike

    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike
    from xarray import DataTree

    from priorwise.data.sets import RowSets
    from priorwise.priors import Belief
    from priorwise.studies.evidence import Evidence
    from priorwise.studies.loo import Loo
    from priorwise.studies.tipping import TippingPoint

Answer = TypeVar("Answer")


@public
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Predicting):
    """A fitted model. It never changes; answers are worked out when first asked for."""

    result: Result
    _origin: Origin | None = None
    _answers: dict[Hashable, Any] = field(default_factory=dict, init=False)
    _jobs: int | None = field(default_factory=limit, init=False)

    @property
    def draws(self) -> Mapping[str, Floats]:
        """Arrays of shape (chains, draws), by name. Group effects are as in `"school[Ash]"`."""
        return self.result.draws

    @property
    def seed(self) -> int:
        """The seed that repeats this fit."""
        return self.result.seed

    @property
    def converged(self) -> bool:
        """Whether the draws passed their check. Independent draws need none."""
        check = self.result.posterior.convergence
        return check is None or bool(check.converged)

    def summary(self, prob: float = 0.95, *, effects: bool = False) -> pd.DataFrame:
        """A row for each parameter, and with `effects` for each group effect too."""
        return self._cached(summarise, check_prob(prob), bool(effects)).copy()

    def conflicts(self) -> pd.DataFrame:
        """A row for each belief: how it compares with the data, and its verdict."""
        return conflict_table(self._cached(conflicts))

    def borrowed(self) -> pd.DataFrame:
        """A row for each earlier study: its size, its `worth` in patients, and its verdict."""
        from priorwise.studies.borrowing import borrowing

        return borrowing(self.result, self._cached(conflicts))

    def check(self) -> pd.DataFrame:
        """A row for each check of the model that applies, such as `"autocorrelation"`.

        A check has not `passed` if the misfit is beyond chance and large enough to matter.
        `widening` is then the most by which an interval is too narrow, and `remedy` mends it.
        """
        return check_table(self.result)

    def residuals(self) -> pd.Series:
        """Randomised quantile residuals, by position from 0. Under the model they are N(0, 1)."""
        return self._cached(residuals).copy()

    def r2(self, prob: float = 0.95) -> pd.Series:
        """Bayesian R²: the share of the response's variance that the fitted means explain."""
        from priorwise.results.explained import r_squared

        return self._cached(r_squared, check_prob(prob)).copy()

    def update(
        self,
        formula: str | None = None,
        data: Any = None,
        *,
        jobs: int | None = None,
        **changes: Any,
    ) -> Fit:
        """The fit with another formula, other data or other options of `fit`. The rest stay.

        In the formula a dot is that side of the old one, as in `". ~ . + z"`.
        """
        from priorwise.api.update import update

        return update(self.result, self._origin, formula, data, changes)

    def probability(self, event: str) -> float:
        """The posterior probability of an event, such as `"0 < a - b < 1 and sigma < 2"`."""
        return probability(self.result, event_of(self.result, event))

    def conclusion(self, event: str, threshold: float | None = None) -> pd.DataFrame:
        """An event's probability with the beliefs and without, each with its Monte Carlo error.

        With a `threshold`, `decision` is "above", "below" or "too close to tell". A close
        probability first gets up to 16 times the draws, which leaves this fit as it is.
        """
        from priorwise.studies.conclusion import conclude

        event_of(self.result, event)  # so that only text becomes a key of the cache
        if threshold is not None:
            threshold = number(threshold, "threshold", 0, 1)
        return self._cached(conclude, event, threshold).copy()

    def probability_of_success(
        self, remaining: Any, success: str | Mapping[str, float], threshold: float | None = None,
        *, follow_up: Any = None, studies: int | None = None, jobs: int | None = None,
    ) -> float:  # fmt: skip
        """The chance that the finished study succeeds, given the rows that are still to come.

        Their responses are drawn from this posterior, and each completed study is analysed under
        this fit's priors. `success` and `threshold` are as in `simulate`. There are 10,000
        `studies` by default, or 1,000 if each needs a full fit.

        For `Surv`, the remaining rows are new patients with their follow-up as the time, or None.
        `follow_up` is how much longer the censored patients go on: one number, or one for each
        row of the fitted table.
        """
        from priorwise.api.interim import probability_of_success

        given = remaining, success, threshold, studies, follow_up, jobs
        return probability_of_success(self.result, *given)[0]

    def sensitivity(
        self,
        key: str,
        vary: str = "loc",
        values: ArrayLike | None = None,
        event: str | None = None,
        *,
        source: int | str | None = None,
        parameters: str | Sequence[str] | None = None,
        prob: float = 0.95,
        jobs: int | None = None,
    ) -> pd.DataFrame:
        """The posterior at each value of one belief's `"loc"`, `"scale"`, `"tails"` or `"weight"`.

        It describes the key's own quantity, or `parameters`, and gives the probability of `event`.
        `source` picks one of several beliefs on the key, by label or by number from 0.
        """
        from priorwise.studies.sensitivity import sensitivity

        return sensitivity(self.result, key, vary, values, event, source, parameters, prob, jobs)

    def tipping_point(
        self,
        key: str,
        vary: str = "loc",
        *,
        event: str,
        threshold: float = 0.975,
        source: int | str | None = None,
        jobs: int | None = None,
    ) -> TippingPoint:
        """The nearest setting at which the event's probability crosses the threshold, or NaN."""
        from priorwise.studies.tipping import tipping_point

        conclusion = self.conclusion(event, number(threshold, "threshold", 0, 1))
        found = tipping_point(self.result, key, vary, conclusion, source, jobs)
        found.sentence = harmless(found.sentence)
        return found

    def prior_sample_size(self, key: str, *, source: int | str | None = None) -> float:
        """How many observations, of the rows that inform its key, a proper belief is worth."""
        from priorwise.results.borrowed import drift_worth
        from priorwise.results.worth import prior_sample_size

        worth = drift_worth(self.result, key)
        return prior_sample_size(self.result, key, source) if worth is None else worth

    def loo(self, *, refit: int = 10, jobs: int | None = None) -> Loo:
        """Leave-one-out: `.elpd` and `.se`. Up to `refit` unreliable rows are refitted.

        Rows that depend on each other, such as a cluster's, are left out together.
        """
        found = self._loo(refit, jobs)
        if found.unreliable:
            warn(found.caveat)
        return found

    def log_evidence(self) -> Evidence:
        """The log marginal likelihood: `.value`, and its Monte Carlo error `.mcse`."""
        found = self._evidence()
        if not found.stable:
            warn(found.caveat)
        return found

    def as_prior(
        self,
        keys: str | Sequence[str] | None = None,
        *,
        tails: str | Belief | type[Belief] | None = None,
        discount: float = 0.0,
        new_group: bool | str | Sequence[str] = False,
        label: str | None = None,
    ) -> dict[str, Belief]:
        """This posterior as `priors` for the next study, on decorrelated combinations.

        `discount` is the share of its information to give up. `new_group` adds the variation
        between groups, for a study that is not one of them. `tails` is then `"mixture"` by default,
        which keeps each law's shape and adds a vague part, and otherwise `"lptn"`.
        """
        from priorwise.results.reuse import as_prior

        return as_prior(self.result, keys, tails, discount, new_group, label)

    def shrinkage(self, prob: float = 0.95) -> pd.DataFrame:
        """The share of the data's estimate that a g-prior keeps, or ridge in each direction."""
        return self._cached(shrinkage, check_prob(prob)).copy()

    def normal_gamma(self) -> NormalGammaPosterior:
        """A conjugate posterior's `mean`, `precision`, `df` and `sum_squares`."""
        return normal_gamma(self.result)

    def discounted(self) -> pd.DataFrame:
        """The rows that heavy-tailed errors treat as outliers, by their positions from 0."""
        return self._cached(discounted).copy()

    def to_dict(
        self, *, event: str | None = None, threshold: float | None = None
    ) -> dict[str, Any]:
        """The model, the summary, the conflicts and any `conclusion`, as values for JSON."""
        conclusion = self._any_conclusion(event, threshold)
        return record(self.result, self.summary(), self._cached(conflicts), conclusion)

    def to_arviz(self, *, pointwise: bool = True) -> DataTree:
        """An ArviZ data tree. Without `pointwise` it has only the posterior, and nothing by row."""
        return to_arviz(self.result, pointwise)

    def plot(self, kind: str | None = None, /, *values: Any, **options: Any) -> Figure:
        """A matplotlib figure. By default it shows the beliefs, or else the coefficients.

        The kinds are `"beliefs"`, `"coefficients"`, `"effects"`, `"predictive"` and `"traces"`;
        `"curves"`, of `adstock` and `saturate`; `"residuals"`, against any columns; and
        `"sensitivity"`, with that method's arguments.
        """
        from priorwise.present.figures import draw

        if kind == "sensitivity":
            check_call("A figure of sensitivity", self.sensitivity, values, options)
            return draw("table", kind, (self.sensitivity(*values, **options),), {})
        if kind in (None, "beliefs", "curves"):
            found = self._cached(conflicts)
            kind = kind or ("beliefs" if found else "coefficients")
            values = values if kind == "coefficients" else (found, *values)
        return draw("fit", kind, (self.result, *values), options)

    def report(
        self,
        path: str | PathLike[str],
        *,
        event: str | None = None,
        threshold: float | None = None,
        title: str | None = None,
        design: Any = None,
        unit: str | None = None,
    ) -> None:
        """Write one self-contained HTML page. It leads with the effect, and with any `event`.

        `design` adds a table from `simulate`, `calibrate` or `sample_size`, or a list of them.
        `unit` says what the observations are, as in `"patients"` or `"visitors"`.
        """
        from priorwise.present.report import write_report
        from priorwise.present.report.design import read_design

        tables, conclusion = read_design(design), self._any_conclusion(event, threshold)
        write_report(self.result, self._cached(conflicts), path, conclusion, title, tables, unit)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write a file for `load`. It holds the fitted rows only if `rows` is true."""
        from priorwise.storage.saving import save_fit

        save_fit(self.result, self._cached(conflicts), path, rows)

    def __repr__(self) -> str:
        return as_text(self._overview())

    def _repr_html_(self) -> str:
        return as_html(self._overview())

    def __reduce__(self) -> tuple[type[Fit], tuple[Result]]:
        return Fit, (without_idle_columns(self.result),)

    def _overview(self) -> list[Section]:
        if overview not in self._answers:
            self._answers[overview] = overview(self.result, self._cached(conflicts))
        return self._answers[overview]

    def _any_conclusion(self, event: str | None, threshold: float | None) -> pd.DataFrame | None:
        if event is None and threshold is not None:
            raise PriorwiseError('A threshold needs an event: add one like event="dose > 0".')
        return None if event is None else self.conclusion(event, threshold)

    def _loo(self, refit: int, jobs: int | None, sets: RowSets | None = None) -> Loo:
        from priorwise.studies.loo import loo

        return self._cached(loo, whole_number("refit", refit, 0), jobs, sets)

    def _evidence(self) -> Evidence:
        from priorwise.studies.evidence import log_evidence

        return self._cached(log_evidence)

    def _cached(self, function: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """function(result, *arguments), worked out once. Copy what the caller could change."""
        key = (function, arguments)
        if key not in self._answers:
            with limited(limit() or self._jobs):  # `compare` comes here by no method of this fit
                self._answers[key] = function(self.result, *arguments)
        return self._answers[key]
