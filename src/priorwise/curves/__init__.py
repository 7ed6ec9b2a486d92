"""Curves whose parameters are learned with the coefficients: one small class each."""

from priorwise.curves.base import Curve, Parameter
from priorwise.curves.responses import Adstock, Saturate

__all__ = ["Adstock", "Curve", "Parameter", "Saturate"]
