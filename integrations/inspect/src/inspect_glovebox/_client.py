"""The provider's use of the SDK, which is `_sdk` here."""

import os
from collections.abc import Iterator
from typing import IO

from ._sdk import AsyncClient

RESTART_SECONDS = 60
"""How long a daemon may be away before a call fails."""

_CHUNK = 256 << 10


def connect(wait_for_daemon: bool = True) -> AsyncClient:
    """Each sample has a new client, which must outlast a restart even before its first call."""
    return AsyncClient(reconnect_timeout=RESTART_SECONDS, wait_for_daemon=wait_for_daemon)


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    """All of a file from its start, without moving its position, so that a call can be repeated."""
    file.flush()
    for at in range(0, os.fstat(file.fileno()).st_size, _CHUNK):
        yield os.pread(file.fileno(), _CHUNK, at)
