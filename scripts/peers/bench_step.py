"""PyTorch's side of scripts/bench.py. Prints one JSON object.

Usage: bench_step.py matmul DTYPE
       bench_step.py step DTYPE SHAPE LENGTH
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

TIMED_RUNS = 4


def best_seconds(work: Callable[[], object]) -> float:
    """The shortest of several runs after one that warms up."""
    seconds = []
    for _ in range(1 + TIMED_RUNS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def matmul(dtype: Any) -> dict[str, float]:
    size = 1536
    x, weight = torch.randn(2, size, size).to(dtype)
    return {"matmul_flops_per_s": 2 * size**3 / best_seconds(lambda: torch.nn.functional.linear(x, weight))}


def lora_model(dtype: Any, shape: str) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, Gemma3TextConfig, LlamaConfig

    configs = {
        "smollm2-135m": LlamaConfig(
            vocab_size=49152,
            num_hidden_layers=30,
            hidden_size=576,
            intermediate_size=1536,
            num_attention_heads=9,
            num_key_value_heads=3,
            tie_word_embeddings=True,
        ),
        "gemma3-270m": Gemma3TextConfig(
            vocab_size=262144,
            num_hidden_layers=18,
            hidden_size=640,
            intermediate_size=2048,
            num_attention_heads=4,
            num_key_value_heads=1,
            head_dim=256,
            sliding_window=512,
        ),
    }
    base = AutoModelForCausalLM.from_config(configs[shape], dtype=dtype, attn_implementation="sdpa")
    lora = LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, target_modules="all-linear")
    # By default PEFT keeps adapters in f32 over a bf16 base, which costs it time and memory.
    return get_peft_model(base, lora, autocast_adapter_dtype=False).train()


def step(dtype: Any, shape: str, length: int) -> dict[str, float]:
    model = lora_model(dtype, shape)
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=1e-4, weight_decay=0.0, fused=True)
    ids = torch.randint(model.config.vocab_size, (1, length))
    labelled = torch.arange(length - length // 4, length)
    norms = []

    def train_once() -> None:
        logits = model(input_ids=ids, logits_to_keep=labelled - 1, use_cache=False).logits[0]
        loss = torch.nn.functional.cross_entropy(logits.float(), ids[0, labelled])
        del logits
        loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(adapters, 1.0)))
        optimizer.step()
        optimizer.zero_grad()

    return {
        "tokens_per_s": length / best_seconds(train_once),
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "grad_norm": norms[-1],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    # As many threads as tune takes; PyTorch's default would leave out hyperthreads.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    dtype = {"bf16": torch.bfloat16, "f32": torch.float32}[sys.argv[2]]
    print(
        json.dumps(matmul(dtype) if sys.argv[1] == "matmul" else step(dtype, sys.argv[3], int(sys.argv[4])))
    )
