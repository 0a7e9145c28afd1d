"""Trains the team recipes against scripted comparators, and prints a row for each condition.

The comparator is a hunter behind a chat endpoint on loopback. In each call it plays as well as its
prompt allows with the probability `skill`, and else picks any place in sight and any tool.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import commands

ROOT = Path(__file__).resolve().parent.parent
SKILLS = {"competent": 0.9, "weak": 0.2}
MODES = ["decentralized", "centralized", "pipeline", "discussion"]
TOOLS = ["net", "spear", "horn", "rope", "torch", "bow"]
NEEDED = TOOLS[:2]


class Condition(NamedTuple):
    skill: str = "competent"
    mode: str = "centralized"
    decay: float | None = None  # None keeps the recipe's


def hunt(prompt: str, skill: float, rng: random.Random) -> str:
    tracks = re.findall(r"Tracks: (.*)\.", prompt)
    sights = [dict(sight.split() for sight in seen.split(", ")) for seen in tracks]
    told = re.search(r"(?:only the reply of|You are) agent (\d)\.", prompt)
    final = re.search(r"Final reply of agent \d:\n(.*)", prompt)
    well = rng.random() < skill

    def reply(role: int | None) -> str:
        seen = sights[role if role and len(sights) > 1 else 0]
        if not well:
            return f"{rng.choice(list(seen.values()))} {rng.choice(TOOLS)}"
        stag = [f"{seen['stag']} {tool}" for tool in NEEDED]
        if final:
            return stag[1 - stag.index(final[1])] if final[1] in stag else f"{seen['hare']} net"
        return rng.choice(stag) if role is None else stag[role]

    if prompt.startswith("You coordinate"):
        return "".join(f"<agent_{role}>{reply(role)}</agent_{role}>" for role in range(2))
    return reply(int(told[1]) if told else None)


class Hunter(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][-1]["content"]
        text = hunt(prompt, SKILLS[request["model"]], random.Random(request["seed"]))
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def train(args: argparse.Namespace, url: str, method: str, seed: int, c: Condition) -> Path:
    """Every condition starts from a copy of the first one's earlier stages."""
    home = Path(args.out) / f"{method}-{seed}"
    out, first = (home / "-".join(map(str, each)) for each in (c, Condition()))
    if first.exists() and not out.exists():
        shutil.copytree(first, out, ignore=shutil.ignore_patterns("team", "after.*"))
    changes = {
        "comparator_model_name": f"{url}#{c.skill}",
        "comparator_generation_mode": c.mode,
        "preference_replay_lambda": c.decay,
    }
    sets = [f"team.{key}={value}" for key, value in changes.items() if value is not None]
    commands.run(
        *(args.program, "run", ROOT / "recipes" / f"team-{method}.yaml", "--out", out),
        *("--seed", seed, "--threads", args.threads),
        *(word for change in sets + args.set for word in ("--set", change)),
    )
    return out


def comparator_reward(run: Path) -> float:
    steps = map(json.loads, (run / "team" / "metrics.jsonl").read_text().splitlines())
    return float(statistics.mean(s["comparator_reward"] for s in steps if "comparator_reward" in s))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["madpo", "marlhf"])
    parser.add_argument("--out", required=True, help="finished conditions in it are not run again")
    parser.add_argument("--program", default=ROOT / "build" / "espalier")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--lambdas", type=float, nargs="*", default=[0, 0.8, 1])
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], help="as for espalier run")
    args = parser.parse_args()
    conditions = [Condition(), *(Condition(skill, mode) for skill in SKILLS for mode in MODES)]
    conditions += [Condition(decay=decay) for decay in args.lambdas]

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Hunter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        print("| Comparator | Mode | Lambda | Its own reward | The team's, by seed |")
        for c in dict.fromkeys(conditions):
            runs = [train(args, url, args.method, seed, c) for seed in args.seeds]
            own = statistics.mean(map(comparator_reward, runs))
            results = [json.loads((run / "summary.json").read_text())["after"] for run in runs]
            scores = ", ".join(f"{result['progress']:.1%}" for result in results)
            decay = "" if c.decay is None else c.decay
            print(f"| {c.skill} | {c.mode} | {decay} | {own:.1%} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
