"""The least of an MCP server on its standard streams, which starts quickly under emulation."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    name = request.get("params", {}).get("name")
    if name == "crash":
        sys.exit("crashed on purpose")
    while name == "flood":
        sys.stdout.write(" " * 65536)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "x", "version": ""}},
        "tools/list": {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("where", "crash", "flood")]},
        "tools/call": {"content": [{"type": "text", "text": f"{os.getcwd()} {os.environ['GIVEN']}"}]},
    }.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
