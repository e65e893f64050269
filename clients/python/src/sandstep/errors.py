"""What the client raises. A command that exits with a failure is an answer, and not an error."""

from .models import ErrorCode, ErrorInfo


class SandstepError(Exception):
    """The base of every error of this package."""


class ConnectionFailed(SandstepError):
    """The runner could not be reached, or its answer broke off. It may still have acted."""


class StreamCut(ConnectionFailed):
    """A live stream ended before its last line, so the outcome is unknown."""


class UnexpectedAnswer(SandstepError):
    """The answer is not one that the runner's API describes."""


class ApiError(SandstepError):
    """The runner answered with an error. A code that no subclass has raises this class itself."""

    codes: tuple[ErrorCode, ...] = ("INTERNAL",)
    """The known codes that raise this class."""

    def __init__(self, info: ErrorInfo) -> None:
        super().__init__(info)
        self.info = info
        """All that the runner said, such as a failed step's exit code and log."""
        self.code: str = info.code
        self.message = info.message
        self.retryable = info.retryable
        self.job_id = info.job_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class InvalidRequest(ApiError):
    """The request is wrong as it is written."""

    codes = (
        "MALFORMED_JSON",
        "INVALID_REQUEST",
        "BODY_TOO_LARGE",
        "INPUT_TOO_LARGE",
        "METHOD_NOT_ALLOWED",
        "UNKNOWN_CONNECTION",
    )


class NotAllowed(ApiError):
    """The policy refuses the request."""

    codes = (
        "CALLER_NOT_ALLOWED",
        "IMAGE_NOT_ALLOWED",
        "EGRESS_NOT_ALLOWED",
        "SECRET_NOT_ALLOWED",
        "CACHE_NOT_ALLOWED",
        "LIMIT_NOT_ALLOWED",
        "CREDENTIAL_NOT_ALLOWED",
        "REQUEST_NOT_ALLOWED",
        "SESSION_NOT_ALLOWED",
        "TERMINAL_NOT_ALLOWED",
        "APPROVAL_REQUIRED",
    )


class NotFound(ApiError):
    """The runner has no such job, session, command or artifact."""

    codes = ("NOT_FOUND",)


class Conflict(ApiError):
    """The request does not fit the state of its key, patch, session or command."""

    codes = (
        "IDEMPOTENCY_CONFLICT",
        "PATCH_MISMATCH",
        "PATCH_NOT_PUSHABLE",
        "NO_CHECKOUT",
        "INPUT_CLOSED",
    )


class SessionClosed(ApiError):
    """The session has ended. Open another with `from_job` to go on with its work."""

    codes = ("SESSION_CLOSED",)


class JobFailed(ApiError):
    """The work began, and gave no result."""

    codes = (
        "CANCELLED",
        "STEP_FAILED",
        "STEP_TIMED_OUT",
        "OUT_OF_MEMORY",
        "WORKSPACE_FULL",
        "INVALID_RESULT",
        "RESULT_TOO_LARGE",
        "SIDECAR_NOT_READY",
        "SIDECAR_FAILED",
        "SERVICE_FAILED",
        "DIFF_FAILED",
    )


class FileError(ApiError):
    """A file or a directory of a session could not be read or written."""

    codes = (
        "FILE_NOT_FOUND",
        "FILE_NOT_PERMITTED",
        "IS_A_DIRECTORY",
        "NOT_A_DIRECTORY",
        "FILE_FAILED",
    )


class Unavailable(ApiError):
    """The runner, or something that it needs, could not do the work. See `retryable`."""

    codes = (
        "REQUEST_TIMEOUT",
        "QUEUE_FULL",
        "IMAGE_UNAVAILABLE",
        "SANDBOX_FAILED",
        "CHECKOUT_FAILED",
        "SECRET_UNAVAILABLE",
        "DOCKER_UNAVAILABLE",
        "STORAGE_FAILED",
        "SHUTTING_DOWN",
        "INTERRUPTED",
        "SERVER_FAILED",
    )


_KINDS: list[type[ApiError]] = [ApiError, *ApiError.__subclasses__()]
ERROR_CLASSES: dict[str, type[ApiError]] = {code: kind for kind in _KINDS for code in kind.codes}
