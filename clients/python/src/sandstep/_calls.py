"""Builds HTTP requests for the runner. It does no I/O, so both clients use it."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import httpx

from ._codec import encode, to_json
from .options import ExecOptions

Body = bytes | Iterable[bytes] | AsyncIterable[bytes]


def route(*segments: str | int) -> str:
    """A path under `/v1`. Whatever a segment holds, it stays one segment."""
    if "" in segments:
        raise ValueError("an id cannot be empty")
    # A URL loses the segments "." and "..", unless their dots are escaped too.
    escaped = [quote(str(segment), safe="").replace(".", "%2E") for segment in segments]
    return "/v1/" + "/".join(escaped)


def call(method: str, path: str, body: Body | None = None, /, **query: Any) -> httpx.Request:
    """A request whose query has those of the keyword arguments that are not `None`."""
    parameters = encode(object, query)
    return httpx.Request(method, f"http://localhost{path}", params=parameters, content=body)


def post(
    path: str, shape: type, fields: Mapping[str, Any], idempotency_key: str | None = None
) -> httpx.Request:
    """A request with a JSON body. `shape` is the class in `options` that describes it."""
    request = call("POST", path, to_json(encode(shape, fields)))
    request.headers["Content-Type"] = "application/json"
    if idempotency_key is not None:
        request.headers["Idempotency-Key"] = idempotency_key
    return request


def exec_call(path: str, command: str | Sequence[str], options: ExecOptions) -> httpx.Request:
    name = "command" if isinstance(command, str) else "argv"
    return post(path, ExecOptions, {name: command, **options})


def forward_call(
    method: str,
    url: str,
    connection: str,
    credential: str,
    headers: Mapping[str, str] | None,
    body: Body | None,
    json: object,
) -> httpx.Request:
    request = httpx.Request(
        method, "http://localhost/v1/forward", headers=headers, content=body, json=json
    )
    request.headers["Sandstep-Connection"] = connection
    request.headers["Sandstep-Credential"] = credential
    request.headers["Sandstep-Url"] = str(httpx.URL(url))
    return request
