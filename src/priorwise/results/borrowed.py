"""What each earlier study is worth, and which questions only the history can answer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorwise.data.rows import Rows
from priorwise.model.curves import reference_values, summed_weights
from priorwise.model.drifts import level_among
from priorwise.model.history import earlier_rows
from priorwise.model.keys import match
from priorwise.model.model import Model, Study
from priorwise.model.predictors import information_roots, whole_matrix
from priorwise.numerics.arrays import Floats
from priorwise.results.curves import typical_values
from priorwise.results.events import Event
from priorwise.results.predictor import mean_predictors
from priorwise.results.quantities import CurvedAverage, MeanResponse
from priorwise.results.result import Result
from priorwise.results.worth import belief_information, net_of_groups

_ROUNDING = 1e-8  # of a column's length


def history_worth(result: Result) -> tuple[float, ...]:
    """For each earlier study, the patients like its own that tell as much about today's level.

    Its rows give the information A on its level, and its drift's belief has the expected
    information P, as in `worth`. In series they give 1 / (1/A + 1/P). It is NaN if P is undefined.
    """
    if "history" in result.stored or not result.model.history:
        return result.stored.get("history", ())
    scales = typical_values(result)
    pairs = zip(result.model.history, earlier_rows(result.model), strict=True)
    return tuple(_worth(result, study, rows, scales) for study, rows in pairs)


def drift_worth(result: Result, key: str) -> float | None:
    """That of the study whose drift the key names, if it names one."""
    for number, study in enumerate(result.model.history):
        if match(key, [result.model.names[at] for at in study.drifts]):
            return history_worth(result)[number]
    return None


def _worth(result: Result, study: Study, rows: Rows, scales: Floats) -> float:
    model = result.model
    columns = [at for at in study.drifts if not model.predictor_of[at]]
    sites = [site for site in model.sites if site.weights[columns].any() and not site.default]
    if not all(site.belief.shape.proper for site in sites):
        return np.nan
    prior = np.zeros((len(columns), len(columns)))
    for site in sites:
        own = site.weights[columns]
        prior += belief_information(site.belief, scales[0]) * np.outer(own, own)
    roots = information_roots(rows, _information(result, rows, columns, scales)[:1, :1])
    plain = replace(model, further=(), ancillary=(), groups=model.groups[: len(rows.groups)])
    plain = replace(plain, names=tuple(model.names[at] for at in columns))
    rows = replace(rows, matrix=rows.matrix[:, columns], further=())
    root, level = net_of_groups(plain, rows, roots, scales), level_among(rows.matrix)
    data = root.T @ root
    passed = level @ data @ np.linalg.lstsq(data + prior, prior @ level, 1e-300)[0]  # type: ignore[operator]
    return float(passed / np.square(roots).sum() * study.weight * study.observations)


def _information(result: Result, rows: Rows, drifts: list[int], scales: Floats) -> Floats:
    """Each row's if the study fits, so with no drift; but observed information needs its own."""
    model, eta = result.model, mean_predictors(result, rows)
    if model.ancillary or rows.censored:
        log_scale = float(model.unconstrain(scales)[0])
        return model.family.information(eta, rows.response, rows.size, log_scale, True)[1]
    eta[0] -= rows.matrix[:, drifts] @ result.posterior.coefficients[..., drifts].mean(axis=(0, 1))
    return model.family.expected_information(eta, rows.size, scales[0])


def needs_history(alone: Model, event: Event) -> bool:
    """Whether the event is about something that the rows of a model without history cannot tell.

    So is an arm that only the history has. With more columns than rows, only drifts and empty
    columns count, since the priors then settle much else.
    """
    matrix = whole_matrix(alone, alone.rows) if alone.rows else alone.triangle.factor[:, :-1]  # type: ignore[union-attr]
    length = np.linalg.norm(matrix, axis=0)
    length[list(alone.ancillary)] = 1
    asked = []
    for part in event.comparisons():
        weights = np.array([part.weights.get(name, 0.0) for name in alone.names])
        for name, mean in part.means.items():
            if isinstance(mean, CurvedAverage):
                weights = weights + summed_weights(alone, mean.curved, reference_values(alone))
                continue
            assert isinstance(mean, MeanResponse)
            asked.append(part.weights[name] * mean.share @ whole_matrix(alone, mean.rows))
        asked.append(weights)
    if np.array(asked)[:, length == 0].any():
        return True
    held = [column for block in alone.blocks for column in block.columns]
    main = np.setdiff1d(np.flatnonzero(length * (alone.predictor_of == 0)), held)
    if not len(main) or (alone.rows and len(main) > alone.rows.frequency @ alone.rows.size):
        return False
    wanted = (np.array(asked)[:, main] / length[main]).T
    root = np.transpose(np.linalg.qr(matrix[:, main] / length[main], "r"))
    missed = wanted - root @ np.linalg.lstsq(root, wanted, _ROUNDING)[0]
    return bool((np.linalg.norm(missed, axis=0) > 1e-6 * np.linalg.norm(wanted, axis=0)).any())
