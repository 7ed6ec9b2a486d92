"""What became of each belief, in a table and in sentences."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from priorwise.present.checks import factor, passed
from priorwise.present.document import Paragraph, Section, Table
from priorwise.present.history import drift_sentence
from priorwise.present.ratios import belief_ratios
from priorwise.present.words import listing, number, p_value, plus_minus, rounded
from priorwise.priors.leaves import Compound
from priorwise.studies.checks.finding import Finding
from priorwise.studies.checks.pooling import POOLING
from priorwise.studies.conflicts import Conflict
from priorwise.studies.verdicts import CONFLICT, URGENCY

MOST_ROWS = 30
MOST_SENTENCES = 12


def beliefs_section(found: Sequence[Conflict], checked: Mapping[str, Finding]) -> Section:
    """The table, a paragraph for each belief in trouble, and the caveats."""
    urgent = by_urgency(found)
    shown = found if len(found) <= MOST_ROWS else urgent[:MOST_ROWS]
    header = ("", "verdict", "belief", "without it", "kept", "p-value")
    legend = (
        'A belief is shown as its centre ± scale. "Without it" is the estimate ± sd with no belief '
        'on that quantity, and "kept" is how much of the belief still acts.'
    )
    if any(isinstance(each.belief, Compound) for each in shown):
        legend += " A Beta is shown in log odds, and a mixture without its vague part."
    if len(shown) < len(found):
        legend += f" These are the {MOST_ROWS} most troubled; conflicts() lists all {len(found):,}."
    parts: list[Paragraph | Table] = [Table(header, [*map(_row, shown)], 2), Paragraph(legend)]
    parts += belief_ratios([(_label(each), each) for each in shown])
    if agreeing := [title(each) for each in found if _needs_no_sentence(each)]:
        outcome = "the data do not contradict these beliefs, so they inform the estimates."
        if len(agreeing) == 1:
            outcome = "agrees. The data do not contradict this belief, so it informs the estimate."
        parts.append(Paragraph(f"{listing(agreeing)}: {outcome}"))
    troubled = [each for each in urgent if not _needs_no_sentence(each)]
    parts += [Paragraph(explain(each)) for each in troubled[:MOST_SENTENCES]]
    if rest := troubled[MOST_SENTENCES:]:
        parts.append(Paragraph(f"Likewise, see conflicts() for {listing([*map(title, rest)])}."))
    if caveat := knock_on_caveat(found):
        parts.append(Paragraph(caveat))
    if warning := conflict_warning(found, checked):
        parts.append(Paragraph(warning, warning=True))
    if caveat := chance_caveat(found):
        parts.append(Paragraph(caveat))
    return Section(f"Beliefs: {tally(found)}", parts)


def _needs_no_sentence(conflict: Conflict) -> bool:
    return conflict.verdict == "agrees" and conflict.study is None


def by_urgency(found: Sequence[Conflict]) -> list[Conflict]:
    """The most troubled first."""
    return sorted(found, key=lambda each: URGENCY.index(each.verdict))


def tally(found: Sequence[Conflict]) -> str:
    """As in "3 agree, 1 set aside"."""
    counts = Counter(each.verdict for each in found)
    plural = {"agrees": "agree", "overrides data": "override data"}
    return ", ".join(
        f"{counts[word]:,} {plural.get(word, word) if counts[word] > 1 else word}"
        for word in reversed(URGENCY)
        if counts[word]
    )


def title(conflict: Conflict) -> str:
    """The belief's key, with its source where it has a label or shares the key."""
    if conflict.belief.label or conflict.sources > 1:
        return f"{conflict.key} ({conflict.source})"
    return conflict.key


def explain(conflict: Conflict) -> str:
    """What happened to one belief, and what to do next."""
    words = _SENTENCES[conflict.verdict] if conflict.study is None else drift_sentence
    return f"{title(conflict)}: {conflict.verdict}. {words(conflict)}"


def conflict_warning(found: Sequence[Conflict], checked: Mapping[str, Finding]) -> str | None:
    """A warning on the conflicts that neither chance nor a misfit of the model explains."""
    names = [title(each) for each in found if each.warns]
    if not names:
        return None
    failed = [name for name, each in checked.items() if not each.passed]
    if math.isnan(found[0].widening):
        outcome = (
            ". This fit was saved before models were checked: fit it again to allow for misfit."
        )
    elif misfits := [name for name in failed if not name.startswith(POOLING)]:
        outcome = f", even allowing for the {listing(misfits)}."
    elif failed:
        outcome = ". But a history is pooled where it does not fit: mend that, and check again."
    elif sound := passed(checked):
        outcome = (
            f". The model passed its check{'s' * (len(sound) > 1)} for {listing(sound)}. No check "
            "can see an omitted variable, which changes what a coefficient means."
        )
    else:
        outcome = ". No check of the model was possible."
    return (
        f"The conflict{'s' * (len(names) > 1)} over {listing(names)} "
        f"{'are' if len(names) > 1 else 'is'} more than chance would explain{outcome}"
    )


def knock_on_caveat(found: Sequence[Conflict]) -> str | None:
    """A note that a belief which overrides the data can make a correct one look wrong."""
    forcing = list(dict.fromkeys(each.key for each in found if each.verdict == "overrides data"))
    clashing = {each.key for each in found if each.contradicted}
    if not forcing or len(clashing) < 2:
        return None
    return (
        'Each belief is checked with the others in place, so what "the data say" includes the '
        f"pull on {listing(forcing)}. That can put a correct belief in conflict: settle what "
        "overrides the data first, then check the rest again."
    )


def chance_caveat(found: Sequence[Conflict]) -> str | None:
    """A note on the conflicts that the number of beliefs could explain."""
    names = [title(each) for each in found if each.contradicted and not each.warns]
    if not names:
        return None
    tests = sum(not math.isnan(each.p_value) for each in found)
    return (
        f"Chance could explain the conflict{'s' * (len(names) > 1)} over {listing(names)}: of "
        f"{tests:,} correct beliefs, some would have p < {CONFLICT} in "
        f"{1 - (1 - CONFLICT) ** tests:.0%} of studies."
    )


def _label(conflict: Conflict) -> str:
    return f"{conflict.key} ({conflict.belief.label})" if conflict.belief.label else conflict.key


def _row(conflict: Conflict) -> tuple[str, ...]:
    return (
        _label(conflict),
        conflict.verdict,
        _believed(conflict),
        "no posterior" if conflict.rests_on_it else _otherwise(conflict),
        f"{conflict.kept:.0%}",
        p_value(conflict.p_value),
    )


def _believed(conflict: Conflict) -> str:
    return "0 (pooled)" if conflict.pooled else plus_minus(conflict.belief.loc, conflict.scale)


def _otherwise(conflict: Conflict) -> str:
    return plus_minus(conflict.without_mean, conflict.without_sd)


def _clash(conflict: Conflict) -> str:
    if conflict.rests_on_it:
        return (
            f"The belief says {_believed(conflict)}, but the rows that bear on it have the most "
            "extreme outcome there is, which it makes unlikely."
        )
    return f"The belief says {_believed(conflict)}, but the data say {_otherwise(conflict)}."


def _rivalry(conflict: Conflict, rival: Conflict) -> str:
    other = rival.belief.label or "another"
    return f"This source says {_believed(conflict)}, but {other} says {_believed(rival)}."


def _agrees(conflict: Conflict) -> str:
    return (
        f"The data say {_otherwise(conflict)}, and do not contradict the belief, "
        f"{_believed(conflict)}. Together they give {plus_minus(conflict.mean, conflict.sd)}."
    )


def _strained(conflict: Conflict) -> str:
    return (
        f"The data lean against the belief (p = {p_value(conflict.p_value)}), and it still acts. "
        f"{_clash(conflict)} Together they give {plus_minus(conflict.mean, conflict.sd)}. Report "
        "the fit with and without it."
    )


def _set_aside(conflict: Conflict) -> str:
    check = "Check that its source measured the same thing, in the same units and population."
    if conflict.rests_on_it:
        return (
            "The data give no estimate, as when an arm's rows all have one outcome, but they rule "
            f"out {_believed(conflict)}. The estimate rests on the belief's vague part or tails. "
            f"{check}"
        )
    if conflict.rival is not None and conflict.rival.kept > 0.5 and conflict.kept < 0.1:
        return (
            f"{_rivalry(conflict, conflict.rival)} The data say {_otherwise(conflict)}, and the "
            "estimate follows the other source. Find out why the two differ."
        )
    outcome = "The estimate follows the data"
    if abs(conflict.pull) > 0.5:
        outcome = f"The data prevail, though the estimate is moved to {_estimate(conflict)}"
    return f"{_clash(conflict)} {outcome}. {check}"


def _undecided(conflict: Conflict) -> str:
    if conflict.rival is not None and conflict.p_value >= CONFLICT:
        story = f"{_rivalry(conflict, conflict.rival)} The data do not settle it."
    else:
        story = f"{_clash(conflict)} Both sides keep real weight."
    if conflict.modes:
        gap = abs(conflict.modes[1].location - conflict.modes[0].location)
        modes = [f"near {rounded(at, gap / 10)} ({share:.0%})" for at, share in conflict.modes]
        return (
            f"{story} The posterior has two modes, {' and '.join(modes)}. Report both, not the "
            "mean between them; more data would decide."
        )
    return f"{story} Report the whole interval, not only the mean; more data would decide."


def _overrides(conflict: Conflict) -> str:
    cure = "Report the fit with and without it, or widen it if you trust the data more."
    if conflict.belief.shape.normal and conflict.stated in ("", repr(conflict.belief)):
        cure = "A normal belief never gives way: use LPTN in its place to let the data prevail."
    if isinstance(belief := conflict.belief, Compound) and not any(
        each.vague for each in belief.leaves
    ):
        cure = "It has no vague part to give way to: robustify() it to let the data prevail."
    if conflict.rests_on_it:
        held = f"Only the belief holds the estimate at {_estimate(conflict)}."
        return f"{_clash(conflict)} {held} {cure}"
    return (
        f"{_clash(conflict)} It pulls the estimate to {_estimate(conflict)}, which is "
        f"{number(abs(conflict.pull), 2)} standard deviations from the data's. {cure}"
    )


def _unclear(conflict: Conflict) -> str:
    widened = plus_minus(conflict.without_mean, conflict.widening * conflict.without_sd)
    return (
        f"{_clash(conflict)} But given the {conflict.misfit}, that sd is "
        f"{factor(conflict.widening)} times too small, and {widened} does not contradict the "
        f"belief (p = {p_value(conflict.p_widened)}). The estimate does not allow for this: mend "
        "the model before blaming the belief."
    )


def _unused(conflict: Conflict) -> str:
    return (
        f"The data do not contradict {_believed(conflict)}, yet only {conflict.kept:.0%} of it "
        "acts: beside data this vague, its tails outweigh its core. Use lighter tails, such as "
        "LPTN's in place of CTN's, or a wider scale."
    )


def _untestable(conflict: Conflict) -> str:
    if conflict.rests_on_it:
        reason = "Nothing else limits this quantity, so the estimate rests on the belief."
        reason += f" Only {conflict.kept:.0%} of its core still acts." * (conflict.kept < 0.5)
    else:
        reason = (
            f"The data say only {_otherwise(conflict)}, too vague to check {_believed(conflict)}, "
            "so the estimate rests on the belief."
        )
    return f"{reason} Say so when you report it, and try other plausible values."


def _estimate(conflict: Conflict) -> str:
    return rounded(conflict.mean, conflict.sd)


_SENTENCES: dict[str, Callable[[Conflict], str]] = {
    "agrees": _agrees,
    "strained": _strained,
    "set aside": _set_aside,
    "undecided": _undecided,
    "overrides data": _overrides,
    "unclear": _unclear,
    "unused": _unused,
    "untestable": _untestable,
}
