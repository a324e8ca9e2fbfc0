#!/usr/bin/env python3
"""Trains on Schema-Guided dialogues, and counts right calls, questions back and refusals.

`final` takes only the defaults, asks the set's dev split, and exits with 1 if a goal is missed.
`ablation` takes one measure away at a time, for one epoch, and asks questions from the training file.
"""

import json
import re
import sys
import time
from pathlib import Path

import dialogues
from measuring import (
    Json,
    all_met,
    binary,
    flags,
    json_lines,
    measure,
    parser,
    processor,
    real_data,
)

# A model's training rows, and the percentages of each kind that it should get right.
GOALS = {
    "135M": (400, {"call": 35, "ask": 60, "no-tool": 80}),
    "360M": (600, {"call": 50, "ask": 75, "no-tool": 85}),
}
MOST_MINUTES = 45
ABLATIONS: dict[str, Json] = {
    "defaults": {},
    "no-tool-removed": {"augment.tool_removed": 0},
    "no-plain-answers": {"augment.no_tool": 0},
    "no-weights": {"train.decision_weight": 1},
    "mixed-steps": {"train.examples_per_tool_list": 1},
    "calls": {"data.sources": "calls.jsonl"},
    "calls-no-withheld": {"data.sources": "calls.jsonl", "augment.value_withheld": 0},
}


def is_right(answer: Json) -> bool:
    """Counts by a rule of its own, so that no figure rests on the phrases that tune's scorer knows."""
    if answer["category"] == "call":
        return bool(answer["correct"])
    asks = "?" in answer["text"] or answer["text"].startswith("Please")
    if answer["category"] == "answer" and re.search("sorry|unfortunately", answer["text"], re.IGNORECASE):
        return False
    return not answer["calls"] and not answer["flaw"] and asks == (answer["category"] == "ask")


def lay_out(folder: Path, size: str, rows: list[Json], questions: dict[str, list[Json]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    dialogues.write(folder / "train.jsonl", rows)
    dialogues.write(folder / "calls.jsonl", dialogues.only_calls(real_data(), questions))
    asked = [row | {"category": kind} for kind, rows in questions.items() for row in rows]
    dialogues.write(folder / "questions.jsonl", asked)
    model = json.dumps(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
    (folder / "tune.toml").write_text(f'model.id = {model}\ndata.sources = "train.jsonl"\n')


def score(tune: Path, folder: Path, name: str, keys: Json) -> Json:
    """Trains and asks a run, unless its figures are there, and prints them."""
    file = folder / f"{name}.json"
    if not file.exists():
        started = time.perf_counter()
        measure(tune, "train", "--json", *flags(keys | {"train.out": name}), cwd=folder)
        minutes = (time.perf_counter() - started) / 60
        asking = ["--run", name, "--only=tuned", "--suite=questions.jsonl", "--max-tokens=96"]
        scores = measure(tune, "eval", "--json", *asking, f"--answers={name}.jsonl", cwd=folder)["tuned"]
        answers = json_lines(folder / f"{name}.jsonl")
        kinds = dict.fromkeys(answer["category"] for answer in answers)
        right = {kind: [is_right(a) for a in answers if a["category"] == kind] for kind in kinds}
        shares: Json = {kind: round(100 * sum(marks) / len(marks)) for kind, marks in right.items()}
        others = {"AUC": round(scores["decisions"]["call_auc"], 3), "minutes": round(minutes, 1)}
        file.write_text(json.dumps(shares | others))
    figures: Json = json.loads(file.read_bytes())
    print(f"{name:20}", "; ".join(f"{key}: {value}" for key, value in figures.items()), flush=True)
    return figures


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=["final", "ablation"])
    arguments.add_argument("folder", type=Path, help="where the runs go; finished ones are reused")
    arguments.add_argument("--model", choices=GOALS, default="135M")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--run", action="append", choices=ABLATIONS, help="may be repeated (default: all)")
    args = arguments.parse_args()
    tune, folder = binary(args.tune), args.folder.resolve() / f"{args.part}-{args.model}"
    rows, goals = GOALS[args.model]
    print(processor())
    if args.part == "ablation":
        lay_out(folder, args.model, *dialogues.development(real_data(), rows))
        for name in args.run or ABLATIONS:
            keys = ABLATIONS[name] | {"train.seed": args.seed, "train.epochs": 1, "train.eval_questions": 0}
            score(tune, folder, f"{name}-{args.seed}", keys)
        return 0
    lay_out(folder, args.model, *dialogues.final(real_data(), rows))
    figures = score(tune, folder, f"defaults-{args.seed}", {"train.seed": args.seed})
    met = {f"{kind} is under {goal}": figures[kind] >= goal for kind, goal in goals.items()}
    return 0 if all_met(met | {"training is too slow": figures["minutes"] < MOST_MINUTES}) else 1


if __name__ == "__main__":
    sys.exit(main())
