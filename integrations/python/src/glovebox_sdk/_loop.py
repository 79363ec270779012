"""An event loop in a thread of its own, which lets any other thread wait for a coroutine."""

import asyncio
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Generator
from typing import TypeVar

from ._connection import CLEANUP_SECONDS

T = TypeVar("T")

_starting = threading.Lock()
_running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None


def _loop_and_thread() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    global _running
    with _starting:
        if _running is None:
            loop = asyncio.new_event_loop()
            _running = loop, threading.Thread(target=loop.run_forever, name="glovebox", daemon=True)
            _running[1].start()
    if not _running[1].is_alive():
        raise RuntimeError("gRPC does not survive a fork: make the first call after it, or start processes by spawn")
    return _running


def wait(work: Awaitable[T]) -> T:
    """An exception in the waiting thread, such as KeyboardInterrupt, cancels the work and waits for its clean-up."""
    ended = threading.Event()

    async def run() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(run(), _loop_and_thread()[0])
    try:
        return future.result()
    except BaseException:
        if future.cancel():
            ended.wait(CLEANUP_SECONDS + 1)
        raise


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            try:
                item = wait(anext(items))
            except StopAsyncIteration:
                return
            yield item
    finally:
        # The collector may get here on the loop's own thread, or once that has stopped. Waiting would then hang.
        if not sys.is_finalizing() and threading.current_thread() is not _loop_and_thread()[1]:
            wait(items.aclose())
