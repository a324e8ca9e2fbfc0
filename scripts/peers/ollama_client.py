"""Prints, as JSON, the tools of a file as Ollama's Python client sends them.

Usage: ollama_client.py FILE, which is a JSON list of tools, or Python whose public functions are the tools.
"""

import inspect
import json
import runpy
import sys
from pathlib import Path
from typing import Any

import httpx
import ollama


def print_tools(request: Any) -> Any:
    print(json.dumps(json.loads(request.content)["tools"]))
    return httpx.Response(200, json={"message": {"role": "assistant"}})


def read_tools(path: Path) -> Any:
    if path.suffix != ".py":
        return json.loads(path.read_bytes())
    defined = runpy.run_path(str(path), run_name="tools").items()
    return [
        one
        for name, one in defined
        if inspect.isfunction(one) and one.__module__ == "tools" and name[0] != "_"
    ]


if __name__ == "__main__":
    client = ollama.Client(transport=httpx.MockTransport(print_tools))
    client.chat("any", tools=read_tools(Path(sys.argv[1])))
