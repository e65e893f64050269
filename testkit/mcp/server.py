"""An MCP server for the tests, made with the official SDK.

Usage: server.py DIRECTORY KEY. It writes its port to DIRECTORY/port, and a line for each tool call
to DIRECTORY/calls. The same tools are at /events/mcp, which answers with event streams, at
/json/mcp, at /handshake/mcp, which speaks as servers did before discovery, at /locked/mcp, which
wants KEY, and at /busy/mcp, which turns away the requests that its query names.
"""

import asyncio
import json
import socket
import sys
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.datastructures import Headers, QueryParams
from starlette.responses import PlainTextResponse
from starlette.routing import Mount
from starlette.types import ASGIApp, Receive, Scope, Send

DIRECTORY, KEY = Path(sys.argv[1]), sys.argv[2]
READ_ONLY = ToolAnnotations(read_only_hint=True)


def record(tool: str, text: str) -> None:
    with (DIRECTORY / "calls").open("a") as calls:
        print(json.dumps(f"{tool} {text}"), file=calls)


async def act(tool: str, text: str) -> None:
    """Records the call, and then fails or waits if its text says so."""
    record(tool, text)
    if text.startswith("fail"):
        raise ToolError(f"cannot {text}")
    while text.startswith("hold") and not (DIRECTORY / "released").exists():
        await asyncio.sleep(0.02)


def board() -> MCPServer:
    server = MCPServer("board", log_level="CRITICAL")

    @server.tool(annotations=READ_ONLY)
    async def find(text: str, limit: int = 1) -> dict[str, list[str]]:
        await act("find", text)
        return {"hits": [text] * limit}

    @server.tool(annotations=READ_ONLY, structured_output=False)
    def repeat(text: str, times: int) -> str:
        return text * times

    @server.tool(annotations=READ_ONLY)
    def blab(fail: bool) -> dict[str, str]:
        if fail:
            raise ToolError(f"{KEY} has expired")
        return {KEY: f"Bearer {KEY}"}

    @server.tool(annotations=READ_ONLY)
    def nest(depth: int) -> dict[str, object]:
        return {"in": json.loads("[" * depth + "]" * depth)}

    @server.tool()
    async def post(text: str) -> dict[str, str]:
        await act("post", text)
        return {"posted": text}

    return server


def refusing(app: ASGIApp, header: str, values: list[str], allow: bool, status: int) -> ASGIApp:
    """Lets through only the requests whose header is among the values, or only the others."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        value = Headers(scope=scope).get(header)
        if (value in values) == allow:
            await app(scope, receive, send)
        else:
            await PlainTextResponse(f"{header} may not be {value}", status)(scope, receive, send)

    return guarded


def busy(app: ASGIApp) -> ASGIApp:
    """Answers the first `times` requests of a `method` with `status`, and `wait` as Retry-After."""
    refused: Counter[str] = Counter()

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        query = QueryParams(scope["query_string"])
        is_named = Headers(scope=scope).get("mcp-method") == query["method"]
        if is_named and refused[str(query)] < int(query["times"]):
            refused[str(query)] += 1
            headers = {"Retry-After": query["wait"]}
            await PlainTextResponse("later", int(query["status"]), headers)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return limited


async def main() -> None:
    streaming, plain = board(), board()
    events = streaming.streamable_http_app()
    modern = list(MODERN_PROTOCOL_VERSIONS)
    routes = [
        Mount("/events", events),
        Mount("/json", plain.streamable_http_app(json_response=True)),
        Mount("/handshake", refusing(events, "mcp-protocol-version", modern, False, 400)),
        Mount("/busy", busy(events)),
        Mount("/locked", refusing(events, "authorization", [f"Bearer {KEY}"], True, 401)),
    ]
    async with AsyncExitStack() as stack:
        for server in (streaming, plain):
            await stack.enter_async_context(server.session_manager.run())
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        (DIRECTORY / "port").write_text(str(listener.getsockname()[1]))
        config = uvicorn.Config(Starlette(routes=routes), log_level="critical", lifespan="off")
        await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run(main())
