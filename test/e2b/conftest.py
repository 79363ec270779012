"""Fixtures for the Python SDK's tests. test/e2e/e2b_test.go starts their daemon."""

import time
import uuid
from collections.abc import Callable, Iterator

import pytest
from e2b import Sandbox

# The first sandbox of a shape waits for a boot, which may be emulated.
STEP_TIMEOUT = 240


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """One sandbox, with the tenant's default policy, for tests that leave it running."""
    with Sandbox.create(
        timeout=1800,
        envs={"SHARED": "from create"},
        metadata={"suite": "python", "odd key": "a&b=c/é %41+"},
        request_timeout=STEP_TIMEOUT,
    ) as shared:
        yield shared


@pytest.fixture
def folder(sandbox: Sandbox) -> str:
    path = f"/home/user/{uuid.uuid4().hex}"
    sandbox.files.make_dir(path)
    return path


@pytest.fixture
def eventually() -> Callable[[Callable[[], object]], None]:
    def wait(done: Callable[[], object]) -> None:
        deadline = time.monotonic() + STEP_TIMEOUT
        while not done():
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.05)

    return wait
