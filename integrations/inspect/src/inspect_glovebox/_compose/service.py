"""Puts one service into a single form, in which no path depends on the file that it came from."""

from pathlib import Path
from typing import Any

from .task_directory import TaskDirectory
from .values import at, flag, items, mapping, pairs, text
from .variables import Variables

_REPLACED_LISTS = ("command", "entrypoint", "test")


def with_values(given: object, variables: Variables) -> dict[str, str]:
    """A name alone takes the variable of that name."""
    found = {name: variables.require(name) if value is None else value for name, value in pairs(given).items()}
    return {name: value for name, value in found.items() if value is not None}


def read_env_files(given: object, base: Path, task: TaskDirectory, variables: Variables) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items(given):
        entry = item if isinstance(item, dict) else {"path": item}
        name = entry.get("path")
        if flag(entry.get("required", True)) or task.resolve(base, name).exists():
            content = task.text(base, name)
            with at(name):
                found.update(variables.with_defaults(lambda: found).parse_env_file(content))
    return found


def _build(given: object, base: Path, task: TaskDirectory, variables: Variables) -> dict[str, Any]:
    build: dict[str, Any] = {"context": given} if isinstance(given, str) else mapping(given)
    if "context" in build:
        if "://" in (context := text(build["context"])) or context.startswith("git@"):
            raise ValueError(f"the context {context} is remote: put a copy in the task's directory")
        build["context"] = task.resolve(base, context)
    if "args" in build:
        build["args"] = with_values(build["args"], variables)
    return build | {"x-base": base}


def _mount(given: object, base: Path, task: TaskDirectory) -> dict[str, Any]:
    """Gives the long form, in which a bind's source is a Path."""
    mount: dict[str, Any]
    if isinstance(given, dict):
        mount = dict(given)
    else:
        match text(given).split(":"):
            case [target]:
                mount = {"type": "volume", "target": target, "volume": {}}
            case [source, target, *rest] if len(rest) < 2 and target.startswith("/"):
                options = "".join(rest).split(",")
                mount = {"type": "volume", "source": source, "target": target, "read_only": "ro" in options}
                if source.startswith((".", "/", "~")):
                    mount |= {"type": "bind", "bind": {"create_host_path": True}}
                else:
                    mount["volume"] = {"nocopy": "nocopy" in options}
            case _:
                raise ValueError(f"write {given} as SOURCE:/TARGET or SOURCE:/TARGET:OPTIONS")
    if mount.get("type") == "bind":
        source = text(mount.get("source"))
        if source.startswith(("/", "~")):
            raise ValueError(f"{source} is a path on the host: bind a relative one, in the task's directory")
        mount["source"] = task.resolve(base, source)
    return mount


def normalize(given: object, base: Path, task: TaskDirectory, variables: Variables) -> dict[str, Any]:
    service = mapping(given)
    for key, value in service.items():
        with at(key):
            if key == "environment":
                service[key] = with_values(value, variables)
            elif key == "env_file":
                service[key] = read_env_files(value, base, task, variables)
            elif key == "build":
                service[key] = _build(value, base, task, variables)
            elif key == "volumes":
                mounts = [_mount(mount, base, task) for mount in items(value)]
                service[key] = {text(mount.get("target")): mount for mount in mounts}
            elif key in ("labels", "sysctls", "annotations"):
                service[key] = {name: item or "" for name, item in pairs(value).items()}
            elif key == "networks" and isinstance(value, list):
                service[key] = dict.fromkeys(map(text, value))
            elif key == "depends_on" and isinstance(value, list):
                service[key] = {text(name): {"condition": "service_started"} for name in value}
            elif key in ("dns", "dns_search", "tmpfs"):
                service[key] = items(value)
    return service


def merge(below: Any, above: Any, key: str = "") -> Any:
    """Lays one normalized service over another, as `extends` does."""
    if isinstance(below, dict) and isinstance(above, dict):
        if key == "volumes":
            return below | above
        return below | {name: merge(below.get(name), value, name) for name, value in above.items()}
    if isinstance(below, list) and isinstance(above, list) and key not in _REPLACED_LISTS:
        known = set(map(repr, below))
        return below + [item for item in above if repr(item) not in known]
    return below if above is None and key not in _REPLACED_LISTS else above
