"""A sandbox that is the VM itself."""

import logging
from collections.abc import Sequence

from inspect_ai.util import ExecResult, SandboxEnvironmentLimits

from . import _command
from ._output import GRACE_SECONDS, Output, refused
from ._sdk import GloveboxError
from ._sdk.v1 import ListProcessesRequest, ListProcessesResponse, ProcessSpec, Service
from ._session import Session

logger = logging.getLogger(__name__)


class VM:
    def __init__(self, session: Session, working_dir: str) -> None:
        self.session, self.working_dir = session, working_dir

    async def make_working_dir(self) -> None:
        """This also waits for the VM, so that its start counts against no command's timeout."""
        path = self.working_dir or "."
        try:
            await self.session.remote.make_directory(path)
        except GloveboxError as error:
            if error.errno != "EACCES":
                raise
            await self.session.remote.make_directory(path, user="root")  # as Docker makes it

    async def start(self, command: Sequence[str], cwd: str) -> None:
        await self.session.remote.start(command, cwd=cwd, process_id="inspect-command")

    async def _service_runs(self) -> bool:
        request = ListProcessesRequest(session_id=self.session.id)
        reply = await self.session.client.call(request, ListProcessesResponse, retry=True)
        return any(process.spec.tag == "service" and not process.HasField("exit") for process in reply.processes)

    async def start_and_wait(self, command: Sequence[str], cwd: str, check: Sequence[str], seconds: float) -> None:
        """As with Inspect's Docker sandbox, a command that runs but never passes its check fails no sample."""
        try:
            await self.session.start_service(Service(command=command, ready_command=check, cwd=cwd), seconds)
        except GloveboxError as error:
            if error.reason != "SERVICE_FAILED" or not await self._service_runs():
                raise
            logger.warning("the service is not healthy: %s", error)

    async def exec(self, spec: ProcessSpec, stdin: bytes, timeout: float | None) -> ExecResult[str]:
        if timeout is not None:
            spec.timeout.FromMilliseconds(max(1, int(timeout * 1000)))
        output = Output()
        limit = None if timeout is None else timeout + GRACE_SECONDS
        try:
            ended = await _command.run(self.session.remote, spec, stdin, output.stdout.add, output.stderr.add, limit)
        except GloveboxError as error:
            return refused(error, spec.argv[0])
        if ended is None:
            raise output.no_response()
        if ended.timed_out:
            raise output.timed_out(timeout)
        return output.result(ended.code)

    async def read(self, path: str, user: str | None) -> bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        return await self.session.remote.read_file(path, user=user, max_bytes=limit)

    async def write(self, path: str, user: str | None, data: bytes) -> None:
        await self.session.remote.write_file(path, data, user=user)

    def shell(self, user: str | None) -> list[str]:
        words = ["glovebox", "session", "shell", "--server", self.session.client.server]
        return [*words, *(["--user", user] if user else []), self.session.id]
