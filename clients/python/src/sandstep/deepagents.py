"""A sandbox backend for LangChain's Deep Agents. It needs the extra `deepagents`."""

import uuid
from typing import Any

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GrepResult,
)
from deepagents.backends.sandbox import BaseSandbox

from ._sync.session import Session
from ._tail import Tail
from .errors import FileError, InvalidRequest
from .events import DroppedEvent, StderrEvent, StdoutEvent

# Linux takes no longer argument.
_MAX_COMMAND_BYTES = 131_071
# Deep Agents discards the errors of grep, and that of busybox lacks this flag.
_GREP_CHECK = "echo x | grep -Z x"
_NO_GNU_GREP = "This tool needs GNU grep, which the sandbox lacks. Search with `execute` instead."
_FILE_ERRORS = {
    "FILE_NOT_FOUND": "file_not_found",
    "FILE_NOT_PERMITTED": "permission_denied",
    "IS_A_DIRECTORY": "is_directory",
    "NOT_A_DIRECTORY": "invalid_path",
    "INVALID_REQUEST": "invalid_path",
}


class SandstepSandbox(BaseSandbox):
    """Gives an agent a session, which the caller opens, commits and closes.

    The file tools of Deep Agents need `python3` and GNU `grep` in the session's image.
    Of a command's output, the last `max_output_bytes` are kept.
    A download of more than `max_download_bytes` fails.
    """

    def __init__(
        self,
        session: Session,
        *,
        max_output_bytes: int = 10 << 20,
        max_download_bytes: int = 100 << 20,
    ) -> None:
        self.session = session
        self._max_output_bytes = max_output_bytes
        self._max_download_bytes = max_download_bytes

    @property
    def id(self) -> str:
        return self.session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Runs a shell command. With no `timeout`, or 0, the session's `timeout_ms` applies."""
        try:
            return self._run(self._fitting(command), timeout * 1000 if timeout else None)
        except InvalidRequest as error:
            # The model wrote the command, so the model is the one who can correct it.
            return ExecuteResponse(output=error.message, exit_code=126)

    def grep(self, *arguments: Any, **options: Any) -> GrepResult:
        found = super().grep(*arguments, **options)
        if found.matches or found.error or self.execute(_GREP_CHECK).exit_code == 0:
            return found
        return GrepResult(error=_NO_GNU_GREP)

    async def agrep(self, *arguments: Any, **options: Any) -> GrepResult:
        found = await super().agrep(*arguments, **options)
        if found.matches or found.error or (await self.aexecute(_GREP_CHECK)).exit_code == 0:
            return found
        return GrepResult(error=_NO_GNU_GREP)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _fitting(self, command: str) -> str:
        """Puts a command that is too long, as an edit can be, in a script that removes itself."""
        if len(command.encode()) <= _MAX_COMMAND_BYTES:
            return command
        script = f"/tmp/.sandstep-{uuid.uuid4().hex}"
        self.session.write_file(script, f"rm {script}\n{command}")
        return f"sh {script}"

    def _run(self, command: str, timeout_ms: int | None) -> ExecuteResponse:
        output = Tail(self._max_output_bytes)
        has_gaps = False
        with self.session.stream_exec(command, timeout_ms=timeout_ms) as stream:
            for event in stream:
                if isinstance(event, (StdoutEvent, StderrEvent)):
                    output.add(event.data)
                elif isinstance(event, DroppedEvent):
                    has_gaps = True
            ended = stream.result()
        if ended.timed_out:
            output.add("\nThe command ran out of time, and was killed.")
        if ended.oom_killed:
            output.add("\nThe command ran out of memory, and was killed.")
        return ExecuteResponse(output.text(), ended.exit_code, output.is_truncated or has_gaps)

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self.session.write_file(path, content)
        except (FileError, InvalidRequest) as error:
            return FileUploadResponse(path, error=_FILE_ERRORS.get(error.code, error.message))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        content = bytearray()
        try:
            with self.session.stream_file(path) as chunks:
                for chunk in chunks:
                    content += chunk
                    if len(content) > self._max_download_bytes:
                        reason = f"the file has more than {self._max_download_bytes} bytes"
                        return FileDownloadResponse(path, error=reason)
        except (FileError, InvalidRequest) as error:
            return FileDownloadResponse(path, error=_FILE_ERRORS.get(error.code, error.message))
        return FileDownloadResponse(path, content=bytes(content))
