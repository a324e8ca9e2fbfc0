"""Prints, as a JSON list, the prompts that TRL's copy of a model's own chat template gives.

Usage: official_prompts.py TEMPLATE_NAME REQUESTS_JSON

A request has `messages`, and whatever else a template reads, such as `tools` and `enable_thinking`.
"""

import json
import sys
from importlib.metadata import distribution
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template


def main(name: str, requests: str) -> None:
    template = Path(str(distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja"))).read_text(
        "utf-8"
    )
    prompts = []
    for request in json.loads(Path(requests).read_bytes()):
        chats = [request.pop("messages")]
        rendered, _ = render_jinja_template(
            chats, chat_template=template, add_generation_prompt=True, **request
        )
        prompts.append(rendered[0])
    print(json.dumps(prompts))


if __name__ == "__main__":
    main(*sys.argv[1:])
