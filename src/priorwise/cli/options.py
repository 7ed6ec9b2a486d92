"""The options that describe a model, for every command that fits one."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from priorwise.errors import PriorwiseError
from priorwise.examples import example_path

Switch = Annotated[bool, Parameter(negative="", show_default=False)]
Repeated = Annotated[
    list[str],
    Parameter(negative="", show_default=False, allow_leading_hyphen=True, json_list=False),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    """What `priorwise.fit` and `priorwise.simulate` both take, as text.

    Args:
        family: gaussian, student, laplace, lptn, binomial, beta_binomial, poisson,
            negative_binomial, gamma, lognormal, beta, ordinal or categorical. For more zeros, put
            zero_inflated_ or hurdle_ before the name. For Surv(time, event): cox, weibull,
            exponential, lognormal or loglogistic.
        cuts: For the cox family, the times between which the baseline is constant, as in 30,90.
        link: Of the binomial or ordinal family: logit or probit; for the binomial, also cloglog.
        sigma: A prior on the error's scale, or a number when it is known.
        bound: NAME=LOW:HIGH, a hard limit. Leave a side open, as in "price=:0". Repeatable.
        trials: The column of binomial totals, or arithmetic such as "alive + dead".
        event: Which of a binomial response's two labels to model, or which status is the event.
        freq_weights: A column that says how many times each row counts.
        var_weights: A column that divides each row's error variance.
        cluster: A column of labels, for rows that depend on each other.
        sheet: The sheet of an Excel file, by name.
        seed: Fixes every random step.
    """

    family: str = "gaussian"
    link: str | None = None
    cuts: str | None = None
    sigma: str | None = None
    bound: Repeated = field(default_factory=list)
    trials: str | None = None
    event: str | None = None
    freq_weights: str | None = None
    var_weights: str | None = None
    cluster: str | None = None
    sheet: str | None = None
    seed: int | None = None

    def keywords(self) -> dict[str, Any]:
        """The options as the library's keyword arguments."""
        from priorwise.cli import parsing

        plain = vars(self).keys() - {"prior", "priors", "family", "link", "cuts", "sigma", "bound"}
        plain -= HistoryOptions.__dataclass_fields__.keys()
        return {name: getattr(self, name) for name in plain} | {
            "family": parsing.family(self.family, self.link, self.cuts),
            "sigma": parsing.sigma(self.sigma),
            "bounds": parsing.bounds(self.bound),
        }


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PriorOptions:
    """As the last base class, these come first in the help.

    Args:
        prior: KEY=PRIOR, as in "dose=LPTN(0.4, 0.1)". Repeat it for other keys, or for several
            sources on one key. A prior with no key is for all other slopes.
        priors: A table of beliefs, with the columns key, prior and, if you like, source.
    """

    prior: Repeated = field(default_factory=list)
    priors: Path | None = None


@dataclass(frozen=True, kw_only=True)
class HistoryOptions:
    """Earlier patients, as text.

    Args:
        history: A file of an earlier study's rows, to borrow from. Repeat it for several studies.
        drift: How far their level may lie from today's: a belief, or 0 to pool. Repeat it as
            KEY=PRIOR for coefficients that may drift too.
        history_weight: The power on their likelihood, from 0 to 1: one, or one for each study.
    """

    history: Repeated = field(default_factory=list)
    drift: Repeated = field(default_factory=list)
    history_weight: Repeated = field(default_factory=list)

    @property
    def history_files(self) -> list[Path]:
        return [*map(data_path, self.history)]

    def studies(self) -> Any:
        """What the library takes as `history`."""
        from priorwise.cli import parsing

        return parsing.history(self.history_files, self.drift, self.history_weight)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelOptions(HistoryOptions, DesignOptions, PriorOptions):
    """All that `priorwise.fit` takes, as text.

    Args:
        missing: What to do with incomplete rows: drop, or raise.
        draws: Kept draws in each chain.
        chains: Independent chains.
        jobs: The most cores to use. By default all are.
    """

    missing: str = "drop"
    draws: int = 1000
    chains: int = 4
    jobs: int | None = None

    def keywords(self) -> dict[str, Any]:
        from priorwise.cli import parsing

        priors = parsing.priors(self.prior, self.priors)
        return super().keywords() | {"priors": priors, "history": self.studies()}


def check_threshold(threshold: float | None, conclusion: str | None) -> None:
    """Refuse, before any work is done, a threshold that no probability is held to."""
    if threshold is not None and conclusion is None:
        raise PriorwiseError('--threshold needs an event: add one like --conclusion "dose > 0".')


def data_path(text: str) -> Path:
    """A file's path, or that of the shipped data set that `example:NAME` stands for."""
    name = text.removeprefix("example:")
    return Path(text) if name == text else example_path(name)
