"""Where estimates come from: a fitted model, a table, or labelled numbers."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priorwise.data.columns import listing
from priorwise.data.files.formats import read
from priorwise.errors import PriorwiseError

# Headers, in lower case and without punctuation, as R, statsmodels, lifelines and Stata write them.
_NAMES = ("term", "name", "key", "parameter", "covariate", "variable", "parm")
_ESTIMATES = ("estimate", "coef", "coefficient", "est", "beta", "mean", "value", "b")
_ERRORS = ("se", "stderror", "stderr", "secoef", "standarderror", "sd")


class Found(NamedTuple):
    """As `given.aligned` takes them."""

    estimates: Any
    covariance: Any
    se: Any
    df: float | None = None
    origin: str = ""
    notes: tuple[str, ...] = ()


def find(estimates: Any, covariance: Any, se: Any) -> Found:
    """Models are known by their attributes, so neither library is imported."""
    if isinstance(covariance, str | os.PathLike):
        covariance = read(covariance)
    if isinstance(covariance, pd.DataFrame) and covariance.shape[1] == len(covariance) + 1:
        covariance = covariance.set_index(covariance.columns[0])
    if isinstance(estimates, str | os.PathLike | pd.DataFrame):
        table = estimates if isinstance(estimates, pd.DataFrame) else read(estimates)
        return _in_table(table, covariance, se)
    library = next((name for name in _READERS if _comes_from(estimates, name)), None)
    if library is None:
        return Found(estimates, covariance, se)
    try:
        found = _READERS[library](estimates)
    except (AttributeError, ValueError, NotImplementedError) as error:
        raise PriorwiseError(
            f"This {type(estimates).__name__} has no estimates with a covariance "
            f"({str(error)[:200]}). Give a model that has been fitted, and without a penalty."
        ) from error
    if covariance is None and se is None:
        return found
    return found._replace(covariance=covariance, se=se, notes=())


def _comes_from(model: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def _of_statsmodels(result: Any) -> Found:
    """A mixed model gives its fixed effects, and a multinomial one a column for each category."""
    covariance, values = result.cov_params(), getattr(result, "fe_params", result.params)
    if not isinstance(covariance, pd.DataFrame):
        names = result.model.data.cov_names
        covariance = pd.DataFrame(covariance, names, names)
    if not isinstance(values, pd.Series):
        flat = np.asarray(values).ravel("F")
        values = pd.Series(flat, covariance.index[: len(flat)])
    df = None
    if getattr(result, "use_t", False):
        df = getattr(result, "df_resid_inference", None) or result.df_resid
    return Found(values, covariance, None, df, f"statsmodels' {type(result.model).__name__}")


def _of_lifelines(fitter: Any) -> Found:
    """Its covariance is never the robust one, even where its standard errors are."""
    values, errors = fitter.params_, fitter.standard_errors_
    own = np.asarray(fitter.variance_matrix_, float)
    with np.errstate(all="ignore"):
        stretch = errors[values.index].to_numpy() / np.sqrt(np.diag(own))
    covariance = pd.DataFrame(own * stretch * stretch[:, None], values.index, values.index)
    note = "The standard errors are robust. lifelines keeps only the model's correlations."
    notes = (note,) * (not np.allclose(stretch, 1))
    return Found(values, covariance, None, None, f"lifelines' {type(fitter).__name__}", notes)


_READERS = {"statsmodels": _of_statsmodels, "lifelines": _of_lifelines}


def _in_table(table: pd.DataFrame, covariance: Any, se: Any) -> Found:
    """A row for each estimate. Its name is in a column, or else in the index."""
    headers = [re.sub(r"[\W_]", "", str(header).casefold()) for header in table.columns]

    def column(words: tuple[str, ...]) -> pd.Series | None:
        return next((table.iloc[:, headers.index(w)] for w in words if w in headers), None)

    table = table.dropna(how="all")
    names, values, errors = map(column, (_NAMES, _ESTIMATES, _ERRORS))
    if names is None and table.index.dtype.kind in "iu" and table.shape[1]:
        names = None if pd.api.types.is_numeric_dtype(table.iloc[:, 0]) else table.iloc[:, 0]
    index = table.index if names is None else pd.Index(names)
    unnamed = names is None and table.index.dtype.kind in "iu"
    if unnamed or values is None or (errors is None and covariance is None and se is None):
        raise PriorwiseError(
            "A table of estimates needs the columns term, estimate and, unless their covariance "
            f"is given, se. This one has {listing(table.columns)}."
        )
    if covariance is None and se is None and errors is not None:
        se = errors.set_axis(index)
    return Found(values.set_axis(index), covariance, se)
