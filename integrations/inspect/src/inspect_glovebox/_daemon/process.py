"""One command in a session."""

import asyncio
import contextlib
import secrets
import signal
from collections.abc import Callable

import anyio

from .._api import process_pb2 as api
from .client import CHUNK, ApiError, Client, persist

Sink = Callable[[bytes], None]


class OutputLostError(Exception):
    """The guest dropped output before it was read."""


class Command:
    """The daemon starts an id once and serves its output by offset, so any call here can be repeated."""

    def __init__(
        self, client: Client, session_id: str, spec: api.ProcessSpec, stdin: bytes = b"", stop: int = signal.SIGKILL
    ) -> None:
        """`stop` is the signal for a command that is given up."""
        self._client, self._session, self._id = client, session_id, f"inspect-{secrets.token_hex(12)}"
        self._spec, self._stdin, self._stop = spec, stdin, stop
        spec.stdin = bool(stdin)
        self._offset = 0
        self._feeding: asyncio.Task[None] | None = None
        self._exit: api.ProcessExit | None = None

    async def run(self, stdout: Sink, stderr: Sink, seconds: float | None = None) -> api.ProcessExit | None:
        """Returns None if the guest has told of no exit after `seconds`."""
        try:
            with anyio.move_on_after(seconds):
                await persist(lambda: self._attach(stdout, stderr))
        except ApiError:
            raise
        except BaseException:
            await self._kill()
            raise
        finally:
            if self._feeding:
                self._feeding.cancel()
        if self._exit is None:
            await self._kill()
        return self._exit

    async def _attach(self, stdout: Sink, stderr: Sink) -> None:
        def take(event: api.AttachProcessResponse) -> None:
            if event.HasField("exit"):
                self._exit = event.exit
            elif event.HasField("output"):
                if event.output.offset > self._offset:
                    raise OutputLostError("part of the command's output was lost while Glovebox was unreachable")
                self._offset += len(event.output.data)
                (stderr if event.output.stream == api.OUTPUT_STREAM_STDERR else stdout)(event.output.data)
            elif self._stdin and not self._feeding:
                self._feeding = asyncio.create_task(self._feed())

        request = api.AttachProcessRequest(
            session_id=self._session, process_id=self._id, offset=self._offset, spec=self._spec
        )
        await self._client.download("ProcessService/AttachProcess", request, api.AttachProcessResponse, take, None)

    async def _feed(self) -> None:
        try:
            for offset in range(0, len(self._stdin), CHUNK):
                request = api.WriteStdinRequest(
                    session_id=self._session,
                    process_id=self._id,
                    offset=offset,
                    data=self._stdin[offset : offset + CHUNK],
                    close=offset + CHUNK >= len(self._stdin),
                )
                await self._client.call("ProcessService/WriteStdin", request, api.WriteStdinResponse)
        except ApiError as error:
            # A command may stop reading. After any other failure it would wait for ever.
            if error.errno != "EPIPE":
                await self._kill()

    async def _kill(self) -> None:
        request = api.SignalProcessRequest(session_id=self._session, process_id=self._id, signal=self._stop, tree=True)
        with anyio.move_on_after(10, shield=True), contextlib.suppress(ApiError):
            await self._client.call_once("ProcessService/SignalProcess", request, api.SignalProcessResponse)


async def start(client: Client, session_id: str, process_id: str, spec: api.ProcessSpec) -> None:
    request = api.StartProcessRequest(session_id=session_id, process_id=process_id, spec=spec)
    await client.call("ProcessService/StartProcess", request, api.StartProcessResponse)


async def service_runs(client: Client, session_id: str) -> bool:
    """Reports whether the process of StartService is still running."""
    request = api.ListProcessesRequest(session_id=session_id)
    reply = await client.call("ProcessService/ListProcesses", request, api.ListProcessesResponse)
    return any(process.spec.tag == "service" and not process.HasField("exit") for process in reply.processes)
