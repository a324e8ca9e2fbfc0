"""What transformers and PEFT compute, in f32 and one example at a time, for tune's parity tests.

Usage: peft_reference.py JOB_JSON

The job names a `task` (a function below), a `model` folder, its `base` (nf4 or bf16), the `examples`
(`ids` and `learned`) and an `out` folder. Tensors go to `out`; figures are printed as one JSON object.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, get_scheduler

Json = dict[str, Any]

IGNORED = -100


def round_to_nf4(model: Any) -> None:
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    for name, weight in model.named_parameters():
        if name.endswith("_proj.weight"):
            # As one row: on AVX-512, bitsandbytes expands wrongly a block that spans two rows.
            row = weight.data.view(1, -1)
            packed, state = quantize_4bit(row, blocksize=64, compress_statistics=True, quant_type="nf4")
            row.copy_(dequantize_4bit(packed, state))


def base_model(job: Json) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        job["model"], dtype=torch.float32, attn_implementation="eager"
    )
    if job["base"] == "nf4":
        round_to_nf4(model)
    return model


def with_stored_adapter(job: Json, trainable: bool = False) -> Any:
    """Loads the job's `adapter`. PEFT passes over names that match nothing, so this compares them."""
    model = PeftModel.from_pretrained(base_model(job), job["adapter"], is_trainable=trainable)
    stored = load_file(Path(job["adapter"], "adapter_model.safetensors"))
    loaded = get_peft_model_state_dict(model)
    missing, unexpected = sorted(loaded.keys() - stored.keys()), sorted(stored.keys() - loaded.keys())
    if missing or unexpected:
        sys.exit(f"missing from the adapter: {missing}\nunexpected in it: {unexpected}")
    return model


def trainable_weights(model: Any) -> list[Any]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def mean_loss(model: Any, examples: list[Json]) -> float:
    """transformers' loss over all learned tokens. Gradients accumulate unless they are switched off."""
    labelled = sum(sum(example["learned"][1:]) for example in examples)
    total = 0.0
    for example in examples:
        ids = torch.tensor([example["ids"]])
        labels = ids.where(torch.tensor([example["learned"]]), IGNORED)
        share = model(input_ids=ids, labels=labels).loss * sum(example["learned"][1:]) / labelled
        if share.requires_grad:
            share.backward()
        total += share.item()
    return total


def write_logits(model: Any, job: Json) -> None:
    with torch.no_grad():
        rows = [model(input_ids=torch.tensor([example["ids"]])).logits[0] for example in job["examples"]]
    torch.cat(rows).numpy().tofile(Path(job["out"], "logits.f32"))


def logits(job: Json) -> Json:
    """Writes the base model's logits, example after example."""
    write_logits(base_model(job), job)
    return {}


def gradients(job: Json) -> Json:
    """Writes a random `adapter`, the logits with it, and its `gradients` in the form of an adapter.

    With `new_tokens`, it also continues each example greedily by that many.
    """
    lora = LoraConfig(r=job["r"], lora_alpha=job["alpha"], target_modules=r".*_proj", task_type="CAUSAL_LM")
    model = get_peft_model(base_model(job), lora)
    for name, weight in model.named_parameters():
        # With B at its initial zero, the adapter would change nothing and A's gradient would be zero.
        if "lora_B" in name:
            weight.data.normal_(std=0.05)
    model.save_pretrained(Path(job["out"], "adapter"))
    write_logits(model, job)
    figures: Json = {"loss": mean_loss(model, job["examples"])}
    if count := job.get("new_tokens"):
        greedy = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None, "pad_token_id": 0}
        prompts = (torch.tensor([example["ids"]]) for example in job["examples"])
        answers = (
            model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **greedy) for ids in prompts
        )
        figures["answers"] = [answer[0, -count:].tolist() for answer in answers]
    for weight in trainable_weights(model):
        weight.data.copy_(weight.grad)
    model.save_pretrained(Path(job["out"], "gradients"))
    return figures


def loss(job: Json) -> Json:
    """The loss with the job's `adapter`, and without it."""
    model = with_stored_adapter(job)
    with torch.no_grad():
        tuned = mean_loss(model, job["examples"])
        with model.disable_adapter():
            return {"loss": tuned, "base_loss": mean_loss(model, job["examples"])}


def train(job: Json) -> Json:
    """Trains the job's `adapter` on its `steps`, each a list of indices of examples, and writes `trained`."""
    model = with_stored_adapter(job, trainable=True)
    optimizer = torch.optim.AdamW(trainable_weights(model), lr=job["lr"], weight_decay=job["weight_decay"])
    steps = len(job["steps"])
    name = job["schedule"].replace("constant", "constant_with_warmup")
    schedule = get_scheduler(name, optimizer, math.ceil(job["warmup"] * steps), steps)
    figures: Json = {"loss": [], "grad_norm": [], "lr": []}
    for step in job["steps"]:
        figures["loss"].append(mean_loss(model, [job["examples"][index] for index in step]))
        norm = torch.nn.utils.clip_grad_norm_(trainable_weights(model), job["clip_norm"])
        figures["grad_norm"].append(norm.item())
        figures["lr"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(Path(job["out"], "trained"))
    return figures


if __name__ == "__main__":
    torch.manual_seed(0)
    job = json.loads(Path(sys.argv[1]).read_bytes())
    tasks = {task.__name__: task for task in (logits, gradients, loss, train)}
    print(json.dumps(tasks[job["task"]](job)))
