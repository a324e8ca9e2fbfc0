#!/usr/bin/env python3
"""Times `tune eval` on 100 BFCL questions beside transformers' batched `generate`, with the same model.

tune's time is its whole process. transformers' is only its calls of `generate`, in its faster type and at the
best of three batch sizes. Exits with 1 unless tune is twice as fast. Run it on an otherwise idle machine.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import tomllib
from installed import SCRIPTS, peer
from measuring import Json, all_met, binary, json_lines, measure, output, parser, processor, real_data

QUESTIONS = 100
MAX_TOKENS = 160
BATCHES = (10, 25, 100)
DTYPES = {"float32": "f32", "bfloat16": "bf16"}


def prompts(tune: Path, run: Path, suite: Path, scratch: Path) -> tuple[list[list[int]], int]:
    """The ids of each question and of the turn's end, from `tune inspect` on rows with a made-up answer."""
    answer: Json = {"role": "assistant", "content": "No"}
    rows = [
        {"tools": row["function"], "messages": [*row["question"][0], answer]} for row in json_lines(suite)
    ]
    (scratch / "rows.json").write_text(json.dumps(rows[:QUESTIONS]))
    inspect = ["inspect", "--json", "--set=data.sources=rows.json", "--set=data.dedupe=false"]
    lines = output(tune, *inspect, "--config", run / "config.toml", cwd=scratch).splitlines()
    examples = [json.loads(line) for line in lines]
    return [example["ids"][: example["labels"].count(-100)] for example in examples], examples[0]["ids"][-1]


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("run", type=Path, help="a run of scripts/bench/reference_job.py")
    args = arguments.parse_args()
    tune, run, suite = binary(args.tune), args.run.resolve(), real_data() / "bfcl/BFCL_v4_simple_python.json"
    python = peer("python/bin/python")
    matmul: list[str | Path] = [python, SCRIPTS / "bench/peers/torch_step.py", "cpu"]
    dtype = max(DTYPES, key=lambda name: measure(*matmul, DTYPES[name], "matmul")["matmul_flops_per_s"])
    ways = [{"dtype": dtype, "batch": batch, "cache": True} for batch in BATCHES]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        ids, stop = prompts(tune, run, suite, scratch)
        base = tomllib.loads((run / "config.toml").read_text())["model"]["base"]
        job = {"model": peer("smollm2"), "base": base, "adapter": run / "adapter", "prompts": ids}
        job |= {"max_tokens": MAX_TOKENS, "stop": [stop], "ways": ways}
        (scratch / "job.json").write_text(json.dumps(job, default=str))
        theirs = measure(python, SCRIPTS / "peers/generate.py", scratch / "job.json")

        limits = [
            f"--limit={QUESTIONS}",
            f"--max-tokens={MAX_TOKENS}",
            "--only=tuned",
            "--report=report.html",
        ]
        started = time.perf_counter()
        measure(tune, "eval", "--json", "--run", run, "--suite", suite, *limits, cwd=scratch)
        ours = time.perf_counter() - started

    print(f"{processor()}\n{len(ids)} prompts of {sum(map(len, ids))} tokens\ntune: {ours:.1f} s")
    for way, figures in zip(ways, theirs, strict=True):
        written = sum(map(len, figures["answers"]))
        name = f"transformers, {way['dtype']}, {way['batch']} a batch"
        print(f"{name}: {figures['seconds']:.1f} s, {written} new tokens")
    speed = min(figures["seconds"] for figures in theirs) / ours
    print(f"{speed:.2f} times the speed")
    return 0 if all_met({"the speed is under twice transformers'": speed >= 2}) else 1


if __name__ == "__main__":
    sys.exit(main())
