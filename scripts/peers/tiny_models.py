"""Saves the tests' tiny random models with transformers, each in a folder of its own under OUT.

Usage: tiny_models.py GEMMA SMOLLM2 QWEN LLAMA3 OUT, where the first four are tokenizer.json files
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from tiny_tokenizers import (
    Json,
    keep_tokens,
    small_byte_level_tokenizer,
    small_gemma_tokenizer,
    tokens_of,
    with_gemma4_markers,
)
from transformers import (
    Gemma3Config,
    Gemma3ForCausalLM,
    Gemma3ForConditionalGeneration,
    Gemma3TextConfig,
    Gemma4Config,
    Gemma4ForConditionalGeneration,
    Gemma4TextConfig,
    Gemma4UnifiedForCausalLM,
    Gemma4UnifiedTextConfig,
    LlamaConfig,
    LlamaForCausalLM,
    Qwen2Config,
    Qwen2ForCausalLM,
    Qwen3Config,
    Qwen3ForCausalLM,
    SiglipVisionConfig,
)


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


def save_qwens(real: Json, out: Path) -> None:
    size = 1200
    sizes: Json = {
        # As in the real models, the embedding has more rows than the tokenizer has tokens.
        "vocab_size": size + 32,
        "num_hidden_layers": 3,
        "hidden_size": 128,
        "intermediate_size": 192,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        "bos_token_id": size,
        "eos_token_id": size + 2,
    }
    qwen2 = Qwen2ForCausalLM(Qwen2Config(**sizes, tie_word_embeddings=False))
    for name, weight in qwen2.named_parameters():
        if name.endswith(".bias"):
            weight.data.normal_(std=0.5)
    save(qwen2, small_byte_level_tokenizer(real, size, added=22), out / "qwen2")
    qwen3 = Qwen3ForCausalLM(Qwen3Config(**sizes, head_dim=64, tie_word_embeddings=True))
    save(qwen3, small_byte_level_tokenizer(real, size, added=26), out / "qwen3")


def save_gemma4s(gemma3: Json, out: Path) -> None:
    size = 1531
    sizes: Json = {
        "vocab_size": size,
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "global_head_dim": 64,
        "sliding_window": 8,
        # Low enough to bend the tiny models' logits.
        "final_logit_softcapping": 12.0,
        "eos_token_id": [1, 106],
    }
    pair = ["sliding_attention", "full_attention"]
    small: Json = {
        "num_hidden_layers": 6,
        "layer_types": [pair[0], *pair, pair[0], *pair],
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": size,
    }
    large: Json = {
        "num_hidden_layers": 4,
        "layer_types": pair * 2,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    }
    wrapped: Json = {"text_config": Gemma4TextConfig(**sizes, **small), "eos_token_id": [1, 106]}
    models: dict[str, Any] = {
        "gemma4-small": Gemma4ForConditionalGeneration(Gemma4Config(**wrapped)),
        "gemma4-large": Gemma4UnifiedForCausalLM(Gemma4UnifiedTextConfig(**sizes, **large)),
    }
    for folder, model in models.items():
        for name, tensor in model.state_dict().items():
            if name.endswith("layer_scalar"):
                tensor.uniform_(0.6, 1.1)
            elif name.endswith(("q_norm.weight", "k_norm.weight")):
                # Scores are not scaled, so these gains must do that.
                tensor.fill_(len(tensor) ** -0.25)
        save(model, with_gemma4_markers(small_gemma_tokenizer(gemma3, size)), out / folder)
    whole = json.dumps(with_gemma4_markers(gemma3), ensure_ascii=False)
    (out / "gemma4-tokenizer.json").write_text(whole, encoding="utf-8")


def main(tokenizers: list[Path], out: Path) -> None:
    torch.manual_seed(0)
    real, chatml, qwen, llama3 = (json.loads(path.read_bytes()) for path in tokenizers)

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

    llama |= {"vocab_size": 1216, "hidden_size": 192, "bos_token_id": 1200, "eos_token_id": [1201, 1209]}
    save(
        LlamaForCausalLM(LlamaConfig(**llama)),
        small_byte_level_tokenizer(llama3, 1200, added=16),
        out / "llama3",
    )
    save_qwens(qwen, out)
    save_gemma4s(real, out)


if __name__ == "__main__":
    main([Path(path) for path in sys.argv[1:-1]], Path(sys.argv[-1]))
