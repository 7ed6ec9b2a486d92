"""One way to analyse a design's studies: together where that is safe, and otherwise one by one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from priorwise.data.prepare import Prepared
from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.levels import Ordered
from priorwise.inference.clusters import check_clusters, clustered
from priorwise.inference.solve import settle, solve
from priorwise.model.build import build_model
from priorwise.model.defaults import AT_MEANS
from priorwise.model.defaults.few_events import Arms
from priorwise.model.defaults.vague import residual_sd
from priorwise.model.defaults.weights import outcome_counts
from priorwise.model.existence import check_existence
from priorwise.model.factors import factors_of
from priorwise.model.history import borrow
from priorwise.model.model import Model
from priorwise.model.response import with_response
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows
from priorwise.results.probability import probability
from priorwise.results.result import Result
from priorwise.studies.simulation import fast
from priorwise.studies.simulation.likelihood import Likelihoods, reduce_studies
from priorwise.studies.simulation.logistic import quickest
from priorwise.studies.simulation.question import MEAN, Question
from priorwise.studies.simulation.target import Targets

_CHAINS, _DRAWS, _BORDERLINE_DRAWS = 4, 500, 4000


@dataclass(frozen=True, eq=False)
class Analysis:
    prepared: Prepared  # its response is a stand-in
    family: Family
    beliefs: Mapping[str, Any]  # priors, sigma and bounds, as `fit` takes them
    # With curves: the same rows, read so that each parameter that has a truth can take that value.
    freed: Prepared | None = field(default=None, kw_only=True)

    @property
    def count(self) -> int:
        """The rows of a study and of its history."""
        return self.prepared.count + sum(len(each.rows.size) for each in self.prepared.history)

    def resized(self, resize: Callable[[Prepared], Prepared]) -> Self:
        """For a study of other rows."""
        return replace(
            self, prepared=resize(self.prepared), freed=self.freed and resize(self.freed)
        )

    def borrowed(self, response: Floats | None = None) -> tuple[Prepared, Model]:
        """The rows and the model that `fit` would have for this response, with any history."""
        prepared, family = self._read(self.prepared, response)
        model = build_model(prepared, family, **self.beliefs)
        check_clusters(model, prepared.clusters)
        return borrow(prepared, model)

    def model(self, response: Floats | None = None) -> Model:
        return self.borrowed(response)[1]

    def own_model(self) -> Model:
        """The study's rows and parameters alone, from which its responses are drawn."""
        own = self.as_true()
        return build_model(*own._read(own.prepared, None), **own.beliefs)

    def as_true(self) -> Self:
        """With curves that can take their true values, and nothing that needs fixed columns."""
        if self.freed is None:
            return self
        known = {key: own for key, own in self.beliefs["priors"].items() if isinstance(own, Real)}
        beliefs = {"priors": known, "sigma": self.beliefs["sigma"]}
        return replace(
            self, prepared=replace(self.freed, clusters=None), beliefs=beliefs, freed=None
        )

    def _read(self, prepared: Prepared, response: Floats | None) -> tuple[Prepared, Family]:
        return prepared if response is None else with_response(prepared, response), self.family

    def is_quick(self, model: Model) -> bool:
        """Whether its studies can be answered together."""
        return self.prepared.clusters is None and fast.is_suited(model)

    def checked_model(self, response: Floats) -> Model:
        """The `model`, after the checks that `fit` makes."""
        model = self.model(response)
        assert model.rows is not None
        if not np.isfinite(response).all():
            raise PriorwiseError("A simulated response overflows. Check the truth's units.")
        self.family.check(model.rows, self.prepared.design.response)
        check_existence(model)
        return model

    def answer(
        self, responses: Floats, question: Question, seed: np.random.SeedSequence
    ) -> tuple[Floats, str | None]:
        """Each study's answer, and the reason for the first failure."""
        generator, reason = np.random.default_rng(seed), None
        answers, kind = np.full((len(responses), question.width), np.nan), np.arange(len(responses))
        if self.is_quick(model := self.model()):
            with np.errstate(all="ignore"):  # what is not finite goes to a full fit
                responses, answers, kind = self._together(model, responses, question, generator)
        for study in np.flatnonzero(np.isnan(answers).any(axis=1)):
            try:
                answers[study] = self.fit(
                    responses[study], question, int(generator.integers(2**62))
                )
            except (PriorwiseError, np.linalg.LinAlgError, ArithmeticError) as error:
                answers[study], reason = np.nan, reason or str(error)
        return answers[kind], reason

    def fit(self, response: Floats, question: Question, seed: int) -> Floats:
        """One study's answer from a full fit, which runs longer if the study is borderline."""
        model = settle(clustered(self.checked_model(response), self.prepared.clusters))
        for draws in (_DRAWS, _BORDERLINE_DRAWS):
            posterior = solve(model, draws, _CHAINS, np.random.SeedSequence([seed, draws]))
            result, check = Result(self.prepared, model, posterior, seed, {}), posterior.convergence
            chances = [probability(result, event) for event in question.events]
            found = np.insert(chances, MEAN, question.error.margin(result.draws).mean())
            effective = np.array(check.effective_draws if check else _CHAINS * draws)
            converged = check is None or check.converged
            if converged and not question.borderline(found, effective, 2.5):
                break
        if not converged:
            raise PriorwiseError("The chains did not converge.")
        return found

    def _together(
        self, model: Model, responses: Floats, question: Question, generator: np.random.Generator
    ) -> tuple[Floats, Floats, Integers]:
        """A response of each distinct kind, its answer if it has one yet, and each study's kind."""
        assert model.rows is not None
        likelihoods = reduce_studies(model.family, model.rows, _with_history(model, responses))
        first, kind = likelihoods.distinct()
        likelihoods, responses = quickest(likelihoods[first]), responses[first]
        answers = np.full((len(first), question.width), np.nan)
        if len(safe := np.flatnonzero(self._exist(model, likelihoods, responses))):
            targets = self._targets(model, likelihoods[safe], responses[safe])
            copies = np.bincount(kind)[safe]
            whole = _with_history(model, responses[safe])
            start = fast.first_guess(model, whole, targets.learned)
            limit = fast.most_strain(model, targets)
            answers[safe] = fast.answer(targets, start, copies, limit, question, generator).answers
        return responses, answers, kind

    def _exist(self, model: Model, likelihoods: Likelihoods, responses: Floats) -> Booleans:
        """Which studies pass `fit`'s checks. Those that cannot differ share one check."""
        alone = ~np.isfinite(responses).all(axis=1)
        if not _held_by_priors(model):
            alone |= likelihoods.one_sided()
        exist, usable = np.zeros(len(responses), bool), np.ones(len(responses), bool)
        if isinstance(model.family, Ordered):  # an empty level presses two cutpoints together
            whole, levels = _with_history(model, responses), range(len(model.family.levels))
            usable = np.all([(whole == level).any(axis=1) for level in levels], axis=0)
            alone |= not _held_by_priors(model)
        for studies in (np.flatnonzero(usable & ~alone), *np.flatnonzero(usable & alone)[:, None]):
            try:
                if len(studies):
                    self.checked_model(responses[studies[0]])
                exist[studies] = True
            except PriorwiseError:
                continue  # each gets a full fit, which says why it fails
        return exist

    def defaults_follow(self, model: Model) -> bool:
        """Whether some priors follow each study's own response."""
        return any(site.default or site.uses_response for site in model.sites)

    def _targets(self, model: Model, likelihoods: Likelihoods, responses: Floats) -> Targets:
        assert model.rows is not None
        models, kind = [model], np.zeros(len(responses), np.int64)
        if self.defaults_follow(model):
            first, kind = distinct_rows(self._followed(model, responses))
            models = [self.model(response) for response in responses[first]]
        return Targets.of(likelihoods, model, models, kind)

    def _followed(self, model: Model, responses: Floats) -> Floats:
        """All that each study's priors take from its response: (studies, some)."""
        rows, own, family, found = model.rows, self.prepared.rows, model.family, list[Floats]()
        assert rows is not None
        assert own is not None
        if any(site.default for site in model.sites):  # they follow its mean, and any few events
            counts = outcome_counts(own, family, responses)
            totals, ordered = counts.sum(axis=-1), isinstance(family, Ordered)
            found += [] if ordered else [totals[0]]
            if family.discrete or ordered:
                short = self.shortfall(model, counts)
                found += [short, totals.min(axis=0) * short.any(axis=1)]
        if any(site.uses_response for site in model.sites):
            shared = family.identity_link and not model.history
            found.append(residual_sd(rows, responses) if shared else np.arange(0.0, len(responses)))
        return np.column_stack(found)

    def shortfall(self, model: Model, counts: Floats) -> Floats:
        """(studies, arms): how far short of events each is, if the slopes have a default."""
        design, rows = self.prepared.design, self.prepared.rows
        assert rows is not None
        on_slopes = any(site.default and not site.key.endswith(AT_MEANS) for site in model.sites)
        return Arms.of(design, rows, np.arange(len(design.names) * on_slopes)).shortfall(counts)


def _with_history(model: Model, responses: Floats) -> Floats:
    """Every study's responses, and then those of the earlier studies, which they all share."""
    assert model.rows is not None
    earlier = model.rows.response[responses.shape[1] :]
    return np.hstack([responses, np.tile(earlier, (len(responses), 1))])


def _held_by_priors(model: Model) -> bool:
    """Whether proper priors fix every coefficient. The default on the level holds only its own."""
    unit = np.eye(len(model.names))
    levels = {name + AT_MEANS: row for name, row in zip(model.names, unit, strict=True)}
    held = [levels.get(f.key, f.weights) for f in factors_of(model) if f.shape.proper]
    return bool(held) and np.linalg.matrix_rank(np.array(held)) == len(unit)
