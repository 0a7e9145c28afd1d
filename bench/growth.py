"""Checks that time and memory grow no faster than the job.

  files  each command that reads or writes a file, at a usual size and at ten times that
  steps  each training method for 5,000 steps, against its first 500

The model is tiny, so that the bookkeeping shows. Times are the program's own CPU seconds on one
thread. It needs the tests' Python environment, for their table of methods.
"""

import argparse
import importlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import commands
from commands import row
from work import BenchError

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
harness, methods, dialogues, teams = (
    importlib.import_module(f"support.{name}")
    for name in ("harness", "methods", "dialogues", "teams")
)
MIB = 2**20
Words = list[object]
# A replay store grows until it is full, so these fill within the first tenth.
SMALL_STORES: dict[str, Words] = {
    "world-model": ["--world.replay", 1024],
    "research": ["--research.replay", 1024],
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def cost_so_far(pid: int) -> Cost:
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split() or ["0"]
    return Cost(sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), int(peak[0]) * 1024)


def cost_of(words: Words) -> Cost:
    before = os.times()
    done = commands.run(sys.executable, "-I", "-S", HERE / "peak.py", harness.PROGRAM, *words)
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])
    return Cost(seconds, int(done.stdout.splitlines()[-1]))


def file_jobs(tiny: Path, folder: Path, n: int) -> Iterator[tuple[str, Words]]:
    """Later jobs read what earlier ones wrote."""
    rng = random.Random(0)

    def text(words: int = 12) -> str:
        return " ".join(rng.choices(methods.WORDS, k=words))

    def records(name: str, make: Callable[[int], dict[str, Any]]) -> Path:
        harness.write_records(folder / name, map(make, range(n)))
        return folder / name

    one: Words = ["--threads", 1]
    model, room = ["--model", tiny, *one], [*harness.ROOM, "--max-turns", 4]
    short = [*room, "--window", 0, "--max-new-tokens", 2]
    play, cut = folder / "play.jsonl", folder / "cut.jsonl"
    texts = records("texts.jsonl", lambda i: {"_id": str(i), "text": f"{text()} {i}"})
    pairs = records("pairs.jsonl", lambda _: {"prompt": text(), "chosen": " a", "rejected": " go"})
    asked = records("qa.jsonl", lambda i: {"prompt": text(), "answer": i})
    (folder / "texts.csv").write_text("text\n" + "".join(text() + "\n" for _ in range(n)))

    def train(method: str, data: Path, *more: object) -> Words:
        out = folder / f"{method}-{data.name}"
        flags = ["--batch-size", 32, "--epochs", 1, "--lora-rank", 0, "--out", out]
        return ["train", "--method", method, *model, "--data", data, *flags, *more]

    yield "`collect --expert`", ["collect", *room, "--expert", *one, "--episodes", n, "--out", play]
    yield (
        "`eval --out`",
        ["eval", *short, *model, "--episodes", n // 4, "--out", folder / "e.jsonl"],
    )
    yield "`eval` on `qa:`", ["eval", "--env", f"qa:{asked}", "--expert", *one]
    cases = f"dialogue:{records('cases.jsonl', dialogues.case)}"
    yield "`eval` on `dialogue:`", ["eval", "--env", cases, "--expert", *one]
    yield "`cut`", ["cut", "--data", play, "--out", cut]
    yield "`subtasks`", ["subtasks", "--data", play, "--out", folder / "subtasks.jsonl"]
    yield "`convert`", ["convert", "--data", cut, "--format", "glider", "--out", folder / "glider"]
    yield "`report`", ["report", play, "--out", folder / "report.html"]
    yield "`score`", ["score", *model, "--data", texts]
    yield "`generate`", ["generate", *model, "--data", texts, "--max-new-tokens", 2]
    yield "`index`", ["index", "--corpus", texts, "--embedder", "none", "--index", folder / "i.db"]
    yield "`sft` on texts", train("sft", texts)
    yield "`sft` on CSV", train("sft", folder / "texts.csv")
    yield "`sft` on episodes", train("sft", play, "--window", 0, "--system", "")
    yield "`dpo`", train("dpo", pairs)
    yield "`lm`", train("lm", texts, "--block-length", 32)
    yield "`glider`, 10 steps", train("glider", cut, "--steps", 10, "--batch-size", 2)


def files(tiny: Path, folder: Path, args: argparse.Namespace) -> None:
    sizes = [args.records, 10 * args.records]
    for size in sizes:
        (folder / str(size)).mkdir()
    row("Job", f"Seconds for {sizes[0]:,}", "Ten times", "Peak MiB", "Ten times")
    row(*["---"] * 5)
    jobs = [file_jobs(tiny, folder / str(size), size) for size in sizes]
    for (name, few), (_, many) in zip(*jobs, strict=True):
        small, large = cost_of(few), cost_of(many)
        row(
            name,
            f"{small.seconds:.2f}",
            f"{large.seconds / small.seconds:.1f}x",
            f"{small.peak_bytes / MIB:.0f}",
            f"{large.peak_bytes / small.peak_bytes:.1f}x",
        )


def watch(words: Words, run: Path, marks: list[int]) -> list[Cost]:
    """What a run had cost when its log reached each mark, of which the last is short of its end."""
    command = [str(word) for word in [harness.PROGRAM, *words, "--out", run, "--threads", 1]]
    costs: list[Cost] = []
    lines = offset = 0
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        while len(costs) < len(marks) and process.poll() is None:
            time.sleep(0.01)
            if (run / "metrics.jsonl").exists():
                with (run / "metrics.jsonl").open("rb") as metrics:
                    metrics.seek(offset)
                    lines += metrics.read().count(b"\n")
                    offset = metrics.tell()
            if lines >= marks[len(costs)]:
                costs.append(cost_so_far(process.pid))
        process.terminate()
        process.wait()
        log.seek(0)
        if len(costs) < len(marks):
            raise BenchError(f"{' '.join(command)} ended after {lines} steps:\n{log.read()[-999:]}")
    return costs


def steps(tiny: Path, folder: Path, args: argparse.Namespace) -> None:
    marks = [args.steps // 10, args.steps // 2, args.steps]
    row("Method", f"Seconds for {marks[0]:,}", "Ten times", *(f"MiB at {m:,}" for m in marks))
    row(*["---"] * 6)
    for method in args.methods or methods.METHODS:
        (folder / method).mkdir()
        words = [*methods.flags(method, tiny, folder / method), *SMALL_STORES.get(method, [])]
        if method in [*methods.REWARDED_TEAMS, "marlhf"]:  # a built-in task is far quicker
            words += [*teams.HUNT, "--model", teams.hunter(tiny)]
        if "--exec.workers" in words:  # none that fails or is waited for, since those are slow
            words += [*harness.worker(), "--exec.workers", 12]
        words += ["--batch-size", 2, "--lr", 1e-5, "--steps", 2 * args.steps, "--epochs", 10**6]
        costs = watch(words, folder / method / "run", marks)
        row(
            f"`{method}`",
            f"{costs[0].seconds:.2f}",
            f"{costs[-1].seconds / costs[0].seconds:.1f}x",
            *(f"{cost.peak_bytes / MIB:.1f}" for cost in costs),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=["files", "steps"])
    parser.add_argument("--records", type=int, default=12_000, help="the usual size [12000]")
    parser.add_argument("--steps", type=int, default=5_000, help="[5000]")
    parser.add_argument("--methods", nargs="+", choices=list(methods.METHODS), help="[all]")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tiny = Path(scratch, "tiny")
        shape = ["--dim", 32, "--layers", 2, "--heads", 2, "--max-context", 512]
        commands.run(harness.PROGRAM, "init", *harness.ROOM, *shape, "--out", tiny)
        for table in args.tables:
            {"files": files, "steps": steps}[table](tiny, Path(scratch), args)
            print()


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
