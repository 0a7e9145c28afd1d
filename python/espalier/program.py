"""Finding the program, and running it as if it were a function."""

from __future__ import annotations

import codecs
import contextlib
import ctypes
import errno
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import tty
from collections.abc import Mapping, Sequence
from pathlib import Path

from espalier.env import InputError

ERROR = re.compile(r"(?:^|(?<=\x1b\[K))espalier: ", re.MULTILINE)  # or after a cleared bar
KEPT = 8192  # characters of standard error, which is more than a message has
PR_SET_PDEATHSIG = 1


class CommandError(RuntimeError):
    """The program failed, and not for a mistake in its input."""


def carried() -> Path:
    """Where a wheel has the program."""
    if "__file__" not in globals():  # boot.py loaded this, in a worker that is loading a script
        raise InputError('an environment\'s file may train only under if __name__ == "__main__":')
    return Path(__file__).parent / "bundle" / "bin" / "espalier"


def find() -> str:
    usual = carried() if carried().exists() else "espalier"
    found = os.environ.get("ESPALIER") or usual
    path = shutil.which(found)
    if not path:
        raise InputError(f"cannot find the program {found}; install it, or name it in $ESPALIER")
    return path


def main() -> None:
    """The `espalier` that a wheel puts on the PATH."""
    if not carried().exists():
        sys.exit(f"espalier: {carried()} is missing; install the package again, without --editable")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(carried(), ["espalier", *sys.argv[1:]])


class Relay:
    """Passes the program's standard error on to Python's, which a notebook shows, but for the
    message of a failure."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet or not sys.stderr
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.tail = self.held = ""
        if not self.quiet and sys.stderr.isatty():  # the program draws a bar only on a terminal
            self.ours, self.theirs = os.openpty()
            tty.setraw(self.theirs)
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(sys.stderr, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, size)
        else:
            self.ours, self.theirs = os.pipe()

    def read(self) -> bytes:
        try:
            return os.read(self.ours, 65536)
        except OSError as error:
            if error.errno == errno.EIO:  # is how a terminal ends
                return b""
            raise

    def drain(self) -> None:
        while chunk := self.read():
            text = self.decoder.decode(chunk)
            self.tail = (self.tail + text)[-KEPT:]
            text = self.held + text
            start = last_error(text)
            shown, self.held = text[:start], text[start:]
            self.show(shown)

    def show(self, text: str) -> None:
        if not self.quiet:
            print(text, end="", file=sys.stderr, flush=True)

    def message(self) -> str:
        return ERROR.sub("", self.tail[last_error(self.tail) :], count=1).strip()


def last_error(text: str) -> int:
    return max((found.start() for found in ERROR.finditer(text)), default=len(text))


def wait(child: subprocess.Popen[bytes], relay: Relay) -> None:
    """Whatever ends the wait early, the program first gets to save. A second Ctrl-C kills it."""
    try:
        relay.drain()
        child.wait()
    except BaseException as reason:
        try:
            child.terminate()  # unlike SIGINT, never taken for a second Ctrl-C
            relay.quiet |= not isinstance(reason, KeyboardInterrupt)  # printing may be what failed
            relay.drain()
            child.wait()
        finally:
            child.kill()
            child.wait()
        if isinstance(reason, KeyboardInterrupt) and not reason.args and relay.message():
            reason.args = (relay.message(),)
        raise


def failure(status: int, relay: Relay) -> BaseException:
    if status < 0:
        return CommandError(f"the program was killed by signal {-status}: {relay.tail[-500:]}")
    kind = {2: InputError, 130: KeyboardInterrupt}.get(status, CommandError)
    return kind(relay.message() or f"the program exited with status {status}: {relay.tail[-500:]}")


def call(arguments: Sequence[str], variables: Mapping[str, str], quiet: bool) -> str:
    """Runs the program to its end, and returns its standard output."""
    line, prctl = [find(), *arguments], ctypes.CDLL(None).prctl
    with tempfile.TemporaryFile() as output, contextlib.ExitStack() as stack:
        relay = Relay(quiet)
        stack.callback(os.close, relay.ours)
        try:
            child = subprocess.Popen(
                line,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=relay.theirs,
                env={**os.environ, **variables},
                # If Python is killed, the program saves and stops too.
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)),
            )
        finally:
            os.close(relay.theirs)
        wait(child, relay)
        if child.returncode:
            raise failure(child.returncode, relay)
        relay.show(relay.held)  # it only looked like a failure
        output.seek(0)
        return os.fsdecode(output.read())
