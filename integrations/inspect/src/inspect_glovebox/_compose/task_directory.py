"""The part of the host that a task's files may name."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path

from inspect_ai._util.registry import registry_find

from .._documents import read_text


def _task_sources() -> set[Path]:
    """The directories of the files that define the tasks that Inspect has loaded."""
    functions = registry_find(lambda info: info.type == "task")
    files = (getattr(inspect.unwrap(f), "__globals__", {}).get("__file__") for f in functions if callable(f))
    return {Path(directory).resolve() for directory in {os.path.dirname(file) for file in files if file}}


class TaskDirectory:
    def __init__(self, named: Iterable[Path]) -> None:
        """`named` are the directories of the files that the task's own code gave to Inspect.

        Each stands for the nearest one around it in which a task is defined, or else for itself.
        """
        sources = _task_sources()
        real = [Path(os.path.realpath(directory)) for directory in named]
        self._roots = [next((p for p in (path, *path.parents) if p in sources), path) for path in real]

    def resolve(self, base: Path, name: object) -> Path:
        """Returns a path without links, which need not exist."""
        if not isinstance(name, str) or not name:
            raise ValueError("give a path")
        path = Path(os.path.realpath(base / name))
        if name.startswith("~") or not any(path.is_relative_to(root) for root in self._roots):
            where = f" {self._roots[0]}" if self._roots else ""
            raise ValueError(f"{name} is outside the task's directory{where}, and no other host path is used")
        return path

    def file(self, base: Path, name: object) -> Path:
        path = self.resolve(base, name)
        if not path.is_file():
            raise ValueError(f"{name} is {'not a regular file' if path.exists() else 'missing'}")
        return path

    def text(self, base: Path, name: object) -> str:
        path = self.file(base, name)
        try:
            return read_text(path)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def copy_name(self, path: Path) -> str:
        """Where a copy of a resolved path goes. It tells the guest nothing of the host's layout."""
        number, root = next((n, root) for n, root in enumerate(self._roots) if path.is_relative_to(root))
        return (Path(f"task{number or ''}") / path.relative_to(root)).as_posix()
