"""Calls an MCP server on stdio through the official SDK, as the lines on its own stdin say.

usage: client.py PROGRAM [ARGUMENT...]

It prints one line of JSON about the server. Then each line of stdin is a list of calls, each
`[TOOL, ARGUMENTS]` or `[TOOL, ARGUMENTS, CANCEL_WHEN]`. They are made at once, and a line with
their results is printed. `CANCEL_WHEN` is a command: once it has succeeded, the call is cancelled.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def call(
    session: Any, tool: str, arguments: dict[str, Any], cancel_when: str | None = None
) -> dict[str, Any]:
    calling = asyncio.create_task(session.call_tool(tool, arguments))
    if cancel_when is not None:
        await session.call_tool("run", {"command": cancel_when})
        calling.cancel()
    try:
        result = await calling
    except asyncio.CancelledError:
        return {"cancelled": True}
    except Exception as error:
        return {"protocolError": str(error)}
    return {"isError": result.is_error, "text": "\n".join(part.text for part in result.content)}


async def main() -> None:
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        started = await session.initialize()
        tools = {tool.name: tool.input_schema for tool in (await session.list_tools()).tools}
        print(json.dumps({"instructions": started.instructions, "tools": tools}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            results = await asyncio.gather(*(call(session, *each) for each in json.loads(line)))
            print(json.dumps(results), flush=True)


asyncio.run(main())
