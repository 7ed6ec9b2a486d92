"""A posterior as plain data. It lets a peer run in a process that never imports priorwise."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np


class Law(NamedTuple):
    """A prior or a family: its class's name in priorwise, and its arguments."""

    kind: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Penalty:
    """Entries of root × β[columns] / (scale, times sigma if `per_sigma`) follow `shape`."""

    columns: np.ndarray
    root: np.ndarray
    shape: str
    per_sigma: bool
    scale: Law


class Series(NamedTuple):
    """Errors that depend on each other: their parameters, and each row's series and time."""

    names: tuple[str, ...]
    level: np.ndarray
    time: np.ndarray


class Correlated(NamedTuple):
    """An intercept and a slope for each group: basis @ w, with the priors on w."""

    names: tuple[str, ...]
    level: np.ndarray
    columns: np.ndarray
    basis: np.ndarray
    spreads: list[Law]
    eta: float


class Channels(NamedTuple):
    """Every column but the intercept is saturate(adstock(x)), with a uniform decay."""

    names: tuple[str, ...]  # of the decays, and then of the halves
    spend: np.ndarray  # (channels, weeks)
    halves: np.ndarray  # the mean and the sd of each one's logarithm, under its prior


@dataclass(frozen=True)
class Target:
    """Columns beyond those that have names are group effects. Names beyond the columns are cuts."""

    names: tuple[str, ...]
    matrix: np.ndarray
    response: np.ndarray
    offset: np.ndarray
    family: Law
    sigma: Law | float
    beliefs: tuple[tuple[np.ndarray, Law], ...] = ()  # the weights of a combination, and its prior
    penalties: tuple[Penalty, ...] = ()
    series: Series | None = None
    correlated: Correlated | None = None
    further: tuple[np.ndarray, ...] = ()  # the columns of a formula for `zero`
    channels: Channels | None = None


@dataclass(frozen=True)
class Run:
    """Draws by name, each (chains, draws), and the time that they took."""

    draws: dict[str, np.ndarray]
    seconds: float


def target_of(problem: Any) -> Target:
    """The posterior that priorwise resolves a problem to, default priors included."""
    from priorwise.data.prepare import prepare
    from priorwise.families import resolve
    from priorwise.model.build import build_model
    from priorwise.model.response import checked
    from priorwise.model.times import for_times

    options = dict(problem.options)
    family = resolve(options.pop("family", "gaussian"))
    prepared = prepare(
        problem.formula, problem.data, binary=family.binary, family=family, reduce=family.gaussian
    )
    prepared, family = for_times(prepared, family, options.get("priors"))
    model = build_model(checked(prepared, family), family, **options)
    rows, scales = model.rows, [law_of(scale.prior) for scale in model.hyperparameters]
    matrix = rows.matrix
    penalties = [
        Penalty(b.columns, b.root, type(b.shape).__name__, b.per_sigma, scales[b.scale])
        for b in model.blocks
        if b.scale is not None  # which leaves out a Weibull's shape
    ]
    for group, members in zip(model.groups, rows.groups, strict=True):
        if group.covariance:
            continue
        count = len(group.levels)
        columns, root = matrix.shape[1] + np.arange(count), np.ones(count)
        penalties.append(Penalty(columns, root, "NormalShape", False, scales[group.scale]))
        matrix = np.hstack([matrix, np.eye(count)[members.level] * members.value[:, None]])
    further, extra = (
        tuple(own.matrix for own in rows.further),
        matrix.shape[1] - rows.matrix.shape[1],
    )
    beliefs = tuple((np.pad(site.weights, (0, extra)), law_of(site.belief)) for site in model.sites)
    given = matrix, rows.response, rows.offset, law_of(family), scales[0]
    series = model.errors and Series(
        (*model.errors.shown,) or ("ar",), rows.series.level, rows.series.time
    )
    structure = tuple(penalties), series, _correlated(model), further, _channels(model)
    return Target(model.names, *given, beliefs, *structure)


def _correlated(model: Any) -> Correlated | None:
    if not (model.groups and (own := model.groups[0].covariance)):
        return None
    *sds, correlation = scales = [model.hyperparameters[at] for at in own.scales]
    names, members = tuple(scale.name for scale in scales), model.rows.groups
    rows = members[0].level, np.column_stack([each.value for each in members])
    laws = [law_of(scale.prior) for scale in sds], correlation.prior.shape
    return Correlated(names, *rows, own.basis, *laws)


def _channels(model: Any) -> Channels | None:
    if not model.curves:
        return None
    pairs = [[model.hyperparameters[at] for at in term.scales] for term in model.curves]
    names = tuple(scale.name for own in zip(*pairs, strict=True) for scale in own)
    halves = np.array([astuple(half.prior) for _, half in pairs])
    return Channels(names, np.array([each.values for each in model.rows.curved.inputs]), halves)


def law_of(prior: Any) -> Any:
    """The plain form of a prior or family. A known number stays one."""
    return prior if np.isscalar(prior) else Law(type(prior).__name__, dict(vars(prior)))
