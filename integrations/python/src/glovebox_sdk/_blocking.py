"""The async classes with methods that block. Each method takes its signature and its text from the async one."""

import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ._channel import Request
from ._client import AsyncClient
from ._connection import CALL_SECONDS, Reply
from ._loop import iterate, wait
from ._session import AsyncSession

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def _adapted(method: Callable[Concatenate[Any, P], T], adapt: Callable[[T], U]) -> Callable[Concatenate[Any, P], U]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def adapted(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> U:
        return adapt(method(self._async, *args, **kwargs))

    return adapted


def _waits(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    return _adapted(method, wait)


def _iterates(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    return _adapted(method, iterate)


def _one_session(work: Awaitable[AsyncSession]) -> "Session":
    return Session(wait(work))


def _sessions(work: Awaitable[list[AsyncSession]]) -> list["Session"]:
    return [Session(session) for session in wait(work)]


class Session:
    """A session, from a client. Leaving `with` kills it. Times are in seconds."""

    def __init__(self, session: AsyncSession) -> None:
        self._async = session
        self.id: str = session.id
        self.left_out: Mapping[str, str] = session.left_out
        """What `create_session` did not copy of the directory: each path, and why."""

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    info = _waits(AsyncSession.info)
    stats = _waits(AsyncSession.stats)
    extend = _waits(AsyncSession.extend)
    pause = _waits(AsyncSession.pause)
    resume = _waits(AsyncSession.resume)
    kill = _waits(AsyncSession.kill)

    run = _waits(AsyncSession.run)
    stream = _iterates(AsyncSession.stream)
    start = _waits(AsyncSession.start)
    attach = _iterates(AsyncSession.attach)
    signal = _waits(AsyncSession.signal)

    read_file = _waits(AsyncSession.read_file)
    write_file = _waits(AsyncSession.write_file)
    list_files = _waits(AsyncSession.list_files)
    make_directory = _waits(AsyncSession.make_directory)
    remove_file = _waits(AsyncSession.remove_file)
    diff = _waits(AsyncSession.diff)

    start_task = _waits(AsyncSession.start_task)
    use_tools = _adapted(AsyncSession.use_tools, lambda _: None)
    send_message = _waits(AsyncSession.send_message)
    interrupt = _waits(AsyncSession.interrupt)
    follow = _iterates(AsyncSession.follow)
    events = _iterates(AsyncSession.events)
    answer = _waits(AsyncSession.answer)

    snapshot = _waits(AsyncSession.snapshot)
    list_snapshots = _waits(AsyncSession.list_snapshots)
    rewind = _waits(AsyncSession.rewind)
    fork = _adapted(AsyncSession.fork, _sessions)

    create_link = _waits(AsyncSession.create_link)
    list_links = _waits(AsyncSession.list_links)
    delete_link = _waits(AsyncSession.delete_link)


class Client:
    """As AsyncClient, for any number of threads. It also works in a thread whose own event loop is running."""

    def __init__(
        self,
        server: str | None = None,
        *,
        api_key: str | None = None,
        tenant: str | None = None,
        reconnect_timeout: float = 120,
        wait_for_daemon: bool = False,
    ) -> None:
        self._async = AsyncClient(
            server, api_key=api_key, tenant=tenant, reconnect_timeout=reconnect_timeout, wait_for_daemon=wait_for_daemon
        )

    @property
    def server(self) -> str:
        return self._async.server

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _waits(AsyncClient.close)
    session = _adapted(AsyncClient.session, Session)
    list_sessions = _waits(AsyncClient.list_sessions)
    list_snapshots = _waits(AsyncClient.list_snapshots)
    delete_snapshot = _waits(AsyncClient.delete_snapshot)
    create_session = _adapted(AsyncClient.create_session, _one_session)

    def call(
        self, request: Request, reply: type[Reply], *, retry: bool = False, timeout: float | None = CALL_SECONDS
    ) -> Reply:
        """See AsyncClient.call."""
        return wait(self._async.call(request, reply, retry=retry, timeout=timeout))

    def stream(
        self, request: Request, reply: type[Reply], *, retry: bool = False, timeout: float | None = None
    ) -> Generator[Reply, None, None]:
        """See AsyncClient.stream."""
        return iterate(self._async.stream(request, reply, retry=retry, timeout=timeout))
