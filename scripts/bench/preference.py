#!/usr/bin/env python3
"""Times a preference step of tune's and of TRL's DPOTrainer, on pairs that share a tool list.

Exits with 1 unless tune's is 3 times as fast. Run it on a machine that is doing nothing else.
"""

import json
import sys
import tempfile
from pathlib import Path

from dialogues import write
from installed import SCRIPTS, peer
from measuring import (
    NO_NEGATIVES,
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

PAIRS_PER_STEP = 4
STEPS = 2
REFUSAL = {"role": "assistant", "content": "I have no tool for that."}
KEYS = {"data.sources": "rows.jsonl", "data.holdout": 0, "train.max_steps": 1}


def split(example: Json) -> tuple[list[int], list[int]]:
    """The ids of the prompt and of the completion."""
    start = next(at for at, label in enumerate(example["labels"]) if label != -100)
    return example["ids"][:start], example["ids"][start:]


def compare(tune: Path, folder: Path) -> float:
    dialogues = [row for row in json_lines(real_data() / "sgd/train.jsonl") if row["service"] == "Buses_1"]
    rows = [
        {"tools": row["tools"], "prompt": row["messages"][:-1], "chosen": row["messages"][-1:]}
        for row in dialogues[: PAIRS_PER_STEP * STEPS]
    ]
    write(folder / "rows.jsonl", [row | {"rejected": [REFUSAL]} for row in rows])
    write(folder / "rejected.jsonl", [row | {"chosen": [REFUSAL]} for row in rows])
    own = {"model.id": str(peer("smollm2")), "preference.pairs_per_step": PAIRS_PER_STEP}
    (folder / "tune.toml").write_text(toml(NO_NEGATIVES | KEYS | own))
    output(tune, "train", cwd=folder)
    steps = json_lines(folder / "checkpoints/tune/metrics.jsonl")
    ours: float = min(step["seconds"] for step in steps if step.get("preference"))

    def examples(source: str) -> list[tuple[list[int], list[int]]]:
        lines = output(tune, "inspect", "--json", f"--set=data.sources={source}", cwd=folder).splitlines()
        return [split(json.loads(line)) for line in lines]

    sides = zip(examples("rows.jsonl"), examples("rejected.jsonl"), strict=True)
    job = {
        "task": "steps",
        "model": str(peer("smollm2")),
        "r": 16,
        "alpha": 32,
        "beta": 0.1,
        "likelihood": 1.0,
        "pairs": [
            {"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}
            for (prompt, chosen), (_, rejected) in sides
        ],
        "pairs_per_step": PAIRS_PER_STEP,
        "out": str(folder),
    }
    (folder / "job.json").write_text(json.dumps(job))
    theirs = measure(peer("python/bin/python"), SCRIPTS / "peers/trl_preference.py", folder / "job.json")
    print(f"tune: {ours:.2f} s;", "; ".join(f"TRL in {name}: {time:.2f} s" for name, time in theirs.items()))
    return float(min(theirs.values())) / ours


def main() -> int:
    tune = binary(parser(__doc__).parse_args().tune)
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        lead = compare(tune, Path(folder))
    print(f"a preference step is {lead:.1f} times as fast as TRL's")
    return 0 if all_met({"the step is under 3 times as fast as TRL's": lead >= 3}) else 1


if __name__ == "__main__":
    sys.exit(main())
