"""Keeps reasoning in the blocks that it came in: a server may want them back, still signed."""

import json

from pytest_eai.records.values import JsonObject
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import oversized
from pytest_eai.wire.reply.text import well_formed

# Where reasoning follows a reply's text or a call, these hold their places among the blocks.
TEXT_PLACE: JsonObject = {"type": "place", "of": "text"}
CALL_PLACE: JsonObject = {"type": "place", "of": "call"}


class Block:
    def __init__(self, fields: JsonObject) -> None:
        self.fields = dict(fields)
        self._pieces: dict[str, list[str]] = {}

    def pieces(self, key: str) -> list[str]:
        """Append to it to lengthen the field."""
        if key not in self._pieces:
            first = self.fields.get(key)
            self._pieces[key] = [first] if isinstance(first, str) else []
        return self._pieces[key]

    def whole(self) -> JsonObject:
        return self.fields | {key: "".join(pieces) for key, pieces in self._pieces.items()}


class ReasoningBlocks:
    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._places: list[JsonObject] = []
        self._chars = 0

    def open(self, fields: JsonObject) -> Block:
        self.count(len(json.dumps(fields, ensure_ascii=False)))
        self._blocks += map(Block, self._places)
        self._places.clear()
        self._blocks.append(block := Block(fields))
        return block

    def hold_place(self, place: JsonObject) -> None:
        self.count(len(str(place)))
        self._places.append(place)

    def count(self, chars: int) -> None:
        """For what is kept here alone. Reasoning's text is counted with the reply's."""
        self._chars += chars
        if self._chars > 2 * limits.KEPT_CHARS:
            raise oversized(f"{2 * limits.KEPT_CHARS // limits.MIB} MiB of reasoning blocks")

    def blocks(self) -> tuple[JsonObject, ...]:
        return tuple(well_formed_object(block.whole()) for block in self._blocks)


def well_formed_object(value: JsonObject) -> JsonObject:
    clean: JsonObject = json.loads(well_formed(json.dumps(value, ensure_ascii=False)))
    return clean
