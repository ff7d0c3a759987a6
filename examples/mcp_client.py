"""Uses fumehood as an MCP host does, through the official client (pip install mcp).

sudo fumehood mcp setup > mcp.json
python3 examples/mcp_client.py mcp.json
"""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def main(configuration: Path) -> None:
    server = StdioServerParameters(**json.loads(configuration.read_text())["mcpServers"]["fumehood"])
    async with Client(server) as client:
        print("Tools:", ", ".join(tool.name for tool in (await client.list_tools()).tools))
        for name, arguments in [
            ("run_code", {"code": "sum(n * n for n in range(10))"}),
            ("run_command", {"command": "curl -sS https://example.com"}),
        ]:
            result = await client.call_tool(name, arguments)
            print(f"\n{name}:", *(part.text for part in result.content if isinstance(part, TextContent)))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
