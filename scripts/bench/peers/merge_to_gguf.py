"""Merges an adapter with PEFT and writes the weights as f16 with the gguf package. Prints the seconds taken.

Usage: merge_to_gguf.py MODEL ADAPTER LIKE_GGUF OUT

The metadata are copied from LIKE_GGUF. Neither that nor Python's imports are timed, and heads are not
reordered, so the file is only of use to time llama-quantize on.
"""

import sys
import time

import torch
from gguf import MODEL_ARCH_NAMES, GGUFReader, GGUFWriter, get_tensor_name_map
from peft import PeftModel
from transformers import AutoModelForCausalLM


def main(model: str, adapter: str, like: str, out: str) -> None:
    fields = GGUFReader(like).fields
    architecture = fields.pop("general.architecture").contents()
    writer = GGUFWriter(out, architecture)
    for name, field in fields.items():
        if not name.startswith("GGUF."):
            writer.add_key_value(name, field.contents(), *field.types)

    started = time.perf_counter()
    base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    merged = PeftModel.from_pretrained(base, adapter).merge_and_unload()
    family = next(key for key, name in MODEL_ARCH_NAMES.items() if name == architecture)
    names = get_tensor_name_map(family, merged.config.num_hidden_layers)
    for name, weight in merged.named_parameters():
        values = weight.detach().to(torch.float16 if weight.ndim == 2 else torch.float32).numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
