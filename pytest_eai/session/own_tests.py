"""Turns the reports of the user's tests into results of their endpoints, on the controller."""

import json
from collections.abc import Iterator
from dataclasses import replace

import pytest

from pytest_eai.planning.options import Options
from pytest_eai.records.examples import Example
from pytest_eai.records.probes import ProbeFinding, ProbeResult, Status
from pytest_eai.records.secrets import scrub_answer
from pytest_eai.records.words import sentence
from pytest_eai.report.text import printable
from pytest_eai.session.fixtures import Shown
from pytest_eai.session.measuring import Measuring
from pytest_eai.store.codec import loads
from pytest_eai.wire.examples import Examples

_GRAVEST_FIRST: tuple[Status, ...] = ("failed", "unmeasured", "accepted", "passed", "skipped")


class OwnTestReports:
    def __init__(self, options: Options, measuring: Measuring) -> None:
        self._folder = options.directory / "requests"
        self._measuring = measuring
        self._so_far: dict[str, Status] = {}  # a test has a report for each phase and subtest

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        encoded = vars(report).pop("eai_shown", None)
        if encoded is None or str(report.outcome) == "rerun":
            return
        shown, (seat, name) = loads(Shown, encoded), self._measuring.tests[report.nodeid]
        part = next(part for part in self._measuring.parts if part.label == seat.label)
        endpoints = {target.endpoint.name: target.endpoint for target in part.plan.targets}
        endpoint = endpoints[seat.endpoint]
        detail = scrub_answer(shown.detail, [s for e in endpoints.values() for s in e.secrets])
        result = ProbeResult(name, shown.status, detail, seconds=report.duration)
        if shown.status == "failed":
            examples = tuple(_examples(shown, Examples(endpoint, self._folder)))
            result = _with_finding(result, examples)
            if add_section := getattr(report.longrepr, "addsection", None):
                for example in examples[::-1]:
                    add_section(f"request to {endpoint.name}", printable(_in_full(example)))
        earlier = self._so_far.get(report.nodeid, "skipped")
        if _GRAVEST_FIRST.index(shown.status) <= _GRAVEST_FIRST.index(earlier):
            self._so_far[report.nodeid] = shown.status
            assert part.dispatcher is not None
            part.dispatcher.conclude_test(seat.endpoint, result)


def _examples(shown: Shown, examples: Examples) -> Iterator[Example]:
    """Gives the last request first, each with the reference's reply to the same messages."""
    for exchange in shown.exchanges[::-1]:
        asked = exchange.request["messages"]
        twins = (each for each in shown.at_reference if each.request["messages"] == asked)
        yield examples.of(exchange, next(twins, None))


def _with_finding(result: ProbeResult, examples: tuple[Example, ...]) -> ProbeResult:
    text = sentence(f"{result.name} fails. {result.detail}")
    finding = ProbeFinding("own-test", "failed", result.detail, examples=examples, text=text)
    return replace(result, curl=examples[0].curl, findings=(finding,))


def _in_full(example: Example) -> str:
    parts = [json.dumps(example.request, ensure_ascii=False), f"The reply:\n{example.reply}"]
    if example.reference_reply:
        parts.append(f"The reference's reply:\n{example.reference_reply}")
    return "\n\n".join([*parts, f"To reproduce it:\n{example.curl}"])
