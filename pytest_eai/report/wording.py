"""What every report calls things, and its sentences on a whole run."""

import json
from collections import Counter

from pytest_eai.records.run import EvalInfo
from pytest_eai.records.summary import (
    DriftSummary,
    EndpointSummary,
    EvalSummary,
    Gate,
    Spend,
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
MARKS: dict[Verdict, str] = {"within": "●", "below": "▼", "above": "▲", "none": "○"}
GATES: dict[Gate, str] = {"pass": "PASS", "fail": "FAIL", "undecided": "UNDECIDED", "off": "off"}
GATE_OUTCOMES: dict[Gate, str] = {
    "pass": "passed",
    "fail": "failed",
    "undecided": "undecided",
    "off": "not gated",
}

SIMULATED = "These figures are simulated: they come from eai simulate and describe no real model."
DUE = "due for a new run"


def tags(summary: Summary) -> list[str]:
    """What follows the model and the title in a heading."""
    shown = {
        "leaderboard": summary.leaderboard,
        f"build {summary.build}": summary.build is not None,
        "simulated": summary.simulated,
    }
    return [tag for tag, applies in shown.items() if applies]


def headline(summary: Summary) -> str:
    return " · ".join([summary.model, summary.outline.title, *tags(summary)])


def shows_scores(summary: Summary) -> bool:
    return "scores" in summary.outline.sections


def legend(summary: Summary) -> str:
    scale = "Scores are out of 100, ± a 95% interval."
    if summary.reference is None or not summary.endpoints:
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
    """The highest ratio first; then those that have only an index; then the rest."""

    def merit(endpoint: EndpointSummary) -> tuple[float, float]:
        return (
            endpoint.ratio.value if endpoint.ratio else -1,
            endpoint.index.value if endpoint.index else -1,
        )

    return sorted(summary.endpoints, key=merit, reverse=True)


def everyone(summary: Summary) -> list[EndpointSummary]:
    """A table's rows: the reference, then the ranked endpoints."""
    return [*([summary.reference] if summary.reference else []), *ranked(summary)]


def standing(summary: Summary, endpoint: EndpointSummary) -> str:
    """An endpoint's result in one phrase."""
    if endpoint is summary.reference:
        return reference_origin(summary, endpoint)
    if not shows_scores(summary):
        is_distance = "distances" in summary.outline.sections
        return distance(endpoint.drift) if is_distance else probe_tally(endpoint)
    verdict = VERDICTS[endpoint.verdict]
    if endpoint.ratio is None:
        return verdict
    evidence = []
    if endpoint.ratio.half_width is not None:
        evidence.append(f"95% interval {numbers.interval(endpoint.ratio)}")
    if endpoint.p_value is not None:
        evidence.append(numbers.p_value(endpoint.p_value))
    phrase = f"{verdict}, at {numbers.percent(endpoint.ratio.value)} of the reference"
    return f"{phrase} ({'; '.join(evidence)})" if evidence else phrase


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
    return numbers.day(endpoint.date) + (f", {DUE}" if endpoint.due else "")


def eval_repeats(info: EvalInfo, endpoint: EndpointSummary) -> str:
    """A count other than the suite's own is shown as such."""
    result = endpoint.evals.get(info.name)
    if result is None or result.repeats == 0:
        return "not run"
    own = "" if result.repeats == info.repeats else f" (the suite has {info.repeats})"
    return f"{result.repeats}{own}"


def tally(summary: Summary) -> str:
    """The whole result in a sentence."""
    if not summary.endpoints:
        return "Only the reference was measured."
    if not shows_scores(summary):
        counts = Counter(GATE_OUTCOMES[endpoint.gate] for endpoint in summary.endpoints)
    else:
        verdicts = [endpoint.verdict for endpoint in ranked(summary)]
        counts = Counter("without a verdict" if v == "none" else VERDICTS[v] for v in verdicts)
    parts = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    return f"{numbers.counted(len(summary.endpoints), 'endpoint')}: {parts}."


def probe_tally(endpoint: EndpointSummary) -> str:
    counts = Counter(probe.status for probe in endpoint.probes)
    return ", ".join(f"{count} {status}" for status, count in counts.items()) or "no probe ran"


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
