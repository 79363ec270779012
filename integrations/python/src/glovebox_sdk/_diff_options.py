"""What the patch needs, and an archive cannot say: its place in its repository, and the ignore rules outside it."""

import os
from pathlib import Path

from . import v1
from ._repository import Repository, read_regular

_MAX_RULE_BYTES = 1 << 20
"""What the daemon takes. It counts some more for each file."""
_BYTES_PER_FILE = 256


def describe(repository: Repository, options: v1.DiffOptions) -> None:
    top, prefix = repository.work_tree, repository.prefix
    if not repository.problem:
        options.repository_prefix = os.fsencode(prefix)
    files = [("", _personal_ignore_file(repository)), ("", repository.common_dir / "info/exclude")]
    directories = ["" if above == Path() else f"{above}/" for above in reversed(Path(prefix).parents)]
    # Tools make directories that ignore themselves, such as .venv and target.
    directories += [prefix + name.removesuffix(".gitignore").removesuffix("/") for name in sorted(repository.ignored)]
    files += [(name, top / name / ".gitignore") for name in directories if not (top / name).is_symlink()]
    room = _MAX_RULE_BYTES
    for directory, file in files:
        rules = v1.IgnoreFile(dir=os.fsencode(directory), text=read_regular(file))
        if rules.text and (size := len(rules.dir) + len(rules.text)) <= room:
            room -= size + _BYTES_PER_FILE
            options.ignore_files.append(rules)


def _personal_ignore_file(repository: Repository) -> Path:
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    name = os.path.expanduser(repository.settings.get("core.excludesfile", default))
    return Path(os.path.realpath(repository.work_tree / name))
