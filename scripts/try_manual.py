"""Runs every shell command of the manual as it is written, page by page, in this checkout.

Run it after `./make demo`, on a machine that you can spare: the commands install things. Recipes
run whole. Other training and play is cut to a step or two, by flags added to the command's end.
Commands that passed are remembered in runs/manual, with their output, and are not run again.
"""

import argparse
import hashlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOGS = ROOT / "runs" / "manual"
NEEDS = {
    "a GPU": r"--device cuda|gpu-check|recipes/\S*(qwen|llama3|7b)",
    "a machine around this one": r"scripts/clean_root",
    "an outside service": r"\$URL|https?://|searxng|--data (Salesforce/)?wikitext"
    r"|alfworld:installed|install alfworld|runs/GLIDER|\b(ssh|scp|sbatch) ",
}
CAMPAIGN = r"\bmake (bench|test|fuzz)|\bbench/|campaign\.py|\.ci/run|llama_cpp\.sh"
ENDLESS = r"espalier serve|tensorboard --"
SHORT_PLAY = "--max-turns 2 --max-new-tokens 8"
CUTS = {
    "train": "--steps 2 --batch-size 2",
    "eval": "--episodes 2",
    "collect": "--episodes 2",
}
# These take hours in all. The speed benchmarks and the kills run whole.
BRIEFLY = "--program scripts/briefly.sh"
SCRIPT_CUTS = {
    "bench/comparators.py": "--seeds 0 --set team.num_iterations=2 --set team.preference_tasks=32"
    " --set team.preference_replay_sample_size=64",
    "bench/decoding.py": f"{BRIEFLY} --prompts 2",
    "bench/world_model.py": f"{BRIEFLY} --seeds 0",
    "bench/research.py": f"{BRIEFLY} --seeds 0",
    "bench/growth.py": "--records 1200 --steps 100",
    "campaign.py faults": "--most 3",
    "make fuzz$": "ARGS=2",
}


@dataclass(frozen=True)
class Command:
    place: str
    text: str
    setup: str  # the page's earlier assignments


def is_whole(text: str) -> bool:
    try:
        shlex.split(text, comments=True)
    except ValueError:
        return False
    return not text.endswith("\\\n")


def commands_of(page: Path) -> Iterator[Command]:
    setup, text, fence = "", "", ""
    for number, line in enumerate(page.read_text().splitlines(keepends=True), 1):
        if line.startswith("```"):
            fence = line.strip("`\n")
            continue
        typed = fence == "sh" or (fence == "console" and line.startswith("$ "))
        if typed and line.strip() and is_whole(text := text + line.removeprefix("$ ")):
            if re.match(r"(export )?\w+=", text):
                setup += text
            else:
                yield Command(f"{page.name}:{number}", text.strip(), setup)
            text = ""


def pages() -> list[Path]:
    """In the order of the README's table, since a page may use what an earlier one made."""
    readme = ROOT / "README.md"
    names = re.findall(r"\((docs/[\w-]+\.md)\)", readme.read_text().split("## Manual")[1])
    return [readme, *(ROOT / name for name in dict.fromkeys(names))]


def cut_short(command: Command) -> str:
    text = re.sub(r"\s+# .*", "", command.text)
    values = dict(re.findall(r"(\w+)=(.*)", command.setup))
    whole = re.sub(r"\$(\w+)", lambda name: values.get(name[1], name[0]), text)
    for script, flags in SCRIPT_CUTS.items():
        if re.search(script, text):
            return f"{text} {flags}"
    name = re.search(r"espalier (\w+)", whole)
    if not name or name[1] not in CUTS:
        return text
    if "--resume" in text:
        return f"{text} --steps 3"
    if name[1] != "train" and re.search(r"--expert|runs/(demo|ttexplore|game24)", whole):
        return text  # no model of real size plays
    plays = "--env" in whole and not re.search(r"mcts|world-model|runs/(demo|ttexplore)", whole)
    group = "--group-size 2" if plays and re.search(r"--method (ma)?grpo", whole) else ""
    return f"{text} {CUTS[name[1]]} {SHORT_PLAY if plays else ''} {group}"


def passes(command: Command, text: str, log: Path, variables: dict[str, str]) -> bool:
    with (
        log.open("w") as out,
        subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", command.setup + text],
            cwd=ROOT,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=out,
            start_new_session=True,
        ) as process,
    ):
        try:
            endless = re.search(ENDLESS, text)
            process.communicate(b"look\n" if " play " in text else b"y\n", 20 if endless else None)
            return process.returncode == 0 and not endless
        except subprocess.TimeoutExpired:
            return "http://" in log.read_text()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


def outcome(command: Command, args: argparse.Namespace) -> str:
    for need, pattern in NEEDS.items():
        if re.search(pattern, command.text):
            return f"needs {need}"
    if re.search(CAMPAIGN, command.text) and not args.campaigns:
        return "left for --campaigns"
    if args.skip and re.search(args.skip, command.text):
        return "skipped"
    text = cut_short(command)
    log = LOGS / f"{hashlib.sha256((command.setup + text).encode()).hexdigest()[:12]}.log"
    if log.with_suffix(".passed").exists():
        return "passed before"
    variables = {"MODEL": args.model, "DATA": str(args.data.resolve())}
    if not os.getuid():  # root has no sudo in a new Debian, and Open MPI must be told twice
        text = text.removeprefix("sudo ")
        variables |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    variables["PATH"] = f"{ROOT / 'build'}:{os.environ['PATH']}"
    began = time.monotonic()
    if not passes(command, text, log, variables):
        return f"FAILED, see {log.relative_to(ROOT)}"
    log.rename(log.with_suffix(".passed"))
    return f"passed in {time.monotonic() - began:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="[all]")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--campaigns", action="store_true", help="benchmarks and long tests too")
    parser.add_argument("--skip", metavar="REGEX", help="leaves out the commands that match")
    args = parser.parse_args()
    LOGS.mkdir(parents=True, exist_ok=True)
    failures = 0
    for page in args.pages or pages():
        for command in commands_of(page):
            said = outcome(command, args)
            failures += said.startswith("FAILED")
            print(f"{command.place:26}{said:22} {command.text.splitlines()[0]:.90}", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
