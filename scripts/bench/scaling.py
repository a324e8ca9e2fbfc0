#!/usr/bin/env python3
"""Measures how a training step on the CPU grows with the length of its row, and with threads.

Exits with 1 if memory grows faster than the length, or time faster than the model's FLOPs.
Run it on a machine that is doing nothing else.
"""

import os
import sys
from pathlib import Path

from measuring import Json, all_met, binary, measure, parser, processor

LENGTHS = (1024, 4096, 10240)


def step(tune: Path, shape: str, length: int, threads: int) -> Json:
    bench = ["bench", "--json", "--set=train.device=cpu", f"--shape={shape}", f"--len={length}"]
    timed = "3" if length == LENGTHS[0] else "1"
    figures: Json = measure("env", f"RAYON_NUM_THREADS={threads}", tune, *bench, "--steps", timed)
    print(
        f"{length:8}{threads:9}{figures['tokens_per_s']:10.1f}{figures['model_flops_per_s'] / 1e9:9.1f}"
        f"{figures['peak_bytes'] / 2**20:10.0f}{figures['grad_norm']:11.4f}",
        flush=True,
    )
    return figures


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--shape", default="smollm2-135m", help="as for `tune bench`")
    args = arguments.parse_args()
    tune, threads = binary(args.tune), len(os.sched_getaffinity(0))
    print(f"{processor()}\n{args.shape}\n  tokens  threads  tokens/s  GFLOP/s  peak MiB  grad norm")
    alone = step(tune, args.shape, LENGTHS[0], 1)
    short, *_, long = (step(tune, args.shape, length, threads) for length in LENGTHS)

    memory, rate = (long[key] / short[key] for key in ("peak_bytes", "model_flops_per_s"))
    length = LENGTHS[-1] / LENGTHS[0]
    print(f"{threads} threads are {short['tokens_per_s'] / alone['tokens_per_s']:.2f} times as fast as one")
    print(f"{length:.0f} times the length: {memory:.1f} times the memory, {1 / rate:.2f} of the time a FLOP")
    goals = {
        "memory grows faster than the length": memory <= length,
        "time grows faster than the FLOPs": rate >= 1,
    }
    return 0 if all_met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
