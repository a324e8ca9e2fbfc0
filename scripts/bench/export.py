#!/usr/bin/env python3
"""Holds `tune export` to llama.cpp's tools, on a tuned SmolLM2 and on a random Gemma that fits every block.

Exits with 1 unless each quant has llama-quantize's types, at most 1.05 times its weight error and KL
divergence, and takes less time than PEFT, the gguf package and llama-quantize together; and unless 12B's
widths export in under 2 GiB.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from installed import SCRIPTS, peer
from measuring import Json, all_met, binary, measure, output, parser, processor

QUANTS = ("q8_0", "q6_k", "q4_k_m", "q4_0")
SMALL = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 12, "vocab_size": 262144}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}
WIDE = {"hidden_size": 3840, "intermediate_size": 15360, "num_hidden_layers": 2}
WIDE |= {"num_attention_heads": 16, "num_key_value_heads": 8}


def python(script: str, *args: str | Path) -> str:
    return output(peer("python/bin/python"), SCRIPTS / script, *args)


def llama(tool: str, *args: str | Path) -> str:
    command = [peer(f"llama.cpp/bin/llama-{tool}"), *args]
    return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace").stdout


def random_gemma(sizes: Json, out: Path) -> Path:
    python("bench/peers/random_gemma.py", peer("gemma-tokenizer/tokenizer.json"), json.dumps(sizes), out)
    return out


def divergence(gguf: str | Path, text: Path, saved: Path) -> float:
    """The first call for a model saves its probabilities."""
    comparing = ["--kl-divergence"] if saved.exists() else []
    sizes = ["-c", "256", "-b", "256", "--chunks", "8"]
    printed = llama("perplexity", "-m", gguf, "-f", text, *sizes, "--kl-divergence-base", saved, *comparing)
    found = re.search(r"Mean\s+KLD:\s+(\S+)", printed)
    return float(found[1]) if found else float("nan")


def compare(tune: Path, model: Path, adapter: Path, out: Path) -> dict[str, bool]:
    export: list[str | Path] = [tune, "export", "--json", "--adapter", adapter, "--out", out]
    export += [f"--set=model.id={model}"]
    files = [file["gguf"] for file in measure(*export, "--quant", ",".join(("f32", *QUANTS)))["files"]]
    lines = python("peers/compare_quants.py", peer("llama.cpp/bin/llama-quantize"), *files).splitlines()
    text, saved = SCRIPTS.parent / "datasets/agent.jsonl", out / "probabilities"
    divergence(files[0], text, saved)
    merging = float(python("bench/peers/merge_to_gguf.py", model, adapter, files[0], out / "peft.gguf"))

    goals = {}
    for quant, file, found in zip(QUANTS, files[1:], map(json.loads, lines), strict=True):
        kl, their_kl = divergence(file, text, saved), divergence(found["theirs"], text, saved)
        started = time.perf_counter()
        measure(*export, "--quant", quant)
        between = time.perf_counter()
        llama("quantize", out / "peft.gguf", out / "peft-quantized.gguf", quant)
        seconds, their_seconds = between - started, merging + time.perf_counter() - between
        name, error = f"{out.name} {quant}", found["error"] / found["their_error"]
        print(
            f"{name}: weight error {found['error']:.4f}, {error:.3f} of theirs; KL {kl:.5f}, "
            f"{kl / their_kl:.3f} of theirs; {seconds:.1f} s against {their_seconds:.1f} s",
            flush=True,
        )
        goals[f"{name} has other types"] = not found["other_types"]
        goals[f"{name} is less exact"] = error <= 1.05 and kl <= 1.05 * their_kl
        goals[f"{name} is slower"] = seconds < their_seconds
    return goals


def peak_bytes(tune: Path, model: Path) -> int:
    settings = ["--quant=q4_k_m", "--set=model.base=nf4", f"--set=model.id={model}"]
    _, status, usage = os.wait4(
        subprocess.Popen([tune, "export", "--adapter", model / "adapter", *settings]).pid, 0
    )
    return sys.exit("the export failed") if status else usage.ru_maxrss << 10


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("run", type=Path, help="a run of SmolLM2-135M-Instruct")
    args = arguments.parse_args()
    tune = binary(args.tune)
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        goals = compare(tune, peer("smollm2"), args.run / "adapter", scratch / "SmolLM2")
        small = random_gemma(SMALL, scratch / "small")
        goals |= compare(tune, small, small / "adapter", scratch / "Gemma")
        peak = peak_bytes(tune, random_gemma(WIDE, scratch / "wide"))
    print(f"12B's widths and vocabulary: {peak >> 20} MiB at the peak")
    return 0 if all_met(goals | {"12B's widths take 2 GiB or more": peak < 2 << 30}) else 1


if __name__ == "__main__":
    sys.exit(main())
