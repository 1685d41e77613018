import subprocess
import sys
from dataclasses import replace

import pytest

from pytest_eai.kinds.exact_answer import ExactAnswer
from pytest_eai.kinds.loading import load_evals
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import TaskInfo
from pytest_eai.records.suite import EvalSpec, SuiteSpec
from pytest_eai.records.task import Task
from tests.kinds.scripted import MESSAGES

A, B = Task("a", MESSAGES, expected="1", category="c"), Task("b", MESSAGES, expected="2")


def loaded(tasks, spec=None, **attributes):
    def load(self, spec):
        yield from tasks() if callable(tasks) else tasks

    kind = type("Theirs", (ExactAnswer,), {"name": "theirs", "load": load, **attributes})()
    entry = replace(EvalSpec("e", kind.name, 3, 2.0, place="s.yaml, line 4"), **spec or {})
    return load_evals(SuiteSpec("s", "1", (entry,)), {kind.name: kind})[0]


def test_an_eval_is_described_without_its_text():
    info = loaded([A], judged=True, confidential=True).info
    assert (info.name, info.kind, info.repeats, info.weight) == ("e", "theirs", 3, 2.0)
    assert info.tasks == (TaskInfo("a", "c", A.prompt_chars),)
    assert info.judged
    assert info.confidential


def test_the_fingerprint_ignores_order_repeats_and_weight():
    other = loaded([B, A], {"repeats": 9, "weight": 1.0})
    assert other.info.fingerprint == loaded([A, B]).info.fingerprint


def test_the_fingerprint_follows_the_tasks_and_the_kind():
    changes = [{"id": "z"}, {"messages": []}, {"tools": [{}]}, {"expected": 1}, {"category": ""}]
    evals = [
        loaded([A]),
        loaded([A, B]),
        loaded([A], version="2"),
        loaded([A], name="renamed"),
        *(loaded([replace(A, **change)]) for change in changes),
    ]
    assert len({each.info.fingerprint for each in evals}) == len(evals)


def test_ids_narrow_a_kind_that_does_not_read_them():
    assert loaded([A, B], {"ids": ("b",)}).tasks == (B,)


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([], "the eval 'e' has no tasks"),
        ([A, B, A], "the task id 'a' is given twice"),
        (lambda: 1 / 0, r"the kind 'theirs' \(.*Theirs\) failed to load .*: ZeroDivisionError"),
        ([{"id": "a"}], "the kind 'theirs' .* must return Task objects, not dict"),
        ([replace(A, id=7)], "the kind 'theirs' .* id must be one line of text, not 7"),
        ([replace(A, expected={1})], "the kind 'theirs' .* not JSON serializable"),
    ],
)
def test_a_faulty_kind_is_named(tasks, expected):
    with pytest.raises(UsageError, match=rf"^s\.yaml, line 4: {expected}"):
        loaded(tasks)


def test_an_unknown_kind_gets_the_nearest_one():
    with pytest.raises(UsageError, match=r"offers the kind 'thiers'\. Did you mean 'theirs'"):
        loaded([A], {"kind": "thiers"})


def test_workers_can_have_the_kinds_without_the_file_readers():
    code = (
        "import sys; from pytest_eai.kinds.builtin import pytest_eai_kinds;"
        "print(*(kind.name for kind in pytest_eai_kinds()), *sys.modules)"
    )
    names = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {"exact-answer", "tool-calls", "bfcl", "hle", "aa-lcr", "lite-tools"} <= names
    assert not {"pydantic", "yaml"} & names
