"""What a command costs, and how a large job's cost compares with a small one's.

A shared host's speed drifts by a third within minutes, which hides a growth of a tenth. So the two
jobs share one core at the same time, and each counts only its own CPU seconds.
"""

import ctypes
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from work import BenchError


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def count_small_pages() -> None:
    """For every later command. Huge pages come and go, and move a peak by 2 MiB each."""
    disable_huge_pages = 41  # PR_SET_THP_DISABLE, which children inherit
    ctypes.CDLL(None).prctl(disable_huge_pages, *map(ctypes.c_ulong, (1, 0, 0, 0)))


class Watched:
    """A running command. Its children, such as workers, are not counted."""

    def __init__(self, pid: int) -> None:
        self.pid, self.clock, self.peak_bytes = pid, ctypes.c_int(), 0
        ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(self.clock))

    def goes_on(self) -> bool:
        """After a pause. One that has ended is not reaped, so its clock can still be read."""
        time.sleep(0.005)
        peak = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()
        self.peak_bytes = int(peak[0]) * 1024 if peak else self.peak_bytes
        return not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    def cost(self) -> Cost:
        return Cost(time.clock_gettime(self.clock.value), self.peak_bytes)


@contextmanager
def watched(words: Sequence[object], core: int) -> Iterator[Watched]:
    """Stops the command at the end, if it is still running."""
    command = ["taskset", "--cpu-list", str(core), *map(str, words)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process,
    ):
        try:
            yield Watched(process.pid)
        finally:
            status = process.poll()
            process.terminate()
        if status:
            log.seek(0)
            raise BenchError(f"{shlex.join(command)} ended with {status}:\n{log.read()[-2000:]}")


def whole_cost(words: Sequence[object], core: int) -> Cost:
    with watched(words, core) as job:
        while job.goes_on():
            pass
        return job.cost()


def side_by_side(small: Callable[[int], Cost], large: Callable[[int], Cost]) -> tuple[Cost, Cost]:
    """Repeats the small job while the large one lasts, and gives its mean. Both get a core."""
    core, costs = max(os.sched_getaffinity(0)), list[Cost]()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(large, core)
        while not costs or not running.done():
            costs.append(small(core))
    costs = costs[:-1] or costs  # the last had the core to itself
    seconds = statistics.mean(cost.seconds for cost in costs)
    return Cost(seconds, statistics.median_low(c.peak_bytes for c in costs)), running.result()
