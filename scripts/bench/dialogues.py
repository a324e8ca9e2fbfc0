"""Training rows and questions from the Schema-Guided Dialogue set."""

import json
import random
from pathlib import Path

from measuring import Json, json_lines

DEV_FILES = ("call", "ask", "no-tool")
# As in the set's own dev split, two thirds of the questions are for services that training lacks.
UNSEEN = {"Buses_2", "Calendar_1", "Events_2", "Homes_1", "Hotels_3", "Media_1", "Music_1", "Services_3"}
QUESTIONS_A_KIND = 150
LONGEST_PLAIN_REQUEST = 300


def write(path: Path, rows: list[Json]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def final(data: Path, rows: int) -> tuple[list[Json], dict[str, list[Json]]]:
    """The first training rows, and the set's dev split."""
    questions = {kind: json_lines(data / f"sgd/dev-{kind}.jsonl") for kind in DEV_FILES}
    return json_lines(data / "sgd/train.jsonl")[:rows], questions


def development(data: Path, rows: int) -> tuple[list[Json], dict[str, list[Json]]]:
    """The same from the training file alone, to try ideas on without wearing out the dev split."""
    dialogues = json_lines(data / "sgd/train.jsonl")
    seen = [row for row in dialogues if row["service"] not in UNSEEN]
    unseen = [row for row in dialogues if row["service"] in UNSEEN]
    draw = random.Random(0)

    def sample(least_messages: int) -> list[Json]:
        shares = ((seen[rows:], QUESTIONS_A_KIND // 3), (unseen, QUESTIONS_A_KIND * 2 // 3))
        pools = [([row for row in part if len(row["messages"]) >= least_messages], n) for part, n in shares]
        return [row for pool, count in pools for row in draw.sample(pool, count)]

    def without_its_tools(row: Json) -> Json:
        other = draw.choice([other for other in dialogues if domain(other) != domain(row)])
        refusal = {"role": "assistant", "content": "I have no tool for that."}
        return {"tools": other["tools"], "messages": [row["messages"][0], refusal]}

    def under_any_tools(request: str) -> Json:
        messages = [{"role": "user", "content": request}, {"role": "assistant", "content": "Here it is."}]
        return {"tools": draw.choice(dialogues)["tools"], "messages": messages}

    return seen[:rows], {
        "call": [up_to(row, len(row["messages"])) for row in sample(2)],
        "ask": [up_to(row, draw.randrange(2, len(row["messages"]), 2)) for row in sample(4)],
        "no-tool": [without_its_tools(row) for row in sample(2)],
        "answer": [under_any_tools(request) for request in plain_requests(data)],
    }


def plain_requests(data: Path) -> list[str]:
    """Requests that need no tool, from Glaive's rows that offer none."""
    rows = json.loads((data / "llamafactory/glaive_toolcall_en_demo.json").read_bytes())
    requests = [row["conversations"][0]["value"] for row in rows if row["tools"] == "[]"]
    return [request for request in requests if len(request) <= LONGEST_PLAIN_REQUEST]


def only_calls(data: Path, questions: dict[str, list[Json]]) -> list[Json]:
    """The dialogues that open with a call, as in data that has nothing else. None is among `questions`."""
    asked = {row["messages"][0]["content"] for rows in questions.values() for row in rows}
    seen = (row for row in json_lines(data / "sgd/train.jsonl") if row["service"] not in UNSEEN)
    return [row for row in seen if len(row["messages"]) == 2 and row["messages"][0]["content"] not in asked]


def domain(row: Json) -> str:
    return str(row["service"]).split("_")[0].replace("Media", "Movies")


def up_to(row: Json, length: int) -> Json:
    """A row that asks only for its message number `length`."""
    *context, answer = row["messages"][:length]
    context = [message | {"weight": 0} if message["role"] == "assistant" else message for message in context]
    return {"tools": row["tools"], "messages": [*context, answer]}
