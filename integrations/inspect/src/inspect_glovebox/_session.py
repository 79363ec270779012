"""The life of a sample's session."""

import asyncio
import getpass
import logging
import math
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
import grpc

from ._client import connect
from ._sdk import AsyncClient, GloveboxError, v1

T = TypeVar("T")

logger = logging.getLogger(__name__)

OWNER_LABEL = "inspect.owner"

live: dict[str, "Session"] = {}
"""This process's sessions, by id."""

builds: set[str] = set()
"""The names of the images that this process is building, each in a session."""


async def when_there_is_room(attempt: Callable[[], Awaitable[T]], began: Callable[[], bool] = lambda: False) -> T:
    """Repeats what a full daemon refuses, while this process has a session that will end.

    Once the attempt `began` its work, it had room, and lacks something else.
    """
    while True:
        held = bool(live or builds)
        try:
            return await attempt()
        except GloveboxError as error:
            if error.code != grpc.StatusCode.RESOURCE_EXHAUSTED or error.reason == "LIFETIME_OVER_QUOTA" or began():
                raise
            await anyio.sleep(1)
            if not (held or live or builds):
                raise


def owner() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a uid without an account
        user = ""
    return f"{user}@{socket.gethostname()}"


class Session:
    """A session on a lease: it is renewed from here, so it ends by itself if this process dies."""

    def __init__(self, client: AsyncClient, info: v1.Session) -> None:
        self.client, self.remote, self.id = client, client.session(info.id), info.id
        self._renewing = asyncio.create_task(self._renew(info.spec))
        live[self.id] = self

    @classmethod
    async def create(cls, spec: v1.SessionSpec, snapshot: str = "") -> "Session":
        """Returns while the VM starts. On a full daemon it waits for one of this process's sessions to end."""
        request = v1.CreateSessionRequest(
            spec=spec, idempotency_key=secrets.token_hex(16), no_wait=True, from_snapshot=snapshot
        )
        client = connect()

        async def attempt() -> "Session":
            # A cancelled call could leave a session that no one knows of.
            with anyio.CancelScope(shield=True):
                reply = await client.call(request, v1.CreateSessionResponse, retry=True)
            return cls(client, reply.session)

        try:
            return await when_there_is_room(attempt)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await client.close()
            raise

    async def start_service(self, service: v1.Service, seconds: float) -> None:
        """Returns once it is ready. An empty service is the image's own."""
        request = v1.StartServiceRequest(session_id=self.id, service=service)
        request.ready_timeout.FromSeconds(math.ceil(seconds))
        await self.client.call(request, v1.StartServiceResponse, retry=True, timeout=None)

    @asynccontextmanager
    async def killed_on_failure(self) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            await self.kill()
            raise

    async def _renew(self, spec: v1.SessionSpec) -> None:
        request = v1.ExtendSessionRequest(session_id=self.id, lifetime=spec.lifetime)
        while True:
            await asyncio.sleep(min(spec.lifetime.seconds / 4, 300) or 0.25)
            try:
                await self.client.call(request, v1.ExtendSessionResponse, retry=True)
            except GloveboxError as error:
                logger.warning("cannot renew Glovebox session %s: %s", self.id, error)
                if error.code in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION):
                    return

    async def release(self) -> None:
        """Leaves the session to the rest of its lease."""
        live.pop(self.id, None)
        self._renewing.cancel()
        await self.client.close()

    async def kill(self) -> None:
        """Never raises: a sample's result should not be lost to its clean-up."""
        if self.id not in live:
            return
        with anyio.CancelScope(shield=True):
            try:
                await self.remote.kill()
            except GloveboxError as error:
                logger.warning("%s; later, run `inspect sandbox cleanup glovebox %s`", error, self.id)
            await self.release()
