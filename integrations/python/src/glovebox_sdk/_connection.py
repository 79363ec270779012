"""Calls that wait for a daemon that is away."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from ._channel import Channel, Request
from ._errors import GloveboxError, cut_short
from ._methods import method_of

Reply = TypeVar("Reply", bound=Message)

CHUNK = 256 << 10
"""Bytes of a file or of standard input in one message."""

CALL_SECONDS = 600
"""The limit on most calls. A session's first call waits for its VM."""

CLEANUP_SECONDS = 10
"""How long a cancelled call may take to undo its work."""

_CONNECTED_SECONDS = 5
"""A try that lasts this long had a daemon, though its stream was quiet."""


class _Outage:
    """The time that one call has gone without its daemon."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._since: float | None = None
        self._tried = time.monotonic()

    def end(self) -> None:
        self._since = None

    async def wait(self, error: GloveboxError) -> None:
        """Returns when it is time for another try, or raises `error` if there is to be none."""
        now = time.monotonic()
        was_cut = error.reason in ("", "STOPPING") and now - self._tried > _CONNECTED_SECONDS
        if self._since is None or was_cut:
            self._since = now
        if error.code != grpc.StatusCode.UNAVAILABLE or now - self._since >= self._limit:
            raise error
        await asyncio.sleep(min(0.05 + (now - self._since) / 4, 1))
        self._tried = time.monotonic()


class Connection:
    def __init__(self, channel: Channel, reconnect_timeout: float, expects_daemon: bool) -> None:
        self._channel, self._reconnect_timeout, self._expects_daemon = channel, reconnect_timeout, expects_daemon

    async def stream(
        self,
        request: Request,
        reply: type[Reply],
        *,
        retry: bool,
        timeout: float | None = None,
        resumes: bool = False,
        restart: Callable[[], None] = lambda: None,
    ) -> AsyncGenerator[Reply, None]:
        """Each try sends `request` as it is then, so a caller that `resumes` moves its offset on with each reply.

        Any other gets the replies from their start again, after a call of `restart`.
        """
        method, outage = method_of(reply), _Outage(self._reconnect_timeout)
        while True:
            sent = False
            try:
                await self._channel.connect(CALL_SECONDS)
                sent = self._expects_daemon = True
                async with aclosing(self._channel.send(method, request, timeout)) as replies:
                    async for data in replies:
                        if resumes:
                            outage.end()
                        yield reply.FromString(data)
                return
            except GloveboxError as error:
                if not self._expects_daemon or (sent and not retry):
                    raise
                await outage.wait(error)
                restart()

    async def call(
        self, request: Request, reply: type[Reply], *, retry: bool = True, timeout: float | None = CALL_SECONDS
    ) -> Reply:
        async with aclosing(self.stream(request, reply, retry=retry, timeout=timeout)) as replies:
            async for message in replies:
                return message
        raise cut_short("its message")

    async def pages(self, request: Any, reply: type[Reply]) -> AsyncIterator[Reply]:
        """For a method with `page_token` and `next_page_token`."""
        while True:
            page: Any = await self.call(request, reply)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
