"""What earlier releases wrote must open, and what later ones write must be refused by name."""

import contextlib
import json
import re
import sqlite3
from typing import NamedTuple

import pytest
from support import harness, stored


class Format(NamedTuple):
    files: str  # among the samples
    use: str | None  # that checks their version


CHECKPOINT = "checkpoints/step-0000000001"
# By the name that its version has in the sources.
FORMATS = {
    "RUN_VERSION": Format("whole/config.yaml", "whole"),
    "CHECKPOINT_VERSION": Format(f"whole/{CHECKPOINT}/state.json", "whole"),
    "EPISODE_VERSION": Format("episodes.jsonl", "new-run"),
    "TREE_VERSION": Format("atpo/trees.jsonl", None),  # the report goes by the run's version
    "SUBTASK_VERSION": Format("subtasks.jsonl", "subtasks"),
    "PAIR_VERSION": Format("rounds/pairs/round-0000.jsonl", "pairs"),
    "JOURNAL_VERSION": Format("played.jsonl.journal", "journal"),
    "ROSTER_VERSION": Format("maac/team.json", "team"),
    "RULES_VERSION": Format("rules.json", "rules"),
    "RECIPE_VERSION": Format("recipe.yaml", "recipe"),
    "ESP_STAGES_VERSION": Format("recipe/stages.json", "recipe"),
    "DRAFT_VERSION": Format("draft/draft/draft.json", "drafter"),
    "WORLD_MODEL_VERSION": Format("world/world_model/world_model.json", "world-model"),
    "REPLAY_VERSION": Format(f"world/{CHECKPOINT}/replay.bin", "world"),
    "CARD_VERSION": Format("research/researcher/researcher.json", "researcher"),
    "STAMP_VERSION": Format("bulb/draft.stamp", "stamp"),
    "experience": Format(f"research/{CHECKPOINT}/replay.bin", "research"),
    "recording": Format("replies/*", "recording"),
    "a knowledge base": Format("knowledge.sqlite", "knowledge"),
    "a cache": Format("cache.sqlite", "knowledge"),
}
OTHERS = {"gguf", "QUANTISATION_VERSION", "FILE_VERSION", "UNSEALED_VERSION"}  # or not the newest
IN_TEXT = re.compile(rb'\A((?:\{\s*)?"?version"?: ?|)(\d+)')


def versions_in_the_sources():
    found = {}
    for path in (harness.ROOT / "src").rglob("*.[ch]"):
        text = path.read_text()
        for name, version in re.findall(r"\b(\w*VERSION) = (\d+)", text):
            found[path.stem if name == "VERSION" else name] = int(version)
        for name, version in re.findall(r'esp_db_format \w+ = \{\s*"(.*?)",.*?, (\d+),', text):
            found[name] = int(version)
    return {name: version for name, version in found.items() if name not in OTHERS}


def version_of(path):
    data = path.read_bytes()
    if path.suffix == ".sqlite":
        return int.from_bytes(data[60:64], "big")
    return (
        int.from_bytes(data[8:16], "little")
        if path.suffix == ".bin"
        else int(IN_TEXT.match(data)[2])
    )


def set_version(path, version):
    data = path.read_bytes()
    if path.suffix == ".sqlite":
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA user_version = {version}")
    elif path.suffix == ".bin":
        path.write_bytes(data[:8] + version.to_bytes(8, "little") + data[16:])
    else:
        path.write_bytes(IN_TEXT.sub(rb"\g<1>%d" % version, data))
    if (path.parent / "SHA256SUMS").exists():
        stored.reseal(path.parent / "SHA256SUMS")


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return [stored.unpack(path, tmp_path_factory.mktemp("release")) for path in stored.archives()]


@pytest.mark.parametrize("use", stored.USES)
def test_each_sample_opens_and_holds_what_its_writer_found_in_it(use, releases, tmp_path):
    for samples in releases:
        found = json.loads((samples / "findings.json").read_text())
        if use in found:  # else its format is newer
            got = stored.findings(use, stored.copy(samples, tmp_path / "copy"))
            assert got == [
                x if isinstance(x, str) else pytest.approx(x, rel=1e-3) for x in found[use]
            ]
    assert use in found


def test_finished_work_is_taken_from_the_samples_and_not_done_again(releases, tmp_path):
    for samples in releases:
        folder = stored.copy(samples, tmp_path / "copy")
        assert "with 2 finished episodes" in stored.run(stored.USES["journal"], folder).stderr
        assert "[3/3] after: finished already" in stored.run(stored.USES["recipe"], folder).stderr
        assert "other weights" not in stored.run(stored.USES["stamp"], folder).stderr


def write_parquet(path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    column = pa.array(['{"a": "x\\r\\b/\u2028"}'], pa.json_())
    pq.write_table(pa.table({"text": ["go left"], "metadata": column}), path)


# A run resumes only if its inputs' digests are as stored. These are from version 1's program.
DIGESTS = {
    "lm --data crlf.txt --block-length 4 --keep-crlf": "c10df2140805bbf74fb9158a41d99d47",
    "sft --data texts.jsonl --chat-template crlf.jinja": "2e0d83b65491ca8856de1ab41f339095",
    "sft --data a.parquet": "e4e410eed90566a2a4eafdcb2a60f4d8",
}


@pytest.mark.parametrize("flags", DIGESTS)
def test_inputs_with_carriage_returns_keep_their_digests(flags, releases, tmp_path):
    folder = stored.copy(releases[0], tmp_path / "copy")
    (folder / "crlf.txt").write_bytes(b"go left\r\nturn right\r\nand then go on to the door\r\n")
    (folder / "crlf.jinja").write_bytes(
        b"{% for m in messages %}\r\n{{ m.content }}\r\n{% endfor %}\r\n"
    )
    if "parquet" in flags:
        write_parquet(folder / "a.parquet")
    stored.run(f"train --model model --batch-size 1 --steps 1 --out new --method {flags}", folder)
    assert DIGESTS[flags] in (folder / "new" / "config.yaml").read_text()


def test_every_version_of_every_format_has_a_sample(releases):
    newest = versions_in_the_sources()
    assert newest.keys() == FORMATS.keys(), "add the format to FORMATS, and to stored.WRITERS"
    for name, (files, _) in FORMATS.items():
        have = {version_of(path) for samples in releases for path in samples.glob(files)}
        assert have == set(range(1, newest[name] + 1)), f"{name}: run campaign.py samples"


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].use])
def test_a_newer_version_is_refused_by_name_and_left_alone(name, releases, tmp_path):
    (files, use), folder = FORMATS[name], stored.copy(releases[-1], tmp_path / "copy")
    paths = list(folder.glob(files))
    for path in paths:
        set_version(path, 77)
    before = [path.read_bytes() for path in paths]
    said = stored.run(stored.USES[use], folder, status=0 if name == "a cache" else 2).stderr
    assert any(path.name in said for path in paths) and "version" in said
    assert "newer" in said or "77" in said
    assert [path.read_bytes() for path in paths] == before


def test_the_samples_are_small_and_name_no_place(releases):
    assert all(path.stat().st_size < 250_000 for path in stored.archives())
    for path in (path for samples in releases for path in stored.files(samples)):
        assert not re.search(rb"/(tmp|dev/shm|home|root|work|Users)/", path.read_bytes()), path
