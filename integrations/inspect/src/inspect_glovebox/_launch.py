"""Starts a sample's session, and what runs in it."""

import asyncio
import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import IO, Any

from inspect_ai.util import ExecResult, SandboxUnavailableError

from . import _docker_vm, _images
from ._client import chunks, connect
from ._compose.build import Build
from ._compose.project import COMPOSE_FILE, GUEST_DIR, Project
from ._compose.single import Single
from ._config import GloveboxConfig
from ._container import HELPER, Container, call_helper
from ._plan import Plan
from ._sdk import GloveboxError
from ._sdk.v1 import Image, ImportArchiveRequest, ImportArchiveResponse, ProcessSpec
from ._session import Session
from ._vm import VM

logger = logging.getLogger(__name__)

GIB = 1 << 30
UNLIMITED_SERVICE_MEMORY = GIB // 2
DOCKER_MEMORY = GIB // 2
START_SECONDS = 1800
"""How long Compose may take to start the services, and then they to be healthy."""


async def start(plan: Plan, labels: dict[str, str]) -> Mapping[str, VM | Container]:
    """Returns the sandboxes by name, with the default one first."""
    if not plan.project:
        vm = await _start_vm(plan.config, labels)
        async with vm.session.killed_on_failure():
            if plan.config.command:
                await vm.start(plan.config.command, vm.working_dir)
        return {"default": vm}
    images = await _images.provide(plan.project, plan.config.build)
    if not plan.single:
        return await _start_compose(plan.config, plan.project, images, labels)
    ((name, service),) = plan.project.services.items()
    image = images.get(name, Image())
    defaults = {"image": image.digest or None, "user": plan.config.user or image.user or "0"}
    if isinstance(service.source, Build):
        defaults["working_dir"] = plan.config.working_dir or image.work_dir or "/"
    vm = await _start_vm(plan.config.model_copy(update=defaults), labels)
    async with vm.session.killed_on_failure():
        await _start_single(vm, plan.single, image)
    return {"default": vm}


async def _start_vm(config: GloveboxConfig, labels: dict[str, str]) -> VM:
    vm = VM(await Session.create(config.spec(labels)), config.working_dir or "")
    async with vm.session.killed_on_failure():
        await vm.make_working_dir()
    return vm


async def _as_root(session: Session, *argv: str) -> ExecResult[str]:
    return await VM(session, "/").exec(ProcessSpec(argv=argv, user="0", cwd="/"), b"", START_SECONDS)


def command_line(single: Single, image: Image) -> list[str]:
    """As in Docker, a new entrypoint drops the image's CMD."""
    entrypoint = list(image.entrypoint) if single.entrypoint is None else single.entrypoint
    command = list(image.cmd) if single.command is None and single.entrypoint is None else single.command or []
    return (entrypoint if entrypoint != [""] else []) + command


async def _start_single(vm: VM, single: Single, image: Image) -> None:
    if single.shm_size:
        result = await _as_root(vm.session, "mount", "-o", f"remount,size={single.shm_size}", "/dev/shm")
        if not result.success:
            logger.warning("/dev/shm keeps a third of the memory, and not shm_size: %s", result.stderr.strip())
    is_images_own = single.command is None and single.entrypoint is None
    argv = command_line(single, image)
    cwd = vm.working_dir or image.work_dir or ("/" if is_images_own else "")
    # The image's HEALTHCHECK is about the image's command.
    check = single.check if single.check is not None else list(image.health_command) if is_images_own else []
    try:
        if argv and check:
            await vm.start_and_wait(argv, cwd, check, single.check_seconds)
        elif argv:
            await vm.start(argv, cwd)
    except GloveboxError as error:
        # A VM needs no command to stay up, so one that the task did not ask for may fail.
        if single.command or single.entrypoint or single.check or not (error.errno or error.reason == "SERVICE_FAILED"):
            raise
        logger.warning("the image's own command did not start: %s", error)


def sized(config: GloveboxConfig, project: Project, images: Mapping[str, Image]) -> GloveboxConfig:
    """Fills in the VM's size. It is rounded up, since each new size costs the daemon a boot."""
    services = project.services.values()
    memory = DOCKER_MEMORY + sum(service.memory or UNLIMITED_SERVICE_MEMORY for service in services)
    # An image unpacks to about three times its size, and is there twice while it loads.
    disk = 4 * GIB + 6 * sum({image.digest: image.size_bytes for image in images.values()}.values())
    size = {
        "vcpus": config.vcpus or max(2, math.ceil(sum(service.cpus for service in services))),
        "memory": config.memory or math.ceil(memory / GIB) * GIB,
        "disk": config.disk or math.ceil(disk / (4 * GIB)) * 4 * GIB,
    }
    return config.model_copy(update=size)


async def _start_compose(
    config: GloveboxConfig, project: Project, images: Mapping[str, Image], labels: dict[str, str]
) -> dict[str, Container]:
    async with connect() as client:
        docker = await _images.named(client, "docker")
    config = sized(config, project, images).model_copy(update={"image": docker.digest, "writable_root": False})
    spec = config.spec(labels)
    tags = {name: _docker_vm.tag(image) for name, image in images.items()}
    helper = {HELPER: (resources.files(__package__) / "_guest" / HELPER).read_bytes()}
    with tempfile.TemporaryFile() as tar:
        await asyncio.to_thread(project.pack, tar, tags, spec.vcpus, helper)
        session = await _docker_vm.create(spec, images.values())
        async with session.killed_on_failure():
            await _unpack(session, tar)
            running = await _compose_up(session, next(iter(project.services)))
    return {
        name: Container(session, name, running[name]["id"], running[name]["working_dir"])
        for name in project.services
        if name in running
    }


async def _unpack(session: Session, tar: IO[bytes]) -> None:
    def requests() -> Iterator[ImportArchiveRequest]:
        yield ImportArchiveRequest(session_id=session.id, path=GUEST_DIR, user="0", baseline=False)
        for data in chunks(tar):
            yield ImportArchiveRequest(data=data)

    await session.client.call(requests, ImportArchiveResponse, retry=True)


async def _compose_up(session: Session, default: str) -> dict[str, dict[str, Any]]:
    """Returns the services that run. As with Inspect's Docker sandbox, the others must have succeeded."""
    compose = ("docker", "compose", "--ansi=never", f"--file={GUEST_DIR}/{COMPOSE_FILE}")
    up = await _as_root(session, *compose, "up", "--detach", "--pull=never")
    outcome = await call_helper(session, ["wait"], START_SECONDS) if up.success else None
    containers = {container["service"]: container for container in (outcome or {}).get("containers", [])}
    running = {name: container for name, container in containers.items() if container["status"] == "running"}
    failed = [name for name, c in containers.items() if name not in running and (c["code"] or name == default)]
    if not up.success:
        cause = up.stderr[-2000:].strip()
    elif not containers:
        cause = str(outcome or f"they were not healthy within {START_SECONDS} seconds")
    elif failed or default not in running:
        cause = ", ".join(f"{name} ended with status {containers[name]['code']}" for name in failed) or default
    else:
        for name in (name for name, container in running.items() if container["health"] == "unhealthy"):
            logger.warning("the service %s is not healthy", name)
        return running
    logs = await _as_root(session, *compose, "logs", "--tail=20", "--", *failed)
    raise SandboxUnavailableError(f"Compose did not start the services: {cause}\n{logs.stdout[-4000:]}")
