"""Cuts an upload into pieces, so that the HTTP library never copies all of it at once."""

from collections.abc import Iterable, Iterator

CHUNK_BYTES = 256 * 1024


def chunks_of_data(data: str | bytes | Iterable[bytes]) -> Iterator[bytes]:
    """Text is encoded as UTF-8."""
    if isinstance(data, str):
        data = data.encode()
    if not isinstance(data, (bytes, bytearray, memoryview)):
        yield from data
        return
    for start in range(0, len(data), CHUNK_BYTES):
        yield bytes(data[start:start + CHUNK_BYTES])
