"""Likelihoods: one small class each."""

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.beta import Beta
from priorwise.families.beta_binomial import BetaBinomial
from priorwise.families.binomial import Binomial
from priorwise.families.categorical import Categorical
from priorwise.families.cox import Cox
from priorwise.families.location import LPTN, Gaussian, Laplace, Student
from priorwise.families.log_link import Gamma, NegativeBinomial, Poisson
from priorwise.families.log_location import LogLogistic, Lognormal
from priorwise.families.ordinal import Ordinal
from priorwise.families.weibull import Exponential, Weibull
from priorwise.families.zeros import Hurdle, ZeroInflated

__all__ = [
    "LPTN",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cox",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "Hurdle",
    "Laplace",
    "LogLogistic",
    "Lognormal",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Student",
    "Weibull",
    "ZeroInflated",
    "resolve",
]


def resolve(family: object) -> Family:
    """The family that a name, a class or an instance stands for."""
    if isinstance(family, Family):
        return family
    exported = (globals()[name] for name in __all__)
    kinds = {kind.name: kind for kind in exported if isinstance(getattr(kind, "name", 0), str)}
    written = family.lower().replace("-", "_") if isinstance(family, str) else ""
    for name, kind in kinds.items():
        if family is kind or written == name:
            return kind()
        for wrapper in (ZeroInflated, Hurdle):
            if written == wrapper.prefix + name:
                return wrapper(kind())
    raise PriorwiseError(
        f"There is no family {family!r}. Choose from {', '.join(kinds)}; put zero_inflated_ or "
        "hurdle_ before a name for more zeros; or give an object from priorwise.families."
    )
