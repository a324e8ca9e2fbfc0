"""Compiles the kernels of a step with NVIDIA's NVRTC, and shows what their machine code is made of."""

import json
import sys
from pathlib import Path

from card_log import Launch
from installed import SCRIPTS, peer
from measuring import all_met, output

# As CubeCL names them, each with the packages that compile for it.
ARCHITECTURES = {
    "sm_86": "cuda",
    "sm_89": "cuda",
    "sm_90a": "cuda",
    "sm_100a": "cuda-13",
    "sm_120a": "cuda-13",
}
COLUMNS = ("registers", "hmma", "ldsm", "spills", "spills_in_loops")
# The instructions that each module's kernels for tensor cores must have.
WANTED = {"attention": ("hmma", "ldsm"), "lora": ("hmma",)}


def uses_tensor_cores(source: Path) -> bool:
    return "mma.sync" in source.read_text()


def audit(step: list[Launch], architectures: list[str]) -> bool:
    kernels = {launch.source: launch for launch in step if launch.source and launch.module != "burn"}
    sources = sorted(kernels, key=lambda source: (kernels[source].module, kernels[source].name))
    tuned = {kernels[source].module for source in sources if uses_tensor_cores(source)}
    goals = {f"no kernel of {module} uses mma.sync": module in tuned for module in WANTED}
    compiler = [sys.executable, str(SCRIPTS / "peers/compile_kernels.py")]
    nvdisasm = peer("nvdisasm/nvidia/cu13/bin/nvdisasm")
    for architecture in architectures:
        print(f"\n{'Machine code for ' + architecture:44}", *(f"{column:>9}" for column in COLUMNS))
        compiled = output(*compiler, peer(ARCHITECTURES[architecture]), nvdisasm, architecture, *sources)
        for source, figures in zip(sources, map(json.loads, compiled.splitlines()), strict=True):
            module, name = kernels[source].module, kernels[source].name
            print(
                f"  {module:12}{name:30}", *(f"{figures.get(column, ''):9}" for column in COLUMNS), flush=True
            )
            place = f"{name} ({source.name}) on {architecture}"
            for instruction in WANTED.get(module, ()) if uses_tensor_cores(source) else ():
                goals[f"{place} has no {instruction.upper()}"] = figures[instruction] > 0
            if module in WANTED:
                goals[f"{place} spills in a loop"] = not figures.get("spills_in_loops")
    return all_met(goals)
