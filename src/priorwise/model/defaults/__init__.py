"""The weak priors that stand in where the user gives none.

None depends on how a model is written: on origins, units, reference levels or the table's layout.
"""

from priorwise.model.model import Site

# The endings of a default site's key, which starts with a coefficient's name:
AT_MEANS = " at the column means"  # it is on the level
JOINTLY = " in the joint default"  # it is one of several that make the slopes' prior
NARROWED = " with few events" + JOINTLY  # and that is narrower for some arm


def is_joint_default(site: Site) -> bool:
    """Whether it is one of the sites that mean something only together."""
    return site.default and site.key.endswith(JOINTLY)
