"""Checks what src/ depends on. Each folder includes only from itself and from the folders above
it, and nothing asks the host's locale what a letter is."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "base",
    "compute",
    "data",
    "text",
    "model",
    "engine",
    "role",
    "export",
    "serve",
    "retrieval",
    "env",
    "agent",
    "train",
    "methods",
    "bench",
    "report",
    "cli",
    "api",
]
SUFFIXES = {".c", ".h", ".cu", ".cuh", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
BY_LOCALE = re.compile(r"<ctype\.h>|\bstrn?case(cmp|str)\b")


def layer_of(src: Path, includer: Path, header: str) -> str:
    """The top folder of an included file, found as the compiler finds it."""
    beside = includer.parent / header
    target = beside if beside.exists() else src / header
    return Path(os.path.relpath(target, src)).parts[0]


def problems(src: Path) -> Iterator[str]:
    for path in sorted(src.rglob("*")):
        if path.suffix not in SUFFIXES:
            continue
        own = path.relative_to(src).parts[0]
        if own not in LAYERS:
            yield f"{path}: {own} is no layer; add it to LAYERS in {Path(__file__).name}"
            continue
        below = LAYERS[LAYERS.index(own) + 1 :]
        for number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1):
            found = INCLUDE.match(line)
            if found and layer_of(src, path, found[1]) in below:
                yield f"{path}:{number}: {own} may not include {found[1]}, from a later layer"
            if found := BY_LOCALE.search(line):
                yield f"{path}:{number}: {found[0]} follows the locale; use base/str.h"


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("usage: check_layers.py SRC_FOLDER")
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)


if __name__ == "__main__":
    main()
