"""A failed call."""

from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from . import v1


class GloveboxError(Exception):
    """Act on `reason`, such as "SESSION_ENDED", or on `code` where that is empty or unknown to you.

    `errno` is a name such as "ENOENT" when the guest's kernel refused the call.
    """

    def __init__(self, code: grpc.StatusCode, message: str, reason: str = "", errno: str = "") -> None:
        super().__init__(code, message, reason, errno)
        self.code = code
        self.reason = reason
        self.errno = errno

    def __str__(self) -> str:
        return str(self.args[1])


def from_rpc(error: grpc.RpcError, server: str) -> GloveboxError:
    ours, guests = v1.ErrorDetail(), error_details_pb2.ErrorInfo()
    trailers: Any = error.trailing_metadata()
    status = dict(tuple(trailers or ())).get("grpc-status-details-bin")
    if isinstance(status, bytes):
        for detail in status_pb2.Status.FromString(status).details:
            if not detail.Unpack(ours):
                detail.Unpack(guests)
    text = error.details() or error.code().name
    if error.code() == grpc.StatusCode.UNAVAILABLE and not ours.reason:
        text = f"cannot reach Glovebox at {server}: start `glovebox serve`, or set GLOVEBOX_SERVER ({text})"
    return GloveboxError(error.code(), text, ours.reason, str(guests.reason))


def too_large(what: str, max_bytes: int) -> GloveboxError:
    message = f"{what} has over {max_bytes} bytes: raise max_bytes, or stream it"
    return GloveboxError(grpc.StatusCode.RESOURCE_EXHAUSTED, message, "TOO_LARGE")


def cut_short(what: str) -> GloveboxError:
    return GloveboxError(grpc.StatusCode.INTERNAL, f"the daemon's reply ended before {what}")
