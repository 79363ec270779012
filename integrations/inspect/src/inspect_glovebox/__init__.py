"""Glovebox microVMs as a sandbox for Inspect evaluations."""

from ._config import BuildConfig, GloveboxConfig
from ._sandbox import GloveboxSandbox

__all__ = ["BuildConfig", "GloveboxConfig", "GloveboxSandbox"]
