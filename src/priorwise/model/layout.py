"""The coefficients of all of a model's formulas in one row: the main one's, then `sigma~...`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from priorwise.data.design.design import Design, Smooth
from priorwise.data.design.groups import GroupTerm
from priorwise.data.prepare import Prepared
from priorwise.data.summaries import Moments
from priorwise.errors import PriorwiseError
from priorwise.model.model import Predictor


@dataclass(frozen=True, eq=False)
class Layout:
    """What a `Design` says of one formula, for all of them."""

    names: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    references: Mapping[str, str]
    smooths: tuple[Smooth, ...]
    groups: tuple[GroupTerm, ...]  # in the order of `Rows.all_groups`
    predictors: tuple[Predictor, ...]  # the main one first

    @classmethod
    def of(cls, design: Design) -> Layout:
        names: list[str] = []
        references: dict[str, str] = {}
        terms, smooths, groups, predictors = {}, [], [], []
        for name, own in ((design.title, design), *design.further.items()):
            start = len(names)
            names += (each if each in own.drifts else qualified(name, each) for each in own.names)
            predictors.append(Predictor(name, np.arange(start, len(names)), own.intercept))
            for term, columns in own.terms.items():
                terms[qualified(name, term)] = tuple(start + at for at in columns)
            prefix = "" if design.title else name  # every category has the same
            references |= {qualified(prefix, key): level for key, level in own.references.items()}
            smooths += [
                Smooth(qualified(name, smooth.name), tuple(start + at for at in smooth.columns))
                for smooth in own.smooths
            ]
            groups += [replace(group, prefix=qualified(name, "")) for group in own.groups]
        if design.title:
            terms = _in_every_category(design, predictors[: len(design.levels) - 1]) | terms
        for name in design.ancillary:  # cut[1] belongs to the term `cut`
            term = name.partition("[")[0]
            terms[term] = (*terms.get(term, ()), len(names))
            names.append(name)
        for twice in set(names[: len(design.names)]).intersection(names[len(design.names) :]):
            raise PriorwiseError(f"Two coefficients would be named `{twice}`. Rename that column.")
        return cls(tuple(names), terms, references, (*smooths,), (*groups,), (*predictors,))

    @property
    def ancillary(self) -> tuple[int, ...]:
        """The columns of the family's own coefficients, which come last."""
        return tuple(range(sum(len(each.columns) for each in self.predictors), len(self.names)))

    def number_of(self, column: int) -> int:
        """The number of the predictor that has this coefficient."""
        ends = np.cumsum([len(predictor.columns) for predictor in self.predictors])
        return int(np.searchsorted(ends, column, "right"))


def _in_every_category(design: Design, predictors: list[Predictor]) -> dict[str, tuple[int, ...]]:
    """A term or a column, with no level before it, stands for its copies in all of them."""
    own: dict[str, tuple[int, ...]] = {
        name: (at,) for at, name in enumerate(design.names) if name not in design.drifts
    }
    own = {**own, **design.terms}
    return {
        name: tuple(int(each.columns[at]) for each in predictors for at in columns)
        for name, columns in own.items()
    }


def qualified(predictor: str, name: str) -> str:
    """The name by which users know a column, a term or a group term of a predictor."""
    return f"{predictor}~{name}" if predictor else name


def each_formula(prepared: Prepared) -> list[Prepared]:
    """Each formula's design and rows, as if it were the only one, but with qualified names."""
    main, further = prepared.design, prepared.rows.further if prepared.rows else ()
    names = tuple(qualified(main.title, column) for column in main.names)
    found = [replace(prepared, design=replace(main, names=names))]
    for (name, design), rows in zip(prepared.design.further.items(), further, strict=True):
        design = replace(design, names=tuple(qualified(name, column) for column in design.names))
        mean = sd = np.zeros(0)
        if design.names:
            moments = Moments.of(rows.matrix, rows.frequency)
            mean, sd = moments.mean, moments.sd()
        found.append(replace(prepared, design=design, rows=rows, column_mean=mean, column_sd=sd))
    return found
