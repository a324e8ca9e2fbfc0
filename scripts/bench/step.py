#!/usr/bin/env python3
"""Measures a training step of tune beside PyTorch + PEFT, each in a process of its own.

Exits with 1 unless every shape meets the goals. On the CPU, tune must be 2.2 times as fast (Gemma 3 270M:
2.8; Qwen3-0.6B: 2) in at most a third of the peak memory; on a GPU, 1.5 times as fast, at 60% of a plain
matmul's rate or more. With --baseline, a CPU step under a long shared prompt must also be 1.3 times as fast
as that binary's. Run it on a machine that is doing nothing else.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import long_prompt
from installed import SCRIPTS, peer
from measuring import PLAIN, Json, all_met, binary, flags, json_lines, measure, output, parser, processor


@dataclass(frozen=True)
class Goals:
    shapes: tuple[str, ...]
    length: int
    least_speed_ratio: float
    most_memory_ratio: float = math.inf
    least_share_of_matmul: float = 0.0


GOALS = {
    "cpu": Goals(
        ("smollm2-135m", "gemma3-270m", "qwen3-0.6b"), 1024, least_speed_ratio=2.2, most_memory_ratio=1 / 3
    ),
    "cuda": Goals(("gemma3-12b",), 4096, least_speed_ratio=1.5, least_share_of_matmul=0.6),
}
OWN_SPEED_RATIOS = {("cpu", "gemma3-270m"): 2.8, ("cpu", "qwen3-0.6b"): 2.0}
# The base that the preset trains on. The other shapes are measured on NF4.
OWN_KEYS = {"qwen3-0.6b": {"model.base": "bf16"}}
LONG_PROMPT_SPEED_RATIO = 1.3
LONG_PROMPT_STEPS = 3
EXAMPLES_PER_STEP = 32
# A dtype whose plain matmul is this many times slower than the other's cannot win, and may take hours.
HOPELESS = 3.0


def report(ours: Json, theirs: dict[str, Json], their_matmul_rate: float, goals: Goals) -> bool:
    """Prints one shape's table and verdict, and returns whether the goals are met."""
    flops_per_token = ours["model_flops_per_s"] / ours["tokens_per_s"]
    matmul_rate = max(ours["matmul_flops_per_s"], their_matmul_rate)
    print(f"{'':26}{'tokens/s':>10}{'peak MiB':>10}{'grad norm':>11}{'GFLOP/s':>9}{'of matmul':>11}")
    for name, row in {"tune": ours, **theirs}.items():
        rate = row["tokens_per_s"] * flops_per_token
        print(
            f"{name:26}{row['tokens_per_s']:10.1f}{row['peak_bytes'] / 2**20:10.0f}"
            f"{row['grad_norm'] or 0:11.4f}{rate / 1e9:9.1f}{rate / matmul_rate:11.0%}"
        )
    print(f"tune's matmul: {ours['matmul_flops_per_s'] / 1e9:.1f} GFLOP/s")

    if not theirs:
        print("FAILED: PyTorch does not fit this card, even with recomputation; take a smaller --shape")
        return False
    rival = max(theirs, key=lambda name: theirs[name]["tokens_per_s"])
    speed, memory = (ours[key] / theirs[rival][key] for key in ("tokens_per_s", "peak_bytes"))
    print(f"against {rival}: {speed:.2f} times the speed, {memory:.2f} of the memory")
    share = ours["model_flops_per_s"] / matmul_rate
    verdicts = {
        f"the speed is under {goals.least_speed_ratio} times the peer's": speed >= goals.least_speed_ratio,
        f"the memory is over {goals.most_memory_ratio:.2f} of the peer's": memory <= goals.most_memory_ratio,
        f"the work is under {goals.least_share_of_matmul:.0%} of matmul": share
        >= goals.least_share_of_matmul,
        "a gradient is zero or not finite": all(
            0 < (row["grad_norm"] or 0) < math.inf for row in (ours, theirs[rival])
        ),
    }
    return all_met(verdicts)


def under_long_prompt(tune: Path, baseline: Path) -> bool:
    """Trains SmolLM2 on the same steps with both binaries at once, each on half of the processors.

    A shared machine's speed drifts by more than the difference that is measured, and so it drifts for both.
    """
    config = f"""
        model = {{ id = {json.dumps(str(peer("smollm2")))}, base = "nf4", server = "llama-server" }}
        data = {{ sources = ["rows.json"], holdout = 0, max_len = 4096 }}
        train = {{ device = "cpu", epochs = 1, examples_per_step = {EXAMPLES_PER_STEP}, out = "run" }}
    """
    rows = json.dumps(long_prompt.rows(LONG_PROMPT_STEPS * EXAMPLES_PER_STEP))
    print(f"\n{EXAMPLES_PER_STEP} requests a step under one long prompt", flush=True)
    threads = max(1, len(os.sched_getaffinity(0)) // 2)

    def train(program: Path) -> list[Json]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "tune.toml").write_text(config)
            (folder / "rows.json").write_text(rows)
            # The baseline is a release from before these keys.
            keys = flags(PLAIN if program == tune else {})
            output("env", f"RAYON_NUM_THREADS={threads}", program, "train", *keys, cwd=folder)
            return json_lines(folder / "run/metrics.jsonl")

    with ThreadPoolExecutor(2) as both:
        runs = dict(zip(("tune", "baseline"), both.map(train, (tune, baseline)), strict=True))
    for name, steps in runs.items():
        figures = (f"{step['seconds']:6.2f} s, loss {step['loss']:.4f}" for step in steps)
        print(f"{name:10}", "; ".join(figures), flush=True)
    ours, theirs = (sum(step["seconds"] for step in steps) for steps in runs.values())
    speed = theirs / ours
    print(f"against the baseline: {speed:.2f} times the speed")
    least = LONG_PROMPT_SPEED_RATIO
    return all_met({f"the speed is under {least} times the baseline's": speed >= least})


def beside_peft(tune: Path, args: argparse.Namespace) -> bool:
    goals = GOALS[args.device]
    length = str(args.len or goals.length)
    pytorch = [args.python or peer("python/bin/python"), SCRIPTS / "bench/peers/torch_step.py", args.device]
    rates = {dtype: measure(*pytorch, dtype, "matmul")["matmul_flops_per_s"] for dtype in ("f32", "bf16")}
    best_rate = max(rates.values())
    dtypes = [dtype for dtype, rate in rates.items() if rate * HOPELESS > best_rate]
    for dtype, rate in rates.items():
        note = "" if dtype in dtypes else ", too slow to train in"
        print(f"PyTorch's {dtype} matmul: {rate / 1e9:.1f} GFLOP/s{note}")

    met = []
    for shape in args.shape or goals.shapes:
        print(f"\n{shape}, {length} tokens", flush=True)
        bench = ["bench", "--shape", shape, "--len", length, "--set", f"train.device={args.device}", "--json"]
        ours = measure(tune, *bench, *flags(OWN_KEYS.get(shape, {})))
        theirs = {}
        for dtype in dtypes:
            if figures := measure(*pytorch, dtype, "step", shape, length):
                theirs[f"PyTorch {dtype}"] = figures
            elif figures := measure(*pytorch, dtype, "step", shape, length, "recompute"):
                theirs[f"PyTorch {dtype}, recomputing"] = figures
        least = OWN_SPEED_RATIOS.get((args.device, shape), goals.least_speed_ratio)
        met.append(report(ours, theirs, best_rate, replace(goals, least_speed_ratio=least)))
    return all(met)


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--device", choices=GOALS, default="cpu")
    arguments.add_argument("--shape", action="append", help="as for `tune bench`; may be repeated")
    arguments.add_argument("--len", type=int, help="tokens in the row (default: 1024, on a GPU 4096)")
    arguments.add_argument("--python", type=Path, help="one with PyTorch and PEFT (default: the tests' peer)")
    arguments.add_argument("--baseline", type=Path, help="an older tune, to compare with under a long prompt")
    arguments.add_argument("--only-baseline", action="store_true", help="leave PyTorch out")
    args = arguments.parse_args()
    if args.only_baseline and not args.baseline:
        arguments.error("--only-baseline needs --baseline")
    tune = binary(args.tune)
    print(processor())
    met = [] if args.only_baseline else [beside_peft(tune, args)]
    if args.baseline:
        met.append(under_long_prompt(tune, args.baseline.resolve()))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
