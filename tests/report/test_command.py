"""Where the report goes, and what bad input is told."""

import json

import pytest
from support import harness

RECIPE = "version: 1\nstages:\n  a: {command: eval, env: 'babyai:GoTo', expert: yes, episodes: 1}\n"


@pytest.fixture
def folder(tmp_path):
    for name, text in {
        "run/config.yaml": "version: 1",
        "run/metrics.jsonl": '{"step": 1}\n',
        "future/config.yaml": "version: 99",
        "empty.jsonl": "",
        "texts.jsonl": '{"text": "a"}\n{"text": "b"}\n',
        "broken.jsonl": '{"turns": []}\n{"turns": [{}]}\n',
        "mine.html": "<p>my own",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("args", "path"),
    [
        (["run/"], "run/report.html"),
        (["run", "--follow"], "run/report.html"),
        (["run", "run"], "report.html"),
        (["run", "--out", "new/page.html"], "new/page.html"),
    ],
)
def test_it_prints_the_path_of_one_file_and_replaces_its_own(folder, args, path):
    before = contents(folder)
    for _ in range(2):
        assert harness.run("report", *args, cwd=folder).stdout == f"{path}\n"
    assert contents(folder).keys() - before.keys() == {folder / path}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "the RUN is missing"),
        (["run", "nowhere"], "nowhere does not exist; name a run"),
        (["."], "has no config.yaml and no stages.json"),
        (["future"], "use a newer one"),
        (["empty.jsonl"], "has no episodes and no scores"),
        (["texts.jsonl"], "has no episodes and no scores"),
        (["broken.jsonl"], "broken.jsonl, line 2"),
        (["run", "--out", "run"], "is a folder"),
        (["run", "--out", "mine.html"], "mine.html exists and is no report"),
        (["run", "--out", "run/metrics.jsonl"], "exists and is no report"),
    ],
)
def test_bad_input_changes_no_file(folder, args, words):
    before = contents(folder)
    assert words in harness.run("report", *args, cwd=folder, status=2).stderr
    assert contents(folder) == before


def test_a_recipe_counts_the_stages_left_and_stands_without_its_report(tmp_path):
    recipe, out = tmp_path / "recipe.yaml", tmp_path / "out"
    recipe.write_text(RECIPE + "  b: {command: eval, env: 'babyai:GoTo', model: ./nowhere}\n")
    harness.run("run", recipe, "--out", out, status=2)
    assert json.loads((out / "stages.json").read_text())["left"] == 1
    recipe.write_text(
        RECIPE + "  b: {command: eval, env: 'babyai:GoTo', expert: yes, episodes: 1}\n"
    )
    (out / "report.html").write_text("my own")
    assert "there is no report" in harness.run("run", recipe, "--out", out).stderr
    assert (out / "report.html").read_text() == "my own"
    assert json.loads((out / "stages.json").read_text())["left"] == 0
