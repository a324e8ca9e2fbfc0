#!/usr/bin/env python3
"""Asks a run's exported model, in a private Ollama, to call tools that it never saw in training.

Each request of datasets/quickstart-check.json is put with its own tool and others on offer, by default all
ten. Exits with 1 unless at least 17 of the 20 are answered with the right call.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from installed import SCRIPTS, peer

LEAST_RIGHT = 17
MODEL = "quickstart"
# Only turns a hang into a failure.
PATIENCE_SECONDS = 300

Json = dict[str, Any]


@contextmanager
def ollama_serving(modelfile: Path) -> Iterator[str]:
    """Starts Ollama on a free loopback port with MODEL created in a scratch folder, and yields its URL."""
    ollama = peer("ollama/bin/ollama")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    host = f"{address[0]}:{address[1]}"
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        env = os.environ | {
            "HOME": scratch,
            "OLLAMA_MODELS": scratch,
            "OLLAMA_HOST": host,
            "OLLAMA_NO_CLOUD": "1",
        }
        with log.open("wb") as sink:
            server = subprocess.Popen([ollama, "serve"], env=env, stdout=sink, stderr=sink)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not listening(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"Ollama did not start:\n{log.read_text()}")
                time.sleep(0.05)
            create: list[str | Path] = [ollama, "create", MODEL, "-f", modelfile]
            created = subprocess.run(create, env=env, capture_output=True, text=True, check=False)
            if created.returncode:
                sys.exit(f"Ollama refused {modelfile}:\n{created.stderr}")
            yield f"http://{host}"
        finally:
            server.terminate()
            server.wait()


def listening(address: tuple[str, int]) -> bool:
    with socket.socket() as client:
        return client.connect_ex(address) == 0


def ask(url: str, user: str, tools: list[Json]) -> Json:
    body = {
        "model": MODEL,
        "messages": [{"role": "user", "content": user}],
        "tools": tools,
        "stream": False,
        # One thread, since ggml's spin while they wait: on a busy machine two are many times slower.
        "options": {"temperature": 0, "num_predict": 128, "num_thread": 1},
    }
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/api/chat", json.dumps(body).encode(), PATIENCE_SECONDS) as response:
        message: Json = json.load(response)["message"]
    return message


def offer(tools: list[Json], name: str, count: int, rng: random.Random) -> list[Json]:
    """The tool of this name and `count - 1` others, in random order."""
    right = next(tool for tool in tools if tool["function"]["name"] == name)
    others = rng.sample([tool for tool in tools if tool is not right], count - 1)
    others.insert(rng.randrange(count), right)
    return others


def ignoring_case(arguments: Json) -> Json:
    return {key: value.casefold() if isinstance(value, str) else value for key, value in arguments.items()}


def score(url: str, check: Json, offered: int) -> int:
    """Prints each answer, and counts those that are the one expected call."""
    rng = random.Random(0)
    right = 0
    for request in check["requests"]:
        message = ask(url, request["user"], offer(check["tools"], request["name"], offered, rng))
        calls = [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", [])]
        expected = (request["name"], ignoring_case(request["arguments"]))
        correct = [(name, ignoring_case(arguments)) for name, arguments in calls] == [expected]
        right += correct
        answer = ", ".join(
            f"{name}({json.dumps(arguments, ensure_ascii=False)})" for name, arguments in calls
        )
        verdict = "right" if correct else "WRONG"
        print(f"  {verdict}  {request['user']} -> {answer or repr(message['content'])}", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder, such as checkpoints/quickstart")
    parser.add_argument("--offered", type=int, choices=range(1, 11), default=10, help="tools in a request")
    args = parser.parse_args()
    modelfile = args.run / "export/Modelfile"
    if not modelfile.is_file():
        sys.exit(f"{modelfile} is missing: run `tune export --gguf` first")
    check = json.loads((SCRIPTS.parent / "datasets/quickstart-check.json").read_bytes())

    with ollama_serving(modelfile) as url:
        right = score(url, check, args.offered)
    print(f"{right} of {len(check['requests'])} right with {args.offered} on offer")
    return 0 if right >= LEAST_RIGHT else 1


if __name__ == "__main__":
    sys.exit(main())
