"""The rules of a .dockerignore, which differ from git's: each starts at the top, and any can be undone."""

import posixpath
import re

_PART = re.compile(r"\*\*/?|\[\^?(?:\\.|[^\]\\])+\]|\\.|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _translate(part: re.Match[str]) -> str:
    if part[0] in _WILDCARDS:
        return _WILDCARDS[part[0]]
    return part[0] if part[0].startswith("[") else re.escape(part[0][-1])


class IgnoreRules:
    def __init__(self, text: str) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        self._exceptions: list[str] = []
        for line in text.splitlines():
            if line.startswith("#") or not line.strip():
                continue
            keeps = line.strip().startswith("!")
            pattern = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
            try:
                self._rules.append((re.compile(_PART.sub(_translate, pattern) + r"(?:/|\Z)", re.DOTALL), keeps))
            except re.error:
                raise ValueError(f".dockerignore: {line} is not a pattern") from None
            if keeps:
                self._exceptions.append(pattern)

    def keeps(self, name: str) -> bool:
        return next((keeps for rule, keeps in reversed(self._rules) if rule.match(name)), True)

    def may_keep_below(self, directory: str) -> bool:
        return self.keeps(directory) or any(
            re.search(r"[*?[\\]", pattern) or pattern.startswith(directory + "/") for pattern in self._exceptions
        )
