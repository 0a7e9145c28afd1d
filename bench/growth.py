"""Checks that time and memory grow no faster than the job.

  files  each command that reads or writes a file, at a usual size and at ten times that
  steps  each training method for 5,000 steps, against its first 500

The model is tiny, so that the bookkeeping shows, and hardly learns, so that its episodes stay the
same work. It needs the tests' Python environment, for their table of methods.
"""

import argparse
import importlib
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import commands
from commands import row
from costs import Cost, count_small_pages, side_by_side, watched, whole_cost
from work import BenchError

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
harness, methods, dialogues, teams = (
    importlib.import_module(f"support.{name}")
    for name in ("harness", "methods", "dialogues", "teams")
)
MIB = 2**20
Words = list[object]
# These keep a step's work the same all along. A replay store grows until it is full, so each
# fills within the first tenth; and a researcher who stops exploring takes costlier actions.
STEADY: dict[str, Words] = {
    "world-model": ["--world.replay", 1024],
    "research": ["--research.replay", 1024, "--research.exploring-steps", 10**9],
}


def remove_outputs(words: Words) -> None:
    """Of an earlier run, which would spare this one work."""
    for flag, value in pairwise(words):
        if flag in ("--out", "--index", "--cache"):
            path = Path(str(value))
            shutil.rmtree(path, ignore_errors=True)
            for ending in "", "-wal", "-shm":  # a stopped run leaves SQLite's log
                Path(f"{path}{ending}").unlink(missing_ok=True)


def cost_anew(words: Words, core: int) -> Cost:
    remove_outputs(words)
    return whole_cost([harness.PROGRAM, *words], core)


def cost_of_steps(words: Words, steps: int, core: int) -> Cost:
    """Of a run that would go on, so that every length has the same schedule."""
    remove_outputs(words)
    run = Path(str(words[-1]))
    done = offset = 0
    with watched([harness.PROGRAM, *words], core) as job:
        while done < steps and job.goes_on():
            with suppress(FileNotFoundError), (run / "metrics.jsonl").open("rb") as metrics:
                metrics.seek(offset)
                done += metrics.read().count(b"\n")
                offset = metrics.tell()
        cost = job.cost()
    if done < steps:
        raise BenchError(f"{' '.join(map(str, words))} ended after {done} steps")
    return Cost(cost.seconds * steps / done, cost.peak_bytes)


def compare(name: str, small: Callable[[int], Cost], large: Callable[[int], Cost]) -> None:
    few, many = side_by_side(small, large)
    times = f"{few.seconds:.2f}", f"{many.seconds / few.seconds:.2f}x"
    row(name, *times, f"{few.peak_bytes / MIB:.1f}", f"{many.peak_bytes / MIB:.1f}")


def head(kind: str, size: int) -> None:
    row(kind, f"Seconds for {size:,}", "Ten times", f"Peak MiB for {size:,}", f"For {10 * size:,}")
    row(*["---"] * 5)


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
    texts = records("texts.jsonl", lambda i: {"_id": str(i), "text": f"{text()} {i:07}"})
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
    head("Job", args.records)
    jobs = [file_jobs(tiny, folder / str(size), size) for size in sizes]
    for (name, few), (_, many) in zip(*jobs, strict=True):
        if not args.commands or few[0] in args.commands:
            compare(name, partial(cost_anew, few), partial(cost_anew, many))


def training(method: str, tiny: Path, folder: Path, steps: int) -> Words:
    folder.mkdir(parents=True)
    words = [*methods.flags(method, tiny, folder), *STEADY.get(method, [])]
    if method in [*methods.REWARDED_TEAMS, "marlhf"]:  # a built-in task is far quicker
        words += [*teams.HUNT, "--model", teams.hunter(tiny)]
    if "--exec.workers" in words:  # none that fails or is waited for, since those are slow
        words += [*harness.worker(), "--exec.workers", 12]
    words += ["--batch-size", 2, "--lr", 1e-9, "--steps", steps, "--epochs", 10**6]
    return [*words, "--threads", 1, "--out", folder / "run"]


def steps(tiny: Path, folder: Path, args: argparse.Namespace) -> None:
    head("Method", args.steps // 10)
    for method in args.methods or methods.METHODS:
        short, long = (
            training(method, tiny, folder / method / name, 2 * args.steps)
            for name in ("short", "long")
        )
        compare(
            f"`{method}`",
            partial(cost_of_steps, short, args.steps // 10),
            partial(cost_of_steps, long, args.steps),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=["files", "steps"])
    parser.add_argument("--records", type=int, default=12_000, help="the usual size [12000]")
    parser.add_argument("--commands", nargs="+", help="only these; some need collect's file [all]")
    parser.add_argument("--steps", type=int, default=5_000, help="[5000]")
    parser.add_argument("--methods", nargs="+", choices=list(methods.METHODS), help="[all]")
    args = parser.parse_args()
    count_small_pages()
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
