"""Short requests under one long prompt, as a user's own tools make it."""

from measuring import Json, json_lines, real_data

# With the drone's own tools, these make about 2,300 tokens for SmolLM2, in llama-server's spelling.
BFCL_TOOLS = 12


def bfcl_questions() -> list[Json]:
    return json_lines(real_data() / "bfcl/BFCL_v4_simple_python.json")


def rows(count: int) -> list[Json]:
    """The first of OpenAI's 103 requests to a drone, each with its call."""
    functions = {function["name"]: function for row in bfcl_questions() for function in row["function"]}
    more = [{"type": "function", "function": function} for function in functions.values()][:BFCL_TOOLS]
    requests = json_lines(real_data() / "openai/drone_training.jsonl")[:count]
    return [{"messages": row["messages"], "tools": row["tools"] + more} for row in requests]
