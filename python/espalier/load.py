"""Finding a user's environment by its file and name."""

from __future__ import annotations

import importlib.util
import random
import sys
from pathlib import Path
from types import ModuleType

from espalier import objects
from espalier.env import Env, InputError, Team


def import_file(file: str) -> ModuleType:
    """The file's neighbours can be imported, as a script's can."""
    path = Path(file).resolve()
    # A name that is taken, as by a file called random.py, must keep its meaning.
    module_name = f"_espalier_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not file or not spec:
        raise InputError("name a Python file and something in it, as in python:game.py:Game")
    if not path.is_file():
        raise InputError(f"there is no file {file}; check the path")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Not through __pycache__, which misses an edit that keeps the file's size and its second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def load(argument: str) -> Env | Team:
    """Opens FILE.py:Name, or an object that was given to espalier.train."""
    file, _, name = argument.rpartition(":")
    random.seed(0)  # or a file that shuffles its tasks would split them anew in each worker
    found = objects.fetch(name) if file == objects.PLACE else getattr(import_file(file), name, None)
    if isinstance(found, type) and issubclass(found, (Env, Team)):
        return found()
    if isinstance(found, (Env, Team)):
        return found
    raise InputError(
        f"{file} has no environment {name!r}; name a subclass of espalier.Env or espalier.Team,"
        " an instance of one, or a function under @espalier.reward(TASKS)"
    )
