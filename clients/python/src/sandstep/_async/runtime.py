"""What the async client does differently from the blocking one, beyond awaiting."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import IO, cast

import anyio

from .._chunks import CHUNK_BYTES, chunks_of_data

Content = str | bytes | IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]


async def chunks(content: Content) -> AsyncIterator[bytes]:
    if isinstance(content, AsyncIterable):
        async for chunk in content:
            yield chunk
    elif hasattr(content, "read"):
        file = anyio.wrap_file(cast(IO[bytes], content))
        while chunk := await file.read(CHUNK_BYTES):
            yield chunk
    else:
        for chunk in chunks_of_data(content):
            yield chunk


def uncancellable() -> anyio.CancelScope:
    """Lets a task clean up inside a scope that has been cancelled."""
    return anyio.CancelScope(shield=True)
