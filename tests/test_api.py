from pytest_eai import api, hookspecs


def test_the_public_names_stay():
    assert set(api.__all__) == {
        *("AttemptResult", "Chat", "EvalSpec", "Grade", "JudgeQuestion", "Kind", "Rehearsal"),
        *("Reply", "RequestFailed", "Summary", "Task", "ToolCall", "UsageError"),
    }
    hooks = {name for name in vars(hookspecs) if name.startswith("pytest_")}
    assert hooks == {"pytest_eai_kinds", "pytest_eai_attempt", "pytest_eai_summary"}
