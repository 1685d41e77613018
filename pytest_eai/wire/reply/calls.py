"""Puts tool calls together from their deltas. Arguments are joined, and never repaired."""

import json
from dataclasses import dataclass, field

from pytest_eai.records.reply import Quirk, ToolCall
from pytest_eai.records.values import JsonObject, digest
from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError, malformed, oversized
from pytest_eai.wire.reply import documents
from pytest_eai.wire.reply.blocks import well_formed_object
from pytest_eai.wire.reply.text import well_formed

# Where servers put the signature of the reasoning that led to a call.
_SIGNED = ("extra_content", "thought_signature", "provider_specific_fields")


@dataclass
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    # Opened by nothing but a repeated name, and so no call unless arguments follow.
    doubtful: bool = False
    extra: JsonObject = field(default_factory=dict)
    has_type: bool = False

    def is_whole(self) -> bool:
        if not self.fragments or not self.fragments[-1].rstrip().endswith("}"):
            return False
        return ToolCall("", "", "".join(self.fragments)).parsed_arguments() is not None

    def goes_on_with(self, arguments: str) -> bool:
        """Whether `arguments` can only be the rest of this call's, and start no other's."""
        is_open = bool(self.fragments) and not self.is_whole()
        return is_open and bool(arguments) and not arguments.lstrip().startswith("{")


class CallAssembler:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._quirks: set[Quirk] = set()

    def add(self, delta: object, *, whole: bool) -> int:
        """Returns how many characters were kept."""
        if not isinstance(delta, dict) or not isinstance(delta.get("function") or {}, dict):
            raise malformed("a tool call is not an object")
        function = delta.get("function") or {}
        index = delta["index"] if isinstance(delta.get("index"), int) else None
        call_id = "" if delta.get("id") is None else str(delta["id"])
        name = function.get("name") or ""
        if not isinstance(name, str):
            raise malformed("a tool's name is not a string")
        arguments = _as_text(function.get("arguments"))
        is_signed = not delta.keys().isdisjoint(_SIGNED)
        extra = {key: delta[key] for key in _SIGNED if delta.get(key)} if is_signed else None
        if not (call_id or name or arguments or extra):
            return 0
        call = self._open(None) if whole else self._call_for(index, call_id, name, arguments)
        kept = len(arguments)
        call.has_type |= delta.get("type") == "function"
        if index is None and not whole:
            self._quirks.add("no-index")
        if call_id and call.id not in ("", call_id):
            self._quirks.add("id-changes")
        if name and name == call.name:
            self._quirks.add("name-repeats")
        if call.name and function.get("name") == "":
            self._quirks.add("name-blanked")
        if isinstance(function.get("arguments"), (dict, list)):
            self._quirks.add("arguments-not-text")
        if extra:
            call.extra |= extra
            kept += len(str(extra))
        if call_id and not call.id:
            call.id = call_id
            self._by_id[call_id] = call
            kept += len(call_id)
        if name and name != call.name:
            call.name = name if name.startswith(call.name) else call.name + name
            kept += len(name)
        if arguments:
            call.fragments.append(arguments)
        return kept

    def calls(self, turn: int) -> tuple[ToolCall, ...]:
        """`turn` keeps invented ids apart within one conversation."""
        calls = [call for call in self._calls if call.fragments or not call.doubtful]
        if all(call.index is not None for call in calls):
            calls.sort(key=lambda call: call.index or 0)
        return tuple(
            ToolCall(
                well_formed(call.id) or digest([turn, position])[:9],
                well_formed(call.name),
                _finished("".join(call.fragments)),
                well_formed_object(call.extra) if call.extra else {},
            )
            for position, call in enumerate(calls)
        )

    @property
    def quirks(self) -> set[Quirk]:
        calls = [call for call in self._calls if call.fragments or not call.doubtful]
        seen: dict[Quirk, bool] = {
            "index-gap": self._by_index.keys() != set(range(len(self._by_index))),
            "no-type": not all(call.has_type for call in calls),
            "no-id": not all(call.id for call in calls),
            "blank-arguments": not all(call.fragments for call in calls),
        }
        return self._quirks | set(filter(seen.get, seen))

    @property
    def share_an_index(self) -> bool:
        indexes = [call.index for call in self._calls if call.index is not None and call.fragments]
        return len(set(indexes)) < len(indexes)

    def _call_for(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call:
        known = self._by_id.get(call_id)
        if known and index in (None, known.index):
            call: _Call | None = known
        elif index is None:
            call = self._calls[-1] if self._calls else None
        else:
            call = self._by_index.get(index)
        if call is None:
            return self._open(index)
        if not (name and call.name):
            return call
        if call_id and call.id and call_id != call.id:
            return call if name == call.name and call.goes_on_with(arguments) else self._open(index)
        if name != call.name:
            # Before any arguments, a name under the same index may itself come in pieces.
            return self._open(index) if call.fragments or index is None else call
        identified = call.id and (call_id or index is not None)
        if not identified and call.is_whole():
            return self._open(index, doubtful=not call_id)
        return call

    def _open(self, index: int | None, *, doubtful: bool = False) -> _Call:
        if len(self._calls) >= limits.TOOL_CALLS:
            raise oversized(f"{limits.TOOL_CALLS:,} tool calls")
        call = _Call(index, doubtful=doubtful)
        self._calls.append(call)
        if index is not None:
            self._by_index[index] = call
        return call


def _as_text(arguments: object) -> str:
    if isinstance(arguments, str):
        return arguments
    return "" if arguments in (None, {}) else json.dumps(arguments, ensure_ascii=False)


def _finished(arguments: str) -> str:
    try:
        documents.parse(arguments)
    except ValueError:
        pass  # a wrong answer, which grading will find
    except RequestError:
        if ToolCall("", "", arguments).parsed_arguments() is not None:
            raise  # too deep for whatever would walk it next
    return well_formed(arguments) if arguments.strip() else "{}"
