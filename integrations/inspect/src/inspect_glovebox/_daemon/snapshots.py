"""Named snapshots, which outlive their sessions."""

from .._api import snapshot_pb2 as api
from .client import ApiError, Client


async def create(client: Client, session_id: str, name: str) -> None:
    request = api.CreateSnapshotRequest(session_id=session_id, name=name)
    await client.call("SnapshotService/CreateSnapshot", request, api.CreateSnapshotResponse)


async def delete(client: Client, name: str) -> None:
    """Succeeds if there is none."""
    request = api.DeleteSnapshotRequest(snapshot=name)
    try:
        await client.call("SnapshotService/DeleteSnapshot", request, api.DeleteSnapshotResponse)
    except ApiError as error:
        if error.reason != "SNAPSHOT_NOT_FOUND":
            raise


async def names(client: Client) -> list[str]:
    request = api.ListSnapshotsRequest(named=True)
    found: list[str] = []
    while True:
        page = await client.call("SnapshotService/ListSnapshots", request, api.ListSnapshotsResponse)
        found += [snapshot.name for snapshot in page.snapshots]
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token
