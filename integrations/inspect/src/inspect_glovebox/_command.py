"""One command in a session, with a limit on the guest's silence."""

import signal
from collections.abc import Callable
from contextlib import aclosing

import anyio

from ._sdk import AsyncSession, v1

Sink = Callable[[bytes], None]


async def run(
    session: AsyncSession,
    spec: v1.ProcessSpec,
    stdin: bytes,
    stdout: Sink,
    stderr: Sink,
    seconds: float | None,
    stop: int = signal.SIGKILL,
) -> v1.ProcessExit | None:
    """Returns None if the guest has told of no exit after `seconds`. A command that is given up gets `stop`."""
    with anyio.move_on_after(seconds):
        async with aclosing(session.stream(spec, stdin=stdin, stop_signal=stop)) as events:
            async for event in events:
                if event.HasField("exit"):
                    return event.exit
                if event.HasField("output"):
                    (stderr if event.output.stream == v1.OUTPUT_STREAM_STDERR else stdout)(event.output.data)
    return None
