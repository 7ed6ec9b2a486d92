"""What priorwise raises and warns of."""


class PriorwiseError(ValueError):
    """A problem that the user can mend. The message names the cause and the cure."""


class NoPosteriorError(PriorwiseError):
    """The data and the priors together do not integrate to a distribution."""


class PriorwiseWarning(UserWarning):
    """A result stands, with something that the user should know."""
