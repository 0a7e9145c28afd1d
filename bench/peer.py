"""Keeps a PyTorch peer in a process of its own, which takes one step whenever it is asked.

The process lives through all rounds, so that it stays warm. It is apart from the benchmark's
because glibc and PyTorch read their memory settings at start-up.
"""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from work import BenchError, Records, Rollouts, expect

# By default glibc returns large tensors to the kernel, and every pass faults them in again. For the
# plain loop, keeping them is faster, also than THP_MEM_ALLOC_ENABLE=1. TRL gains nothing from it.
ALLOCATOR = {"peer_peft.py": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}}


class Step(NamedTuple):
    seconds: float
    peak_bytes: int  # of the process so far


def peak_of(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


@contextmanager
def started(
    script: str, model: Path, work: Rollouts | Records, threads: int, dtype: str
) -> Iterator[Callable[[], Step]]:
    """Warms a peer up, and gives a function that has it take one more step."""
    command = [sys.executable, str(Path(__file__).with_name(script)), str(model), dtype]
    environment = ALLOCATOR.get(script, {}) | dict(os.environ) | {"OMP_NUM_THREADS": str(threads)}
    process = subprocess.Popen(
        [*command, json.dumps(dataclasses.asdict(work))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
    )

    def step() -> Step:
        assert process.stdin and process.stdout
        print(file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            raise BenchError(f"{script} ended with status {process.wait()}")
        done = json.loads(line)
        trained = work.sampled if isinstance(work, Rollouts) else work.trained
        expect(f"tokens that {script} trained", done["trained"], trained)
        expect(f"tokens in the rows of {script}", done["tokens"], work.rows * work.row_tokens)
        return Step(float(done["seconds"]), peak_of(process.pid))

    with process:
        try:
            step()
            yield step
        finally:
            process.kill()


# The rest is for the peer's process.


def arguments() -> tuple[Path, str, dict[str, Any]]:
    """The model's folder, its type as PyTorch names it, and the fields of the work."""
    return Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])


def await_turn() -> None:
    if not sys.stdin.readline():
        sys.exit()


def report(seconds: float, tokens: int, trained: int) -> None:
    print(json.dumps({"seconds": seconds, "tokens": tokens, "trained": trained}), flush=True)
