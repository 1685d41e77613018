"""The fixtures and the marker, in the process that runs the user's tests.

A test's requests go to the controller, which sends them as it does a probe's. Its report then
carries back what the test shows of the endpoint.
"""

import asyncio
import json
import re
import textwrap
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pytest

from pytest_eai.dispatch.messages import Answer, Question
from pytest_eai.records.probes import Status
from pytest_eai.records.reply import Exchange, Reply, RequestFailed
from pytest_eai.records.run import REFERENCE
from pytest_eai.records.values import JsonObject
from pytest_eai.session.items import keyword
from pytest_eai.store.codec import dumps

Send = Callable[[str | None, Question, Callable[[Answer], None]], None]

_FIXTURE, _MARKER = "eai_endpoint", "eai_at_least"
_SHOWN = 3  # of a test's requests: the last ones
_LONGEST_DETAIL = 400


class Seat(NamedTuple):
    """An endpoint under test."""

    label: str | None  # its model, in a fleet
    endpoint: str
    is_gated: bool
    has_reference: bool  # a live one

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.label, self.endpoint)))


class OwnTest(NamedTuple):
    seat: Seat
    name: str  # its id without the endpoint, as reports list it


@dataclass(frozen=True)
class Shown:
    """What one phase of a test shows of its endpoint."""

    status: Status
    detail: str = ""
    exchanges: tuple[Exchange, ...] = ()
    at_reference: tuple[Exchange, ...] = ()


@dataclass
class _Sitting:
    """One test's dealings with its endpoint and the reference."""

    seat: Seat
    send: Send
    exchanges: dict[str, list[Exchange]] = field(default_factory=dict)  # by endpoint
    unanswered: str = ""  # why a request got nothing to judge the endpoint by
    tries: str = ""  # how they went, if the marker asks for several


_SEND, _SITTING = pytest.StashKey[Send](), pytest.StashKey[_Sitting]()


class Asked:
    """What `eai_endpoint` and `eai_reference` give."""

    def __init__(self, name: str, sitting: _Sitting) -> None:
        self.name = name
        self._sitting = sitting

    def __repr__(self) -> str:
        return f"<endpoint {self.name}>"

    def ask(
        self, messages: str | Sequence[JsonObject], tools: Sequence[JsonObject] = (), **fields: Any
    ) -> Reply:
        """Sends one chat request. `fields` go into its body last, where None removes one and
        "<null>" sends a null.

        Raises RequestFailed if the endpoint refuses this request, or keeps failing on it.
        """
        __tracebackhide__ = True
        return self._reply(self._send(messages, tools, fields).result())

    async def ask_async(
        self, messages: str | Sequence[JsonObject], tools: Sequence[JsonObject] = (), **fields: Any
    ) -> Reply:
        __tracebackhide__ = True
        return self._reply(await asyncio.wrap_future(self._send(messages, tools, fields)))

    def _send(self, messages: Any, tools: Any, fields: JsonObject) -> Future[Answer]:
        __tracebackhide__ = True
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        try:
            request = _as_sent(messages, tools or [], fields)
        except (TypeError, ValueError) as error:
            self._sitting.exchanges.clear()  # the mistake is the test's, whatever came before
            raise TypeError(f"This request cannot be sent: {error}.") from None
        answer: Future[Answer] = Future()
        answer.set_running_or_notify_cancel()
        question = Question(uuid.uuid4().hex, self.name, *request)
        self._sitting.send(self._sitting.seat.label, question, answer.set_result)
        return answer

    def _reply(self, answer: Answer) -> Reply:
        __tracebackhide__ = True
        sitting = self._sitting
        if isinstance(answer, str):
            sitting.unanswered = f"At the reference: {answer}" if self.name == REFERENCE else answer
            pytest.skip(sitting.unanswered)
        sitting.exchanges.setdefault(self.name, []).append(answer.without_chunks())
        if answer.failure:
            raise RequestFailed(answer.failure)
        assert answer.reply is not None
        return answer.reply


def _as_sent(messages: Any, tools: Any, fields: JsonObject) -> Any:
    messages, tools, fields = json.loads(json.dumps([messages, tools, fields], allow_nan=False))
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        raise TypeError("give a string, or a list of messages")
    functions = (isinstance(each, dict) and each.get("function") for each in tools)
    if not all(isinstance(each, dict) and "name" in each for each in functions):
        raise TypeError('give tools as [{"type": "function", "function": {"name": ...}}]')
    return messages, tools, fields


def endpoint_for(request: pytest.FixtureRequest) -> Asked:
    item = request.node
    if not isinstance(seat := getattr(request, "param", ...), Seat):
        if seat is None:
            pytest.skip("This run measures only the reference.")
        pytest.fail(f"Name {_FIXTURE} as an argument of the test, or of a fixture.", pytrace=False)
    sitting = item.stash[_SITTING] = _Sitting(seat, request.config.stash[_SEND])
    if marker := item.get_closest_marker(_MARKER):
        once = partial(type(item).runtest, item)
        item.runtest = partial(_try, once, sitting, *_counts(*marker.args, **marker.kwargs))
    return Asked(seat.endpoint, sitting)


def reference_of(endpoint: Asked) -> Asked:
    if not endpoint._sitting.seat.has_reference:
        pytest.skip("This test needs a live reference, such as --eai-reference=URL.")
    return Asked(REFERENCE, endpoint._sitting)


def tests_in(session: pytest.Session) -> dict[str, OwnTest]:
    """Gives the selected tests that ask an endpoint, by their ids."""
    found = {}
    for item in session.items:
        if seat := _seat_of(item):
            name = item.nodeid.replace(f"[{seat.id}]", "", 1).replace(f"[{seat.id}-", "[", 1)
            found[item.nodeid] = OwnTest(seat, name)
    return found


class Fixtures:
    def __init__(self, seats: Sequence[Seat], send: Send) -> None:
        self._seats = seats
        self._send = send

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[_SEND] = self._send

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if _FIXTURE in metafunc.fixturenames:
            seats = [pytest.param(seat, id=seat.id) for seat in self._seats]
            seats = seats or [pytest.param(None, id=REFERENCE)]
            metafunc.parametrize(_FIXTURE, seats, indirect=True)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if _seat_of(item):
            item.extra_keyword_matches.add(keyword(item.nodeid))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (seat := _seat_of(item)) and (call.when == "call" or not report.passed):
            sitting = item.stash.get(_SITTING, _Sitting(seat, self._send))
            shown = _shown(report, call.excinfo.value if call.excinfo else None, sitting)
            vars(report)["eai_shown"] = dumps(shown)
            if sitting.unanswered and call.when != "teardown":
                path, line, _ = item.location
                report.longrepr = path, (line or 0) + 1, f"Undecided. {sitting.unanswered}"
                report.outcome = "skipped"
            elif shown.status == "failed" and not seat.is_gated:
                report.outcome, report.wasxfail = "skipped", f"{seat.endpoint} is not gated"
        return report


def _seat_of(item: pytest.Item) -> Seat | None:
    seat = item.callspec.params.get(_FIXTURE) if hasattr(item, "callspec") else None
    return seat if isinstance(seat, Seat) else None


def _shown(report: pytest.TestReport, error: BaseException | None, sitting: _Sitting) -> Shown:
    own, theirs = (sitting.exchanges.get(name, []) for name in (sitting.seat.endpoint, REFERENCE))
    if isinstance(error, RequestFailed) and any(error.failure is each.failure for each in theirs):
        sitting.unanswered = f"At the reference: {error}"
    if sitting.unanswered:
        return Shown("unmeasured", sitting.unanswered)
    if hasattr(report, "wasxfail") and report.skipped:
        return Shown("accepted", report.wasxfail or "it is expected to fail")
    if report.skipped:
        return Shown("skipped", str(error or "no reason is given"))
    if report.passed:
        return Shown("passed", sitting.tries) if own else Shown("skipped", "it asked nothing")
    said = f"{type(error).__name__}: {error}" if error else report.longreprtext
    said = re.sub(
        r"(?m)^\s*(Use -v |\.\.\.Full output truncated).*", "", said
    )  # pytest's advice on itself
    said = textwrap.shorten(f"{sitting.tries} {said}", _LONGEST_DETAIL)
    if not own or error is None or report.when == "teardown":
        return Shown("unmeasured", f"It failed, but not on a reply of the endpoint. {said}")
    return Shown("failed", said, tuple(own[-_SHOWN:]), tuple(theirs[-_SHOWN:]))


def _counts(
    k: object = None, of: object = None, *more: object, **others: object
) -> tuple[int, int]:
    if more or others or not (type(k) is int and type(of) is int and 1 <= k <= of):
        pytest.fail(f"Write {_MARKER}(k, of=n), with k from 1 to n.", pytrace=False)
    return k, of


def _try(once: Callable[[], None], sitting: _Sitting, k: int, n: int) -> None:
    """Runs a test until k tries have passed, or no longer can."""
    __tracebackhide__ = True
    passes = misses = 0
    while passes < k:
        sitting.exchanges.clear()
        try:
            once()
        except (Exception, pytest.fail.Exception) as error:
            misses += 1
            is_a_miss = sitting.seat.endpoint in sitting.exchanges and not sitting.unanswered
            if not is_a_miss or isinstance(error, pytest.xfail.Exception | pytest.exit.Exception):
                raise
            if misses > n - k:
                sitting.tries = (
                    f"It passed {passes} of {passes + misses} tries, and needs {k} of {n}."
                )
                raise
        else:
            passes += 1
    sitting.tries = f"{passes} of {passes + misses} tries passed"
