#!/usr/bin/env python3
"""Measures what sharing prefixes gains where there are some, and what it costs where there are none.

Exits with 1 unless each part meets its goal. Run it on a machine that is doing nothing else.
"""

import json
import random
import string
import sys
import tempfile
import time
from pathlib import Path

from installed import SCRIPTS, peer
from measuring import (
    PLAIN,
    Json,
    all_met,
    binary,
    json_lines,
    measure,
    output,
    parser,
    processor,
    real_data,
    toml,
)

EXAMPLES_PER_STEP = 32
ROUNDS = 4
FIXED = ["data.holdout = 0", 'model.base = "nf4"', "train.epochs = 1", toml(PLAIN)]


def configure(folder: Path, model: str | Path, source: str | Path, more: str) -> None:
    lines = [f"model.id = {json.dumps(str(model))}", f"data.sources = [{json.dumps(str(source))}]"]
    (folder / "tune.toml").write_text("\n".join([*lines, *FIXED, more]))


def write_rows(folder: Path, rows: list[dict[str, str]]) -> None:
    messages = [[{"role": role, "content": text} for role, text in row.items()] for row in rows]
    (folder / "rows.json").write_text(json.dumps([{"messages": turns} for turns in messages]))


def train(tune: Path, folder: Path, shared: bool) -> tuple[float, list[Json]]:
    """The seconds that the whole command takes, and its steps."""
    started = time.perf_counter()
    output(tune, "train", "--restart", f"--set=train.share_prefixes={json.dumps(shared)}", cwd=folder)
    return time.perf_counter() - started, json_lines(folder / "checkpoints/tune/metrics.jsonl")


def show(name: str, seconds: float, norms: list[float]) -> None:
    print(f"{name:24}{seconds:8.2f} s; gradient norms", *(f"{norm:.4f}" for norm in norms), flush=True)


def drone(tune: Path, folder: Path) -> dict[str, bool]:
    source = real_data() / "openai/drone_training.jsonl"
    configure(folder, peer("smollm2"), source, f"train.examples_per_step = {EXAMPLES_PER_STEP}")
    seconds = {}
    for shared in (True, False):
        seconds[shared], steps = train(tune, folder, shared)
        show(
            "tune, shared" if shared else "tune, apart",
            seconds[shared],
            [step["grad_norm"] for step in steps],
        )
    print(measure(tune, "prepare", "--json", cwd=folder)["sharing"])

    examples = folder / "examples.jsonl"
    examples.write_text(output(tune, "inspect", "--json", cwd=folder))
    script = [peer("python/bin/python"), SCRIPTS / "bench/peers/train_epoch.py"]
    theirs = measure(*script, peer("smollm2"), examples, str(EXAMPLES_PER_STEP))
    show(f"PEFT, {theirs['dtype']}", theirs["seconds"], theirs["grad_norms"])
    gain, lead = seconds[False] / seconds[True], theirs["seconds"] / seconds[True]
    print(f"sharing is {gain:.1f} times as fast, and {lead:.1f} times as fast as PEFT")
    return {"sharing gains under 7 times": gain >= 7, "the speed is under 12 times PEFT's": lead >= 12}


def long_prompt(tune: Path, folder: Path) -> dict[str, bool]:
    """The built-in model takes a token for each byte, and 11 for the marks between and after two turns."""
    prompt = "Be brief. " * 2000
    write_rows(
        folder, [{"system": prompt, "user": f"{n:02}" + "x" * 67, "assistant": "y" * 20} for n in range(70)]
    )
    configure(
        folder,
        "builtin:tiny-gemma3",
        "rows.json",
        "data.max_example_len = 32768\ntrain.examples_per_step = 70",
    )
    sharing = measure(tune, "prepare", "--json", cwd=folder)["sharing"]
    seconds, steps = train(tune, folder, shared=True)
    show(
        f"{sharing['tokens_stored']} of {sharing['tokens_trained']}",
        seconds,
        [step["grad_norm"] for step in steps],
    )
    return {"over 30,000 tokens are stored": len(steps) == 1 and sharing["tokens_stored"] <= 30_000}


def nothing_shared(tune: Path, folder: Path) -> dict[str, bool]:
    """Both ways take turns, and each step counts with its best time."""
    draw = random.Random(0)

    def text(length: int) -> str:
        return "".join(draw.choices(string.ascii_lowercase + " ", k=length))

    write_rows(folder, [{"user": text(draw.randrange(300, 600)), "assistant": text(100)} for _ in range(8)])
    configure(folder, peer("smollm2"), "rows.json", "data.max_len = 1024\ntrain.examples_per_step = 4")
    runs = [{shared: train(tune, folder, shared)[1] for shared in (True, False)} for _ in range(ROUNDS)]
    seconds = {}
    for shared in (True, False):
        by_step = zip(*(run[shared] for run in runs), strict=True)
        seconds[shared] = sum(min(step["seconds"] for step in tries) for tries in by_step)
        show(
            "shared" if shared else "apart", seconds[shared], [step["grad_norm"] for step in runs[0][shared]]
        )
    cost = seconds[True] / seconds[False] - 1
    print(f"sharing changes the time by {cost:+.1%}")
    return {"sharing costs 2% or more": cost < 0.02}


def main() -> int:
    parts = {part.__name__: part for part in (drone, long_prompt, nothing_shared)}
    arguments = parser(__doc__)
    arguments.add_argument("--part", action="append", choices=parts, help="may be repeated (default: all)")
    args = arguments.parse_args()
    tune = binary(args.tune)
    goals: dict[str, bool] = {}
    print(processor())
    for name in args.part or parts:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            goals |= parts[name](tune, Path(folder))
    return 0 if all_met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
