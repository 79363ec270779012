"""Inspect's own conformance checks, in containers."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from self_check_cases import FAIL_FOR_ROOT


@pytest.fixture(params=["default", "root"])
def sandbox_env(request, services):
    if request.node.originalname in FAIL_FOR_ROOT and request.param == "root":
        request.applymarker(pytest.mark.xfail(reason="root has every permission"))
    return services[request.param]
