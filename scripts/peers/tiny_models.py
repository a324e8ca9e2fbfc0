"""Saves the tests' tiny random models with transformers, each in a folder of its own under OUT.

Usage: tiny_models.py GEMMA_TOKENIZER_JSON SMOLLM2_TOKENIZER_JSON OUT
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from transformers import (
    Gemma3Config,
    Gemma3ForCausalLM,
    Gemma3ForConditionalGeneration,
    Gemma3TextConfig,
    LlamaConfig,
    LlamaForCausalLM,
    SiglipVisionConfig,
)

Json = dict[str, Any]

# Gemma's control tokens, runs of white space, HTML tags and the 256 bytes come first.
GEMMA_FIXED_TOKENS = 494


def keep_tokens(tokenizer: Json, tokens: Iterable[str]) -> Json:
    """The tokenizer with these tokens alone, numbered in this order, and the merges among them."""
    vocab = {token: index for index, token in enumerate(tokens)}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in tokenizer["model"]["merges"])
    merges = [[a, b] for a, b in pairs if a in vocab and b in vocab and a + b in vocab]
    added = [t | {"id": vocab[t["content"]]} for t in tokenizer["added_tokens"] if t["content"] in vocab]
    return tokenizer | {
        "added_tokens": added,
        "model": tokenizer["model"] | {"vocab": vocab, "merges": merges},
    }


def tokens_of(tokenizer: Json) -> list[str]:
    vocab: dict[str, int] = tokenizer["model"]["vocab"]
    return sorted(vocab, key=vocab.__getitem__)


def small_gemma_tokenizer(real: Json, size: int) -> Json:
    """Gemma's fixed tokens at their real ids, then its commonest ASCII pieces and all ASCII characters."""
    tokens = tokens_of(real)
    pieces = [token for token in tokens[GEMMA_FIXED_TOKENS:] if token.replace("▁", " ").isascii()]
    characters = [piece for piece in pieces if len(piece) == 1]
    words = [piece for piece in pieces if len(piece) > 1][: size - GEMMA_FIXED_TOKENS - len(characters)]
    return keep_tokens(real, tokens[:GEMMA_FIXED_TOKENS] + words + characters)


def gemma_config(**sizes: Any) -> Gemma3TextConfig:
    rope = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    common: Json = {"rope_parameters": rope, "eos_token_id": [1, 106], "max_position_embeddings": 32768}
    return Gemma3TextConfig(**common, **sizes)


def save(model: Any, tokenizer: Json, folder: Path, max_shard_size: str = "1GB") -> None:
    """Draws weights large enough that attention and every norm shape the output, and stores them in bf16."""
    for name, weight in model.named_parameters():
        if "embed_tokens" in name:
            weight.data.normal_(std=0.1)
        elif weight.dim() == 2:
            weight.data.normal_(std=weight.shape[1] ** -0.5)
        elif "norm" in name:
            weight.data.add_(0.2 * torch.randn_like(weight))
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size=max_shard_size)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False), encoding="utf-8")


def main(gemma_tokenizer: Path, smollm2_tokenizer: Path, out: Path) -> None:
    torch.manual_seed(0)
    real = json.loads(gemma_tokenizer.read_bytes())
    chatml = json.loads(smollm2_tokenizer.read_bytes())

    awkward = {
        "num_hidden_layers": 7,
        "hidden_size": 96,
        "intermediate_size": 136,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 48,
        "query_pre_attn_scalar": 30,
        "sliding_window": 8,
    }
    model = Gemma3ForCausalLM(gemma_config(vocab_size=1531, **awkward))
    save(model, small_gemma_tokenizer(real, 1531), out / "gemma")

    llama: Json = {
        "vocab_size": 1021,
        "num_hidden_layers": 3,
        "hidden_size": 96,
        "intermediate_size": 168,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
        # With this short original context, each of llama3's three bands holds some frequencies.
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 1e4,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    }
    save(LlamaForCausalLM(LlamaConfig(**llama)), keep_tokens(chatml, tokens_of(chatml)[:1021]), out / "llama")

    narrow = {
        "num_hidden_layers": 6,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "sliding_window": 64,
    }
    vision: Json = {
        "num_hidden_layers": 1,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "image_size": 28,
        "patch_size": 14,
    }
    # As in the real multimodal models, the embedding has 64 more rows than the tokenizer has tokens.
    multimodal: Json = {
        "text_config": gemma_config(vocab_size=4096 + 64, **narrow),
        "vision_config": SiglipVisionConfig(**vision),
        "mm_tokens_per_image": 4,
        "image_token_index": 4096,
        "eos_token_id": [1, 106],
    }
    with_vision = Gemma3ForConditionalGeneration(Gemma3Config(**multimodal))
    save(with_vision, small_gemma_tokenizer(real, 4096), out / "gemma-multimodal", max_shard_size="200KB")

    save(Gemma3ForCausalLM(gemma_config(vocab_size=262144, **narrow)), real, out / "gemma-real-tokenizer")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
