"""Finding and running the built programs, and reaching outside data."""

import array
import json
import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ESPALIER_BUILD", ROOT / "build"))
PROGRAM = BUILD / "espalier"
REFUSED = "the Hub refuses"
ROOM = ["--env", "babyai:GoToLocal", "--babyai.text", "terse", "--system", ""]


def run(*args, program=PROGRAM, status=0, stdin="", env=None, cwd=None):
    """Runs a built program and checks its exit status, or that it is one of a tuple."""
    done = subprocess.run(
        [str(program), *map(str, args)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=900,
        check=False,
    )
    allowed = status if isinstance(status, tuple) else (status,)
    assert done.returncode in allowed, f"exit status {done.returncode}\n{done.stderr[-4000:]}"
    return done


def flipped(data, at):
    """With one bit changed. Writing a fixed byte instead harms nothing when it is already there."""
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def played(run):
    """Its episodes but for their log-probabilities, which show the weights' last bits."""
    return re.sub(r'"logprobs":\[.*?\]', "", (run / "episodes.jsonl").read_text())


def set_flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def run_recipe(name, out, settings):
    """Runs one of the shipped recipes with those changes, and returns its summary."""
    run("run", ROOT / "recipes" / name, "--out", out, *set_flags(settings))
    return json.loads((out / "summary.json").read_text())


def memory_leaving(room, *args):
    """The --memory that leaves a command about `room` bytes after all that it spends once."""
    memory = 1024
    while True:
        message = run(*args, "--memory", memory, status=2).stderr
        need, left = (size_of(text) for text in re.findall(r"[\d.e+-]+ [KMG]iB", message)[:2])
        # Sizes have three digits, so a whole step might overshoot.
        if "working buffers" in message and need - left < 40_000:
            return memory + room
        memory += max(int((need - left) / 2), 4096)


def size_of(text):
    number, unit = text.split()
    return float(number) * 1024 ** (1 + "KMG".index(unit[0]))


def driver(name):
    """The program built from tests/*/drive_NAME.c."""
    return BUILD / "tests" / f"drive_{name}"


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the outside data set {path}")
    return path


def hub_folder(repo, files=None):
    """A real model's folder, downloaded by the reference client."""
    hub = pytest.importorskip("huggingface_hub")
    if not files:
        files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
        files += ["special_tokens_map.json", "chat_template.jinja"]
    try:
        return Path(hub.snapshot_download(repo, allow_patterns=files))
    except OSError as error:
        code = getattr(getattr(error, "response", None), "status_code", None)
        reason = REFUSED if code in (401, 403, 404) else "cannot download"
        pytest.skip(f"{reason} {repo}: {error}")


def metrics(run_folder):
    return json_lines((run_folder / "metrics.jsonl").read_text())


def floats(path):
    data = path.read_bytes()
    return array.array("f", data[8 + int.from_bytes(data[:8], "little") :])


def distance(got, want):
    """Between two safetensors files, as a share of the second's norm."""
    return math.dist(floats(got), floats(want)) / (math.hypot(*floats(want)) or 1e-30)


def checkpoint(run, step):
    return run / "checkpoints" / f"step-{step:010}"


def score(model, records, *flags, program=PROGRAM):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    return json_lines(
        run("score", "--model", model, "--data", "-", *flags, stdin=lines, program=program).stdout
    )


def worker(*flags):
    """The environment of tests/support/worker.py."""
    command = [
        sys.executable,
        "-S",
        str(ROOT / "tests" / "support" / "worker.py"),
        *map(str, flags),
    ]
    return ["--env", "exec:" + shlex.join(command)]
