"""LangChain's own tests of a sandbox backend. `tests/slow/agent_frameworks.rs` runs them."""

import os
from collections.abc import Iterator
from importlib.metadata import version

import pytest
from deepagents.backends.protocol import SandboxBackendProtocol
from langchain_tests.integration_tests import SandboxIntegrationTests

from sandstep import Client
from sandstep.deepagents import SandstepSandbox

# These tests demand what Deep Agents 0.6 did, and what the contract of 0.7 forbids of any backend.
# A relative path from `glob` would even get past an agent's deny rules.
OUTDATED = {
    "test_glob": "paths are absolute",
    "test_glob_basic_pattern": "paths are absolute",
    "test_glob_hidden_files_explicitly": "paths are absolute",
    "test_glob_with_character_class": "paths are absolute",
    "test_glob_with_question_mark": "paths are absolute",
    "test_glob_with_directories": "directories never match",
    "test_write_existing_file_fails": "a write replaces the file",
}


@pytest.fixture(autouse=True)
def expect_outdated_tests_to_fail(request: pytest.FixtureRequest) -> None:
    reason = OUTDATED.get(request.node.originalname)
    if reason and not version("deepagents").startswith("0.6."):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


class TestSandstepSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls) -> Iterator[SandboxBackendProtocol]:
        client = Client(os.environ["SANDSTEP_SOCKET"])
        with client.session(connection="site", image=os.environ["SANDSTEP_TEST_IMAGE"]) as session:
            yield SandstepSandbox(session)
