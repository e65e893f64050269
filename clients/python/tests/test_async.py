"""What only the async client does. The blocking client's tests cover the code that they share."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

import anyio
import pytest

from sandstep import AsyncClient
from sandstep.errors import FileError, SessionClosed
from sandstep.events import StdoutEvent

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


async def test_steps_commands_and_files_work(socket: str, image: str, branch: str) -> None:
    async def pieces() -> AsyncIterator[bytes]:
        yield b"a"
        yield b"b"

    async with AsyncClient(socket) as client:
        step = await client.shell(connection="site", image=image, branch=branch, command="touch 0")
        async with client.session(connection="site", image=image, branch=branch) as session:
            assert session.info.base_sha == step.committed_sha
            await session.write_file("1", pieces())
            await session.write_file("2", io.BytesIO(b"c"))
            async with session.stream_exec("cat 1 2") as stream:
                printed = [event.data async for event in stream if isinstance(event, StdoutEvent)]
            assert "".join(printed) == "abc"
            with pytest.raises(FileError, match="IS_A_DIRECTORY"):
                await session.write_file("src", bytes(8 << 20))
            committed = await session.commit()
            assert committed.files_changed == ["1", "2"]


async def test_more_requests_can_be_open_than_httpx_allows_by_default(
    socket: str, image: str
) -> None:
    async with AsyncClient(socket).session(connection="site", image=image) as session:
        sleeper = await session.exec("sleep 999", background=True)
        async with AsyncExitStack() as stack:
            for _ in range(110):
                stream = await stack.enter_async_context(session.follow(sleeper.command_id))
            await session.kill(sleeper.command_id)
            ended = await stream.result()
            assert ended.signal == "SIGKILL"


async def test_cancelling_a_task_kills_its_command(socket: str, image: str) -> None:
    async with AsyncClient(socket).session(connection="site", image=image) as session:
        task = asyncio.create_task(session.exec("sleep 999"))
        while not await session.commands():
            assert not task.done()
        task.cancel()
        async with session.follow(1) as stream:
            ended = await stream.result()
        assert ended.signal == "SIGKILL"


async def test_a_cancelled_scope_still_closes_its_session(socket: str, image: str) -> None:
    with anyio.CancelScope() as scope:
        async with AsyncClient(socket).session(connection="site", image=image) as session:
            scope.cancel()
            await anyio.sleep_forever()
    with pytest.raises(SessionClosed):
        await session.exec("true")
