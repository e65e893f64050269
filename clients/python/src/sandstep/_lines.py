"""Reads a live stream's lines. It does no I/O, so both clients use it."""

from collections.abc import Iterator
from typing import Any

from ._codec import decode, decode_error, parse_object
from .errors import StreamCut
from .events import EVENT_TYPES, Event, OffsetEvent, StderrEvent, StdoutEvent


class LineReader:
    """Takes a stream's bytes, cut anywhere, and gives its events.

    `offsets` says where a stream that can be resumed starts. In such a stream, a piece of output
    is held back until the offset after it has come, so that resuming neither repeats nor loses it.
    """

    def __init__(self, offsets: dict[str, int] | None) -> None:
        self.offsets = offsets
        self._buffer = bytearray()
        self._searched = 0
        self._held: Event | None = None
        self._last_line: dict[str, Any] | None = None

    @property
    def has_ended(self) -> bool:
        return self._last_line is not None

    def feed(self, chunk: bytes) -> None:
        self._buffer += chunk

    def events(self) -> Iterator[Event]:
        """Gives the events that have arrived. The caller may stop early, and call it again."""
        while not self.has_ended and (line := self._next_line()) is not None:
            event = self._read(parse_object(line))
            if event is not None:
                yield event

    def outcome(self) -> Any:
        """The last line's result. It raises the last line's error."""
        if self._last_line is None:
            raise StreamCut("the runner's stream ended before its last line")
        if self._last_line["type"] == "error":
            raise decode_error(self._last_line.get("error"))
        return self._last_line.get("result")

    def _next_line(self) -> bytes | None:
        # Only this byte ends a line. Output may hold U+2028 and other line breaks of Unicode.
        end = self._buffer.find(b"\n", self._searched)
        if end < 0:
            self._searched = len(self._buffer)
            return None
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._searched = 0
        return line

    def _read(self, line: dict[str, Any]) -> Event | None:
        kind = str(line.get("type"))
        if kind in ("result", "error"):
            self._last_line = line
            return self._release(None)
        if kind not in EVENT_TYPES:
            return None
        event: Event = decode(EVENT_TYPES[kind], line)
        if self.offsets is None:
            return event
        if isinstance(event, (StdoutEvent, StderrEvent)):
            return self._release(event)
        if isinstance(event, OffsetEvent):
            self.offsets[event.stream] = event.offset
            return self._release(None)
        return event

    def _release(self, next_held: Event | None) -> Event | None:
        released = self._held
        self._held = next_held
        return released
