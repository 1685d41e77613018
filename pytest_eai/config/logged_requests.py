"""Makes tasks of logged requests. Whatever shaped a prompt is kept, or refused."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, Field

from pytest_eai.config.columns import Columns
from pytest_eai.config.data_file import DataFile, Record, sampled
from pytest_eai.config.files import files_at
from pytest_eai.config.jsonl_file import check_length, check_sendable, is_objects, object_in
from pytest_eai.config.logs import ALTERED, FORMS, NOT_KEPT, SHAPING, Logged, calls_in, is_record
from pytest_eai.config.other_apis import (
    from_functions,
    from_messages,
    from_parts,
    from_responses,
    is_messages_request,
)
from pytest_eai.config.places import Place
from pytest_eai.config.task_lines import Message, TaskIds
from pytest_eai.config.validation import validated
from pytest_eai.records.task import Task
from pytest_eai.records.values import JsonObject
from pytest_eai.records.words import counted

_NOT_SENT = re.compile(
    # The run's own settings take the place of these.
    r"model|temperature|top_[pk]|min_p|\w+_penalty|seed|n|logit_bias|\w*logprobs|\w+_tokens"
    r"|reasoning(_effort)?|thinking|ignore_eos|stream\w*"
    # These say how to deliver, bill or keep a request.
    r"|user|store|include|background|service_tier|priority|provider|prediction|modalities"
    r"|safety_identifier|truncation|anthropic_version|\w*(retries|timeout|headers)"
    r"|(prompt_)?cache(_[a-z]+)?"
    r"|api_\w+|litellm_\w+|secret_fields|\w*meta(data)?"
    # A log adds these.
    r"|((request|trace|span|user|session|call|log|custom|conversation|tenant|team|org)_)?id"
    r"|(\w*_)?(at|ms|time|timestamp|duration|latency|cost|usage|status|error|ip)|status_code|date"
    r"|ts|created|level|url|path|method|endpoint|tags|category|response|output|completion|choices"
    r"|replica|pod|host(name)?|node|instance|region|system_fingerprint|object"
)
_HOLDING = ("messages", "input", "content", "parts", "output")  # a request's parts
_MEDIA = re.compile("image|audio|video|^uri$")
_BY_URL = "an image or a sound is named by its URL. To have one sent, put it in a data URL"
_IN_PART = "the log has kept only a part"


class _Function(BaseModel, defer_build=True):
    name: str
    parameters: JsonObject | None = None


class _Tool(BaseModel, defer_build=True):
    function: _Function


class _Request(BaseModel, defer_build=True):
    messages: list[Message] = Field(min_length=1)
    tools: list[_Tool] | None = None
    response_format: JsonObject | None = None


def kind_of_file(path: Path, fields: Mapping[str, str], named_at: Place) -> str:
    """Names the kind of eval that a file holds, by its first record."""
    files = files_at(path)
    if not os.path.exists(files[0]):
        raise named_at.error(f"there is no task file {path}")
    if files != [path]:  # only a log comes in several files
        return "traffic"
    first = next(iter(DataFile(path, fields))).values
    if "calls" in first and "tools" in first:
        return "tool-calls"
    calls, columns = calls_in(first), Columns(first, fields)
    has_question = columns.candidates("question") and columns.has_key
    if is_record(first) or (calls is not None and not (fields or has_question)):
        return "traffic"
    is_request = "messages" in first
    is_request |= "input" in first and not {"model", "instructions"}.isdisjoint(first)
    is_request |= {"custom_id", "body"} <= first.keys()
    return "traffic" if is_request and not (fields or columns.has_key) else "answer"


def read_traffic(
    path: Path, size: int | None, seed: int, ids: Sequence[str] | None
) -> tuple[list[Task], str]:
    """The log's requests as tasks: those that `ids` names, or else a sample of `size`. With them
    come words on any requests that cannot be drawn."""
    counts: Counter[str] = Counter()
    records = _requests(path, counts)
    if ids:
        wanted = set(ids)
        records, size = (record for record in records if record.values["id"] in wanted), None
    seen, tasks = TaskIds(), []
    for _, found, place in sampled(records, size, seed):
        request = _chat_request(found["call"], place)
        check_request(request, place)
        messages, tools = request.pop("messages"), request.pop("tools", [])
        category = "tools" if tools else "json" if "response_format" in request else "text"
        tasks.append(Task(seen.add(found["id"], place), messages, tools, request, category))
    if not counts[""]:
        raise Place(path).error(
            f"it holds no chat request that can be sent. {_left_out(counts)}{FORMS}"
        )
    return tasks, _left_out(counts).strip()


def _left_out(counts: Counter[str]) -> str:
    return "".join(
        f"It leaves out {count:,} of {counted(counts.total(), 'logged request')}, where {why}. "
        for why, count in counts.items()
        if why
    )


def _requests(path: Path, counts: Counter[str]) -> Iterator[Record]:
    """Yields each request that can be drawn, and counts all by why they cannot. It sees every line
    of a log, so it leaves the rest for later."""
    number = 0
    for _, entry, place in chain.from_iterable(DataFile(each, {}) for each in files_at(path)):
        calls = calls_in(entry)
        number += not calls
        if calls is None or not all(call.request for call in calls):
            advice = f"Remove the line. {FORMS}" if calls is None else "Log whole requests"
            if "proxy_server_request" in entry:
                advice = "LiteLLM keeps them only with store_prompts_in_spend_logs"
            raise place.error(f"this is no chat request: it has no list of `messages`. {advice}")
        for call in calls:
            number += 1
            why = _IN_PART if call.lacks == NOT_KEPT else _BY_URL * _names_a_url(call.request or {})
            counts[why] += 1
            if not why:
                task_id = str(entry.get("custom_id") or f"request-{number}")
                yield Record(number, {"id": task_id, "call": call}, place)


def _names_a_url(node: object, is_media: bool = False) -> bool:
    """Finds an image or a sound that an endpoint would have to fetch, from wherever a log says."""
    if isinstance(node, list):
        return any(_names_a_url(each) for each in node if isinstance(each, dict))
    if not isinstance(node, dict):
        return is_media and isinstance(node, str) and not node.startswith("data:")
    is_media = is_media or _MEDIA.search(str(node.get("type"))) is not None
    return any(
        _names_a_url(value, is_media and key not in _HOLDING)
        for key, value in node.items()
        if key in _HOLDING or (is_media and key.endswith(("url", "uri", "source")))
    )


def _chat_request(call: Logged, place: Place) -> JsonObject:
    """Gives what is sent of a logged request."""
    body, was_sent = call.request or {}, call.was_sent
    try:
        if call.lacks:
            raise ValueError(call.lacks)
        if not is_objects(body.get("messages")):
            body = from_responses(body)
        elif any("parts" in message for message in body["messages"]):
            body = from_parts(body)
        elif is_messages_request(body) or "stop_reason" in object_in(call.response):
            body, was_sent = from_messages(body), False  # chat would not read a prefill as one
        body = from_functions(body)
        return _fields(body) | {"messages": _prompt(body, was_sent=was_sent)}
    except ValueError as error:
        raise place.error(f"this request cannot be sent as it was logged: {error}") from None
    except KeyError as error:
        raise place.error(f"a message, block or tool of this request lacks {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise place.error("a message, block or tool of this request has a wrong type") from None


def _fields(body: JsonObject) -> JsonObject:
    extra, fields = object_in(body.get("extra_body")), {}
    for name, value in (body | extra).items():
        if name in ("messages", "extra_body") or value in (None, "", [], {}):
            continue
        if name == "parallel_tool_calls" and (value or not body.get("tools")):
            continue  # it then changes nothing, and some servers refuse it
        is_left_out = _NOT_SENT.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
        if name in ("tools", *SHAPING) or (name in extra and not is_left_out):
            fields[name] = value
        elif not is_left_out:
            raise ValueError(
                f"the field {name[:40]!r} is not known, and may shape the prompt. "
                "Move it into the line's `extra_body` to have it sent, or remove it"
            )
    return fields


def _prompt(body: JsonObject, *, was_sent: bool) -> list[JsonObject]:
    """Gives the messages without the answer that ends an example for fine-tuning."""
    messages = [{k: v for k, v in each.items() if k != "weight"} for each in body["messages"]]
    last, fields = body["messages"][-1], body | object_in(body.get("extra_body"))
    is_prefill = fields.get("continue_final_message") or last.get("prefix") or last.get("partial")
    if last.get("role") != "assistant" or is_prefill or was_sent:
        return messages
    if "weight" not in last and not {"model", "max_tokens", "temperature"}.isdisjoint(body):
        raise ValueError(
            "it ends with the assistant's message. If that is the answer, remove it. If it is a "
            'prefill, add `"continue_final_message": true`, which vLLM and SGLang follow'
        )
    while messages and messages[-1].get("role") == "assistant":
        messages.pop()
    return messages


def check_request(request: JsonObject, place: Place) -> None:
    """Refuses a chat request that cannot be sent, or that a log has altered."""
    check_sendable(request, place)
    check_length(request, place)
    validated(_Request, request, place)
    text = json.dumps(request)
    for mark, cause in ALTERED.items():
        if mark in text:
            raise place.error(cause)
