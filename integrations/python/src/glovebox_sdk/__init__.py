"""A client for a Glovebox daemon. `v1` holds the messages of its API."""

# The Inspect provider holds this package under another name, so every import in it is relative.
from . import v1
from ._blocking import Client, Session
from ._client import AsyncClient
from ._errors import GloveboxError
from ._process import Result
from ._session import AsyncSession

__all__ = ["AsyncClient", "AsyncSession", "Client", "GloveboxError", "Result", "Session", "v1"]
