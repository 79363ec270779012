"""Python functions as an agent's tools."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio.to_thread
import pydantic

from . import v1

Function = Callable[..., Any]


def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    """For a function, validating its arguments calls it."""
    return pydantic.TypeAdapter(kind)


def declare(function: Function) -> v1.Tool:
    """Its name, its docstring and its parameters' types are what the model is told."""
    schema = _adapter(function).json_schema()
    if schema.get("type") != "object":
        raise TypeError(f"a model gives arguments by name, and {function.__name__} takes some only by position")
    return v1.Tool(name=function.__name__, description=inspect.getdoc(function), input_schema=json.dumps(schema))


async def call(function: Function, arguments: str) -> v1.AnswerCallRequest:
    """Text goes to the model as it is, bytes as a picture, an exception as an error, and the rest as JSON."""
    try:
        # A function that blocks gets a thread, in which it can use a blocking Client too.
        value = await anyio.to_thread.run_sync(partial(_adapter(function).validate_json, arguments))
        if inspect.isawaitable(value):
            value = await value
        if isinstance(value, bytes):
            return v1.AnswerCallRequest(pictures=[v1.Picture(data=value)])
        if not isinstance(value, str):
            value = _adapter(Any).dump_json(value).decode()
        return v1.AnswerCallRequest(output=value)
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        return v1.AnswerCallRequest(output=said.encode(errors="replace").decode(), is_error=True)
