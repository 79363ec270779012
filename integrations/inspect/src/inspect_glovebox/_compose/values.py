"""The several ways in which a compose file may write one value."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._config import parse_size

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DURATION_PART = r"(\d{1,12}(?:\.\d+)?|\.\d+)(h|ms|m|s|us|ns)"


@contextmanager
def at(place: object) -> Iterator[None]:
    """Says where in the files an error is."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"{place}: {error}") from None


def mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"give a mapping, not {value!r:.80}")
    return dict(value or {})


def items(value: object) -> list[Any]:
    """A list, which may be written as its one item."""
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: object) -> str:
    if isinstance(value, dict | list | None):
        raise ValueError(f"give a word or a number, not {value!r:.80}")
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def flag(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "y", "on")


def pairs(value: object) -> dict[str, str | None]:
    """A mapping, or a list of NAME=VALUE. A name alone has None."""
    if isinstance(value, list):
        return {name: rest if found else None for name, found, rest in (text(item).partition("=") for item in value)}
    return {name: None if item is None else text(item) for name, item in mapping(value).items()}


def words(value: object) -> list[str]:
    return [text(word) for word in value] if isinstance(value, list) else shlex.split(text(value))


def size(value: object) -> int:
    number = parse_size(text(value or 0))
    assert isinstance(number, int)
    return number


def cpus(value: object) -> float:
    if not re.fullmatch(r"\d{1,4}(\.\d*)?|\.\d+", text(value or 0)):
        raise ValueError("write a number of CPUs, such as 1.5")
    return float(text(value or 0))


def seconds(value: object) -> float:
    if not re.fullmatch(f"0|({_DURATION_PART})+", text(value)):
        raise ValueError(f"write a time such as 1m30s, not {value!r:.80}")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text(value)))
