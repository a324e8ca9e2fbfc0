"""Has PEFT save a LoRA adapter of rank 4 and alpha 6, with random A and B, on a model's text projections.

Usage: random_adapter.py MODEL OUT
"""

import sys

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM


def main(model: str, out: str) -> None:
    config = LoraConfig(r=4, lora_alpha=6, target_modules=r"(?!.*vision).*_proj", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(model), config).save_pretrained(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
