# tools/generate.py writes this file from docs/openapi.json. Do not edit it.
"""The events of a live stream."""

from dataclasses import dataclass

from .models import Phase, Stream


@dataclass(frozen=True, kw_only=True)
class JobEvent:
    """The first line."""

    job_id: str
    """The job that this stream follows."""


@dataclass(frozen=True, kw_only=True)
class CommandEvent:
    """The first line, if the stream follows a command of a session."""

    command_id: int
    """The command's number in its session."""


@dataclass(frozen=True, kw_only=True)
class PhaseEvent:
    """The job entered a phase."""

    phase: Phase
    """The new phase."""


@dataclass(frozen=True, kw_only=True)
class StdoutEvent:
    """The step printed to stdout."""

    data: str
    """A piece of the output, cut anywhere. Bytes that are not UTF-8 become U+FFFD."""


@dataclass(frozen=True, kw_only=True)
class StderrEvent:
    """The step printed to stderr."""

    data: str
    """A piece of the output, cut anywhere. Bytes that are not UTF-8 become U+FFFD."""


@dataclass(frozen=True, kw_only=True)
class DroppedEvent:
    """The caller missed output: it read too slowly, or joined when the log no longer had it."""

    bytes: int
    """How much it missed, or 0 if the job's record is too old to say."""


@dataclass(frozen=True, kw_only=True)
class OffsetEvent:
    """Follows each piece of output in `GET /v1/jobs/{id}/events`, and says where to resume."""

    offset: int
    """How many bytes the step had printed to that stream, up to the end of the piece."""
    stream: Stream
    """The stream that the piece belongs to."""


@dataclass(frozen=True, kw_only=True)
class ProgressEvent:
    """The job is waiting for its image. It comes at most every few seconds, and is not stored."""

    message: str
    """How far the image has come, in words for a person."""


@dataclass(frozen=True, kw_only=True)
class ConfirmPushEvent:
    """A job with `confirm_push` is ready to push, and waits for `POST /v1/jobs/{id}/confirm`."""

    attempt: int
    """1, and one more whenever the job tries again, as it does if the branch has moved."""


Event = (
    JobEvent
    | CommandEvent
    | PhaseEvent
    | StdoutEvent
    | StderrEvent
    | DroppedEvent
    | OffsetEvent
    | ProgressEvent
    | ConfirmPushEvent
)

EVENT_TYPES: dict[str, type[Event]] = {
    "job": JobEvent,
    "command": CommandEvent,
    "phase": PhaseEvent,
    "stdout": StdoutEvent,
    "stderr": StderrEvent,
    "dropped": DroppedEvent,
    "offset": OffsetEvent,
    "progress": ProgressEvent,
    "confirmPush": ConfirmPushEvent,
}
