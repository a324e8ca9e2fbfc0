#!/usr/bin/env python3
"""Checks and measures tune on this machine's first GPU, and prints a report in Markdown to send in.

It needs no network and ends within eight minutes. Run it on an idle card, with a Python that has PyTorch,
transformers and PEFT. Exits with 1 if a part fails or runs out of time.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
TOTAL_SECONDS = 470
GIB = 2**30
LIMIT_GIB = 22
LARGEST_RUNS = [("gemma3-12b", 24576), ("gemma3-27b", 4096)]
# Below this, PyTorch cannot train 12B on a bf16 base.
GIB_FOR_12B_IN_PYTORCH = 38


@dataclass
class Result:
    passed: bool
    stdout: str
    stderr: str = ""


def card_gib(field: str) -> float:
    query = ["nvidia-smi", "--id=0", f"--query-gpu=memory.{field}", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(query)) / 1024


class Runner:
    """Runs commands, each within its own time and what is left of the report's."""

    def __init__(self, tune: Path) -> None:
        self.tune = tune
        self.deadline = time.monotonic() + TOTAL_SECONDS

    def run(self, seconds: float, *command: str | Path, poll: Callable[[], None] = lambda: None) -> Result:
        deadline = min(self.deadline, time.monotonic() + seconds)
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(command, stdout=out, stderr=err, start_new_session=True)
            try:
                while process.poll() is None and time.monotonic() < deadline:
                    poll()
                    time.sleep(0.1)
                late = "" if process.poll() is not None else "Stopped: out of time.\n"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            passed = process.wait() == 0
            out.seek(0)
            err.seek(0)
            return Result(passed, out.read(), err.read()[-3000:] + late)

    def on_card(self, *arguments: str) -> list[str | Path]:
        return [self.tune, *arguments, "--set=train.device=cuda"]

    def script(self, seconds: float, name: str, *arguments: str) -> Result:
        return self.run(seconds, sys.executable, "-u", SCRIPTS / name, "--tune", self.tune, *arguments)

    def sanitizer(self) -> Result:
        if not shutil.which("compute-sanitizer"):
            return Result(False, "compute-sanitizer is not on the PATH; the CUDA toolkit has it.")
        return self.run(60, "compute-sanitizer", "--error-exitcode=1", *self.on_card("doctor", "--quick"))

    def memory(self, shape: str, length: int) -> Result:
        limit = f"--set=train.memory_limit={LIMIT_GIB}GiB"
        plan = self.on_card("plan", "--shape", shape, f"--set=data.max_len={length}", limit, "--json")
        planned = self.run(20, *plan)
        if not planned.passed:
            return planned
        used = [card_gib("used")]
        bench = self.on_card("bench", "--shape", shape, "--len", str(length), "--steps=1", limit)
        result = self.run(120, *bench, poll=lambda: used.append(card_gib("used")))
        peak, predicted = max(used) - used[0], json.loads(planned.stdout)["peak_bytes"] / GIB
        figures = (
            f"planned {predicted:.2f} GiB; by the driver's count {peak:.2f} GiB; allowed {LIMIT_GIB} GiB"
        )
        return Result(result.passed and peak <= LIMIT_GIB, result.stdout + figures, result.stderr)


def parts(runner: Runner) -> dict[str, tuple[str, Callable[[], Result]]]:
    """In the order of their worth, since the last may find no time left."""
    shape = "gemma3-12b" if card_gib("total") >= GIB_FOR_12B_IN_PYTORCH else "gemma3-4b"
    profile = runner.on_card("bench", "--shape=gemma3-12b", "--len=4096", "--steps=1", "--profile")
    bench = ["--device=cuda", f"--shape={shape}", f"--python={sys.executable}"]
    return {
        "operations": ("The operations", lambda: runner.run(150, *runner.on_card("doctor", "--large"))),
        "parity": ("Training beside PyTorch", lambda: runner.script(90, "train_parity.py")),
        "profile": ("A step, by operation", lambda: runner.run(90, *profile)),
        "speed": ("Speed beside PyTorch + PEFT", lambda: runner.script(180, "bench/step.py", *bench)),
        "memory-12b": ("Memory of 12B", lambda: runner.memory(*LARGEST_RUNS[0])),
        "memory-27b": ("Memory of 27B", lambda: runner.memory(*LARGEST_RUNS[1])),
        "sanitizer": ("compute-sanitizer", runner.sanitizer),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", type=Path, default=SCRIPTS.parent / "tune", help="default: the kit's")
    parser.add_argument("--only", action="append", metavar="PART", help="a name in brackets in the report")
    args = parser.parse_args()
    if not args.tune.is_file():
        sys.exit(f"{args.tune} is missing: name the binary with --tune")
    if not shutil.which("nvidia-smi"):
        sys.exit("nvidia-smi is missing: install NVIDIA's driver")
    # So that CUDA's first card is nvidia-smi's.
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"

    every_part = parts(Runner(args.tune.resolve()))
    if unknown := set(args.only or []) - every_part.keys():
        sys.exit(f"there is no part {', '.join(unknown)}; there are {', '.join(every_part)}")
    print("# tune on a GPU")
    failed = []
    for name in args.only or every_part:
        (title, part), start = every_part[name], time.monotonic()
        result = part()
        text = result.stdout if result.passed else f"{result.stdout}\n{result.stderr}"
        verdict = f"{'passed' if result.passed else 'FAILED'} in {time.monotonic() - start:.0f} s"
        shown = text.strip().replace(f"{Path.home()}/", "~/")
        print(f"\n## {title} [{name}]: {verdict}\n\n```\n{shown}\n```", flush=True)
        if not result.passed:
            failed.append(name)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nEvery part passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
