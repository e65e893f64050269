"""A live stream: the events of a job or a command, and then its outcome."""

from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

from .._lines import LineReader
from ..errors import ConnectionFailed, StreamCut
from ..events import Event

T = TypeVar("T")


class AsyncEventStream(Generic[T]):
    """Iterate over it for the events, and call `result` for the outcome.

    Iterating raises the error that the stream ends with, or `StreamCut` if it has no last line.
    Events of a type that this package does not know are left out.
    """

    def __init__(
        self,
        chunks: AsyncIterator[bytes],
        read_result: Callable[[Any], T],
        offsets: dict[str, int] | None,
    ) -> None:
        self._chunks = chunks
        self._read_result = read_result
        self._reader = LineReader(offsets)

    @property
    def offsets(self) -> dict[str, int]:
        """In a stream from `follow`: the keyword arguments that resume after the last event."""
        offsets = self._reader.offsets or {}
        return {f"{name}_offset": offset for name, offset in offsets.items()}

    async def __aiter__(self) -> AsyncIterator[Event]:
        for event in self._reader.events():
            yield event
        try:
            async for chunk in self._chunks:
                self._reader.feed(chunk)
                for event in self._reader.events():
                    yield event
        except ConnectionFailed as error:
            if not self._reader.has_ended:
                raise StreamCut(f"the stream ended before its last line: {error}") from error
        self._reader.outcome()

    async def result(self) -> T:
        """Skips the remaining events, and returns what a plain request would have returned."""
        async for _ in self:
            pass
        return self._read_result(self._reader.outcome())
