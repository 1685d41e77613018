"""What an API must provide. It translates at the edge, so retries and fallbacks serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from pytest_eai.records.values import JsonObject
from pytest_eai.wire.reply.assembly import Assembly
from pytest_eai.wire.reply.blocks import CALL_PLACE, TEXT_PLACE
from pytest_eai.wire.request import OUTPUT_FIELDS, REASONING_FIELDS


class Decoder(ABC):
    """Reads one response into an assembly. It raises only RequestError, whatever the JSON."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.done = False  # the stream's last event came

    @abstractmethod
    def event(self, event: JsonObject) -> None:
        """One event of a stream. It runs for every token."""

    @abstractmethod
    def whole(self, document: JsonObject) -> None:
        """The body of an unstreamed reply."""


class Api(ABC):
    headers: ClassVar[tuple[tuple[str, str], ...]] = ()  # besides the key, a Bearer token on all
    lacking: ClassVar[tuple[str, ...]] = ()  # fields of a chat request that it has no word for
    names_speakers: ClassVar[bool] = True  # a message may have a `name`
    needs_output_limit: ClassVar[bool] = False
    parses_arguments: ClassVar[bool] = False  # a call's arguments are an object, and no string
    # Its own ways to turn thinking on, tried after those of a profile that expects reasoning.
    reasoning_switches: ClassVar[tuple[JsonObject, ...]] = ()

    @abstractmethod
    def encode(self, request: JsonObject) -> JsonObject:
        """A chat request in this API's form. Fields that chat does not define pass through."""

    @abstractmethod
    def decoder(self, assembly: Assembly) -> Decoder:
        """One for each response."""

    def lacks(self, request: JsonObject) -> str | None:
        """The first setting of a chat request, whole or in part, that this API cannot express."""
        named = (m for m in request.get("messages", ()) if m.get("name"))
        if not self.names_speakers and any(m.get("role") != "tool" for m in named):
            return "a message's name"
        return next((name for name in self.lacking if request.get(name)), None)


def as_object(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def untranslated(request: JsonObject, *translated: str) -> JsonObject:
    known = {"messages", "tools", "tool_choice", "reasoning_effort", "response_format"}
    known |= {"stream_options", "logprobs", "top_logprobs", *OUTPUT_FIELDS, *translated}
    return {name: value for name, value in request.items() if name not in known}


def given(**fields: Any) -> JsonObject:
    return {name: value for name, value in fields.items() if value not in (None, {})}


def assistant_turn(
    message: JsonObject,
    texts: list[JsonObject],
    calls: list[JsonObject],
    block_types: tuple[str, ...],
    block_of: Callable[[str], JsonObject],
) -> Iterator[JsonObject]:
    """A turn's reasoning, text and calls in the order that they came.

    Reasoning goes back in the blocks that it came in. Only text that never had any of this API's,
    as in a task's own history, gets one made by `block_of`.
    """
    blocks = as_objects(message.get("reasoning_details"))
    if not any(block.get("type") in block_types for block in blocks):
        said = (value for key in REASONING_FIELDS if isinstance(value := message.get(key), str))
        text = next(filter(None, said), "") or "".join(b.get("text") or "" for b in blocks)
        blocks = [block_of(text)] if text else []
    for block in blocks:
        if block == TEXT_PLACE:
            yield from texts
            texts = []
        elif block == CALL_PLACE:
            yield from calls[:1]
            calls = calls[1:]
        else:
            yield block
    yield from texts + calls
