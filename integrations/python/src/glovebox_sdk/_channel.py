"""One try at a call, over gRPC."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ._address import default_server, parse_server
from ._errors import GloveboxError, from_rpc
from ._methods import encode

Messages = Iterable[Message] | AsyncIterable[Message]

Request = Message | Callable[[], Messages]
"""For a method that takes a stream it is a function, since each try needs the messages from their start."""

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.max_receive_message_length", 16 << 20),
]


class Channel:
    """It belongs to the event loop of its first call. A `shared` socket saves one, but has other clients' errors."""

    def __init__(self, server: str | None, key: str | None, tenant: str | None, shared: bool) -> None:
        self.server = server or default_server()
        self._target, self._tls = parse_server(self.server)
        key = (os.environ.get("GLOVEBOX_API_KEY", "") if key is None else key).strip()
        tenant = (os.environ.get("GLOVEBOX_TENANT", "") if tenant is None else tenant).strip()
        if not all("!" <= c <= "~" for c in key + tenant):
            raise ValueError("GLOVEBOX_API_KEY or GLOVEBOX_TENANT holds a space or a character that is not ASCII")
        headers = (("authorization", key and f"Bearer {key}"), ("glovebox-tenant", tenant))
        self._headers = tuple((name, value) for name, value in headers if value)
        self._options = [*_OPTIONS, ("grpc.use_local_subchannel_pool", int(not shared))]
        self._opened: dict[object, Any] = {}
        self._closed = False

    def _open(self, api: Any) -> Any:
        """`api` is the module grpc or grpc.aio."""
        if self._closed:
            raise GloveboxError(grpc.StatusCode.CANCELLED, "the client is closed")
        if api in self._opened:
            return self._opened[api]
        if self._tls:
            # gRPC has roots of its own, and the host's are wanted: SSL_CERT_FILE too.
            roots = ssl.get_default_verify_paths().cafile
            credentials = grpc.ssl_channel_credentials(Path(roots).read_bytes() if roots else None)
            channel = api.secure_channel(self._target, credentials, self._options)
        else:
            channel = api.insecure_channel(self._target, [*self._options, ("grpc.default_authority", "localhost")])
        self._opened[api] = channel
        return channel

    async def close(self) -> None:
        self._closed = True
        if channel := self._opened.pop(grpc, None):
            channel.close()
        if channel := self._opened.pop(grpc.aio, None):
            await channel.close()

    async def connect(self, timeout: float) -> None:
        """Raises UNAVAILABLE if there is no daemon to send a request to."""
        channel = self._open(grpc.aio)
        if channel.get_state() != grpc.ChannelConnectivity.READY:
            try:
                await channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=timeout)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAVAILABLE:
                    raise from_rpc(error, self.server) from None

    async def send(
        self, method: MethodDescriptor, request: Request, timeout: float | None
    ) -> AsyncGenerator[bytes, None]:
        path = f"/{method.containing_service.full_name}/{method.name}"
        if not method.client_streaming:
            replies = self._send_one(path, method, request, timeout)
        elif callable(request):
            replies = self._send_many(path, method, request(), timeout)
        else:
            raise TypeError(f"{method.name} takes a stream: give a function that returns its messages")
        try:
            async with aclosing(replies):
                async for data in replies:
                    yield data
        except grpc.RpcError as error:
            raise from_rpc(error, self.server) from None

    async def _send_one(
        self, path: str, method: MethodDescriptor, request: object, timeout: float | None
    ) -> AsyncGenerator[bytes, None]:
        channel = self._open(grpc.aio)
        begin = channel.unary_stream(path) if method.server_streaming else channel.unary_unary(path)
        call = begin(encode(method, request), metadata=self._headers, timeout=timeout)
        try:
            if method.server_streaming:
                async for data in call:
                    yield data
            else:
                yield await call
        finally:
            call.cancel()

    async def _send_many(
        self, path: str, method: MethodDescriptor, requests: Messages, timeout: float | None
    ) -> AsyncGenerator[bytes, None]:
        """This uses gRPC's threads. When a call ends during a write, grpc.aio replaces its status with INTERNAL."""
        loop, failures = asyncio.get_running_loop(), list[Exception]()
        begun: Future[Any] = Future()
        source = _Blocking(aiter(requests), loop) if isinstance(requests, AsyncIterable) else requests

        def encoded() -> Iterator[bytes]:
            try:
                for request in source:
                    yield encode(method, request)
            except Exception as error:
                # gRPC would log the error and hide it. Cancelling tells the daemon that the stream is not whole.
                failures.append(error)
                begun.result().cancel()

        call = self._open(grpc).stream_stream(path)(encoded(), metadata=self._headers, timeout=timeout)
        begun.set_result(call)
        reader = ThreadPoolExecutor(1)
        try:
            while (data := await loop.run_in_executor(reader, next, call, None)) is not None:
                yield data
        except grpc.RpcError:
            if failures:
                raise failures[0] from None
            raise
        finally:
            call.cancel()
            reader.shutdown(wait=False)
            if isinstance(source, _Blocking):
                source.cancel()


class _Blocking:
    """An async iterator, for a thread other than its loop's."""

    def __init__(self, messages: AsyncIterator[Message], loop: asyncio.AbstractEventLoop) -> None:
        self._messages, self._loop = messages, loop
        self._cancelled: asyncio.Future[Message | None] = loop.create_future()

    def __iter__(self) -> Iterator[Message]:
        while (message := asyncio.run_coroutine_threadsafe(self._next(), self._loop).result()) is not None:
            yield message

    async def _next(self) -> Message | None:
        following = asyncio.ensure_future(anext(self._messages, None))
        await asyncio.wait([following, self._cancelled], return_when=asyncio.FIRST_COMPLETED)
        following.cancel()
        return await following

    def cancel(self) -> None:
        self._cancelled.cancel()
