"""ALFWorld's games in a zip, and `espalier install alfworld` against a server on loopback."""

import contextlib
import io
import random
import signal
import struct
import subprocess
import threading
import time
import zipfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import playing
from support.alfworld import collect, games
from support.harness import PROGRAM, flipped, run, shared_data

NAME = "json_2.1.2_tw-pddl.zip"
BY_HAND = f"download https://github.com/alfworld/alfworld/releases/download/0.4.0/{NAME} and give"


def zip_of(members, method=zipfile.ZIP_DEFLATED, comment=b""):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        archive.comment = comment
        for name, text in members.items():
            archive.writestr(name, text)
    return out.getvalue()


def some(split, count, folder):
    chosen = list(games(split).items())[:count]
    return {name.replace(split, folder): text for name, text in chosen}


def release_members():
    """The release's layout, with 5, 4 and 3 games in the splits, and files that are not wanted."""
    members = {"json_2.1.1/": "", **some("valid_seen", 5, "json_2.1.1/train")}
    members |= some("valid_seen", 4, "json_2.1.1/valid_seen")
    members |= some("valid_seen", 2, "json_2.1.1/valid_train")
    members |= some("valid_unseen", 3, "json_2.1.1/valid_unseen")
    return members | {"__MACOSX/json_2.1.1/train/a/b/._game.tw-pddl": "\0"}


@cache
def release():
    return zip_of(release_members())


def counts(source, folder):
    return [len(collect(source, folder, "--split", split)) for split in ("train", "dev", "test")]


def saved(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64", [False, True])
def test_a_whole_release_is_read_in_place(tmp_path, monkeypatch, method, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    content = zip_of(release_members(), method, comment=b"PK\5\6" + b"a comment" * 9)
    assert (b"PK\6\6" in content) == zip64
    assert counts(saved(tmp_path / NAME, content), tmp_path) == [5, 4, 3]


def test_a_zip_in_any_order_plays_as_its_games_do_elsewhere(tmp_path):
    members = [*games("valid_seen").items(), *games("valid_unseen").items()]
    random.Random(0).shuffle(members)
    sources = saved(tmp_path / NAME, zip_of(dict(members))), shared_data("alfworld")
    for flags in (["--split", "test"], ["--episodes", 100]):
        got, want = ([e["turns"] for e in collect(s, tmp_path, *flags)] for s in sources)
        assert got == want


def test_a_zip_may_be_one_split(tmp_path):
    path = saved(tmp_path / "valid_seen.zip", zip_of(some("valid_seen", 2, "mine")))
    assert len(collect(path, tmp_path, "--split", "test")) == 2
    assert len(collect(tmp_path, tmp_path, "--split", "dev")) == 2


def test_a_bad_zip_is_explained(tmp_path):
    one = some("valid_unseen", 1, "valid_unseen")
    (name,) = one
    stored, deflated = zip_of(one, zipfile.ZIP_STORED), zip_of(one)

    def with_field(content, offset, form, value):
        changed = bytearray(content)
        struct.pack_into(form, changed, content.rindex(b"PK\1\2") + offset, value)
        return changed

    for content, said in [
        (b"", "no zip archive"),
        (deflated[:-1], "cut short"),
        (deflated[:500] + deflated[600:], "list of files is damaged at byte"),
        (stored.replace(b"tw-pddl", b"tw-pddx", 1), "list of files is damaged at byte"),
        (with_field(stored, 42, "<I", 2**32 - 1), "list of files is damaged at byte"),
        (stored.replace(b"solvable", b"Solvable"), f"{name}: the file is damaged (its CRC"),
        (with_field(deflated, 24, "<I", 99), f"{name}: the file is damaged (it does not inflate"),
        (with_field(stored, 24, "<I", 99), "its sizes differ"),
        (with_field(deflated, 24, "<I", 2**31), "over 8 MiB"),
        (with_field(deflated, 8, "<H", 1), "encrypted"),
        (zip_of(one, zipfile.ZIP_BZIP2), "method 12"),
        (zip_of({}), "has no solvable game.tw-pddl"),
    ]:
        path = saved(tmp_path / NAME, content)
        message = playing.refusal(f"alfworld:{path}")
        assert str(path) in message and said in message


class Handler(BaseHTTPRequestHandler):
    """Redirects as a GitHub release does. Each of the server's `faults` spoils one reply."""

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.path != "/storage":
            return self.reply(302, {"Location": "/storage"})
        server, content = self.server, self.server.content
        fault = server.faults.pop(0) if server.faults else None
        start = int((self.headers["Range"] or "0").removeprefix("bytes=").removesuffix("-"))
        server.starts.append(start)
        if isinstance(fault, int):
            return self.reply(fault, {"Retry-After": 0})
        if start >= len(content):
            return self.reply(416, {})
        start = 0 if fault == "no ranges" else start
        body = content[start:]
        headers = {"Content-Length": 2**40 if fault == "huge" else len(body)}
        if fault in ("no length", "cut with no length"):
            headers = {}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        is_cut = fault in ("cut", "stall", "cut with no length")
        self.reply(206 if start else 200, headers, body[:9000] if is_cut else body)
        if fault == "stall":
            server.go_on.wait()

    def reply(self, code, headers, body=b""):
        self.send_response(code)
        for key, value in headers.items():
            self.send_header(key, str(value))
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    content = release()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.faults, server.starts = content, [], []
        server.go_on = threading.Event()
        server.zip = tmp_path / "espalier" / "data" / NAME
        server.partial = server.zip.with_name(f"{NAME}.incomplete")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("ESPALIER_ALFWORLD_URL", f"http://127.0.0.1:{server.server_port}/games")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def install(server):
    done = run("install", "alfworld")
    assert done.stdout == f"{server.zip}\n"
    assert server.zip.read_bytes() == server.content and not server.partial.exists()
    return done.stderr


def assert_not_installed():
    assert "not installed; run: espalier install alfworld" in playing.refusal("alfworld:installed")


def test_the_missing_games_name_their_command(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert_not_installed()
    listed = run("envs", "--json").stdout
    assert "espalier install alfworld" in listed and "alfworld:installed" in listed


def test_the_games_are_installed_once(server, tmp_path):
    assert "are installed; use --env alfworld:installed" in install(server)
    assert "already installed" in install(server)
    assert server.starts == [0]
    assert counts("installed", tmp_path) == [5, 4, 3]
    server.zip.write_bytes(server.content[:-9])
    said = playing.refusal("alfworld:installed")
    assert str(server.zip) in said and "delete it and run: espalier install alfworld" in said


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([503, "cut", "cut"], [0, 0, 9000, 18000]),
        (["cut", "no ranges"], [0, 9000]),
        (["no length"], [0]),
    ],
)
def test_a_poor_line_is_survived(server, faults, starts):
    server.faults = list(faults)
    install(server)
    assert server.starts == starts


@pytest.mark.parametrize(
    ("faults", "content", "said", "next_start"),
    [
        ([404], None, "HTTP 404", 0),
        (["cut", 503, 503, 503, 503], None, "HTTP 503", 9000),
        (["cut with no length"], None, "cut short", 0),
        (["huge"], None, "longer than", 0),
        ([], lambda whole: b"<html>Sign in</html>", "no zip archive", 0),
        ([], lambda whole: zip_of({"README": ""}), "holds no game.tw-pddl", 0),
        ([], lambda whole: flipped(whole, 999), "is damaged", 0),
    ],
)
def test_a_failed_download_installs_nothing(server, faults, content, said, next_start):
    server.faults = list(faults)
    server.content = content(release()) if content else release()
    message = run("install", "alfworld", status=1).stderr.splitlines()[-1]
    assert said in message and BY_HAND in message and message.endswith(f"alfworld:{NAME}")
    assert_not_installed()
    server.content, server.starts = release(), []
    install(server)
    assert server.starts == [next_start]


@pytest.mark.parametrize("size", [5000, 10**6])
def test_a_part_of_some_other_file_is_replaced(server, size):
    server.zip.parent.mkdir(parents=True)
    server.partial.write_bytes(b"?" * size)
    install(server)
    assert server.starts == [size, 0]


def test_a_mirror_must_be_a_url(server, monkeypatch):
    monkeypatch.setenv("ESPALIER_ALFWORLD_URL", "games.zip")
    said = run("install", "alfworld", status=2).stderr
    assert "ESPALIER_ALFWORLD_URL: the server's address is no URL" in said


def start_install():
    return subprocess.Popen([PROGRAM, "install", "alfworld"], stderr=subprocess.PIPE, text=True)


def start_stalled_install(server):
    server.faults = ["stall"]
    child, deadline = start_install(), time.monotonic() + 20
    while not (server.partial.exists() and server.partial.stat().st_size == 9000):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return child


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_download_continues(server, sent, status):
    with start_stalled_install(server) as child:
        child.send_signal(sent)
    assert child.returncode == status
    assert_not_installed()
    install(server)
    assert server.starts == [0, 9000]


def test_a_second_install_waits_for_the_first(server):
    with start_stalled_install(server) as first, start_install() as second:
        said = second.stderr.readline()
        server.go_on.set()
        for child in (first, second):
            child.communicate()
    assert "waiting for another process" in said
    assert (first.returncode, second.returncode, server.starts) == (0, 0, [0, 9000])
    assert server.zip.read_bytes() == server.content
