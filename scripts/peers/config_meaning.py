"""Prints, a JSON line for each config, the model that transformers builds from it.

Usage: config_meaning.py CONFIG_AS_JSON...
"""

import json
import sys
from typing import Any

import torch
from transformers import AutoConfig, AutoModel


def meaning(fields: dict[str, Any]) -> dict[str, Any]:
    whole = AutoConfig.for_model(**fields)
    config = whole.get_text_config()
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    rotary = type(model.rotary_emb)(config)
    attention, mlp = model.layers[0].self_attn, model.layers[0].mlp
    projections = [getattr(attention, f"{name}_proj") for name in "qkvo"]
    projections += [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
    if config.model_type == "llama":
        frequencies = [rotary.inv_freq] * len(model.layers)
    else:
        frequencies = [getattr(rotary, f"{kind}_inv_freq") for kind in config.layer_types]
    return {
        "shapes": [projection.weight.shape for projection in projections],
        "windows": [getattr(layer.self_attn, "sliding_window", None) for layer in model.layers],
        "frequencies": [values.tolist() for values in frequencies],
        "limits": [config.vocab_size, config.max_position_embeddings],
        "tied": whole.tie_word_embeddings,
        "epsilon": config.rms_norm_eps,
        "scale": attention.scaling,
    }


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(json.dumps(meaning(json.loads(argument))))
