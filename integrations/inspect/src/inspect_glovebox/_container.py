"""A sandbox that is a container in the VM, reached through _guest/container.py."""

import errno
import json
import signal
from collections.abc import Mapping
from typing import Any

from inspect_ai.util import ExecResult, SandboxEnvironmentLimits, SandboxUnavailableError, SandboxUserUnsupportedError

from . import _command
from ._command import Sink
from ._compose.project import GUEST_DIR
from ._errors import file_too_large, os_error
from ._guest.container import ENV_PREFIX
from ._output import GRACE_SECONDS, Output, Tail, not_started, refused
from ._sdk import GloveboxError
from ._sdk.v1 import ProcessSpec
from ._session import Session

HELPER = "container.py"
"""Its name in GUEST_DIR."""

_FILE_SECONDS = 600
_FRAME_HEADER = 8
_STDERR_FRAME = 2


async def call_helper(
    session: Session,
    arguments: list[str],
    seconds: float | None,
    stdout: Sink = lambda _: None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> dict[str, Any] | None:
    """Returns the outcome, or None if there is none in time."""
    argv = ["python3", "-I", "-S", f"{GUEST_DIR}/{HELPER}", *arguments]
    spec, stderr = ProcessSpec(argv=argv, env=env, user="0", cwd="/"), Tail(1 << 20)
    stop = signal.SIGTERM if arguments[0] == "exec" else signal.SIGKILL
    ended = await _command.run(session.remote, spec, stdin, stdout, stderr.add, seconds, stop)
    if ended is None:
        return None
    try:
        return dict(json.loads(stderr.text()))
    except (ValueError, TypeError, RecursionError):
        said = stderr.text()[-1000:]
        raise SandboxUnavailableError(f"cannot reach the container: status {ended.code} {said}") from None


class Frames:
    """Parts the two streams that Docker sends as one."""

    def __init__(self, output: Output) -> None:
        self._output, self._header, self._left = output, b"", 0
        self._stream = output.stdout
        self.start = b""
        """The first bytes, whatever Inspect's limit is. Docker says there why a command did not start."""

    def add(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            piece = data[at : at + (self._left or _FRAME_HEADER - len(self._header))]
            at += len(piece)
            if self._left:
                self._left -= len(piece)
                self._stream.add(piece)
                self.start += piece[: 16384 - len(self.start)]
            elif len(header := self._header + piece) < _FRAME_HEADER:
                self._header = header
            else:
                self._stream = self._output.stderr if header[0] == _STDERR_FRAME else self._output.stdout
                self._header, self._left = b"", int.from_bytes(header[4:])


class Container:
    def __init__(self, session: Session, service: str, container_id: str, working_dir: str) -> None:
        self.session, self.working_dir = session, working_dir
        self._service, self._id = service, container_id

    def _check(self, outcome: dict[str, Any] | None, output: Output, path: str) -> dict[str, Any]:
        match outcome:
            case None:
                raise output.no_response()
            case {"unavailable": cause}:
                raise SandboxUnavailableError(f"the service {self._service} is not available: {cause}")
            case {"unknown_user": cause}:
                raise SandboxUserUnsupportedError(cause)
            case {"errno": name, "message": message}:
                raise os_error(name, message, path)
        return outcome

    async def exec(self, spec: ProcessSpec, stdin: bytes, timeout: float | None) -> ExecResult[str]:
        seconds = "" if timeout is None else str(max(timeout, 0))
        arguments = ["exec", self._id, spec.user, spec.cwd, seconds, *spec.argv]
        env = {ENV_PREFIX + name: value for name, value in spec.env.items()}
        output = Output()
        frames = Frames(output)
        limit = None if timeout is None else timeout + GRACE_SECONDS
        try:
            outcome = await call_helper(self.session, arguments, limit, frames.add, stdin, env)
        except GloveboxError as error:
            return refused(error, spec.argv[0])
        outcome = self._check(outcome, output, spec.argv[0])
        if outcome.get("timed_out"):
            raise output.timed_out(timeout)
        if outcome["started"]:
            return output.result(outcome["code"])
        cause = frames.start.decode(errors="replace").strip()
        if "no matching entries in" in cause:
            raise SandboxUserUnsupportedError(cause)
        if "permission denied" in cause:
            raise PermissionError(errno.EACCES, cause, spec.argv[0])
        return not_started("exec: " in cause and ("not found" in cause or "no such file" in cause), cause)

    async def read(self, path: str, user: str | None) -> bytes:
        limit, data = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE, bytearray()

        def take(piece: bytes) -> None:
            data.extend(piece)
            if len(data) > limit:
                raise file_too_large()

        outcome = await call_helper(self.session, ["read", self._id, user or "", path], _FILE_SECONDS, take)
        self._check(outcome, Output(), path)
        return bytes(data)

    async def write(self, path: str, user: str | None, data: bytes) -> None:
        outcome = await call_helper(self.session, ["write", self._id, user or "", path], _FILE_SECONDS, stdin=data)
        self._check(outcome, Output(), path)

    def shell(self, user: str | None) -> list[str]:
        words = ["glovebox", "session", "exec", "--server", self.session.client.server, "--tty", self.session.id, "--"]
        words += ["docker", "exec", "-it", *([f"--user={user}"] if user else []), self._id]
        return [*words, "sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"]
