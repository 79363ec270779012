"""A host directory as a tar archive. docs/workspace.md has the rules, which internal/workspace follows for the CLI."""

import os
import re
import stat
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from . import _diff_options, _history, _repository, v1
from ._patterns import Patterns
from ._repository import Repository, UnusableError, read_regular

_CREDENTIAL = re.compile(rb"://[^/\s]*@|://[^\s?]*\?|extraheader|\[credential", re.IGNORECASE)


@dataclass(frozen=True)
class Packed:
    diff_options: v1.DiffOptions
    left_out: dict[str, str]


def pack(directory: str | os.PathLike[str], include: Sequence[str], exclude: Sequence[str], to: IO[bytes]) -> Packed:
    patterns = Patterns("include", include), Patterns("exclude", exclude)
    options = v1.DiffOptions(include=include, exclude=exclude)
    if not os.fspath(directory):
        raise ValueError('the directory\'s name is empty: give ".", or None for no directory')
    top = Path(directory).resolve()
    with (
        _opened(top, os.O_DIRECTORY) as descriptor,
        tempfile.TemporaryDirectory(prefix="glovebox-") as scratch,
        tarfile.open(fileobj=to, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        packer, scope = _Packer(top, Path(scratch), tar, *patterns), _Scope()
        if repository := _repository.find(top, Path(scratch)):
            _diff_options.describe(repository, options)
            scope = packer.enter(repository, "", scope)
        packer.add_entries(descriptor, "", scope)
    to.flush()
    return Packed(options, packer.left_out)


@contextmanager
def _opened(name: str | Path, flags: int = 0, parent: int | None = None) -> Iterator[int]:
    """Opens one name in its parent, so that what becomes a link during the walk is not followed either."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _header(name: str, kind: bytes, info: os.stat_result) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.type, header.mode, header.mtime = kind, info.st_mode & 0o777, info.st_mtime
    return header


@dataclass(frozen=True)
class _Scope:
    """What holds for the entries of one directory."""

    ignored_names: frozenset[str] = frozenset()
    ignored: bool = False
    included: bool = False


class _Packer:
    """Names are paths in the archive, and a directory's `at` is its name and a slash, or empty at the top."""

    def __init__(self, top: Path, scratch: Path, tar: tarfile.TarFile, include: Patterns, exclude: Patterns) -> None:
        self._top, self._scratch, self._tar, self._include, self._exclude = top, scratch, tar, include, exclude
        self.left_out: dict[str, str] = {}

    def enter(self, repository: Repository, at: str, scope: _Scope) -> _Scope:
        name = at + ".git"
        if self._exclude.match(name, True):
            self.left_out[name] = "excluded"
        elif repository.problem:
            self.left_out[name] = repository.problem
        elif not scope.ignored:
            with tempfile.TemporaryDirectory(dir=self._scratch) as made:
                try:
                    _history.copy(repository, Path(made, ".git"))
                except UnusableError as error:
                    self.left_out[name] = str(error)
                else:
                    self._tar.add(Path(made, ".git"), name)
        return replace(scope, ignored_names=frozenset(at + ignored for ignored in repository.ignored))

    def add_entries(self, directory: int, at: str, scope: _Scope) -> None:
        names = sorted(os.listdir(directory))
        if at and ".git" in names:
            scope = self.enter(_repository.load(self._top / at, "", self._top, self._scratch), at, scope)
        secrets = ("config", "FETCH_HEAD") if "HEAD" in names and "objects" in names else ()
        for base in names:
            if base in secrets and _CREDENTIAL.search(read_regular(self._top / at / base)):
                self.left_out[at + base] = "credentials in a bare repository"
            elif base != ".git":
                try:
                    self._add(directory, base, at + base, scope)
                except FileNotFoundError:
                    pass
                except PermissionError:
                    self.left_out[at + base] = "you cannot read it"

    def _add(self, parent: int, base: str, name: str, outer: _Scope) -> None:
        info = os.lstat(base, dir_fd=parent)
        is_directory = stat.S_ISDIR(info.st_mode)
        if self._exclude.match(name, is_directory):
            self.left_out[name] = "excluded"
            return
        included = outer.included or self._include.match(name, is_directory)
        ignored = not included and (outer.ignored or name in outer.ignored_names)
        if ignored and not outer.ignored:
            self.left_out[name] = "ignored by git"
        if ignored and not (is_directory and self._include.reach_into(name)):
            return
        if is_directory:
            with _opened(base, os.O_DIRECTORY, parent) as directory:
                if not ignored:  # otherwise the guest makes it, if anything below it goes in
                    self._tar.addfile(_header(name, tarfile.DIRTYPE, info))
                self.add_entries(directory, name + "/", replace(outer, ignored=ignored, included=included))
        elif stat.S_ISLNK(info.st_mode):
            header = _header(name, tarfile.SYMTYPE, info)
            header.linkname = os.readlink(base, dir_fd=parent)
            self._tar.addfile(header)
        elif stat.S_ISREG(info.st_mode):
            with _opened(base, parent=parent) as descriptor, open(descriptor, "rb", closefd=False) as file:
                header = _header(name, tarfile.REGTYPE, info)
                header.size = os.fstat(descriptor).st_size
                try:
                    self._tar.addfile(header, file)
                except OSError as error:
                    # It must not pass for a file that can be left out: a part of it is in the archive.
                    raise OSError(f"cannot copy {name}: {error}; try again, or exclude it") from error
        else:
            self.left_out[name] = "not a file, directory or link"
