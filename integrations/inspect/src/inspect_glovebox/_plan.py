"""What a sample's session is made from: glovebox.yaml, a compose file, a Dockerfile, or an object."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_compose_yaml, is_dockerfile
from pydantic import ValidationError

from ._compose.model import Loader
from ._compose.project import Project
from ._compose.single import Single, as_single
from ._compose.task_directory import TaskDirectory
from ._compose.values import mapping, text
from ._compose.variables import Variables
from ._config import MACHINE_KEYS, GloveboxConfig
from ._documents import read_yaml

DEFAULTS_VARIABLE = "GLOVEBOX_INSPECT_DEFAULTS"

Metadata = Mapping[str, object] | None


@dataclass(frozen=True)
class Plan:
    config: GloveboxConfig
    project: Project | None = None
    single: Single | None = None
    """Set if the project needs no Docker in the VM."""


@contextmanager
def _naming(source: object) -> Iterator[None]:
    try:
        yield
        return
    except ValidationError as error:
        cause = "; ".join(f"{'.'.join(map(str, e['loc'])) or 'the file'}: {e['msg']}" for e in error.errors())
    except (OSError, ValueError) as error:
        cause = str(error)
    raise ValueError(f"Glovebox cannot use {source if isinstance(source, str) else type(source).__name__}: {cause}")


def _over(below: GloveboxConfig, above: GloveboxConfig) -> dict[str, object]:
    """The machine's keys, from `above` where it has them."""
    return {key: getattr(below if getattr(above, key) is None else above, key) for key in MACHINE_KEYS}


def _defaults() -> GloveboxConfig:
    if not (path := os.environ.get(DEFAULTS_VARIABLE)):
        return GloveboxConfig()
    with _naming(f"{DEFAULTS_VARIABLE}={path}"):
        defaults = GloveboxConfig.model_validate(read_yaml(Path(path)))
        if keys := defaults.other_keys():
            raise ValueError(f"it takes only {', '.join(MACHINE_KEYS)}, and not {', '.join(keys)}")
        return defaults


def _plan(config: GloveboxConfig, document: object, base: Path, task: TaskDirectory, variables: Variables) -> Plan:
    name = text(variables.fill(mapping(document).get("name") or "inspect"))
    variables = variables.with_defaults(lambda: {"COMPOSE_PROJECT_NAME": name})
    model = Loader(task).load(document, base, variables)
    has_profiles = any("profiles" in service for service in model["services"].values())
    profiles = variables.get("COMPOSE_PROFILES") if has_profiles else None
    project = Project(model, task, name, (profiles or "").split(","))
    if single := as_single(project):
        # No policy opens a network that the compose file shuts.
        closed: dict[str, object] = {} if single.config.policy is None else {"policy": {}}
        return Plan(single.config.model_copy(update=_over(single.config, config) | closed), project, single)
    if lacking := [name for name, service in project.services.items() if service.source is None]:
        raise ValueError(f"give {', '.join(lacking)} an image or a build")
    return Plan(config, project)


def _from_compose_file(config: GloveboxConfig, path: Path, metadata: Metadata) -> Plan:
    task, base = TaskDirectory([path.parent]), Path(os.path.realpath(path)).parent
    loader = Loader(task)
    return _plan(config, loader.read(path), base, task, loader.with_dot_env(base, Variables.of_sample(metadata)))


def _from_compose_object(config: GloveboxConfig, compose: ComposeConfig) -> Plan:
    """It has no directory of its own, so only its builds name files. Inspect gives it no metadata."""
    builds = [service.build for service in compose.services.values() if service.build is not None]
    task = TaskDirectory(Path(build if isinstance(build, str) else build.context or ".") for build in builds)
    document = compose.model_dump(mode="json", by_alias=True, exclude_none=True)
    return _plan(config, document, Path.cwd(), task, Variables.of_sample({}))


def _from_dockerfile(config: GloveboxConfig, path: Path) -> Plan:
    """As under Docker, its CMD gives way to one that idles, and it has no network unless it is given a policy."""
    service = {"build": {"dockerfile": path.name.replace("$", "$$")}, "command": "tail -f /dev/null"}
    if config.policy is None:
        service["network_mode"] = "none"
    document = {"services": {"default": service}}
    return _plan(config, document, path.parent, TaskDirectory([path.parent]), Variables.of_sample({}))


def load(source: SandboxEnvironmentConfigType | None, metadata: Metadata) -> Plan:
    """Raises a ValueError that names the file and the key, or NeedsSample if there is no metadata and it is used."""
    defaults, base = _defaults(), Path()
    with _naming(source):
        match source:
            case None:
                config = GloveboxConfig()
            case GloveboxConfig():
                config = source
            case ComposeConfig():
                return _from_compose_object(defaults, source)
            case str() if is_dockerfile(source):
                return _from_dockerfile(defaults, Path(source))
            case str() if is_compose_yaml(source):
                return _from_compose_file(defaults, Path(source), metadata)
            case str():
                document, base = read_yaml(Path(source)), Path(source).parent
                if isinstance(document, dict) and "services" in document:  # Docker's provider takes any name
                    return _from_compose_file(defaults, Path(source), metadata)
                config = GloveboxConfig.model_validate(document)
            case _:
                raise ValueError("give a GloveboxConfig, or the path of a glovebox.yaml, compose file or Dockerfile")
    config = config.model_copy(update=_over(defaults, config))
    if config.compose:
        with _naming(str(base / config.compose)):
            return _from_compose_file(config, base / config.compose, metadata)
    if config.dockerfile:
        with _naming(str(base / config.dockerfile)):
            return _from_dockerfile(config, base / config.dockerfile)
    return Plan(config)
