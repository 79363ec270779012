"""These tests need a daemon, which test/e2e/inspect_test.go starts for them."""

from contextlib import asynccontextmanager

import pytest
from inspect_glovebox import GloveboxSandbox


@asynccontextmanager
async def _started_all(config=None, metadata=None):
    environments = await GloveboxSandbox.sample_init("test", config, metadata or {})
    try:
        yield environments
    finally:
        await GloveboxSandbox.sample_cleanup("test", config, environments, False)


@asynccontextmanager
async def _started(config=None, metadata=None):
    async with _started_all(config, metadata) as environments:
        yield environments["default"]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def started():
    return _started


@pytest.fixture(scope="session")
def started_all():
    return _started_all


@pytest.fixture(scope="session")
async def box(anyio_backend):
    """One sandbox with the default config, for every test that can share."""
    async with _started() as sandbox:
        yield sandbox
