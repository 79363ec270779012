"""A command in a session. The daemon starts an id once and serves its output by offset, so any call can be repeated."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass

import anyio
import grpc

from . import v1
from ._connection import CHUNK, CLEANUP_SECONDS, Connection
from ._errors import GloveboxError, cut_short, too_large
from ._values import duration, new_id

Command = str | Sequence[str] | v1.ProcessSpec
"""A script for `sh -c`, or words that no shell reads, or a whole spec."""

SIGKILL = 9
"""Linux's number, whatever this host is."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a command ended, and what it printed. In `stdout` and `stderr`, bytes that are not UTF-8 are U+FFFD."""

    exit: v1.ProcessExit
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


def spec_of(
    command: Command, env: Mapping[str, str] | None, cwd: str | None, user: str | None, timeout: float | None
) -> v1.ProcessSpec:
    spec = v1.ProcessSpec()
    if isinstance(command, v1.ProcessSpec):
        spec.CopyFrom(command)
    else:
        spec.argv.extend(["sh", "-c", command] if isinstance(command, str) else command)
    if timeout is not None:
        spec.ClearField("timeout")
    spec.MergeFrom(v1.ProcessSpec(env=env, cwd=cwd, user=user, timeout=duration(timeout)))
    return spec


async def attach(
    connection: Connection, request: v1.AttachProcessRequest
) -> AsyncGenerator[v1.AttachProcessResponse, None]:
    """Yields the process once, each byte of its output once, and then its exit."""
    described = False
    async with aclosing(connection.stream(request, v1.AttachProcessResponse, retry=True, resumes=True)) as events:
        async for event in events:
            # With the spec, a later try would run it again in a new VM.
            request.ClearField("spec")
            if event.HasField("output"):
                end = event.output.offset + len(event.output.data)
                if end <= request.offset:
                    continue
                if (repeated := request.offset - event.output.offset) > 0:
                    event.output.offset, event.output.data = request.offset, event.output.data[repeated:]
                request.offset = end
            elif event.HasField("process"):
                if described:
                    continue
                described = True
            last = event.HasField("exit")
            yield event
            if last:
                return
    raise cut_short("the process's exit")


async def stream(
    connection: Connection, session_id: str, spec: v1.ProcessSpec, stdin: bytes, stop_signal: int
) -> AsyncGenerator[v1.AttachProcessResponse, None]:
    """Runs a command, and stops it if its reader goes away."""
    process_id, offset = new_id(), 0
    spec.stdin = bool(stdin)

    async def stop() -> None:
        request = v1.SignalProcessRequest(session_id=session_id, process_id=process_id, signal=stop_signal, tree=True)
        with anyio.move_on_after(CLEANUP_SECONDS, shield=True), suppress(GloveboxError):
            await connection.call(request, v1.SignalProcessResponse, retry=False)

    async def feed() -> None:
        try:
            for at in range(0, len(stdin), CHUNK):
                request = v1.WriteStdinRequest(session_id=session_id, process_id=process_id, offset=at)
                request.data, request.close = stdin[at : at + CHUNK], at + CHUNK >= len(stdin)
                await connection.call(request, v1.WriteStdinResponse, timeout=None)
        except GloveboxError as error:
            # A command may stop reading. After any other failure it would wait for ever.
            if error.errno != "EPIPE":
                await stop()

    feeding, must_stop = None, True
    request = v1.AttachProcessRequest(session_id=session_id, process_id=process_id, spec=spec)
    try:
        async with aclosing(attach(connection, request)) as events:
            async for event in events:
                if stdin and not feeding:
                    feeding = asyncio.create_task(feed())
                if event.output.offset > offset:
                    break
                offset += len(event.output.data)
                must_stop = not event.HasField("exit")
                yield event
            else:
                return
    except GloveboxError:
        must_stop = False
        raise
    finally:
        if feeding:
            feeding.cancel()
        if must_stop:
            await stop()
    message = "part of the command's output was lost while Glovebox was unreachable"
    raise GloveboxError(grpc.StatusCode.DATA_LOSS, message, "OUTPUT_LOST")


async def collect(events: AsyncGenerator[v1.AttachProcessResponse, None], max_bytes: int) -> Result:
    stdout, stderr, ended = bytearray(), bytearray(), v1.ProcessExit()
    async with aclosing(events):
        async for event in events:
            (stderr if event.output.stream == v1.OUTPUT_STREAM_STDERR else stdout).extend(event.output.data)
            if len(stdout) + len(stderr) > max_bytes:
                raise too_large("the command's output", max_bytes)
            ended = event.exit
    return Result(exit=ended, stdout_bytes=bytes(stdout), stderr_bytes=bytes(stderr))
