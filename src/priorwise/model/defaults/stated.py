"""The hyperparameters whose stated priors get a verdict: curves', and a series' correlation."""

from __future__ import annotations

from dataclasses import replace

from priorwise.data.design.curves import default_of
from priorwise.data.prepare import Prepared
from priorwise.model.curves import curve_scales
from priorwise.model.defaults.curves import with_curve_defaults
from priorwise.model.errors import errors_of
from priorwise.model.model import Model
from priorwise.priors import Spread
from priorwise.priors.correlations import Truncated


def stated_hyperpriors(model: Model) -> list[int]:
    """Their places. Flat and LKJ priors state no belief, here as elsewhere."""
    places = list(curve_scales(model))
    if model.errors and model.errors.stationary:
        own = model.hyperparameters[model.errors.first]
        on_range = own.transform == "log" and isinstance(own.prior, Spread) and own.prior.proper
        if on_range or isinstance(own.prior, Truncated):
            places.append(model.errors.first)
    return [at for at in places if not model.hyperparameters[at].default]


def without_hyperpriors(prepared: Prepared, model: Model) -> Model:
    """With the defaults in place of those priors."""
    if not (places := stated_hyperpriors(model)):
        return model
    scales = list(model.hyperparameters)
    for at in places:
        if parameter := prepared.curve_parameters.get(scales[at].name):
            scales[at] = replace(scales[at], prior=default_of(parameter), default=True)
        else:
            _, (scales[at],) = errors_of(prepared, {}, at)
    return with_curve_defaults(replace(model, hyperparameters=tuple(scales)))
