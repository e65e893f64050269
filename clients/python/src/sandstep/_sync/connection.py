# tools/generate.py writes this file from _async/connection.py. Do not edit it.
"""Sends requests over the runner's socket, and turns each failure into one of `errors`."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from .._codec import decode, decode_error, parse_object
from ..errors import ConnectionFailed, UnexpectedAnswer
from .runtime import uncancellable
from .stream import EventStream

T = TypeVar("T")


class Connection:
    """It uses a bare transport, which knows no proxy variables, cookies or redirects."""

    def __init__(self, socket: str, timeout: float | None) -> None:
        self._socket = socket
        self._timeout = httpx.Timeout(timeout).as_dict()
        # A Unix socket is cheap to open, and one that was kept may belong to a runner that is gone.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        # Nothing here speaks TLS. An empty context saves loading the public authorities.
        no_authorities = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport = httpx.HTTPTransport(uds=socket, limits=limits, verify=no_authorities)

    def close(self) -> None:
        self._transport.close()

    @contextmanager
    def send(self, request: httpx.Request) -> Iterator[httpx.Response]:
        """Gives an answer that is no error, with its body unread. Leaving the block hangs up."""
        request.extensions["timeout"] = self._timeout
        with self._reporting_failures():
            response = self._transport.handle_request(request)
        response.request = request
        try:
            if not response.is_success and "Sandstep-Forwarded" not in response.headers:
                raise self._error_in(response)
            yield response
        finally:
            with uncancellable():
                response.close()

    def body_of(self, response: httpx.Response) -> bytes:
        with self._reporting_failures():
            return response.read()

    def read(self, request: httpx.Request) -> bytes:
        with self.send(request) as response:
            return self.body_of(response)

    def fetch(self, model: type[T], request: httpx.Request) -> T:
        return decode(model, parse_object(self.read(request)))

    @contextmanager
    def download(self, request: httpx.Request) -> Iterator[Iterator[bytes]]:
        with self.send(request) as response:
            yield self._chunks_of(response)

    @contextmanager
    def stream(
        self,
        read_result: Callable[[Any], T],
        request: httpx.Request,
        offsets: dict[str, int] | None = None,
    ) -> Iterator[EventStream[T]]:
        request.headers["Accept"] = "application/x-ndjson"
        with self.download(request) as chunks:
            yield EventStream(chunks, read_result, offsets)

    def _chunks_of(self, response: httpx.Response) -> Iterator[bytes]:
        with self._reporting_failures():
            for chunk in response.iter_bytes():
                yield chunk

    def _error_in(self, response: httpx.Response) -> Exception:
        body = self.body_of(response)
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
