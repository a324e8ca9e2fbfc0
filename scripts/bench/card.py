#!/usr/bin/env python3
"""Audits the work that Gemma 3 12B gives a CUDA card, with no card. Exits with 1 if a goal is missed.

It runs `tune bench` on the idle emulated card, and counts one step in the log: see card_log.py.
Then it compiles that step's kernels for real cards: see card_code.py.
"""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import card_code
from card_log import LARGE, Launch, launches
from installed import SCRIPTS
from measuring import all_met, binary, parser

LAYERS, HIDDEN, MLP, VOCABULARY, QUERIES, KEYS = 48, 3840, 15360, 262208, 4096, 2048
QKV_WEIGHTS = HIDDEN * (QUERIES + 2 * KEYS)
AFTER_ATTENTION_WEIGHTS = HIDDEN * (QUERIES + 3 * MLP)
LAYER_WEIGHTS = QKV_WEIGHTS + AFTER_ATTENTION_WEIGHTS
TABLE_BYTES = VOCABULARY * HIDDEN * 2
TOKENS, LABELS = 4096, 1024
# A forward and a backward product for each matrix. The first layer's input needs no gradient, and after the
# last attention only the labelled tokens go on.
NEEDED_FLOPS = (
    4 * TOKENS * LAYERS * LAYER_WEIGHTS
    - 2 * TOKENS * QKV_WEIGHTS
    - 4 * (TOKENS - LABELS) * AFTER_ATTENTION_WEIGHTS
    + 4 * LABELS * VOCABULARY * HIDDEN
)
SEQUENCES, CONTEXT = 8, 2000
# Half a byte a weight, a byte for each block's scale and four for each group's; and the head.
WEIGHT_BYTES = LAYERS * LAYER_WEIGHTS * (1 / 2 + 1 / 64 + 4 / 64 / 256) + TABLE_BYTES
PARTS = ("training", "decoding", "code")
# The figures that the goals were set against.
# Its 388 GB are the layers' kernels alone: this script counts 404.
BASELINE = "89a16a3"


def last_step(tune: Path, limit: str, tokens: int, *options: str) -> list[Launch]:
    """The launches between the last two look-ups of `tokens` tokens in the embedding table."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        settings = {"CARD_IDLE": "1", "CARD_MEMORY": str(1 << 40), "CARD_LOG": str(log)}
        settings |= {"XDG_CACHE_HOME": folder, "TUNE_PRODUCTS": "cublas"}
        bench = ["bench", "--shape=gemma3-12b", "--steps=2", "--unchecked", *options]
        config = ["--config=12b", "--set=train.device=cuda", f"--set=train.memory_limit={limit}"]
        command = [str(SCRIPTS / "emulated-card"), str(tune), *bench, *config]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        sys.stdout.writelines(line for line in done.stderr.splitlines(True) if line.startswith("Memory"))
        logged = launches(log)
    starts = [at for at, launch in enumerate(logged) if launch.buffers[:2] == (TABLE_BYTES, 4 * tokens)]
    if len(starts) != 3:
        sys.exit(
            f"three steps made {len(starts)} look-ups in the embedding table, so they cannot be told apart"
        )
    return logged[starts[1] : starts[2]]


def show_kernels(step: list[Launch]) -> None:
    kinds = defaultdict(list)
    for launch in step:
        kinds[launch.module, launch.name].append(launch)
    print(f"  {'module':12}{'kernel':30}{'launches':>9}{'GB':>9}{'TFLOP':>8}")
    for (module, name), alike in sorted(kinds.items()):
        moved, flops = sum(launch.moved for launch in alike), sum(launch.flops for launch in alike)
        print(
            f"  {module:12}{name:30}{len(alike):9}{moved / 1e9:9.2f}", f"{flops / 1e12:7.1f}" if flops else ""
        )


def judge(figures: dict[str, tuple[float, float, float]]) -> bool:
    """Each figure comes with the baseline's, and with the most that is allowed."""
    print(f"  {'':52}{'now':>8}{BASELINE:>9}{'goal':>8}")
    for name, (now, before, goal) in figures.items():
        print(f"  {name:52}{round(now, 2):8g}{before:9g}{goal:8g}")
    return all_met({f"{name}: over {goal}": now <= goal for name, (now, _, goal) in figures.items()})


def training(tune: Path, limit: str) -> tuple[list[Launch], bool]:
    print(f"A training step of {TOKENS} tokens")
    step = last_step(tune, limit, TOKENS, f"--len={TOKENS}")
    show_kernels(step)
    flops = sum(launch.flops for launch in step if launch.name == LARGE)
    if flops < NEEDED_FLOPS:
        sys.exit(f"the step's products have {flops} FLOPs, fewer than the {NEEDED_FLOPS} that it needs")
    moved = sum(launch.moved for launch in step if launch.name != LARGE and launch.module != "attention")
    figures: dict[str, tuple[float, float, float]] = {
        "launches": (len(step), 7837, 3900),
        "recomputed TFLOP": ((flops - NEEDED_FLOPS) / 1e12, 61, 35),
        "GB moved outside the large products and attention": (moved / 1e9, 388, 260),
    }
    return step, judge(figures)


def decoding(tune: Path, limit: str) -> tuple[list[Launch], bool]:
    print(f"\nA decoding step of {SEQUENCES} sequences after {CONTEXT} tokens")
    step = last_step(tune, limit, SEQUENCES, f"--len={CONTEXT}", f"--decode={SEQUENCES}")
    show_kernels(step)
    moved = sum(launch.moved for launch in step if launch.module != "attention")
    figures: dict[str, tuple[float, float, float]] = {
        "launches": (len(step), 2260, 900),
        f"bytes moved outside attention, over {WEIGHT_BYTES / 1e9:.2f} GB of weights": (
            moved / WEIGHT_BYTES,
            6.6,
            1.3,
        ),
    }
    return step, judge(figures)


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--memory", default="22GiB", help="train.memory_limit")
    arguments.add_argument(
        "--only", action="append", choices=PARTS, help="code is that of the other parts chosen"
    )
    arguments.add_argument("--architecture", action="append", choices=card_code.ARCHITECTURES)
    args = arguments.parse_args()
    tune, parts = binary(args.tune), args.only or PARTS
    if "code" in parts and "training" not in parts:
        arguments.error("--only code needs --only training too")
    steps = {"training": training, "decoding": decoding}
    audits = [audit(tune, args.memory) for name, audit in steps.items() if name in parts]
    met = [met for _, met in audits]
    if "code" in parts:
        launched = [launch for step, _ in audits for launch in step]
        met.append(card_code.audit(launched, args.architecture or list(card_code.ARCHITECTURES)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
