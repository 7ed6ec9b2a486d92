"""Under a log or logit link, offsets that are off its scale, as an exposure without its log is."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.design.evaluate import Evaluator
from priorwise.data.formula.expressions import Node
from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.errors import PriorwiseError, warn
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats

LARGEST_LOG = 50  # no exposure reaches e^50, or 5e21
WIDEST_LOG = 25  # nor do two differ by e^25, or 7e10 times
FARTHEST = 100  # from the median offset; a row e^100 times off its mean is a stray value
ABSURD_RANGE = 8  # a doubtful offset that sets rows 3,000 times apart is refused, not warned of
LEAST_GAIN = 2  # in log likelihood, before the data are said to prefer the logarithm
CLEAR_VUONG = 3  # standard errors of that gain, where nothing else points to an exposure
MOST_COLUMNS = 100  # of the design, in the trial fits

_LOGARITHM = re.compile(r"(?<![a-z])(log|ln)|(log|ln)(?![a-z])", re.IGNORECASE)
_EXPOSURE = re.compile(r"expos|day|week|month|year|yrs|hour|time|duration|pop|area", re.IGNORECASE)


def check_offsets(prepared: Prepared, family: Family, observed: bool) -> None:
    """Refuse, or warn of, `offset(days)` for `offset(log(days))`. `observed`: the response is real.

    An offset is let be if it is ever negative, or is a logarithm by its own formula, or is made of
    predictors, as in `x + offset(2 * x)`, which only moves a slope's origin.
    """
    whole, family = family, family.main
    recipe, glimpse = prepared.design.recipe, prepared.glimpse
    formula = recipe.formula
    if not formula.offsets or prepared.rows is None or glimpse is None or not _logarithmic(family):
        return
    predictors = set(formula.variables(term[0] for term in formula.terms if len(term) == 1))
    nodes = [formula.factors[label] for label in formula.offsets]
    own = [
        node
        for node in nodes
        if node.arguments[0].operation == "column" or not predictors.issuperset(node.variables())
    ]
    evaluator = Evaluator(glimpse, recipe.states)
    for node in own:
        seen = evaluator.numbers(node)
        values = prepared.rows.offset if len(nodes) == 1 else seen
        if values.min() >= 0 and not any(part.operation.startswith("log") for part in node.walk()):
            trial = partial(_gain_from_log, prepared.design, evaluator, seen, whole)
            events = not family.has_trials and np.isin(prepared.rows.values, (0, 1)).all()
            _check_exposure(node, values, family, trial if observed else None, bool(events))
    if own == nodes:
        _refuse_strays(prepared.rows, family, observed)


def _check_exposure(
    node: Node,
    values: Floats,
    family: Family,
    trial: Callable[[], tuple[float, float]] | None,
    events: bool,
) -> None:
    """`events` of 0 or 1 may end their own follow-up, so their fit cannot clear an offset."""
    spread, message = np.ptp(values), _lacks_its_log(node, values, family)
    if values.max() > LARGEST_LOG or spread > WIDEST_LOG:
        raise PriorwiseError(message)
    if not spread or _LOGARITHM.search(node.label):
        return
    likely = bool(_EXPOSURE.search(node.label)) or (spread > 1 and (values % 1 == 0).all())
    if trial is not None:
        gain, error = trial()
        likely = (likely and events) or gain > max(LEAST_GAIN, 0 if likely else CLEAR_VUONG * error)
    if likely:
        message += " If it is a logarithm already, start the column's name with log."
        if spread > ABSURD_RANGE:
            raise PriorwiseError(message)
        warn(message)


def _refuse_strays(rows: Rows, family: Family, observed: bool) -> None:
    """A far offset may stand where it agrees with the response, as for a count that must be 0."""
    usual = np.median(rows.offset)
    gap = rows.offset - usual
    allowed = family.open_side(rows.response, rows.size) if observed else -1
    if (stray := (np.abs(gap) > FARTHEST) & (np.sign(gap) != allowed)).any():
        row = stray.argmax()
        raise PriorwiseError(
            f"The offset is {rows.offset[row]:.3g} in row {rows.position[row] + 1}, against a "
            f"median of {usual:.3g}: too far on the scale of the {family.name} family's link. "
            "Correct the row, or for an exposure write offset(log(exposure))."
        )


def _logarithmic(family: Family) -> bool:
    """Whether the link falls without end as the mean nears zero."""
    return not family.identity_link and family.link(np.array([1e-9]))[0] < -5


def _lacks_its_log(node: Node, values: Floats, family: Family) -> str:
    inner = node.label.removeprefix("offset")
    totals = " Totals of trials go in trials=." if family.has_trials else ""
    return (
        f"`{node.label}` runs from {values.min():.3g} to {values.max():.3g}, and seems to lack its "
        f"logarithm: an offset is on the scale of the {family.name} family's link. For an "
        f"exposure, write offset(log{inner}).{totals}"
    )


def _gain_from_log(
    design: Design, evaluator: Evaluator, term: Floats, family: Family
) -> tuple[float, float]:
    """How much better the rows fit with the term's logarithm, with Vuong's (1989) error."""
    rows = design.rows(evaluator)
    silent, family = np.isnan(family.sides(0, rows.response, rows.size).open), family.main
    positive = np.flatnonzero((term > 0) & ~silent)
    if len(positive) < 2:
        return 0.0, 0.0
    rows, term = rows.take(positive), term[positive]
    logged = replace(rows, offset=rows.offset - term + np.log(term))
    gains = _fitted_densities(logged, family) - _fitted_densities(rows, family)
    scatter = gains - np.average(gains, weights=rows.frequency)
    return float(rows.frequency @ gains), float(np.sqrt(rows.frequency @ scatter**2))


def _fitted_densities(rows: Rows, family: Family) -> Floats:
    """Each row's log likelihood near its maximum, at a scale of 1 and without group effects."""
    from scipy import linalg, optimize

    basis = linalg.orth(rows.matrix[:, :MOST_COLUMNS])

    def evaluate(place: Floats) -> Floats:
        eta = (basis @ place + rows.offset)[None]
        return np.array(family.evaluate(eta, rows.response, rows.size, np.zeros(1)))

    def loss(place: Floats) -> tuple[float, Floats]:
        density, slope, _ = evaluate(place)[:, 0] * rows.frequency
        return -density.sum(), -slope @ basis

    start = (family.start(rows.response, rows.size) - rows.offset) @ basis
    with np.errstate(all="ignore"):
        return evaluate(optimize.minimize(loss, start, jac=True, method="L-BFGS-B").x)[0, 0]
