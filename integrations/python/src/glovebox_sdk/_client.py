"""A daemon's sessions, and its API as it is."""

import asyncio
import os
import tempfile
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Self

import anyio

from . import _directory, v1
from ._channel import Channel, Request
from ._connection import CALL_SECONDS, CHUNK, CLEANUP_SECONDS, Connection, Reply
from ._errors import GloveboxError
from ._methods import method_of
from ._session import AsyncSession
from ._values import duration, new_id

WORKSPACE = "/workspace"


class AsyncClient:
    """A connection to a daemon, for one asyncio event loop.

    `server`, `api_key` and `tenant` default to GLOVEBOX_SERVER, GLOVEBOX_API_KEY and GLOVEBOX_TENANT. A call waits
    `reconnect_timeout` seconds for a daemon that has gone away, and with `wait_for_daemon` for one not yet seen.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        api_key: str | None = None,
        tenant: str | None = None,
        reconnect_timeout: float = 120,
        wait_for_daemon: bool = False,
    ) -> None:
        self._channel = Channel(server, api_key, tenant, shared=wait_for_daemon)
        self._connection = Connection(self._channel, reconnect_timeout, wait_for_daemon)

    @property
    def server(self) -> str:
        return self._channel.server

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends open calls, and no session."""
        await self._channel.close()

    def session(self, session_id: str) -> AsyncSession:
        """A session that exists. This makes no call."""
        return AsyncSession(self._connection, session_id)

    async def list_sessions(self, *, labels: Mapping[str, str] | None = None) -> list[v1.Session]:
        """Those that have these labels and have not ended, oldest first."""
        pages = self._connection.pages(v1.ListSessionsRequest(labels=labels), v1.ListSessionsResponse)
        return [session async for page in pages for session in page.sessions]

    async def list_snapshots(self, *, named: bool = False) -> list[v1.Snapshot]:
        """Those of all sessions, or only those that have a name, oldest first."""
        pages = self._connection.pages(v1.ListSnapshotsRequest(named=named), v1.ListSnapshotsResponse)
        return [snapshot async for page in pages for snapshot in page.snapshots]

    async def delete_snapshot(self, snapshot: str) -> None:
        """Takes an id or a name, and succeeds if there is none."""
        try:
            await self._connection.call(v1.DeleteSnapshotRequest(snapshot=snapshot), v1.DeleteSnapshotResponse)
        except GloveboxError as error:
            if error.reason != "SNAPSHOT_NOT_FOUND":
                raise

    async def create_session(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        image: str | None = None,
        policy: str | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        lifetime: float | None = None,
        spec: v1.SessionSpec | None = None,
        from_snapshot: str | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncSession:
        """Starts a session, with a copy of `directory` in /workspace as the baseline of its patch.

        `include` and `exclude` are lines of .gitignore. `policy` is a document, in YAML or JSON. `spec` has every
        other setting, and the arguments win over it. The same `idempotency_key` gives the same session again.
        """
        request = v1.CreateSessionRequest(
            spec=spec, from_snapshot=from_snapshot, idempotency_key=idempotency_key or new_id()
        )
        if lifetime is not None:
            request.spec.ClearField("lifetime")
        request.spec.MergeFrom(
            v1.SessionSpec(image=image, policy=policy, env=env, labels=labels, lifetime=duration(lifetime))
        )
        if directory is None:
            if include or exclude:
                raise ValueError("include and exclude choose among the files of a directory: give one")
            return self.session(await self._create(request, not idempotency_key))
        if not from_snapshot:
            request.spec.project_dir = request.spec.project_dir or WORKSPACE
        with tempfile.TemporaryFile() as tar:
            packed = await asyncio.to_thread(_directory.pack, directory, include, exclude, tar)
            session = AsyncSession(self._connection, await self._create(request, not idempotency_key), packed.left_out)

            def requests() -> Iterator[v1.ImportArchiveRequest]:
                yield v1.ImportArchiveRequest(
                    session_id=session.id, path=WORKSPACE, baseline=True, diff_options=packed.diff_options
                )
                # The thread of a failed try may still be reading, so none moves the file's position.
                for at in range(0, os.fstat(tar.fileno()).st_size, CHUNK):
                    yield v1.ImportArchiveRequest(data=os.pread(tar.fileno(), CHUNK, at))

            try:
                if not (idempotency_key and await _has_workspace(session)):
                    await self._connection.call(requests, v1.ImportArchiveResponse, timeout=None)
            except BaseException:
                if not idempotency_key:
                    with anyio.move_on_after(CLEANUP_SECONDS, shield=True), suppress(GloveboxError):
                        await session.kill()
                raise
        return session

    async def _create(self, request: v1.CreateSessionRequest, key_is_ours: bool) -> str:
        try:
            return (await self._connection.call(request, v1.CreateSessionResponse)).session.id
        except asyncio.CancelledError:
            # A session with a key outlives its call, and only the key can find it.
            if key_is_ours:
                request.no_wait = True
                with anyio.move_on_after(CLEANUP_SECONDS, shield=True), suppress(GloveboxError):
                    reply = await self._connection.call(request, v1.CreateSessionResponse)
                    await self.session(reply.session.id).kill()
            raise

    async def call(
        self, request: Request, reply: type[Reply], *, retry: bool = False, timeout: float | None = CALL_SECONDS
    ) -> Reply:
        """Calls the method of glovebox.v1 that has this `reply`. Set `retry` if the request is safe to repeat.

        If the method takes a stream, `request` is a function that returns the messages.
        """
        if (method := method_of(reply)).server_streaming:
            raise TypeError(f"{method.name} replies with a stream: use `stream`")
        return await self._connection.call(request, reply, retry=retry, timeout=timeout)

    def stream(
        self, request: Request, reply: type[Reply], *, retry: bool = False, timeout: float | None = None
    ) -> AsyncGenerator[Reply, None]:
        """As `call`, for a method that replies with a stream. After a `retry` the replies begin again."""
        return self._connection.stream(request, reply, retry=retry, timeout=timeout)


async def _has_workspace(session: AsyncSession) -> bool:
    """Whether an earlier create copied the directory in. Another copy would undo the work done since."""
    imports = set()
    async with aclosing(session.events(kinds=["file_change_started", "file_change_ended"], follow=False)) as events:
        async for event in events:
            started, ended = event.file_change_started, event.file_change_ended
            if started.operation == v1.FILE_OPERATION_IMPORT and started.path == WORKSPACE:
                imports.add(event.offset)
            elif event.HasField("file_change_ended") and ended.started_offset in imports and not ended.error:
                return True
    return False
