"""Bayesian regression whose priors step aside when the data contradict them, and say so."""

from importlib import import_module
from typing import TYPE_CHECKING

from priorwise.errors import NoPosteriorError as NoPosteriorError
from priorwise.errors import PriorwiseError as PriorwiseError
from priorwise.errors import PriorwiseWarning as PriorwiseWarning

# Names load on first use. Each is listed here and, for type checkers, below.
# Whatever `priorwise.priors` exports is found without being listed.
_HOMES = {
    "Average": "api.average",
    "average": "api.average",
    "calibrate": "api.design",
    "compare": "api.compare",
    "Fit": "api.fitted",
    "example": "api.example",
    "fit": "api.fit",
    "from_estimates": "api.estimates",
    "History": "data.history",
    "prior_predictive": "api.prior_predictive",
    "load": "api.load",
    "plot": "api.plot",
    "read": "api.read",
    "sample_size": "api.design",
    "simulate": "api.simulate",
    "table": "api.table",
}

if TYPE_CHECKING:
    from priorwise import curves as curves
    from priorwise import families as families
    from priorwise.api.average import Average as Average
    from priorwise.api.average import average as average
    from priorwise.api.compare import compare as compare
    from priorwise.api.design import calibrate as calibrate
    from priorwise.api.design import sample_size as sample_size
    from priorwise.api.estimates import from_estimates as from_estimates
    from priorwise.api.example import example as example
    from priorwise.api.fit import fit as fit
    from priorwise.api.fitted import Fit as Fit
    from priorwise.api.load import load as load
    from priorwise.api.plot import plot as plot
    from priorwise.api.prior_predictive import prior_predictive as prior_predictive
    from priorwise.api.read import read as read
    from priorwise.api.simulate import simulate as simulate
    from priorwise.api.table import table as table
    from priorwise.data.history import History as History
    from priorwise.priors import *  # noqa: F403

    __version__: str
else:

    def _public() -> list[str]:
        errors = ["NoPosteriorError", "PriorwiseError", "PriorwiseWarning"]
        priors = import_module("priorwise.priors").__all__
        return sorted([*_HOMES, *errors, "curves", "families", *priors])

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            value = getattr(import_module(f"priorwise.{_HOMES[name]}"), name)
        elif name in ("curves", "families"):
            value = import_module(f"priorwise.{name}")
        elif name == "__version__":
            value = import_module("importlib.metadata").version("priorwise")
        elif name == "__all__":
            value = _public()
        elif not name.startswith("_") and name in _public():
            value = getattr(import_module("priorwise.priors"), name)
        else:
            raise AttributeError(f"module 'priorwise' has no attribute {name!r}")
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return _public()
