"""A running server, and a small model that knows a few replies by heart."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

from support import harness

DOOR = "open door? \N{SLIGHTLY SMILING FACE} déjà vu\nand on"
ADD = {"type": "function", "function": {"name": "add"}}
NEGATE = {"type": "function", "function": {"name": "negate"}}
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'
TOOLS_NOTE = (
    'You can use these tools:\n{"name":"add"}\nTo use one, write:\n<tool_call>\n{"name": "TOOL", '
    '"arguments": {...}}\n</tool_call>\nIts result comes back inside <tool_response> tags.'
)
RESULT = "<tool_response>\n5\n</tool_response>"
CHATS = [
    [("user", "door"), ("assistant", DOOR)],
    [("user", "think"), ("assistant", "<think>\nhm, well\n</think>\n\nyes")],
    [("user", "coin"), ("assistant", "heads")],
    [("user", "coin"), ("assistant", "tails")],
    [
        ("system", TOOLS_NOTE),
        ("user", "sum"),
        ("assistant", CALL),
        ("user", RESULT),
        ("assistant", "five"),
    ],
    [("system", TOOLS_NOTE), ("user", "both"), ("assistant", f"Let me see.\n{CALL}\n{CALL}")],
]


def user(text):
    return [{"role": "user", "content": text}]


def train_talker(folder):
    chats = [{"messages": [{"role": r, "content": c} for r, c in chat]} for chat in CHATS]
    words = [{"text": text} for chat in CHATS for _, text in chat if text.isascii()] * 9
    data = harness.write_records(folder / "chats.jsonl", chats)
    shape = ["--dim", 32, "--layers", 2, "--heads", 2, "--max-context", 512, "--vocab-size", 400]
    text = harness.write_records(folder / "words.jsonl", words)
    harness.run("init", "--data", text, *shape, "--out", folder / "new")
    flags = ["--lora-rank", 0, "--lr", 0.02, "--steps", 300, "--batch-size", len(chats)]
    flags += ["--schedule", "linear", "--data", data, "--out", folder / "sft", "--threads", 1]
    harness.run("train", "--method", "sft", "--model", folder / "new", *flags)
    return folder / "sft" / "model"


class Server:
    def __init__(self, process, url):
        self.process, self.url, self.port = process, url, urlsplit(url).port

    def send(self, path, body=None, method=None, headers=None):
        """Gives the connection, with the answer still to be read."""
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return connection

    def ask(self, *args, **more):
        with contextlib.closing(self.send(*args, **more)) as connection:
            answer = connection.getresponse()
            return answer.status, json.loads(answer.read())

    def chat(self, text, **more):
        status, answer = self.ask("/v1/chat/completions", {"messages": user(text), **more})
        assert status == 200, answer
        return answer

    def await_load(self, replies, waiting):
        end = time.monotonic() + 60
        while self.ask("/health")[1] != {"status": "ok", "replies": replies, "waiting": waiting}:
            assert time.monotonic() < end
            time.sleep(0.01)


@contextlib.contextmanager
def server(model, *flags, program=harness.PROGRAM, key=""):
    words = [program, "serve", "--model", model, "--port", 0, "--threads", 1, *flags]
    env = {**os.environ, "ESPALIER_API_KEY": key}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            map(str, words), stdout=subprocess.PIPE, stderr=log, text=True, env=env
        ) as process,
    ):
        try:
            url = process.stdout.readline().strip()
            if url:
                yield Server(process, url)
        finally:
            process.send_signal(signal.SIGTERM)
            status = process.wait(60)
            log.seek(0)
            assert status == 130, log.read()[-6000:]
