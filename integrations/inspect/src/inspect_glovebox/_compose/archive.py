"""Copies parts of a task's directory as tar. It follows no link."""

import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

MAX_ENTRIES = 500_000
MAX_BYTES = 8 << 30


class Entry(NamedTuple):
    name: str
    path: Path
    info: os.stat_result


def walk(path: Path, name: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
    """Yields `path` as `name` and all below it, in a fixed order, but no socket, pipe or device."""
    waiting = [(name, path)]
    while waiting:
        name, path = waiting.pop()
        info = path.lstat()
        if stat.S_IFMT(info.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            yield Entry(name, path, info)
        if stat.S_ISDIR(info.st_mode) and enter(name):
            waiting += [(os.path.join(name, child), path / child) for child in sorted(os.listdir(path), reverse=True)]


def within_limits(entries: Iterable[Entry]) -> list[Entry]:
    found, total = [], 0
    for entry in entries:
        found.append(entry)
        total += entry.info.st_size
        if len(found) > MAX_ENTRIES or total > MAX_BYTES:
            raise ValueError(f"there are over {MAX_ENTRIES:,} files or {MAX_BYTES >> 30} GiB to copy, at {entry.path}")
    return found


def open_file(entry: Entry) -> io.BufferedReader:
    return open(os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def pack(out: IO[bytes], entries: Iterable[Entry], generated: Mapping[str, bytes]) -> None:
    with tarfile.open(fileobj=out, mode="w") as tar:
        for entry in entries:
            header = tarfile.TarInfo(entry.name)
            header.mode, header.mtime = entry.info.st_mode & 0o777, int(entry.info.st_mtime)
            if stat.S_ISREG(entry.info.st_mode):
                header.size = entry.info.st_size
                with open_file(entry) as file:
                    tar.addfile(header, file)
                continue
            if stat.S_ISDIR(entry.info.st_mode):
                header.type = tarfile.DIRTYPE
            else:
                header.type, header.linkname = tarfile.SYMTYPE, os.readlink(entry.path)
            tar.addfile(header)
        for name, data in generated.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
