"""The labelled lines that reports print under an endpoint's name."""

from collections import defaultdict
from dataclasses import dataclass

from pytest_eai.records.drift import Fork
from pytest_eai.records.examples import Example
from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.summary import EndpointSummary, Note, Slice, Stage, Summary
from pytest_eai.records.words import listed
from pytest_eai.report import numbers, wording

TRAILING_RATIO = 0.9  # a slice under this is worth a reader's time
SLICES_SHOWN = FORKS_SHOWN = 2
MISSED = "The tasks where it trails the reference most, of those whose replies show no fault."


@dataclass(frozen=True)
class Detail:
    label: str
    text: str
    attempts: tuple[str, ...] = ()  # ids for `eai show`
    examples: tuple[Example, ...] = ()
    note: Note | None = None  # if it is one. Its label is then the note's code


def explanations(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """Why the result is what it is, and what to do about it."""
    return [*why(summary, endpoint), *evidence(summary, endpoint), *remarks(endpoint)]


def why(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    return _said(
        *(Detail("reason", reason) for reason in reasons(summary, endpoint)),
        Detail("to decide", repeats_needed(endpoint)),
        Detail("dropped", wording.drop(endpoint)),
    )


def remarks(endpoint: EndpointSummary) -> list[Detail]:
    return [Detail("remark", remark) for remark in endpoint.remarks]


def evidence(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """The notes, and then the losses that none of them explains, each with its examples."""

    def detail(label: str, text: str, attempts: tuple[str, ...], note: Note | None) -> Detail:
        # A saved reference's attempts are in no store.
        ids = [summary.attempt_id(endpoint, a) for a in attempts if not endpoint.saved_in]
        quoted = [summary.examples[each] for each in ids if each in summary.examples]
        return Detail(label, text, tuple(ids), (*(note.examples if note else ()), *quoted), note)

    found = [detail(note.code, note.text, note.attempts, note) for note in notes(endpoint)]
    if endpoint.missed:
        found.append(detail("missed", MISSED, endpoint.missed, None))
    return found


def findings(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """The explanations, and then in words what the HTML report draws."""
    return explanations(summary, endpoint) + _said(
        *(Detail(stage.name, stage.text) for stage in told_stages(endpoint)),
        Detail("gap", gap(endpoint)),
        *(Detail("fork", fork_in_words(fork)) for fork in forks(summary, endpoint)[:FORKS_SHOWN]),
        Detail("drift probe", drift(summary, endpoint)),
        Detail("weakest", weakest_slices(endpoint)),
        Detail("sensitivity", sensitivity(endpoint)),
    )


def circumstances(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """When and how it was measured."""
    return _said(
        Detail("deployment", wording.pairs(wording.deployment(endpoint))),
        Detail("set-up", setup(endpoint) if endpoint is summary.reference else ""),
        Detail("measured", measured(summary, endpoint)),
        Detail("speed", speed(endpoint)),
        Detail("settings", settings(summary, endpoint)),
    )


def _said(*details: Detail) -> list[Detail]:
    return [detail for detail in details if detail.text]


def reasons(summary: Summary, endpoint: EndpointSummary) -> list[str]:
    """The endpoint's own, which gathers those of its evals. Without one, each of theirs once."""
    if summary.leaderboard and endpoint.rank and summary.reference is None:
        return []  # the run's remarks say that there is no reference
    if endpoint.reason:
        return [] if _is_said_elsewhere(endpoint.reason, endpoint) else [endpoint.reason]
    evals = defaultdict(list)
    for name, result in endpoint.evals.items():
        if result.reason:
            evals[result.reason].append(name)
    return [f"{listed(names)}: {reason}" for reason, names in evals.items()]


def _is_said_elsewhere(reason: str, endpoint: EndpointSummary) -> bool:
    """By a failed probe's notes, or by the standing printed just above it."""
    if (probed := endpoint.drift) and reason == probed.text:
        return probed.gate == "fail" and bool(probed.notes)
    if endpoint.verdict == "none" and any(note.status == "failed" for note in endpoint.notes):
        return True
    opening = f"{wording.VERDICTS[endpoint.verdict].capitalize()}, at "
    return endpoint.p_value is None and reason.startswith(opening) and ". " not in reason


def notes(endpoint: EndpointSummary) -> list[Note]:
    probed = endpoint.drift.notes if endpoint.drift else ()
    return list(dict.fromkeys([*endpoint.notes, *probed]))


def told_stages(endpoint: EndpointSummary) -> list[Stage]:
    """A failure is told by its notes."""
    return [stage for stage in endpoint.stages if stage.text and stage.outcome != "fail"]


def repeats_needed(endpoint: EndpointSummary) -> str:
    if not endpoint.repeats_needed:
        return ""
    needed = ", ".join(f"{name} {count}" for name, count in endpoint.repeats_needed.items())
    return f"Repeats needed: {needed}."


def gap_total(endpoint: EndpointSummary) -> float:
    return sum(part.loss for part in endpoint.gap)


def has_gap(endpoint: EndpointSummary) -> bool:
    return gap_total(endpoint) > 0 or any(part.cause != "unexplained" for part in endpoint.gap)


def gap(endpoint: EndpointSummary) -> str:
    if not has_gap(endpoint):
        return ""
    parts = ", ".join(f"{part.cause} {numbers.points(part.loss)}" for part in endpoint.gap)
    return f"{numbers.points(gap_total(endpoint))} points: {parts}"


def drift(summary: Summary, endpoint: EndpointSummary) -> str:
    """Only the figures, where there are any: a note or the reason says what they mean."""
    probed = endpoint.drift
    if probed is None or endpoint is summary.reference or probed.text == endpoint.reason:
        return ""
    if endpoint.stages and probed.gate != "fail":
        return ""  # its stage says it
    if probed.distance is None:
        return probed.text
    return "" if "distances" in summary.outline.sections else wording.distance(probed)


def forks(summary: Summary, endpoint: EndpointSummary) -> tuple[Fork, ...]:
    """Sound endpoints fork now and then too, so only a drift run or a failed probe shows them."""
    probed = endpoint.drift
    if probed and (probed.gate == "fail" or "distances" in summary.outline.sections):
        return probed.forks
    return ()


def fork_in_words(fork: Fork) -> str:
    start = f"After {fork.shared[-40:]!r}" if fork.shared else "At the start"
    return f"{start} it writes {fork.endpoint!r}, and the reference {fork.reference!r}."


def trailing_slices(endpoint: EndpointSummary) -> dict[str, tuple[Slice, ...]]:
    """By heading, for the evals that trail. A single slice would only repeat its eval's ratio."""
    below = {name: result for name, result in endpoint.evals.items() if result.verdict == "below"}
    trailing = below or (endpoint.evals if endpoint.verdict == "below" else {})
    return {
        f"{name} by {what}": slices
        for name, result in trailing.items()
        for what, slices in (("category", result.by_category), ("prompt length", result.by_length))
        if len(slices) > 1
    }


def weakest_slices(endpoint: EndpointSummary) -> str:
    lowest = {heading: _lowest(slices) for heading, slices in trailing_slices(endpoint).items()}
    return wording.pairs({heading: text for heading, text in lowest.items() if text})


def _lowest(slices: tuple[Slice, ...]) -> str:
    ratios = sorted((part.ratio, part.label) for part in slices if part.ratio is not None)
    trailing = [(ratio, label) for ratio, label in ratios if ratio < TRAILING_RATIO]
    return ", ".join(f"{label} {numbers.percent(r)}" for r, label in trailing[:SLICES_SHOWN])


def sensitivity(endpoint: EndpointSummary) -> str:
    if endpoint.detectable_loss is None:
        return ""
    if endpoint.detectable_loss >= 1:
        return "This run is too small to catch any partial loss four times in five."
    loss = numbers.percent(endpoint.detectable_loss)
    return f"The smallest loss that this run would have caught four times in five is {loss}."


def missed_probes(endpoint: EndpointSummary) -> list[ProbeResult]:
    return [probe for probe in endpoint.probes if probe.status in ("failed", "unmeasured")]


def unexplained_probes(endpoint: EndpointSummary) -> list[Detail]:
    """Those that did not pass, and that no note tells of. What they share is said once."""
    names = defaultdict(list)
    for probe in missed_probes(endpoint):
        if not any(finding.status == probe.status for finding in probe.findings):
            names[probe.status, probe.detail].append(probe.name)
    return [Detail(status, f"{listed(own)}: {detail}") for (status, detail), own in names.items()]


def setup(reference: EndpointSummary) -> str:
    if not reference.setup:
        return "not recorded"
    return wording.pairs({name: wording.plain(value) for name, value in reference.setup.items()})


def measured(summary: Summary, endpoint: EndpointSummary) -> str:
    facts = [wording.dated(endpoint)]
    if endpoint.attempts:
        facts.append(numbers.counted(endpoint.attempts, "attempt"))
    if has_repeats(summary):
        facts.append(f"repeats: {repeats(summary, endpoint)}")
    if errored(endpoint):
        facts.append(f"{errored(endpoint):,} errored")
    if endpoint.spend.input_tokens or endpoint.spend.output_tokens:
        facts.append(wording.spend(endpoint.spend))
    if endpoint.simulated and not all(row.simulated for row in wording.everyone(summary)):
        facts.append("simulated")  # the headline says it of all, so here it tells which
    return "; ".join(facts)


def speed(endpoint: EndpointSummary) -> str:
    first, pace = endpoint.speed.first_token_seconds, endpoint.speed.tokens_per_second
    facts = {"first token": wording.first_token(first), "tokens a second": wording.pace(pace)}
    return wording.pairs({name: text for name, text in facts.items() if text != numbers.MISSING})


def errored(endpoint: EndpointSummary) -> int:
    return sum(result.errored for result in endpoint.evals.values())


def has_repeats(summary: Summary) -> bool:
    return bool(summary.suite.evals) and summary.suite.role != "generated"


def repeats(summary: Summary, endpoint: EndpointSummary) -> str:
    evals = summary.suite.evals
    return ", ".join(f"{info.name} {wording.eval_repeats(info, endpoint)}" for info in evals)


def settings(summary: Summary, endpoint: EndpointSummary) -> str:
    """In full for the reference. For the others, what differs from it."""
    reference = summary.reference
    if reference is None or endpoint is reference or not (reference.settings and endpoint.settings):
        return wording.pairs(endpoint.settings)
    own = {
        name: value
        for name, value in endpoint.settings.items()
        if reference.settings.get(name) != value
    }
    return f"{wording.pairs(own)}; the rest as the reference" if own else "as the reference"
