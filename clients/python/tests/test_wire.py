"""What the client sends, and how it takes answers that are new, broken or missing."""

import json
import pickle
from pathlib import Path

import pytest
from stand_in import StandIn

from sandstep import ApiError, Client, ConnectionFailed
from sandstep.errors import NotFound, StreamCut, UnexpectedAnswer
from sandstep.events import PhaseEvent, StdoutEvent
from sandstep.models import ContainerOutput

PHASES = {f"{phase}Ms": 1 for phase in ["queue", "prepare", "run", "collect", "push"]}
OUTPUT: dict[str, object] = {
    "jobId": "j",
    "result": None,
    "egress": {"reached": [], "refused": []},
    "usage": {"warm": False, "phases": PHASES, "later": 1},
    "later": {"a": 1},
}
LATER_ERROR = {"code": "LATER", "message": "no", "retryable": True, "jobId": "j", "later": 1}
PRINTED = {"type": "stdout", "data": "a"}
OFFSET = {"type": "offset", "stream": "stdout", "offset": 1}


def test_fields_events_and_values_of_a_later_runner_do_no_harm(stand_in: StandIn) -> None:
    phase = {"type": "phase", "phase": "later", "later": 1}
    stand_in.answer_with({"type": "later"}, phase, {"type": "result", "result": OUTPUT})
    with Client(stand_in.path).follow("j") as stream:
        [event] = stream
        output = stream.result()
    assert isinstance(event, PhaseEvent) and str(event.phase) == "later"
    assert isinstance(output, ContainerOutput) and output.result is None


def test_an_unknown_code_is_kept(stand_in: StandIn) -> None:
    stand_in.answer_with({"error": LATER_ERROR}, status=418)
    with pytest.raises(ApiError, match="LATER: no") as caught:
        Client(stand_in.path).health()
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is ApiError
    assert (error.code, error.retryable, error.job_id) == ("LATER", True, "j")


@pytest.mark.parametrize("missing_bytes", [0, 9])
def test_a_cut_stream_is_an_error_and_resumes_after_what_it_gave(
    stand_in: StandIn, missing_bytes: int
) -> None:
    unconfirmed = {"type": "stdout", "data": "b"}
    stand_in.answer_with(PRINTED, OFFSET, unconfirmed, missing_bytes=missing_bytes)
    seen = []
    with Client(stand_in.path).follow("j", stderr_offset=4) as stream:
        with pytest.raises(StreamCut):
            for event in stream:
                seen.append(event)
        with pytest.raises(StreamCut):
            stream.result()
    assert seen == [StdoutEvent(data="a")]
    assert stream.offsets == {"stdout_offset": 1, "stderr_offset": 4}


def test_a_cut_download_is_an_error(stand_in: StandIn) -> None:
    stand_in.answer_with(1)
    assert Client(stand_in.path).artifact("a") == b"1\n"
    stand_in.answer_with(1, missing_bytes=1)
    with pytest.raises(ConnectionFailed):
        Client(stand_in.path).artifact("a")


@pytest.mark.parametrize("status", [200, 431])
@pytest.mark.parametrize("body", ["text", {}])
def test_an_answer_of_another_shape_is_named(stand_in: StandIn, status: int, body: object) -> None:
    stand_in.answer_with(body, status=status)
    with pytest.raises(UnexpectedAnswer):
        Client(stand_in.path).health()


def test_a_missing_runner_is_a_connection_error(tmp_path: Path) -> None:
    with pytest.raises(ConnectionFailed, match="missing.sock"):
        Client(tmp_path / "missing.sock").health()


def test_field_names_are_converted_and_the_callers_keys_are_not(stand_in: StandIn) -> None:
    stand_in.answer_with(OUTPUT)
    Client(stand_in.path).container_step(
        connection="c",
        image="i",
        memory=None,
        env={"my_name": "1"},
        inputs={"my_key": None},
        sidecar={"port": 1, "request_path": "/"},
    )
    assert json.loads(stand_in.received[0].body) == {
        "connection": "c",
        "image": "i",
        "env": {"my_name": "1"},
        "inputs": {"my_key": None},
        "sidecar": {"port": 1, "requestPath": "/"},
    }


@pytest.mark.parametrize("job_id", ["../health", "..", ".", "?limit=1", "#", "a b\n"])
def test_an_id_cannot_reach_another_route(client: Client, job_id: str) -> None:
    with pytest.raises(NotFound, match="job"):
        client.job(job_id)


def test_an_empty_id_is_refused(client: Client) -> None:
    with pytest.raises(ValueError):
        client.job("")


def test_proxy_variables_are_ignored(socket: str, monkeypatch: pytest.MonkeyPatch) -> None:
    for name in "http_proxy", "all_proxy":
        monkeypatch.setenv(name, "not a URL")
    monkeypatch.setenv("no_proxy", "")
    assert Client(socket).health().status == "ok"
