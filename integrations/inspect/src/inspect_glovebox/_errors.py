"""Glovebox's errors, as the types that Inspect turns into tool errors."""

import errno

import grpc
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from ._sdk import GloveboxError


def os_error(name: str, message: str, path: str) -> OSError:
    """An errno from the guest becomes its OSError, such as IsADirectoryError."""
    number = getattr(errno, name, errno.EIO)
    return (PermissionError if number == errno.EROFS else OSError)(number, message, path)


def file_too_large() -> OutputLimitExceededError:
    return OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)


def translate(error: GloveboxError, path: str) -> Exception:
    if error.reason == "UNKNOWN_USER":
        return SandboxUserUnsupportedError(str(error))
    if error.reason == "TOO_LARGE":
        return file_too_large()
    if error.errno:
        return os_error(error.errno, str(error), path)
    match error.code:
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return SandboxTimeoutError("Glovebox did not answer in time", reason="no_response")
        case grpc.StatusCode.INVALID_ARGUMENT:
            return ValueError(str(error))
    return SandboxUnavailableError(str(error))
