"""The keys of glovebox.yaml."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ._sdk.v1 import SessionSpec

MACHINE_KEYS = ("vcpus", "memory", "disk", "policy", "lease_seconds", "build")
"""The keys that go with a compose file or a Dockerfile, which says the rest."""


def parse_size(value: object) -> object:
    if not isinstance(value, str):
        return value
    parts = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", value.lower())
    if not parts:
        raise ValueError("write a size such as 512M or 2GiB")
    return int(float(parts[1]) * 1024 ** " kmgt".index(parts[2] or " "))


Size = Annotated[int, BeforeValidator(parse_size), Field(ge=1 << 20, lt=1 << 60)]


class _Machine(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    vcpus: Annotated[int, Field(gt=0, le=1024)] | None = None
    memory: Size | None = None
    disk: Size | None = None
    policy: dict[str, Any] | None = None
    """A Glovebox policy. The default is the tenant's."""

    def policy_text(self) -> str | None:
        return None if self.policy is None else json.dumps({"version": 1} | self.policy, default=str)


class BuildConfig(_Machine):
    """The VM in which a Dockerfile is built."""

    timeout_seconds: Annotated[int, Field(gt=0, le=12 * 3600)] | None = None


class GloveboxConfig(_Machine):
    """The keys of glovebox.yaml. What is left out takes the daemon's default."""

    version: Literal[1] = 1
    image: str | None = None
    """A name in `glovebox image list`."""
    user: str | None = None
    """The default is the image's user, or root when no image is named, as in Inspect's own image."""
    working_dir: str | None = None
    env: dict[str, str] = {}
    command: tuple[str, ...] = ()
    """Started in the background before the sample."""
    writable_root: bool = True
    lease_seconds: Annotated[int, Field(ge=10, le=365 * 86400)] | None = None
    """How long a session lives once Inspect stops renewing it."""
    compose: str | None = None
    """The path of a compose file, in place of `image` and the keys about it."""
    dockerfile: str | None = None
    """The path of a Dockerfile, likewise."""
    build: BuildConfig | None = None

    def other_keys(self) -> list[str]:
        """Those that are set, beyond MACHINE_KEYS."""
        return sorted(self.model_dump(exclude_defaults=True, exclude=set(MACHINE_KEYS)))

    @model_validator(mode="after")
    def _one_source(self) -> "GloveboxConfig":
        if (self.compose or self.dockerfile) and len(keys := self.other_keys()) > 1:
            raise ValueError(f"{', '.join(keys)} do not go together: a compose file or Dockerfile says what runs")
        return self

    def __hash__(self) -> int:
        # Inspect keeps configs in sets.
        return hash(json.dumps(self.model_dump(mode="json"), sort_keys=True))

    def spec(self, labels: dict[str, str]) -> SessionSpec:
        spec = SessionSpec(
            image=self.image,
            user=self.user or (None if self.image else "root"),
            env=self.env,
            writable_root=self.writable_root,
            vcpus=self.vcpus,
            memory_bytes=self.memory,
            disk_bytes=self.disk,
            policy=self.policy_text(),
            labels=labels,
        )
        if self.lease_seconds:
            spec.lifetime.FromSeconds(self.lease_seconds)
        return spec
