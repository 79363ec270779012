"""A session's files."""

from collections.abc import Iterator
from typing import IO

from .._api import file_pb2 as api
from .client import CALL_SECONDS, CHUNK, Client, chunks, persist


class TooLargeError(Exception):
    """A file is over the caller's limit."""


async def read(client: Client, session_id: str, path: str, user: str | None, limit: int) -> bytes:
    request = api.ReadFileRequest(session_id=session_id, path=path, user=user)
    data = bytearray()

    def take(piece: api.ReadFileResponse) -> None:
        data.extend(piece.data)
        if max(len(data), piece.info.size) > limit:
            raise TooLargeError(path)

    async def attempt() -> None:
        data.clear()
        await client.download("FileService/ReadFile", request, api.ReadFileResponse, take, CALL_SECONDS)

    await persist(attempt)
    return bytes(data)


async def write(client: Client, session_id: str, path: str, user: str | None, data: bytes) -> None:
    def requests() -> Iterator[api.WriteFileRequest]:
        yield api.WriteFileRequest(session_id=session_id, path=path, user=user)
        for offset in range(0, len(data), CHUNK):
            yield api.WriteFileRequest(data=data[offset : offset + CHUNK])

    await persist(lambda: client.upload("FileService/WriteFile", requests()))


async def make_directory(client: Client, session_id: str, path: str, user: str | None) -> None:
    request = api.MakeDirectoryRequest(session_id=session_id, path=path, user=user)
    await client.call("FileService/MakeDirectory", request, api.MakeDirectoryResponse)


async def unpack(client: Client, session_id: str, path: str, user: str | None, tar: IO[bytes]) -> None:
    def requests() -> Iterator[api.ImportArchiveRequest]:
        yield api.ImportArchiveRequest(session_id=session_id, path=path, user=user, baseline=False)
        for data in chunks(tar):
            yield api.ImportArchiveRequest(data=data)

    await persist(lambda: client.upload("FileService/ImportArchive", requests()))
