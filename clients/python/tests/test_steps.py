"""Steps, jobs and the runner's other routes, against a real runner."""

import pytest

from sandstep import Client
from sandstep.errors import Conflict, InvalidRequest, JobFailed, NotAllowed
from sandstep.events import JobEvent, StdoutEvent
from sandstep.options import ShellRequest


@pytest.fixture
def step(image: str, branch: str) -> ShellRequest:
    return {"connection": "site", "image": image, "branch": branch, "command": "true"}


def test_a_shell_step_pushes_and_its_job_is_found(client: Client, step: ShellRequest) -> None:
    step["command"] = "echo out; echo err >&2; echo kept >new"
    step["labels"] = {"my_note": "a&b=c d+é"}
    step["artifacts"] = ("new",)
    output = client.shell(idempotency_key="a&key", **step)
    assert output.passed and output.files_changed == ["new"] and output.artifact_id
    assert client.shell(idempotency_key="a&key", **step) == output

    assert client.artifact(output.artifact_id, stream="stderr") == b"err\n"
    with client.stream_artifact(output.artifacts[0].artifact_id) as chunks:
        assert b"".join(chunks) == b"kept\n"
    job = client.job(output.job_id)
    assert job.committed_sha == output.committed_sha and job.created_at.tzinfo
    [found] = client.jobs(label="my_note=a&b=c d+é", key="a&key", id_prefix=job.id[:9]).jobs
    assert found.labels == step["labels"]
    assert client.jobs(label="my_note=a").jobs == []


def test_a_stored_patch_is_pushed_only_with_its_digest(client: Client, step: ShellRequest) -> None:
    step["command"] = "touch new"
    step["push"] = False
    held = client.shell(**step)
    assert held.patch_sha256 and not held.committed_sha
    with pytest.raises(Conflict, match="PATCH_MISMATCH"):
        client.push(held.job_id, patch_sha256="0" * 64)
    with client.stream_push(held.job_id, patch_sha256=held.patch_sha256) as stream:
        assert stream.result().committed_sha


def test_the_fields_of_a_service_are_renamed(client: Client, step: ShellRequest) -> None:
    step["command"] = "wget -qO- http://web:8080/ | grep 42"
    step["services"] = [
        {
            "name": "web",
            "image": step["image"],
            "port": 8080,
            "command": "echo $the_answer >index.html; httpd -fp 8080",
            "env": {"the_answer": "42"},
            "ready_timeout_ms": 90_000,
        }
    ]
    output = client.shell(**step)
    assert output.passed and client.job(output.job_id).services[0].name == "web"


def test_a_container_step_returns_json_or_raises(client: Client, image: str) -> None:
    echo = 'echo "$CONTAINER_STEP_INPUT"'
    output = client.container_step(connection="site", image=image, command=echo, inputs={"a_b": 1})
    assert output.result == {"a_b": 1}
    with client.stream_container_step(connection="site", image=image, command="exit 3") as stream:
        with pytest.raises(JobFailed) as caught:
            list(stream)
    error = caught.value
    assert (error.code, error.retryable, error.info.exit_code) == ("STEP_FAILED", False, 3)
    assert error.job_id and client.job(error.job_id).error == error.info
    with pytest.raises(NotAllowed):
        client.container_step(connection="site", image="example.com/other")
    with pytest.raises(InvalidRequest), client.stream_container_step(connection="no", image=image):
        pass


def test_following_resumes_and_a_job_can_be_cancelled(client: Client, step: ShellRequest) -> None:
    step["command"] = "printf 'één'; sleep 999"
    with client.stream_shell(idempotency_key="followed", **step) as started:
        first = next(iter(started))
    assert isinstance(first, JobEvent)
    with client.follow(first.job_id, stdout_offset=2) as stream:
        printed = next(event for event in stream if isinstance(event, StdoutEvent))
    assert (printed.data, stream.offsets["stdout_offset"]) == ("én", 5)

    assert client.cancel(first.job_id).state == "cancelled"
    with client.follow(first.job_id, **stream.offsets) as rest:
        with pytest.raises(JobFailed, match="CANCELLED"):
            for event in rest:
                assert not isinstance(event, StdoutEvent)


def test_caches_are_listed_and_cleared(client: Client, step: ShellRequest) -> None:
    step["command"] = "touch ~/kept"
    step["cache"] = "tools"
    assert client.shell(**step).passed
    assert [copy.name for copy in client.caches(connection="site")] == ["tools"]
    assert client.clear_caches(name="other") == []
    assert len(client.clear_caches(name="tools")) == 1


def test_the_runner_describes_itself(client: Client) -> None:
    assert client.health().status == "ok"
    assert client.policy().teams["web"].credentials == ["API_KEY"]
    assert "sandstep_sessions" in client.metrics()
    assert "/v1/shell" in client.openapi()["paths"]


def test_forward_returns_the_servers_answer_and_raises_the_runners(client: Client) -> None:
    api = "https://api.example.com"
    echoed = client.forward("POST", f"{api}/echo", connection="site", credential="API_KEY", json={})
    assert echoed.raise_for_status().json()["authorization"].startswith("Bearer sandstep_")
    url = f"{api}/redirect?to=/echo"
    sent = client.stream_forward("PUT", url, connection="site", credential="API_KEY", content="é")
    with sent as redirect:
        assert redirect.status_code == 307
    with pytest.raises(NotAllowed, match="CREDENTIAL_NOT_ALLOWED"):
        client.forward("GET", api, connection="site", credential="OTHER")
