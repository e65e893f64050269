"""Fixtures for the runner that `tests/e2e/python_client.rs` starts, and for a scripted stand-in."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from stand_in import StandIn

from sandstep import Client, Session


@pytest.fixture
def socket() -> str:
    return os.environ["SANDSTEP_SOCKET"]


@pytest.fixture
def image() -> str:
    return os.environ["SANDSTEP_TEST_IMAGE"]


@pytest.fixture
def branch(request: pytest.FixtureRequest) -> str:
    return f"auto/{request.node.originalname}"


@pytest.fixture
def client(socket: str) -> Iterator[Client]:
    with Client(socket) as client:
        yield client


@pytest.fixture
def session(client: Client, image: str, branch: str) -> Iterator[Session]:
    with client.session(connection="site", image=image, branch=branch) as session:
        yield session


@pytest.fixture
def stand_in(tmp_path_factory: pytest.TempPathFactory) -> Iterator[StandIn]:
    # A socket's path must be short, and `tmp_path` has the test's name in it.
    directory: Path = tmp_path_factory.mktemp("s")
    with StandIn(directory / "socket") as server:
        yield server
