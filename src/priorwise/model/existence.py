"""Whether the data and the priors together integrate to a posterior."""

from __future__ import annotations

from priorwise.model.model import Model


def check_existence(model: Model) -> None:
    """Raise NoPosteriorError, with a prior that mends it, unless the posterior exists."""


def prior_driven(model: Model) -> tuple[str, ...]:
    """Sentences on what only the priors identify."""
    return ()
