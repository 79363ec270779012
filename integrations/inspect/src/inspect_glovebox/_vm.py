"""A sandbox that is the VM itself."""

import logging
from collections.abc import Sequence

from inspect_ai.util import ExecResult, SandboxEnvironmentLimits

from ._api.process_pb2 import ProcessSpec
from ._api.session_pb2 import Service
from ._daemon import files, process
from ._daemon.client import ApiError
from ._daemon.session import Session
from ._output import GRACE_SECONDS, Output, refused

logger = logging.getLogger(__name__)


class VM:
    def __init__(self, session: Session, working_dir: str) -> None:
        self.session, self.working_dir = session, working_dir

    async def make_working_dir(self) -> None:
        """This also waits for the VM, so that its start counts against no command's timeout."""
        path = self.working_dir or "."
        try:
            await files.make_directory(self.session.client, self.session.id, path, None)
        except ApiError as error:
            if error.errno != "EACCES":
                raise
            await files.make_directory(self.session.client, self.session.id, path, "root")  # as Docker makes it

    async def start(self, command: Sequence[str], cwd: str) -> None:
        spec = ProcessSpec(argv=command, cwd=cwd, detached=True)
        await process.start(self.session.client, self.session.id, "inspect-command", spec)

    async def start_and_wait(self, command: Sequence[str], cwd: str, check: Sequence[str], seconds: float) -> None:
        """As with Inspect's Docker sandbox, a command that runs but never passes its check fails no sample."""
        try:
            await self.session.start_service(Service(command=command, ready_command=check, cwd=cwd), seconds)
        except ApiError as error:
            if error.reason != "SERVICE_FAILED" or not await process.service_runs(self.session.client, self.session.id):
                raise
            logger.warning("the service is not healthy: %s", error)

    async def exec(self, spec: ProcessSpec, stdin: bytes, timeout: float | None) -> ExecResult[str]:
        if timeout is not None:
            spec.timeout.FromMilliseconds(max(1, int(timeout * 1000)))
        command, output = process.Command(self.session.client, self.session.id, spec, stdin), Output()
        limit = None if timeout is None else timeout + GRACE_SECONDS
        try:
            ended = await command.run(output.stdout.add, output.stderr.add, limit)
        except ApiError as error:
            return refused(error, spec.argv[0])
        if ended is None:
            raise output.no_response()
        if ended.timed_out:
            raise output.timed_out(timeout)
        return output.result(ended.code)

    async def read(self, path: str, user: str | None) -> bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        return await files.read(self.session.client, self.session.id, path, user, limit)

    async def write(self, path: str, user: str | None, data: bytes) -> None:
        await files.write(self.session.client, self.session.id, path, user, data)

    def shell(self, user: str | None) -> list[str]:
        words = ["glovebox", "session", "shell", "--server", self.session.client.server]
        return [*words, *(["--user", user] if user else []), self.session.id]
