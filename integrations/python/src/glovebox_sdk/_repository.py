"""What the host's git knows of a directory. The repository may be a stranger's, so nothing that it names is run."""

import os
import stat
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

NO_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "HOME": os.devnull, "XDG_CONFIG_HOME": ""}


class UnusableError(OSError):
    """Git cannot read a repository, or must not."""


def git(git_dir: Path, *args: str, work_tree: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Only for commands that apply no filter or text conversion."""
    inherited = {n: os.environ[n] for n in ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if n in os.environ}
    fixed = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
    words = ["git", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", f"--git-dir={git_dir}"]
    words += [f"--work-tree={work_tree}"] if work_tree else []
    try:
        done = subprocess.run(
            [*words, *args],
            cwd=work_tree or "/",
            env={**inherited, **fixed, **(env or {})},
            input=b"",
            capture_output=True,
        )
    except FileNotFoundError:
        raise RuntimeError("git is needed to tell which of a repository's files are ignored: install it") from None
    if done.returncode:
        raise UnusableError(f"git {args[0]}: {done.stderr.decode(errors='replace').strip()[:500]}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def read_regular(path: Path, limit: int = 1 << 20) -> bytes:
    """The start of a regular file. A link, or anything else, is empty."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            return file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


@dataclass
class Repository:
    work_tree: Path
    git_dir: Path
    common_dir: Path
    """It has the objects and refs, and differs from git_dir in a linked worktree."""
    prefix: str
    """The path of the directory that is copied, such as "app/", or empty at the top."""
    ignored: set[str]
    """Paths from that directory. "" is all of it."""
    settings: dict[str, str]
    problem: str
    """Why an empty repository stands in for this one, so that only its .gitignore files count."""


def find(directory: Path, scratch: Path) -> Repository | None:
    """The repository that a directory is, or is a part of."""
    owners = (directory.stat().st_uid, os.geteuid())
    for top in (directory, *directory.parents):
        # As git does, pass over a repository that someone else put above the directory.
        if os.path.lexists(top / ".git") and (top == directory or (top / ".git").lstat().st_uid in owners):
            prefix = "" if top == directory else f"{directory.relative_to(top)}/"
            repository = load(top, prefix, directory, scratch)
            return None if "" in repository.ignored else repository
    return None


def load(top: Path, prefix: str, copied: Path, scratch: Path) -> Repository:
    try:
        return _read(top, *_locate(top, copied), prefix, "")
    except UnusableError as error:
        empty = scratch / "empty.git"
        git(empty, "init", "--quiet", "--bare", "--template=", env=NO_SETTINGS)
        return _read(top, empty, empty, prefix, str(error))


def _pointer(file: Path, prefix: str = "") -> Path | None:
    text = os.fsdecode(read_regular(file)).rstrip("\r\n")
    if not text.startswith(prefix) or text == prefix or "\0" in text:
        return None
    return Path(os.path.realpath(file.parent / text.removeprefix(prefix)))


def _locate(top: Path, copied: Path) -> tuple[Path, Path]:
    """A pointer out of the directory counts only if its target points back, or it could name any of the user's."""
    dot_git = top / ".git"
    git_dir = _pointer(dot_git, "gitdir: ") or Path(os.path.realpath(dot_git))
    common_dir = _pointer(git_dir / "commondir") or git_dir
    if common_dir != git_dir and git_dir.parent != common_dir / "worktrees":
        raise UnusableError("its commondir names another repository")
    inside = git_dir == dot_git or (git_dir.is_relative_to(copied) and common_dir.is_relative_to(copied))
    if not inside and _pointer(git_dir / "gitdir") != dot_git:
        try:  # how a submodule points back
            named = git(git_dir, "config", "--file", str(git_dir / "config"), "core.worktree")
        except UnusableError:
            named = ""
        if not named or Path(os.path.realpath(git_dir / named)) != top:
            raise UnusableError("it names a repository that does not name it back; try `git worktree repair`")
    return git_dir, common_dir


def _read(top: Path, git_dir: Path, common_dir: Path, prefix: str, problem: str) -> Repository:
    # Git fails when it lists a directory above what all pathspecs share, so they share nothing.
    only = ["--", f":(literal){prefix}", ":(literal).git"] if prefix else []
    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", *only]
    names = sorted(git(git_dir, *listing, work_tree=top).split("\0")[:-1])
    ignored = set()
    for name, following in zip(names, [*names[1:], ""], strict=False):
        if name.endswith("/") and following.startswith(name):
            continue  # no rule names it: it merely holds nothing but ignored files
        if name.startswith(prefix):
            ignored.add(name.removeprefix(prefix).removesuffix("/"))
        elif name.endswith("/") and prefix.startswith(name):
            ignored.add("")
    entries = (entry.partition("\n") for entry in git(git_dir, "config", "--list", "-z").split("\0")[:-1])
    settings = {key: value if has_value else "true" for key, has_value, value in entries}
    return Repository(top, git_dir, common_dir, prefix, ignored, settings, problem)
