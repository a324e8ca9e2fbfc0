#!/usr/bin/env python3
"""Trains a small Gemma 3 with tune on a device and with PyTorch + PEFT in f32, and compares each step.

Run it with a Python that has PyTorch, transformers and PEFT. Exits with 1 if the runs part.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
STEPS = 10
LR = 1e-3
# With a warm-up the first step changes nothing, so its checkpoint holds the adapter to start PyTorch from.
WARMUP = 0.1
# Of a loss or a gradient norm, relative to PyTorch's.
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2}
# Every step holds all the examples, so their order cannot differ.
CONFIG = f"""
[model]
id = "model"
base = "bf16"
[data]
sources = ["builtin:smoke"]
holdout = 0.85
[augment]
tool_removed = 0
value_withheld = 0
no_tool = 0
[lora]
dropout = 0.0
[train]
max_steps = {STEPS}
examples_per_step = 1000
lr = {LR}
warmup = {WARMUP}
decision_weight = 1
eval_questions = 0
save_every = 1
keep_last = {STEPS}
"""

Json = dict[str, Any]


def output(scratch: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    # A fall back on safer kernels must not pass unseen.
    print(*(line for line in done.stderr.splitlines(True) if line.startswith("Device:")), sep="", end="")
    return done.stdout


def lines(text: str) -> list[Json]:
    return [json.loads(line) for line in text.splitlines()]


def pytorch_run(scratch: Path, tune: Path) -> Json:
    examples = [
        {"ids": example["ids"], "learned": [label != -100 for label in example["labels"]]}
        for example in lines(output(scratch, tune, "inspect", "--json"))
        if example["split"] == "train"
    ]
    job = {
        "task": "train",
        "model": "model",
        "base": "bf16",
        "adapter": "f32/step-1/adapter",
        "examples": examples,
        "steps": [list(range(len(examples)))] * STEPS,
        "lr": LR,
        "warmup": WARMUP,
        "schedule": "cosine",
        "weight_decay": 0.0,
        "clip_norm": 1.0,
        "out": ".",
    }
    (scratch / "job.json").write_text(json.dumps(job))
    return lines(output(scratch, sys.executable, SCRIPTS / "peers/peft_reference.py", "job.json"))[-1]


def compare(scratch: Path, tune: Path, device: str) -> bool:
    output(scratch, tune, "prepare", "--config", "smoke.toml")
    tokenizer = Path(os.environ["XDG_CACHE_HOME"], "tooltune/tiny-gemma3/tokenizer.json")
    output(scratch, sys.executable, SCRIPTS / "peers/wide_head_gemma.py", tokenizer, "model")
    (scratch / "tune.toml").write_text(CONFIG)
    for precision in TOLERANCES:
        keys = {"device": device, "precision": precision, "out": precision}
        output(scratch, tune, "train", *(f"--set=train.{key}={value}" for key, value in keys.items()))
    theirs = pytorch_run(scratch, tune)
    print(f"PyTorch's loss falls from {theirs['loss'][0]:.4f} to {theirs['loss'][-1]:.4f} in {STEPS} steps")

    agree = True
    for precision, tolerance in TOLERANCES.items():
        ours = lines((scratch / precision / "metrics.jsonl").read_text())
        for key in ("loss", "grad_norm"):
            error = max(abs(step[key] / value - 1) for step, value in zip(ours, theirs[key], strict=True))
            verdict = "ok" if error <= tolerance else "FAILED"
            print(f"{precision:5}{key:10} {verdict:7}error {error:.1e} of {tolerance:.0e} allowed")
            agree &= error <= tolerance
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", type=Path, required=True, help="the binary")
    parser.add_argument("--device", default="cuda", help="as train.device (default: %(default)s)")
    parser.add_argument("--cache", type=Path, help="an XDG_CACHE_HOME with compiled kernels (default: none)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = str(args.cache.resolve() if args.cache else scratch)
        return 0 if compare(Path(scratch), args.tune.resolve(), args.device) else 1


if __name__ == "__main__":
    sys.exit(main())
