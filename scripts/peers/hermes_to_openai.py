"""Prints the rows of a Hermes file in OpenAI's shape, one a line, using Python's own parsers.

A row that Python cannot read is printed as null.
"""

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any


def parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)


def between(tag: str, text: str) -> list[str]:
    return [block.strip() for block in re.findall(f"<{tag}>(.*?)</{tag}>", text, re.DOTALL) if block.strip()]


def convert(row: dict[str, Any]) -> dict[str, Any]:
    tools: list[Any] = []
    messages: list[dict[str, Any]] = []
    for turn in row["conversations"]:
        speaker, text = turn["from"], turn["value"]
        if speaker == "system" and "<tools>" in text:
            tools = parse(row.get("tools") or between("tools", text)[0])
        elif speaker == "tool":
            messages += [{"role": "tool", "content": block} for block in between("tool_response", text)]
        elif speaker == "gpt":
            calls = [{"function": parse(block)} for block in between("tool_call", text)]
            content = text.split("<tool_call>")[0]
            messages.append({"role": "assistant", "content": content, "tool_calls": calls})
        else:
            messages.append({"role": "user" if speaker == "human" else speaker, "content": text})
    return {"messages": messages, "tools": tools}


def main() -> None:
    path = Path(sys.argv[1])
    with path.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file] if path.suffix == ".jsonl" else json.load(file)
    for row in rows:
        try:
            print(json.dumps(convert(row)))
        except (SyntaxError, ValueError):
            print("null")


if __name__ == "__main__":
    main()
