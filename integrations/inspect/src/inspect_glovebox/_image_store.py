"""The daemon's images."""

from collections.abc import Callable, Iterator
from typing import IO

from ._client import chunks
from ._sdk import AsyncClient, v1
from ._session import builds, when_there_is_room


async def find(client: AsyncClient, name: str) -> v1.Image | None:
    """Takes a name or a digest, as a session's spec does."""
    reply = await client.call(v1.ListImagesRequest(), v1.ListImagesResponse, retry=True)
    wanted = name.removesuffix(":latest")
    return next((image for image in reply.images if wanted in (image.name.removesuffix(":latest"), image.digest)), None)


async def pull(client: AsyncClient, reference: str) -> v1.Image:
    request, image = v1.PullImageRequest(reference=reference, name=reference), v1.Image()
    async for reply in client.stream(request, v1.PullImageResponse, retry=True):
        image.MergeFrom(reply.image)
    return image


async def build(client: AsyncClient, request: v1.Build, context: IO[bytes], log: Callable[[bytes], None]) -> v1.Image:
    image, builder = v1.Image(), ""

    def requests() -> Iterator[v1.BuildImageRequest]:
        yield v1.BuildImageRequest(build=request)
        for data in chunks(context):
            yield v1.BuildImageRequest(context=data)

    async def attempt() -> None:
        nonlocal builder
        builds.add(request.name)
        try:
            async for reply in client.stream(requests, v1.BuildImageResponse, retry=True):
                builder = builder or reply.session_id
                log(reply.log)
                image.MergeFrom(reply.image)
        finally:
            builds.discard(request.name)

    await when_there_is_room(attempt, lambda: bool(builder))
    return image


async def load(client: AsyncClient, session_id: str, image: str, tag: str) -> None:
    """Copies an image into the Docker of a session."""
    request = v1.LoadImageRequest(session_id=session_id, image=image, tag=tag)
    await client.call(request, v1.LoadImageResponse, retry=True, timeout=None)
