#!/usr/bin/env python3
"""Trains the smoke preset for an hour, with its checkpoints and its report, and watches the resident memory.

Exits with 1 if the last quarter's median is over 2% above the second's.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import all_met, binary, json_lines, parser


def resident_mib(pid: int) -> float:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else sys.exit("training has ended early")


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--minutes", type=int, default=60)
    args = arguments.parse_args()
    settings = ["--set=train.max_steps=1000000", "--set=train.lr=1e-4", "--set=train.save_every=50"]
    with tempfile.TemporaryDirectory() as folder:
        command = [str(binary(args.tune)), "train", "--config=smoke", *settings]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as training:
            sizes = []
            for _ in range(60 * args.minutes):
                time.sleep(1)
                sizes.append(resident_mib(training.pid))
            training.terminate()
        steps = len(json_lines(Path(folder) / "checkpoints/smoke/metrics.jsonl"))
    quarter = len(sizes) // 4
    medians = [statistics.median(sizes[n * quarter :][:quarter]) for n in range(4)]
    print(f"{steps} steps; MiB by quarter:", *(f"{median:.1f}" for median in medians))
    return 0 if all_met({"memory grows": medians[3] <= 1.02 * medians[1]}) else 1


if __name__ == "__main__":
    sys.exit(main())
