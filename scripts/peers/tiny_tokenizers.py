"""Cuts real tokenizers down to the size of the tiny models."""

import json
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

# Gemma 4's markers, at ids that Gemma 3 leaves unused or has for its own turns.
GEMMA4_MARKERS = {
    46: "<|tool>",
    47: "<tool|>",
    48: "<|tool_call>",
    49: "<tool_call|>",
    50: "<|tool_response>",
    51: "<tool_response|>",
    52: '<|"|>',
    98: "<|think|>",
    100: "<|channel>",
    101: "<channel|>",
    105: "<|turn>",
    106: "<turn|>",
}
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


def small_byte_level_tokenizer(real: Json, size: int, added: int) -> Json:
    """The first `size` tokens, and after them the first `added` of the added ones."""
    small = keep_tokens(real, tokens_of(real)[:size])
    small["added_tokens"] = [t | {"id": size + at} for at, t in enumerate(real["added_tokens"][:added])]
    first_added = real["added_tokens"][0]["id"]
    small["post_processor"] = json.loads(
        json.dumps(real["post_processor"]).replace(str(first_added), str(size))
    )
    return small


def with_gemma4_markers(gemma3: Json) -> Json:
    tokens = [GEMMA4_MARKERS.get(index, token) for index, token in enumerate(tokens_of(gemma3))]
    renamed = keep_tokens(gemma3, tokens)
    special = gemma3["added_tokens"][0]
    markers = [special | {"id": index, "content": marker} for index, marker in GEMMA4_MARKERS.items()]
    return renamed | {
        "added_tokens": sorted(renamed["added_tokens"] + markers, key=lambda token: token["id"])
    }
