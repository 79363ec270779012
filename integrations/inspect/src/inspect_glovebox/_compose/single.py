"""A single service that a plain VM can honour, with no Docker in it."""

import math
from dataclasses import dataclass
from typing import Any

from .._config import GloveboxConfig
from . import values
from .project import Project
from .values import at, flag, items, mapping, text

_HONOURED = {
    *("user", "working_dir", "environment", "command", "entrypoint", "healthcheck", "read_only", "shm_size"),
    *("cpus", "mem_limit", "mem_reservation", "deploy", "network_mode"),
}
# These say nothing about what the sample sees, or ask for rights that root in a VM has.
_PASSED_OVER = {
    *("init", "tty", "stdin_open", "stop_grace_period", "stop_signal", "container_name", "labels", "logging"),
    *("expose", "runtime", "privileged", "cap_add"),
}


@dataclass(frozen=True)
class Single:
    config: GloveboxConfig
    """All but the image."""
    entrypoint: list[str] | None
    """None is the image's, here and in the next two."""
    command: list[str] | None
    check: list[str] | None
    check_seconds: float
    shm_size: int


def _check(health: dict[str, Any]) -> list[str] | None:
    test = ["NONE"] if flag(health.get("disable")) else health.get("test")
    match ["CMD-SHELL", test] if isinstance(test, str) else [text(word) for word in items(test)]:
        case []:
            return None
        case ["NONE"]:
            return []
        case ["CMD", *argv] if argv:
            return argv
        case ["CMD-SHELL", *script] if script:
            return ["/bin/sh", "-c", *script]
    raise ValueError("its test starts with CMD or CMD-SHELL and a command, or is NONE")


def _check_seconds(health: dict[str, Any]) -> float:
    """How long Docker may take to call a service unhealthy."""
    attempt = values.seconds(health.get("interval", "30s")) + values.seconds(health.get("timeout", "30s"))
    return values.seconds(health.get("start_period", 0)) + attempt * (int(text(health.get("retries", 0))) or 3)


def as_single(project: Project) -> Single | None:
    """Returns None if the project needs Compose."""
    if len(project.services) != 1 or project.resources:
        return None
    ((name, service),) = project.services.items()
    keys = {key: value for key, value in service.keys.items() if value is not None}
    more = keys.keys() - _HONOURED - _PASSED_OVER - {"volumes", "restart", "security_opt"}
    if (
        more
        or keys["volumes"]
        or keys.get("restart", "no") != "no"
        or keys.get("network_mode", "none") not in ("none", "bridge")
        or not all(str(option).endswith("unconfined") for option in items(keys.get("security_opt")))
        or keys.get("deploy", {}).keys() - {"resources"}
        or mapping(mapping(keys.get("deploy", {}).get("resources")).get("limits")).keys() - {"cpus", "memory"}
    ):
        return None
    config = GloveboxConfig(
        user=keys.get("user"),
        working_dir=keys.get("working_dir"),
        env=keys["environment"],
        writable_root=not flag(keys.get("read_only")),
        vcpus=math.ceil(service.cpus) or None,
        memory=service.memory or None,
        policy={} if keys.get("network_mode") == "none" else None,
    )
    with at(f"services.{name}: healthcheck"):
        health = mapping(keys.get("healthcheck"))
        check, check_seconds = _check(health), _check_seconds(health)
    with at(f"services.{name}: shm_size"):
        shm_size = values.size(keys.get("shm_size"))
    with at(f"services.{name}: entrypoint or command"):
        entrypoint, command = (values.words(keys[key]) if key in keys else None for key in ("entrypoint", "command"))
    return Single(config, entrypoint, command, check, check_seconds, shm_size)
