"""The default on the coefficients of a further formula, such as that for log sigma.

It is the g-prior of `coefficients`, with each row weighed by its leverage. So each row's predictor,
and each level of a factor however few its rows, has a prior sd of about its role's `deviation`
around their common level. The level of log sigma is flat, as it is without a formula, so the units
of the response do not matter.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg

from priorwise.data.prepare import Prepared
from priorwise.data.rows import Rows
from priorwise.families.roles import Role
from priorwise.model.assign import Assignment
from priorwise.model.defaults.coefficients import open_columns, sites_on_columns
from priorwise.model.defaults.few_events import marked, yes_or_no_contrasts
from priorwise.model.model import Bound, Model, Predictor, Site
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors import Normal

LONE_DEVIATION = 1.0  # for a row with its own mean and its own sigma, of which it says nothing
_WHOLE = 1 - 1e-9  # a leverage


def further_sites(
    main: Prepared, own: Prepared, predictor: Predictor, role: Role, given: Assignment,
    bounds: tuple[Bound, ...], width: int,
) -> list[Site]:  # fmt: skip
    """Normal priors on what the user's keys leave open. `own` is that formula's design and rows."""
    rows = own.rows
    if rows is None or not len(predictor.columns):
        return []
    start, given = int(predictor.columns[0]), given.on(predictor.columns)
    limits = [replace(b, column=b.column - start) for b in bounds if b.column in predictor.columns]
    columns, named = open_columns(own, given, tuple(limits))
    if named.all():
        return []
    leverage = _leverage(rows, columns)
    level = None if role.level_sd is None else 0.0 - np.average(rows.offset, weights=leverage)
    per_sd = role.deviation / np.sqrt(leverage.sum())
    lone = (leverage > _WHOLE) & (rows.frequency <= 1) & (role.link != "logit")
    if lone.any() and main.rows is not None:
        lone &= _leverage(main.rows, np.arange(len(main.design.names))) > _WHOLE
    apart = (rows.matrix[lone] - own.column_mean) * per_sd / LONE_DEVIATION
    share = leverage / leverage.sum()
    few = apart[:0]
    if role.link == "logit" and not role.plateau and main.rows is not None:  # a hurdle's zeros
        few = per_sd * yes_or_no_contrasts(own.design, rows, main.rows.response == 0, columns)
    stated = own, given, columns, named, share, level, per_sd, np.vstack([apart, few])
    sites = marked(sites_on_columns(*stated, level_sd=role.level_sd or 0), few)
    after = width - start - len(predictor.columns)
    return [replace(site, weights=np.pad(site.weights, (start, after))) for site in sites]


def default_in_place_of(model: Model, site: Site) -> Site | None:
    """The whole default's marginal on a key, if its predictor has no posterior without a prior."""
    model = on_sample(model)
    number, *others = np.unique(model.predictor_of[site.weights != 0]).tolist()
    if others or not 0 < number <= len(model.further) or model.rows is None:
        return None
    role, rows = model.family.role(number), model.rows.further[number - 1]
    if not (role.plateau and role.level_sd):
        return None
    columns = model.further[number - 1].columns
    smooth = [column for block in model.blocks if block.default for column in block.columns]
    own = np.flatnonzero(~np.isin(columns, smooth) | (site.weights[columns] != 0))
    leverage = _leverage(rows, own)
    mean = np.average(rows.matrix[:, own], axis=0, weights=leverage)
    apart = (rows.matrix[:, own] - mean) * np.sqrt(leverage)[:, None] / role.deviation
    root = np.vstack([mean / role.level_sd, np.linalg.qr(apart, "r")])
    length = np.fmax(np.linalg.norm(root, axis=0), 1e-300)
    loadings = np.linalg.lstsq((root / length).T, site.weights[columns[own]] / length)[0]
    level = -np.average(rows.offset, weights=leverage) / role.level_sd
    belief = Normal(level * loadings[0], float(np.linalg.norm(loadings)) or role.deviation)
    return Site(site.key, site.weights, belief, default=True)


def _leverage(rows: Rows, columns: Integers) -> Floats:
    """Of all the copies of each row, among these columns and a constant. It sums to their rank."""
    matrix, share = rows.matrix[:, columns], rows.frequency / rows.frequency.sum()
    matrix = matrix - matrix[0]  # so that a constant column is exactly zero
    matrix = (matrix - share @ matrix) * np.sqrt(share)[:, None]
    basis = linalg.orth(matrix / np.fmax(np.linalg.norm(matrix, axis=0), 1e-300), 1e-10)
    return share + np.square(basis).sum(axis=1)
