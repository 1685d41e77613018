"""What every report must say about a measurement, apart from the endpoint's faults."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from pytest_eai.checks import Check
from pytest_eai.records.agreement import Agreement, CallCounts
from pytest_eai.records.run import Measurement, Run
from pytest_eai.records.task import NO_EFFORT
from pytest_eai.records.words import counted, listed, sentence, share
from pytest_eai.scoring.agreement import agreement_of
from pytest_eai.scoring.comparison import Comparison
from pytest_eai.scoring.eval_results import results_of
from pytest_eai.scoring.obstacles import lacks_reasoning
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.stages.accuracy import floors

_SOURCES_SHOWN = 4
_TASKS_SHOWN = 5


def run_remarks(run: Run, check: Check) -> Iterator[str]:
    if run.suite.role == "smoke":
        yield f"The {run.suite.name} suite is a smoke check, not the Index."
    if run.narrowed and check.accuracy:
        yield "The run covers only a part of the suite, so it cannot pass."
    if len(run.sittings) > 1 and run.build is None:
        yield (
            f"Its first results were {_age(run.sittings[-1] - run.sittings[0])} old when the run "
            "was resumed. Name the deploy with --eai-build, so that a run never spans two."
        )
    for info in run.suite.evals:
        if info.left_out:
            yield f"The eval {info.name} does not cover its whole file. {info.left_out}"
    yield from check.remarks(run)
    yield from floors.remarks(run)
    yield from _judge_effort_remarks(run)
    if run.reference:
        yield from _reference_remarks(run, run.reference)
    elif run.suite.evals and not run.rules.floors:
        yield "There is no reference: scores are shown, but no ratio or verdict."


def endpoint_remarks(measurement: Measurement, comparison: Comparison) -> Iterator[str]:
    if comparison.verdict in ("within", "above"):
        for name, summary in comparison.evals.items():
            if summary.verdict == "below" and summary.ratio:
                yield (
                    f"{name} is significantly below, at {summary.ratio.value:.1%} of the "
                    "reference, although the overall score is not."
                )
    for name, summary in comparison.evals.items():
        if summary.agreement and summary.agreement.own.replies:
            yield _tool_use(name, summary.agreement)
    for pairing in comparison.pairings:
        if tasks := pairing.left_out:
            shown = listed(tasks) if len(tasks) <= _TASKS_SHOWN else counted(len(tasks), "task")
            yield (
                f"The judge refused {shown} of {pairing.own.info.name} on policy grounds, so "
                f"{'that task is' if len(tasks) == 1 else 'they are'} left out on both sides."
            )
    yield from measurement.accept_remarks
    sources = Counter(filter(None, (result.evidence.served_by for result in measurement.results)))
    if len(sources) > 1:
        yield _varying_sources(sources)
    if seconds := round(measurement.down_seconds):
        yield f"It was down for {counted(seconds, 'second')}, and the run waited for it."
    retried = [result.retries for result in measurement.results if result.retries]
    if retried:
        yield (
            f"{len(retried):,} of {counted(len(measurement.results), 'attempt')} needed retries "
            f"({sum(retried):,} in all). Long replies break more often, so retries favour "
            "short ones."
        )


def _age(age: timedelta) -> str:
    minutes = max(1, round(age.total_seconds() / 60))
    if minutes < 120:
        return counted(minutes, "minute")
    return counted(age.days, "day") if age.days > 1 else counted(minutes // 60, "hour")


def _judge_effort_remarks(run: Run) -> Iterator[str]:
    graded: dict[str, list[str]] = {}
    for measurement in filter(None, (run.reference, *run.endpoints)):
        # Those that its replies were really graded at. The suite's is only what was asked for.
        for effort in sorted({r.judge_effort for r in measurement.results if r.judge_effort}):
            graded.setdefault(effort, []).append(measurement.name)
    asked = (run.suite.judge or {}).get("reasoning_effort")
    if len(graded) > 1:
        uses = "; ".join(f"{effort} for {listed(names)}" for effort, names in graded.items())
        yield (
            f"The judge's reasoning effort was not the same throughout ({uses}), which can move "
            "a ratio. Grade both sides with one judge, and set its effort in extra_body."
        )
    elif asked and NO_EFFORT in graded:
        yield f"The judge refused the reasoning effort {asked}, and graded at its own default."


def _reference_remarks(run: Run, reference: Measurement) -> Iterator[str]:
    for info in (info for info in run.suite.evals if info.by_agreement):
        found = agreement_of(Pairing(results_of(info, reference, is_reference=True), None))
        if found and found.tasks:
            yield _what_was_compared(info.name, found)
    if reference.settings and reference.settings.fallbacks:
        changes = listed(
            f"{fallback.setting} {fallback.used} instead of {fallback.wanted}"
            for fallback in reference.settings.fallbacks
        )
        yield (
            f"The reference refused a setting ({changes}). A weakened reference flatters "
            "every endpoint."
        )
    problem = reference.drift.problem if reference.drift else None
    if problem and not _every_drift_line_says(problem, run):
        yield sentence(f"The reference gave no token probabilities: {problem}")
    if run.expects_reasoning and lacks_reasoning(reference):
        yield (
            "The reference does not reason, though the model's profile expects it to. That "
            "flatters every endpoint."
        )


def _every_drift_line_says(problem: str, run: Run) -> bool:
    """An endpoint's line gives its own problem, or else the reference's."""
    samples = [endpoint.drift for endpoint in run.endpoints]
    return bool(samples) and all(sample and sample.problem in (None, problem) for sample in samples)


def _varying_sources(sources: Counter[str]) -> str:
    shown = [f"{name} ({count:,})" for name, count in sources.most_common(_SOURCES_SHOWN)]
    if len(sources) > _SOURCES_SHOWN:
        shown.append(counted(len(sources) - _SOURCES_SHOWN, "other"))
    return (
        f"Replies came from varying providers or models: {listed(shown)}. The result is for that "
        "mix. On a router, pin one with provider.only and allow_fallbacks: false in extra_body."
    )


def _what_was_compared(name: str, found: Agreement) -> str:
    text = (
        f"{name} has no answers: its score is agreement with two further replies of the reference, "
        "and 100% is how often the reference agrees with itself."
    )
    if found.by_likeness:
        text += (
            f" For {share(found.by_likeness, found.tasks)} of its requests those have free text, "
            "which was compared by the words that it shares with them. That shows a reply that is "
            "off the subject, and not a wrong fact."
        )
    if unread := found.in_kind + found.unworded:
        text += (
            f" For {share(unread, found.tasks)} of its requests the wording of free text was not "
            "compared, since the reference was measured without a sketch of it."
        )
    if found.without_key:
        text += (
            f" For {share(found.without_key, found.tasks)} the reference gave no usable reply, "
            "so nothing was compared."
        )
    return text


def _tool_use(name: str, agreement: Agreement) -> str:
    own, theirs = agreement.own, agreement.reference
    text = f"In {name}, {_calling(own)} to requests with tools call one, and {_fitting(own)}"
    if theirs and theirs.replies:
        text += f". At the reference {_calling(theirs)} do, and {_fitting(theirs)}"
    return f"{text}."


def _calling(counts: CallCounts) -> str:
    replies = "1 reply" if counts.replies == 1 else f"{counts.replies:,} replies"
    return f"{share(counts.calling, counts.replies)} of {replies}"


def _fitting(counts: CallCounts) -> str:
    if not counts.calls:
        return "no call could be checked against a schema"
    return f"{counts.fitting:,} of {counted(counts.calls, 'call')} fit their schema"
