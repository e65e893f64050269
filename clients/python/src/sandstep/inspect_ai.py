"""The sandbox provider "sandstep" for Inspect. It needs the extra `inspect`.

Inspect finds this module through the package's entry point. Each sample gets a session of its own.
"""

import errno
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from ._async.client import AsyncClient
from ._async.session import AsyncSession
from ._async.stream import AsyncEventStream
from ._tail import Tail
from .errors import ApiError, ConnectionFailed, FileError, SessionClosed, Unavailable
from .events import CommandEvent, DroppedEvent, StderrEvent, StdoutEvent
from .models import Network, SessionCommand

_CONFIG_FILE = "sandstep.toml"
_TASK_LABEL = "inspect.task"
# A command cannot write to these directories, as it can to some on the usual PATH.
_PATH = "/usr/bin:/bin"
# The runner's limit on a session's commands, and the default of a team's `max_sessions`.
_MAX_COMMANDS = 32
_MAX_SESSIONS = 16
_ERRNOS = {
    "FILE_NOT_FOUND": errno.ENOENT,
    "FILE_NOT_PERMITTED": errno.EACCES,
    "IS_A_DIRECTORY": errno.EISDIR,
    "NOT_A_DIRECTORY": errno.ENOTDIR,
}


class SandstepConfig(BaseModel, frozen=True, extra="forbid"):
    """The runner's socket, and the fields of each sample's session."""

    socket: str
    connection: str
    image: str
    branch: str | None = None
    network: Network | None = None
    memory: str | None = None
    cpus: float | None = None
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()
    idle_timeout_ms: int | None = None
    lifetime_ms: int | None = None
    timeout_ms: int = 3_000_000
    """The limit of a command for which Inspect gives none. This is the most that a runner takes."""

    def __hash__(self) -> int:
        # Inspect keeps configurations in sets, and `env` has no hash.
        return hash((self.socket, self.connection, self.image))


@sandboxenv(name="sandstep")
class SandstepEnvironment(SandboxEnvironment):
    """One session. A scorer can reach it as `sandbox().as_type(SandstepEnvironment).session`."""

    _open: ClassVar[dict["SandstepEnvironment", SandstepConfig]] = {}

    def __init__(self, session: AsyncSession) -> None:
        super().__init__()
        self.session = session
        self._commands = anyio.Semaphore(_MAX_COMMANDS)
        self._own_user: list[str] | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        return [_CONFIG_FILE]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandstepConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int | None:
        return _MAX_SESSIONS

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        await AsyncClient(_load(config).socket).health()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = _load(config)
        fields = settings.model_dump(exclude={"socket"})
        client = AsyncClient(settings.socket)
        environment = cls(await client.open_session(labels={_TASK_LABEL: task_name}, **fields))
        cls._open[environment] = settings
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(SandstepEnvironment)._close()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        settings = _load(config)
        for environment in [key for key, value in cls._open.items() if value == settings]:
            if cleanup:
                await environment._close()
            else:
                del cls._open[environment]
                print(f"The Sandstep session {environment.session.id} is still open.")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Closes one session, or all of Inspect's, on the runner that `sandstep.toml` names."""
        client = AsyncClient(_load(None).socket)
        for info in await client.sessions():
            if _TASK_LABEL in info.labels and id in (None, info.session_id):
                session = await client.attach(info.session_id)
                await session.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._require_own_user(user)
        timeout_ms = None if timeout is None else max(1, round(timeout * 1000))
        stdout = Tail(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        stderr = Tail(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        running = self.session.stream_exec(
            cmd, cwd=cwd, env=env, timeout_ms=timeout_ms, open_stdin=bool(input)
        )
        with _inspects_errors():
            async with self._commands, running as stream:
                ended = await self._communicate(stream, input, stdout, stderr)
        if ended.timed_out:
            output = stdout.text() + stderr.text()
            raise SandboxTimeoutError("The command ran out of time.", output, reason="command")
        if ended.start_error == "EACCES":
            raise PermissionError(errno.EACCES, stderr.text().strip(), cmd[0])
        code = 125 if ended.exit_code is None else ended.exit_code
        return ExecResult(code == 0, code, stdout.text(), stderr.text())

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._require_own_user(user)
        with _inspects_errors(file):
            await self.session.write_file(file, contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        await self._require_own_user(user)
        content = bytearray()
        with _inspects_errors(file):
            async with self.session.stream_file(file) as chunks:
                async for chunk in chunks:
                    content += chunk
                    if len(content) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
                        raise OutputLimitExceededError(limit, None)
        return content.decode() if text else bytes(content)

    def default_polling_interval(self) -> float:
        return 0.2

    async def _communicate(
        self,
        stream: AsyncEventStream[SessionCommand],
        input: str | bytes | None,
        stdout: Tail,
        stderr: Tail,
    ) -> SessionCommand:
        """Writes the input while it reads the output, since either can wait for the other."""
        try:
            async with anyio.create_task_group() as writer:
                async for event in stream:
                    if isinstance(event, CommandEvent) and input:
                        writer.start_soon(self._send, event.command_id, input)
                    elif isinstance(event, StdoutEvent):
                        stdout.add(event.data)
                    elif isinstance(event, StderrEvent):
                        stderr.add(event.data)
                    elif isinstance(event, DroppedEvent):
                        stderr.add(f"\n[Sandstep dropped {event.bytes} bytes of output]\n")
                writer.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        return await stream.result()

    async def _send(self, command_id: int, input: str | bytes) -> None:
        try:
            await self.session.send_input(command_id, input, close=True)
        except ApiError as error:
            # A command may end without reading all of its input.
            if error.code != "INPUT_CLOSED":
                raise

    async def _require_own_user(self, user: str | None) -> None:
        if user is None:
            return
        if self._own_user is None:
            identity = await self.exec(["/bin/sh", "-c", "id -u; id -un"], env={"PATH": _PATH})
            self._own_user = identity.stdout.split()
        if user not in self._own_user:
            raise SandboxUserUnsupportedError(
                f"A Sandstep sandbox has one unprivileged user, and cannot act as {user!r}."
            )

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.session.close()
        self._open.pop(self, None)


def _load(config: SandboxEnvironmentConfigType | None) -> SandstepConfig:
    if isinstance(config, SandstepConfig):
        return config
    if isinstance(config, BaseModel):
        raise TypeError(f"give a SandstepConfig or a TOML file, and no {type(config).__name__}")
    path = config or _CONFIG_FILE
    try:
        with open(path, encoding="utf-8-sig") as file:
            return SandstepConfig(**tomllib.loads(file.read()))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


@contextmanager
def _inspects_errors(file: str | None = None) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        # OSError picks its subclass by the number.
        raise OSError(_ERRNOS.get(error.code, errno.EIO), error.message, file) from error
    except (ConnectionFailed, SessionClosed, Unavailable) as error:
        raise SandboxUnavailableError(str(error)) from error
