"""These tests need the images and the daemon of test/e2e/inspect_compose_test.go."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
async def services(started_all, anyio_backend):
    async with started_all(str(Path(__file__).with_name("compose.yaml")), {"token": "hush"}) as environments:
        yield environments
