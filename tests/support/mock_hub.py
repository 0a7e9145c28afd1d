"""A small Hugging Face Hub on loopback. A second port plays the host that stores large files."""

import hashlib
import json
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

from support.quiet_http import QuietHandler

CONVERTED = "refs/convert/parquet"


def is_large(name):
    return name.endswith((".safetensors", ".parquet"))


def etag_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(QuietHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        repo, _, rest = self.path.lstrip("/").partition("/resolve/")
        revision, _, name = (unquote(part) for part in rest.partition("/"))
        request = SimpleNamespace(
            method=self.command,
            name=name,
            at_storage=self.server is hub.storage,
            token=self.headers["Authorization"],
            range=self.headers["Range"],
        )
        hub.requests.append(request)
        if repo.startswith("api/"):
            request.name = name = "listing"
            reply = hub.list_parquet(repo.removeprefix("api/").removesuffix("/parquet"))
        else:
            reply = hub.answer(request, repo, revision)
        faults = hub.faults.get((self.command, name))
        if faults and (self.command == "HEAD" or reply.code != 302):
            faults.pop(0)(reply)
        self.send_response(reply.code)
        for key, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
        if reply.stalls:
            hub.closing.wait()
        self.close_connection = reply.cut_at is not None


def make_reply(code, headers, body=b""):
    return SimpleNamespace(code=code, headers=headers, body=body, cut_at=None, stalls=False)


class MockHub:
    """`faults[method, file]` lists functions, each of which changes one reply in turn."""

    def __init__(self):
        self.revisions = {}  # (repository, revision) to (commit, files)
        self.renamed = {}
        self.faults = {}
        self.requests = []
        self.is_mirror = False  # a mirror explains no error
        self.closing = threading.Event()
        self.front, self.storage = self.listen(), self.listen()
        self.url = f"http://127.0.0.1:{self.front.server_port}"

    def listen(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        self.closing.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, repo, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[repo, revision] = self.revisions[repo, commit] = (commit, files)
        return commit

    def publish_dataset(self, repo, files):
        """The files' names are CONFIG/SPLIT/0000.parquet and so on."""
        return self.publish(f"datasets/{repo}", files, CONVERTED)

    def list_parquet(self, repo):
        if (repo, CONVERTED) not in self.revisions:
            return self.refuse(401, "RepoNotFound")
        listing = {}
        for name in self.revisions[repo, CONVERTED][1]:
            config, split, _ = name.replace("/partial-", "/").split("/")
            urls = listing.setdefault(config, {}).setdefault(split, [])
            urls.append(f"{self.url}/api/{repo}/parquet/{config}/{split}/{len(urls)}.parquet")
        return make_reply(200, {}, json.dumps(listing).encode())

    def downloads(self, name):
        """The requests for a file's bytes."""
        place = ("GET", name, is_large(name))
        return [r for r in self.requests if (r.method, r.name, r.at_storage) == place]

    def refuse(self, code, reason, headers=None):
        if self.is_mirror:
            return make_reply(404, {})
        return make_reply(code, {"X-Error-Code": reason, **(headers or {})})

    def answer(self, request, repo, revision):
        if repo in self.renamed:
            target = f"/{self.renamed[repo]}/resolve/{revision}/{request.name}"
            return make_reply(307, {"Location": target}, b"moved")
        if all(repo != known for known, _ in self.revisions):
            return self.refuse(401, "RepoNotFound")
        if (repo, revision) not in self.revisions:
            return self.refuse(404, "RevisionNotFound")
        commit, files = self.revisions[repo, revision]
        headers = {"X-Repo-Commit": commit}
        if request.name not in files:
            return self.refuse(404, "EntryNotFound", headers)
        content = files[request.name]
        etag = f'"{etag_of(request.name, content)}"'
        if is_large(request.name) and not request.at_storage:
            target = f"http://127.0.0.1:{self.storage.server_port}/{repo}/resolve/{commit}"
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(content), "ETag": '"pointer"'}
            return make_reply(302, {**headers, "Location": f"{target}/{request.name}"}, b"found")
        headers["ETag"] = f"W/{etag}"
        if not request.range:
            return make_reply(200, headers, content)
        start = int(request.range.removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return make_reply(206, headers, content[start:])
