"""How well a model predicts each row from the others.

A row with a frequency weight stands for that many rows, and one copy is left out at a time. A row
with a variance weight, or with several trials, is one observation and is left out whole. Rows that
depend on each other are left out together: see `loo_sets`.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from priorwise.data.rows import Rows
from priorwise.data.sets import RowSets
from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.inference.clusters import with_clusters
from priorwise.inference.exact.conjugate import Conjugate
from priorwise.inference.exact.cross_validation import leave_out
from priorwise.inference.pareto import largest_reliable_shape, leave_one_out
from priorwise.inference.solve import solve
from priorwise.model.existence import check_existence
from priorwise.model.history import with_own_rows
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.threads import on_cores
from priorwise.results.pointwise import fitted_rows, in_memory, log_likelihood
from priorwise.results.predictor import PredictorDraws, exact_chunks
from priorwise.results.result import Result
from priorwise.studies.loo_sets import dependent_sets, score_set, score_sets
from priorwise.studies.parallel import spread

_MANY = 2e7  # rows × draws, above which rows are first screened with a few draws
_SCREENING_DRAWS = 128
_SLIGHT = 0.01  # a variance of a row's log likelihood, below which its weights are all but even
_NAMED = 10
# Among so few rows, leaving one out widens the posterior into tails that the draws never reach, and
# Pareto's k misses that. So a row is refitted if it adds this much to p_loo.
_FEW_ROWS, _INFLUENTIAL = 15, 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """The expected log predictive density of the rows, each predicted from all the others."""

    elpd: float
    se: float
    p_loo: float  # the effective number of parameters
    refitted: tuple[Any, ...]  # rows, by their positions in the data from 0; or sets, by label
    unreliable: tuple[Any, ...]  # likewise, worst first
    by: str | None  # the column whose sets of rows were left out whole
    _columns: dict[str, Floats] = field(repr=False)
    _labels: np.ndarray = field(repr=False)

    @property
    def pointwise(self) -> pd.DataFrame:
        """By row or set: `elpd` for one copy, `pareto_k` where it was needed, and `frequency`."""
        index = pd.Index(self._labels.copy(), name=self.by or "row")
        return pd.DataFrame(self._columns, index, copy=True)

    @property
    def caveat(self) -> str:
        """A sentence on the unreliable rows, if there are any."""
        if not self.unreliable:
            return ""
        named, more = ", ".join(map(str, self.unreliable[:_NAMED])), len(self.unreliable) - _NAMED
        named += f" and {more:,} more" * (more > 0)
        which = f"whose {self.by} is {named}" if self.by else f"at positions {named} (from 0)"
        return (
            f"Leave-one-out is unreliable, and likely too high, for the rows {which}: the fit "
            "leans on them heavily. Allow more refits with refit=. If that does not help, the "
            "other rows cannot predict them without proper priors."
        )

    def __repr__(self) -> str:
        refits = f" {'Sets' if self.by else 'Rows'} refitted: {len(self.refitted)}."
        refits = f" Left out by {self.by}." * bool(self.by) + refits * bool(self.refitted)
        head = f"elpd {self.elpd:.1f} ± {self.se:.1f}, p_loo {self.p_loo:.1f}.{refits}"
        return f"{head} {self.caveat}".strip()


def loo(result: Result, refit: int, jobs: int | None, sets: RowSets | None = None) -> Loo:
    """Exact where that is cheap; otherwise by PSIS, with up to `refit` unreliable ones refitted.

    It leaves out these sets, or else the fit's own, or else single rows.
    """
    result = in_memory(result)
    rows, sets = fitted_rows(result), sets or dependent_sets(result)
    if any(block.uses_response for block in result.model.blocks):
        raise PriorwiseError(
            "This prior is centred on the response, so no row can be left out of it. Use GPrior() "
            "for a leave-one-out comparison."
        )
    elpd, inside, shape = score_sets(result, sets) if sets else _score_rows(result, rows)
    labels = np.array(sets.labels, object) if sets else rows.position
    frequency = np.ones(len(labels)) if sets else rows.frequency
    suspect = np.flatnonzero(shape > largest_reliable_shape(result.draw_count))
    suspect = suspect[np.argsort(-shape[suspect], kind="stable")]
    chosen = suspect
    if not sets and frequency.sum() <= _FEW_ROWS:
        influential = np.flatnonzero(~np.isnan(shape) & (inside - elpd > _INFLUENTIAL))
        others = np.setdiff1d(influential, suspect)
        chosen = np.append(suspect, others[np.argsort((elpd - inside)[others], kind="stable")])
    tasks = [(result, int(number), sets) for number in chosen[:refit]]
    again = np.full(len(chosen), np.nan)
    again[: len(tasks)] = spread(_refit, tasks, jobs, "Refitting without unreliable rows")
    mended = np.isfinite(again)
    elpd[chosen[mended]] = again[mended]
    return Loo(
        *total(elpd, frequency),
        float(frequency @ (inside - elpd)),
        tuple(labels[chosen[mended]].tolist()),
        tuple(labels[suspect[~mended[: len(suspect)]]].tolist()),
        sets.name if sets else None,
        {"elpd": elpd, "pareto_k": shape, "frequency": frequency},
        labels,
    )


def _score_rows(result: Result, rows: Rows) -> Floats:
    """(3, rows): each one's log density when it is left out and left in, and Pareto's k."""
    table, exact = np.full((3, len(rows.response)), np.nan), result.posterior.exact
    closed = isinstance(exact, Conjugate) and exact.system.scalar is None
    if isinstance(exact, Conjugate) and closed:
        parts = on_cores(lambda part: leave_out(exact, rows.take(part)), exact_chunks(rows))
        table[:2] = np.hstack([*parts])
    elif len(rows.response) * result.draw_count > _MANY:
        table[:2] = _screen(result, rows)
    if len(rest := np.flatnonzero(np.isnan(table[0]))):
        table[:, rest] = _by_importance(result, rows, rest)
    if closed:  # only a row that the others cannot predict has no closed form
        table[2, rest] = np.inf
    return table


def total(values: Floats, frequency: Floats) -> tuple[float, float]:
    """The sum of a value over every copy of the rows, and its standard error."""
    count, whole = frequency.sum(), frequency @ values
    squares = frequency @ (values - whole / count) ** 2
    return float(whole), float(np.sqrt(squares * count / (count - 1)) if count > 1 else np.nan)


def _screen(result: Result, rows: Rows) -> Floats:
    """Both densities of the rows that barely move the fit, as most do among many; else NaN.

    Their log likelihoods are all but normal, so a mean and a variance give both.
    """
    predictor = PredictorDraws(result, max(_SCREENING_DRAWS, int(_MANY / len(rows.response))))

    def scores(part: slice) -> Floats:
        values = log_likelihood(result, predictor, rows, part)
        mean = values.mean(axis=0)
        values -= mean
        variance = np.einsum("ij,ij->j", values, values) / (predictor.count - 1)
        variance[~(variance < _SLIGHT)] = np.nan
        left_out = mean + variance * (0.5 - np.minimum(rows.frequency[part], 1))
        return np.column_stack([left_out, mean + variance / 2])

    return predictor.table(scores, len(rows.response)).T


def _by_importance(result: Result, rows: Rows, numbers: Integers) -> Floats:
    """`_score_rows` for these, by PSIS."""
    predictor = PredictorDraws(result)

    def scores(chunk: slice) -> Floats:
        values = log_likelihood(result, predictor, rows, numbers[chunk])
        power = np.minimum(rows.frequency[numbers[chunk]], 1)
        return leave_one_out(np.ascontiguousarray(values.T), power).T

    return predictor.table(scores, len(numbers)).T


def _refit(result: Result, number: int, sets: RowSets | None) -> float:
    """The score of a set, or of one copy of a row, under a fit without it; NaN if none is sound."""
    rows = fitted_rows(result)
    frequency = rows.frequency.copy()
    if sets:
        frequency[sets.member == number] = 0
    else:
        frequency[number] -= min(frequency[number], 1)
    if (refitted := _with_frequencies(result, frequency, f"without row {number}")) is None:
        return np.nan
    whole, rest = result.posterior.exact, refitted.posterior.exact
    entire = sets.joint if sets else rows.frequency[number] >= 1
    if isinstance(whole, Conjugate) and isinstance(rest, Conjugate) and entire:
        return float(whole.scalars.log_evidence - rest.scalars.log_evidence)
    if sets:
        return score_set(refitted, rows, sets, number)
    values = log_likelihood(refitted, PredictorDraws(refitted), rows, np.array([number]))
    return float(special.logsumexp(values) - np.log(values.size))


def _with_frequencies(result: Result, frequency: Floats, purpose: str) -> Result | None:
    """The fit to the same rows at these frequencies, if it exists and converges."""
    if not frequency.any():
        return None
    others = replace(fitted_rows(result), frequency=frequency).take(np.flatnonzero(frequency))
    model = with_own_rows(result.model, others)
    chains, draws = result.posterior.hyperparameters.shape[:2]
    try:
        check_existence(model)
        if (clusters := result.prepared.clusters) is not None:
            model = with_clusters(model, clusters.name, clusters.member[frequency > 0])
        posterior = solve(model, draws, chains, result.stream(purpose))
    except NoPosteriorError:
        return None
    if posterior.convergence and not posterior.convergence.converged:
        return None
    return replace(result, model=model, posterior=posterior)
