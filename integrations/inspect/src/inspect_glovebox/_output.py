"""What a command prints, and how it ends, in Inspect's terms."""

import grpc
from inspect_ai.util import ExecResult, SandboxEnvironmentLimits, SandboxTimeoutError

from ._errors import translate
from ._sdk import GloveboxError

GRACE_SECONDS = 60
"""How long past a command's limit the guest may take to report it."""


class Tail:
    """The end of a stream, which is what Inspect's Docker sandbox keeps of a long one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self._data += data
        del self._data[: -self._limit]

    def text(self) -> str:
        return self._data.decode(errors="replace")


class Output:
    """The two streams of a command."""

    def __init__(self) -> None:
        self.stdout = Tail(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        self.stderr = Tail(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)

    def result(self, code: int) -> ExecResult[str]:
        return ExecResult(success=code == 0, returncode=code, stdout=self.stdout.text(), stderr=self.stderr.text())

    def timed_out(self, seconds: float | None) -> SandboxTimeoutError:
        return SandboxTimeoutError(f"Command timed out after {seconds} seconds", self._so_far(), reason="command")

    def no_response(self) -> SandboxTimeoutError:
        return SandboxTimeoutError("Glovebox did not answer in time", self._so_far(), reason="no_response")

    def _so_far(self) -> str | None:
        return self.stdout.text() + self.stderr.text() or None


def not_started(missing: bool, message: str) -> ExecResult[str]:
    """A command that cannot start fails as it would in a shell."""
    return ExecResult(success=False, returncode=127 if missing else 126, stdout="", stderr=f"{message}\n")


def refused(error: GloveboxError, program: str) -> ExecResult[str]:
    failure = translate(error, program)
    if isinstance(failure, PermissionError | TimeoutError | RuntimeError):
        raise failure from None
    return not_started(error.code == grpc.StatusCode.NOT_FOUND, str(error))
