"""The code interpreter's HTTP server, as E2B's SDKs call it."""

import asyncio
import json
import os
import uuid
from typing import Any, NoReturn

from kernel import Kernel
from tornado.iostream import StreamClosedError
from tornado.web import Application, Finish, RequestHandler

PORT = 49999
HOME = os.path.expanduser("~")
DEFAULT_CONTEXT = "default"
MAX_CONTEXTS = 64
MAX_BODY = 16 << 20

contexts: dict[str, Kernel] = {}


def describe(context_id: str) -> dict[str, str]:
    return {"id": context_id, "language": "python", "cwd": contexts[context_id].cwd}


class Handler(RequestHandler):
    def refuse(self, status: int, message: str) -> NoReturn:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        raise Finish(message)

    def fields(self, **kinds: type) -> dict[str, Any]:
        """Returns the body's fields that are not null."""
        try:
            body = json.loads(self.request.body or "{}")
        except (ValueError, RecursionError) as error:
            self.refuse(400, f"the body is not JSON: {error}")
        if not isinstance(body, dict):
            self.refuse(400, "the body is not a JSON object")
        given = {name: value for name, value in body.items() if value is not None}
        for name, value in given.items():
            if name not in kinds or not isinstance(value, kinds[name]):
                self.refuse(400, f"the option {name[:100]!r} is not supported by Glovebox, or has another type")
        if given.get("language", "python").lower() != "python":
            self.refuse(400, f"the language {given['language'][:100]!r} is not supported by Glovebox: only Python is")
        return given

    def kernel(self, context_id: str) -> Kernel:
        if context_id not in contexts:
            self.refuse(404, f"context {context_id[:100]!r} was not found")
        return contexts[context_id]


class Health(Handler):
    def get(self) -> None:
        self.write("OK")


class Execute(Handler):
    run: "asyncio.Task[None] | None" = None

    async def post(self) -> None:
        fields = self.fields(code=str, context_id=str, language=str, env_vars=dict)
        kernel, variables = self.kernel(fields.get("context_id", DEFAULT_CONTEXT)), fields.get("env_vars", {})
        for name, value in variables.items():
            if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
                self.refuse(400, f"{name[:100]!r} is not a variable with a value of text")
        self.set_header("Content-Type", "application/x-ndjson")
        self.run = asyncio.create_task(self.answer(kernel, fields.get("code", ""), variables))
        await asyncio.wait([self.run])
        if not self.run.cancelled():
            self.run.result()

    async def answer(self, kernel: Kernel, code: str, variables: dict[str, str]) -> None:
        async def send(line: dict[str, Any]) -> None:
            self.write(json.dumps(line) + "\n")
            await self.flush()

        try:
            await self.flush()
            await kernel.execute(code, variables, send)
            await send({"type": "end_of_execution"})
        except StreamClosedError:
            pass

    def on_connection_close(self) -> None:
        if self.run:
            self.run.cancel()


class Contexts(Handler):
    def get(self) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps([describe(context_id) for context_id in contexts]))

    async def post(self) -> None:
        cwd = os.path.join(HOME, self.fields(cwd=str, language=str).get("cwd", HOME))
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            self.refuse(400, f"{cwd[:200]!r} is not a directory that the sandbox's user can enter")
        if len(contexts) >= MAX_CONTEXTS:
            self.refuse(429, f"a sandbox has at most {MAX_CONTEXTS} contexts: remove one")
        context_id, kernel = str(uuid.uuid4()), Kernel(cwd)
        await kernel.restart()
        contexts[context_id] = kernel
        self.write(describe(context_id))


class Context(Handler):
    async def delete(self, context_id: str) -> None:
        kernel = self.kernel(context_id)
        if context_id == DEFAULT_CONTEXT:
            self.refuse(400, "the default context can be restarted, but not removed")
        del contexts[context_id]
        await kernel.stop()


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.kernel(context_id).restart()


async def main() -> None:
    # The port opens last, so that a ready service has its kernel.
    contexts[DEFAULT_CONTEXT] = Kernel(HOME, preload=True)
    await contexts[DEFAULT_CONTEXT].restart()
    routes: list[Any] = [
        ("/health", Health),
        ("/execute", Execute),
        ("/contexts", Contexts),
        ("/contexts/([^/]+)", Context),
        ("/contexts/([^/]+)/restart", Restart),
    ]
    Application(routes).listen(PORT, "127.0.0.1", max_body_size=MAX_BODY)
    await asyncio.Event().wait()


asyncio.run(main())
