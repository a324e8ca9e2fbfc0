#!/usr/bin/env python3
"""Times `tune eval` beside llama-server, on BFCL questions and on requests under one long prompt.

Both get the same tokens and decode greedily. tune runs the run's base and adapter, and its time is its whole
process. llama-server runs their export in q8_0 with its prompt cache on. Its time is only that of the
requests, at the best of several numbers of slots. Exits with 1 unless tune is faster on both workloads.
Run it on a machine that is doing nothing else.
"""

import argparse
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import long_prompt
from installed import peer
from measuring import (
    NO_NEGATIVES,
    Json,
    all_met,
    binary,
    flags,
    json_lines,
    measure,
    output,
    parser,
    processor,
)

MAX_TOKENS = 160
SLOTS = (4, 16, 1)
# Requests to the server on this machine must not go through a proxy.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def bfcl_rows(count: int) -> list[Json]:
    """The answer is made up, since only the time counts."""
    answer = {"role": "assistant", "content": "No"}
    questions = long_prompt.bfcl_questions()[:count]
    return [{"tools": row["function"], "messages": [*row["question"][0], answer]} for row in questions]


WORKLOADS: dict[str, Callable[[int], list[Json]]] = {"bfcl": bfcl_rows, "long-prompt": long_prompt.rows}


def request(url: str, body: Json | None = None, timeout: float = 10) -> Any:
    data = None if body is None else json.dumps(body).encode()
    message = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with DIRECT.open(message, timeout=timeout) as response:
        return json.load(response)


@contextmanager
def llama_server(command: list[str], slots: int, slot_tokens: int) -> Iterator[str]:
    """`command` names the program and its model. Yields the address once that is loaded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    threads = os.environ.get("RAYON_NUM_THREADS") or len(os.sched_getaffinity(0))
    options = {"host": "127.0.0.1", "port": port, "threads": threads}
    options |= {"parallel": slots, "ctx-size": slots * slot_tokens}
    command = command + [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_ready(url):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(f"llama-server ended with status {server.returncode}:\n{log.read()}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def is_ready(url: str) -> bool:
    try:
        request(f"{url}/health")
    except OSError:
        return False
    return True


def serve(command: list[str], prompts: list[list[int]], slots: int, limit: float) -> float:
    """The seconds that llama-server takes. They are infinite if it had to be stopped at `limit`."""
    with llama_server(command, slots, max(map(len, prompts)) + MAX_TOKENS + 1) as url:
        started = time.perf_counter()

        def ask(prompt: list[int]) -> Any:
            body = {"prompt": prompt, "n_predict": MAX_TOKENS, "temperature": 0, "cache_prompt": True}
            left = started + limit - time.perf_counter()
            try:
                return request(f"{url}/completion", body, left) if left > 0 else None
            except TimeoutError:
                return None

        # Sorted as tune sorts them, so that neighbours share the most.
        with ThreadPoolExecutor(slots) as clients:
            answers = list(clients.map(ask, sorted(prompts)))
        seconds = time.perf_counter() - started
    name = f"llama-server, {slots} slots"
    if None in answers:
        print(f"{name}: stopped after {seconds:.1f} s, with {answers.count(None)} requests left", flush=True)
        return math.inf
    read, written = (sum(answer["timings"][key] for answer in answers) for key in ("prompt_n", "predicted_n"))
    cut_off = sum(answer["stop_type"] == "limit" for answer in answers)
    print(f"{name}: {seconds:.1f} s; read {read} tokens, wrote {written}, {cut_off} cut off", flush=True)
    return seconds


def compare(tune: Path, server: list[str], rows: list[Json], folder: Path, args: argparse.Namespace) -> bool:
    """Returns whether tune is faster."""
    run = args.run.resolve()
    (folder / "rows.json").write_text(json.dumps(rows))
    keys = ["data.sources=rows.json", "data.dedupe=false", "data.holdout=0", "data.max_example_len=4096"]
    inspect = ["inspect", "--json", *(f"--set={key}" for key in keys), *flags(NO_NEGATIVES)]
    lines = output(tune, *inspect, "--config", run / "config.toml", cwd=folder).splitlines()
    prompts = [example["ids"][: example["labels"].count(-100)] for example in map(json.loads, lines)]
    shared = len(os.path.commonprefix(prompts))
    print(f"{len(prompts)} prompts of {sum(map(len, prompts))} tokens; all share the first {shared}")

    options = [f"--max-tokens={MAX_TOKENS}", "--temperature=0", "--only=tuned", "--suite=rows.json"]
    options += ["--report=report.html", "--answers=answers.jsonl"]
    started = time.perf_counter()
    measure(tune, "eval", "--json", "--run", run, *options, cwd=folder)
    ours = time.perf_counter() - started
    answers = json_lines(folder / "answers.jsonl")
    if len(answers) != len(prompts):
        sys.exit(f"tune answered {len(answers)} requests, and llama-server would get {len(prompts)}")
    print(f"tune: {ours:.1f} s; {sum(answer['cut_off'] for answer in answers)} cut off", flush=True)

    theirs = math.inf
    for slots in args.slots or SLOTS:
        theirs = min(theirs, serve(server, prompts, slots, min(theirs, args.patience * ours)))
    speed = min(theirs / ours, args.patience)
    print(f"{'over ' if theirs == math.inf else ''}{speed:.2f} times the speed")
    return bool(speed > 1)


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("run", type=Path, help="a finished run of SmolLM2 that has learned to call tools")
    arguments.add_argument("--workload", action="append", choices=WORKLOADS, help="may be repeated")
    arguments.add_argument("--slots", action="append", type=int, help=f"may be repeated (default: {SLOTS})")
    arguments.add_argument("--count", type=int, default=100, help="requests in each workload")
    arguments.add_argument(
        "--patience", type=float, default=3, help="stop llama-server at this many times tune's time"
    )
    arguments.add_argument("--llama-server", type=Path, help="another build (default: the tests' peer)")
    args = arguments.parse_args()
    tune, run = binary(args.tune), args.run.resolve()
    print(processor())
    goals = {}
    with tempfile.TemporaryDirectory() as scratch:
        export = measure(
            tune, "export", "--json", "--run", run, "--quant=q8_0", "--out", Path(scratch, "export")
        )
        program = args.llama_server or peer("llama.cpp/bin/llama-server")
        server = [str(program), "--offline", "--model", export["gguf"]]
        for name in args.workload or WORKLOADS:
            print(f"\n{name}", flush=True)
            folder = Path(tempfile.mkdtemp(dir=scratch))
            rows = WORKLOADS[name](args.count)
            goals[f"tune is not the faster on {name}"] = compare(tune, server, rows, folder, args)
    return 0 if all_met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
