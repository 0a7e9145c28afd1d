"""Sending an environment from the caller's Python to its workers, as python:object:NAME. It goes
by value, since a class from a script or a notebook cannot be imported."""

from __future__ import annotations

import os
import pickle
import random
import sys
from pathlib import Path
from typing import Any

from espalier.env import InputError

PLACE = "object"  # where a file would be named
FOLDER_VARIABLE = "ESPALIER_OBJECTS"


def store(env: object, option: str, folder: Path) -> str:
    """Returns the option's value, which is the same each time, so that a run can resume."""
    try:
        import cloudpickle
    except ImportError:
        raise InputError(
            "an environment that is an object needs: pip install cloudpickle"
        ) from None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """After `from random import choice`, that must still use what each reset seeds."""
            return "random" if value is shared_generator() else None

    named = getattr(env, "function", env)
    name = getattr(named, "__name__", type(named).__name__)
    name += "" if option == "env" else f".{option}"
    with (folder / name).open("wb") as file:
        pickle.dump([os.path.abspath(entry) for entry in sys.path], file)
        try:
            Pickler(file).dump(env)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"cannot send {name} to its workers ({error}); give its class, which each of them"
                " calls, and open files and connections in __init__"
            ) from error
    return f"python:{PLACE}:{name}"


def shared_generator() -> object:
    return getattr(random.random, "__self__", None)


class Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> object:
        return shared_generator()


def fetch(name: str) -> object:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder or not Path(folder, name).is_file():
        raise InputError(f"{name} was an object in Python; give it to espalier.train again")
    with Path(folder, name).open("rb") as file:
        sys.path[:] = pickle.load(file)
        return Unpickler(file).load()
