"""Compiles CUDA sources with the real NVRTC, down to machine code, as CubeCL would have a card's driver do.

Usage: compile_kernels.py PACKAGES NVDISASM ARCHITECTURE SOURCE...
Prints a JSON line for each source with its registers and spills, and fails if one does not compile. Those
that ask for tensor cores or have a stack are also disassembled, for a count of some instructions.
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path


class Nvrtc:
    def __init__(self, packages: Path) -> None:
        # NVRTC 13 finds its built-ins only if they are loaded.
        self.builtins = ctypes.CDLL(str(next(packages.glob("*/lib/libnvrtc-builtins.so.*"))))
        self.library = ctypes.CDLL(str(next(packages.glob("*/lib/libnvrtc.so.*"))))
        self.includes = [f"--include-path={folder}" for folder in sorted(packages.glob("*/include"))]

    def result(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        self.library[f"nvrtcGet{kind}Size"](program, ctypes.byref(size))
        contents = ctypes.create_string_buffer(size.value)
        self.library[f"nvrtcGet{kind}"](program, contents)
        return contents.raw

    def compile(self, source: Path, architecture: str) -> tuple[str, bytes]:
        """Returns the log, which has ptxas's figures, and the cubin."""
        program = ctypes.c_void_p()
        self.library.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), None, 0, None, None)
        words = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *self.includes]
        options = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
        status = self.library.nvrtcCompileProgram(program, len(words), options)
        log = self.result(program, "ProgramLog").decode()
        if status:
            sys.exit(f"{source} does not compile for {architecture}:\n{log}")
        cubin = self.result(program, "CUBIN")
        self.library.nvrtcDestroyProgram(ctypes.byref(program))
        return log, cubin


def figures(log: str) -> dict[str, int]:
    patterns = {
        "registers": r"Used (\d+) registers",
        "stack_bytes": r"(\d+) bytes stack frame",
        "spilled_bytes": r"(\d+) bytes spill stores",
    }
    return {name: max(map(int, re.findall(pattern, log))) for name, pattern in patterns.items()}


def disassemble(nvdisasm: str, cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        command = [nvdisasm, "--print-code", "--no-dataflow", file.name]
        # It warns of the format of every cubin from NVRTC 12.
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"nvdisasm failed:\n{done.stderr}")
    return done.stdout


def instructions(code: str) -> dict[str, int]:
    """A spill is a load or store of local memory. A loop runs from a label to a branch back to it."""
    labels = {found[1]: found.start() for found in re.finditer(r"^(\.L\w+):", code, re.MULTILINE)}
    # What follows the last exit is seldom run, and branches back without making a loop.
    branches = re.finditer(r"\bBRA\b.*`\((\.L\w+)\)", code[: code.rfind(" EXIT")])
    loops = [range(labels[branch[1]], branch.start()) for branch in branches]
    spills = [found.start() for found in re.finditer(r"\b(LDL|STL)\b", code)]
    return {
        "hmma": len(re.findall(r"\bHMMA\b", code)),
        "ldsm": len(re.findall(r"\bLDSM\b", code)),
        "spills": len(spills),
        "spills_in_loops": sum(any(spill in loop for loop in loops) for spill in spills),
    }


if __name__ == "__main__":
    root, nvdisasm, architecture, *sources = sys.argv[1:]
    nvrtc = Nvrtc(Path(root, "nvidia"))
    for source in map(Path, sources):
        log, cubin = nvrtc.compile(source, architecture)
        found = figures(log)
        if found["stack_bytes"] or re.search(r"mma[._]sync", source.read_text()):
            found |= instructions(disassemble(nvdisasm, cubin))
        print(json.dumps(found), flush=True)
