"""What the blocking client does differently from the async one, beyond not awaiting."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, cast

from .._chunks import CHUNK_BYTES, chunks_of_data

Content = str | bytes | IO[bytes] | Iterable[bytes]


def chunks(content: Content) -> Iterator[bytes]:
    if hasattr(content, "read"):
        file = cast(IO[bytes], content)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
    else:
        yield from chunks_of_data(content)


def uncancellable() -> nullcontext[None]:
    """Nothing cancels blocking code."""
    return nullcontext()
