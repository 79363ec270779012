"""What runs inside each kernel, beside its user's code."""

import contextlib
import functools
import importlib
import json
import os
import random
import sys
from pathlib import Path
from typing import Any

# The values that the last call's own variables hid. It is None until the first call.
hidden: dict[str, str | None] | None = None


def columns(frame: Any) -> dict[str, list[Any]]:
    table = json.loads(frame.to_json(orient="split", date_format="iso", default_handler=str))
    return {str(name): [row[i] for row in table["data"]] for i, name in enumerate(table["columns"])}


def plain(value: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.loads(json.dumps(value, allow_nan=False))
    return None


def show_saved_images() -> None:
    """As on E2B, a picture that is saved to a path is a result too."""
    image, display = importlib.import_module("PIL.Image").Image, importlib.import_module("IPython.display").display
    save = image.save

    @functools.wraps(save)
    def save_and_show(self: Any, fp: Any, *args: Any, **options: Any) -> None:
        save(self, fp, *args, **options)
        if isinstance(fp, str):
            display(self)

    image.save = save_and_show


def install(preload: bool) -> None:
    """Adds tables and JSON to results. With preload, the libraries are in the snapshot too."""
    shell = importlib.import_module("IPython").get_ipython()
    formatters = shell.display_formatter.formatters
    tables = type(formatters["application/json"])(parent=shell.display_formatter, print_method="_repr_table_")
    tables.for_type_by_name("pandas.core.frame", "DataFrame", columns)
    formatters["application/vnd.glovebox.table+json"] = tables
    for kind in (dict, list):
        formatters["application/json"].for_type(kind, plain)
    show_saved_images()
    if preload:
        for name in ("pandas", "matplotlib.pyplot"):
            importlib.import_module(name)


def begin_sandbox() -> None:
    """Makes a kernel from a template's snapshot this sandbox's own."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    with contextlib.suppress(KeyError, FileNotFoundError):
        for pair in Path(os.environ["GLOVEBOX_E2B_ENVIRON"]).read_bytes().split(b"\0")[:-1]:
            name, _, value = pair.partition(b"=")
            os.environb[name] = value


def prepare(variables: dict[str, str]) -> None:
    """Comes before each call, whose variables last until the next."""
    global hidden
    if hidden is None:
        begin_sandbox()
    for name, value in (hidden or {}).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    hidden = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
