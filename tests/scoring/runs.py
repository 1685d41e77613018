"""Small runs, built by hand."""

from dataclasses import replace
from datetime import datetime, timezone

from pytest_eai.records.attempt import AttemptKey, AttemptResult, Evidence
from pytest_eai.records.run import EvalInfo, Measurement, Run, SuiteInfo, TaskInfo
from pytest_eai.records.settings import Settings
from pytest_eai.summary.summarize import summarize

NOW = datetime(2026, 12, 1, tzinfo=timezone.utc)
OUTCOMES = {"+": "correct", "-": "wrong", "E": "errored", "U": "ungraded"}  # a space: no result


def eval_info(name="facts", tasks=12, repeats=3, weight=1.0):
    return EvalInfo(
        name, "exact-answer", repeats, tuple(TaskInfo(f"t{n}") for n in range(tasks)), weight
    )


def suite_of(*evals, role="custom"):
    return SuiteInfo("ours", "1", evals or (eval_info(),), role)


def attempt(outcome="correct", *, cause=None, problem="", retries=0, **evidence):
    """It gets its key from `measured`."""
    key = AttemptKey("", "", "", 0)
    evidence = Evidence(**{"requests": 1, **evidence})
    return AttemptResult(key, outcome, evidence, cause, problem, NOW, retries=retries)


REDRAWN = replace(attempt(), broken_draws=1)
REFUSED = replace(attempt("ungraded"), judge_refused=True)


def measured(name, rows_by_eval, **fields):
    """For each eval a row for each task: attempts, or a string of OUTCOMES' marks."""
    results = []
    for eval_name, rows in rows_by_eval.items():
        for task, row in enumerate(rows):
            for repeat, cell in enumerate(row, 1):
                if cell != " ":
                    result = attempt(OUTCOMES[cell]) if isinstance(cell, str) else cell
                    key = AttemptKey(name, eval_name, f"t{task}", repeat)
                    results.append(replace(result, key=key))
    repeats = {eval_name: len(rows[0]) for eval_name, rows in rows_by_eval.items()}
    return Measurement(name, NOW, repeats, tuple(results), **{"settings": Settings(), **fields})


def rows_scoring(scores, tasks=100):
    """Rows whose repeats have these scores."""
    return ["".join("+" if n < round(s * tasks) else "-" for s in scores) for n in range(tasks)]


def run_of(endpoint, reference, *, suite=None, endpoint_fields=None, **fields):
    """Each side is a list of rows, or rows by eval. The suite follows from the reference."""
    ours, theirs = (
        {"facts": side} if isinstance(side, list) else side for side in (endpoint, reference)
    )
    shape = theirs or ours
    suite = suite or suite_of(*(eval_info(n, len(rows), len(rows[0])) for n, rows in shape.items()))
    endpoints = (measured("staging", ours, **(endpoint_fields or {})),)
    return Run("model", suite, theirs and measured("reference", theirs), endpoints, **fields)


def result_of(endpoint, reference, **fields):
    return summarize(run_of(endpoint, reference, **fields), NOW).endpoints[0]
