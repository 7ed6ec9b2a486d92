"""Prepared data, a family and the user's priors become a model."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from priorwise.data.design.design import Design
from priorwise.data.design.groups import GroupTerm, correlated_sets
from priorwise.data.prepare import Prepared
from priorwise.data.rows import GroupRows
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.model.assign import Assignment, Keys, as_spread, assign, spread_key
from priorwise.model.bounds import read_bounds
from priorwise.model.columns import ModelColumns
from priorwise.model.defaults.covariances import covariance_of
from priorwise.model.defaults.curves import check_priors, curve_terms, with_curve_defaults
from priorwise.model.defaults.sites import all_default_sites
from priorwise.model.defaults.spreads import default_spread, further_spread
from priorwise.model.defaults.times import shape_blocks
from priorwise.model.defaults.vague import with_vague_parts
from priorwise.model.defaults.weights import row_shares
from priorwise.model.describe import brief
from priorwise.model.errors import check_structure, error_parameters, errors_of, stated_sigma
from priorwise.model.further import (
    family_for,
    family_parameters,
    geometric_mean,
    logarithm_blocks,
    with_parameters,
)
from priorwise.model.keys import CONSTANT, dense, refuse_faint
from priorwise.model.layout import Layout, each_formula
from priorwise.model.log_odds import check_beta
from priorwise.model.model import Block, Bound, Group, Hyperparameter, Model, Site
from priorwise.model.overflow import check_overflow
from priorwise.model.predictors import on_link_scale
from priorwise.numerics.arrays import Floats
from priorwise.priors import Belief, Jeffreys, Spread
from priorwise.priors.base import NormalShape
from priorwise.priors.joint import Part
from priorwise.structures.effects import EffectCovariance


def build_model(
    prepared: Prepared, family: Family, *, priors: Any = None, sigma: Any = None, bounds: Any = None
) -> Model:
    """The model that `fit`'s arguments describe. Whether it has a posterior is checked apart."""
    check_structure(prepared, family)
    design, shaping = prepared.design, prepared.curve_parameters
    readers = family_parameters(family, design) | error_parameters(design)
    keys = Keys(design, readers | {key: each.read for key, each in shaping.items()}, prepared)
    layout, given = keys.layout, assign(keys, priors)
    family = family_for(prepared, with_parameters(family, given.parameters))
    sites = belief_sites(given, layout, family)
    builder = _Builder(prepared, layout, family, given)
    builder.add_joints()
    _check_sigma(family, sigma)
    if family.scale_name in family.further:
        own = _derived_scale(prepared, layout, family, sigma, builder.sigma_priors)
    else:
        sigma = stated_sigma(design, given.parameters, sigma, builder.sigma_priors)
        stated = given.parameters.get(family.scale_name or "", sigma)
        own = _own_scale(prepared, family, stated, builder.sigma_priors, sites)
    builder.add_smooths(own)
    groups = builder.add_groups(own)
    curves, shapes = curve_terms(prepared, given.parameters, 1 + len(builder.scales))
    builder.scales += shapes
    errors, structure = errors_of(prepared, given.parameters, 1 + len(builder.scales))
    limits = read_bounds(keys, bounds)
    builder.add_logarithms(limits)
    builder.blocks += shape_blocks(family, layout, given.named)
    model = Model(
        names=layout.names,
        intercept=prepared.design.intercept,
        family=family,
        rows=prepared.rows,
        triangle=prepared.triangle if family.gaussian else None,
        hyperparameters=_named_apart([own, *builder.scales, *structure], layout.names),
        sites=(*sites, *all_default_sites(builder.formulas, layout, family, given, limits)),
        blocks=tuple(builder.blocks),
        groups=groups,
        bounds=limits,
        further=layout.predictors[1:],
        ancillary=layout.ancillary,
        errors=errors,
        curves=curves,
    )
    return with_whole_beliefs(with_curve_defaults(model, given.named), prepared.design)


def with_whole_beliefs(model: Model, design: Design) -> Model:
    """What only a whole model can settle: vague parts, and whether each belief can stand."""
    check_priors(model)
    check_overflow(model)
    model = with_vague_parts(model, design)
    for site in model.sites:
        check_beta(model, site)
    return model


def _unit_vectors(size: int) -> Floats:
    """The identity matrix, read-only, in memory that grows only with its side."""
    line = np.zeros(2 * size + 1)
    line[size] = 1
    return np.lib.stride_tricks.sliding_window_view(line, size)[size:0:-1]


def belief_sites(given: Assignment, layout: Layout, family: Family) -> list[Site]:
    """A site for each of the beliefs."""
    size = len(layout.names)
    vectors, sites = _unit_vectors(size), []
    for key, terms, belief in given.beliefs:
        weights = {column: weight for column, weight in terms.items() if column != CONSTANT}
        if belief.per_sigma:
            _check_per_sigma(key, belief, family, layout.number_of(max(weights)) > 0)
        refuse_faint(weights.values(), key)
        single = list(weights.values()) == [1.0]
        row = vectors[min(weights)] if single else dense(weights, size)
        offset, curved = terms.get(CONSTANT, 0.0), given.curved.get(key)
        sites.append(Site(key, row, belief, offset=offset, curved=curved))
    return sites


def _check_per_sigma(key: str, belief: Belief, family: Family, further: bool) -> None:
    if further or not family.has_sigma:
        cause = f"the {family.name} family has no sigma"
        if family.has_sigma:
            cause = "only the main formula's coefficients are in sigma's units"
        raise PriorwiseError(
            f"The belief on {key} is per_sigma, but {cause}. "
            f"Use {belief.replace(per_sigma=False, correct_trace=False)!r}, with its scale in "
            "the coefficient's own units."
        )
    if belief.correct_trace and "sigma" in family.further:
        raise PriorwiseError(
            f"The belief on {key} has correct_trace, which changes the prior on a single sigma, "
            f"and here sigma has a formula. Use {belief.replace(correct_trace=False)!r}."
        )


class _Builder:
    """Collects blocks and the scales that they and the groups refer to."""

    def __init__(
        self, prepared: Prepared, layout: Layout, family: Family, given: Assignment
    ) -> None:
        self.layout, self.family, self.given = layout, family, given
        self.formulas = each_formula(prepared)
        self.blocks: list[Block] = []
        self.scales: list[Hyperparameter] = []  # all but the family's own
        self.sigma_priors: list[tuple[str, Spread]] = []  # that joint priors bring, and from which

    def add_joints(self) -> None:
        pieces = []
        for key, columns, joint in self.given.joints:
            label, number = brief(joint), self.layout.number_of(columns[0])
            places = np.array(columns) - self.layout.predictors[number].columns[0]
            family = None if number else self.family
            for part in joint.parts(ModelColumns(self.formulas[number], family, places)):
                own = columns if part.only is None else (columns[part.only],)
                title = key if part.only is None else self.layout.names[own[0]]
                pieces.append((title, own, label, part))
        uses = Counter(part.tuning.name for *_, part in pieces if part.tuning)
        for key, columns, label, part in pieces:
            scale = None
            if tuning := part.tuning:
                name = tuning.name if uses[tuning.name] == 1 else f"{tuning.name}({key})"
                scale = self._add_scale(
                    Hyperparameter(
                        name, tuning.prior, tuning.power, rule=tuning.rule, default=tuning.default
                    )
                )
            self._add_block(key, columns, label, part, scale)

    def add_logarithms(self, bounds: tuple[Bound, ...]) -> None:
        keyed = self.given.named.union(*self.given.combinations, (b.column for b in bounds))
        for block in logarithm_blocks(self.family, self.layout):
            if (column := int(block.columns[0])) in keyed:
                raise PriorwiseError(
                    f"{self.layout.names[column]} takes no prior or bound of its own. Give one "
                    f"prior under the key {block.key!r}, such as Gamma(2, 0.1)."
                )
            self.given.named.add(column)
            self.blocks.append(block)

    def add_smooths(self, sigma: Hyperparameter) -> None:
        for smooth in self.layout.smooths:
            number = self.layout.number_of(smooth.columns[0])
            scale, size = self._add_spread(smooth.name, number, sigma), len(smooth.columns)
            block = Block(
                key=smooth.name,
                label=f"Normal(0, {spread_key(smooth.name)})",
                columns=np.array(smooth.columns),
                root=np.ones(size),
                mean=np.zeros(size),
                shape=NormalShape(),
                per_sigma=False,
                scale=scale,
                default=True,
            )
            self.blocks.append(block)

    def add_groups(self, sigma: Hyperparameter) -> tuple[Group, ...]:
        found = [
            (number, members)
            for number, own in enumerate(self.formulas)
            for members in (own.rows.groups if own.rows else ())
        ]
        groups = []
        for own in correlated_sets(self.layout.groups):
            terms, (number, members) = [self.layout.groups[at] for at in own], found[own[0]]
            if len(own) == 1:
                scale = self._add_spread(terms[0].name, number, sigma, members)
                groups.append(Group(terms[0].name, terms[0].levels, scale))
                continue
            joint = self._add_covariance(terms, number, sigma, [found[at][1] for at in own])
            groups += [
                Group(t.name, t.levels, at, joint) for at, t in enumerate(terms, joint.first)
            ]
        return tuple(groups)

    def _add_block(
        self, key: str, columns: tuple[int, ...], label: str, part: Part, scale: int | None
    ) -> None:
        if part.sigma is not None:
            self.sigma_priors.append((label.partition("(")[0], part.sigma))
        block = Block(
            key=key,
            label=label,
            columns=np.array(columns),
            root=part.root,
            mean=np.zeros(len(columns)) + part.mean,
            shape=part.shape,
            per_sigma=self.family.has_sigma and not self.layout.number_of(columns[0]),
            scale=scale,
            uses_response=part.uses_response,
        )
        self.blocks.append(block)

    def _add_spread(
        self, name: str, number: int, sigma: Hyperparameter, members: GroupRows | None = None
    ) -> int:
        key = spread_key(name)
        if key in self.given.parameters:
            return self._add_scale(Hyperparameter(key, self.given.parameters[key]))
        spread = self._default_spread(number, sigma, members)
        return self._add_scale(Hyperparameter(key, spread, default=True))

    def _add_covariance(
        self, terms: list[GroupTerm], number: int, sigma: Hyperparameter, members: list[GroupRows]
    ) -> EffectCovariance:
        rows, level = self.formulas[number].rows, members[0].level
        assert rows is not None

        def default(size: float) -> Spread:
            return self._default_spread(number, sigma, GroupRows(level, np.full(len(level), size)))

        share = (
            rows.frequency / rows.frequency.sum() if number else row_shares(rows, self.family.main)
        )
        columns, first = np.array([each.value for each in members]), len(self.scales) + 1
        formula, given = self.formulas[number].design.recipe.formula, self.given.parameters
        found, scales = covariance_of(formula, terms, columns, share, given, default, first)
        self.scales += scales
        return found

    def _default_spread(
        self, number: int, sigma: Hyperparameter, members: GroupRows | None
    ) -> Spread:
        own = self.formulas[number]
        if number and not self.formulas[0].design.title:
            assert own.rows is not None
            return further_spread(own.rows, members)
        prior = sigma.prior if sigma.weights is None else Jeffreys()  # derived is not known
        if self.family.has_sigma and own.rows is not None:
            own = replace(own, rows=on_link_scale(own.rows, self.family))
        return default_spread(own, self.family.main, prior, members)

    def _add_scale(self, scale: Hyperparameter) -> int:
        self.scales.append(scale)
        return len(self.scales)


def _check_sigma(family: Family, sigma: Any) -> None:
    if sigma is not None and not family.has_sigma:
        name = family.scale_name
        cure = f"Give its {name} a prior as priors={{{name!r}: ...}}." if name else "Leave it out."
        raise PriorwiseError(f"sigma= has no meaning for the {family.name} family. {cure}")


def _derived_scale(
    prepared: Prepared,
    layout: Layout,
    family: Family,
    sigma: Any,
    brought: list[tuple[str, Spread]],
) -> Hyperparameter:
    if sigma is not None:
        raise PriorwiseError(
            "sigma= has no meaning beside a formula for sigma. Give priors to that formula's "
            "coefficients, which are on the log scale, as in "
            "priors={'sigma~Intercept': Normal(0, 1)}."
        )
    if brought:
        raise PriorwiseError(
            f"{brought[0][0]} includes a prior on a single sigma, and here sigma has a formula. "
            "Use GPrior, Ridge or Normal(..., per_sigma=True)."
        )
    assert prepared.rows is not None
    return geometric_mean(layout, prepared.rows, str(family.scale_name))


def _own_scale(
    prepared: Prepared,
    family: Family,
    sigma: Any,
    brought: list[tuple[str, Spread]],
    sites: list[Site],
) -> Hyperparameter:
    """The family's scale, with the prior stated as `sigma`, a joint prior's, or the default."""
    if brought and (sigma is not None or len({spread for _, spread in brought}) > 1):
        rival = "sigma=" if sigma is not None else "another joint prior"
        raise PriorwiseError(
            f"{brought[0][0]} includes a prior on sigma, and so does {rival}. Keep one: GPrior, "
            "Ridge and Normal(..., per_sigma=True) leave sigma's prior open."
        )
    chosen = brought[0][1] if brought else sigma
    prior = family.default_scale_prior() if chosen is None else as_spread(chosen, "sigma")
    name = family.scale_name or "scale"
    scale = Hyperparameter(name, prior, default=chosen is None, transform=family.transform)
    if not isinstance(prior, Spread):
        return scale
    traces = sum(site.belief.correct_trace for site in sites)
    floor = 0.0 if prepared.rows is None else family.scale_floor(prepared.rows)
    return replace(scale, tilt=prior.tilt(len(prepared.design.names)) + traces, floor=floor)


def _named_apart(
    scales: list[Hyperparameter], names: tuple[str, ...]
) -> tuple[Hyperparameter, ...]:
    """A scale whose name a column has, such as `g`, gets an underscore after it."""
    taken = set(names)
    for place, scale in enumerate(scales):
        name = scale.name
        while name in taken:
            name += "_"
        taken.add(name)
        scales[place] = replace(scale, name=name)
    return tuple(scales)
