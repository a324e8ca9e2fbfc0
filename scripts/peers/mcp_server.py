"""A stdio MCP server on whichever Python SDK is on the path.

Usage: mcp_server.py SECONDS_TO_START
"""

import importlib
import sys
import time


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


if __name__ == "__main__":
    time.sleep(float(sys.argv[1]))
    sdk = importlib.import_module("mcp.server")
    # Version 2 renamed the class.
    server = (getattr(sdk, "MCPServer", None) or sdk.FastMCP)("sums")
    server.add_tool(add)
    server.run()
