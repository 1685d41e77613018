from collections import Counter
from types import SimpleNamespace

import pytest

from pytest_eai.dispatch import progress
from pytest_eai.dispatch.progress import EndpointProgress, JudgePace, Pace, Progress
from pytest_eai.planning.plan import Expected
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.session.progress import progress_line


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_time_left_allows_for_the_long_attempts_having_gone_first(clock):
    seconds = {("e", "long"): 100, ("e", "short"): 1}
    pace = Pace({task: Expected(0, 0, s, 0, 0, True) for task, s in seconds.items()})
    long = AttemptKey("a", "e", "long", 1)
    pace.expect([long, *(AttemptKey("a", "e", "short", n) for n in range(50))])
    pace.started(long)
    assert pace.seconds_left(slots=5) is None
    clock.now = 200
    pace.ended(AttemptResult(long, "correct"))
    assert pace.seconds_left(slots=5) == pytest.approx(50 * 2 / 5)


def test_time_left_allows_for_replies_that_wait_for_the_judge(clock):
    pace = JudgePace()
    clock.now = 1000  # idle time says nothing of its speed
    for _ in range(61):
        pace.asked()
    assert pace.seconds_left() is None
    clock.now = 1002
    pace.answered()
    endpoints = (EndpointProgress("a", "measuring", None, None, 3),)
    waiting = Progress(99, Counter(), 60, 0, endpoints, judge_seconds_left=pace.seconds_left())
    assert "about 2m00s left" in progress_line(waiting, 5)


def test_the_line_names_the_slowest_endpoints_time_and_what_is_slowed():
    endpoints = (
        EndpointProgress("a", "measuring", None, None, 60),
        EndpointProgress("b", "measuring", None, 4, 7500),
        EndpointProgress("dead", "measuring", "refused key", None, 99999),
    )
    line = progress_line(Progress(8500, Counter(correct=900, wrong=90), 10, 0, endpoints), 75)
    assert line == (
        "[1m15s] 1,000/8,500 attempts, about 2h05m left, 900 correct, 90 wrong, "
        "10 at the judge, b slowed to 4"
    )
