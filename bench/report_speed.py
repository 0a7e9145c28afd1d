"""Times writing the report of a long run, and opening it in headless Chromium.

The run is a real one, whose steps are repeated until it has enough episodes. That does not flatter
the compression, which sees a quarter of a megabyte at a time.
"""

import argparse
import importlib
import itertools
import json
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import commands
from commands import row

ROOT = Path(__file__).resolve().parent.parent


def lengthen(source: Path, run: Path, episodes: int) -> None:
    run.mkdir()
    shutil.copy(source / "config.yaml", run)
    period = (source / "metrics.jsonl").read_text().count("\n")

    def repeat(name: str, goes_on: Callable[[int, int], bool]) -> int:
        lines, last = (source / name).read_text().split("\n")[:-1], 0
        with (run / name).open("w") as out:
            for index, line in enumerate(itertools.cycle(lines)):
                record = json.loads(line)
                record["step"] += index // len(lines) * period
                if not goes_on(index, record["step"]):
                    break
                last = record["step"]
                print(json.dumps(record, separators=(",", ":"), ensure_ascii=False), file=out)
        return last

    steps = repeat("episodes.jsonl", lambda index, _: index < episodes)
    repeat("metrics.jsonl", lambda _, step: step <= steps)


def measure(what: str, work: Callable[[], object], cpu: Callable[[], float], times: int) -> None:
    walls, cpus = [], []
    for _ in range(times):
        began, used = time.perf_counter(), cpu()
        work()
        walls.append(time.perf_counter() - began)
        cpus.append(cpu() - used)
    spread = f"{statistics.median(walls):.2f} ({min(walls):.2f} to {max(walls):.2f})"
    row(what, spread, f"{statistics.median(cpus):.2f}")


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_page(page: Path, args: argparse.Namespace) -> None:
    sys.path.append(str(ROOT / "tests"))
    with importlib.import_module("support.browser").Browser() as tab:

        def cpu() -> float:
            return float(tab.cpu_seconds())

        def search() -> None:
            tab.enter("text", "")
            tab.enter("text", args.text)

        measure("Open the overview", lambda: tab.open(page), cpu, args.times)
        measure("Open the trees", lambda: tab.open(page, "view=trees"), cpu, args.times)
        measure("Open the episodes", lambda: tab.open(page, "view=episodes"), cpu, args.times)
        listed = tab.texts(".found")[0]
        measure(f"Search all for `{args.text}`", search, cpu, args.times)
        print(f"\nThe page lists {listed}; the search found {tab.texts('.found')[0]}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, default=ROOT / "runs" / "demo" / "grpo")
    parser.add_argument("--program", default=ROOT / "build" / "espalier")
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--text", default="purple key")
    parser.add_argument("--times", type=int, default=5)
    args = parser.parse_args()
    if not (args.run / "episodes.jsonl").exists():
        sys.exit(f"{args.run} has no episodes; run make demo, or give --run")
    with tempfile.TemporaryDirectory() as folder:
        run, page = Path(folder, "run"), Path(folder, "page.html")
        lengthen(args.run, run, args.episodes)
        row("Work", "Seconds", "CPU seconds")
        row("---", "---", "---")

        def write(subject: Path) -> Callable[[], object]:
            return lambda: commands.run(args.program, "report", subject, "--out", page)

        log = run / "episodes.jsonl"
        measure("Write it from the episodes alone, scoring them", write(log), children_cpu, 1)
        measure("Write it from the run", write(run), children_cpu, args.times)
        time_page(page, args)
        print(f"The log has {log.stat().st_size / 1e6:.0f} MB,", end=" ")
        print(f"and the page {page.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
