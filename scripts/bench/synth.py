#!/usr/bin/env python3
"""Measures how `tune synth` grows with its rows and with its tools.

Exits with 1 unless ten times the rows, and ten times the tools, take at most twelve times as long, in under
1 GiB. Each tool has a template of its own. The time is the processor's, which a slow disk does not change.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import all_met, binary, parser, processor, toml

ROWS, TOOLS, GROWTH = 10_000, 200, 10
MOST_TIME_RATIO = 12
MOST_BYTES = 2**30
PHRASINGS = ["Find {id} in {place} with", "Where is {id}, near {place}? Try", "{place}, item {id}, by way of"]


def write_inputs(folder: Path, count: int) -> None:
    text = {"type": "string", "description": "Where to look, as the name of a site or of a room in it."}
    schema = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}, "place": text}}
    names = [f"lookup_{number}" for number in range(count)]
    tools = [
        {"name": name, "description": f"Look an item up with {name}.", "parameters": schema} for name in names
    ]
    (folder / "tools.json").write_text(json.dumps(tools))
    values = toml(
        {"values.id": list(range(500)), "values.place": [f"site {number}" for number in range(500)]}
    )
    arguments = {"arguments.id": "{id}", "arguments.place": "{place}"}
    examples = (
        toml({"tool": name, "say": [f"{say} {name}" for say in PHRASINGS]} | arguments) for name in names
    )
    (folder / "templates.toml").write_text("[[example]]\n".join([values, *examples]))


def seconds_and_bytes(tune: Path, rows: int, tools: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch), tools)
        command = [str(tune), "synth", "--templates", "templates.toml", "--count", str(rows)]
        process = subprocess.Popen(command, cwd=scratch, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("tune synth failed")
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    print(f"{rows:7} rows of {tools:5} tools: {seconds:6.2f} s, {peak / 2**20:5.0f} MiB", flush=True)
    return seconds, peak


def main() -> int:
    tune = binary(parser(__doc__).parse_args().tune)
    print(processor())
    small, _ = seconds_and_bytes(tune, ROWS, TOOLS)
    goals = {}
    for name, sizes in {"rows": (GROWTH * ROWS, TOOLS), "tools": (ROWS, GROWTH * TOOLS)}.items():
        seconds, peak = seconds_and_bytes(tune, *sizes)
        print(f"{GROWTH} times the {name} take {seconds / small:.1f} times as long")
        goals[f"more {name} take over {MOST_TIME_RATIO} times as long"] = seconds <= MOST_TIME_RATIO * small
        goals[f"more {name} take over 1 GiB"] = peak < MOST_BYTES
    return 0 if all_met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
