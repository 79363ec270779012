"""Glovebox's errors, as the types that Inspect turns into tool errors."""

import errno

import grpc
from inspect_ai.util import SandboxTimeoutError, SandboxUnavailableError, SandboxUserUnsupportedError

from ._client import ApiError


def translate(error: ApiError, path: str) -> Exception:
    """An errno from the guest becomes its OSError, such as IsADirectoryError."""
    if error.reason == "UNKNOWN_USER":
        return SandboxUserUnsupportedError(str(error))
    if error.errno:
        number = getattr(errno, error.errno, errno.EIO)
        return (PermissionError if number == errno.EROFS else OSError)(number, str(error), path)
    match error.code:
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return SandboxTimeoutError("Glovebox did not answer in time", reason="no_response")
        case grpc.StatusCode.INVALID_ARGUMENT:
            return ValueError(str(error))
    return SandboxUnavailableError(str(error))
