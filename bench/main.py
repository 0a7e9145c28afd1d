"""Runs the same work through Espalier and its peers, in turns, and prints Markdown tables.

The model has SmolLM2-135M's shape and random bf16 weights. Training is LoRA of rank 16 on all
linear layers. A comparison's figures are medians over the rounds, without warm-up steps.

  grpo       8 replies of 64 tokens to a 512-token prompt, and an update, against TRL
  turns      8 rollouts of 6 turns from a 512-token prompt, against transformers and PEFT
  sft        4 unrelated records of 512 tokens, against transformers and PEFT
  fresh      8 rollouts of 2 turns, each with its own 256-token prompt, against the same
  team       2 roles with 4 replies of 64 tokens each to a 256-token prompt, against CoMLRL
  llama      prefill and decoding, against llama.cpp, which is built on first use
  serve      16 clients that share a 512-token system prompt, against llama.cpp's server
  babyai     random steps of BabyAI, against minigrid

This runs when named or with `all`, and installs its peer on first use:

  alfworld   random steps in six real games, against the alfworld and textworld packages

These have no peer, and run when named or with `all`; all but the first run once:

  ranks      a GRPO step of 4 tasks on 2 ranks of 1 thread, against 1 process of 1 thread
  scaling    turns, at ten times the group size and at ten times the turns
  large      a 4,096-token SFT step of a model of Qwen2.5-1.5B's shape, in 6 GiB
  quantised  the real SmolLM2's perplexity on WikiText-2 with 16, 8 and 4-bit weights
  soak       the server's failures and memory under 64 clients, some leaving in mid-stream
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from work import BenchError

ROOT = Path(__file__).resolve().parent.parent
WITH_PEER = ["grpo", "turns", "sft", "fresh", "team", "llama", "serve", "babyai"]
ALL = [*WITH_PEER, "alfworld", "ranks", "scaling", "large", "quantised", "soak"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=WITH_PEER, metavar="NAME", help="the benchmarks to run")
    add("--program", type=Path, default=ROOT / "build" / "espalier", help="[build/espalier]")
    add("--rounds", type=int, default=3, help="[3]")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="[one per processor]")
    add("--json", type=Path, metavar="FILE", help="keeps the raw figures, as each benchmark ends")
    add(
        "--data",
        type=Path,
        default=ROOT.parent / "shared" / "data",
        metavar="DIR",
        help="holds wikitext-2/wiki.test.raw and alfworld/ [../shared/data]",
    )
    add(
        "--peer-bf16",
        action="store_true",
        help="runs the peers in bf16, which is faster only on a processor with instructions for it",
    )
    add("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in [*ALL, "all"]]:
        parser.error(f"{unknown[0]} is no benchmark; choose from {', '.join(ALL)} or all")
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if not os.access(args.program, os.X_OK):
        parser.error(f"{args.program} is no program; run make, or give --program")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"the folder of {args.json} does not exist")
    args.names = ALL if "all" in args.names else list(dict.fromkeys(args.names))
    return args


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def main() -> None:
    args = parse_arguments()
    # These import PyTorch, which --help and a mistyped argument should not wait for.
    from ours import Espalier
    from report import Results, markdown
    from suite import Suite, note

    espalier = Espalier(args.program.resolve(), args.threads)
    peers = [f"{name} {version(name)}" for name in ("torch", "transformers", "peft", "trl")]
    results = Results(
        {
            "Processor": f"{processor()}, {args.threads} threads",
            "Versions": ", ".join([espalier.version(), *peers]),
            "Peers": "bf16" if args.peer_bf16 else "fp32, or F16 weights; try --peer-bf16 too",
            "Rounds": f"{args.rounds}{', at tiny sizes that mean nothing' if args.quick else ''}",
        }
    )
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(
            espalier, args.rounds, args.quick, args.peer_bf16, args.data, Path(scratch), results
        )
        for name in args.names:
            note(f"Running {name}")
            try:
                getattr(suite, name)()
            except BenchError as error:
                # The others take long, and their figures still stand.
                note(f"{name}: {error}")
                results.not_run[name] = "it failed"
                failed = True
            if args.json:
                args.json.write_text(json.dumps(dataclasses.asdict(results), indent=1) + "\n")
    print(markdown(results))
    sys.exit(failed)


if __name__ == "__main__":
    main()
