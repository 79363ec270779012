"""Inspect's own conformance checks, from the installed package."""

import os

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from inspect_glovebox import GloveboxConfig
from self_check_cases import FAIL_FOR_ROOT

LONG = os.environ.get("GLOVEBOX_TEST_LONG") == "1"

# Each moves 50 MiB, or sleeps for seven seconds.
SLOW = {
    "test_read_and_write_large_file_binary",
    "test_exec_input_large",
    "test_exec_timeout_kills_process",
    "test_exec_timeout_kills_child_processes",
}

# The checks make accounts with adduser, and the base image has only useradd.
ADDUSER = '#!/bin/sh\n[ "$1" = --help ] && exit\nfor name; do :; done\nexec /usr/sbin/useradd -m "$name"\n'


@pytest.fixture(scope="module", params=["user", "root"] if LONG else ["user"])
async def shared(request, started, anyio_backend):
    async with started(GloveboxConfig(user=request.param)) as sandbox:
        await sandbox.write_file("/usr/local/bin/adduser", ADDUSER, user="root")
        assert (await sandbox.exec(["chmod", "+x", "/usr/local/bin/adduser"], user="root")).success
        yield request.param, sandbox


@pytest.fixture
def sandbox_env(request, shared):
    user, sandbox = shared
    if request.node.originalname in SLOW and not LONG:
        pytest.skip("set GLOVEBOX_TEST_LONG=1")
    if request.node.originalname in FAIL_FOR_ROOT and user == "root":
        request.applymarker(pytest.mark.xfail(reason="root has every permission"))
    return sandbox
