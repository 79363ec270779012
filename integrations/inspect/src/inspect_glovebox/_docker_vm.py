"""A VM in which Docker runs and has a task's images. Samples that need the same one start from a snapshot."""

import asyncio
import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

import anyio
import grpc

from . import _image_store
from ._client import connect
from ._sdk import AsyncClient, GloveboxError, v1
from ._sdk.v1 import Image, Service, SessionSpec
from ._session import Session, owner

logger = logging.getLogger(__name__)

MAX_SNAPSHOTS = 4
DOCKER_START_SECONDS = 600


@dataclass
class _Shape:
    """The samples that have the same images and the same size of VM."""

    samples: int = 0
    saved: bool = False
    cannot_save: bool = False
    preparing: asyncio.Lock = field(default_factory=asyncio.Lock)


_shapes: dict[str, _Shape] = {}
"""By the snapshot's name, with the most recently used last."""


def tag(image: Image) -> str:
    """What the VM's Docker calls an image. No registry can have that name."""
    return "glovebox.invalid/inspect:" + image.digest.removeprefix("sha256:")[:32]


def _prefix() -> str:
    return f"inspect-{hashlib.sha256(owner().encode()).hexdigest()[:12]}-"


async def _prepare(spec: SessionSpec, needed: dict[str, str]) -> Session:
    session = await Session.create(spec)
    async with session.killed_on_failure():
        await session.start_service(Service(), DOCKER_START_SECONDS)
        for digest, name in needed.items():
            await _image_store.load(session.client, session.id, digest, name)
    return session


async def _save(session: Session, name: str, shape: _Shape) -> None:
    """It must come before any of the sample's own files or containers."""
    try:
        for old in [old for old, other in _shapes.items() if other.saved][: 1 - MAX_SNAPSHOTS]:
            _shapes[old].saved = False
            await session.client.delete_snapshot(old)
        # A cancelled call could leave a snapshot that no one knows of.
        with anyio.CancelScope(shield=True):
            request = v1.CreateSnapshotRequest(session_id=session.id, name=name)
            await session.client.call(request, v1.CreateSnapshotResponse, retry=True)
            shape.saved = True
    except GloveboxError as error:
        if error.code == grpc.StatusCode.ALREADY_EXISTS:  # another run's, of the same things
            shape.saved = True
        else:
            shape.cannot_save = True
            logger.warning("each sample will start Docker for itself, since Glovebox took no snapshot: %s", error)


async def create(spec: SessionSpec, wanted: Iterable[Image]) -> Session:
    """`spec` names Docker's image by its digest."""
    needed = {image.digest: tag(image) for image in wanted}
    key = repr((spec.image, spec.vcpus, spec.memory_bytes, spec.disk_bytes, sorted(needed)))
    name = _prefix() + hashlib.sha256(key.encode()).hexdigest()[:24]
    shape = _shapes[name] = _shapes.pop(name, _Shape())
    shape.samples += 1
    async with shape.preparing:
        if not shape.saved and not shape.cannot_save:
            session = await _prepare(spec, needed)
            if shape.samples > 1:
                async with session.killed_on_failure():
                    await _save(session, name, shape)
            return session
    if shape.saved:
        try:
            return await Session.create(spec, name)
        except GloveboxError as error:
            if error.reason != "SNAPSHOT_NOT_FOUND":  # another run may have deleted it
                raise
            shape.saved = False
    return await _prepare(spec, needed)


async def delete_snapshots() -> None:
    """Ends a run. It never raises."""
    saved = [name for name, shape in _shapes.items() if shape.saved]
    _shapes.clear()
    with anyio.CancelScope(shield=True):
        for name in saved:
            try:
                async with connect() as client:
                    await client.delete_snapshot(name)
            except GloveboxError as error:
                logger.warning("%s; later, run `inspect sandbox cleanup glovebox`", error)


async def delete_abandoned_snapshots(client: AsyncClient) -> list[str]:
    """Deletes all that this user made from this host."""
    found = [
        snapshot.name for snapshot in await client.list_snapshots(named=True) if snapshot.name.startswith(_prefix())
    ]
    for name in found:
        await client.delete_snapshot(name)
    return found
