"""What TRL's DPOTrainer computes, with its likelihood term, for tune's parity test and benchmark.

Usage: trl_preference.py JOB_JSON

The job names a `task` (a function below), a `model` folder, the `r` and `alpha` of the adapters, `beta`,
`likelihood`, the `pairs` (`prompt_ids`, `chosen_ids` and `rejected_ids`) and an `out` folder.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

from datasets import Dataset

Json = dict[str, Any]


def randomize(model: Any) -> None:
    for name, weight in model.named_parameters():
        if "lora_B.default" in name:
            weight.data.normal_(std=0.05)


def save(model: Any, job: Json, name: str) -> None:
    model.save_pretrained(Path(job["out"], name), selected_adapters=["default"])


def trainer_of(job: Json, dtype: Any) -> Any:
    """Given a model with an adapter, DPOTrainer keeps a frozen copy of that adapter as the reference."""
    lora = LoraConfig(r=job["r"], lora_alpha=job["alpha"], target_modules="all-linear", task_type="CAUSAL_LM")
    model: Any = get_peft_model(AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype), lora)
    randomize(model)
    save(model, job, "reference")
    config = DPOConfig(
        output_dir=job["out"],
        beta=job["beta"],
        loss_type=["sigmoid", "sft"],
        loss_weights=[1.0, job["likelihood"]],
        use_cpu=True,
        bf16=dtype == torch.bfloat16,
        gradient_checkpointing=False,
        max_length=None,
        report_to="none",
    )
    tokenizer: Any = AutoTokenizer.from_pretrained(job["model"])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.convert_ids_to_tokens(0)
    tokenizer.eos_token = tokenizer.eos_token or tokenizer.pad_token
    # The pairs are ids already, and go straight to the trainer's collator.
    placeholder = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
    return DPOTrainer(model, args=config, train_dataset=placeholder, processing_class=tokenizer)


def backward(trainer: Any, pairs: list[Json]) -> float:
    trainer.model.train()
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(pairs))
    loss.backward()
    return float(loss.item())


def gradients(job: Json) -> Json:
    """Writes a random `reference` and `adapter`, and the latter's `gradients` in the form of an adapter."""
    trainer = trainer_of(job, torch.float32)
    randomize(trainer.model)
    save(trainer.model, job, "adapter")
    loss = backward(trainer, job["pairs"])
    for weight in trainer.model.parameters():
        if weight.grad is not None:
            weight.data.copy_(weight.grad)
    save(trainer.model, job, "gradients")
    return {"loss": loss}


def steps(job: Json) -> Json:
    """The best time of a step of `pairs_per_step` pairs, in each of f32 and bf16."""
    size, seconds = job["pairs_per_step"], {}
    for dtype in (torch.float32, torch.bfloat16):
        trainer = trainer_of(job, dtype)
        optimizer, times = trainer.create_optimizer(), []
        for first in range(0, len(job["pairs"]), size):
            started = time.perf_counter()
            backward(trainer, job["pairs"][first : first + size])
            optimizer.step()
            optimizer.zero_grad()
            times.append(time.perf_counter() - started)
        seconds[str(dtype)] = min(times)
    return seconds


if __name__ == "__main__":
    torch.manual_seed(0)
    job = json.loads(Path(sys.argv[1]).read_bytes())
    tasks = {task.__name__: task for task in (gradients, steps)}
    print(json.dumps(tasks[job["task"]](job)))
