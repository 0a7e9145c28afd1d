"""Tests one program, inside the coding task's sandbox. It imports nothing else of this package.

The program runs only in a child, under limits. This process keeps the time, and starts another
child if one hangs or dies.
"""

import ast
import contextlib
import ctypes
import json
import os
import random
import re
import resource
import select
import signal
import struct
import sys
import textwrap
import time
from collections.abc import Generator
from typing import Any, NoReturn, Optional

MOST_STRIKES = 3  # tests that may hang or crash before the rest fail
FILE_BYTES = 1 << 20  # of output, and of any other file
OPEN_FILES = 32
SHOWN = 300  # characters of a test or an error
PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 4, 22, 38
# By machine: its audit code, and the calls that make processes or hold memory outside the limit:
# clone, clone3, shmget, msgget, semget, socket, socketpair, io_uring_setup, and fork and vfork.
REFUSED = {
    "x86_64": (0xC000003E, (56, 435, 29, 68, 64, 41, 53, 425, 57, 58)),
    "aarch64": (0xC00000B7, (220, 435, 194, 186, 190, 198, 199, 425)),
}

Step = tuple[ast.stmt, bool]  # and whether it is a test
Outcome = Optional[str]  # an error, or None


def prctl(option: int, *arguments: int) -> None:
    values = [ctypes.c_ulong(value) for value in (*arguments, 0, 0, 0, 0)[:4]]
    if ctypes.CDLL(None, use_errno=True).prctl(option, *values):
        raise OSError(ctypes.get_errno(), f"prctl {option} failed")


def refuse_calls() -> None:
    """A limit on processes would not bind root, so a seccomp filter does it."""
    load, equal, at_least, give, allow, refuse = 0x20, 0x15, 0x35, 0x06, 0x7FFF0000, 0x50001
    machine, calls = REFUSED[os.uname().machine]
    code = [(load, 0, 0, 4), (equal, 0, len(calls) + 3, machine), (load, 0, 0, 0)]
    code.append((at_least, len(calls) + 1, 0, 0x40000000))  # another ABI's numbers
    code += [(equal, len(calls) - i, 0, call) for i, call in enumerate(calls)]
    code += [(give, 0, 0, allow), (give, 0, 0, refuse)]
    rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in code))
    program = ctypes.create_string_buffer(struct.pack("HP", len(code), ctypes.addressof(rules)))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, 2, ctypes.addressof(program))


def confine(memory: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(".", os.O_WRONLY | os.O_TMPFILE)
    os.dup2(output, 1)
    os.dup2(output, 2)
    refuse_calls()
    for limit, value in (
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_FSIZE, FILE_BYTES),
        (resource.RLIMIT_NOFILE, OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(limit, (value, value))


def attempt(statements: list[ast.stmt], names: dict[str, Any]) -> Outcome:
    try:
        exec(compile(ast.Module(statements, []), "program", "exec"), names)
        sys.stdout.flush()
    except BaseException as error:
        text = f"{type(error).__name__}: {error}".rstrip(": ")
        return re.sub(r" at 0x[0-9a-f]+", "", text[: 2 * SHOWN])[:SHOWN]  # differs between runs
    return None


def be_child(pipe: int, memory: int, blocks: list[list[ast.stmt]]) -> NoReturn:
    """Reports that it is confined, and then on each block."""
    try:
        confine(memory)
        random.seed(0)
        os.write(pipe, b"null\n")
        names: dict[str, Any] = {"__name__": "program"}
        for block in blocks:
            os.write(pipe, json.dumps(attempt(block, names)).encode() + b"\n")
    finally:
        os._exit(0)


class Strike(Exception):
    """The child hung or died."""


def reports(
    blocks: list[list[ast.stmt]], seconds: float, memory: int
) -> Generator[Outcome, None, None]:
    ours, theirs = os.pipe()
    child = os.fork()
    if not child:
        be_child(theirs, memory, blocks)
    os.close(theirs)
    heard = b""
    try:
        for number in range(len(blocks) + 1):
            deadline = time.monotonic() + seconds
            while b"\n" not in heard:
                if not select.select([ours], [], [], max(deadline - time.monotonic(), 0))[0]:
                    raise Strike(f"It took over {seconds:g} s.")
                more = os.read(ours, 4096)
                if not more and not number:
                    raise OSError("the program's limits could not be set")
                if not more or len(heard) > FILE_BYTES:
                    raise Strike("It crashed.")
                heard += more
            line, heard = heard.split(b"\n", 1)
            if number:
                yield None if line == b"null" else text_of(line)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(ours)


def text_of(line: bytes) -> str:
    try:
        return str(json.loads(line))[:SHOWN].encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return "It crashed."


def run_tests(
    program: list[ast.stmt], steps: list[Step], seconds: float, memory: int
) -> list[Outcome]:
    """After a strike a new child loads the program, repeats the set-up, and takes the next test."""
    tests = [statement for statement, is_test in steps if is_test]
    outcomes: list[Outcome] = []
    last: Outcome = None
    for _ in range(MOST_STRIKES):
        rest = [step for step in steps if step[0] not in tests[: len(outcomes)]]
        running = reports([program, *([statement] for statement, _ in rest)], seconds, memory)
        loaded = False
        try:
            with contextlib.closing(running):
                if last := next(running):
                    break
                loaded = True
                for (_, is_test), outcome in zip(rest, running):
                    if is_test:
                        outcomes.append(last or outcome)
                    else:
                        last = last or outcome  # a failed set-up fails the tests after it
        except Strike as strike:
            last = str(strike)
            outcomes.append(last)
        if not loaded or len(outcomes) >= len(tests):
            break
    return [*outcomes, *[last] * len(tests)][: len(tests)]


def mentions(node: ast.AST, name: str) -> bool:
    return any(isinstance(n, ast.Name) and n.id == name for n in ast.walk(node))


def checks_something(statement: ast.stmt, helpers: list[str]) -> bool:
    """An assignment or a definition only sets up, and `assert True` tests nothing."""
    if isinstance(statement, (ast.Assign, ast.FunctionDef)):
        return False
    return any(mentions(statement, name) for name in ("candidate", *helpers)) or any(
        isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant)
        for node in ast.walk(statement)
    )


def steps_of(request: dict[str, Any]) -> list[Step]:
    """Tests are whole statements, so a loop or an assert over several lines is one."""
    if "test" not in request:
        lines = [(line, False) for line in request.get("test_imports", [])]
        lines += [(line, True) for line in request["test_list"]]
        return [(s, is_test) for line, is_test in lines for s in ast.parse(line).body]
    module = ast.parse(f"{request['test']}\ncandidate = {request['name']}").body
    checks = [s for s in module if isinstance(s, ast.FunctionDef) and s.name == "check"]
    steps = [(s, False) for s in module if s not in checks]
    body = [s for check in checks for s in check.body]
    helpers = [s.name for s in module + body if isinstance(s, ast.FunctionDef) and s not in checks]
    return steps + [(s, checks_something(s, helpers)) for s in body]


def is_aux_call(node: Optional[ast.AST]) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "aux"


def cooperation(function: ast.FunctionDef) -> dict[str, bool]:
    own = any(isinstance(n, ast.FunctionDef) and n.name == "aux" for n in ast.walk(function))
    body = [
        s
        for s in function.body
        if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))
    ]
    wraps = len(body) == 1 and isinstance(body[0], ast.Return) and mentions(body[0], "aux")
    if len(body) == 2 and isinstance(body[0], ast.Assign) and isinstance(body[1], ast.Return):
        result = body[1].value
        wraps = (
            is_aux_call(body[0].value)
            and isinstance(result, ast.Name)
            and mentions(body[0].targets[0], result.id)
        )
    return {
        "calls_aux": not own and any(map(is_aux_call, ast.walk(function))),
        "is_wrapper": wraps,
        "discards": any(
            isinstance(n, ast.Expr) and is_aux_call(n.value) for n in ast.walk(function)
        ),
    }


def unindented(function: str) -> str:
    return textwrap.dedent(function) if function[:1].isspace() else function


def examine(request: dict[str, Any]) -> dict[str, Any]:
    steps = steps_of(request)
    tests = [statement for statement, is_test in steps if is_test]
    if not tests:
        raise ValueError("the problem has no test; its check(candidate) must use candidate")
    program = ast.parse(request["preamble"]).body
    for part in ("aux", "main"):
        try:
            source = unindented(request[part])
            compile(source, part, "exec")
            program += ast.parse(source).body
        except SyntaxError as error:
            return {"syntax_error": f"{error.msg}, in line {error.lineno} of {part}"}
        except (ValueError, RecursionError, MemoryError):
            return {"syntax_error": f"{part} cannot be read"}
    function = [s for s in program if isinstance(s, ast.FunctionDef) and s.name == request["name"]]
    if not function:
        return {"syntax_error": f"main does not define {request['name']}"}
    outcomes = run_tests(program, steps, request["seconds"], request["memory"])
    results = [{"text": ast.unparse(t)[:SHOWN], "error": e} for t, e in zip(tests, outcomes)]
    return {"tests": results, **cooperation(function[-1])}


def main(request: dict[str, Any]) -> None:
    try:
        prctl(PR_SET_DUMPABLE, 0)  # so that the child cannot trace this process
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals it handles
        reply = examine(request)
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(reply), flush=True)
