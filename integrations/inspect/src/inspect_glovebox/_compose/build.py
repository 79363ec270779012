"""What a service's image is built from."""

import hashlib
import json
import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .archive import Entry, open_file, walk, within_limits
from .dockerignore import IgnoreRules
from .task_directory import TaskDirectory
from .values import items, text

_HONOURED = {"context", "dockerfile", "dockerfile_inline", "args", "target", "secrets", "network"}
# These change nothing in the image's files.
_PASSED_OVER = {"cache_from", "cache_to", "labels", "tags", "pull", "no_cache", "platforms", "shm_size", "isolation"}

_FROM = re.compile(r"(?im)^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(\S+)(?:[ \t]+AS[ \t]+(\S+))?[ \t]*$")
_CONTINUATION = re.compile(r"[\\`][ \t]*\n(?:[ \t]*(?:#.*)?\n)*")
# Running a task writes these beside its Dockerfile.
_WRITTEN_BY_A_RUN = re.compile(r"(^|/)(__pycache__(/|$)|\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d[^/]*\.(eval|json)$)")

_MAX_SECRET_BYTES = 500 << 10


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: str
    """Its text."""
    ignore: str
    """The text of the .dockerignore."""
    has_own_ignore: bool
    """That file is the Dockerfile's, and so replaces the context's."""
    args: tuple[tuple[str, str], ...]
    target: str
    offline: bool
    secrets: tuple[tuple[str, bytes], ...] = field(repr=False)

    def parents(self) -> list[str]:
        """The images that FROM lines name outright."""
        # After a here-document starts, a line may be anything.
        lines = _FROM.findall(_CONTINUATION.sub("", self.dockerfile.partition("<<")[0]))
        stages = {stage.lower() for _, stage in lines} | {"scratch"}
        return sorted({image for image, _ in lines if image.lower() not in stages and not re.search(r"[$'\"]", image)})

    def entries(self) -> list[Entry]:
        rules = IgnoreRules(self.ignore + ("\n.dockerignore" if self.has_own_ignore else ""))
        found = walk(self.context, "", lambda name: not name or rules.may_keep_below(name))
        return within_limits(entry for entry in found if entry.name and rules.keeps(entry.name))

    def content_hash(self, parent_digests: list[str]) -> str:
        """It is the same wherever the task's directory is, and whenever its files were saved."""
        total = hashlib.sha256(json.dumps([self.dockerfile, self.args, self.target, parent_digests]).encode())
        for entry in self.entries():
            mode = entry.info.st_mode
            if _WRITTEN_BY_A_RUN.search(entry.name) or (stat.S_ISDIR(mode) and entry.path.name == "logs"):
                continue
            content = os.readlink(entry.path) if stat.S_ISLNK(mode) else ""
            if stat.S_ISREG(mode):
                with open_file(entry) as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            total.update(json.dumps([entry.name, mode, content]).encode())
        return total.hexdigest()


def _secret(given: object, defined: dict[str, Any], task: TaskDirectory) -> tuple[str, bytes]:
    entry = given if isinstance(given, dict) else {"source": given}
    source = text(entry.get("source"))
    secret = defined.get(source, {})
    if "file" in secret:
        with task.file(Path(), str(secret["file"])).open("rb") as file:
            value = file.read(_MAX_SECRET_BYTES + 1)  # the daemon refuses what is over
    elif "content" in secret:
        value = text(secret["content"]).encode()
    else:
        raise ValueError(f"the secret {source} has no file")
    return text(entry.get("target", source)), value


def read_build(build: dict[str, Any], secrets: dict[str, Any], task: TaskDirectory) -> Build:
    """Takes the `build` of a normalized service."""
    if unknown := sorted(key for key in build.keys() - _HONOURED - _PASSED_OVER if not key.startswith("x-")):
        raise ValueError(f"Glovebox does not support {', '.join(unknown)}")
    context = build.get("context") or task.resolve(build["x-base"], ".")
    if not context.is_dir():
        raise ValueError(f"the context {context} is not a directory")
    name = text(build.get("dockerfile") or "Dockerfile")
    own_ignore = (context / f"{name}.dockerignore").exists()
    ignore = f"{name}.dockerignore" if own_ignore else ".dockerignore"
    return Build(
        context=context,
        dockerfile=text(build["dockerfile_inline"]) if "dockerfile_inline" in build else task.text(context, name),
        ignore=task.text(context, ignore) if (context / ignore).exists() else "",
        has_own_ignore=own_ignore,
        args=tuple(sorted(build.get("args", {}).items())),
        target=text(build.get("target") or ""),
        offline=build.get("network") == "none",
        secrets=tuple(_secret(secret, secrets, task) for secret in items(build.get("secrets"))),
    )
