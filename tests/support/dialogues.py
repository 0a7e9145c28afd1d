"""Cases, and scripted models, for the tests of dialogue:FILE."""

import json

from support import harness
from support.mock_endpoint import completion

GENERATED = ["--env", "dialogue:generated"]
REFUSAL = "I do not know."


def case(number=0, **more):
    """One in MediQ's layout, whose key is B."""
    return {
        "context": [f"Lamp {number} is dark.", "Held back."],
        "question": "Why?",
        "options": {"A": "The bulb", "B": "The room's fuse", "C": "A cut"},
        "answer_idx": "B",
        "facts": [f"1. The bulb is {number} days old.", "2. The radio is\nsilent too."],
    } | more


def cases(folder, count=1, **more):
    """The flags for a file of them."""
    records = [case(number, **more) for number in range(count)]
    return ["--env", f"dialogue:{harness.write_records(folder / 'cases.jsonl', records)}"]


def evaluate(folder, *flags):
    """The summary, and the episodes."""
    out = folder / "episodes.jsonl"
    done = harness.run("eval", "--json", "--out", out, *flags)
    return json.loads(done.stdout), harness.json_lines(out.read_text())


def asker(*replies):
    """A script for an endpoint that gives these in turn. Each is a text or a whole response."""

    def script(request, _):
        reply = replies[sum(message["role"] == "assistant" for message in request["messages"])]
        return completion(reply) if isinstance(reply, str) else reply

    return script
