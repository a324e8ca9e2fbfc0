#!/usr/bin/env python3
"""Checks and measures tune on this machine's first GPU, and prints a report in Markdown to send in.

It needs no network and ends within ten minutes. Run it on an idle card, with a Python that has PyTorch,
transformers and PEFT. Exits with 1 if a part fails, warns or runs out of time.
"""

import argparse
import contextlib
import json
import os
import re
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
LEAST_SHARE_OF_MATMUL = 0.6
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


@dataclass
class Part:
    title: str
    # The time that is kept for it. It may also use what the parts before it have left.
    seconds: int
    run: Callable[[], Result]


class Runner:
    """Runs commands, and stops them at `deadline`."""

    def __init__(self, tune: Path) -> None:
        self.tune = tune
        self.deadline = 0.0

    def run(self, *command: str | Path, poll: Callable[[], None] = lambda: None) -> Result:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(command, stdout=out, stderr=err, start_new_session=True)
            try:
                while process.poll() is None and time.monotonic() < self.deadline:
                    poll()
                    time.sleep(0.1)
                late = "" if process.poll() is not None else "Stopped: out of time.\n"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            passed = process.wait() == 0
            out.seek(0)
            err.seek(0)
            stderr = err.read()
            # A run on slower kernels, or without cuBLAS, must not pass for a measure of the real ones.
            warnings = [line for line in stderr.splitlines(True) if line.startswith("warning: ")]
            shown = "".join(line for line in warnings if line not in stderr[-3000:]) + stderr[-3000:] + late
            return Result(passed and not warnings, out.read(), shown)

    def on_card(self, *arguments: str) -> list[str | Path]:
        return [self.tune, *arguments, "--set=train.device=cuda"]

    def script(self, name: str, *arguments: str) -> Result:
        return self.run(sys.executable, "-u", SCRIPTS / name, "--tune", self.tune, *arguments)

    def bench(self, shape: str, length: int, *options: str) -> list[str | Path]:
        """The part `quick` has checked the kernels."""
        return self.on_card("bench", f"--shape={shape}", f"--len={length}", "--unchecked", *options)

    def profile(self) -> Result:
        result = self.run(*self.bench("gemma3-12b", 4096, "--steps=3", "--profile"))
        rates = re.search(r"([\d.]+) GFLOP/s, \d+% of a plain matmul's ([\d.]+)", result.stdout)
        share = float(rates[1]) / float(rates[2]) if rates else 0.0
        verdict = f"\n{share:.1%} of the matmul rate; the goal is {LEAST_SHARE_OF_MATMUL:.0%}"
        return Result(
            result.passed and share >= LEAST_SHARE_OF_MATMUL, result.stdout + verdict, result.stderr
        )

    def sanitizer(self) -> Result:
        if not shutil.which("compute-sanitizer"):
            return Result(False, "compute-sanitizer is not on the PATH; the CUDA toolkit has it.")
        return self.run("compute-sanitizer", "--error-exitcode=1", *self.on_card("doctor", "--quick"))

    def memory(self, shape: str, length: int) -> Result:
        limit = f"--set=train.memory_limit={LIMIT_GIB}GiB"
        plan = self.on_card("plan", "--shape", shape, f"--set=data.max_len={length}", limit, "--json")
        planned = self.run(*plan)
        if not planned.passed:
            return planned
        used = [card_gib("used")]
        bench = self.bench(shape, length, "--steps=1", limit)
        result = self.run(*bench, poll=lambda: used.append(card_gib("used")))
        peak, predicted = max(used) - used[0], json.loads(planned.stdout)["peak_bytes"] / GIB
        figures = (
            f"planned {predicted:.2f} GiB; by the driver's count {peak:.2f} GiB; allowed {LIMIT_GIB} GiB"
        )
        return Result(result.passed and peak <= LIMIT_GIB, result.stdout + figures, result.stderr)


def parts(runner: Runner, cache: str) -> dict[str, Part]:
    """In the order of their worth, for a card that may be taken away."""
    shape = "gemma3-12b" if card_gib("total") >= GIB_FOR_12B_IN_PYTORCH else "gemma3-4b"
    step = ["bench/step.py", "--device=cuda", f"--shape={shape}", f"--python={sys.executable}"]
    quick, large = (runner.on_card("doctor", depth) for depth in ("--quick", "--large"))
    parity = ["train_parity.py", f"--cache={cache}"]
    return {
        "quick": Part("The card, and the kernels of real models", 60, lambda: runner.run(*quick)),
        "profile": Part("A step, by operation", 70, runner.profile),
        "operations": Part("The operations", 100, lambda: runner.run(*large)),
        "parity": Part("Training beside PyTorch", 80, lambda: runner.script(*parity)),
        "memory-12b": Part("Memory of 12B", 60, lambda: runner.memory(*LARGEST_RUNS[0])),
        "memory-27b": Part("Memory of 27B", 40, lambda: runner.memory(*LARGEST_RUNS[1])),
        "sanitizer": Part("compute-sanitizer", 60, runner.sanitizer),
        "speed": Part("Speed beside PyTorch + PEFT", 100, lambda: runner.script(*step)),
    }


def set_up_environment(cache: str) -> None:
    toolkit = os.environ.get("CUDA_PATH", "/usr/local/cuda")
    # tune asks the first python3 on the PATH for NVIDIA's packages. The toolkit has compute-sanitizer.
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), f"{toolkit}/bin"]
    os.environ["PATH"] = os.pathsep.join(folders)
    # So that CUDA's first card is nvidia-smi's.
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    # The parts share their compiled kernels, even where the home folder cannot be written.
    os.environ["XDG_CACHE_HOME"] = cache
    os.environ["HF_HUB_OFFLINE"] = "1"


def report(runner: Runner, every_part: dict[str, Part], only: list[str]) -> int:
    if unknown := set(only) - every_part.keys():
        sys.exit(f"there is no part {', '.join(unknown)}; there are {', '.join(every_part)}")
    names = only or list(every_part)
    end = time.monotonic() + sum(part.seconds for part in every_part.values())
    print("# tune on a GPU")
    failed = []
    for index, name in enumerate(names):
        part, start = every_part[name], time.monotonic()
        runner.deadline = end - sum(every_part[later].seconds for later in names[index + 1 :])
        result = part.run()
        text = result.stdout if result.passed else f"{result.stdout}\n{result.stderr}"
        verdict = f"{'passed' if result.passed else 'FAILED'} in {time.monotonic() - start:.0f} s"
        shown = text.strip().replace(f"{Path.home()}/", "~/")
        print(f"\n## {part.title} [{name}]: {verdict}\n\n```\n{shown}\n```", flush=True)
        if not result.passed:
            failed.append(name)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nEvery part passed.")
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", type=Path, default=SCRIPTS.parent / "tune", help="default: the kit's")
    parser.add_argument("--only", action="append", metavar="PART", help="a name in brackets in the report")
    args = parser.parse_args()
    if not args.tune.is_file():
        sys.exit(f"{args.tune} is missing: name the binary with --tune")
    if not shutil.which("nvidia-smi"):
        sys.exit("nvidia-smi is missing: install NVIDIA's driver")
    with tempfile.TemporaryDirectory() as cache:
        set_up_environment(cache)
        runner = Runner(args.tune.resolve())
        return report(runner, parts(runner, cache), args.only or [])


if __name__ == "__main__":
    sys.exit(main())
