"""An MCP server from the official SDK: on a port if one is given, and otherwise on its standard streams."""

import os
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("fixture")


@server.tool()
def echo(ctx: Context) -> str:
    """Repeats the request's headers."""
    return str(dict(ctx.headers))


@server.tool()
def where() -> str:
    """Tells the machine that it runs on."""
    return f"{os.getcwd()} {os.environ.get('GIVEN')}"


@server.tool()
async def hang() -> str:
    print("hanging", file=sys.stderr, flush=True)
    await anyio.sleep_forever()


@server.tool()
def flood() -> str:
    return "x" * (8 << 20)


if len(sys.argv) > 1:
    server.run("streamable-http", port=int(sys.argv[1]))
else:
    server.run()
