"""The columns that each factor contributes, alone or in an interaction."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from priorwise.data.columns import Level, listing
from priorwise.data.design.levels import translate
from priorwise.data.formula.expressions import Node
from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats

_CONTRASTS = {
    **dict.fromkeys(["contr.treatment", "Treatment"], "TreatmentContrasts"),
    **dict.fromkeys(["contr.sum", "Sum"], "SumContrasts"),
    **dict.fromkeys(["contr.helmert", "Helmert"], "HelmertContrasts"),
    **dict.fromkeys(["contr.diff", "Diff"], "DiffContrasts"),
    **dict.fromkeys(["contr.poly", "Poly"], "PolyContrasts"),
    "contr.SAS": "SASContrasts",
    "contr.custom": "CustomContrasts",
}


class FactorColumn(NamedTuple):
    name: str
    node: Node
    pick: int | Floats = 0  # which of its indicators or of its basis; or a weight for each level
    reference: str | None = None  # the level that this one is compared with

    def take(self, values: np.ndarray) -> np.ndarray:
        """From the factor's numbers, its basis, or its rows' places among its levels."""
        if isinstance(self.pick, np.ndarray):
            return self.pick[values]
        if values.dtype.kind == "i":
            return values == self.pick
        return values if values.ndim == 1 else values[:, self.pick]


# A factor's full columns; then, if those add up to a constant, reduced ones that cannot.
Codings = list[list[FactorColumn]]


def code_factor(node: Node, state: dict[str, Any]) -> Codings:
    if not (fields := state.get("levels") or state.get("fields")):
        return [[FactorColumn(node.label, node)]]
    full = [FactorColumn(f"{node.label}[{field}]", node, at) for at, field in enumerate(fields)]
    if "contrasts" in node.options:
        return _contrasts(node, full, fields)
    if "levels" in state:
        return [full, _treatment(node, fields, 0)]
    return [full, full[1:]] if state["spans_intercept"] else [full]


def _contrasts(node: Node, full: list[FactorColumn], levels: list[Level]) -> Codings:
    name, arguments, named = node.options["contrasts"]
    if name not in _CONTRASTS:
        raise PriorwiseError(f"In `{node.label}`, {name} is not one of {listing(_CONTRASTS)}.")
    from formulaic.transforms import contrasts

    try:
        named = {"base" if key == "reference" else key: value for key, value in named.items()}
        coder = getattr(contrasts, _CONTRASTS[name])(*arguments, **named)
        if isinstance(coder, contrasts.TreatmentContrasts):
            if arguments or named:
                coder.base = translate([coder.base], levels)[0]
            base = coder.get_drop_field(levels, reduced_rank=False)
            return [full, _treatment(node, levels, levels.index(base))]
        with np.errstate(all="ignore"):
            matrix = np.array(coder.get_coding_matrix(levels), dtype=float)
    except (TypeError, ValueError, IndexError) as error:
        raise PriorwiseError(
            f"The contrasts in `{node.label}` do not suit its levels, {listing(levels)}: {error}"
        ) from error
    pattern, fields = coder.get_factor_format(levels), coder.get_coding_column_names(levels)
    names = (pattern.format(name=node.label, field=field) for field in fields)
    reduced = [FactorColumn(name, node, matrix[:, at]) for at, name in enumerate(names)]
    return [reduced] if isinstance(coder, contrasts.CustomContrasts) else [full, reduced]


def _treatment(node: Node, levels: list[Level], base: int) -> list[FactorColumn]:
    others, reference = (at for at in range(len(levels)) if at != base), str(levels[base])
    return [FactorColumn(f"{node.label}[T.{levels[at]}]", node, at, reference) for at in others]
