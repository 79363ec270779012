"""Follows `include` and `extends`, to make one document of several files."""

from functools import cache
from pathlib import Path
from typing import Any

from .._documents import ComposeLoader, read_yaml
from .service import merge, normalize, read_env_files
from .task_directory import TaskDirectory
from .values import at, items, mapping, text
from .variables import Variables

SECTIONS = ("services", "networks", "volumes", "secrets", "configs")

MAX_REFERENCES = 256
MAX_NESTING = 16
MAX_SERVICES = 64

Model = dict[str, dict[str, Any]]
"""The entries of each of SECTIONS, by name."""


class Loader:
    def __init__(self, task: TaskDirectory) -> None:
        self._task, self._references = task, 0
        self._documents: dict[Path, object] = {}

    def read(self, path: Path) -> object:
        if path not in self._documents:
            self._documents[path] = read_yaml(path, ComposeLoader)
        return self._documents[path]

    def with_dot_env(self, base: Path, variables: Variables) -> Variables:
        """A .env is often Inspect's own, with a model's key, so it is read only if a variable is wanted."""
        return self._with_env_files(".env", base, variables) if (base / ".env").is_file() else variables

    def _with_env_files(self, names: object, base: Path, variables: Variables) -> Variables:
        return variables.with_defaults(cache(lambda: read_env_files(names, base, self._task, variables)))

    def load(self, document: object, base: Path, variables: Variables, depth: int = 0) -> Model:
        given = mapping(document)
        if unknown := [
            str(k) for k in given if k not in (*SECTIONS, "include", "name", "version") and str(k)[:2] != "x-"
        ]:
            raise ValueError(f"a compose file has no key {', '.join(unknown)}")
        model: Model = {section: {} for section in SECTIONS}
        for section in SECTIONS:
            with at(section):
                entries = mapping(given.get(section))
            for name, entry in entries.items():
                with at(f"{section}.{name}"):
                    if section == "services":
                        model[section][str(name)] = self._service(entries, name, base, variables, depth)
                    else:
                        model[section][str(name)] = self._resource(section, entry, base, variables)
        with at("include"):
            for entry in items(variables.fill(given.get("include"))):
                self._include(model, entry if isinstance(entry, dict) else {"path": entry}, base, variables, depth)
        if len(model["services"]) > MAX_SERVICES:
            raise ValueError(f"it has over {MAX_SERVICES} services")
        return model

    def _follow(self, depth: int) -> int:
        self._references += 1
        if depth >= MAX_NESTING or self._references > MAX_REFERENCES:
            raise ValueError(f"`include` and `extends` loop, nest over {MAX_NESTING} deep, or pass {MAX_REFERENCES}")
        return depth + 1

    def _resource(self, section: str, entry: object, base: Path, variables: Variables) -> dict[str, Any]:
        resource = mapping(variables.fill(entry))
        if section in ("secrets", "configs") and "file" in resource:
            resource["file"] = self._task.resolve(base, resource["file"])
        elif section in ("secrets", "configs") and "environment" in resource:
            resource["content"] = variables.require(text(resource.pop("environment"))) or ""
        return resource

    def _service(self, services: dict[str, Any], name: str, base: Path, variables: Variables, depth: int) -> Any:
        if name not in services:
            raise ValueError(f"there is no service {name}")
        service = normalize(variables.fill(services[name]), base, self._task, variables)
        if (extends := service.pop("extends", None)) is None:
            return service
        with at("extends"):
            extends = extends if isinstance(extends, dict) else {"service": extends}
            if "file" in extends:
                path = self._task.file(base, extends["file"])
                services, base = mapping(mapping(self.read(path)).get("services")), path.parent
            parent = self._service(services, text(extends.get("service")), base, variables, self._follow(depth))
        return merge(parent, service)

    def _include(self, model: Model, entry: dict[str, Any], base: Path, variables: Variables, depth: int) -> None:
        names = items(entry.get("path")) or [None]
        paths = [self._task.file(base, name) for name in names]
        directory = paths[0].parent
        if "project_directory" in entry:
            directory = self._task.resolve(base, entry["project_directory"])
        if "env_file" in entry:
            variables = self._with_env_files(entry["env_file"], base, variables)
        else:
            variables = self.with_dot_env(directory, variables)
        included: Model = {section: {} for section in SECTIONS}
        for name, path in zip(names, paths, strict=True):
            with at(name):
                for section, entries in self.load(self.read(path), directory, variables, self._follow(depth)).items():
                    included[section] = merge(included[section], entries)
        for section, entries in included.items():
            for name, value in entries.items():
                if model[section].setdefault(name, value) != value:
                    raise ValueError(f"{section}.{name} is defined twice, and differently")
