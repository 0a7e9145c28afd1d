"""Real search servers on loopback, from the packages of `scripts/packages.sh servers`.

Each takes pages as {title: text}, with a blank line between paragraphs, and yields:

    url      the server's address
    flags    what `espalier research` needs to use it; `web_flags` are the --web ones alone
    urls     {title: the page's address}
"""

import contextlib
import html
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from support import mock_web

REMEDY = "run scripts/packages.sh servers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "espalier"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, folder, env, ready):
    """Runs a server, from when its log says `ready`."""
    log = folder / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, env=env, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while ready not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0]} did not start on port {port}:\n{log.read_text()}")
            time.sleep(0.02)
        yield
    finally:
        server.kill()
        server.wait()


def described(backend, url, urls, *web_flags):
    flags = ["--backend", backend, "--backend-url", url, *web_flags]
    return SimpleNamespace(url=url, urls=urls, flags=flags, web_flags=list(web_flags))


def find_mediawiki():
    for root in (CACHE / "mediawiki", Path("/")):
        if (root / "usr/share/mediawiki/api.php").exists() and shutil.which("php"):
            return root / "usr/share/mediawiki"
    pytest.skip(f"needs MediaWiki and PHP; {REMEDY}")


def as_dump(pages):
    entries = "".join(
        f"<page><title>{html.escape(title)}</title><ns>0</ns><revision>"
        "<timestamp>2020-01-01T00:00:00Z</timestamp><contributor><username>Admin</username>"
        f"</contributor><text>{html.escape(text)}</text></revision></page>"
        for title, text in pages.items()
    )
    return f'<mediawiki version="0.11">{entries}</mediawiki>'


@contextlib.contextmanager
def mediawiki(pages, extracts=True):
    """MediaWiki on SQLite, with TextExtracts unless `extracts` is false. The text is wikitext.

    A title must be as the wiki would write it, with a capital first.
    """
    code, port = find_mediawiki(), free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = folder / "LocalSettings.php"
        env = {**os.environ, "MW_CONFIG_FILE": str(settings)}

        def maintain(script, *args, stdin=""):
            command = ["php", str(code / "maintenance" / script), *args]
            done = subprocess.run(
                command, input=stdin, env=env, capture_output=True, encoding="utf-8", check=False
            )
            assert done.returncode == 0, done.stdout + done.stderr

        database = ["--dbtype=sqlite", f"--dbpath={folder}", "--dbname=wiki"]
        place = [f"--confpath={folder}", f"--server={url}", "--scriptpath="]
        maintain("install.php", *database, *place, "--pass=only-for-a-test", "Test", "Admin")
        lines = [
            # The package's defaults write under /var.
            f"$wgCacheDirectory = '{folder}/cache';",
            "$wgDBerrorLog = false; $wgDebugLogGroups = []; $wgJobRunRate = 0;",
            "$wgArticlePath = '/index.php?title=$1';",
            f"$wgExtensionDirectory = '{code}/extensions-core';",
            "wfLoadExtension('TextExtracts');" if extracts else "",
        ]
        settings.write_text(settings.read_text() + "\n".join(lines))
        maintain("deleteBatch.php", stdin="Main Page\n")
        maintain("importDump.php", stdin=as_dump(pages))
        command = ["php", "-d", "opcache.enable_cli=1", "-S", f"127.0.0.1:{port}", "-t", str(code)]
        with serving(command, port, folder, env, "started"):
            names = {title: quote(title.replace(" ", "_"), ";@$!*(),/:") for title in pages}
            urls = {title: f"{url}/index.php?title={name}" for title, name in names.items()}
            yield described("mediawiki", url, urls)


def as_page(title, text):
    paragraphs = "".join(f"<p>{html.escape(part)}</p>" for part in text.split("\n\n"))
    return (
        f"<!DOCTYPE html><meta charset=utf-8><title>{html.escape(title)}</title>"
        f"<nav>Home</nav><main>{paragraphs}</main><footer>Imprint</footer>"
    )


def searx_settings(port, database):
    # Any of the words, as a search engine would have it.
    search = (
        "SELECT url, title, substr(text, 1, 160) AS content FROM pages WHERE pages MATCH "
        """'"' || replace(replace(:query, '"', ''), ' ', '" OR "') || '"' ORDER BY rank"""
    )
    engine = {"name": "pages", "engine": "sqlite", "shortcut": "p", "categories": "general"}
    engine |= {"database": str(database), "query_str": search, "limit": 10, "timeout": 60.0}
    shared = "/usr/share/python3-searx"
    return {
        "general": {"debug": False, "instance_name": "test"},
        "search": {"safe_search": 0, "autocomplete": "", "default_lang": ""}
        | {"ban_time_on_fail": 0, "max_ban_time_on_fail": 0, "prefer_configured_language": False},
        "server": {"port": port, "bind_address": "127.0.0.1", "secret_key": "only-for-a-test"}
        | {"base_url": False, "image_proxy": False, "http_protocol_version": "1.0"},
        "ui": {"static_path": f"{shared}/static", "templates_path": f"{shared}/templates"}
        | {"default_theme": "oscar", "default_locale": ""},
        "outgoing": {"request_timeout": 60.0},
        "enabled_plugins": [],
        "engines": [engine],
        "locales": {"en": "English"},
        "doi_resolvers": {"none": ""},
        "default_doi_resolver": "none",
    }


@contextlib.contextmanager
def searx(pages):
    """searx, whose one engine is a local index of the pages. It also yields `site`, the
    mock_web.site that serves them as HTML."""
    if not shutil.which("searx-run"):
        pytest.skip(f"needs searx; {REMEDY}")
    paths = {title: f"/pages/{number}" for number, title in enumerate(pages)}
    routes = {paths[title]: as_page(title, text) for title, text in pages.items()}
    with tempfile.TemporaryDirectory() as name, mock_web.site(routes) as site:
        folder, port = Path(name), free_port()
        urls = {title: site.url + path for title, path in paths.items()}
        with contextlib.closing(sqlite3.connect(folder / "pages.db")) as index, index:
            index.execute(
                "CREATE VIRTUAL TABLE pages USING fts5(url UNINDEXED, title, text, tokenize=porter)"
            )
            rows = [(urls[title], title, text) for title, text in pages.items()]
            index.executemany("INSERT INTO pages VALUES (?, ?, ?)", rows)
        settings = folder / "settings.yml"
        settings.write_text(json.dumps(searx_settings(port, folder / "pages.db")))
        # searx keeps a cache in the temporary folder.
        env = {**os.environ, "SEARX_SETTINGS_PATH": str(settings), "TMPDIR": name}
        with serving(["searx-run"], port, folder, env, "Running on"):
            flags = ["--web.allow-host", site.host, "--web.pause", "0"]
            server = described("searxng", f"http://127.0.0.1:{port}", urls, *flags)
            server.site = site
            yield server
