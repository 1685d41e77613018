"""Small runs for the store's tests."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pytest_eai.records.attempt import AttemptKey, AttemptResult, Evidence
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.run import EvalInfo, Measurement, Run, SuiteInfo, TaskInfo
from pytest_eai.records.settings import Settings
from pytest_eai.records.task import Grade, Task
from pytest_eai.store.transcript import pack_transcript

DAY = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)
SETTINGS = Settings(temperature=0.6, max_output_tokens=1000)
TASKS = tuple(TaskInfo(f"t{n}") for n in range(10))
SUITE = SuiteInfo(
    "ours",
    "1",
    (
        EvalInfo("facts", "exact-answer", 3, TASKS, fingerprint="f1"),
        EvalInfo("exam", "hle", 3, TASKS, fingerprint="e1", judged=True, confidential=True),
    ),
    judge={"model": "judge-1"},
    sampling={"temperature": 0.6},
)
REPEATS = {"facts": 3, "exam": 3}


def task(task_id="t0"):
    return Task(task_id, [{"role": "user", "content": f"Question {task_id}?"}], expected="42")


def result(name="staging", eval="facts", task="t0", repeat=1, outcome="correct", **fields):
    fields.setdefault("ended", DAY + timedelta(minutes=repeat))
    fields.setdefault("evidence", Evidence(requests=1, output_tokens=10 + repeat))
    return AttemptResult(AttemptKey(name, eval, task, repeat), outcome, **fields)


def planned(name="staging", **fields):
    return Measurement(name, DAY, REPEATS, served_model="served", **fields)


def measured(name="staging", correct=8, date=DAY, **fields):
    """The first `correct` tasks are solved, and one more in the first repeat."""
    results = tuple(
        result(name, e, t.id, r, "correct" if n < correct + (r == 1) else "wrong", ended=date)
        for e in REPEATS
        for n, t in enumerate(TASKS)
        for r in (1, 2, 3)
    )
    return replace(planned(name, settings=SETTINGS, **fields), results=results, date=date)


def run(*endpoints, reference=None, **fields):
    fields = {"model": "m", "suite": SUITE} | fields
    return Run(reference=reference, endpoints=endpoints or (planned(),), **fields)


def save(log, attempt, grading=None, content="Answer: 42"):
    asked = task(attempt.key.task)
    exchange = Exchange({"model": "served", "messages": asked.messages}, Reply(content))
    grading = grading or Grade(attempt.outcome == "correct", "expected 42")
    log.save_attempt(attempt, asked, pack_transcript(asked, [exchange]), grading)


def record(store, whole, finished=True):
    """Write `whole` as a run would have."""
    log = store.begin(whole, "plan", resume=False)
    for measurement in (whole.reference, *whole.endpoints):
        if measurement and not measurement.saved_in:
            for attempt in measurement.results:
                save(log, attempt)
    log.end(whole, finished=finished)
    return log.id
