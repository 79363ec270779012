"""Gets the images of a task's services into the daemon's store, each once."""

import asyncio
import tempfile

from inspect_ai.util import SandboxUnavailableError

from . import _image_store
from ._client import connect
from ._compose import archive
from ._compose.build import Build
from ._compose.project import Project
from ._config import BuildConfig
from ._output import Tail
from ._sdk import AsyncClient, GloveboxError, v1

BUILT_REPOSITORY = "inspect-build"

# A registry's image of such a name is not the one that was meant.
_STOCK = ("base", "dev", "docker")

_known: dict[Build | str, v1.Image] = {}
_failed: dict[Build, str] = {}
"""A build that has failed is not tried again for each sample."""
_adding = asyncio.Lock()
"""Held for a pull or a build. The daemon takes few at once, and a build uses the last one's cache."""


def forget() -> None:
    """Ends a run. Files and images may change before the next, which may have another event loop."""
    global _adding
    _known.clear()
    _failed.clear()
    _adding = asyncio.Lock()


async def named(client: AsyncClient, name: str, may_pull: bool = False) -> v1.Image:
    if name in _known:
        return _known[name]
    image = await _image_store.find(client, name)
    if not image and (short := name.removesuffix(":latest")) in _STOCK:
        raise SandboxUnavailableError(f"the image {short} is not installed: run `sudo glovebox setup --image {short}`")
    if not image and not may_pull:
        raise SandboxUnavailableError(f"there is no image {name}: add it with `glovebox image import` or `image build`")
    if not image:
        async with _adding:
            try:
                image = await _image_store.find(client, name) or await _image_store.pull(client, name)
            except GloveboxError as error:
                advice = "add it with `glovebox image import`, which can log in"
                raise SandboxUnavailableError(f"Glovebox cannot pull {name}: {error}; {advice}") from None
    _known[name] = image
    return image


async def _run_build(client: AsyncClient, name: str, build: Build, machine: BuildConfig) -> v1.Image:
    request = v1.Build(
        name=name,
        dockerfile=build.dockerfile,
        args=dict(build.args),
        target=build.target,
        secrets=dict(build.secrets),
        policy=(BuildConfig(policy={}) if build.offline else machine).policy_text(),
        vcpus=machine.vcpus,
        memory_bytes=machine.memory,
        disk_bytes=machine.disk,
    )
    request.timeout.FromSeconds(machine.timeout_seconds or 0)
    print(f"Glovebox is building {build.context} as {name}", flush=True)
    log = Tail(4096)
    with tempfile.TemporaryFile() as context:
        await asyncio.to_thread(lambda: archive.pack(context, build.entries(), {}))
        try:
            return await _image_store.build(client, request, context, log.add)
        except GloveboxError as error:
            message = f"Glovebox cannot build {build.context}: {error}\n{log.text()}"
            if error.reason == "BUILD_FAILED":
                message += "\nA step reaches only the hosts that `build.policy` allows, by default the tenant's."
                _failed[build] = message
            raise SandboxUnavailableError(message) from None


async def _built(client: AsyncClient, build: Build, machine: BuildConfig) -> v1.Image:
    if build in _known:
        return _known[build]
    parents = [(await named(client, parent, may_pull=True)).digest for parent in build.parents()]
    async with _adding:
        if build in _failed:
            raise SandboxUnavailableError(_failed[build])
        if build not in _known:
            name = f"{BUILT_REPOSITORY}:{(await asyncio.to_thread(build.content_hash, parents))[:32]}"
            _known[build] = await _image_store.find(client, name) or await _run_build(client, name, build, machine)
    return _known[build]


async def provide(project: Project, machine: BuildConfig | None) -> dict[str, v1.Image]:
    """Returns the image of each service that has one."""
    found = {}
    async with connect() as client:
        for name, service in project.services.items():
            if isinstance(service.source, Build):
                found[name] = await _built(client, service.source, machine or BuildConfig())
            elif service.source:
                found[name] = await named(client, service.source, service.may_pull)
    return found
