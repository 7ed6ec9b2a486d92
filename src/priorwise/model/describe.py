"""Every prior in force in a model, in words."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from priorwise.data.design.design import Design
from priorwise.families.hazards import LearnedBaseline, ShapedHazards
from priorwise.families.levels import Levelled
from priorwise.model.averages import curved_places, has_calls
from priorwise.model.defaults import AT_MEANS, NARROWED, is_joint_default
from priorwise.model.effects import correlated
from priorwise.model.levels import is_fixed
from priorwise.model.model import Block, Hyperparameter, Model, Site
from priorwise.priors import Spread
from priorwise.priors.base import Powered
from priorwise.priors.beta import Beta, LogitBeta
from priorwise.priors.correlations import HaarPartial
from priorwise.priors.lkj import LKJ, PartialCorrelation
from priorwise.structures.effects import EffectCovariance
from priorwise.structures.errors import Errors
from priorwise.structures.unstructured import DEVIATION, Unstructured

_LISTED = 6
_LONGEST = 300  # characters, which hold a mixture of six
_FURTHER_TEXT = "jointly normal: each row lies about {:g} from their common level"
_CUTPOINTS_TEXT = "{} on their mean at the column means, and on each gap, which is positive"
_GAPS_TEXT = "{} on the gap from the cutpoint below, which is positive"
_LEVELS_TEXT = "{} on the log odds between any two levels, at the column means"
_TEXT_OR_NUMBER = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(\d+\.\d{7,}(?:e[-+]\d+)?)""")


def effective_priors(model: Model, design: Design) -> list[tuple[str, str]]:
    """(what, its prior) for everything in the model. The library's choices end in "(default)"."""
    titles: dict[str, list[str]] = {}
    for title, text in (*_coefficient_priors(model, design), *_other_priors(model)):
        titles.setdefault(text, []).append(title)
    return [(_some([*dict.fromkeys(names)]), text) for text, names in titles.items()]


def _coefficient_priors(model: Model, design: Design) -> Iterator[tuple[str, str]]:
    learned = model.family if isinstance(model.family, LearnedBaseline) else None
    baseline, curved = set(design.ancillary), {model.names[at] for at in curved_places(design)}
    for site in model.sites:
        if design.levels and site.default and site.key.endswith(AT_MEANS):
            level = any(
                each.key == "".join(design.ancillary[:1]) + AT_MEANS for each in model.sites
            )
            text = (_CUTPOINTS_TEXT if level else _GAPS_TEXT) if model.ancillary else _LEVELS_TEXT
            yield site.key.removesuffix(AT_MEANS), _marked(text.format(brief(site.belief)), True)
        elif learned and site.default and site.key.removesuffix(AT_MEANS) in baseline:
            yield site.key.partition("[")[0], _marked(learned.describe_baseline_prior(), True)
        elif any(site.key == model.names[at] for study in model.history for at in study.pooled):
            yield site.key, "0 (pooled)"
        elif not is_joint_default(site):
            text = f"fixed at {site.belief.loc:.12g}" if is_fixed(site) else brief(site.belief)
            text += " per sd of its column" * (site.default and site.key in curved)
            yield _site_title(site, model, design), _marked(text, site.default)
    joint, owner = _joint_columns(model), model.predictor_of * (not design.title)
    for number in range(len(model.predictors)):
        if columns := [at for at in joint if owner[at] == number]:
            deviation = model.family.role(number).deviation
            further = _FURTHER_TEXT.format(deviation) + _narrowed(model, columns)
            text = further if number else _joint_text(model, columns)
            text += ", between any two levels" * bool(design.title)
            yield _some([model.names[at] for at in columns]), _marked(text, True)
    for block in model.blocks:
        yield _block_title(model, block), _marked(block.label, block.default)
    for name in _flat_names(model):
        yield name, "Flat()"


def _other_priors(model: Model) -> Iterator[tuple[str, str]]:
    for group in model.groups:
        law = f"Normal(0, {model.hyperparameters[group.scale].name})"
        yield f"{group.name} effects", "jointly normal in each group" if group.covariance else law
    joint = [at for _, covariance in correlated(model.groups) for at in covariance.scales]
    joint += model.errors.scales if model.errors else ()
    for at, scale in enumerate(model.hyperparameters):
        if (at or model.family.scale_name) and at not in joint:
            yield scale.name, _marked(scale_text(scale, len(model.names)), scale.default)
    for _, covariance in correlated(model.groups):
        yield from _covariance_priors(model, covariance)
    if model.errors:
        yield from _error_priors(model, model.errors)
    for bound in model.bounds:
        ends = (("at least", bound.low), ("at most", bound.high))
        limits = (f"{words} {end:.12g}" for words, end in ends if math.isfinite(end))
        yield model.names[bound.column], " and ".join(limits)


def _covariance_priors(model: Model, covariance: EffectCovariance) -> Iterator[tuple[str, str]]:
    scales, size = [model.hyperparameters[at] for at in covariance.scales], covariance.size
    whitened = ", with the columns centred and whitened"
    for at, first in enumerate(covariance.sets):
        text = scale_text(scales[first], len(model.names))
        text += " on their root mean square" * bool(np.sum(covariance.sets == first) > 1)
        text += whitened * (at not in covariance.as_written)
        yield scales[at].name, _marked(text, scales[at].default)
    more = whitened * (len(covariance.as_written) < size)
    yield covariance.key, _correlations(scales[size], size, more)


def _error_priors(model: Model, errors: Errors) -> Iterator[tuple[str, str]]:
    scale = model.hyperparameters[errors.first]
    if not isinstance(errors, Unstructured):
        text = brief(scale.prior) if scale.learned else scale_text(scale, 0)
        yield scale.name, _marked(text, scale.default)
        return
    text = f"each one's log lies about {DEVIATION:g} from that of sigma, their geometric mean"
    yield f"sigma({errors.column})", _marked(text, True)
    size = len(errors.visits)
    first, *others = (model.hyperparameters[at] for at in errors.scales[size - 1 :])
    mixed = len({isinstance(scale.prior, HaarPartial) for scale in (first, *others)}) > 1
    text = _marked("the right Haar prior, but LKJ(1) where few patients made the visits", True)
    yield f"cor({errors.column})", text if mixed else _correlations(first, size)


def _correlations(first: Hyperparameter, size: int, more: str = "") -> str:
    """The prior on a matrix, from that on its first partial correlation."""
    text = repr(first.prior) if isinstance(first.prior, HaarPartial) else scale_text(first, 0)
    if isinstance(law := first.prior, PartialCorrelation):
        text = brief(LKJ(law.shape - (size - 2) / 2))
    return _marked(text + more, first.default)


def _site_title(site: Site, model: Model, design: Design) -> str:
    number = model.predictor_of[site.weights != 0].min() if model.further else 0
    first = model.names[0]
    if design.levels and site.key in design.ancillary:
        return site.key + " with every column at zero" * bool(design.names)
    if site.default and isinstance(model.family, ShapedHazards) and site.weights[-1]:
        return f"log cumulative hazard at the column means and time {np.exp(site.weights[-1]):.3g}"
    if number:
        columns, design = model.predictors[number].columns, [*design.further.values()][number - 1]
        site, first = replace(site, weights=site.weights[columns]), model.names[columns[0]]
    if has_calls(site.key):  # which says for itself where it stands
        return site.key
    if site.default or not (design.intercept and site.weights[0] and len(design.names) > 1):
        return site.key
    if not (levels := baseline_levels(site, design)):
        return site.key + " with every column at zero" * (site.key == first)
    return f"{site.key} for {_some(levels)}" + ", other columns at zero" * any(
        not factors <= design.references.keys() for factors in design.term_factors.values()
    )


def baseline_levels(site: Site, design: Design) -> list[str]:
    """The reference levels at which a key that holds the intercept stands, as "arm = active"."""
    if not (design.intercept and site.weights[0]):
        return []
    moved = {
        factor
        for term, columns in design.terms.items()
        if site.weights[list(columns)].any()
        for factor in design.term_factors[term]
    }
    return [f"{name} = {level}" for name, level in design.references.items() if name not in moved]


def _narrowed(model: Model, columns: list[int]) -> str:
    found = any(s.key.endswith(NARROWED) and s.weights[columns].any() for s in model.sites)
    return ", narrower for any arm with few events" * found


def _joint_text(model: Model, columns: list[int]) -> str:
    levelled = isinstance(model.family, Levelled)
    main = (model.predictor_of == 0) | levelled
    sites = [site for site in model.sites if site.default and site.weights[main].any()]
    joint = list(filter(is_joint_default, sites))
    text = f"jointly {brief(joint[0].belief)} per sd of any combination of their columns"
    text += _narrowed(model, columns)
    # Without an intercept, the default on the level is on these columns too.
    directions = len(joint) if model.intercept or (levelled and model.ancillary) else len(sites)
    return text + ", but flat along each key" * (directions < len(columns))


def _joint_columns(model: Model) -> list[int]:
    """The coefficients under the joint default, less those with a belief of their own."""
    reached, own = np.zeros(len(model.names), bool), {site.key for site in model.sites}
    for site in model.sites:
        if is_joint_default(site):
            reached |= site.weights != 0
    return [at for at in np.flatnonzero(reached).tolist() if model.names[at] not in own]


def brief(prior: object) -> str:
    """A prior's text, with computed numbers rounded to four digits and long lists cut short."""
    text = _TEXT_OR_NUMBER.sub(
        lambda found: f"{float(f'{float(found[1]):.4g}'):g}" if found[1] else found[0], str(prior)
    )
    text = text.replace(", None]", ", the default vague part]")  # of a Mixture before any fit
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST].rpartition(' ')[0]} ...)"


def _marked(text: str, default: bool) -> str:
    return f"{text} (default)" if default else text


def _some(names: list[str]) -> str:
    if len(names) <= _LISTED:
        return ", ".join(names)
    return f"{', '.join(names[: _LISTED - 1])} and {len(names) - _LISTED + 1:,} more"


def _block_title(model: Model, block: Block) -> str:
    return _some([model.names[at] for at in block.columns]) if block.key == "*" else block.key


def _flat_names(model: Model) -> list[str]:
    """The coefficients with no prior of their own. A default on the level counts as its first's."""
    place = {name: column for column, name in enumerate(model.names)}
    taken = {int(column) for block in model.blocks for column in block.columns}
    taken.update(_joint_columns(model))
    for site in model.sites:
        taken.add(place.get(site.key.removesuffix(AT_MEANS) if site.default else site.key, -1))
    return [name for column, name in enumerate(model.names) if column not in taken]


def scale_text(scale: Hyperparameter, coefficients: int) -> str:
    """Its prior as a user would write it, in a model of so many coefficients."""
    prior, power, name = scale.prior, scale.report_power, scale.name.partition("(")[0]
    chosen = f"chosen by {scale.rule.replace('_', ' ')}" if scale.rule else "fixed"
    if scale.weights is not None:
        return "the geometric mean, over the rows, of what its formula gives"
    if not isinstance(prior, Spread):
        return f"{chosen} at {prior**power:.6g}"
    if scale.rule:
        return chosen
    if isinstance(prior, LogitBeta):
        return brief(Beta(prior.a, prior.b))
    if scale.transform != "log":
        return f"{brief(prior)} on exp({scale.transform}({name}))"
    if isinstance(prior, Powered) and prior.power == power:
        text = brief(prior.spread)
    else:
        # A conjugate prior is written for the variance, and any other for the scale itself.
        exponent = (2 if prior.conjugate and prior.proper else 1) / power
        text = brief(prior) + (f" on {_raised(name, exponent)}" if exponent != 1 else "")
    if traces := scale.tilt - prior.tilt(coefficients):
        text += f" times {_raised(name, traces)}"
    return f"{text}, above {scale.floor:.3g}" if scale.floor else text


def _raised(name: str, exponent: float) -> str:
    forms = {1: name, -1: f"1/{name}", -0.5: f"1/sqrt({name})"}
    return forms.get(exponent, f"{name}^{exponent:g}")
