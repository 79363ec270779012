"""Reads a task's text and YAML files, within limits."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 64


class ComposeLoader(yaml.SafeLoader):
    """Reads plain scalars as Compose does. To PyYAML, `no` is false, `22:22` a number and `2026-01-01` a date."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0[0-7]*|[1-9][0-9_]*|0x[0-9a-fA-F]+|0o[0-7]+)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?",
    "merge": "<<",
}.items():
    ComposeLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"({_pattern})\Z"), None)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError("it is over 1 MiB")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as UTF-8") from None
    return text.replace("\r\n", "\n")


def _check(root: yaml.Node) -> None:
    """Counts an alias each time that it is used, before anything expands it."""
    waiting, count = [(root, 1)], 1
    while waiting:
        node, depth = waiting.pop()
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children, seen = [child for pair in node.value for child in pair], set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
                if key.value in seen:
                    raise ValueError(f"line {key.start_mark.line + 1} gives {key.value} a second time")
                seen.add(key.value)
        count += len(children)
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise ValueError(f"it has over {MAX_VALUES:,} values or {MAX_DEPTH} levels, with its aliases written out")
        waiting += [(child, depth + 1) for child in children]


def read_yaml(path: Path, dialect: type[yaml.SafeLoader] = yaml.SafeLoader) -> object:
    """An empty file is an empty mapping."""
    try:
        loader = dialect(read_text(path))
        loader.name = path.name
        root = loader.get_single_node()
        if root is None:
            return {}
        _check(root)
        document: object = loader.construct_document(root)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return {} if document is None else document
