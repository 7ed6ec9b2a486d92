"""Each belief in full: its source, its parts, its worth and its tipping point."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorwise.data.history import title_of
from priorwise.errors import PriorwiseError
from priorwise.model.describe import brief
from priorwise.model.model import Site
from priorwise.present.beliefs import by_urgency, title
from priorwise.present.document import Facts, Paragraph, Table
from priorwise.present.overview import priors_section
from priorwise.present.page import Heading, Part
from priorwise.present.ratios import core_levels, core_share
from priorwise.present.report.counts import Data
from priorwise.present.report.sensitivity import Sensitivity, natural, source_of
from priorwise.present.words import beside, number
from priorwise.priors import Belief, Mixture
from priorwise.priors.leaves import leaves_of
from priorwise.results.borrowed import history_worth
from priorwise.results.curves import site_draws
from priorwise.results.result import Result
from priorwise.results.worth import belief_information, prior_sample_size
from priorwise.studies.conflicts import Conflict

MOST_DETAILED = 12  # beliefs under a heading of their own. The rest share a table
MOST_LISTED = 300
MOST_OPENING = 3  # that the conclusion speaks of
_MOST_CELLS = 2e6  # in all, of the matrices that are factored to count beliefs in observations


@dataclass(frozen=True)
class Priors:
    data: Data
    found: Sequence[Conflict]
    sensitivity: Sensitivity

    @property
    def result(self) -> Result:
        return self.data.result

    @cached_property
    def _detailed(self) -> list[Conflict]:
        """Those that were varied come first."""
        every = [*(each.conflict for each in self.sensitivity.varied), *by_urgency(self.found)]
        return list({id(each): each for each in every}.values())[:MOST_DETAILED]

    @cached_property
    def _worths(self) -> list[str]:
        rows = self.result.model.rows
        counted = max(_MOST_CELLS // max(rows.matrix.size, 1), 1) if rows else math.inf
        return [self._worth(each, place < counted) for place, each in enumerate(self._detailed)]

    def summary(self) -> list[str]:
        """A few sentences on each of the first beliefs, for the opening."""
        sentences = []
        for conflict, worth in list(zip(self._detailed, self._worths, strict=True))[:MOST_OPENING]:
            name = f"the belief on {title(conflict)}"
            if conflict.study is not None:
                name = f"{title_of(conflict.study)} ({conflict.key})"
            tipping = self.sensitivity.tipping(conflict)
            if worth:
                sentences.append(f"The worth of {name} is {worth}. {tipping}".strip())
            elif tipping:
                sentences.append(f"For {name}: {tipping[0].lower()}{tipping[1:]}")
        return [*sentences, *self._lent_effects()]

    def _lent_effects(self) -> Iterator[str]:
        """A drift of the level protects nothing from a history that compares the arms itself."""
        arms, model = self.data.arms, self.result.model
        for study, own in zip(model.history, self.data.by_arm[1:], strict=True):
            moved = (model.names[at].partition(":")[2] for at in study.drifts)
            if arms and len(own) > 1 and not any(arms.variable in name for name in moved):
                yield (
                    f"The effect of {arms.variable} in {title_of(study.label)} is pooled with "
                    "today's, however far its level drifts, and the worth above leaves that out."
                )

    def parts(self) -> Iterator[Part]:
        for conflict, worth in zip(self._detailed, self._worths, strict=True):
            yield Heading(f"Belief on {conflict.key}")
            yield Facts([(label, text) for label, text in self._facts(conflict, worth) if text])
            if isinstance(conflict.belief, Mixture):
                yield self._components(conflict, conflict.belief)
        detailed = set(map(id, self._detailed))
        if rest := [each for each in self.found if id(each) not in detailed]:
            yield Heading("The other beliefs")
            rows = [(each.key, self._source(each), _in_full(each)) for each in rest[:MOST_LISTED]]
            yield Table(("belief on", "source", "prior"), rows, 3)
            if len(rest) > MOST_LISTED:
                yield Paragraph(f"conflicts() lists all {len(self.found):,}.")
        if self.found:
            yield Heading("Every prior in force")
        for part in priors_section(self.result).parts:
            assert isinstance(part, Facts)
            yield Facts([(label, _shortened(text)) for label, text in part.rows])

    def _facts(self, conflict: Conflict, worth: str) -> Iterator[tuple[str, str]]:
        belief = conflict.belief
        yield "Source", self._source(conflict)
        if isinstance(belief, Mixture):
            yield "Prior", f"a mixture of the {len(belief.leaves)} components below"
        else:
            yield "Prior", _in_full(conflict)
        if belief.shape.proper and not conflict.pooled:
            yield f"Median ({core_share(belief):.0%} interval)", self._spread(conflict, belief)
        improper = "undefined, since the prior is improper" * (not belief.shape.proper)
        yield "Worth", worth or improper
        if conflict.study is not None:
            yield "Shared", "whatever has no drift of its own, such as a slope, is pooled"
        yield "Verdict", f"{conflict.verdict}; {conflict.kept:.0%} of it still acts"
        yield "Tipping point", self.sensitivity.tipping(conflict) or self._why_no_tipping()

    def _why_no_tipping(self) -> str:
        if self.sensitivity.event is None:
            return "none without a conclusion: give the report an event"
        return "not sought here: see Sensitivity"

    def _study(self, conflict: Conflict) -> int:
        return [study.label for study in self.result.model.history].index(str(conflict.study))

    def _source(self, conflict: Conflict) -> str:
        if conflict.study is None:
            return conflict.belief.label or "not stated"
        place = self._study(conflict)
        weight = self.result.model.history[place].weight
        text = f"{title_of(conflict.study)}: {self.data.phrase(place + 1)}"
        text += f", at a weight of {weight:.3g}"
        return text + f"; its drift from {conflict.belief.label}" * bool(conflict.belief.label)

    def _spread(self, conflict: Conflict, belief: Belief) -> str:
        sigma = conflict.scale / conflict.belief.scale
        ends = belief.ppf(core_levels(belief), sigma=sigma).tolist()
        text = "{} ({} to {})".format(*(beside(end, (ends[2] - ends[1]) / 4) for end in ends))
        own = [natural(self.result, conflict, end) for end in ends]
        kind = conflict.ratio or "probability"
        return text + "; {}: {} ({} to {})".format(kind, *own) * bool(own[0])

    def _site(self, conflict: Conflict) -> Site:
        number = self.result.find_site(conflict.key, source_of(conflict, self.found))
        return self.result.model.sites[number]

    def _components(self, conflict: Conflict, belief: Mixture) -> Table:
        site, posterior = self._site(conflict), self.result.posterior
        values = site_draws(self.result, site).ravel()
        shares = belief.shares(values, posterior.hyperparameters[..., 0].ravel())
        rows = [
            (_plain(part), "vague" if vague else "informative", f"{weight:.4g}", f"{share:.3f}")
            for (weight, part, vague), share in zip(belief.leaves, shares, strict=True)
        ]
        return Table(("component", "role", "prior weight", "posterior weight"), rows, 2)

    def _worth(self, conflict: Conflict, counted: bool) -> str:
        """In observations; or, where they cannot be counted, against the data as a whole."""
        belief, unit = conflict.belief, self.data.unit
        if conflict.study is not None:
            worth = history_worth(self.result)[self._study(conflict)]
            told = f"{_rounded(worth)} {unit} for today's level, if it fits"
            return told * math.isfinite(worth)
        if not belief.shape.proper:
            return ""
        with suppress(PriorwiseError):
            if counted:
                text = f"{self._counted(conflict, belief)} {unit}"
                if isinstance(belief, Mixture) and 0 < belief.weight < 1:
                    informative = self._counted(conflict, belief.replace(weight=0))
                    text += f", or {informative} without its vague part"
                return text
        times = belief_information(belief, conflict.scale / belief.scale) * conflict.without_sd**2
        return f"{number(times, 2)} times the data's own information" * bool(np.isfinite(times))

    def _counted(self, conflict: Conflict, belief: Belief) -> str:
        model, own = self.result.model, self._site(conflict)
        sites = tuple(replace(s, belief=belief) if s is own else s for s in model.sites)
        result = replace(self.result, model=replace(model, sites=sites))
        return _rounded(prior_sample_size(result, conflict.key, source_of(conflict, self.found)))


def _rounded(worth: float) -> str:
    return f"{worth:,.0f}" if 10 <= worth < 1e12 else number(worth, 2)


def _plain(belief: Belief) -> str:
    return brief(belief.replace(label=None))


def _in_full(conflict: Conflict) -> str:
    if conflict.pooled:
        return conflict.prior
    if not isinstance(conflict.belief, Mixture):
        return _plain(conflict.belief)
    return " + ".join(f"{w:.4g} × {_plain(part)}" for w, part, _ in leaves_of(conflict.belief))


def _shortened(text: str) -> str:
    is_above = text.startswith("Mixture(") and not text.endswith("(default)")
    return "the mixture above" if is_above else text
