"""The daemon's images."""

from collections.abc import Callable, Iterator
from typing import IO

from .._api import image_pb2 as api
from . import session
from .client import Client, chunks, persist


async def find(client: Client, name: str) -> api.Image | None:
    """Takes a name or a digest, as a session's spec does."""
    reply = await client.call("ImageService/ListImages", api.ListImagesRequest(), api.ListImagesResponse)
    wanted = name.removesuffix(":latest")
    return next((image for image in reply.images if wanted in (image.name.removesuffix(":latest"), image.digest)), None)


async def pull(client: Client, reference: str) -> api.Image:
    request, image = api.PullImageRequest(reference=reference, name=reference), api.Image()

    def take(reply: api.PullImageResponse) -> None:
        image.MergeFrom(reply.image)

    await persist(lambda: client.download("ImageService/PullImage", request, api.PullImageResponse, take, None))
    return image


async def build(client: Client, request: api.Build, context: IO[bytes], log: Callable[[bytes], None]) -> api.Image:
    image, builder = api.Image(), ""

    def requests() -> Iterator[api.BuildImageRequest]:
        yield api.BuildImageRequest(build=request)
        for data in chunks(context):
            yield api.BuildImageRequest(context=data)

    def take(reply: api.BuildImageResponse) -> None:
        nonlocal builder
        builder = builder or reply.session_id
        log(reply.log)
        image.MergeFrom(reply.image)

    async def attempt() -> None:
        session.builds.add(request.name)
        try:
            await persist(lambda: client.exchange("ImageService/BuildImage", requests(), api.BuildImageResponse, take))
        finally:
            session.builds.discard(request.name)

    await session.when_there_is_room(attempt, lambda: bool(builder))
    return image


async def load(client: Client, session_id: str, image: str, tag: str) -> None:
    """Copies an image into the Docker of a session."""
    request = api.LoadImageRequest(session_id=session_id, image=image, tag=tag)
    await client.call("ImageService/LoadImage", request, api.LoadImageResponse)
