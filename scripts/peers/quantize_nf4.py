"""Quantizes every projection of a safetensors file with bitsandbytes, and saves the parts.

Usage: quantize_nf4.py MODEL_SAFETENSORS OUT_SAFETENSORS
"""

import sys

from bitsandbytes.functional import quantize_4bit
from safetensors.torch import load_file, save_file


def main(source: str, out: str) -> None:
    parts = {}
    for name, weight in load_file(source).items():
        if name.endswith("_proj.weight"):
            codes, state = quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
            parts[f"{name}.codes"] = codes
            parts[f"{name}.absmax"] = state.absmax
            parts[f"{name}.nested_absmax"] = state.state2.absmax
            parts[f"{name}.offset"] = state.offset.reshape(1)
            parts["levels"], parts["nested_levels"] = state.code, state.state2.code
    save_file(parts, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
