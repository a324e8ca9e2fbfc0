"""PyTorch's side of scripts/bench/sharing.py: an epoch of LoRA, with the head on labelled tokens only.

Usage: train_epoch.py MODEL EXAMPLES_JSONL EXAMPLES_PER_STEP

Prints one JSON object. The time leaves out starting, loading and saving.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

Json = dict[str, Any]


def lora_model(folder: str, dtype: Any) -> Any:
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="sdpa")
    lora = LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, target_modules="all-linear")
    return get_peft_model(base, lora, autocast_adapter_dtype=False).train()


def train(model: Any, steps: list[list[Json]]) -> Json:
    """One example at a time, which on a CPU wastes nothing on padding."""
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-4, weight_decay=0.0, fused=True)
    norms, started = [], time.perf_counter()
    for step in steps:
        labelled = sum(label != -100 for example in step for label in example["labels"])
        for example in step:
            ids, labels = torch.tensor([example["ids"]]), torch.tensor(example["labels"])
            places = (labels != -100).nonzero()[:, 0]
            logits = model(input_ids=ids, logits_to_keep=places - 1, use_cache=False).logits[0]
            loss = torch.nn.functional.cross_entropy(logits.float(), labels[places], reduction="sum")
            (loss / labelled).backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(adapters, 1.0)))
        optimizer.step()
        optimizer.zero_grad()
    return {"seconds": time.perf_counter() - started, "grad_norms": norms}


def faster_dtype() -> Any:
    """By a product of the MLP's size, since without bf16 instructions a single example can take minutes."""

    def seconds(dtype: Any) -> float:
        x, weight = torch.randn(2, 1536, 576).to(dtype)
        torch.nn.functional.linear(x, weight)
        started = time.perf_counter()
        for _ in range(3):
            torch.nn.functional.linear(x, weight)
        return time.perf_counter() - started

    return min((torch.float32, torch.bfloat16), key=seconds)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    examples = [json.loads(line) for line in Path(sys.argv[2]).read_bytes().splitlines()]
    size, dtype = int(sys.argv[3]), faster_dtype()
    steps = [examples[first : first + size] for first in range(0, len(examples), size)]
    print(json.dumps({"dtype": str(dtype)} | train(lora_model(sys.argv[1], dtype), steps)))
