"""A stock clerk with one tool, written for the OpenAI API alone. clerk.yaml trains it as it is."""

import json
import random
import re
import sys
from typing import Any

import openai

GOODS = {
    "train": "bolts nails lamps ropes mugs pens tiles hooks socks bowls drills gloves candles keys "
    "plates brushes hinges towels buckets spoons chains pipes boots clocks",
    "dev": "forks kettles ladders hats valves wheels jars stools",
    "test": "screws chairs blankets hammers cables pillows mirrors baskets fuses pans tents belts",
}
QUESTIONS = {
    "shelf": ["Which shelf has the {}?", "Where do we keep {}?"],
    "price": ["What is the price of {}?", "How much do the {} cost?"],
    "stock": ["How many {} are in stock?", "How many {} are left?"],
}
TOOL: Any = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Gives an item's shelf, price and stock.",
        "parameters": {"type": "object", "properties": {"item": {"type": "string"}}},
    },
}
CALL = {"name": "look_up", "arguments": '{"item": "apples"}'}
# So small a model needs to see one call.
EXAMPLE = [
    {"role": "user", "content": "Where are the apples?"},
    {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "1", "content": '{"shelf": 4, "price": 2, "stock": 9}'},
    {"role": "assistant", "content": "They are on shelf 4."},
]


def look_up(records: dict[str, dict[str, int]], arguments: str) -> dict[str, Any]:
    try:
        return records[json.loads(arguments)["item"].lower()]
    except (ValueError, LookupError, TypeError, AttributeError):
        return {"error": "no such item"}


def answer(question: str, records: dict[str, dict[str, int]]) -> str:
    chat = openai.OpenAI().chat.completions
    messages: list[Any] = [*EXAMPLE, {"role": "user", "content": question}]
    said = chat.create(model="clerk", messages=messages, tools=[TOOL], tool_choice="required")
    messages.append(said.choices[0].message)
    for call in messages[-1].tool_calls or []:
        result = json.dumps(look_up(records, call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    said = chat.create(model="clerk", messages=messages, tools=[TOOL], tool_choice="none")
    return said.choices[0].message.content or ""


def main() -> None:
    task = json.load(sys.stdin)
    rng = random.Random(f"{task['split']} {task['task']}")
    item = rng.choice(GOODS[task["split"]].split())
    record = dict(zip(QUESTIONS, rng.sample(range(10, 100), 3), strict=True))
    asked = rng.choice(list(QUESTIONS))
    reply = answer(rng.choice(QUESTIONS[asked]).format(item), {item: record})
    # Listing every number earns nothing.
    print(int(set(re.findall(r"\d+", reply)) == {str(record[asked])}))


if __name__ == "__main__":
    main()
