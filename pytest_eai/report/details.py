"""Builds the labelled lines that reports print under an endpoint's name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_eai.records.drift import Fork
from pytest_eai.records.examples import Example
from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.summary import EndpointSummary, Note, Summary
from pytest_eai.records.words import listed
from pytest_eai.report import numbers, wording

TRAILING_RATIO = 0.9  # a slice under this is worth a reader's time
SLICES_SHOWN = FORKS_SHOWN = 2
_IDS = r"(.*) \[([a-z-]+/\S+(?:, \S+)*)\]"
MISSED = "It trails the reference most on these tasks, though their replies show no fault."


class Picture(NamedTuple):
    heading: str
    unit: str = ""
    bars: Sequence[tuple[str, float, str, str]] = ()  # each a label, a length, a value and a kind
    forks: Sequence[Fork] = ()
    is_a_fault: bool = True


class Detail(NamedTuple):
    label: str
    text: str
    attempts: tuple[str, ...] = ()  # ids for `eai show`
    examples: tuple[Example, ...] = ()
    note: Note | None = None  # if it is one. Its label is then the note's code
    pictures: Sequence[Picture] | None = None  # stand for the text in a report that can draw
    curl: str = ""  # where it has no example to carry one

    def with_ids_apart(self) -> tuple[str, list[str]]:
        """Splits off the ids, which close the text of a scan's note in brackets."""
        found = self.note and self.note.status and re.fullmatch(_IDS, self.text, re.DOTALL)
        return (found[1], found[2].split(", ")) if found else (self.text, [])


def why(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """Says why the result is what it is."""
    found = [Detail("reason", reason) for reason in _reasons(summary, endpoint)]
    if endpoint.repeats_needed:
        needed = ", ".join(f"{name} {count}" for name, count in endpoint.repeats_needed.items())
        found.append(Detail("to decide", f"Repeats needed: {needed}."))
    if endpoint.slowdown and endpoint.slowdown != endpoint.reason:
        found.append(Detail("slower", endpoint.slowdown))
    if drop := wording.drop(endpoint):
        found.append(Detail("dropped", drop))
    return [*(Detail("newer run", each) for each in endpoint.passed_over), *found]


def findings(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """Lists all that was found. What can only be drawn has no text."""

    def quoted(label: str, text: str, attempts: tuple[str, ...], note: Note | None) -> Detail:
        # A saved reference's attempts are in no store.
        ids = [summary.attempt_id(endpoint, a) for a in attempts if not endpoint.saved_in]
        examples = [summary.examples[each] for each in ids if each in summary.examples]
        return Detail(label, text, tuple(ids), (*(note.examples if note else ()), *examples), note)

    found = [
        *why(summary, endpoint),
        *(quoted(note.code, note.text, note.attempts, note) for note in notes(endpoint)),
        quoted("missed", MISSED if endpoint.missed else "", endpoint.missed, None),
        *(Detail("remark", remark) for remark in endpoint.remarks),
        # A stage that failed is told by its notes.
        *(Detail(stage.name, stage.text) for stage in endpoint.stages if stage.outcome != "fail"),
        *_gap(summary, endpoint),
        *_drift(summary, endpoint),
        _weakest(endpoint),
        Detail("sensitivity", _sensitivity(endpoint)),
    ]
    return [each for each in found if each.text or each.pictures]


def circumstances(summary: Summary, endpoint: EndpointSummary) -> list[Detail]:
    """Says when and how the endpoint was measured."""
    lines = {
        "deployment": _pairs(deployment(endpoint)),
        "set-up": (_pairs(setup(endpoint)) or "not recorded") * (endpoint is summary.reference),
        "measured": "; ".join(_measured(summary, endpoint)),
        "speed": _pairs({k: v for k, v in speed(endpoint).items() if v != numbers.MISSING}),
        "settings": _settings(summary, endpoint),
    }
    return [Detail(label, text) for label, text in lines.items() if text]


def _reasons(summary: Summary, endpoint: EndpointSummary) -> list[str]:
    """Gives the endpoint's reason, which gathers those of its evals, or else each of theirs."""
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
    """Tells whether its notes, or the standing just above it, give the reason."""
    if (probed := endpoint.drift) and reason == probed.text:
        return probed.gate == "fail" and bool(probed.notes)
    if endpoint.verdict == "none" and any(note.status == "failed" for note in endpoint.notes):
        return True
    if not endpoint.attempts and (stopped := endpoint.stopped) and stopped[1:] in reason:
        return any(stopped in note.text for note in endpoint.notes)
    opening = f"{wording.VERDICTS[endpoint.verdict].capitalize()}, at "
    return reason.startswith(opening) and ". " not in reason


def notes(endpoint: EndpointSummary) -> list[Note]:
    drift = endpoint.drift
    of_drift = drift.notes if drift else ()
    is_the_cause = drift and drift.gate == "fail" and endpoint.reason == drift.text
    return list(dict.fromkeys([*(of_drift if is_the_cause else ()), *endpoint.notes, *of_drift]))


def _gap(summary: Summary, endpoint: EndpointSummary) -> Iterator[Detail]:
    def has_gap(each: EndpointSummary) -> bool:
        return sum(p.loss for p in each.gap) > 0 or any(p.cause != "unexplained" for p in each.gap)

    if has_gap(endpoint):
        # All endpoints' bars share a scale. Its floor keeps a trifle from filling the width.
        widest = max([0.1, *(p.loss for e in filter(has_gap, summary.endpoints) for p in e.gap)])
        bars = [(p.cause, p.loss / widest, numbers.points(p.loss), p.cause) for p in endpoint.gap]
        total = f"{numbers.points(sum(part.loss for part in endpoint.gap))} points"
        text = f"{total}: " + ", ".join(f"{cause} {points}" for cause, _, points, _ in bars)
        yield Detail("gap", text, pictures=[Picture("gap by cause", f"{total} in all", bars)])


def _drift(summary: Summary, endpoint: EndpointSummary) -> Iterator[Detail]:
    """Gives where replies fork, and the probe's figures. A note or the reason explains them."""
    probed, has_table = endpoint.drift, "distances" in summary.outline.sections
    if probed is None:
        return
    if has_table or probed.gate == "fail":  # sound endpoints fork now and then too
        is_a_fault = probed.gate == "fail"
        aside = "" if is_a_fault else "sound endpoints do this now and then"
        pictures = [Picture("where replies fork", aside, (), probed.forks, is_a_fault)]
        for fork in probed.forks[:FORKS_SHOWN]:
            start = f"After {fork.shared[-40:]!r}" if fork.shared else "At the start"
            text = f"{start} it writes {fork.endpoint!r}, and the reference {fork.reference!r}."
            yield Detail("fork", text, pictures=pictures, curl=fork.curl)
            pictures = []  # the first one's has them all
    is_said = probed.text == endpoint.reason or (endpoint.stages and probed.gate != "fail")
    if has_table and probed.loss_reason and probed.distance and not (is_said or probed.differs):
        yield Detail("remark", f"Fixed texts were not compared: {probed.loss_reason}.")
    if not (is_said or endpoint is summary.reference or (has_table and probed.distance)):
        yield Detail("drift probe", wording.distance(probed) if probed.distance else probed.text)


def _weakest(endpoint: EndpointSummary) -> Detail:
    """Breaks down each eval that trails, by category and by prompt length."""
    below = {name: result for name, result in endpoint.evals.items() if result.verdict == "below"}
    lowest, pictures = {}, []
    for name, result in (below or (endpoint.evals if endpoint.verdict == "below" else {})).items():
        for what, slices in (("category", result.by_category), ("prompt length", result.by_length)):
            if len(slices) < 2:
                continue  # one slice would only repeat its eval's ratio
            bars = []
            for part in slices:
                label = f"{part.label} ({numbers.counted(part.tasks, 'task')})"
                bars.append((label, part.ratio or 0, numbers.percent(part.ratio), "share"))
            pictures.append(Picture(f"{name} by {what}", "percent of the reference", bars))
            ratios = sorted((part.ratio, part.label) for part in slices if part.ratio is not None)
            words = [f"{label} {numbers.percent(r)}" for r, label in ratios if r < TRAILING_RATIO]
            lowest[f"{name} by {what}"] = ", ".join(words[:SLICES_SHOWN])
    return Detail("weakest", _pairs({k: v for k, v in lowest.items() if v}), pictures=pictures)


def _sensitivity(endpoint: EndpointSummary) -> str:
    """Says what may have gone unseen. Once a loss was found, that no longer matters."""
    if (loss := endpoint.detectable_loss) is None or endpoint.verdict == "below":
        return ""
    if loss >= 1:
        return "This run is too small to catch any partial loss four times in five."
    caught = f"This run catches a loss of {numbers.percent(loss)} four times in five."
    return f"{caught} A smaller one may go unseen."


def missed_probes(endpoint: EndpointSummary) -> list[ProbeResult]:
    return [probe for probe in endpoint.probes if probe.status in ("failed", "unmeasured")]


def unexplained_probes(endpoint: EndpointSummary) -> list[Detail]:
    """Lists the missed probes that no note tells of. What they share is said once."""
    alike = defaultdict(list)
    for probe in missed_probes(endpoint):
        if not any(finding.status == probe.status for finding in probe.findings):
            alike[probe.status, probe.detail].append(probe)
    return [
        Detail(status, f"{listed(each.name for each in own)}: {detail}", curl=own[0].curl or "")
        for (status, detail), own in alike.items()
    ]


def deployment(endpoint: EndpointSummary) -> dict[str, str]:
    """Names what was measured, as far as it is known: older runs and saved references lack some."""
    facts = endpoint.host, endpoint.served_model, endpoint.api, endpoint.build
    return {k: v for k, v in zip(("host", "model", "API", "build"), facts, strict=True) if v}


def setup(endpoint: EndpointSummary) -> dict[str, str]:
    """Writes the set-up as text. It may be any YAML that the user wrote."""

    def plain(value: object) -> str:
        if isinstance(value, list):
            return " ".join(map(plain, value))
        if isinstance(value, str):
            return value
        return json.dumps(value, ensure_ascii=False, default=str)

    return {plain(name): plain(value) for name, value in (endpoint.setup or {}).items()}


def _measured(summary: Summary, endpoint: EndpointSummary) -> Iterator[str]:
    yield wording.dated(endpoint)
    if endpoint.attempts:
        yield numbers.counted(endpoint.attempts, "attempt")
    if counts := repeats(summary, endpoint):
        yield f"repeats: {counts}"
    if errored(endpoint):
        yield f"{errored(endpoint):,} errored"
    if endpoint.spend.input_tokens or endpoint.spend.output_tokens:
        yield wording.spend(endpoint.spend)
    if endpoint.simulated and not all(row.simulated for row in wording.everyone(summary)):
        yield "simulated"  # the headline says it of all, so here it tells which


def speed(endpoint: EndpointSummary) -> dict[str, str]:
    return {
        "first token": numbers.wait(endpoint.speed.first_token_seconds),
        "tokens a second": numbers.pace(endpoint.speed.tokens_per_second),
    }


def errored(endpoint: EndpointSummary) -> int:
    return sum(result.errored for result in endpoint.evals.values())


def repeats(summary: Summary, endpoint: EndpointSummary) -> str:
    """Gives each eval's repeats, and the suite's where they differ. Generated tasks have none."""
    counts = []
    for info in summary.suite.evals if summary.suite.role != "generated" else ():
        count = endpoint.evals[info.name].repeats if info.name in endpoint.evals else 0
        own = "" if count in (0, info.repeats) else f" (the suite has {info.repeats})"
        counts.append(f"{info.name} {count or 'not run'}{own}")
    return ", ".join(counts)


def _settings(summary: Summary, endpoint: EndpointSummary) -> str:
    """Gives the reference's settings in full, and for the others what differs from them."""
    reference = summary.reference
    if reference is None or endpoint is reference or not (reference.settings and endpoint.settings):
        return _pairs(endpoint.settings)
    own = {k: value for k, value in endpoint.settings.items() if reference.settings.get(k) != value}
    return f"{_pairs(own)}; the rest as the reference" if own else "as the reference"


def _pairs(values: dict[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in values.items())
