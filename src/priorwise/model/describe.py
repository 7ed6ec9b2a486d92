"""Every prior in force in a model, in words."""

from __future__ import annotations

import re
from itertools import groupby

from priorwise.model.defaults import AT_MEANS
from priorwise.model.model import Block, Model, Scale
from priorwise.priors import Spread
from priorwise.priors.base import Powered

_LISTED = 6
_LONGEST = 200
_TEXT_OR_NUMBER = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(\d+\.\d{7,}(?:e[-+]\d+)?)""")


def effective_priors(model: Model) -> list[tuple[str, str]]:
    """(what, its prior) for everything in the model. The library's choices end in "(default)"."""
    listed = []
    for (belief, default), sites in groupby(model.sites, lambda site: (site.belief, site.default)):
        listed.append((_some([site.key for site in sites]), _marked(brief(belief), default)))
    listed += [
        (_block_title(model, block), _marked(brief(block.label), block.default))
        for block in model.blocks
    ]
    if flat := _flat_names(model):
        listed.append((_some(flat), "Flat()"))
    listed += [
        (f"{group.name} effects", f"Normal(0, {model.scales[group.scale].name})")
        for group in model.groups
    ]
    scales = model.scales if model.family.scale_name else model.scales[1:]
    listed += [(scale.name, _marked(_scale_text(scale), scale.default)) for scale in scales]
    listed += [
        (model.names[bound.column], f"bounded from {bound.low:g} to {bound.high:g}")
        for bound in model.bounds
    ]
    return listed


def brief(prior: object) -> str:
    """A prior's text, with computed numbers rounded to four digits and long lists cut short."""
    text = _TEXT_OR_NUMBER.sub(
        lambda found: f"{float(f'{float(found[1]):.4g}'):g}" if found[1] else found[0], str(prior)
    )
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST].rpartition(' ')[0]} ...)"


def _marked(text: str, default: bool) -> str:
    return f"{text} (default)" if default else text


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) <= _LISTED:
        return ", ".join(names)
    return f"{', '.join(names[: _LISTED - 1])} and {len(names) - _LISTED + 1:,} more"


def _block_title(model: Model, block: Block) -> str:
    return _some([model.names[at] for at in block.columns]) if block.key == "*" else block.key


def _flat_names(model: Model) -> list[str]:
    """The coefficients with no prior of their own. A default on the level counts as its first's."""
    place = {name: column for column, name in enumerate(model.names)}
    taken = {int(column) for block in model.blocks for column in block.columns}
    for site in model.sites:
        taken.add(place.get(site.key.removesuffix(AT_MEANS) if site.default else site.key, -1))
    return [name for column, name in enumerate(model.names) if column not in taken]


def _scale_text(scale: Scale) -> str:
    prior, power = scale.prior, scale.report_power
    chosen = f"chosen by {scale.rule.replace('_', ' ')}" if scale.rule else "fixed"
    if not isinstance(prior, Spread):
        return f"{prior**power:.6g}, {chosen}"
    if scale.rule:
        return chosen
    if isinstance(prior, Powered) and prior.power == power:
        text = brief(prior.spread)
    else:
        # A conjugate prior is written for the variance, and any other for the scale itself.
        exponent = (2 if prior.conjugate and prior.proper else 1) / power
        text = brief(prior) + (f" on {scale.name}^{exponent:g}" if exponent != 1 else "")
    if scale.tilt:
        text += f", with a factor of {scale.name}^{scale.tilt:g}"
    if scale.floor:
        text += f", above {scale.floor:.3g}"
    return text
