"""Saves a small random Gemma 3 with the real models' head size, so that a GPU takes its real kernels.

Usage: wide_head_gemma.py TOKENIZER_JSON OUT
"""

import json
import sys
from pathlib import Path

import torch
from tiny_models import gemma_config, save
from transformers import Gemma3ForCausalLM

if __name__ == "__main__":
    torch.manual_seed(0)
    tokenizer = json.loads(Path(sys.argv[1]).read_bytes())
    config = gemma_config(
        vocab_size=len(tokenizer["model"]["vocab"]),
        num_hidden_layers=6,
        hidden_size=128,
        intermediate_size=256,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=256,
        sliding_window=100,
    )
    save(Gemma3ForCausalLM(config), tokenizer, Path(sys.argv[2]))
