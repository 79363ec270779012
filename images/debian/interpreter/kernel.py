"""One context's Jupyter kernel, and its messages as E2B's SDKs read them."""

import asyncio
import os
import queue
import re
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.manager import AsyncKernelManager

Line = dict[str, Any]
Send = Callable[[Line], Awaitable[None]]

START_SECONDS = 600
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
QUOTED = re.compile(r"""(['"])(.*)\1""")
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/vnd.glovebox.table+json": "data",
}


class KernelDied(Exception):
    pass


def translate(kind: str, content: Line) -> Line | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        traceback = COLOURS.sub("", "\n".join(content["traceback"]))
        return {"type": "error", "name": content["ename"], "value": content["evalue"], "traceback": traceback}
    if kind in ("execute_result", "display_data"):
        known = {FORMATS[mime]: value for mime, value in content["data"].items() if mime in FORMATS}
        # E2B gives a string without its quotes.
        if quoted := QUOTED.fullmatch(known.get("text", "")):
            known["text"] = quoted[2]
        extra = {mime: value for mime, value in content["data"].items() if mime not in FORMATS}
        return {"type": "result", "is_main_result": kind == "execute_result", **known} | (
            {"extra": extra} if extra else {}
        )
    return None


async def discard(_: Line) -> None:
    pass


class Process:
    """A kernel's process, which runs one piece of code at a time."""

    def __init__(self) -> None:
        # Unix sockets keep the kernel off the ports, which a link may open.
        self.directory = tempfile.TemporaryDirectory(prefix="kernel-")
        self.manager = AsyncKernelManager(
            transport="ipc", connection_file=os.path.join(self.directory.name, "kernel.json")
        )
        self.client: AsyncKernelClient
        self.stopped = False

    async def start(self, cwd: str, preload: bool) -> None:
        await self.manager.start_kernel(cwd=cwd, extra_arguments=["--HistoryManager.enabled=False"])
        self.client = self.manager.client()
        self.client.start_channels(stdin=False, hb=False)
        await self.client.wait_for_ready(START_SECONDS)
        here = os.path.dirname(__file__)
        await self.run(f"__import__('sys').path.append({here!r}); __import__('glovebox_kernel').install({preload})")

    async def stop(self) -> None:
        self.stopped = True
        await self.manager.shutdown_kernel(now=True)
        self.client.stop_channels()
        self.directory.cleanup()

    async def is_alive(self) -> bool:
        return not self.stopped and await self.manager.is_alive()

    async def run(self, code: str, send: Send | None = None) -> None:
        """Without send, the code leaves no trace in the history. Failing or cancelled, this interrupts it."""
        request = self.client.execute(code, silent=send is None, allow_stdin=False, stop_on_error=False)
        try:
            await self.follow(request, send or discard)
        except BaseException:
            if await self.is_alive():
                await self.manager.interrupt_kernel()
            raise

    async def follow(self, request: str, send: Send) -> None:
        while True:
            try:
                if self.stopped:
                    raise KernelDied
                message = await self.client.get_iopub_msg(timeout=1)
            except queue.Empty:
                if not await self.is_alive():
                    raise KernelDied from None
                continue
            # The rest is of code that was interrupted, or of a thread that it left.
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                # The replies add nothing, and would pile up.
                while await self.client.shell_channel.msg_ready():
                    await self.client.get_shell_msg()
                return
            if line := translate(message["msg_type"], message["content"]):
                await send(line)


class Kernel:
    """A context, through the restarts of its process."""

    def __init__(self, cwd: str, preload: bool = False) -> None:
        self.cwd, self.preload = cwd, preload
        self.process: Process | None = None
        # A restart takes only the second, so that it can end code that ignores interrupts.
        self.executing, self.replacing = asyncio.Lock(), asyncio.Lock()

    async def stop(self) -> None:
        async with self.replacing:
            if self.process and not self.process.stopped:
                await self.process.stop()

    async def restart(self) -> None:
        await self.stop()
        async with self.replacing:
            if self.process is None or self.process.stopped:
                process = Process()
                await process.start(self.cwd, self.preload)
                self.process, self.preload = process, False

    async def execute(self, code: str, variables: dict[str, str], send: Send) -> None:
        async with self.executing:
            async with self.replacing:
                process = self.process
            assert process
            try:
                await process.run(f"__import__('glovebox_kernel').prepare({variables!r})")
                await process.run(code, send)
            except KernelDied:
                why = "the kernel ended, perhaps for lack of memory, or was restarted: its variables are lost"
                await send({"type": "error", "name": "KernelDied", "value": why, "traceback": ""})
                if not process.stopped:
                    await asyncio.shield(self.restart())
