"""The labelled lines that reports print under an endpoint's name."""

from dataclasses import dataclass

from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.summary import EndpointSummary, Note, Slice, Summary
from pytest_eai.report import numbers, wording

TRAILING_RATIO = 0.9  # a slice under this is worth a reader's time
SLICES_SHOWN = 2


@dataclass(frozen=True)
class Detail:
    label: str
    text: str
    attempts: tuple[str, ...] = ()  # ids for `eai show`
    is_note: bool = False  # and then its label is the note's code


def explanations(endpoint: EndpointSummary) -> list[Detail]:
    """Why the result is what it is, and what to do about it."""
    return _said(
        *(Detail("reason", reason) for reason in reasons(endpoint)),
        Detail("to decide", repeats_needed(endpoint)),
        *(Detail("remark", remark) for remark in endpoint.remarks),
        *(Detail(note.code, note.text, note.attempts, is_note=True) for note in notes(endpoint)),
    )


def findings(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """The explanations, and then in words what the HTML report draws."""
    return explanations(endpoint) + _said(
        Detail("gap", gap(endpoint)),
        Detail("drift probe", drift(summary, endpoint)),
        Detail("weakest", weakest_slices(endpoint)),
        Detail("sensitivity", sensitivity(endpoint)),
    )


def circumstances(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """When and how it was measured."""
    return _said(
        Detail("set-up", setup(endpoint) if endpoint is summary.reference else ""),
        Detail("measured", measured(summary, endpoint)),
        Detail("settings", settings(summary, endpoint)),
    )


def _said(*details: Detail) -> list[Detail]:
    return [detail for detail in details if detail.text]


def reasons(endpoint: EndpointSummary) -> list[str]:
    """The endpoint's own, then those of its evals that it does not already give."""
    given = [endpoint.reason] if endpoint.reason else []
    for name, result in endpoint.evals.items():
        if result.reason and not any(result.reason in reason for reason in given):
            given.append(f"{name}: {result.reason}")
    return [reason for reason in given if not _is_said_elsewhere(reason, endpoint)]


def _is_said_elsewhere(reason: str, endpoint: EndpointSummary) -> bool:
    """By a failed probe's notes, or by the standing printed just above it."""
    if (probed := endpoint.drift) and reason == probed.text:
        return probed.gate == "fail" and bool(probed.notes)
    opening = f"{wording.VERDICTS[endpoint.verdict].capitalize()}, at "
    return endpoint.p_value is None and reason.startswith(opening) and ". " not in reason


def notes(endpoint: EndpointSummary) -> list[Note]:
    probed = endpoint.drift.notes if endpoint.drift else ()
    return list(dict.fromkeys([*endpoint.notes, *probed]))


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
    if probed.distance is None:
        return probed.text
    return wording.distance(probed) if wording.shows_scores(summary) else ""  # else in its standing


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


def setup(reference: EndpointSummary) -> str:
    if not reference.setup:
        return "not recorded"
    return wording.pairs({name: wording.plain(value) for name, value in reference.setup.items()})


def measured(summary: Summary, endpoint: EndpointSummary) -> str:
    facts = [wording.dated(endpoint)]
    if summary.suite.evals:
        facts.append(f"repeats: {repeats(summary, endpoint)}")
    if errored(endpoint):
        facts.append(f"{errored(endpoint):,} errored")
    if endpoint.spend.input_tokens or endpoint.spend.output_tokens:
        facts.append(wording.spend(endpoint.spend))
    if endpoint.simulated and not all(row.simulated for row in wording.everyone(summary)):
        facts.append("simulated")  # the headline says it of all, so here it tells which
    return "; ".join(facts)


def errored(endpoint: EndpointSummary) -> int:
    return sum(result.errored for result in endpoint.evals.values())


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
