"""An environment of one turn, made from prompts and a function that scores a reply."""

from __future__ import annotations

import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, Union

from espalier.env import SPLITS, Env, InputError, Opening, Step, Task

Record = Mapping[str, Any]
Tasks = Union[str, "os.PathLike[str]", Iterable[Union[str, Record]]]
Score = TypeVar("Score", bound=Union[float, Step])


def read_lines(path: Path) -> Iterator[tuple[str, object]]:
    try:
        lines = path.read_bytes().split(b"\n")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if lines[0].startswith(b"PAR1"):
        raise InputError(
            f"{path} is Parquet, which this package cannot read; give its rows instead, "
            "as pyarrow.parquet.read_table(path).to_pylist() does"
        )
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield f"{path}:{number}", json.loads(line)
        except ValueError as error:
            raise InputError(f"{path}:{number}: {error}; write one JSON object a line") from None


def split_of(record: Record) -> object:
    name = record.get("split", "train")
    return "dev" if name == "validation" else name


def checked(place: str, record: object) -> Record:
    if isinstance(record, str):
        return {"prompt": record}
    if not isinstance(record, Mapping) or not isinstance(record.get("prompt"), str):
        raise InputError(f'{place}: a task needs a "prompt" that is text')
    if split_of(record) not in SPLITS:
        raise InputError(f'{place}: "split" must be train, dev or test')
    return record


class Reward(Env, Generic[Score]):
    def __init__(self, function: Callable[[str, Record], Score], tasks: Tasks) -> None:
        self.function = function
        found: Iterable[tuple[str, object]]
        if isinstance(tasks, (str, os.PathLike)):
            found = read_lines(Path(inspect.getfile(function)).parent / tasks)
        else:
            found = ((f"task {index}", record) for index, record in enumerate(tasks))
        records = [checked(place, record) for place, record in found]
        self.unsplit = not any("split" in record for record in records)
        self.splits = {
            split: [r for r in records if self.unsplit or split_of(r) == split] for split in SPLITS
        }
        # The repr of an object may hold its address, which differs between runs.
        text = json.dumps(records, skipkeys=True, default=lambda value: type(value).__name__)
        self.fingerprint = hashlib.sha256(text.encode()).hexdigest()

    def __call__(self, reply: str, task: Record) -> Score:
        return self.function(reply, task)

    def count(self, split: str) -> int:
        return len(self.splits[split])

    def reset(self, task: Task) -> Opening:
        self.record = self.splits[task.split][task.index]
        level = self.record.get("difficulty")
        return Opening(self.record["prompt"], difficulty=None if level is None else str(level))

    def step(self, action: str) -> Step:
        score: Any = self.function(action, self.record)
        if isinstance(score, Step):
            return Step(**{**vars(score), "done": True})
        if isinstance(score, (str, bytes)) or not hasattr(score, "__float__"):
            raise InputError(f"the reward function returned {score!r:.80}; return a number")
        return Step(reward=float(score), done=True, success=float(score) >= 1)


def reward(tasks: Tasks) -> Callable[[Callable[[str, Record], Score]], Reward[Score]]:
    """Makes an environment of `function(reply, task)`, which can still be called.

    `tasks` holds prompts, or dictionaries with a "prompt", or is the path of such JSON Lines,
    relative to the function's file.
    """
    if callable(tasks):
        raise InputError('give the tasks, as in @espalier.reward("tasks.jsonl")')
    return lambda function: Reward(function, tasks)
