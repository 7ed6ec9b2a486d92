"""The methods of a `Fit` that apply it to rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from priorwise.api.boundary import public
from priorwise.api.fitted_data import Origin, fitted_columns
from priorwise.numerics.arrays import Floats
from priorwise.results.contrast import contrast
from priorwise.results.predict import predict
from priorwise.results.result import Result

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@public
class Predicting:
    """Predictions, and comparisons of them."""

    result: Result
    _origin: Origin | None

    def predict(
        self, data: Any, prob: float = 0.95, *, intervals: bool = True, scale: str = "formula"
    ) -> pd.DataFrame:
        """A row for each row of the data, which needs no response column.

        `mean_2.5%` and `mean_97.5%` bound the mean response; `new_2.5%` and `new_97.5%` bound a
        new observation. Without `intervals` only the mean is computed, which is much quicker.
        `scale="response"` undoes a logarithm on the formula's left: the mean is then the amount's.
        """
        return predict(self.result, data, prob, intervals, scale)

    def predict_draws(self, data: Any, kind: str = "mean", *, scale: str = "formula") -> Floats:
        """An array (draws, rows) of mean responses; `kind="new"` adds the noise.

        The rows are drawn jointly, so a sum over them has the right law. `scale` is as in
        `predict`. For categories, the means are probabilities (draws, rows, levels), and a new
        response is its level's place, from 0.
        """
        from priorwise.results.predicted_draws import predict_draws

        return predict_draws(self.result, data, kind, scale)

    def contrast(
        self, data: Any, baseline: Any, kind: str = "difference", prob: float = 0.95, *,
        average: bool = False, by: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:  # fmt: skip
        """The mean response at `data` against that at `baseline`, as a difference or a `"ratio"`.

        Rows are paired in order, and a single row is paired with all the others. With `average`,
        one row compares the two tables' average means, weighed by trials and frequency weights.
        `by` names columns, and gives such a row for each of their values.
        With a logarithm of y on the formula's left, a ratio is of y. For times to an event the
        means are mean times, and `"hazard_ratio"` is a third kind.
        """
        return contrast(self.result, data, baseline, kind, prob, average, by)

    def slopes(
        self, variable: str, by: str | Sequence[str] | None = None, elasticity: bool = False, *,
        data: Any = None, scale: str = "formula", prob: float = 0.95,
    ) -> pd.DataFrame:  # fmt: skip
        """The average marginal effect of a column, through every term that uses it.

        It is averaged over the fitted rows, or those of `data`, within each value of `by`. A
        factor's levels are compared with its reference. An `elasticity` is the percent change in
        the mean for one percent more. `scale` is as in `predict`.
        """
        from priorwise.results.slopes import slopes

        columns = partial(fitted_columns, self.result, self._origin)
        return slopes(self.result, variable, by, bool(elasticity), data, scale, prob, columns)

    def contributions(
        self, by: str | Sequence[str] | None = None, *, scale: str = "response", prob: float = 0.95
    ) -> pd.DataFrame:
        """What each term adds to the fitted rows' total, within each value of `by`.

        A `contribution` is what that total would lose with the term at zero, and the intercept's
        is what is left with all of them at zero. `return` is the contribution for each of the
        `units` in the term's column. A logarithm on the left is undone, unless `scale="formula"`.
        """
        from priorwise.results.contributions import contributions

        columns = partial(fitted_columns, self.result, self._origin)
        return contributions(self.result, by, scale, prob, columns)

    def survival(
        self, data: Any, times: ArrayLike, baseline: Any = None, kind: str = "difference",
        prob: float = 0.95, *, average: bool = False,
    ) -> pd.DataFrame:  # fmt: skip
        """The chance of being free of the event: a row for each row of the data and each time.

        With a `baseline`, it is compared with that table's, as `contrast` does it. With `average`,
        the rows are averaged first, which gives the curve of a population like them.
        """
        from priorwise.results.survival import survival

        return survival(self.result, data, times, baseline, kind, average, prob)

    def restricted_mean(
        self, data: Any, until: ArrayLike, baseline: Any = None, kind: str = "difference",
        prob: float = 0.95, *, average: bool = False,
    ) -> pd.DataFrame:  # fmt: skip
        """The mean time free of the event, up to `until`. The options are those of `survival`."""
        from priorwise.results.survival import restricted_mean

        return restricted_mean(self.result, data, until, baseline, kind, average, prob)
