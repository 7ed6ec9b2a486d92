"""Gaussian posteriors in closed form, or by quadrature over the one scalar that remains."""

from priorwise.inference.exact.conjugate import Conjugate, closed_form

__all__ = ["Conjugate", "closed_form"]
