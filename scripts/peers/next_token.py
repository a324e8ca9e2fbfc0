"""Prints transformers' likeliest next tokens, in f32, for each job of a JSON file.

Usage: next_token.py JOBS_JSON

A job has `model`, `prompts` (lists of ids) and, or else null, `adapter`, which PEFT applies to the model's
NF4 weights as bitsandbytes makes them. The output has a line a job: for each prompt, the top ids and
log-probabilities, `exact` and with a sliding window that is one token `wider`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft_reference import round_to_nf4
from transformers import AutoConfig, AutoModelForCausalLM

TOP = 5


def load(job: dict[str, Any], extra_window: int) -> Any:
    config = AutoConfig.from_pretrained(job["model"])
    if getattr(config.get_text_config(), "sliding_window", None):
        config.get_text_config().sliding_window += extra_window
    model = AutoModelForCausalLM.from_pretrained(job["model"], config=config, dtype=torch.float32)
    if job["adapter"] is None:
        return model
    round_to_nf4(model)
    return PeftModel.from_pretrained(model, job["adapter"])


def top(model: Any, ids: list[int]) -> list[tuple[int, float]]:
    with torch.no_grad():
        best = model(input_ids=torch.tensor([ids]), logits_to_keep=1).logits[0, -1].log_softmax(-1).topk(TOP)
    return list(zip(best.indices.tolist(), best.values.tolist(), strict=True))


def main(jobs: str) -> None:
    for job in json.loads(Path(jobs).read_bytes()):
        models = {"exact": load(job, 0), "wider": load(job, 1)}
        print(json.dumps({key: [top(model, ids) for ids in job["prompts"]] for key, model in models.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
