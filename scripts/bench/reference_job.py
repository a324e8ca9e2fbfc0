#!/usr/bin/env python3
"""Trains SmolLM2-135M on two public sets, plainly and with tune's defaults, and scores each run on BFCL.

Exits with 1 unless the plain run gets 50 of the first 100 simple questions right, the defaults halve its
needless calls for at most 3 points in at most twice the time, and BFCL's own checker agrees on every answer.
"""

import json
import sys
from pathlib import Path

from installed import SCRIPTS, peer
from measuring import PLAIN, Json, all_met, binary, flags, json_lines, measure, parser, processor, real_data

SOURCES = ("llamafactory/glaive_toolcall_en_demo.json", "xlam/flock_example_data.jsonl")
SUITES = ("simple_python", "irrelevance")
CONFIG = """
[model]
id = {model}
base = "bf16"
[data]
sources = {sources}
max_len = 2048
holdout = 0
[train]
epochs = 1
[eval]
suites = {suites}
max_tokens = 160
"""
AS_PEFT = PLAIN | {"train.lr": 1e-3, "train.examples_per_step": 8}
RUNS: dict[str, Json] = {"plain": AS_PEFT, "nf4": AS_PEFT | {"model.base": "nf4"}, "defaults": {}}


def score(tune: Path, folder: Path, name: str, keys: Json) -> Json:
    """Trains a run unless it is finished, and prints its line of the table."""
    steps = measure(tune, "train", "--json", *flags(keys | {"train.out": name}), cwd=folder)["steps"]
    file = folder / name / "answers.jsonl"
    if not file.exists():
        measure(tune, "eval", "--json", "--run", name, "--only", "tuned", "--answers", file, cwd=folder)
    answers = json_lines(file)
    theirs = measure(peer("python/bin/python"), SCRIPTS / "peers/bfcl_verdicts.py", file)
    simple, irrelevant = ([answer for answer in answers if answer["category"] == suite] for suite in SUITES)
    figures = {
        "steps": steps,
        "seconds": round(sum(step["seconds"] for step in json_lines(folder / name / "metrics.jsonl"))),
        "first 100": sum(answer["correct"] for answer in simple[:100]),
        "well-formed": sum(bool(answer["calls"]) and not answer["flaw"] for answer in simple[:100]),
        "simple, %": round(100 * sum(answer["correct"] for answer in simple) / len(simple), 1),
        "needless": sum(answer["miss"] == "needless_call" for answer in irrelevant),
        "abstained": sum(answer["correct"] for answer in irrelevant),
        "BFCL differs": sum(
            answer["correct"] != valid and answer["miss"] != "malformed"
            for answer, valid in zip(answers, theirs, strict=True)
        ),
    }
    print(f"{name:14}", "; ".join(f"{key}: {value}" for key, value in figures.items()), flush=True)
    return figures


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path, help="where the runs go; finished ones are reused")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--run", action="append", choices=RUNS, help="may be repeated (default: all)")
    args = arguments.parse_args()
    tune, folder, data = binary(args.tune), args.folder.resolve(), real_data()
    paths = {
        "model": peer("smollm2"),
        "sources": [data / source for source in SOURCES],
        "suites": [data / f"bfcl/BFCL_v4_{suite}.json" for suite in SUITES],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tune.toml").write_text(
        CONFIG.format(**{key: json.dumps(path, default=str) for key, path in paths.items()})
    )

    print(processor())
    runs = {
        name: score(tune, folder, name, RUNS[name] | {"train.seed": args.seed}) for name in args.run or RUNS
    }

    goals = {"BFCL's checker differs": not any(run["BFCL differs"] for run in runs.values())}
    if plain := runs.get("plain"):
        goals["the plain run gets under 50 of the first 100 right"] = plain["first 100"] >= 50
    if plain and (varied := runs.get("defaults")):
        goals["the defaults do not halve the needless calls"] = 2 * varied["needless"] <= plain["needless"]
        goals["the defaults cost over 3 points"] = plain["simple, %"] - varied["simple, %"] <= 3
        goals["the defaults take over twice the time"] = varied["seconds"] <= 2 * plain["seconds"]
    return 0 if all_met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
