"""The package keeps up with `docs/openapi.json`, and each check notices when it does not."""

import inspect
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pytest
from stand_in import StandIn

import sandstep
from sandstep import AsyncClient, AsyncEventStream, AsyncSession, Client, EventStream, Session
from sandstep.errors import ERROR_CLASSES, NotFound
from sandstep.options import JobQuery

ROOT = Path(__file__).resolve().parents[3]
NDJSON = "application/x-ndjson"
SESSION = {
    "sessionId": "ID",
    "connection": "",
    "image": "",
    "imageId": "",
    "workingDirectory": "/",
    "idleTimeoutMs": 1,
    "expiresAt": "2030-01-01T00:00:00Z",
}
# A value for each parameter that has a particular meaning. Any other gets "x".
ARGUMENTS = {"job_id": "ID", "artifact_id": "ID", "session_id": "ID", "command_id": 7}


@pytest.fixture
def description() -> Any:
    return json.loads((ROOT / "docs/openapi.json").read_bytes())


def methods(kind: type) -> dict[str, list[str]]:
    functions = inspect.getmembers(kind, inspect.isfunction)
    return {name: list(inspect.signature(f).parameters) for name, f in functions if name[0] != "_"}


def described(description: Any) -> set[str]:
    """Each route, and each of its query parameters, headers and streams."""
    features = set()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            parameters = operation.get("parameters", [])
            names = [each["name"] for each in parameters if each["in"] != "path"]
            if NDJSON in operation["responses"]["200"].get("content", {}):
                names.append(NDJSON)
            features |= {route, *(f"{route} {name}" for name in names)}
    return features


def attempt(method: Callable[..., object]) -> None:
    with suppress(NotFound):
        answer = method()
        if isinstance(answer, AbstractContextManager):
            answer.__enter__()


def used(stand_in: StandIn) -> set[str]:
    """The same, as the client sends them when every method is called with every argument."""
    client = Client(stand_in.path)
    stand_in.answer_with(SESSION)
    session = client.attach("ID")
    error = {"code": "NOT_FOUND", "message": "", "retryable": False}
    stand_in.answer_with({"error": error}, status=404)
    for owner in client, session:
        for name, parameters in methods(type(owner)).items():
            given = set(parameters) - {"self", "fields", "options", "size", "query", "headers"}
            given |= set(JobQuery.__annotations__) if "query" in parameters else set()
            arguments = {parameter: ARGUMENTS.get(parameter, "x") for parameter in given}
            verbs = ["GET", "POST", "PUT", "PATCH", "DELETE"] if "method" in given else []
            for variant in [{"method": verb} for verb in verbs] or [{}]:
                attempt(partial(getattr(owner, name), **(arguments | variant)))

    features = set()
    for request in stand_in.received:
        url = urlsplit(request.target)
        path = url.path.replace("/ID", "/{id}").replace("/7", "/{commandId}")
        route = f"{request.method} {path}"
        own = [name for name in request.headers if name.startswith(("Sandstep", "Idempotency"))]
        streams = [NDJSON] if request.headers.get("Accept") == NDJSON else []
        names = [*parse_qs(url.query), *own, *streams]
        features |= {route, *(f"{route} {name}" for name in names)}
    return features


def is_generated_from(description: Any, directory: Path) -> bool:
    file = directory / "openapi.json"
    file.write_text(json.dumps(description))
    generator = ROOT / "clients/python/tools/generate.py"
    command = [sys.executable, str(generator), "--check", f"--description={file}"]
    checked = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    print(checked.stderr)
    assert checked.returncode == 0 or "out of date" in checked.stderr
    return checked.returncode == 0


def test_the_package_under_test_is_the_installed_wheel() -> None:
    assert Path(sandstep.__file__).is_relative_to(sys.prefix)
    assert files("sandstep").joinpath("py.typed").is_file()


def test_client_uses_every_route_and_parameter(description: Any, stand_in: StandIn) -> None:
    features = used(stand_in)
    assert features == described(description)

    description["paths"]["/v1/new"] = description["paths"]["/v1/health"]
    description["paths"]["/v1/caches"]["get"]["parameters"].append({"name": "new", "in": "query"})
    assert described(description) - features == {"GET /v1/new", "GET /v1/caches new"}


def test_every_error_code_has_a_class(description: Any) -> None:
    assert set(ERROR_CLASSES) == set(description["components"]["schemas"]["ErrorCode"]["enum"])


def test_generated_files_are_up_to_date(description: Any, tmp_path: Path) -> None:
    assert is_generated_from(description, tmp_path)


@pytest.mark.parametrize("name", ["ShellRequest", "Job", "Event", "ErrorCode"])
def test_a_new_field_event_or_code_is_noticed(description: Any, tmp_path: Path, name: str) -> None:
    schema = description["components"]["schemas"][name]
    schema.get("properties", {})["new"] = {"type": "string"}
    schema.get("oneOf", []).append({"properties": {"type": {"enum": ["new"]}}})
    schema.get("enum", []).append("NEW")
    assert not is_generated_from(description, tmp_path)


def test_blocking_and_async_classes_have_the_same_methods() -> None:
    assert methods(Client) == methods(AsyncClient)
    assert methods(Session) == methods(AsyncSession)
    assert methods(EventStream) == methods(AsyncEventStream)
