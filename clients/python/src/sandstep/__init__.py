"""A client of the Sandstep runner, which runs untrusted commands in a locked sandbox.

Start with `Client` or `AsyncClient`. The types are in `models`, `options`, `events` and `errors`.
"""

from . import errors, events, models, options
from ._async.client import AsyncClient
from ._async.session import AsyncSession
from ._async.stream import AsyncEventStream
from ._sync.client import Client
from ._sync.session import Session
from ._sync.stream import EventStream
from .errors import ApiError, ConnectionFailed, SandstepError

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncEventStream",
    "AsyncSession",
    "Client",
    "ConnectionFailed",
    "EventStream",
    "SandstepError",
    "Session",
    "errors",
    "events",
    "models",
    "options",
]
