"""The official SDKs read the simulator's other two routes."""

import json

import anthropic
import openai
import pytest

from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.server import serve
from tests.simulator.suites import EVALS, FACTS, TWO_CALLS

FUNCTION = {**TWO_CALLS.tools[0]["function"], "name": "math_add"}
ARGUMENTS = [call["arguments"] for call in TWO_CALLS.expected]
streamed_or_not = pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def url():
    with serve(EVALS, {"a": Deployment(skill=1, chunks=12, api_key="k")}) as simulator:
        yield simulator.url("a")


@streamed_or_not
def test_openai_reads_responses(url, streamed):
    def ask(task, **fields):
        with openai.OpenAI(base_url=url, api_key="k", _strict_response_validation=True) as client:
            if not streamed:
                return client.responses.create(model="m", input=task.messages, **fields)
            with client.responses.stream(model="m", input=task.messages, **fields) as events:
                return list(events)[-1].response

    answered = ask(FACTS[7])
    assert (answered.status, answered.output[0].type) == ("completed", "reasoning")
    assert answered.output_text.endswith("7")
    assert 0 < answered.usage.output_tokens_details.reasoning_tokens < answered.usage.output_tokens
    called = ask(TWO_CALLS, tools=[{"type": "function", **FUNCTION}])
    assert [json.loads(item.arguments) for item in called.output[1:]] == ARGUMENTS
    assert ask(FACTS[7], max_output_tokens=16).incomplete_details.reason == "max_output_tokens"


@streamed_or_not
def test_anthropic_reads_messages(url, streamed):
    def ask(task, max_tokens=8000, **fields):
        options = {"base_url": url.removesuffix("/v1"), "_strict_response_validation": True}
        fields |= {"model": "m", "messages": task.messages, "max_tokens": max_tokens}
        with anthropic.Anthropic(auth_token="k", **options) as client:
            if not streamed:
                return client.messages.create(**fields)
            with client.messages.stream(**fields) as events:
                return events.get_final_message()

    answered = ask(FACTS[7])
    thinking, text = answered.content
    assert (answered.stop_reason, text.text[-1]) == ("end_turn", "7")
    assert thinking.thinking
    assert thinking.signature
    called = ask(TWO_CALLS, tools=[{"name": "math_add", "input_schema": FUNCTION["parameters"]}])
    assert (called.stop_reason, [b.input for b in called.content[1:]]) == ("tool_use", ARGUMENTS)
    assert ask(FACTS[7], max_tokens=16).stop_reason == "max_tokens"
