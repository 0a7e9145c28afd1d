"""An actor and a thinker behind one scripted endpoint, and an environment that obeys them."""

import contextlib
import json
import shlex
import sys

from support import harness
from support.mock_endpoint import completion, serve

FIVE = ["react", "ttexplore", "reflexion", "best-of-n", "ttexplore-best-of-n"]


def ladder(gain=0.25):
    command = [sys.executable, "-S", str(harness.ROOT / "tests/support/ladder.py"), str(gain)]
    return ["--env", "exec:" + shlex.join(command), "--exec.workers", 1]


def thought(guidance):
    return f"<think>private</think><answer>{guidance}</answer>"


def text_of(request):
    return "\n".join(message["content"] for message in request["messages"])


def turn_of(request):
    """How many turns an actor has had, if it sees them all."""
    return sum(message["role"] == "assistant" for message in request["messages"])


def kind_of(request):
    """T for a call of the thinker, R for a reflection and a for a turn."""
    if request["model"] == "thinker":
        return "T"
    return "R" if "attempt of yours failed" in request["messages"][-1]["content"] else "a"


def acts(*actions):
    """An actor who plays these, and then the last for ever."""
    return lambda request: (
        "Thought: hm\nAction: " + actions[min(turn_of(request), len(actions) - 1)]
    )


@contextlib.contextmanager
def cast(actor, thinker=None):
    """Each maps a request to a text or a whole response. Reflections are numbered, and so are
    thoughts if there is no thinker."""

    def script(request, _):
        kind = kind_of(request)
        number = calls(server).count(kind)
        reply = {
            "a": actor,
            "T": thinker or (lambda _: thought(f"hint{number}")),
            "R": lambda _: f"note{number}",
        }[kind](request)
        return completion(reply) if isinstance(reply, str) else reply

    with serve(script) as server:
        server.actor = ["--model", f"{server.url}#actor", "--endpoint.retries", 0]
        server.thinker = ["--thinker.model", f"{server.url}#thinker"]
        server.thinker += ["--thinker.endpoint.retries", 0]
        yield server


def calls(server):
    return "".join(map(kind_of, server.requests))


def evaluate(server, strategy, *flags, gain=0.25, episodes=1):
    """One episode at a time, so that the calls come in order."""
    flags = [*ladder(gain), "--episodes", episodes, "--concurrency", 1, "--json", *flags]
    done = harness.run("eval", *server.actor, *server.thinker, "--strategy", strategy, *flags)
    return json.loads(done.stdout)
