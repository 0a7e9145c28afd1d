"""Trains drafters for real models, and measures multi-token decoding and beam search.

Finished runs are kept. Times mean something only on a quiet machine.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import commands
from commands import row
from work import BenchError

ROOT = Path(__file__).resolve().parent.parent
WRITER = ["--model", "openai-community/gpt2"]
AGENT = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--env", "babyai:GoToLocal"]
AGENT += ["--max-turns", "3", "--max-new-tokens", "64"]
NO_LOOKUP = ["--draft-lookup", 0]
WAYS = {"greedy": 0, "sampled": 1}


def run(args: argparse.Namespace, *words: object) -> str:
    return commands.run(args.program, *words, "--threads", args.threads).stdout


def train(args: argparse.Namespace, name: str, method: str, *flags: object) -> Path:
    out: Path = args.out / name
    if not (out / "draft").exists():
        run(
            args,
            "train",
            "--method",
            method,
            "--temperature",
            0.7,
            *flags,
            "--out",
            out,
            "--resume",
        )
    return out


def generate(args: argparse.Namespace, *flags: object) -> tuple[list[Any], float]:
    """The replies, one at a time, and the tokens a second of the whole command."""
    began = time.perf_counter()
    words = [*WRITER, "--data", args.out / "prompts.jsonl", "--max-new-tokens", 64, "--json"]
    replies = [json.loads(line) for line in run(args, "generate", *words, *flags).splitlines()]
    return replies, sum(len(reply["ids"]) for reply in replies) / (time.perf_counter() - began)


def against(speed: float, usual: float) -> list[str]:
    return [f"{speed:.1f}", f"{usual:.1f}", f"{speed / usual:.2f}"]


def write_prompts(args: argparse.Namespace) -> None:
    lines = (args.data / "wikitext-2" / "wiki.test.raw").read_text().splitlines()
    paragraphs = [line.split() for line in lines if len(line) > 200]
    chosen = paragraphs[:: len(paragraphs) // args.prompts][: args.prompts]
    records = [json.dumps({"text": " " + " ".join(words[:16])}) + "\n" for words in chosen]
    (args.out / "prompts.jsonl").write_text("".join(records))


def prose(args: argparse.Namespace) -> None:
    corpus = [*WRITER, "--data", args.data / "wikitext-2" / "wiki.valid.raw"]
    heads = ["--draft", train(args, "heads", "draft", *corpus, "--epochs", 4)]
    world = ["--draft", train(args, "text", "text-world-model", *corpus, "--epochs", 2)]
    drafters = {
        "Heads": heads + NO_LOOKUP,
        "World model": world + NO_LOOKUP,
        "Heads and lookup": heads,
    }
    row("Decoding", "Drafter", "Tokens a pass", "Tokens a second", "Plain", "Ratio")
    for way, temperature in WAYS.items():
        flags = ["--batch-size", 1, "--temperature", temperature]
        plain, usual = generate(args, *flags)
        for name, drafter in drafters.items():
            replies, speed = generate(args, *flags, *drafter)
            if [reply["ids"] for reply in replies] != [reply["ids"] for reply in plain]:
                raise BenchError(f"{name} changed a reply")
            gain = sum(len(r["ids"]) for r in replies) / sum(r["passes"] for r in replies)
            row(way, name, f"{gain:.2f}", *against(speed, usual))


def beam(args: argparse.Namespace) -> None:
    greedy, wide = (
        [statistics.mean(reply["logprobs"]) for reply in generate(args, "--decode", way)[0]]
        for way in ("greedy", "beam")
    )
    better = sum(a >= b for a, b in zip(wide, greedy, strict=True))
    row("Greedy", "Beam", "Prompts where the beam is no lower")
    row(f"{statistics.mean(greedy):.3f}", f"{statistics.mean(wide):.3f}", better)


def play(args: argparse.Namespace, *flags: object) -> tuple[str, float]:
    """The episodes, one at a time, and the tokens sampled in a second of their whole time."""
    out = args.out / "episodes.jsonl"
    words = [*AGENT, "--episodes", args.episodes, "--batch-size", 1, "--json", "--out", out]
    cost = json.loads(run(args, "eval", *words, *flags))["cost"]
    return out.read_text(), cost["tokens_sampled"] / cost["seconds"]


def agent(args: argparse.Namespace) -> None:
    heads = [
        "--draft",
        train(args, "agent", "draft", *AGENT, "--draft.tokens", 32768, "--epochs", 4),
    ]
    row("Decoding", "Drafter", "Tokens a second", "Plain", "Ratio")
    for way, temperature in WAYS.items():
        plain, usual = play(args, "--temperature", temperature)
        for name, drafter in ("Heads", heads + NO_LOOKUP), ("Heads and lookup", heads):
            episodes, speed = play(args, "--temperature", temperature, *drafter)
            if episodes != plain:
                raise BenchError(f"{name} changed an episode")
            row(way, name, *against(speed, usual))


def main() -> None:
    tables = {"prose": prose, "beam": beam, "agent": agent}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--program", default=ROOT / "build" / "espalier")
    parser.add_argument("--prompts", type=int, default=100)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    write_prompts(args)
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
