"""Estimators for scikit-learn. Each holds its `Fit` as `fit_`, for its summary and conflicts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from priorwise.api.boundary import public
from priorwise.api.fit import fit
from priorwise.api.weights import too_few
from priorwise.data.design.levels import translate
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError
from priorwise.families import Binomial, Family, resolve
from priorwise.families.categorical import Categorical
from priorwise.families.levels import Levelled
from priorwise.numerics.arrays import Floats, distinct_rows
from priorwise.priors import InverseGamma, Ridge
from priorwise.progress import stage
from priorwise.results.levels import level_probabilities
from priorwise.results.predict import row_intervals, row_means
from priorwise.results.summary import estimates

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError('priorwise.sklearn needs an extra: pip install ".[sklearn]"') from error


class _Estimator(BaseEstimator):
    """Arrays become a formula and a frame on the way in, and bypass them on the way out."""

    family: Any
    priors: Any
    bounds: Any
    fit_intercept: bool
    draws: int
    chains: int
    random_state: Any
    n_jobs: int | None = None

    @property
    def _jobs(self) -> int | None:
        return self.n_jobs

    def _weighted(self, X: Floats, y: Any, sample_weight: Any) -> tuple[Floats, Any, Floats | None]:
        """The rows that have any weight, and their weights as counts."""
        if sample_weight is None:
            return X, y, None
        weight = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
        weight = check_array(weight, ensure_2d=False, dtype=float, input_name="sample_weight")
        if weight.shape != y.shape or weight.min() < 0 or not weight.any():
            raise PriorwiseError(
                "sample_weight needs one number for each row: none negative, and not all zero."
            )
        X, y, weight = X[weight > 0], y[weight > 0], weight[weight > 0]
        if too_few(weight.sum(), len(y), X.shape[1] + 1):  # shares, as a boosting method gives
            weight = weight / weight.max()
            weight /= weight.mean()
        return X, y, weight

    def _fit(self, X: Floats, y: Any, weight: Floats | None, **options: Any) -> None:
        if self.fit_intercept not in (True, False):
            raise PriorwiseError(f"fit_intercept is True or False; it is {self.fit_intercept!r}.")
        names = list(getattr(self, "feature_names_in_", (f"x{j}" for j in range(X.shape[1]))))
        # Beside an intercept a constant column says nothing, as in a fold that lacks a category.
        varies = np.ptp(X, axis=0) > 0 if self.fit_intercept else X.any(0)
        keys = [*self.priors] if isinstance(self.priors, Mapping) else []
        named = set(re.findall(r"\w+", str([*keys, *(self.bounds or ())])))
        mentioned = [named.issuperset(re.findall(r"\w+", name)) for name in names]
        self._used = np.flatnonzero(np.logical_or(varies, mentioned))
        used = [names[j].replace("`", "'") for j in self._used]  # keys ignore quotes
        response, weights = (_unused_name(name, names) for name in ("y", "weight"))
        table = pd.DataFrame(X[:, self._used], columns=used, copy=False)
        table[response], table[weights] = y, 1.0 if weight is None else weight
        terms = [str(int(self.fit_intercept)), *(f"`{name}`" for name in used)]
        self.fit_ = fit(
            f"{response} ~ {' + '.join(terms)}",
            table,
            priors=self._priors(used),
            bounds=self.bounds,
            freq_weights=None if weight is None else weights,
            draws=self.draws,
            chains=self.chains,
            seed=_seed(self.random_state),
            **options,
        )

    def _estimates(self, number: int = 0) -> tuple[Floats, float]:
        """One predictor's coefficient for each feature, and its intercept."""
        result, slopes = self.fit_.result, np.zeros(self.n_features_in_)
        predictor = result.model.predictors[number]
        means, _, medians, *_ = estimates(
            result, [result.model.names[at] for at in predictor.columns]
        ).T
        means = np.where(np.isfinite(means), means, medians)  # two rows leave no mean
        slopes[self._used] = means[int(predictor.intercept) :]
        return slopes, float(means[0]) if predictor.intercept else 0.0

    def _priors(self, names: list[str]) -> Any:
        return self.priors

    def _rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        ones, design = np.ones(len(X)), self.fit_.result.design
        matrix = np.column_stack([*[ones] * design.intercept, X[:, self._used]])
        rows = Rows(matrix, np.nan * ones, 0 * ones, ones, ones, np.arange(len(X)))
        level = replace(rows, matrix=ones[:, None])  # all that a further formula has here
        return replace(rows, further=(rows if design.levels else level,) * len(design.further))


@public
class BayesianRegressor(RegressorMixin, _Estimator):
    """Regression with priors by feature name: a frame's columns, or `x0`, `x1`, ... for an array.

    The arguments are those of `priorwise.fit`. Its defaults differ, so that any X can be fitted:
    features without a prior share a `Ridge()` that learns its penalty, and sigma has a very weak
    proper prior. `sample_weight` counts copies of a row, unless its total is too small for that.
    """

    def __init__(
        self,
        priors: Any = None,
        *,
        family: Any = "gaussian",
        sigma: Any = None,
        bounds: Any = None,
        fit_intercept: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.priors, self.family, self.sigma, self.bounds = priors, family, sigma, bounds
        self.fit_intercept, self.random_state = fit_intercept, random_state
        self.draws, self.chains, self.n_jobs = draws, chains, n_jobs

    @stage(None)  # a search or a cross-validation makes many fits, and has its own display
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        X, y, weight = self._weighted(X, y.astype(float), sample_weight)
        if len(y) < 2:
            raise PriorwiseError("sample_weight leaves 1 sample. Give at least two a weight.")
        sigma, family = self.sigma, resolve(self.family)
        if isinstance(family, Levelled):
            raise PriorwiseError(f"The {family.name} family has no mean. Use BayesianClassifier.")
        if sigma is None and family.has_sigma:
            variance = np.average((y - np.average(y, weights=weight)) ** 2, weights=weight)
            variance = variance or y[0] ** 2 or 1.0
            sigma = InverseGamma(1e-6, 1e-6 * (variance if family.identity_link else 1.0))
        self._fit(X, y, weight, family=self.family, sigma=sigma)
        self.coef_, self.intercept_ = self._estimates()
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The mean response and, with `return_std`, the sd of a new observation.

        Where the errors are not Gaussian that sd may not exist, so it is half the width of the
        central 68.3% interval.
        """
        rows, result = self._rows(X), self.fit_.result
        family, posterior = result.model.family, result.posterior
        mean = row_means(result, rows)
        if not return_std:
            return mean
        if not family.gaussian:
            low, high = row_intervals(result, rows, (ndtr(-1), ndtr(1)))[:, 4:].T
            return mean, (high - low) / 2
        if posterior.exact is not None:
            return mean, posterior.exact.linear(rows.matrix, noise=1.0).sd
        # Var = x' Cov(β) x + E sigma², through a root of Cov(β) that keeps its digits.
        draws = posterior.coefficients.reshape(-1, rows.matrix.shape[1])
        root = np.linalg.qr(draws - draws.mean(0), "r") / np.sqrt(len(draws) - 1)
        noise = np.mean(posterior.hyperparameters[..., 0] ** 2)
        return mean, np.sqrt(np.square(rows.matrix @ root.T).sum(1) + noise)

    def _priors(self, names: list[str]) -> Any:
        if self.priors is not None and not isinstance(self.priors, Mapping):
            return self.priors
        given = dict(self.priors or {})
        keys = [name for key in given for name in (key if isinstance(key, tuple) else [key])]
        if set(names) - {str(key).strip("`").replace("`", "'") for key in keys}:
            given.setdefault("*", Ridge())
        return given


@public
class BayesianClassifier(ClassifierMixin, _Estimator):
    """Regression for classes, with priors by feature name.

    Of two classes it models `classes_[1]`. More get the categorical family, unless they are to be
    `"ordinal"`.

    The arguments are those of `priorwise.fit`, whose weak default priors let separable classes and
    wide X be fitted.
    """

    def __init__(
        self,
        priors: Any = None,
        *,
        family: Any = "binomial",
        bounds: Any = None,
        fit_intercept: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.priors, self.family, self.bounds = priors, family, bounds
        self.fit_intercept, self.random_state = fit_intercept, random_state
        self.draws, self.chains, self.n_jobs = draws, chains, n_jobs

    @stage(None)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        kind = getattr(y, "dtype", None)  # an ordered Categorical is about to become an array
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        X, y, weight = self._weighted(X, y, sample_weight)
        self.classes_, outcome = np.unique(y, return_inverse=True)
        family = self._family()
        # Merged and sorted rows give the same draws for a weight of 3 as for three copies.
        first, place = distinct_rows(np.column_stack([X, outcome]))
        y = outcome[first].astype(float) if family.binary else self.classes_[outcome[first]]
        if isinstance(family, Levelled) and family.ordered and getattr(kind, "ordered", False):
            y = pd.Categorical(y, dtype=kind)
        self._fit(X[first], y, np.bincount(place, weight).astype(float), family=family)
        if not family.binary:
            levels = (self.fit_.result.design.recipe.outcomes or {})["levels"]
            if len(levels) > len(self.classes_):  # the family lists some that these rows lack
                self.classes_ = np.unique(levels)
            self._places = [*map(levels.index, translate(self.classes_.tolist(), levels))]
        self.coef_, self.intercept_ = self._by_class()
        return self

    def _family(self) -> Family:
        family, count = resolve(self.family), len(self.classes_)
        if not (family.binary or isinstance(family, Levelled)):
            raise PriorwiseError(
                "A classifier's family is binomial, categorical or ordinal. Use BayesianRegressor."
            )
        if count < 2:
            raise PriorwiseError("y has 1 class. A classifier needs two or more.")
        if count > 2 and family.binary and family != Binomial():
            raise PriorwiseError(
                f"y has {count} classes, and {family!r} takes two. Leave the family out, or use "
                "Ordinal(link) if they have an order."
            )
        return Categorical() if count > 2 and family.binary else family

    def _by_class(self) -> tuple[Floats, Floats]:
        """A row for each of many unordered classes. Ordered ones' intercepts are minus the cuts."""
        model = self.fit_.result.model
        found = [self._estimates(number) for number in range(len(model.predictors))]
        slopes, levels = map(np.array, zip(*found, strict=True))
        if model.ancillary:
            return slopes, -np.array(
                [self.fit_.draws[cut].mean() for cut in model.family.ancillary]
            )
        if model.family.binary:
            return slopes, levels
        table = np.pad(np.column_stack([slopes, levels]), [(1, 0), (0, 0)])[self._places]
        table = table if model.further else table[1:] - table[:1]
        return table[:, :-1], table[:, -1]

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, averaged over the posterior."""
        rows, result = self._rows(X), self.fit_.result
        if result.design.levels:
            return level_probabilities(result, rows)[:, 0, self._places]
        second = row_means(result, rows)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> Any:
        """The likeliest class."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _unused_name(name: str, taken: list[str]) -> str:
    return _unused_name(name + "_", taken) if name in taken else name


def _seed(random_state: Any) -> Any:
    if random_state is None or isinstance(random_state, Integral):
        return random_state
    return int(check_random_state(random_state).randint(10**9))
