"""What each task is expected to take: for the order of attempts, the budget and the forecast."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.downloads import NotFetched, without_downloads
from pytest_eai.kinds.loading import LoadedEval, kind_of, load_evals
from pytest_eai.planning.plan import Expected, TaskKey
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.run import EvalInfo, Measurement, TaskInfo
from pytest_eai.records.suite import EvalSpec, SuiteSpec
from pytest_eai.records.task import Task
from pytest_eai.scoring.eval_results import GRADED
from pytest_eai.scoring.spend import tokens_of

# Guesses for one request to a large model, used where nothing was measured.
WRITTEN_PER_SECOND = 40
READ_PER_SECOND = 4_000
JUDGE_TOKENS = (1_200, 300)
_FOR_A_CALL = 0.5  # of the reasoning that a problem takes


class StandIn(LoadedEval):
    """An eval with as many empty tasks as the real one has. It must never be sent."""


def load_or_stand_in(
    suite: SuiteSpec, kinds: Mapping[str, Kind], saved: Measurement | None
) -> tuple[LoadedEval, ...]:
    """Lets --eai-plan price the evals whose data is not fetched, by the sizes in the suite's file.
    With a `saved` reference, they take its tasks' ids, and so its counts of tokens."""

    def one(spec: EvalSpec) -> LoadedEval:
        try:
            with without_downloads(spec.size is not None):
                return load_evals(replace(suite, evals=(spec,)), kinds)[0]
        except NotFetched:
            assert spec.size is not None
            held = (r.key.task for r in (saved.results if saved else ()) if r.key.eval == spec.name)
            ids = list(dict.fromkeys(held)) or [str(n) for n in range(spec.size.tasks)]
            kind, tasks = kind_of(spec, kinds), tuple(map(TaskInfo, ids))
            info = EvalInfo(spec.name, kind.name, spec.repeats, tasks, spec.weight)
            return StandIn(spec, kind, tuple(Task(each, []) for each in ids), info)

    return tuple(map(one, suite.evals))


def expectations(
    evals: Sequence[LoadedEval], earlier: Measurement | None, reasoning_tokens: int | None = None
) -> dict[TaskKey, Expected]:
    """Goes by what an earlier run counted for the task. Otherwise its output is the mean of its
    eval's, else the `reasoning_tokens` that the model usually takes, else its kind's guess."""
    answered: defaultdict[TaskKey, list[AttemptResult]] = defaultdict(list)
    outputs: defaultdict[str, list[int]] = defaultdict(list)
    for result in earlier.results if earlier else ():
        if result.outcome in GRADED:
            answered[result.key.eval, result.key.task].append(result)
            outputs[result.key.eval].append(tokens_of(result)[1])
    means = {name: fmean(counts) for name, counts in outputs.items()}

    def usual(name: str, task: Task) -> float | None:
        guess = reasoning_tokens and reasoning_tokens * (_FOR_A_CALL if task.tools else 1)
        return means.get(name, guess)

    return {
        (name, task.id): _expected(loaded, task, answered[name, task.id], usual(name, task))
        for loaded in evals
        for name in [loaded.spec.name]
        for task in loaded.tasks
    }


def _expected(
    loaded: LoadedEval, task: Task, results: Sequence[AttemptResult], usual_output: float | None
) -> Expected:
    kind, size = loaded.kind, loaded.spec.size if isinstance(loaded, StandIn) else None
    guess = (size.input, size.output) if size else kind.expected_tokens(task)
    read, written = _means([tokens_of(r) for r in results] or [guess])
    written = written if results else usual_output or written
    timed = [result.seconds for result in results if result.seconds]
    seconds = fmean(timed) if timed else written / WRITTEN_PER_SECOND + read / READ_PER_SECOND
    judged = [
        (r.judge_input_tokens, r.judge_output_tokens) for r in results if r.judge_input_tokens
    ]
    judge_read, judge_written = _means(judged or [JUDGE_TOKENS if kind.judged else (0, 0)])
    return Expected(read, written, seconds, judge_read, judge_written, is_counted=bool(results))


def _means(pairs: Sequence[tuple[int, int]]) -> tuple[float, float]:
    return fmean(first for first, _ in pairs), fmean(second for _, second in pairs)
