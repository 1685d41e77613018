"""Words a summary for every report, and puts its endpoints in order."""

import shlex
from collections import Counter
from collections.abc import Sequence

from pytest_eai.records.summary import DriftSummary, EndpointSummary, Gate, Spend, Summary, Verdict
from pytest_eai.records.values import digest
from pytest_eai.records.words import listed
from pytest_eai.report import numbers

VERDICTS: dict[Verdict, str] = {
    "within": "within range",
    "below": "significantly below",
    "above": "significantly above",
    "none": "no verdict",
}
# Shapes, so that a verdict reads without colour.
MARKS = {"within": "●", "below": "▼", "above": "▲", "none": "○", "unsettled": "○"}
GATES: dict[Gate, str] = {"pass": "PASS", "fail": "FAIL", "undecided": "UNDECIDED", "off": "off"}
_GRAVEST_FIRST: tuple[Gate, ...] = ("fail", "undecided", "off", "pass")

SIMULATED = "These figures are simulated: they come from eai simulate and describe no real model."
# What a leaderboard's row may be marked with: in a word, and in full.
_FLAGS = {"due": "due for a new run", "dropped": "dropped", "stale": "a newer run was not used"}


def tags(summary: Summary) -> list[str]:
    """Lists what follows the model and the title in a heading."""
    shown = {
        "leaderboard": summary.leaderboard,
        f"build {summary.build}": summary.build is not None,
        f"profile {summary.profile}": bool(summary.profile),
        "no profile: default settings": summary.profile == "",
        "simulated": summary.simulated,
    }
    return [tag for tag, applies in shown.items() if applies]


def headline(summary: Summary) -> str:
    return " · ".join([summary.model, summary.outline.title, *tags(summary)])


def shows_scores(summary: Summary) -> bool:
    """Tells whether scores are shown: not where an earlier stage stopped every endpoint."""
    stopped = [not _has_reached_accuracy(each) for each in summary.endpoints]
    return "scores" in summary.outline.sections and not (stopped and all(stopped))


def _has_reached_accuracy(endpoint: EndpointSummary) -> bool:
    return bool(endpoint.evals and endpoint.attempts) or not endpoint.stages


def compares(summary: Summary) -> bool:
    return summary.reference is not None and bool(summary.endpoints)


def legend(summary: Summary) -> str:
    scale = "Scores are out of 100, ± a 95% interval."
    if not compares(summary):
        return scale
    return f"{scale} {MARKS['below']} {MARKS['above']}: significantly below, above the reference."


def run_remarks(summary: Summary) -> list[str]:
    """Lists what a reader must know of the whole run."""
    remarks = [SIMULATED] if summary.simulated else []
    remarks += summary.remarks
    if len(summary.sittings) > 1:
        began, *resumed = map(numbers.minute, summary.sittings)
        remarks.append(f"This run began on {began} and was resumed on {', '.join(resumed)}.")
    if summary.seed is not None:
        remarks.append(f"The run's seed is {summary.seed}.")
    if summary.leaderboard:
        remarks.append("Each row is from one stored run. A leaderboard gates nothing.")
    if summary.rules.margin is not None:
        remarks.append(f"The gate allows a loss of {numbers.round_percent(summary.rules.margin)}.")
    if summary.rules.allow_above:
        remarks.append("The gate lets an endpoint above the reference pass.")
    if summary.judge_spend is not None:
        remarks.append(f"The judge used {spend(summary.judge_spend)}.")
    return [*remarks, *summary.outline.footnotes]


def ranked(summary: Summary) -> list[EndpointSummary]:
    by_merit = sorted(summary.endpoints, key=lambda endpoint: endpoint.merit, reverse=True)
    return sorted(by_merit, key=lambda each: each.rank.place if each.rank else len(by_merit) + 1)


def everyone(summary: Summary) -> list[EndpointSummary]:
    """Lists the reference, and then the ranked endpoints."""
    return [*([summary.reference] if summary.reference else []), *ranked(summary)]


def scored(summary: Summary) -> list[EndpointSummary]:
    """Lists everyone but those that an earlier stage stopped."""
    return [each for each in everyone(summary) if _has_reached_accuracy(each)]


def falls_short(summary: Summary, endpoint: EndpointSummary) -> bool:
    """Tells whether an endpoint fails, or would if it were gated."""
    if endpoint.gate != "off":
        return endpoint.gate == "fail"
    drift = endpoint.drift if "distances" in summary.outline.sections else None
    return (
        endpoint.verdict == "below"
        or (drift is not None and drift.gate == "fail")
        or any(probe.status == "failed" for probe in endpoint.probes)
        or any(stage.outcome == "fail" for stage in endpoint.stages)
    )


def needs_a_look(summary: Summary, endpoint: EndpointSummary) -> bool:
    return endpoint.gate == "undecided" or falls_short(summary, endpoint)


def gravity(summary: Summary, endpoint: EndpointSummary) -> tuple[bool, int, float]:
    """Sorts what blocks a deploy first, and then the greatest loss."""
    ratio = endpoint.ratio.value if endpoint.ratio else 0
    return not needs_a_look(summary, endpoint), _GRAVEST_FIRST.index(endpoint.gate), ratio


def gravest_first(summary: Summary) -> list[EndpointSummary]:
    if summary.leaderboard:
        return ranked(summary)
    return sorted(summary.endpoints, key=lambda endpoint: gravity(summary, endpoint))


def verdict(endpoint: EndpointSummary) -> str:
    """Words the verdict so as to agree with the gate, which may go by more than the interval."""
    failed = [stage.name for stage in endpoint.stages if stage.outcome == "fail"]
    if failed and endpoint.verdict == "none":
        return f"stopped at {failed[0]}"
    if endpoint.gate == "undecided" and endpoint.verdict != "none":
        return "needs more repeats" if endpoint.repeats_needed else "needs more evidence"
    if endpoint.gate == "fail" and endpoint.verdict == "within":
        return "below, task by task"
    if _passes_by_floors(endpoint):
        return "over its floors"
    return VERDICTS[endpoint.verdict]


def tone(endpoint: EndpointSummary) -> str:
    """Names the colour and shape that go with `verdict`."""
    if endpoint.gate == "undecided" and endpoint.verdict != "none":
        return "unsettled"
    if _passes_by_floors(endpoint):
        return "within"
    fails = endpoint.gate == "fail" or any(stage.outcome == "fail" for stage in endpoint.stages)
    return "below" if fails and endpoint.verdict != "above" else endpoint.verdict


def _passes_by_floors(endpoint: EndpointSummary) -> bool:
    return endpoint.gate == "pass" and bool(endpoint.evals) and endpoint.ratio is None


def standing(summary: Summary, endpoint: EndpointSummary) -> str:
    """Puts an endpoint's result in one phrase."""
    if endpoint is summary.reference:
        return _origin(summary, endpoint)
    if "scores" not in summary.outline.sections:
        is_distance = "distances" in summary.outline.sections
        return distance(endpoint.drift) if is_distance else probe_tally(endpoint)
    if not _has_reached_accuracy(endpoint) and endpoint.gate == "undecided":
        return "accuracy not measured"
    figure = f"{summary.outline.score_name} {numbers.score(endpoint.index)}"
    if summary.rules.floors and summary.reference is None and endpoint.evals:
        return f"{figure}, held to the suite's floors"
    if endpoint.ratio is None:
        return f"place {endpoint.rank.place}, with {figure}" if endpoint.rank else verdict(endpoint)
    evidence = []
    if endpoint.ratio.half_width is not None:
        evidence.append(f"95% interval {numbers.interval(endpoint.ratio)}")
    if endpoint.p_value is not None:
        evidence.append(numbers.p_value(endpoint.p_value))
    phrase = f"{verdict(endpoint)}, at {numbers.percent(endpoint.ratio.value)} of the reference"
    return f"{phrase} ({'; '.join(evidence)})" if evidence else phrase


def level_with(summary: Summary, endpoint: EndpointSummary) -> str:
    """Lists the places of the endpoints that are within noise of this one."""
    level = endpoint.rank.level_with if endpoint.rank else ()
    return numbers.ranges(e.rank.place for e in summary.endpoints if e.rank and e.name in level)


def drop(endpoint: EndpointSummary) -> str:
    if endpoint.rank is None or endpoint.rank.dropped is None:
        return ""
    before, latest = endpoint.rank.dropped
    return (
        f"From {numbers.score(before.index)} on {numbers.day(before.date)} to "
        f"{numbers.score(latest.index)} on {numbers.day(latest.date)}, which is beyond noise."
    )


def flags(endpoint: EndpointSummary) -> list[str]:
    applies = {"due": endpoint.due, "dropped": drop(endpoint), "stale": endpoint.passed_over}
    return [flag for flag in _FLAGS if applies[flag]]


def dated(endpoint: EndpointSummary) -> str:
    return ", ".join([numbers.day(endpoint.date), *(_FLAGS[flag] for flag in flags(endpoint))])


def badges(endpoint: EndpointSummary) -> list[tuple[str, str]]:
    """Gives the gate and the flags, each with its colour."""
    gate: list[tuple[str, str]] = [(endpoint.gate, GATES[endpoint.gate])] * (endpoint.gate != "off")
    return gate + [("fail" if f == "dropped" else "due", _FLAGS[f]) for f in flags(endpoint)]


def anchor(summary: Summary, endpoint: EndpointSummary) -> str:
    """Names the place of an endpoint's details in a page. Its own name may hold any character."""
    return f"e{digest([summary.model, endpoint.name])[:8]}"


def command(summary: Summary, *words: str) -> str:
    """Writes an `eai` command that finds this run's store."""
    store = ["--eai-dir", summary.directory] if summary.directory else []
    return shlex.join(["eai", *words, *store])


def is_worse(probed: DriftSummary | None) -> bool:
    return bool(probed and probed.loss and probed.loss.verdict == "worse")


def distance(probed: DriftSummary | None) -> str:
    loss = (
        f"; change in loss {numbers.signed(probed.loss.change)}" if probed and probed.loss else ""
    )
    if probed is None or not (probed.distance or probed.fork_rate):
        return f"distance not measured{loss}"
    figure = f"distance {numbers.drift(probed.distance)}"
    if rate := probed.fork_rate:
        value, low, high = map(numbers.distance, (rate.value, rate.low, rate.high))
        figure = f"by text, replies part at a rate of {value} a token, from {low} to {high}"
    limit, noise = numbers.distance(probed.limit), numbers.distance(probed.noise)
    return f"{figure} (limit {limit}, reference's noise {noise}){loss}"


def _origin(summary: Summary, reference: EndpointSummary) -> str:
    if reference.saved_in is not None:
        age = numbers.counted(numbers.age_days(reference.date, summary.made), "day")
        origin = f"saved in {reference.saved_in}, {age} old"
    else:
        origin = "from the store" if summary.leaderboard else "measured in this run"
    return (
        f"a hosted service, not a self-hosted deployment; {origin}" if reference.hosted else origin
    )


def probe_tally(endpoint: EndpointSummary) -> str:
    counts = Counter(probe.status for probe in endpoint.probes)
    said = [
        f"{count if n else numbers.counted(count, 'probe')} {status}"
        for n, (status, count) in enumerate(counts.items())
    ]
    return ", ".join(said) or "no probe has a result"


def spent(summaries: Sequence[Summary]) -> str:
    """Says what the runs took at each side, or for each model of a fleet."""

    def of(spends: Sequence[Spend], where: str) -> str:
        tokens = sum(each.input_tokens + each.output_tokens for each in spends)
        costs = [each.dollars for each in spends if each.dollars is not None]
        cost = f" ({numbers.dollars(sum(costs))})" if len(costs) == len(spends) else ""
        about = "about " * any(each.estimated for each in spends)
        return f"{about}{numbers.tokens(tokens)} {where}{cost}" if tokens else ""

    live = [(s, [each for each in everyone(s) if not each.saved_in]) for s in summaries]
    said = [of([e.spend for e in sides], f"on {s.model}") for s, sides in live]
    if len(live) == 1:
        said = [of([each.spend], f"at {each.name}") for each in live[0][1]]
    said.append(of([s.judge_spend for s in summaries if s.judge_spend], "at the judge"))
    return f"Tokens spent: {listed(filter(None, said))}." if any(said) else ""


def spend(spent: Spend) -> str:
    about = "about " if spent.estimated else ""
    used = (
        f"{about}{numbers.tokens(spent.input_tokens)} tokens in, "
        f"{numbers.tokens(spent.output_tokens)} out"
    )
    return used if spent.dollars is None else f"{used}, {numbers.dollars(spent.dollars)}"
