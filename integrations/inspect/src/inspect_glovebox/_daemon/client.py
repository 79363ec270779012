"""A connection to a Glovebox daemon's gRPC API."""

import ipaddress
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import quote, urlsplit

import anyio
import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from .._api import error_pb2

Reply = TypeVar("Reply", bound=Message)
T = TypeVar("T")

CHUNK = 256 << 10
"""Bytes of a file or of standard input in one message."""

RESTART_SECONDS = 60
"""How long a daemon may be away before a call fails."""

CALL_SECONDS = 600
"""The limit on most calls. A first call waits for its VM."""

# These last as long as the guest takes to read its input, to start, or to unpack an image.
_UNLIMITED = ("ProcessService/WriteStdin", "SessionService/StartService", "ImageService/LoadImage")

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000), ("grpc.keepalive_time_ms", 60_000)]


class ApiError(Exception):
    """A failed call, with the API's stable `reason`. `errno` is a name such as "EISDIR" when the guest refused it."""

    def __init__(self, code: grpc.StatusCode, message: str, reason: str = "", errno: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.errno = errno


def _reason_and_errno(error: grpc.aio.AioRpcError) -> tuple[str, str]:
    ours, guests = error_pb2.ErrorDetail(), error_details_pb2.ErrorInfo()
    status = error.trailing_metadata().get("grpc-status-details-bin")
    if isinstance(status, bytes):
        for detail in status_pb2.Status.FromString(status).details:
            if not detail.Unpack(ours):
                detail.Unpack(guests)
    return ours.reason, str(guests.reason)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_server(server: str) -> tuple[str, bool]:
    """Returns the gRPC target of a `--server` value, and whether it takes TLS."""
    scheme, found, rest = server.partition("://")
    if not found:
        scheme, rest = "", server
    if scheme == "unix" or (not scheme and ("/" in rest or rest.endswith(".sock"))):
        return "unix:" + quote(os.path.abspath(rest.removeprefix("unix:"))), False
    try:
        url = urlsplit("//" + rest.removesuffix("/"))
        host, port = url.hostname, url.port or (443 if scheme == "https" else None)
    except ValueError:
        host = port = None
    if not host or not port or url.path or scheme not in ("", "http", "https"):
        raise ValueError(
            f"GLOVEBOX_SERVER {server!r} is not known: give a socket's path, HOST:PORT or https://HOST:PORT"
        )
    if scheme == "http" and not _is_loopback(host):
        raise ValueError(f"GLOVEBOX_SERVER {server!r} would send the API key in the clear: use https://")
    return f"dns:///{url.netloc}" + ("" if url.port else f":{port}"), scheme == "https" or not _is_loopback(host)


class Client:
    """Finds the daemon as the `glovebox` command does. It belongs to one event loop."""

    def __init__(self) -> None:
        state_dir = os.environ.get("GLOVEBOX_STATE_DIR") or "/var/lib/glovebox/state"
        self.server = os.environ.get("GLOVEBOX_SERVER") or f"{state_dir}/glovebox.sock"
        key, tenant = (os.environ.get(name, "").strip() for name in ("GLOVEBOX_API_KEY", "GLOVEBOX_TENANT"))
        if not all("!" <= c <= "~" for c in key + tenant):
            raise ValueError("GLOVEBOX_API_KEY or GLOVEBOX_TENANT holds a space or a character that is not ASCII")
        headers = (("authorization", key and f"Bearer {key}"), ("glovebox-tenant", tenant))
        self._headers = tuple((name, value) for name, value in headers if value)
        target, tls = parse_server(self.server)
        if tls:
            # gRPC has roots of its own, and the host's are wanted: SSL_CERT_FILE too.
            roots = ssl.get_default_verify_paths().cafile
            credentials = grpc.ssl_channel_credentials(Path(roots).read_bytes() if roots else None)
            self._channel = grpc.aio.secure_channel(target, credentials, _OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(target, [*_OPTIONS, ("grpc.default_authority", "localhost")])

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close(None)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            text = error.details() or error.code().name
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                text = (
                    f"cannot reach Glovebox at {self.server}: start `glovebox serve`, or set GLOVEBOX_SERVER ({text})"
                )
            raise ApiError(error.code(), text, *_reason_and_errno(error)) from None

    async def call_once(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        """Calls a method such as "SessionService/GetSession"."""
        send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(f"/glovebox.v1.{method}")
        with self._errors():
            limit = None if method in _UNLIMITED else CALL_SECONDS
            return reply.FromString(await send(request.SerializeToString(), metadata=self._headers, timeout=limit))

    async def call(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        """Makes a call that is safe to repeat, through a restart of the daemon."""
        return await persist(lambda: self.call_once(method, request, reply))

    async def download(
        self, method: str, request: Message, reply: type[Reply], take: Callable[[Reply], None], limit: float | None
    ) -> None:
        send: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(f"/glovebox.v1.{method}")
        call = send(request.SerializeToString(), metadata=self._headers, timeout=limit)
        try:
            with self._errors():
                async for data in call:
                    take(reply.FromString(data))
        finally:
            call.cancel()

    async def upload(self, method: str, requests: Iterable[Message]) -> None:
        send: grpc.aio.StreamUnaryMultiCallable[bytes, bytes] = self._channel.stream_unary(f"/glovebox.v1.{method}")
        with self._errors():
            await send(_encoded(requests), metadata=self._headers, timeout=CALL_SECONDS)

    async def exchange(
        self, method: str, requests: Iterable[Message], reply: type[Reply], take: Callable[[Reply], None]
    ) -> None:
        """Streams both ways, for as long as the daemon allows."""
        send: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = self._channel.stream_stream(f"/glovebox.v1.{method}")
        call = send(_encoded(requests), metadata=self._headers)
        try:
            with self._errors():
                async for data in call:
                    take(reply.FromString(data))
        finally:
            call.cancel()


async def _encoded(requests: Iterable[Message]) -> AsyncIterator[bytes]:
    for request in requests:
        yield request.SerializeToString()


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    """All of a file from its start, so that a call can be repeated."""
    file.seek(0)
    while data := file.read(CHUNK):
        yield data


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats `attempt` while the daemon is away. One that ran for a while earns a new wait."""
    give_up = None
    while True:
        began = anyio.current_time()
        try:
            return await attempt()
        except ApiError as error:
            now = anyio.current_time()
            if give_up is None or now - began > RESTART_SECONDS:
                give_up = now + RESTART_SECONDS
            if error.code != grpc.StatusCode.UNAVAILABLE or now > give_up:
                raise
        await anyio.sleep(0.25)
