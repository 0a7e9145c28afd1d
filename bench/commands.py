"""Runs other programs, showing their output only when they fail."""

import shlex
import subprocess

from work import BenchError


def run(*words: object) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in words]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        output = (done.stdout[-2000:] + done.stderr[-2000:]).strip()
        raise BenchError(f"{shlex.join(command)} ended with status {done.returncode}:\n{output}")
    return done


def row(*cells: object) -> None:
    """Prints a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
