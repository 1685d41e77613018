"""Why results cannot carry a verdict, and what to do about it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pytest_eai.records.attempt import Outcome
from pytest_eai.records.run import EvalInfo, Measurement, Run
from pytest_eai.records.words import commonest, listed, sentence
from pytest_eai.scoring.eval_results import (
    BUDGET_PERCENT,
    GRADED,
    EvalResults,
    over_budget,
    results_of,
)

ObstacleKind = Literal[
    "missing", "skipped", "ungraded", "judge-refusals", "errors", "copies", "repeats", "zero"
]
FIXED_BY_RESUMING: tuple[ObstacleKind, ...] = ("skipped", "ungraded", "errors")
_SEND_AGAIN = (
    f"A verdict allows errors in {BUDGET_PERCENT}% at most. --eai-resume sends them again."
)
_TURN_ON_TOOLS = (
    "So tool use cannot be compared. Turn on tool calling there (in vLLM, "
    "--enable-auto-tool-choice and --tool-call-parser), and check that no gateway drops `tools`. "
    "If the model has no tools, leave that eval out of the suite."
)


class Obstacle(NamedTuple):
    kind: ObstacleKind
    fact: str  # a clause on one eval
    remedy: str


def obstacles_in(scored: EvalResults, *, needs_repeats: bool = True) -> Iterator[Obstacle]:
    """The most basic first."""
    name = scored.info.name
    where = " at the reference" if scored.is_reference else ""
    if not scored.repeats:
        yield Obstacle("missing", f"{name} was not run{where}", "A verdict needs the whole suite.")
        return

    def portion(outcome: Outcome) -> str:
        return f"{scored.counts[outcome]:,} of {len(scored.results):,} {name} attempts{where}"

    def because(outcome: Outcome) -> str:
        return sentence(commonest(r.problem for r in scored.results if r.outcome == outcome))

    if scored.counts["skipped"]:
        cause = scored.stopped or because("skipped") or "Run again with --eai-resume to send them."
        yield Obstacle("skipped", f"{portion('skipped')} were not measured", sentence(cause))
    refusals = [result for result in scored.results if result.judge_refused]
    if refusals:
        yield too_many_refusals(scored.info, len({result.key.task for result in refusals}), where)
    if scored.counts["ungraded"] > len(refusals):
        remedy = f"That is not the endpoint's loss: {_how_to_grade(scored)}."
        yield Obstacle(
            "ungraded", f"{portion('ungraded')} are ungraded", _both(because("ungraded"), remedy)
        )
    lost_keys = [key for key in scored.keys if key.outcome == "errored"]
    if over_budget(len(lost_keys), len(scored.keys)):
        fact = f"{len(lost_keys):,} of {len(scored.keys):,} {name} key attempts{where} errored"
        cause = sentence(commonest(key.problem for key in lost_keys))
        yield Obstacle("errors", fact, _both(cause, _SEND_AGAIN))
    if over_budget(scored.counts["errored"], len(scored.results)):
        yield Obstacle(
            "errors", f"{portion('errored')} errored", _both(because("errored"), _SEND_AGAIN)
        )
        return  # what is left of it says little
    if scored.mostly_copies:
        yield Obstacle(
            "copies",
            f"{len(scored.copies):,} of {scored.long_replies:,} long {name} replies{where} "
            "are copies from repeat to repeat",
            "The interval then means nothing: turn off response caching, and sample at a "
            "temperature above 0.",
        )
    if needs_repeats and scored.complete and len(scored.repeat_scores) < 2:
        yield Obstacle(
            "repeats",
            f"{name} has fewer than two repeats{where}",
            "An interval needs two or more: raise --eai-repeats.",
        )
    if scored.is_reference and scored.complete and scored.ignores_tools:
        # Tasks that need no call would give it a score, and any endpoint would match that.
        yield Obstacle("zero", f"{name} got no tool call from the reference", _TURN_ON_TOOLS)
    elif scored.is_reference and scored.complete and not scored.counts["correct"]:
        yield scores_zero(scored.info)


def scores_zero(info: EvalInfo) -> Obstacle:
    return Obstacle(
        "zero",
        f"{info.name} scores 0 at the reference",
        "There is no ratio to 0: check the reference, or use tasks that the model can solve.",
    )


def _how_to_grade(scored: EvalResults) -> str:
    if any(result.cause == "harness" for result in scored.results):
        return "fix the task or the eval's kind, and run again"
    return "--eai-resume grades them"


def too_many_refusals(info: EvalInfo, tasks: int, where: str = "") -> Obstacle:
    return Obstacle(
        "judge-refusals",
        f"{tasks:,} of {len(info.tasks):,} {info.name} tasks{where} were refused by the judge",
        f"That is on policy grounds, and only {BUDGET_PERCENT}% may be left out: name another "
        "judge in endpoints.yaml.",
    )


def explain(obstacles: Sequence[Obstacle]) -> str | None:
    """Obstacles with one remedy share a sentence."""
    facts: dict[str, list[str]] = {}
    for obstacle in obstacles:
        facts.setdefault(obstacle.remedy, []).append(obstacle.fact)
    # Why an endpoint was stopped is often a clause, not a sentence.
    sentences = (
        f"{listed(found)}{':' if remedy[0].islower() else '.'} {remedy}"
        for remedy, found in facts.items()
    )
    return " ".join(sentences) or None


def reference_problem(run: Run, by_eval: Sequence[EvalResults] = ()) -> str | None:
    """Why the run's reference must not be saved. By default it has to hold every attempt."""
    reference = run.reference
    if reference is None:
        return "The run has no reference."
    if run.narrowed:
        return "The run is partial, and a saved reference must hold the whole suite."
    by_eval = by_eval or [results_of(e, reference, is_reference=True) for e in run.suite.evals]
    obstacles = [found for scored in by_eval for found in obstacles_in(scored, needs_repeats=False)]
    if obstacles:
        return explain(obstacles)
    if run.expects_reasoning and lacks_reasoning(reference):
        return (
            "The reference does not reason, though the model's profile expects it to. Turn on "
            "thinking and the reasoning parser there."
        )
    return None


def lacks_reasoning(measurement: Measurement) -> bool:
    """No graded reply had reasoning, as text or as a token count."""
    graded = [result.evidence for result in measurement.results if result.outcome in GRADED]
    if not graded:
        return measurement.settings is not None and measurement.settings.reasons is False
    return not any(evidence.reasoning_chars or evidence.reasoning_tokens for evidence in graded)


def _both(cause: str, remedy: str) -> str:
    return f"Most often: {cause} {remedy}" if cause else remedy
