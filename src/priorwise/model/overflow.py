"""Refuse a normal belief that, under a log link, asks for means that no number can hold."""

from __future__ import annotations

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.model.describe import brief
from priorwise.model.model import Model, Site
from priorwise.model.streamed import on_sample
from priorwise.priors import Normal

_LARGEST_LOG = 700.0  # beyond which exp overflows
_REACH = 30.0  # of a belief's scales, over which the data may well pull it back
_ROWS = 1000  # what these rows cannot hold, all cannot


def check_overflow(model: Model) -> None:
    """If a key is Σ aᵢ etaᵢ, then some |eta| is at least |key| / Σ |aᵢ|."""
    sites = [site for site in model.sites if isinstance(site.belief, Normal) and _least(site) > 0]
    if not sites or model.curves or not _has_log_link(model):
        return
    if (rows := on_sample(model).rows) is None or not len(main := model.predictors[0].columns):
        return
    matrix = rows.matrix[:: 1 + len(rows.size) // _ROWS]
    units = np.fmax(np.abs(matrix).max(axis=0), 1e-150)
    matrix, keys = matrix / units, np.array([site.weights[main] for site in sites]) / units
    for site, key, own in zip(sites, keys, np.linalg.lstsq(matrix.T, keys.T)[0].T, strict=True):
        spanned = np.allclose(own @ matrix, key, 0, 1e-9 * np.abs(key).max())
        alone = np.count_nonzero(site.weights) == np.count_nonzero(key)
        if spanned and alone and _least(site) > _LARGEST_LOG * np.abs(own).sum():
            raise PriorwiseError(
                f"The belief {brief(site.belief)} on {site.key} would multiply or divide some "
                f"means by more than exp({_LARGEST_LOG:g}), since the {model.family.name} family's "
                "coefficients are logarithms. Check its units, and state it on the log scale, as "
                'with from_interval(low, high, on="log").'
            )


def _least(site: Site) -> float:
    return abs(site.loc) - _REACH * site.belief.scale


def _has_log_link(model: Model) -> bool:
    family, means = model.family.main, np.array([0.25, 0.5])
    return not family.has_sigma and np.allclose(np.abs(family.link(means)), -np.log(means))
