"""The default on a family's own coefficients. It speaks of the rows' mean linear predictor."""

from __future__ import annotations

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.families.base import Family
from priorwise.model.assign import Assignment
from priorwise.model.defaults import AT_MEANS
from priorwise.model.layout import Layout
from priorwise.model.model import Site
from priorwise.priors import Normal


def ancillary_sites(
    prepared: Prepared, family: Family, layout: Layout, given: Assignment
) -> list[Site]:
    """A site for each row of the family's root that touches no coefficient which a key names."""
    columns, rows, sites = np.array(layout.ancillary, np.int64), prepared.rows, []
    assert rows is not None
    share = rows.frequency / rows.frequency.sum()
    for root, centre in zip(*family.ancillary_prior(), strict=True):
        if given.named.isdisjoint(columns[root != 0].tolist()):
            scale, weights = 1 / np.abs(root).max(), np.zeros(len(layout.names))
            weights[columns] = root * scale
            along = -family.ancillary_shift * weights.sum()
            weights[layout.predictors[0].columns] = along * (share @ rows.matrix)
            belief = Normal(centre * scale - along * (share @ rows.offset), scale)
            name = layout.names[columns[np.abs(root).argmax()]]
            sites.append(Site(name + AT_MEANS, weights, belief, default=True))
    return sites
