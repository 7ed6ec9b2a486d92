"""What priorwise raises and warns of."""

import importlib
from types import ModuleType


class PriorwiseError(ValueError):
    """A problem that the user can mend. The message names the cause and the cure."""


class NoPosteriorError(PriorwiseError):
    """The data and the priors together do not integrate to a distribution."""


class PriorwiseWarning(UserWarning):
    """A result stands, with something that the user should know."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PriorwiseError(
            f"{purpose} needs the `{extra}` extra. In a clone of priorwise, run: "
            f'pip install ".[{extra}]"'
        ) from error
