"""Splits a stream of bytes into server-sent events."""

import re

from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import oversized

Event = tuple[bytes, bytes]  # its name, which is mostly empty, and its data
_ONE_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (.+)\n\n").fullmatch  # as most pieces are


class EventSplitter:
    """Works on bytes, so that neither a split character nor U+2028 can break a line."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: bytes | bytearray | None = None

    def feed(self, piece: bytes) -> list[Event]:
        if self._after_cr or b"\r" in piece:
            piece = self._with_lf_ends(piece)
        is_between_events = not (self._partial_line or self._name) and self._data is None
        if is_between_events and (usual := _ONE_EVENT(piece)):
            _check_size(len(usual[2]))
            return [(usual[1] or b"", usual[2])]
        lines = piece.split(b"\n")
        rest = lines.pop()
        if self._partial_line and lines:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        if rest:
            self._partial_line += rest
            _check_size(len(self._partial_line))
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._add_data(line[5:].removeprefix(b" "))
            elif not line:
                if self._data:
                    events.append((self._name, bytes(self._data)))
                self._name, self._data = b"", None
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # no field of the standard, but some servers use it
                self._name = b"error"
                self._add_data(line[6:])
        return events

    def end(self) -> list[Event]:
        """The last event, if the stream left out the blank line after it."""
        return self.feed(b"\n\n\n")

    def _with_lf_ends(self, piece: bytes) -> bytes:
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        return piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _add_data(self, data: bytes) -> None:
        if self._data is None:
            self._data = data
        else:
            if isinstance(self._data, bytes):
                self._data = bytearray(self._data)  # grows in place, however many lines follow
            self._data += b"\n" + data
        _check_size(len(self._data))


def _check_size(size: int) -> None:
    if size > limits.EVENT_BYTES:
        raise oversized(f"{limits.EVENT_BYTES // limits.MIB} MiB in one event")
