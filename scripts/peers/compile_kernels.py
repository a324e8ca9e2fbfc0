"""Compiles CUDA sources with the real NVRTC, down to machine code, as CubeCL would have a card's driver do.

Usage: compile_kernels.py CUDA_PATH ARCHITECTURE SOURCE...
Prints a JSON line for each source with its registers and spills, and fails if one does not compile.
"""

import ctypes
import json
import re
import sys
from pathlib import Path


class Nvrtc:
    def __init__(self, packages: Path) -> None:
        self.library = ctypes.CDLL(str(packages / "cuda_nvrtc/lib/libnvrtc.so.12"))
        self.includes = [f"--include-path={folder}" for folder in sorted(packages.glob("*/include"))]

    def compile(self, source: Path, architecture: str) -> str:
        """Returns the log, which has ptxas's figures."""
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        self.library.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), None, 0, None, None)
        words = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *self.includes]
        options = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
        status = self.library.nvrtcCompileProgram(program, len(words), options)
        self.library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        self.library.nvrtcGetProgramLog(program, log)
        self.library.nvrtcDestroyProgram(ctypes.byref(program))
        if status:
            sys.exit(f"{source} does not compile for {architecture}:\n{log.value.decode()}")
        return log.value.decode()


def figures(log: str) -> dict[str, int]:
    patterns = {
        "registers": r"Used (\d+) registers",
        "stack_bytes": r"(\d+) bytes stack frame",
        "spilled_bytes": r"(\d+) bytes spill stores",
    }
    return {name: max(map(int, re.findall(pattern, log))) for name, pattern in patterns.items()}


if __name__ == "__main__":
    root, architecture, *sources = sys.argv[1:]
    nvrtc = Nvrtc(Path(root, "nvidia"))
    for source in sources:
        print(json.dumps(figures(nvrtc.compile(Path(source), architecture))), flush=True)
