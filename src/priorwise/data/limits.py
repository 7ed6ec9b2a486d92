"""Sizes past which input is refused, before the time or memory is spent."""

from priorwise.errors import PriorwiseError

FORMULA_LENGTH = 500_000  # characters
FURTHER_FORMULAS = 20  # after semicolons
EXPRESSION_LENGTH = 5_000  # characters in one call, such as I(...)
NESTING = 50  # brackets within brackets
OPERATION_DEPTH = 150  # operations on the results of operations, in one call
PRODUCTS = 200_000  # pairs of terms multiplied while a formula is expanded
INTERACTING_FACTORS = 8  # categorical factors in one term
COLUMNS = 20_000
BASIS_SIZE = 200  # columns of one spline
BASES = 1_000  # splines, polynomials and quantiles in one formula
CURVES = 200  # terms such as saturate(x), each with a parameter or more to sample
DEGREE = 30  # of a polynomial or a B-spline
LEVELS = 2_000  # of a factor
RESPONSE_LEVELS = 50  # a row costs their number, and for categories its square in the search
VISITS = 30  # in unstructured errors, whose covariance then has 465 parameters
GROUP_LEVELS = 2_000_000
CORRELATED_EFFECTS = 12  # in one term, which then has 66 correlations
GROUP_COLUMNS = 100  # of one factor or basis, as a slope with independent effects
ESTIMATES = 1_000  # of another tool, as many as may have no shrinkage prior in a sampled fit
COUNT = 9e15  # near 2^53, past which floats skip whole numbers
MAGNITUDE = 1e75  # of a column, and its inverse: the square of a slope stays finite
MATRIX_CELLS = 1_000_000_000  # rows × columns held in memory at once


def enforce(count: int, limit: int, what: str, cure: str = "Use fewer.") -> None:
    if count > limit:
        raise PriorwiseError(f"There may be at most {limit:,} {what}. {cure}")
