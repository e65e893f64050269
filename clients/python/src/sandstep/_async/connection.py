"""Sends requests over the runner's socket, and turns each failure into one of `errors`."""

import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import httpx

from .._codec import decode, decode_error, parse_object
from ..errors import ConnectionFailed, UnexpectedAnswer
from .runtime import uncancellable
from .stream import AsyncEventStream

T = TypeVar("T")


class AsyncConnection:
    """It uses a bare transport, which knows no proxy variables, cookies or redirects."""

    def __init__(self, socket: str, timeout: float | None) -> None:
        self._socket = socket
        self._timeout = httpx.Timeout(timeout).as_dict()
        # A Unix socket is cheap to open, and one that was kept may belong to a runner that is gone.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        # Nothing here speaks TLS. An empty context saves loading the public authorities.
        no_authorities = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = httpx.AsyncHTTPTransport(uds=socket, limits=limits, verify=no_authorities)

    async def close(self) -> None:
        await self._transport.aclose()

    @asynccontextmanager
    async def send(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Gives an answer that is no error, with its body unread. Leaving the block hangs up."""
        request.extensions["timeout"] = self._timeout
        with self._reporting_failures():
            response = await self._transport.handle_async_request(request)
        response.request = request
        try:
            if not response.is_success and "Sandstep-Forwarded" not in response.headers:
                raise await self._error_in(response)
            yield response
        finally:
            with uncancellable():
                await response.aclose()

    async def body_of(self, response: httpx.Response) -> bytes:
        with self._reporting_failures():
            return await response.aread()

    async def read(self, request: httpx.Request) -> bytes:
        async with self.send(request) as response:
            return await self.body_of(response)

    async def fetch(self, model: type[T], request: httpx.Request) -> T:
        return decode(model, parse_object(await self.read(request)))

    @asynccontextmanager
    async def download(self, request: httpx.Request) -> AsyncIterator[AsyncIterator[bytes]]:
        async with self.send(request) as response:
            yield self._chunks_of(response)

    @asynccontextmanager
    async def stream(
        self,
        read_result: Callable[[Any], T],
        request: httpx.Request,
        offsets: dict[str, int] | None = None,
    ) -> AsyncIterator[AsyncEventStream[T]]:
        request.headers["Accept"] = "application/x-ndjson"
        async with self.download(request) as chunks:
            yield AsyncEventStream(chunks, read_result, offsets)

    async def _chunks_of(self, response: httpx.Response) -> AsyncIterator[bytes]:
        with self._reporting_failures():
            async for chunk in response.aiter_bytes():
                yield chunk

    async def _error_in(self, response: httpx.Response) -> Exception:
        body = await self.body_of(response)
        try:
            return decode_error(parse_object(body).get("error"))
        except UnexpectedAnswer:
            return UnexpectedAnswer(f"the runner answered {response.status_code}: {body[:200]!r}")

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except httpx.LocalProtocolError as error:
            raise ValueError(f"the request is not valid HTTP: {error}") from error
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            message = f"the connection to the runner at {self._socket} failed: {cause}"
            raise ConnectionFailed(message) from error
