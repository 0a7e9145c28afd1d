"""Failing each call of a command in turn, and judging what becomes of its files."""

import itertools
import json
import os
import re
import shutil

from support import faults, harness, stored

CAUSES = {
    "memory": "memory",
    "disk": "No space left on device|Input/output error|make room|disk with room",
}
LITTER = re.compile(r"\.partial|\.lock$")
CLEANING = ("remove", "unlink", "list", "lstat")  # which cannot fail and also clean up
FRAMES = 7  # the innermost ones


def answer(text):
    try:
        return [stored.without_times(json.loads(line)) for line in text.splitlines()]
    except ValueError:
        return re.sub(r"[\d.e+-]+", "#", " ".join(text.split()))


def differences(got, want):
    return sorted(name for name in got.keys() | want.keys() if got.get(name) != want.get(name))


def checkpoints(contents):
    found = {}
    for name, content in contents.items():
        if match := re.match(r"(.*checkpoints/step-\d+)/(.*)", name):
            found.setdefault(match[1], {})[match[2]] = content
    return found


class Sweep:
    """Of one of stored.USES."""

    def __init__(self, program, samples, use, folder, system=""):
        self.use, self.system = use, system
        self.start, self.work = folder / "start", folder / "work"
        self.words = stored.words(stored.USES[use], samples)
        self.program, self.recovered = program, set()
        stored.copy(samples, self.start)
        touched = {*self.words, "lengths.py", *(call.path for call in self.survey("disk"))}
        needed = {
            name.removeprefix(f"{self.work}/").removeprefix("./").split("/")[0] for name in touched
        }
        for path in self.start.iterdir():
            if path.name not in needed:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.before = stored.contents(stored.copy(self.start, self.work))
        self.said = answer(self.plain().stdout)
        self.after = stored.contents(self.work)

    def plain(self, **more):
        return harness.run(*self.words, cwd=self.work, env=faults.OFFLINE, **more)

    def survey(self, kind):
        stored.copy(self.start, self.work)
        return faults.survey([self.program, *self.words], self.work, kind, self.system)

    def trial(self, kind, at, mode):
        """Gives what is wrong, if anything, and the finished process."""
        stored.copy(self.start, self.work)
        done = faults.run([self.program, *self.words], self.work, kind, at, mode, self.system)
        return self.judge(done, kind, mode), done

    def judge(self, done, kind, mode):
        allowed = (0, -9) if mode == "kill" else (0, 1, 2)
        if done.returncode not in allowed:
            return f"exit status {done.returncode}"
        message = done.stderr.partition("espalier: ")[2]
        if done.returncode > 0 and (not re.search(CAUSES[kind], message) or "damaged" in message):
            return "the message does not give the cause"
        left = stored.contents(self.work)
        litter = [name for name in map(str, self.work.rglob("*")) if LITTER.search(name)]
        excused = (
            mode == "kill" or (kind, mode) == ("memory", "always") or "cannot remove" in message
        )
        if litter and not excused and not done.log[0].startswith(CLEANING):
            return f"it leaves {litter}"
        left = {name: content for name, content in left.items() if not LITTER.search(name)}
        kept = checkpoints(left)
        for name, files in checkpoints(self.before).items():
            if kept.get(name) != files and (name in kept or max(kept, default="") < name):
                return f"{name} is harmed"
        if done.returncode == 0 and re.search(f"search failed: .*({CAUSES[kind]})", done.stderr):
            return None  # the agent says so, and answers from what it has
        if done.returncode == 0 and answer(done.stdout) != self.said:
            return "it succeeds with another answer"
        changed = differences(left, self.after)
        if done.returncode == 0 and changed and not self.is_warned_of(changed, done):
            return f"it succeeds with other {changed}"
        return self.recover(left, litter) if changed else None

    @staticmethod
    def is_warned_of(changed, done):
        return "there is no report" in done.stderr and all(n.endswith(".html") for n in changed)

    def recover(self, left, litter):
        state = repr((left, litter))
        if state in self.recovered:
            return None
        again = self.plain(status=(0, 1, 2))
        if again.returncode:
            return f"trying again fails: {again.stderr[-300:]}"
        if changed := differences(stored.contents(self.work), self.after):
            return f"trying again gives other {changed}"
        self.recovered.add(state)
        return None

    def places(self, kind, seen, within=""):
        """The numbers of the calls that are the first from their place, which `seen` gains. A call
        has two: its innermost frames, and the line outside src/base that it is for.
        With `within`, a pattern, only those for a source file that matches it are given."""
        calls, found = self.survey(kind), []
        stacks = {call.stack: call.stack.split() for call in calls}
        frames = sorted({f for stack in stacks.values() for f in stack if not f.startswith("-")})
        lines = harness.run("-e", self.program, program="addr2line", stdin="\n".join(frames)).stdout
        outside = {
            f: line
            for f, line in zip(frames, lines.splitlines(), strict=True)
            if "src/base/" not in line
        }
        for number, call in enumerate(calls, 1):
            stack = stacks[call.stack]
            line = next((frame for frame in stack if frame in outside), "")
            places = {(call.name, *stack[:FRAMES]), (call.name, line)}
            if not places <= seen and re.search(within, outside.get(line, "")):
                seen |= places
                found.append(number)
        return found

    def faults(self, kind, numbers, modes):
        """Describes each trial that goes wrong."""
        for at in numbers:
            for mode in modes:
                wrong, done = self.trial(kind, at, mode)
                if wrong:
                    stack = "\n".join(done.log[:18])
                    trial = f"{self.use}, {kind} call {at}, {mode}"
                    yield f"{trial}: {wrong}\n{stack}\n{done.stderr[-2500:]}"

    def on_small_disks(self):
        """Runs it on a real file system with no page free, and then ever more until it succeeds.
        Yields what is wrong each time, or None."""

        def resize(pages):
            size = f"remount,size={pages * os.statvfs(self.work).f_bsize}"
            harness.run("-o", size, self.work, program="mount")

        for free in itertools.count():
            shutil.rmtree(self.work)
            self.work.mkdir()
            harness.run("-t", "tmpfs", "-o", "size=64m", "tmpfs", self.work, program="mount")
            try:
                shutil.copytree(self.start, self.work, dirs_exist_ok=True)
                disk = os.statvfs(self.work)
                resize(disk.f_blocks - disk.f_bfree + free + free**2 // 20)
                done = faults.run([self.program, *self.words], self.work, "", 0)
                resize(disk.f_blocks)
                done.log = ["write"]
                wrong = self.judge(done, "disk", "always")
            finally:
                harness.run(self.work, program="umount")
            yield wrong and f"{free}: {wrong}\n{done.stderr}"
            if not done.returncode:
                return
