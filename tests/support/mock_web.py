"""A web site on loopback whose every reply a test decides."""

import contextlib
import json
import threading
import time
from http.server import ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

from support import harness
from support.quiet_http import QuietHandler

NO_PROXY = dict.fromkeys(["http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"], "")


def reply(body="", code=200, kind="text/html", **headers):
    """A dictionary is sent as JSON. A header's name is written with `_` for `-`."""
    if isinstance(body, dict):
        body, kind = json.dumps(body), "application/json"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if kind:
        headers["Content-Type"] = kind
    return SimpleNamespace(
        code=code, headers=headers, body=body.encode() if isinstance(body, str) else body
    )


def redirect(location):
    return reply(code=302, location=location)


class Handler(QuietHandler):
    def do_GET(self):
        site, url = self.server.site, urlsplit(self.path)
        request = SimpleNamespace(
            path=unquote(url.path),
            query=dict(parse_qsl(url.query, keep_blank_values=True)),
            headers=self.headers,
            client=self.client_address,
            time=time.monotonic(),
        )
        site.requests.append(request)
        answer = site.routes.get(request.path, reply(code=404))
        if isinstance(answer, list):
            answer = answer.pop(0) if len(answer) > 1 else answer[0]
        if callable(answer):
            answer = answer(request)
        if answer is None:
            self.close_connection = True
            return
        if not isinstance(answer, SimpleNamespace):
            answer = reply(answer)
        self.send_response(answer.code)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body)


@contextlib.contextmanager
def site(routes=None):
    """Yields `url`, `host` (with its port), `routes`, `requests`, `paths()` and `closing`.

    A route maps a path to a reply, HTML, a dictionary, None to hang up, a function of the request
    that gives one of those, or a list of them to be used in turn, whose last is repeated.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    host, requests = f"127.0.0.1:{server.server_port}", []
    server.site = SimpleNamespace(
        url=f"http://{host}",
        host=host,
        port=server.server_port,
        routes=dict(routes or {}),
        requests=requests,
        paths=lambda: [request.path for request in requests],
        closing=threading.Event(),
    )
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server.site
    finally:
        server.site.closing.set()
        server.shutdown()
        server.server_close()
        thread.join()


def drive(backend, url, calls, *flags, env=None):
    """Makes the calls through tests/retrieval/drive_web.c, and returns a result for each."""
    done = harness.run(
        "--web.pause=0",
        *flags,
        backend,
        *([url] if url else []),
        program=harness.driver("web"),
        stdin="".join(json.dumps(call) + "\n" for call in calls),
        env={**NO_PROXY, **(env or {})},
    )
    assert done.stderr == ""
    return harness.json_lines(done.stdout)
