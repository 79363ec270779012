"""A task's services, checked, and the files that Compose gets in the VM."""

import copy
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from . import archive, values
from .build import Build, read_build
from .model import Model
from .task_directory import TaskDirectory
from .values import at, flag, items, mapping, text

GUEST_DIR = "/tmp/inspect"
COMPOSE_FILE = "compose.json"

# The host has dealt with these.
_RESOLVED = ("build", "image", "pull_policy", "platform", "profiles", "develop")


@dataclass(frozen=True)
class Service:
    keys: dict[str, Any]
    """What is left for Compose."""
    source: Build | str | None
    """How its image is built, or that image's name."""
    may_pull: bool
    memory: int
    """Its limit, or else what it reserves, or else zero. So is `cpus`."""
    cpus: float


def _service(keys: dict[str, Any], secrets: dict[str, Any], task: TaskDirectory) -> Service:
    with at("deploy"):
        resources = mapping(mapping(keys.get("deploy")).get("resources"))
        limits, reserved = mapping(resources.get("limits")), mapping(resources.get("reservations"))
    if reserved.get("devices") or "gpus" in keys or keys.get("runtime") == "nvidia":
        raise ValueError("it asks for a GPU, and a Glovebox VM has none")
    if keys.get("runtime", "runc") != "runc":
        raise ValueError(f"runtime: the VM has only runc, not {keys['runtime']}")
    if not text(keys.get("platform") or "linux/amd64").startswith(("linux/amd64", "linux/x86_64", "amd64")):
        raise ValueError(f"platform: the VM is linux/amd64, not {keys['platform']}")
    if "label_file" in keys:
        raise ValueError("Glovebox does not support label_file: use labels")
    with at("build"):
        build = read_build(keys["build"], secrets, task) if "build" in keys else None
    with at("mem_limit"):
        memory = keys.get("mem_limit") or limits.get("memory") or keys.get("mem_reservation") or reserved.get("memory")
        memory = values.size(memory)
    with at("cpus"):
        cpus = values.cpus(keys.get("cpus") or limits.get("cpus") or reserved.get("cpus"))
    with at("image"):
        image = None if keys.get("image") is None else text(keys["image"])
        if image == "" and not build:
            raise ValueError("it is empty, perhaps for want of a sample's metadata")
    rest = {key: value for key, value in keys.items() if key not in _RESOLVED and not key.startswith("x-")}
    rest["environment"] = rest.pop("env_file", {}) | rest.get("environment", {})
    rest["volumes"] = list(rest.get("volumes", {}).values())
    return Service(
        rest, build or image, not flag(keys.get("x-local")) and keys.get("pull_policy") != "never", memory, cpus
    )


def _escaped(value: Any) -> Any:
    """Keeps Compose from reading variables into text that is already filled in."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value


def _encoded(document: dict[str, Any]) -> bytes:
    """JSON that a YAML parser reads too. That takes no surrogate pair, and some characters only as escapes."""
    text = json.dumps(_escaped(document), indent=1, ensure_ascii=False)
    return re.sub(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text).encode()


def _without_cpu_limit(keys: dict[str, Any]) -> dict[str, Any]:
    keys = copy.deepcopy(keys)
    keys.pop("cpus", None)
    (mapping(mapping(keys.get("deploy")).get("resources")).get("limits") or {}).pop("cpus", None)
    return keys


class Project:
    def __init__(self, model: Model, task: TaskDirectory, name: str, profiles: list[str]) -> None:
        self._task, self._name = task, name
        self.resources = {section: entries for section, entries in model.items() if section != "services" and entries}
        active = {
            name: keys
            for name, keys in model["services"].items()
            if not keys.get("profiles") or any(p in profiles or "*" in profiles for p in items(keys["profiles"]))
        }
        marked = [name for name, keys in active.items() if flag(keys.get("x-default"))]
        if not marked and "default" not in active and len(active) != 1:
            raise ValueError(f"none of its {len(active)} services is named default, or has `x-default: true`")
        default = marked[-1] if marked else "default" if "default" in active else next(iter(active))

        self.services: dict[str, Service] = {}
        """The default one is first."""
        for name in sorted(active, key=lambda name: name != default):
            with at(f"services.{name}"):
                self.services[name] = _service(active[name], model["secrets"], task)
        # One service may run the image that another builds.
        built = {text(k["image"]): self.services[n].source for n, k in active.items() if "build" in k and "image" in k}
        for name, service in self.services.items():
            if isinstance(service.source, str) and service.source in built:
                self.services[name] = replace(service, source=built[service.source])
        for name, volume in model["volumes"].items():
            with at(f"volumes.{name}"):
                options = mapping(volume.get("driver_opts"))
                if "bind" in str(options.get("o")):
                    raise ValueError(f"{options.get('device')} is a path on the host: bind a relative one instead")
        self._copies = self._find_copies()

    def _find_copies(self) -> list[Path]:
        """The paths that are mounted, but for those inside another."""
        mounted: set[Path] = set()
        for name, service in self.services.items():
            for mount in (mount for mount in service.keys["volumes"] if mount.get("type") == "bind"):
                with at(f"services.{name}: volumes"):
                    if mount["source"].exists():
                        mounted.add(mount["source"])
                    elif not flag(mapping(mount.get("bind")).get("create_host_path")):
                        raise ValueError(f"{mount['source']} is missing")
            for section in ("secrets", "configs"):
                for use in items(service.keys.get(section)):
                    with at(f"services.{name}: {section}"):
                        source = text(use.get("source") if isinstance(use, dict) else use)
                        if path := self.resources.get(section, {}).get(source, {}).get("file"):
                            path.stat()
                            mounted.add(path)
        return sorted(path for path in mounted if mounted.isdisjoint(path.parents))

    def pack(self, out: IO[bytes], tags: Mapping[str, str], vcpus: int, also: Mapping[str, bytes]) -> None:
        """Writes the contents of GUEST_DIR. `tags` has each service's image, as the VM's Docker knows it."""
        generated = dict(also)

        def in_guest(entry: dict[str, Any]) -> dict[str, Any]:
            return {
                key: posixpath.join(GUEST_DIR, self._task.copy_name(value)) if isinstance(value, Path) else value
                for key, value in entry.items()
            }

        document: dict[str, Any] = {"name": self._name, "services": {}}
        for section, entries in self.resources.items():
            document[section] = {name: in_guest(entry) for name, entry in entries.items()}
        for number, secret in enumerate(document.get("secrets", {}).values()):
            if "content" in secret:  # Compose takes that only for a config
                generated[f"secret{number}"] = text(secret.pop("content")).encode()
                secret["file"] = f"{GUEST_DIR}/secret{number}"
        for name, service in self.services.items():
            keys = service.keys | {"image": tags[name], "volumes": [in_guest(m) for m in service.keys["volumes"]]}
            if service.cpus > vcpus:  # Docker would refuse it
                keys = _without_cpu_limit(keys)
            document["services"][name] = keys
        generated[COMPOSE_FILE] = _encoded(document)
        copied = (entry for path in self._copies for entry in archive.walk(path, self._task.copy_name(path)))
        archive.pack(out, archive.within_limits(copied), generated)
