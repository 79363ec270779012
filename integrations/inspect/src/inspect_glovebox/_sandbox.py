"""The provider behind `--sandbox glovebox`."""

import asyncio
import os
import posixpath
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from . import _docker_vm, _images, _launch, _session
from ._client import connect
from ._compose.variables import NeedsSample
from ._config import GloveboxConfig
from ._container import Container
from ._errors import translate
from ._plan import load
from ._sdk import GloveboxError
from ._sdk.v1 import ProcessSpec
from ._session import OWNER_LABEL, owner
from ._vm import VM


def _file_user(user: str | None) -> str | None:
    if user == "":
        raise SandboxUserUnsupportedError("the user's name is empty")
    return user


@contextmanager
def _inspect_errors(path: str) -> Iterator[None]:
    try:
        yield
    except GloveboxError as error:
        raise translate(error, path) from None


@sandboxenv(name="glovebox")
class GloveboxSandbox(SandboxEnvironment):
    """A sample's microVM, which is one session on a Glovebox daemon, or one of the containers in it."""

    def __init__(self, target: VM | Container) -> None:
        super().__init__()
        self._target = target

    @property
    def session_id(self) -> str:
        """The id that `glovebox session` commands take."""
        return self._target.session.id

    @classmethod
    def config_files(cls) -> list[str]:
        return [
            "glovebox.yaml",
            "compose.yaml",
            "compose.yml",
            "docker-compose.yaml",
            "docker-compose.yml",
            "Dockerfile",
        ]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> GloveboxConfig:
        return GloveboxConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        try:
            plan = load(config, None)
        except NeedsSample:
            plan = None
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError("the glovebox sandbox needs asyncio: unset INSPECT_ASYNC_BACKEND") from None
        try:
            async with connect(wait_for_daemon=False) as client:
                await client.list_sessions(labels={OWNER_LABEL: owner()})
            if plan and plan.project:
                await _images.provide(plan.project, plan.config.build)
        except GloveboxError as error:
            raise SandboxUnavailableError(str(error)) from None

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        plan = load(config, metadata)
        names = {OWNER_LABEL: owner(), "inspect.task": task_name, "inspect.sample": metadata.get("__sample_id__", "")}
        try:
            targets = await _launch.start(plan, {key: str(name)[:200] for key, name in names.items()})
        except GloveboxError as error:
            raise SandboxUnavailableError(f"Glovebox cannot start the sample's session: {error}") from None
        return {name: cls(target) for name, target in targets.items()}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._target.session.kill()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        left = list(_session.live.values())
        await asyncio.gather(*(session.kill() if cleanup else session.release() for session in left))
        await _docker_vm.delete_snapshots()
        _images.forget()
        if left and not cleanup:
            print("These Glovebox sessions run until their leases end, or `inspect sandbox cleanup glovebox`:")
            for session in left:
                print(f"  glovebox session shell {session.id}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        try:
            async with connect(wait_for_daemon=False) as client:
                found = await client.list_sessions(labels={} if id else {OWNER_LABEL: owner()})
                ids = [s.id for s in found if OWNER_LABEL in s.spec.labels and id in (None, s.id)]
                for session_id in ids:
                    await client.session(session_id).kill()
                    print(f"Ended Glovebox session {session_id}")
                for name in [] if id else await _docker_vm.delete_abandoned_snapshots(client):
                    print(f"Deleted Glovebox snapshot {name}")
        except (GloveboxError, ValueError) as error:
            raise SystemExit(str(error)) from None
        if id and not ids:
            raise SystemExit(f"{id} is not a live session that Inspect made: see `glovebox session list`")

    def _path(self, path: str) -> str:
        return posixpath.join(self._target.working_dir, path)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """A command never runs twice, so `timeout_retry` has no effect."""
        if not cmd:
            raise ValueError("the command is empty")
        spec = ProcessSpec(argv=cmd, env=env, user=user, cwd=self._path(cwd) if cwd else self._target.working_dir)
        with _inspect_errors(cmd[0]):
            return await self._target.exec(spec, input.encode() if isinstance(input, str) else input or b"", timeout)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        data = contents.encode() if isinstance(contents, str) else contents
        with _inspect_errors(file):
            await self._target.write(self._path(file), _file_user(user), data)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        with _inspect_errors(file):
            data = await self._target.read(self._path(file), _file_user(user))
        return data.decode() if text else data

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        return SandboxConnection(type="glovebox", command=shlex.join(self._target.shell(user)))
