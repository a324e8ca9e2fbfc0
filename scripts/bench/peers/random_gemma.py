"""Saves a random Gemma 3 of the given sizes, and a random adapter for it under `adapter`.

Usage: random_gemma.py TOKENIZER_JSON SIZES_JSON OUT
"""

import json
import shutil
import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Gemma3TextConfig


def main(tokenizer: str, sizes: str, out: str) -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(Gemma3TextConfig(**json.loads(sizes)), dtype=torch.bfloat16)
    model.save_pretrained(out)
    shutil.copy(tokenizer, out)
    config = LoraConfig(r=16, lora_alpha=1, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(model, config).save_pretrained(f"{out}/adapter")


if __name__ == "__main__":
    main(*sys.argv[1:])
