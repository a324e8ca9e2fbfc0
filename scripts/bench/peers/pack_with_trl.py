"""Loads, tokenizes and packs Hermes rows as TRL's trainer does, on every core, and prints the time.

Usage: pack_with_trl.py MODEL_FOLDER ROWS_JSONL MAX_LEN
"""

import json
import os
import sys
import tempfile
import time

from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

from datasets import load_dataset

# The least that a template can do: Hermes' turns already hold their tools and calls as text.
TEMPLATE = (
    "<bos>{% for m in messages %}<start_of_turn>{{ m.role }}\n{{ m.content }}<end_of_turn>\n{% endfor %}"
)


def main(folder: str, rows: str, max_len: int, scratch: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(folder)
    cores = len(os.sched_getaffinity(0))
    config = SFTConfig(
        scratch, packing=True, max_length=max_len, dataset_num_proc=cores, use_cpu=True, bf16=False
    )

    started = time.perf_counter()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=f"{folder}/tokenizer.json",
        eos_token="<eos>",
        pad_token="<pad>",
        chat_template=TEMPLATE,
    )
    data = load_dataset("json", data_files=rows, split="train", cache_dir=scratch).select_columns(
        "conversations"
    )
    packs = SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer).train_dataset
    seconds = time.perf_counter() - started

    tokens = sum(map(sum, packs["seq_lengths"]))
    print(json.dumps({"seconds": seconds, "tokens": tokens, "fill": tokens / (len(packs) * max_len)}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]), scratch)
