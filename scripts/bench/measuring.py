"""What the benchmark scripts share."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from installed import SCRIPTS

Json = dict[str, Any]

# With these keys, tune trains on the rows as they are, as its peers do.
NO_NEGATIVES = {"augment.tool_removed": 0, "augment.value_withheld": 0, "augment.no_tool": 0}
PLAIN = NO_NEGATIVES | {"train.decision_weight": 1, "train.examples_per_tool_list": 1}


def toml(keys: Json) -> str:
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def flags(keys: Json) -> list[str]:
    return [f"--set={key}={value}" for key, value in keys.items()]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tune", type=Path, help="the binary to measure (default: build this checkout's)")
    return parser


def binary(given: Path | None) -> Path:
    if given:
        return given.resolve()
    build = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--bin",
        "tune",
        "--message-format=json-render-diagnostics",
    ]
    messages = output(*build, cwd=SCRIPTS.parent).splitlines()
    return Path(next(path for line in messages if (path := json.loads(line).get("executable"))))


def output(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} ended with status {done.returncode}")
    return done.stdout


def measure(*command: str | Path, cwd: Path | None = None) -> Any:
    return json.loads(output(*command, cwd=cwd))


def json_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def real_data() -> Path:
    return Path(
        os.environ.get("TUNE_TEST_DATA") or sys.exit("set TUNE_TEST_DATA: see docs/testing.md")
    ).resolve()


def processor() -> str:
    found = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} threads"


def all_met(goals: dict[str, bool]) -> bool:
    """Each key says how its goal would have been missed."""
    for failure in (failure for failure, met in goals.items() if not met):
        print(f"FAILED: {failure}")
    return all(goals.values())
