# tools/generate.py writes this file from _async/client.py. Do not edit it.
"""The client: one method for each route of the runner that is not about an open session."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Self, Unpack

import httpx

from .._calls import call, forward_call, post, route
from .._codec import decode, parse_object
from ..models import (
    CacheCopy,
    CacheList,
    CancelledJobs,
    ContainerOutput,
    Health,
    Job,
    JobList,
    PolicyView,
    SessionInfo,
    SessionList,
    ShellOutput,
    Stream,
)
from ..options import ContainerRequest, JobQuery, PushRequest, SessionRequest, ShellRequest
from .connection import Connection
from .runtime import Content, chunks
from .session import Session
from .stream import EventStream


class Client:
    """A client of the runner that listens on the Unix socket `socket`.

    `timeout` limits each wait for the runner, in seconds. There is none by default, since a step
    may be silent for as long as it runs. Any number of requests may be open at once.
    """

    def __init__(self, socket: str | os.PathLike[str], *, timeout: float | None = None) -> None:
        self._connection = Connection(os.fspath(socket), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Hangs up on the requests that are still open. Sessions stay open."""
        self._connection.close()

    def shell(
        self, *, idempotency_key: str | None = None, **fields: Unpack[ShellRequest]
    ) -> ShellOutput:
        """Runs a command in a checkout, and pushes what it changed. Check `passed`."""
        request = post(route("shell"), ShellRequest, fields, idempotency_key)
        return self._connection.fetch(ShellOutput, request)

    def stream_shell(
        self, *, idempotency_key: str | None = None, **fields: Unpack[ShellRequest]
    ) -> AbstractContextManager[EventStream[ShellOutput]]:
        """`shell`, with live output. Leaving the block early cancels a step that has no key."""
        request = post(route("shell"), ShellRequest, fields, idempotency_key)
        return self._connection.stream(partial(decode, ShellOutput), request)

    def container_step(
        self, *, idempotency_key: str | None = None, **fields: Unpack[ContainerRequest]
    ) -> ContainerOutput:
        """Runs an image that takes JSON and returns JSON. A step that fails raises `JobFailed`."""
        request = post(route("container-step"), ContainerRequest, fields, idempotency_key)
        return self._connection.fetch(ContainerOutput, request)

    def stream_container_step(
        self, *, idempotency_key: str | None = None, **fields: Unpack[ContainerRequest]
    ) -> AbstractContextManager[EventStream[ContainerOutput]]:
        """`container_step`, with live output."""
        request = post(route("container-step"), ContainerRequest, fields, idempotency_key)
        return self._connection.stream(partial(decode, ContainerOutput), request)

    def push(self, job_id: str, **fields: Unpack[PushRequest]) -> ShellOutput:
        """Pushes a job's stored patch. Check `passed`."""
        request = post(route("jobs", job_id, "push"), PushRequest, fields)
        return self._connection.fetch(ShellOutput, request)

    def stream_push(
        self, job_id: str, **fields: Unpack[PushRequest]
    ) -> AbstractContextManager[EventStream[ShellOutput]]:
        """`push`, with its phases as they begin."""
        request = post(route("jobs", job_id, "push"), PushRequest, fields)
        return self._connection.stream(partial(decode, ShellOutput), request)

    def jobs(self, **query: Unpack[JobQuery]) -> JobList:
        """Lists one page of jobs, newest first."""
        return self._connection.fetch(JobList, call("GET", route("jobs"), **query))

    def job(self, job_id: str) -> Job:
        """Returns a job's record. Its `result` is JSON, as the runner wrote it."""
        return self._connection.fetch(Job, call("GET", route("jobs", job_id)))

    def confirm_push(self, job_id: str, attempt: int) -> Job:
        """Answers a job's `ConfirmPushEvent`, and so lets that attempt at its push go ahead."""
        request = call("POST", route("jobs", job_id, "confirm"), attempt=attempt)
        return self._connection.fetch(Job, request)

    def cancel_team(self, team: str) -> CancelledJobs:
        """Cancels all of a team's jobs and sessions, and waits for them to end."""
        return self._connection.fetch(CancelledJobs, call("DELETE", route("jobs"), team=team))

    def cancel(self, job_id: str) -> Job:
        """Cancels a job, and waits for it to end."""
        return self._connection.fetch(Job, call("DELETE", route("jobs", job_id)))

    def follow(
        self, job_id: str, *, stdout_offset: int = 0, stderr_offset: int = 0
    ) -> AbstractContextManager[EventStream[ShellOutput | ContainerOutput]]:
        """Follows a job, which goes on if you hang up. To resume, pass `**stream.offsets`."""
        path = route("jobs", job_id, "events")
        request = call("GET", path, stdout_offset=stdout_offset, stderr_offset=stderr_offset)
        offsets = {"stdout": stdout_offset, "stderr": stderr_offset}
        return self._connection.stream(_output_of_any_step, request, offsets)

    def artifact(self, artifact_id: str, *, stream: Stream | None = None) -> bytes:
        """Returns a log, a patch, a kept file or provenance. `stream` picks one part of a log."""
        request = call("GET", route("artifacts", artifact_id), stream=stream)
        return self._connection.read(request)

    def stream_artifact(
        self, artifact_id: str, *, stream: Stream | None = None
    ) -> AbstractContextManager[Iterator[bytes]]:
        """`artifact`, piece by piece."""
        request = call("GET", route("artifacts", artifact_id), stream=stream)
        return self._connection.download(request)

    def caches(
        self, *, connection: str | None = None, name: str | None = None
    ) -> list[CacheCopy]:
        """Lists each branch's copy of the caches."""
        request = call("GET", route("caches"), connection=connection, name=name)
        listed = self._connection.fetch(CacheList, request)
        return listed.caches

    def clear_caches(
        self, *, connection: str | None = None, name: str | None = None
    ) -> list[CacheCopy]:
        """Removes caches, and returns the copies that it removed."""
        request = call("DELETE", route("caches"), connection=connection, name=name)
        removed = self._connection.fetch(CacheList, request)
        return removed.caches

    def health(self) -> Health:
        """Raises `Unavailable` if the runner cannot take steps."""
        return self._connection.fetch(Health, call("GET", route("health")))

    def policy(self) -> PolicyView:
        """Returns what the caller's teams may do."""
        return self._connection.fetch(PolicyView, call("GET", route("policy")))

    def metrics(self) -> str:
        """Returns the runner's metrics, in Prometheus' text format."""
        body = self._connection.read(call("GET", "/metrics"))
        return body.decode()

    def openapi(self) -> dict[str, Any]:
        """Returns the runner's own description of its API."""
        return parse_object(self._connection.read(call("GET", "/v1/openapi.json")))

    def forward(
        self,
        method: str,
        url: str,
        *,
        connection: str,
        credential: str,
        headers: Mapping[str, str] | None = None,
        content: Content | None = None,
        json: object = None,
    ) -> httpx.Response:
        """Has the runner send a request to `url`, with the key of one of the team's credentials.

        It returns the server's answer, whatever its status. Only the runner's errors are raised.
        """
        body = content if isinstance(content, bytes | None) else chunks(content)
        request = forward_call(method, url, connection, credential, headers, body, json)
        with self._connection.send(request) as response:
            self._connection.body_of(response)
            return response

    def stream_forward(
        self,
        method: str,
        url: str,
        *,
        connection: str,
        credential: str,
        headers: Mapping[str, str] | None = None,
        content: Content | None = None,
        json: object = None,
    ) -> AbstractContextManager[httpx.Response]:
        """`forward`, with the body still to be read. Reading it raises httpx's own errors."""
        body = content if isinstance(content, bytes | None) else chunks(content)
        request = forward_call(method, url, connection, credential, headers, body, json)
        return self._connection.send(request)

    @contextmanager
    def session(
        self, *, idempotency_key: str | None = None, **fields: Unpack[SessionRequest]
    ) -> Iterator[Session]:
        """Opens a session for the length of a block, and closes it however the block ends."""
        with self.open_session(idempotency_key=idempotency_key, **fields) as session:
            yield session

    def open_session(
        self, *, idempotency_key: str | None = None, **fields: Unpack[SessionRequest]
    ) -> Session:
        """Opens a session that you close yourself. Give `connection` and `image`, or `from_job`."""
        request = post(route("sessions"), SessionRequest, fields, idempotency_key)
        return Session(self._connection, self._connection.fetch(SessionInfo, request))

    def attach(self, session_id: str) -> Session:
        """Returns a session that is already open."""
        request = call("GET", route("sessions", session_id))
        return Session(self._connection, self._connection.fetch(SessionInfo, request))

    def sessions(self) -> list[SessionInfo]:
        """Lists the open sessions of the caller's teams, newest first."""
        listed = self._connection.fetch(SessionList, call("GET", route("sessions")))
        return listed.sessions


def _output_of_any_step(result: Any) -> ShellOutput | ContainerOutput:
    if isinstance(result, dict) and "passed" in result:
        return decode(ShellOutput, result)
    return decode(ContainerOutput, result)
