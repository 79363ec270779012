"""The patterns of `include` and `exclude`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec


class Patterns:
    """Lines of .gitignore, with no comments and no negation."""

    def __init__(self, argument: str, texts: Sequence[str]) -> None:
        if isinstance(texts, str):
            raise TypeError(f"{argument} takes a list of patterns, not one string")
        lines, self._anchored = [], []
        for text in texts:
            line = text[1:] if text.startswith("./") else text
            parts = line.rstrip("/").removeprefix("/").split("/")
            if {"", ".", ".."} & set(parts):
                raise ValueError(f"{argument}: {text!r} is not a pattern inside the directory, such as *.log or build/")
            if "/" in line.rstrip("/"):
                self._anchored.append(parts)
            # The directory itself is no match for "DIR/**".
            line = line + "/*" if len(parts) > 1 and line.endswith("/**") else line
            lines.append("\\" + line if line.startswith(("!", "#")) else line)
        self._spec = GitIgnoreSpec.from_lines(lines)

    def match(self, name: str, is_directory: bool) -> bool:
        return self._spec.match_file(name + "/" if is_directory else name)

    def reach_into(self, directory: str) -> bool:
        """Whether a pattern spells out a path through the directory."""
        names = directory.split("/")
        for parts in self._anchored:
            for name, part in zip(names, parts, strict=False):
                if part == "**":
                    return True
                if not fnmatchcase(name, part):
                    break
            else:
                if len(parts) > len(names):
                    return True
        return False
