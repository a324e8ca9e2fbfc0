#!/usr/bin/env python3
"""Times `tune prepare` beside `datasets` + TRL, on rows resampled from Hermes' with Gemma's tokenizer.

Exits with 1 unless tune is three times as fast, its packs are 98% full and, at ten times the rows, it takes
at most ten times as long and under 1 GiB. Run it on a machine that is doing nothing else.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from installed import SCRIPTS, peer
from measuring import PLAIN, Json, all_met, binary, json_lines, output, parser, processor, real_data, toml

# As many as the whole set has.
ROWS = 11_578
MAX_LEN = 4096
CONFIG = toml(PLAIN) + f'[model]\nid = "model"\n[data]\nsources = ["rows.jsonl"]\nmax_len = {MAX_LEN}\n'


def sound_rows(tune: Path, scratch: Path) -> list[Json]:
    """Those that tune keeps, so that both sides tokenize every row."""
    kept = output(tune, "inspect", "--json", f"--set=data.sources={real_data() / 'hermes'}", cwd=scratch)
    places = [(Path(example["source"]), example["row"]) for example in map(json.loads, kept.splitlines())]
    files = {
        path: json_lines(path) if path.suffix == ".jsonl" else json.loads(path.read_bytes())
        for path, _ in places
    }
    return [files[path][row] for path, row in places]


def write_resampled(rows: list[Json], count: int, path: Path) -> None:
    """Each request gains a number and some words of other requests, so no two rows are the same."""
    rng = random.Random(0)
    turns = (turn for row in rows for turn in row["conversations"])
    words = [word for turn in turns if turn["from"] == "human" for word in turn["value"].split()]
    with path.open("w") as file:
        for number, row in enumerate(rng.choices(rows, k=count)):
            more = " ".join([f" Case {number}:", *rng.choices(words, k=rng.randrange(40))])
            said = [
                turn | {"value": turn["value"] + more * (turn["from"] == "human")}
                for turn in row["conversations"]
            ]
            print(json.dumps({"conversations": said, "tools": row.get("tools", "")}), file=file)


def prepare(tune: Path, scratch: Path) -> Json:
    started = time.perf_counter()
    with subprocess.Popen([tune, "prepare", "--json"], cwd=scratch, stdout=subprocess.PIPE) as process:
        summary: Json = json.load(process.stdout or sys.exit("no pipe"))
        peak_mib = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    seconds = time.perf_counter() - started
    kept, tokens, fill = (summary[key] for key in ("rows_kept", "tokens", "fill"))
    print(
        f"tune: {seconds:.1f} s, {peak_mib:.0f} MiB; {kept} rows, {tokens} tokens, packs {fill:.2%} full",
        flush=True,
    )
    return summary | {"seconds": seconds, "peak_mib": peak_mib}


def main() -> int:
    tune, python = binary(parser(__doc__).parse_args().tune), peer("python/bin/python")
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        output(
            python,
            SCRIPTS / "peers/wide_head_gemma.py",
            peer("gemma-tokenizer/tokenizer.json"),
            scratch / "model",
        )
        (scratch / "tune.toml").write_text(CONFIG)
        rows = sound_rows(tune, scratch)
        write_resampled(rows, ROWS, scratch / "rows.jsonl")
        ours = prepare(tune, scratch)
        pack = output(
            python, SCRIPTS / "bench/peers/pack_with_trl.py", "model", "rows.jsonl", str(MAX_LEN), cwd=scratch
        )
        theirs = json.loads(pack.splitlines()[-1])
        print("datasets + TRL: {seconds:.1f} s; {tokens} tokens, packs {fill:.2%} full".format(**theirs))
        write_resampled(rows, 10 * ROWS, scratch / "rows.jsonl")
        tenfold = prepare(tune, scratch)

    speed, growth = (other["seconds"] / ours["seconds"] for other in (theirs, tenfold))
    print(f"{speed:.1f} times the speed; ten times the rows take {growth:.1f} times as long")
    goals = {
        "the speed is under three times TRL's": speed >= 3,
        "the packs are under 98% full": ours["fill"] >= 0.98,
        "time grows faster than the data": growth <= 10,
        "the memory is over 1 GiB": tenfold["peak_mib"] < 1024,
    }
    return 0 if all_met(goals) else 1


if __name__ == "__main__":
    sys.exit(main())
