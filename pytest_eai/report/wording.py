"""What every report calls things, and its sentences on a whole run."""

import json
from collections import Counter
from collections.abc import Sequence

from pytest_eai.records.run import EvalInfo
from pytest_eai.records.summary import (
    DriftSummary,
    EndpointSummary,
    EvalSummary,
    Gate,
    Spend,
    Spread,
    Summary,
    Verdict,
)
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
_OUTCOMES = {"pass": "passed", "fail": "failed", "undecided": "undecided", "off": "not gated"}
_DRIFT_RESULTS = {"pass": "no difference", "fail": "differs", "undecided": "cannot tell"}
_GRAVEST_FIRST: tuple[Gate, ...] = ("fail", "undecided", "off", "pass")

SIMULATED = "These figures are simulated: they come from eai simulate and describe no real model."
DUE = "due for a new run"
DROPPED = "dropped"
SPEED = "Speeds are medians over this run's own streamed replies, at its own load. They never gate."


def tags(summary: Summary) -> list[str]:
    """What follows the model and the title in a heading."""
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


def fleet_tally(summaries: Sequence[Summary]) -> str:
    gates = Counter(endpoint.gate for summary in summaries for endpoint in summary.endpoints)
    tally = ", ".join(f"{gates[gate]} {_OUTCOMES[gate]}" for gate in _GRAVEST_FIRST if gates[gate])
    models = numbers.counted(len(summaries), "model")
    return f"{models}, {numbers.counted(gates.total(), 'endpoint')}: {tally}"


def shows_scores(summary: Summary) -> bool:
    """Not where an earlier stage stopped every endpoint."""
    stopped = [bool(each.stages) and not each.evals for each in summary.endpoints]
    return "scores" in summary.outline.sections and not (stopped and all(stopped))


def compares(summary: Summary) -> bool:
    return summary.reference is not None and bool(summary.endpoints)


def legend(summary: Summary) -> str:
    scale = "Scores are out of 100, ± a 95% interval."
    if not compares(summary):
        return scale
    return f"{scale} {MARKS['below']} {MARKS['above']}: significantly below, above the reference."


def run_remarks(summary: Summary) -> list[str]:
    """What a reader must know of the whole run."""
    remarks = [SIMULATED] if summary.simulated else []
    remarks += summary.remarks
    if len(summary.sittings) > 1:
        began, *resumed = map(numbers.minute, summary.sittings)
        remarks.append(f"This run began on {began} and was resumed on {', '.join(resumed)}.")
    if summary.leaderboard:
        remarks.append("Each result is the latest stored one. A leaderboard gates nothing.")
    if summary.rules.margin is not None:
        remarks.append(f"The gate allows a loss of {numbers.round_percent(summary.rules.margin)}.")
    if summary.rules.allow_above:
        remarks.append("The gate lets an endpoint above the reference pass.")
    if summary.judge_spend is not None:
        remarks.append(f"The judge used {spend(summary.judge_spend)}.")
    return [*remarks, *summary.outline.footnotes]


def ranked(summary: Summary) -> list[EndpointSummary]:
    return sorted(summary.endpoints, key=lambda endpoint: endpoint.merit, reverse=True)


def everyone(summary: Summary) -> list[EndpointSummary]:
    """A table's rows: the reference, then the ranked endpoints."""
    return [*([summary.reference] if summary.reference else []), *ranked(summary)]


def scored(summary: Summary) -> list[EndpointSummary]:
    """Without those that an earlier stage stopped."""
    return [each for each in everyone(summary) if each.evals or not each.stages]


def falls_short(summary: Summary, endpoint: EndpointSummary) -> bool:
    """Whether it is gated or not."""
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
    """In words that do not contradict its gate, which may go by more than the interval."""
    failed = [stage.name for stage in endpoint.stages if stage.outcome == "fail"]
    if failed and endpoint.verdict == "none":
        return f"stopped at {failed[0]}"
    if endpoint.gate == "undecided" and endpoint.verdict != "none":
        return "needs more repeats" if endpoint.repeats_needed else "needs more evidence"
    if endpoint.gate == "fail" and endpoint.verdict == "within":
        return "below, task by task"
    return VERDICTS[endpoint.verdict]


def tone(endpoint: EndpointSummary) -> str:
    """The colour and shape that go with `verdict`."""
    if endpoint.gate == "undecided" and endpoint.verdict != "none":
        return "unsettled"
    fails = endpoint.gate == "fail" or any(stage.outcome == "fail" for stage in endpoint.stages)
    return "below" if fails and endpoint.verdict != "above" else endpoint.verdict


def standing(summary: Summary, endpoint: EndpointSummary) -> str:
    """An endpoint's result in one phrase."""
    if endpoint is summary.reference:
        return reference_origin(summary, endpoint)
    if "scores" not in summary.outline.sections:
        is_distance = "distances" in summary.outline.sections
        return distance(endpoint.drift) if is_distance else probe_tally(endpoint)
    if endpoint.stages and not endpoint.evals and endpoint.gate == "undecided":
        return "accuracy not measured"
    if endpoint.ratio is None:
        return place(summary, endpoint) or verdict(endpoint)
    evidence = []
    if endpoint.ratio.half_width is not None:
        evidence.append(f"95% interval {numbers.interval(endpoint.ratio)}")
    if endpoint.p_value is not None:
        evidence.append(numbers.p_value(endpoint.p_value))
    phrase = f"{verdict(endpoint)}, at {numbers.percent(endpoint.ratio.value)} of the reference"
    return f"{phrase} ({'; '.join(evidence)})" if evidence else phrase


def place(summary: Summary, endpoint: EndpointSummary) -> str:
    if endpoint.rank is None:
        return ""
    figure = f"{summary.outline.score_name} {numbers.score(endpoint.index)}"
    return f"place {endpoint.rank.place}, with {figure}"


def level_with(summary: Summary, endpoint: EndpointSummary) -> str:
    """By their places, which take less room than names."""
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


def deployment(endpoint: EndpointSummary) -> dict[str, str]:
    """What was measured, as far as it is known: older runs and saved references lack some."""
    facts = {
        "host": endpoint.host,
        "model": endpoint.served_model,
        "API": endpoint.api,
        "build": endpoint.build,
    }
    return {name: value for name, value in facts.items() if value}


def sent(endpoint: EndpointSummary, name: str) -> int:
    """The attempts of one eval that were measured."""
    rows = endpoint.evals[name].outcomes.values() if name in endpoint.evals else ()
    return sum(outcome != "skipped" for row in rows for outcome in row)


def tasks_asked(summary: Summary, info: EvalInfo) -> int:
    """Fewer than the eval has, in a sample."""
    results = filter(None, (each.evals.get(info.name) for each in summary.endpoints))
    return max((len(result.outcomes) for result in results), default=0) or len(info.tasks)


def eval_score(endpoint: EndpointSummary, name: str) -> str:
    """A sample of the tasks that the reference solved has a size, but no score of its own."""
    result = endpoint.evals.get(name)
    if result and result.score is None and sent(endpoint, name):
        return numbers.counted(sent(endpoint, name), "attempt")
    return numbers.score(result.score if result else None)


def first_token(spread: Spread | None) -> str:
    if spread is None:
        return numbers.MISSING
    return f"{numbers.seconds(spread.median)} (p95 {numbers.seconds(spread.p95)})"


def pace(spread: Spread | None) -> str:
    if spread is None:
        return numbers.MISSING
    return f"{numbers.rate(spread.median)} (p95 {numbers.rate(spread.p95)})"


def probed(summary: Summary) -> list[EndpointSummary]:
    """The columns of the grid of probes."""
    reference = [summary.reference] if summary.reference and summary.reference.probes else []
    return [*reference, *gravest_first(summary)]


def drift_result(endpoint: EndpointSummary) -> str:
    return _DRIFT_RESULTS[endpoint.drift.gate if endpoint.drift else "undecided"]


def distance(probed: DriftSummary | None) -> str:
    if probed is None or not (probed.distance or probed.fork_rate):
        return "distance not measured"
    figure = f"distance {numbers.drift(probed.distance)}"
    if rate := probed.fork_rate:
        value, low, high = map(numbers.distance, (rate.value, rate.low, rate.high))
        figure = f"by text, {value} forks per shared token, from {low} to {high}"
    limit, noise = numbers.distance(probed.limit), numbers.distance(probed.noise)
    return f"{figure} (limit {limit}, reference's noise {noise})"


def reference_origin(summary: Summary, reference: EndpointSummary) -> str:
    if reference.saved_in is not None:
        age = numbers.counted(numbers.age_days(reference.date, summary.made), "day")
        origin = f"saved in {reference.saved_in}, {age} old"
    else:
        origin = "from the store" if summary.leaderboard else "measured in this run"
    return (
        f"a hosted service, not a self-hosted deployment; {origin}" if reference.hosted else origin
    )


def marked_ratio(result: EvalSummary) -> str:
    mark = MARKS[result.verdict] if result.verdict in ("below", "above") else ""
    return numbers.ratio(result.ratio) + mark


def dated(endpoint: EndpointSummary) -> str:
    marks = [DUE] * endpoint.due + [DROPPED] * bool(drop(endpoint))
    return ", ".join([numbers.day(endpoint.date), *marks])


def eval_repeats(info: EvalInfo, endpoint: EndpointSummary) -> str:
    """A count other than the suite's own is shown as such."""
    result = endpoint.evals.get(info.name)
    if result is None or result.repeats == 0:
        return "not run"
    own = "" if result.repeats == info.repeats else f" (the suite has {info.repeats})"
    return f"{result.repeats}{own}"


def probe_tally(endpoint: EndpointSummary) -> str:
    counts = Counter(probe.status for probe in endpoint.probes)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    return tally or "no probe has a result"


def spend(spent: Spend) -> str:
    about = "about " if spent.estimated else ""
    used = (
        f"{about}{numbers.tokens(spent.input_tokens)} tokens in, "
        f"{numbers.tokens(spent.output_tokens)} out"
    )
    return used if spent.dollars is None else f"{used}, {numbers.dollars(spent.dollars)}"


def plain(value: object) -> str:
    """A set-up's value, which may be any YAML that the user wrote."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return " ".join(map(plain, value))
    return json.dumps(value, ensure_ascii=False, default=str)


def pairs(values: dict[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in values.items())
