"""The adapters inside their frameworks, and what the conformance suites leave out."""

import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, Self

import anyio
import inspect_ai
import pytest
from deepagents import create_deep_agent
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.scorer import includes
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import bash
from inspect_ai.util import (
    SandboxEnvironment,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from sandstep import Client, Session
from sandstep.deepagents import SandstepSandbox

SOCKET = os.environ["SANDSTEP_SOCKET"]
IMAGE = os.environ["SANDSTEP_TEST_IMAGE"]


@pytest.fixture
def config_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> str:
    file = tmp_path / "sandstep.toml"
    # It has a byte order mark and CRLF, as some editors save it.
    file.write_text(f"\ufeffsocket = {SOCKET!r}\r\nconnection = 'site'\r\nimage = {IMAGE!r}\r\n")
    monkeypatch.chdir(tmp_path)
    return str(file)


@pytest.fixture
def session() -> Iterator[Session]:
    with Client(SOCKET).session(connection="site", image=IMAGE, branch="auto/agent") as session:
        yield session


@pytest.fixture
async def environment(config_file: str) -> AsyncIterator[SandboxEnvironment]:
    from sandstep.inspect_ai import SandstepEnvironment

    environments = await SandstepEnvironment.sample_init("test", config_file, {})
    yield environments["default"]
    await SandstepEnvironment.task_cleanup("test", config_file, cleanup=True)


@solver
def read_the_note() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output.completion = str(await bash()(command="cat note made"))
        return state

    return solve


def evaluate(sandbox: str | SandboxEnvironmentSpec, cleanup: bool = True) -> None:
    samples = [
        Sample("read", target=f"{word}!", files={"note": word}, setup="printf ! >made")
        for word in ["one", "two"]
    ]
    task = inspect_ai.Task(samples, solver=read_the_note(), scorer=includes(), sandbox=sandbox)
    [log] = inspect_ai.eval(task, model="mockllm/model", display="none", sandbox_cleanup=cleanup)
    stored = read_eval_log(log.location)
    assert stored.results, stored.error
    assert stored.results.scores[0].metrics["accuracy"].value == 1


# This comes first, and this module imports the provider late, so that only the entry point helps.
def test_inspect_finds_the_provider_and_closes_each_samples_session(config_file: str) -> None:
    evaluate("sandstep")
    assert Client(SOCKET).sessions() == []


def test_sessions_that_inspect_keeps_can_be_cleaned_up_later(
    config_file: str, session: Session
) -> None:
    from sandstep.inspect_ai import SandstepConfig, SandstepEnvironment

    config = SandstepConfig(socket=SOCKET, connection="site", image=IMAGE, env={"A": "1"})
    evaluate(SandboxEnvironmentSpec("sandstep", config), cleanup=False)
    assert len(Client(SOCKET).sessions()) == 3
    anyio.run(SandstepEnvironment.cli_cleanup, None)
    assert Client(SOCKET).sessions() == [session.info]


async def test_inspect_may_name_only_the_sandboxs_own_user(environment: SandboxEnvironment) -> None:
    own = await environment.exec(["id", "-u"])
    await environment.write_file("file", "", user=own.stdout.strip())
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.write_file("file", "", user="root")


async def test_inspect_gets_the_end_of_long_output(environment: SandboxEnvironment) -> None:
    with override_max_exec_output_size(4):
        echoed = await environment.exec(["cat"], input="x" * (20 << 20) + "end")
    assert echoed.stdout == "xend"


async def test_a_command_need_not_read_its_input(environment: SandboxEnvironment) -> None:
    for program, code in ("true", 0), ("no-such-program", 127):
        ended = await environment.exec([program], input=bytes(8 << 20))
        assert ended.returncode == code


async def test_a_closed_session_is_unavailable(environment: SandboxEnvironment) -> None:
    [info] = Client(SOCKET).sessions()
    Client(SOCKET).attach(info.session_id).close()
    with pytest.raises(SandboxUnavailableError):
        await environment.exec(["true"])


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self


def test_a_deep_agents_work_can_be_committed(session: Session) -> None:
    call = {"id": "1", "name": "execute", "args": {"command": "echo agent >new"}}
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done.")]))
    agent = create_deep_agent(model, backend=SandstepSandbox(session))
    agent.invoke({"messages": [{"role": "user", "content": "Add a file."}]})
    assert session.commit().files_changed == ["new"]


def test_deep_agents_get_bounded_output_and_downloads(session: Session) -> None:
    backend = SandstepSandbox(session, max_output_bytes=99, max_download_bytes=4)
    assert not backend.execute("printf 1234 >/tmp/small; printf 12345 >/tmp/large").truncated
    assert backend.execute("seq 1000").truncated
    small, large = backend.download_files(["/tmp/small", "/tmp/large"])
    assert (small.content, large.error) == (b"1234", "the file has more than 4 bytes")


def test_deep_agents_hear_why_a_command_failed(session: Session) -> None:
    backend = SandstepSandbox(session)
    assert "ran out of time" in backend.execute("sleep 999", timeout=1).output
    assert backend.execute("").exit_code == 126


def test_a_command_may_be_longer_than_linux_allows(session: Session) -> None:
    ran = SandstepSandbox(session).execute("ls -A /tmp; echo ran #" + "x" * 200_000)
    assert ran.output == "ran\n"


async def test_a_search_that_cannot_work_says_so() -> None:
    env = {"PATH": "/tmp:/usr/bin:/bin"}
    with Client(SOCKET).session(connection="site", image=IMAGE, env=env) as session:
        backend = SandstepSandbox(session)
        session.write_file("file", "needle\n")
        assert backend.grep("needle", "/workspace").matches
        assert backend.grep("absent", "/workspace").error is None

        assert session.exec("ln -s $(command -v busybox) /tmp/grep").exit_code == 0
        assert "GNU grep" in str(backend.grep("needle", "/workspace").error)
        assert "GNU grep" in str((await backend.agrep("needle", "/workspace")).error)
