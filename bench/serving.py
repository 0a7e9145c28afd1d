"""Servers on loopback, and crowds of OpenAI's own clients."""

import contextlib
import itertools
import json
import os
import random
import re
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openai
from models import Model
from work import BenchError, Crowd, expect

HOST = "127.0.0.1"
START_SECONDS, REPLY_SECONDS = 300, 600
LEAVING_SHARE, PLAIN_SHARE, CANARY_SHARE = 0.25, 0.2, 0.05


@dataclass(frozen=True)
class Server:
    pid: int
    url: str

    def client(self) -> Any:
        """It never retries, so that no failure is hidden."""
        direct = openai.DefaultHttpxClient(trust_env=False)
        client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", http_client=direct)
        return client.with_options(max_retries=0, timeout=REPLY_SECONDS)

    def health(self) -> Any:
        with self.client() as client:
            return json.loads(client.get(f"{self.url}/health", cast_to=str))

    def resident_bytes(self) -> int:
        return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", self.read("status"))[0])

    def processor_seconds(self) -> float:
        user, system = self.read("stat").rsplit(")", 1)[1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def handles(self) -> int:
        """Its threads and open files."""
        return sum(len(os.listdir(f"/proc/{self.pid}/{kind}")) for kind in ("task", "fd"))

    def read(self, name: str) -> str:
        return Path(f"/proc/{self.pid}/{name}").read_text()


def is_ready(server: Server) -> bool:
    try:
        return bool(server.health()["status"] == "ok")
    except openai.APIError:
        return False


@contextlib.contextmanager
def started(*words: object) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [*map(str, words), "--host", HOST, "--port", str(port)]
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as process,
    ):

        def failure(what: object) -> BenchError:
            log.seek(0)
            return BenchError(f"{shlex.join(command)}: {what}\n{log.read()[-2000:]}")

        server, end = Server(process.pid, f"http://{HOST}:{port}"), time.monotonic() + START_SECONDS
        try:
            while process.poll() is None and not is_ready(server) and time.monotonic() < end:
                time.sleep(0.2)
            if process.poll() is not None or time.monotonic() >= end:
                raise failure("it did not start")
            yield server
            if process.poll() is not None:
                raise failure(f"it ended with status {process.returncode}")
        except (openai.APIError, FileNotFoundError) as error:
            raise failure(error) from error
        finally:
            process.terminate()


class Chats:
    """Requests that share a system prompt, and nothing after it. Each word is one token."""

    def __init__(self, model: Model, work: Crowd) -> None:
        self.work, self.words = work, model.words.read_text().split()
        self.system = self.text(random.Random(0), work.system)

    def text(self, rng: random.Random, length: int) -> str:
        return "".join(f" {word}" for word in rng.choices(self.words, k=length))

    def request(self, rng: random.Random) -> dict[str, Any]:
        """Lengths vary, so that the clients do not keep in step."""
        work = self.work
        messages = [
            {"role": "system", "content": self.system},
            {"role": "user", "content": self.text(rng, work.user)},
        ]
        length = rng.randint(work.reply // 2, work.reply * 3 // 2)
        return {"model": "model", "messages": messages, "max_tokens": length}


@dataclass(frozen=True)
class Timing:
    read: int
    written: int
    seconds: float
    processor_seconds: float  # the server's

    @property
    def rate(self) -> float:
        return self.written / self.seconds

    def __str__(self) -> str:
        spent = f"{self.processor_seconds:.1f} CPU seconds"
        return f"{self.written:,} tokens in {self.seconds:.1f} s and {spent}"


def ask_all(server: Server, requests: Sequence[dict[str, Any]], clients: int) -> list[Any]:
    """Each client sends another request once its last is answered. Decoding is greedy."""
    with server.client() as client, ThreadPoolExecutor(clients) as pool:

        def ask(request: dict[str, Any]) -> Any:
            answer = client.chat.completions.create(**request, temperature=0)
            expect("a reply's tokens", answer.usage.completion_tokens, request["max_tokens"])
            return answer.usage

        return list(pool.map(ask, requests))


def warm_up(server: Server, chats: Chats) -> None:
    """Leaves the system prompt in each of llama.cpp's slots, which do not share it."""
    rng, clients = random.Random(-1), chats.work.clients
    requests = [chats.request(rng) | {"extra_body": {"id_slot": i}} for i in range(clients)]
    ask_all(server, requests, clients)


def throughput(server: Server, chats: Chats, seed: int) -> Timing:
    rng, work = random.Random(f"round {seed}"), chats.work
    requests = [chats.request(rng) for _ in range(work.clients * work.each)]
    began, spent = time.perf_counter(), server.processor_seconds()
    usages = ask_all(server, requests, work.clients)
    seconds, spent = time.perf_counter() - began, server.processor_seconds() - spent
    for usage in usages:
        cached = usage.prompt_tokens_details.cached_tokens
        if not work.system <= cached <= usage.prompt_tokens - work.user:
            raise BenchError(f"{cached} tokens were cached, of a system prompt of {work.system}")
    read, written = (
        sum(getattr(u, k) for u in usages) for k in ("prompt_tokens", "completion_tokens")
    )
    return Timing(read, written, seconds, spent)


@dataclass
class Soak:
    work: str
    memory_bytes: int
    finished: int = 0
    left: int = 0
    tokens: int = 0  # of the finished replies
    failures: dict[str, int] = field(default_factory=dict)
    peaks: list[int] = field(default_factory=list)  # of resident bytes, in each quarter of the time

    @property
    def growth(self) -> float:
        """In the last quarter. The first ones fill the cache."""
        return self.peaks[-1] / max(self.peaks[:-1]) - 1


def read_stream(client: Any, request: dict[str, Any], leave_after: int | None) -> tuple[str, int]:
    """The first choice's text, and the tokens of all; or nothing, after leaving."""
    text, ends, options = "", [], {"stream": True, "stream_options": {"include_usage": True}}
    with client.chat.completions.create(**request, **options) as stream:
        for chunk in itertools.islice(stream, leave_after):
            text += "".join(c.delta.content or "" for c in chunk.choices if not c.index)
            ends += [c.finish_reason for c in chunk.choices if c.finish_reason]
            if chunk.usage:
                expect("a stream's ends", ends, ["length"] * request["n"])
                return text, chunk.usage.completion_tokens
    if leave_after is None:
        raise BenchError("a stream was cut short")
    return "", 0


def visit(client: Any, chats: Chats, rng: random.Random, canary: tuple[dict[str, Any], str]) -> int:
    """One request, checked. Gives its tokens, or 0 if the client left."""
    is_canary = rng.random() < CANARY_SHARE
    request = chats.request(rng) | {"n": rng.choice([1, 1, 1, 2]), "logprobs": rng.random() < 0.2}
    request, chance = canary[0] if is_canary else request, rng.random()
    if chance < PLAIN_SHARE:
        answer = client.chat.completions.create(**request)
        text, tokens = answer.choices[0].message.content, answer.usage.completion_tokens
    else:
        leaves = chance > 1 - LEAVING_SHARE
        after = rng.randint(0, request["max_tokens"] // 2) if leaves else None
        text, tokens = read_stream(client, request, after)
    if tokens:
        expect("a reply's tokens", tokens, request["n"] * request["max_tokens"])
    if tokens and is_canary and text != canary[1]:
        raise BenchError("a seeded reply differed from when it ran alone")
    return int(tokens)


def await_rest(server: Server, handles: int) -> bool:
    for _ in range(100):
        if server.handles() <= handles and not server.health()["replies"]:
            return True
        time.sleep(0.1)
    return False


def soak(server: Server, chats: Chats, seconds: float, out: Soak) -> None:
    request = chats.request(random.Random(-1)) | {"n": 1, "seed": 1}
    with server.client() as client:
        canary = request, read_stream(client, request, None)[0]
        handles = server.handles()
    outcomes: list[int | str] = []
    over = threading.Event()

    def keep_asking(number: int) -> None:
        rng = random.Random(f"client {number}")
        with server.client() as client:
            while not over.is_set():
                try:
                    outcomes.append(visit(client, chats, rng, canary))
                except Exception as error:  # a broken stream raises the transport's own errors
                    outcomes.append(f"{type(error).__name__}: {error}")

    with ThreadPoolExecutor(chats.work.clients) as pool:
        clients = pool.map(keep_asking, range(chats.work.clients))
        try:
            for _ in range(4):
                out.peaks.append(0)
                end = time.monotonic() + seconds / 4
                while time.monotonic() < end:
                    out.peaks[-1] = max(out.peaks[-1], server.resident_bytes())
                    time.sleep(0.1)
        finally:
            over.set()
        list(clients)
    if not await_rest(server, handles):
        outcomes.append("the server kept replies, threads or files after its clients had gone")
    counts = [outcome for outcome in outcomes if isinstance(outcome, int)]
    out.left, out.tokens = counts.count(0), sum(counts)
    out.finished = len(counts) - out.left
    out.failures = dict(Counter(outcome for outcome in outcomes if isinstance(outcome, str)))
