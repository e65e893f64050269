"""Inspect's own checks of a sandbox provider. `tests/slow/agent_frameworks.rs` runs them."""

import os
from collections.abc import AsyncIterator

import pytest
from inspect_ai.util import SandboxEnvironment, SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F401, F403

from sandstep.inspect_ai import SandstepConfig, SandstepEnvironment

# Each of these creates an account as root, and a sandbox has one unprivileged user.
NEED_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request: pytest.FixtureRequest) -> AsyncIterator[SandboxEnvironment]:
    if request.node.originalname in NEED_ANOTHER_USER:
        request.applymarker(pytest.mark.xfail(raises=SandboxUserUnsupportedError, strict=True))
    config = SandstepConfig(
        socket=os.environ["SANDSTEP_SOCKET"],
        connection="site",
        image=os.environ["SANDSTEP_TEST_IMAGE"],
    )
    environments = await SandstepEnvironment.sample_init("self_check", config, {})
    yield environments["default"]
    await SandstepEnvironment.sample_cleanup("self_check", config, environments, False)
