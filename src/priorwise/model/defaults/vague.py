"""The vague part that `robustify` leaves to the model: a normal that is worth one observation.

That is Normal(0, 2) on a logit scale, if that covers the belief. Otherwise it is centred on the
belief, with the variance of the data's estimate times the observations that inform it (Kass and
Wasserman 1995).
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.rows import Rows
from priorwise.families.partial import PartialCox
from priorwise.model.informing import count_rows
from priorwise.model.log_odds import is_logit, is_typical_level, predictor_of_key
from priorwise.model.model import Model, Site
from priorwise.model.predictors import on_link_scale
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Floats
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors import Belief, Mixture, Normal

LOGIT_VAGUE = Normal(0, 2)
_REACH = 8.0  # log odds, beyond which that has no mass to offer data that contradict a belief
_LEAST = 2.0  # times the belief's scale; if one observation says more than that, it is not vague
_WIDER = 10.0  # times the belief's scale, where one observation is no guide
_LOG_SCALES = np.arange(-6, 6, 0.25)  # among which a dispersion is chosen


def has_logit_vague(model: Model, weights: Floats, belief: Belief) -> bool:
    """Not a belief that lies far out, as one on a slope in small units or a far intercept can."""
    return is_logit(model, weights) and abs(belief.loc) + 2 * belief.scale < _REACH


def vague_around(belief: Belief, unit_sd: float) -> Normal:
    """For the sd that one observation gives, which is 0 if the rows are no observations."""
    scale = unit_sd if _LEAST * belief.scale <= unit_sd < np.inf else _WIDER * belief.scale
    return Normal(belief.loc, float(f"{scale:.3g}"), per_sigma=belief.per_sigma)


def with_vague_parts(model: Model, design: Design) -> Model:
    """The model with every vague part filled in."""
    resolver = _Resolver(on_sample(model), design)
    return replace(model, sites=tuple(map(resolver.site, model.sites)))


def residual_sd(rows: Rows, responses: Floats) -> Floats:
    """Of least squares, for each of several responses. Two digits, so that studies can share it."""
    root = np.sqrt(rows.frequency * rows.size)
    matrix = _unit_columns(rows.matrix * root[:, None])[0]
    net = ((responses - rows.offset) * root).T
    fitted, _, rank, _ = np.linalg.lstsq(matrix, net)
    if (spare := rows.frequency.sum() - rank) < 1:
        return np.zeros(len(responses))
    sd = np.linalg.norm(net - matrix @ fitted, axis=0) / np.sqrt(spare)
    return np.array([float(f"{each:.2g}") for each in sd])


def _unit_columns(matrix: Floats) -> tuple[Floats, Floats]:
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    return matrix / lengths, lengths


class _Resolver:
    """Shares its passes over the rows among the keys."""

    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.design, self.own = model, design, model.hyperparameters[0]
        self.inverses: dict[tuple[int, float | None], tuple[Floats, Floats, Floats]] = {}

    def site(self, site: Site) -> Site:
        if not isinstance(belief := site.belief, Mixture) or belief.is_resolved:
            return site
        if has_logit_vague(self.model, site.weights, belief):
            return replace(site, belief=belief.resolved(lambda _: LOGIT_VAGUE))
        unit_sd, uses_response = self._unit_sd(site)
        belief = belief.resolved(lambda each: vague_around(each, unit_sd))
        return replace(site, belief=belief, uses_response=uses_response)

    def _unit_sd(self, site: Site) -> tuple[float, bool]:
        """In the belief's units, and whether the response had a part in it."""
        model, number = self.model, predictor_of_key(self.model, site.weights)
        if number is None or site.weights[list(model.ancillary)].any() or self._known_errors:
            return 0.0, False
        if model.rows is None and not model.family.has_sigma:  # another tool's estimates
            return 0.0, False
        if model.family.has_sigma and number == 0:
            sd = self._per_observation(site.weights, 0, None)
            return (sd, False) if site.belief.per_sigma else (sd * self._sigma, self.own.varies)
        assert model.rows is not None
        plain = model.single and not (self.own.varies or model.rows.censored)
        level = site.loc if plain and is_typical_level(model, site.weights) else None
        return self._per_observation(site.weights, number, level), level is None

    @cached_property
    def _known_errors(self) -> bool:
        """Whether the rows are estimates: sigma is 1, and their weights are 1/se²."""
        weighted = self.design.recipe.weights.var_weights
        return (
            bool(weighted)
            and self.model.family.has_sigma
            and self.own.prior == 1
            and not self.own.varies
        )

    @cached_property
    def _sigma(self) -> float:
        model, prior = self.model, self.own.prior
        if isinstance(prior, float | int) and not self.own.varies:
            return prior
        if model.rows is not None:
            rows = on_link_scale(model.rows, model.family)
            return float(residual_sd(rows, rows.values[None])[0])
        assert model.triangle is not None
        spare, width = model.triangle.count - len(model.names), len(model.names)
        return float(np.linalg.norm(model.triangle.factor[width:, -1]) / np.sqrt(max(spare, 1)))

    def _per_observation(self, weights: Floats, number: int, level: float | None) -> float:
        """The sd of the key's estimate times the root of its count; 0 if nothing estimates it."""
        model = self.model
        if (number, level) not in self.inverses:
            root, matrix = self._weighted(number, level)
            matrix, lengths = _unit_columns(matrix)
            self.inverses[number, level] = root, lengths, np.asarray(np.linalg.pinv(matrix), float)
        root, lengths, inverse = self.inverses[number, level]
        own = weights[model.predictors[number].columns]
        loadings = own / lengths[: len(own)] @ inverse[: len(own)]
        if model.rows is None:
            assert model.triangle is not None
            count = model.triangle.count
        else:
            count = count_rows(self.design, model, model.rows, root * loadings, number)
        return float(np.linalg.norm(loadings) * np.sqrt(count))

    def _weighted(self, number: int, level: float | None) -> tuple[Floats, Floats]:
        """The root of each row's information, with sigma at 1, and the columns times that."""
        model, rows = self.model, self.model.rows
        if rows is None:
            assert model.triangle is not None
            return np.zeros(0), model.triangle.factor[:, :-1]
        if model.family.has_sigma and number == 0:
            each = rows.size
        elif level is not None:
            eta, known = (level + rows.offset)[None], float(self.own.prior)  # type: ignore[arg-type]
            each = model.family.expected_information(eta, rows.size, known)[0, 0]
        else:
            each = self._observed[number, number]
        root, matrix = np.sqrt(rows.frequency * each), (rows, *rows.further)[number].matrix
        if model.family.ancillary_shift:  # its own coefficients stand in for an intercept
            matrix = np.column_stack([matrix, np.ones(len(root))])
        return root, root[:, None] * matrix

    @cached_property
    def _observed(self) -> Floats:
        """Each row's information where it is fitted well, at a rough value of the scale."""
        family, rows = self.model.family, self.model.rows
        assert rows is not None
        family = family.main if isinstance(family, PartialCox) else family
        given = rows.response, rows.size
        eta = np.atleast_2d(family.start(*given))
        if self.own.learned:
            smooth, matrix = eta.copy(), _unit_columns(rows.matrix)[0]
            smooth[0] = rows.offset + matrix @ np.linalg.lstsq(matrix, eta[0] - rows.offset)[0]
            levels = family.total_normaliser(*given, rows.frequency, _LOG_SCALES) + [
                family.evaluate(smooth[None], *given, at)[0][0] @ rows.frequency
                for at in _LOG_SCALES[:, None]
            ]
            log_scale = _LOG_SCALES[np.nanargmax(levels)]
        else:
            log_scale = TRANSFORMS[self.own.transform].unconstrain(self.own.prior)  # type: ignore[arg-type]
        return family.information(eta, *given, float(log_scale), False)[1]
