"""`espalier install`, with a stand-in for Python. tests/env/test_bridges.py uses the real one."""

import pytest
from support import harness, playing

# As `python -m venv FOLDER` it copies itself there; as pip it fails while a file says so.
PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then mkdir -p "$3/bin" && cp "$0" "$3/bin/python"; exit; fi
echo "$*" >>"$XDG_CACHE_HOME/calls"
if [ -e "$XDG_CACHE_HOME/offline" ]; then echo "no network" >&2; exit 1; fi
"""


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "a user's cache").mkdir()
    return tmp_path / "a user's cache"


def test_a_bridge_counts_as_installed_only_once_pip_has_finished(cache, tmp_path):
    env = {"XDG_CACHE_HOME": str(cache)}
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)
    install = ["install", "gym", "--interpreter", tmp_path / "python"]
    (cache / "offline").touch()
    said = harness.run(*install, env=env, status=1).stderr
    assert "no network" in said and "pip failed" in said
    assert "run: espalier install gym" in playing.refusal("gym:FrozenLake-v1", env=env)
    (cache / "offline").unlink()
    for _ in range(2):
        assert harness.run(*install, env=env).stdout == f"{cache}/espalier/bridges/gym/bin/python\n"
    calls = (cache / "calls").read_text().splitlines()
    assert len(calls) == 2 and "gymnasium==" in calls[1]


@pytest.mark.parametrize("bridge", ["scienceworld", "jericho", "textworld", "gym", "openenv"])
def test_a_missing_bridge_names_its_command(bridge, cache):
    said = playing.refusal(f"{bridge}:x", env={"XDG_CACHE_HOME": str(cache)})
    assert f"run: espalier install {bridge}" in said


def test_wrong_usage(cache):
    env = {"XDG_CACHE_HOME": str(cache)}
    for words in ([], ["babyai"]):
        said = harness.run("install", *words, env=env, status=2).stderr
        assert "one of alfworld|scienceworld|" in said
    done = harness.run("install", "gym", "--interpreter", "absent-python", env=env, status=1)
    assert "python3-venv" in done.stderr
