"""Earlier studies in words: how much each could lend, and what became of it."""

from __future__ import annotations

import math

from priorwise.data.history import title_of
from priorwise.present.words import count, p_value, plus_minus
from priorwise.results.borrowed import history_worth
from priorwise.results.result import Result
from priorwise.studies.conflicts import Conflict

_OUTCOMES = {
    "agrees": "That fits, so the fit borrows from it.",
    "strained": "That leans against borrowing ({p}), and the fit still borrows. Report the fit "
    "with the history and without it.",
    "set aside": "That does not fit ({p}), so the fit lets go of {subject}.",
    "undecided": "The data neither confirm nor overrule it, and {kept} of the borrowing remains. "
    "Report the fit with the history and without it.",
    "overrides data": "That does not fit ({p}), yet the fit still borrows, which biases it. "
    "Use the default drift, whose heavy tails let go.",
    "unclear": "Given the {misfit}, that may be chance: mend the model before blaming the history.",
    "unused": "That is no conflict, yet only {kept} of the borrowing remains. Give the drift "
    "lighter tails, such as LPTN's.",
    "untestable": "That is too vague to check it, so the fit takes it on trust. Say so when you "
    "report it, and try a wider drift.",
}


def history_facts(result: Result) -> str:
    """Each study's size, weight and worth."""
    facts = []
    for study, worth in zip(result.model.history, history_worth(result), strict=True):
        text = f"{study.label}: " * bool(study.label)
        text += count(round(study.observations), "earlier observation")
        text += f" at a weight of {study.weight:.3g}" * (study.weight != 1)
        facts.append(text + f", worth {worth:,.0f} of today's if they fit" * math.isfinite(worth))
    return "; ".join(facts)


def drift_sentence(conflict: Conflict) -> str:
    """What happened to one drift, and to what its study pools; and what to do next."""
    if not conflict.pooling_fails:
        return _drift_alone(conflict)
    return (
        f"Today's rows contradict {title_of(conflict.study)} on what has no drift and so is "
        "pooled, which biases the fit: the failed pooling check gives the remedy. The verdict on "
        f"this drift alone would be {conflict.own_verdict!r}."
    )


def _drift_alone(conflict: Conflict) -> str:
    study = title_of(conflict.study)
    moved = conflict.key.removeprefix(f"drift[{conflict.study}]").removeprefix("drift").strip(":_")
    subject = f"its {moved or 'level'}"
    if conflict.rests_on_it and conflict.verdict == "set aside":
        return (
            f"All the rows of one study have the same outcome, so there is no estimate. But "
            f"{study} does not fit today's rows, and the fit lets go of {subject}."
        )
    if conflict.rests_on_it and conflict.verdict == "untestable":
        return (
            f"Today's rows cannot be compared with {study} on {subject}, so the fit takes it on "
            "trust. Say so when you report it, and try a wider drift."
        )
    gap = plus_minus(conflict.without_mean, conflict.without_sd)
    believed = plus_minus(conflict.belief.loc, conflict.scale)
    allowed = "it is pooled" if conflict.pooled else f"the drift allows {believed}"
    outcome = _OUTCOMES[conflict.verdict].format(
        p=f"p = {p_value(conflict.p_value)}".replace("= <", "< "),
        kept=f"{conflict.kept:.0%}",
        subject=subject,
        misfit=conflict.misfit,
    )
    if not moved:
        outcome += " Whatever has no drift of its own, such as a slope, is pooled."
    if conflict.rests_on_it:
        return f"All the rows of one study have the same outcome, and {allowed}. {outcome}"
    return f"In {study}, {subject} differs from today's by {gap}, and {allowed}. {outcome}"
