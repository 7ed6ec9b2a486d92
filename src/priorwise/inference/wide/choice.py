"""Which models this engine takes, judged by sizes and shapes. It needs no compiler."""

from __future__ import annotations

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.model.model import Block, Model

# An iteration of the dense sampler costs columns³. It is the better choice up to this many:
_HEAVY_COLUMNS, _NORMAL_COLUMNS = 80, 200
MOST_UNSHRUNK = 1000


def is_local(block: Block) -> bool:
    """Whether each coefficient is N(0, a variance of its own), independently given the scales."""
    mixed = block.shape.normal or block.shape.log_mixing(np.zeros(1)) is not None
    return mixed and block.root.ndim == 1 and not block.mean.any()


def is_wide(model: Model) -> bool:
    """Whether the model is better sampled by columns than as a whole."""
    local = [block for block in model.blocks if is_local(block)]
    if any(block.shape.pole for block in local):
        return True
    load = sum(
        len(block.columns) / (_NORMAL_COLUMNS if block.shape.normal else _HEAVY_COLUMNS)
        for block in local
    )
    return load > 1 or (load > 0 and len(model.names) > MOST_UNSHRUNK)


def check_width(model: Model) -> None:
    """Refuse a model that no sampler could finish."""
    unshrunk = len(model.names) - sum(len(b.columns) for b in model.blocks if is_local(b))
    if unshrunk > MOST_UNSHRUNK:
        raise PriorwiseError(
            f"This model must be sampled, and {unshrunk:,} of its coefficients have no shrinkage "
            f"prior; the limit is {MOST_UNSHRUNK:,}. Give the many columns Horseshoe(), Lasso() or "
            "Ridge(), or write a factor of many levels as (1 | factor)."
        )
