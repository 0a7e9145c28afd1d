"""Serving an environment over the protocol of exec: workers."""

from __future__ import annotations

import base64
import importlib
import io
import json
import math
import os
import pickle
import random
import sys
import traceback
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from espalier.env import SPLITS, Env, InputError, Opening, Step, Task, Team, TeamStep
from espalier.load import load

Message = dict[str, Any]
ERROR_BYTES = 700  # what Espalier shows of an error


def take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Moves the protocol to private descriptors. From now on, whatever Python, a C extension or a
    child prints goes to standard error, and whatever reads standard input finds it empty."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    return requests, replies


def plain(value: Any) -> Any:
    """What JSON can hold of NumPy's and PyTorch's values."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"cannot send a {type(value).__name__}; use text, a number or a truth value")


def describe(error: BaseException) -> str:
    """The traceback without the frames that lead to the environment, cut from the top to fit."""
    if isinstance(error, InputError):
        return str(error)
    frame = error.__traceback__
    while frame and frame.tb_frame.f_globals.get("__package__") in ("espalier", "importlib"):
        frame = frame.tb_next
    *stack, last = traceback.format_exception(type(error), error, frame)
    last = last.encode(errors="replace")[: ERROR_BYTES // 2].decode(errors="ignore")
    while len("".join([*stack, last]).encode(errors="replace")) > ERROR_BYTES:
        del stack[0]
    return "".join(["\n" if stack else "", *stack, last]).rstrip()


def finite(reward: Any) -> float:
    if not hasattr(reward, "__float__") or not math.isfinite(reward):
        raise InputError(f"the reward is {reward!r:.80}; make it a finite number")
    return float(reward)


class Session:
    """Each method from `reset` on is the operation of its name."""

    def __init__(self, env: Env | Team) -> None:
        self.env = env
        usual = Team if isinstance(env, Team) else Env
        self.supports = [
            name
            for name in ("actions", "expert", "snapshot")
            if hasattr(usual, name) and getattr(type(env), name) is not getattr(usual, name)
        ]

    def answer(self, request: Message) -> Message:
        operation: Callable[..., Message] = getattr(self, request.pop("op"))
        return operation(**request)

    def opening(self, task: Task) -> Message:
        opening = self.env.reset(task)
        if isinstance(self.env, Team):
            if not isinstance(opening, (list, tuple)):
                raise InputError(f"reset returned {opening!r:.80}; return each role's prompt")
            return {"prompts": opening}
        if isinstance(opening, str):
            opening = Opening(opening)
        if not isinstance(opening, Opening):
            raise InputError(f"reset returned {opening!r:.80}; return text or an espalier.Opening")
        return vars(opening)

    def reset(self, task: int, seed: int, split: str) -> Message:
        count = self.env.count(split)
        if count is not None and task >= count:
            raise InputError(f"the {split} split has {count} tasks; choose a number below that")
        random.seed(seed)
        opening = self.opening(Task(split, task, seed))
        return {**opening, "tasks": count, "version": self.env.version, "supports": self.supports}

    def step(self, action: str = "", replies: list[str] | None = None) -> Message:
        if isinstance(self.env, Team):
            joint = self.env.step(replies or [])
            if not isinstance(joint, TeamStep):
                raise InputError(f"step returned {joint!r:.80}; return an espalier.TeamStep")
            return {**vars(joint), "reward": finite(joint.reward), "done": joint.prompts is None}
        step = self.env.step(action)
        if not isinstance(step, Step):
            raise InputError(f"step returned {step!r:.80}; return an espalier.Step")
        return {**vars(step), "reward": finite(step.reward)}

    def actions(self) -> Message:
        actions = self.env.actions() if isinstance(self.env, Env) else None
        return {"actions": None if actions is None else list(actions)}

    def expert(self) -> Message:
        return {"replies" if isinstance(self.env, Team) else "action": self.env.expert()}

    def snapshot(self) -> Message:
        state = pickle.dumps((random.getstate(), self.env.snapshot()))
        return {"state": base64.b64encode(zlib.compress(state, 1)).decode()}

    def restore(self, state: str) -> Message:
        chance, episode = pickle.loads(zlib.decompress(base64.b64decode(state)))
        self.env.restore(episode)
        random.setstate(chance)
        return {}


def send(replies: BinaryIO, make: Callable[[], Message]) -> bool:
    """Replies with what `make` returns, or with why it did not. Returns whether it did."""
    try:
        line, worked = json.dumps(make(), default=plain), True
    except (Exception, SystemExit) as error:
        line, worked = json.dumps({"error": describe(error)}), False
    replies.write(line.encode() + b"\n")
    replies.flush()
    return worked


def serve(env: Env | Team, requests: BinaryIO, replies: BinaryIO) -> None:
    session = Session(env)
    while line := requests.readline():
        send(replies, lambda: session.answer(json.loads(line)))
    env.close()


def start(kind: str, argument: str, settings: Message) -> None:
    """Opens an environment for the program that carries this source, and says what it holds."""
    requests, replies = take_streams()
    opened: list[Env | Team] = []

    def introduce() -> Message:
        if kind == "python":
            env = load(argument)
        else:
            env = importlib.import_module(f"espalier.bridges.{kind}").open_env(argument, **settings)
        opened.append(env)
        counts = {split: env.count(split) for split in SPLITS}
        about = {name: getattr(env, name) for name in ("version", "fingerprint", "unsplit")}
        return {**about, "tasks": counts, "roles": env.roles if isinstance(env, Team) else 0}

    if send(replies, introduce):
        serve(opened[0], requests, replies)
