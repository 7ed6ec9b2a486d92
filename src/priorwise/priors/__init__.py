"""Priors: one small class each."""

from priorwise.priors.base import Belief, Prior, Shape, Spread, prior
from priorwise.priors.beliefs import CTN, LPTN, Normal, RobustMixture, Student
from priorwise.priors.beta import Beta
from priorwise.priors.conjugate import NormalGamma, UnitInformation
from priorwise.priors.joint import Joint
from priorwise.priors.lkj import LKJ
from priorwise.priors.mixture import Mixture
from priorwise.priors.shrinkage import DoublePareto, Horseshoe, Lasso, Ridge
from priorwise.priors.spreads import (
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudent,
    InverseGamma,
    Jeffreys,
    LogNormal,
    Lomax,
)
from priorwise.priors.zellner import GPrior, HyperG, HyperGN, ZellnerSiow

__all__ = [
    "CTN",
    "LKJ",
    "LPTN",
    "Belief",
    "Beta",
    "DoublePareto",
    "Exponential",
    "Flat",
    "GPrior",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudent",
    "Horseshoe",
    "HyperG",
    "HyperGN",
    "InverseGamma",
    "Jeffreys",
    "Joint",
    "Lasso",
    "LogNormal",
    "Lomax",
    "Mixture",
    "Normal",
    "NormalGamma",
    "Prior",
    "Ridge",
    "RobustMixture",
    "Shape",
    "Spread",
    "Student",
    "UnitInformation",
    "ZellnerSiow",
    "prior",
]
