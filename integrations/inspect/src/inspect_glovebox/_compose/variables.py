"""Compose's ${VARIABLES}, filled in from a sample's metadata and the task's files, and never from the host."""

import io
import re
from collections.abc import Callable, Mapping
from typing import Any

from dotenv.parser import parse_stream

from .._documents import MAX_DEPTH, MAX_FILE_BYTES

METADATA_PREFIX = "SAMPLE_METADATA_"

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_TOKEN = re.compile(
    rf"\$\$|\$(?P<bare>{_NAME})|\$\{{(?P<braced>{_NAME})(?:\}}|(?P<operator>:?[-+?]))|(?P<bad>\$\{{)|[{{}}]"
)
_MAX_FILLED = 16 * MAX_FILE_BYTES


class NeedsSample(Exception):
    """The files use metadata, and there is no sample yet."""


class Variables:
    def __init__(self, find: Callable[[str], str | None], has_sample: bool) -> None:
        self._find, self._has_sample, self._filled = find, has_sample, 0

    @classmethod
    def of_sample(cls, metadata: Mapping[str, object] | None) -> "Variables":
        named = {METADATA_PREFIX + str(key).replace(" ", "_").upper(): str(v) for key, v in (metadata or {}).items()}
        return cls(named.get, metadata is not None)

    def with_defaults(self, read: Callable[[], Mapping[str, str]]) -> "Variables":
        """`read` is called only for a name that these lack."""

        def find(name: str) -> str | None:
            value = self._find(name)
            return read().get(name) if value is None else value

        return Variables(find, self._has_sample)

    def get(self, name: str) -> str | None:
        if name.startswith(METADATA_PREFIX) and not self._has_sample:
            raise NeedsSample(name)
        value = self._find(name)
        self._filled += len(value or "")
        if self._filled > _MAX_FILLED:
            raise ValueError(f"its variables come to over {_MAX_FILLED >> 20} MiB")
        return value

    def require(self, name: str) -> str | None:
        """Only metadata may be absent. Docker would take any other from the host, so a blank would mislead."""
        value = self.get(name)
        if value is None and not name.startswith(METADATA_PREFIX):
            raise ValueError(
                f"the host's variables are not passed on: give {name} a default, as in ${{{name}:-VALUE}}, "
                "or set it in a .env beside the compose file"
            )
        return value

    def fill(self, value: Any) -> Any:
        """Fills in each string of a document, but no key."""
        if isinstance(value, dict):
            return {str(key): self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if isinstance(value, str):
            return self._scan(value, 0, 0, True)[0]
        if isinstance(value, int | float | None):
            return value
        raise ValueError(f"a YAML {type(value).__name__} has no place in it")

    def _scan(self, text: str, at: int, depth: int, used: bool) -> tuple[str, int]:
        """Reads to the end, or inside ${NAME:-...} past its closing brace. What is not `used` needs no value."""
        if depth > MAX_DEPTH:
            raise ValueError(f"its variables nest over {MAX_DEPTH} deep")
        parts, braces = [], 0
        while token := _TOKEN.search(text, at):
            parts.append(text[at : token.start()])
            at, name, operator = token.end(), token["bare"] or token["braced"], token["operator"]
            if token["bad"]:
                raise ValueError(f"{text[:200]!r} has a ${{ that starts no variable: write $$ for a dollar sign")
            if operator:
                value = self.get(name) if used else None
                is_set = bool(value) if operator[0] == ":" else value is not None
                takes_word = is_set == (operator[-1] == "+")
                word, at = self._scan(text, at, depth + 1, used and takes_word)
                if used and takes_word and operator[-1] == "?":
                    raise ValueError(f"the variable {name} has no value: {word}")
                parts.append(word if takes_word else value or "")
            elif name:
                parts.append((self.require(name) or "") if used else "")
            elif token[0] == "}" and depth and not braces:
                return "".join(parts), at
            else:
                braces += {"{": 1, "}": -1}.get(token[0], 0)
                parts.append(token[0][0])
        if depth:
            raise ValueError(f"{text[:200]!r} lacks a closing brace")
        return "".join(parts) + text[at:], len(text)

    def parse_env_file(self, text: str) -> dict[str, str]:
        """A line may use these variables, and those of the lines above it."""
        found: dict[str, str] = {}
        scope = self.with_defaults(lambda: found)
        for line in parse_stream(io.StringIO(text)):
            if line.error:
                raise ValueError(f"line {line.original.line} is not NAME=VALUE")
            if line.key is None:
                continue
            if line.value is None:
                value = scope.require(line.key)
            elif (written := line.original.string.partition("=")[2].lstrip()).startswith("'"):
                value = line.value
            else:
                value = scope.fill(line.value.replace("\\$", "$$") if written.startswith('"') else line.value)
            if value is not None:
                found[line.key] = value
        return found
