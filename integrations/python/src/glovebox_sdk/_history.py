"""A new git directory with a repository's commits. It is built up, so no hook, remote or reflog can come with it."""

import os
from itertools import chain
from pathlib import Path

from ._repository import NO_SETTINGS, Repository, UnusableError, git, read_regular

_NAME, _EMAIL = "Glovebox", "glovebox@localhost"
_CARRIED_SETTINGS = ("user.name", "user.email", "core.autocrlf", "core.eol", "core.filemode", "core.symlinks")


def copy(source: Repository, to: Path) -> None:
    """For a subdirectory it makes one commit, since the history holds other directories too."""
    _refuse_links(source)
    object_format = git(source.git_dir, "rev-parse", "--show-object-format")
    options = ("--quiet", "--bare", "--template=", "--initial-branch=main", f"--object-format={object_format}")
    git(to, "init", *options, env=NO_SETTINGS)
    (to / "info").mkdir()
    alternates = to / "objects/info/alternates"
    alternates.write_bytes(os.fsencode(source.common_dir / "objects"))
    (_copy_subdirectory if source.prefix else _copy_refs)(source, to)
    reachable = ("--all", "--indexed-objects", "--missing=allow-any")
    git(to, "pack-objects", "--quiet", *reachable, str(to / "objects/pack/pack"), env=NO_SETTINGS)
    alternates.unlink()
    settings = {"core.bare": "false", "user.name": _NAME, "user.email": _EMAIL}
    settings |= {key: source.settings[key] for key in _CARRIED_SETTINGS if key in source.settings}
    for key, value in settings.items():
        git(to, "config", "--", key, value, env=NO_SETTINGS)


def _refuse_links(source: Repository) -> None:
    """Git would follow one to the commits of another repository."""
    for directory in {source.git_dir, source.common_dir}:
        for part in ("HEAD", "packed-refs", "refs", "reftable", "objects"):
            for path in chain([directory / part], (directory / part).rglob("*")):
                if path.is_symlink():
                    raise UnusableError(f"its {path.relative_to(directory)} is a symbolic link")


def _resolve(source: Repository, *args: str) -> str:
    try:
        return git(source.git_dir, *args)
    except UnusableError:
        return ""


def _copy_refs(source: Repository, to: Path) -> None:
    if refs := git(source.git_dir, "for-each-ref", "--format=%(objectname) %(refname)"):
        (to / "packed-refs").write_bytes(os.fsencode(refs + "\n"))
    branch = _resolve(source, "symbolic-ref", "HEAD")
    head = f"ref: {branch}" if branch else git(source.git_dir, "rev-parse", "HEAD")
    (to / "HEAD").write_bytes(os.fsencode(head + "\n"))
    files = {name: source.common_dir / name for name in ("shallow", "info/exclude", "info/attributes")}
    files |= {path.name: path for path in (source.git_dir / "index", *source.git_dir.glob("sharedindex.*"))}
    for name, path in files.items():
        if not path.parent.is_symlink() and (data := read_regular(path, -1)):
            (to / name).write_bytes(data)


def _copy_subdirectory(source: Repository, to: Path) -> None:
    # Of the rules above it, only those that hold at any depth can move with it.
    rules = [
        line + b"\n"
        for above in reversed(Path(source.prefix).parents)
        for line in read_regular(source.work_tree / above / ".gitignore").splitlines()
        if b"/" not in line.strip().removeprefix(b"**/").removesuffix(b"/")
    ]
    (to / "info/exclude").write_bytes(b"".join(rules))
    if tree := _resolve(source, "rev-parse", "--verify", "--quiet", f"HEAD:{source.prefix}"):
        env = dict(NO_SETTINGS)
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": _NAME, f"GIT_{role}_EMAIL": _EMAIL}
        commit = git(to, "commit-tree", "-m", f"Start from {source.prefix} at HEAD", tree, env=env)
        git(to, "update-ref", "HEAD", commit, env=env)
        git(to, "read-tree", commit, env=env)
