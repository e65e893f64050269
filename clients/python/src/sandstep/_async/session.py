"""An open session: its commands, its files and its commits."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Self, Unpack

from .._calls import call, exec_call, post, route
from .._codec import decode
from ..errors import SandstepError
from ..models import CommandList, Directory, Job, SessionCommand, SessionInfo, ShellOutput, Written
from ..options import CommitRequest, ExecOptions, TerminalSize
from .connection import AsyncConnection
from .runtime import Content, chunks, uncancellable
from .stream import AsyncEventStream


class AsyncSession:
    """One sandbox that runs command after command. Get one from the client.

    As a context manager, it closes the session. A relative path starts at the working directory.
    """

    def __init__(self, connection: AsyncConnection, info: SessionInfo) -> None:
        self._connection = connection
        self._route = partial(route, "sessions", info.session_id)
        self.id = info.session_id
        """It is also the id of the session's job."""
        self.info = info
        """The session as it was when this object was made."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            with uncancellable():
                await self.close()
        except SandstepError as failure:
            if error is None:
                raise
            # The block's own exception is the one that the caller needs.
            error.add_note(f"The session {self.id} could not be closed: {failure}")

    async def close(self) -> Job:
        """Ends the session, and returns its job. Work that is not committed becomes its patch."""
        return await self._connection.fetch(Job, call("DELETE", self._route()))

    async def exec(
        self, command: str | Sequence[str], **options: Unpack[ExecOptions]
    ) -> SessionCommand:
        """Runs a string under `sh -c`, or a list as a program and its arguments.

        It returns however the command ended, so check `exit_code`.
        """
        request = exec_call(self._route("exec"), command, options)
        return await self._connection.fetch(SessionCommand, request)

    def stream_exec(
        self, command: str | Sequence[str], **options: Unpack[ExecOptions]
    ) -> AbstractAsyncContextManager[AsyncEventStream[SessionCommand]]:
        """`exec`, with the output as events. Leaving the block early kills the command."""
        request = exec_call(self._route("exec"), command, options)
        return self._connection.stream(partial(decode, SessionCommand), request)

    async def commands(self) -> list[SessionCommand]:
        """Lists the commands that run and the last that ended, without their output."""
        listed = await self._connection.fetch(CommandList, call("GET", self._route("commands")))
        return listed.commands

    async def command(self, command_id: int) -> SessionCommand:
        """Returns a command, with its output so far."""
        request = call("GET", self._route("commands", command_id))
        return await self._connection.fetch(SessionCommand, request)

    def follow(
        self, command_id: int
    ) -> AbstractAsyncContextManager[AsyncEventStream[SessionCommand]]:
        """Follows a command from the start of its output. It goes on if you hang up."""
        request = call("GET", self._route("commands", command_id))
        return self._connection.stream(partial(decode, SessionCommand), request)

    async def kill(self, command_id: int) -> SessionCommand:
        """Kills a command and its children."""
        request = call("DELETE", self._route("commands", command_id))
        return await self._connection.fetch(SessionCommand, request)

    async def send_input(self, command_id: int, content: Content, *, close: bool = False) -> int:
        """Sends input to a command with `open_stdin` or a terminal, and returns how many bytes."""
        path = self._route("commands", command_id, "stdin")
        request = call("POST", path, chunks(content), close=close)
        written = await self._connection.fetch(Written, request)
        return written.bytes

    async def resize(self, command_id: int, **size: Unpack[TerminalSize]) -> None:
        """Changes the size of a command's terminal."""
        request = post(self._route("commands", command_id, "resize"), TerminalSize, size)
        await self._connection.read(request)

    async def read_file(self, path: str) -> bytes:
        """Returns a whole file. The sandbox decides its size, so consider `stream_file`."""
        return await self._connection.read(call("GET", self._route("files"), path=path))

    def stream_file(self, path: str) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """`read_file`, piece by piece."""
        return self._connection.download(call("GET", self._route("files"), path=path))

    async def write_file(self, path: str, content: Content) -> int:
        """Writes text, bytes, an open binary file or pieces of bytes, and returns how many bytes.

        The directories above the file are made. Nothing changes until all of it has arrived.
        """
        request = call("PUT", self._route("files"), chunks(content), path=path)
        written = await self._connection.fetch(Written, request)
        return written.bytes

    async def list_directory(self, path: str = ".") -> Directory:
        """Returns a directory's entries, sorted by name."""
        request = call("GET", self._route("directory"), path=path)
        return await self._connection.fetch(Directory, request)

    async def diff(self) -> bytes:
        """Returns the changes since the last commit, as a patch that `git apply` takes."""
        return await self._connection.read(call("GET", self._route("diff")))

    def stream_diff(self) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """`diff`, piece by piece."""
        return self._connection.download(call("GET", self._route("diff")))

    async def commit(
        self, *, idempotency_key: str | None = None, **fields: Unpack[CommitRequest]
    ) -> ShellOutput:
        """Commits and pushes the changes since the last commit. Check `passed`."""
        request = post(self._route("commit"), CommitRequest, fields, idempotency_key)
        return await self._connection.fetch(ShellOutput, request)

    def stream_commit(
        self, *, idempotency_key: str | None = None, **fields: Unpack[CommitRequest]
    ) -> AbstractAsyncContextManager[AsyncEventStream[ShellOutput]]:
        """`commit`, with its phases as they begin."""
        request = post(self._route("commit"), CommitRequest, fields, idempotency_key)
        return self._connection.stream(partial(decode, ShellOutput), request)
