"""Prints, as JSON, the tools of a file as Ollama's Python client sends them.

Usage: ollama_client.py TOOLS_FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

import httpx
import ollama


def print_tools(request: Any) -> Any:
    print(json.dumps(json.loads(request.content)["tools"]))
    return httpx.Response(200, json={"message": {"role": "assistant"}})


if __name__ == "__main__":
    client = ollama.Client(transport=httpx.MockTransport(print_tools))
    client.chat("any", tools=json.loads(Path(sys.argv[1]).read_bytes()))
