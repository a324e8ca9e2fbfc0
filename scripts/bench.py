#!/usr/bin/env python3
"""Measures a training step of tune beside PyTorch + PEFT, each in a process of its own.

Exits with 1 unless, on every shape, tune is 1.3 times as fast in at most half the peak memory.
Run it on a machine that is doing nothing else.
"""

import argparse
import json
import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from installed import SCRIPTS, peer

SHAPES = ["smollm2-135m", "gemma3-270m"]
LEAST_SPEED_RATIO = 1.3
MOST_MEMORY_RATIO = 0.5
# A dtype whose plain matmul is this many times slower than the other's cannot win, and may take hours.
HOPELESS = 3.0

Command = list[str | Path]
Figures = dict[str, Any]


def measure(*command: str | Path) -> Figures:
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} ended with status {done.returncode}")
    figures: Figures = json.loads(done.stdout)
    return figures


def processor() -> str:
    found = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{found[1] if found else platform.machine()}, {len(os.sched_getaffinity(0))} threads"


def report(ours: Figures, theirs: dict[str, Figures], their_matmul_rate: float) -> bool:
    """Prints one shape's table and verdict, and returns whether the goals are met."""
    flops_per_token = ours["model_flops_per_s"] / ours["tokens_per_s"]
    matmul_rate = max(ours["matmul_flops_per_s"], their_matmul_rate)
    print(f"{'':14}{'tokens/s':>10}{'peak MiB':>10}{'grad norm':>11}{'GFLOP/s':>9}{'of matmul':>11}")
    for name, row in {"tune": ours, **theirs}.items():
        rate = row["tokens_per_s"] * flops_per_token
        print(
            f"{name:14}{row['tokens_per_s']:10.1f}{row['peak_bytes'] / 2**20:10.0f}"
            f"{row['grad_norm'] or 0:11.4f}{rate / 1e9:9.1f}{rate / matmul_rate:11.0%}"
        )
    print(f"tune's matmul: {ours['matmul_flops_per_s'] / 1e9:.1f} GFLOP/s")

    rival = max(theirs, key=lambda name: theirs[name]["tokens_per_s"])
    speed, memory = (ours[key] / theirs[rival][key] for key in ("tokens_per_s", "peak_bytes"))
    print(f"against {rival}: {speed:.2f} times the speed, {memory:.2f} of the memory")
    goals = {
        f"the speed is under {LEAST_SPEED_RATIO} times the peer's": speed >= LEAST_SPEED_RATIO,
        f"the memory is over {MOST_MEMORY_RATIO} of the peer's": memory <= MOST_MEMORY_RATIO,
        "a gradient is zero or not finite": all(
            0 < (row["grad_norm"] or 0) < math.inf for row in (ours, theirs[rival])
        ),
    }
    for failure, met in goals.items():
        if not met:
            print(f"FAILED: {failure}")
    return all(goals.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, action="append", help="may be repeated (default: both)")
    parser.add_argument("--len", type=int, default=1024, help="tokens in the row (default: %(default)s)")
    parser.add_argument("--tune", type=Path, help="the binary to measure (default: build this checkout's)")
    args = parser.parse_args()

    cargo_run = ["cargo", "run", "--quiet", "--release", "--locked", "--bin", "tune", "--manifest-path"]
    tune: Command = [args.tune.resolve()] if args.tune else [*cargo_run, SCRIPTS.parent / "Cargo.toml", "--"]
    pytorch = [peer("python/bin/python"), SCRIPTS / "peers/bench_step.py"]

    print(processor())
    rates = {dtype: measure(*pytorch, "matmul", dtype)["matmul_flops_per_s"] for dtype in ("f32", "bf16")}
    best_rate = max(rates.values())
    dtypes = [dtype for dtype, rate in rates.items() if rate * HOPELESS > best_rate]
    for dtype, rate in rates.items():
        note = "" if dtype in dtypes else ", too slow to train in"
        print(f"PyTorch's {dtype} matmul: {rate / 1e9:.1f} GFLOP/s{note}")

    met = []
    for shape in args.shape or SHAPES:
        print(f"\n{shape}, {args.len} tokens", flush=True)
        ours = measure(*tune, "bench", "--shape", shape, "--len", str(args.len), "--json")
        theirs = {
            f"PyTorch {dtype}": measure(*pytorch, "step", dtype, shape, str(args.len)) for dtype in dtypes
        }
        met.append(report(ours, theirs, best_rate))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
