"""Sizes that both the default priors and the samplers must respect."""

from priorwise.errors import PriorwiseError

# Coefficients with no shrinkage prior. The default on them and a move of the dense sampler both
# cost their cube, and here a move takes a tenth of a second.
MOST_COLUMNS = 1000


def too_many_columns(count: int) -> PriorwiseError:
    return PriorwiseError(
        f"{count:,} coefficients have no shrinkage prior; the limit is {MOST_COLUMNS:,}. Give "
        "the many columns Horseshoe(), Lasso() or Ridge(), or write a factor of many levels "
        "as (1 | factor)."
    )
