"""PyTorch's side of scripts/bench/step.py.

Prints one JSON object, which is empty if the card ran out of memory.

Usage: torch_step.py DEVICE DTYPE matmul
       torch_step.py DEVICE DTYPE step SHAPE LENGTH [recompute]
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
# Layers, hidden size, MLP size, query heads, key heads, head size, window.
GEMMAS = {
    "gemma3-270m": (18, 640, 2048, 4, 1, 256, 512),
    "gemma3-1b": (26, 1152, 6912, 4, 1, 256, 512),
    "gemma3-4b": (34, 2560, 10240, 8, 4, 256, 1024),
    "gemma3-12b": (48, 3840, 15360, 16, 8, 256, 1024),
    "gemma3-27b": (62, 5376, 21504, 32, 16, 128, 1024),
}


def on_gpu() -> bool:
    return bool(torch.get_default_device().type == "cuda")


def best_seconds(work: Callable[[], object]) -> float:
    """The shortest of several runs after one that warms up."""
    seconds = []
    for _ in range(1 + TIMED_RUNS):
        start = time.perf_counter()
        work()
        if on_gpu():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def matmul(dtype: Any) -> dict[str, float]:
    size = 8192 if on_gpu() else 1536
    x, weight = torch.randn(2, size, size).to(dtype)
    return {"matmul_flops_per_s": 2 * size**3 / best_seconds(lambda: torch.nn.functional.linear(x, weight))}


def config(shape: str) -> Any:
    from transformers import Gemma3TextConfig, LlamaConfig, Qwen3Config

    if shape == "smollm2-135m":
        return LlamaConfig(
            vocab_size=49152,
            num_hidden_layers=30,
            hidden_size=576,
            intermediate_size=1536,
            num_attention_heads=9,
            num_key_value_heads=3,
            tie_word_embeddings=True,
        )
    if shape == "qwen3-0.6b":
        return Qwen3Config(
            num_hidden_layers=28,
            hidden_size=1024,
            intermediate_size=3072,
            num_attention_heads=16,
            num_key_value_heads=8,
            tie_word_embeddings=True,
        )
    layers, hidden, intermediate, heads, key_heads, head_size, window = GEMMAS[shape]
    return Gemma3TextConfig(
        vocab_size=262144,
        num_hidden_layers=layers,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        head_dim=head_size,
        sliding_window=window,
    )


def lora_model(dtype: Any, shape: str, recompute: bool) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_config(config(shape), dtype=dtype, attn_implementation="sdpa")
    if recompute:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    lora = LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, target_modules="all-linear")
    # By default PEFT keeps adapters in f32 over a bf16 base, which costs it time and memory.
    return get_peft_model(base, lora, autocast_adapter_dtype=False).train()


def peak_bytes() -> int:
    if on_gpu():
        free, total = torch.cuda.mem_get_info()
        return int(total - free)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def step(dtype: Any, shape: str, length: int, recompute: bool) -> dict[str, float]:
    model = lora_model(dtype, shape, recompute)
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
        "peak_bytes": peak_bytes(),
        "grad_norm": norms[-1],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    # As many threads as tune takes; PyTorch's default would leave out hyperthreads.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    device, dtype_name, task, *rest = sys.argv[1:]
    torch.set_default_device(device)
    dtype = {"bf16": torch.bfloat16, "f32": torch.float32}[dtype_name]
    try:
        figures = (
            matmul(dtype) if task == "matmul" else step(dtype, rest[0], int(rest[1]), "recompute" in rest)
        )
    except torch.OutOfMemoryError:
        figures = {}
    print(json.dumps(figures))
