"""Failed allocations, failed writes, full disks and kills. campaign.py has the long forms."""

import os
import random
from pathlib import Path

import pytest
from support import faults, harness, kills, stored, sweep

# CI has built both.
CHECKED = Path(f"{harness.BUILD}-asan/espalier") if os.environ.get("CI") else harness.PROGRAM


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return stored.unpack(stored.archives()[-1], tmp_path_factory.mktemp("samples"))


@pytest.mark.parametrize(
    "use", ["reinforce", "maac", "research", "journal", "knowledge", "new-recipe", "merged"]
)
def test_no_fault_crashes_leaks_or_loses_anything(use, samples, tmp_path):
    one, rng = sweep.Sweep(CHECKED, samples, use, tmp_path), random.Random(use)
    for kind in ("disk", "memory"):
        numbers = rng.sample(one.places(kind, set()), 4)
        assert not "\n\n".join(one.faults(kind, numbers, ["once", "always"]))


def test_the_web_s_libraries_are_guarded_where_they_mishandle_a_fault(samples, tmp_path):
    one = sweep.Sweep(CHECKED, samples, "recording", tmp_path)
    for source in "http_start", "http", "html":
        numbers = one.places("memory", set(), f"/{source}.c:")[-20:]  # where each went wrong
        assert numbers and not "\n\n".join(one.faults("memory", numbers, ["once", "always"]))


def test_the_judge_sees_a_program_that_goes_on_after_a_failed_write(samples, tmp_path):
    one = sweep.Sweep(harness.PROGRAM, samples, "gguf", tmp_path)
    at = [call.name for call in one.survey("disk")].index("rename") + 1
    wrong, done = one.trial("disk", at, "once")
    assert not wrong and done.returncode == 1 and "No space left" in done.stderr
    done.returncode = 0
    assert one.judge(done, "disk", "once").startswith("it succeeds with")


@pytest.mark.parametrize("system", ["", "nfs"])
def test_nothing_is_named_or_pruned_before_it_would_outlast_a_power_cut(system, samples, tmp_path):
    """By POSIX's promises alone: a file's bytes last once it is synced, and its name once its
    folder is."""
    folder = stored.copy(samples, tmp_path / "copy")
    words = stored.words(
        f"{stored.USES['new-run']} --steps 2 --save-every 1 --keep-checkpoints 1", folder
    )
    unsynced, commits = set(), 0
    for call in faults.survey([harness.PROGRAM, *words], folder, "disk", system):
        path, other = folder / call.path, folder / call.other
        if path.name == ".lock" or other.suffix == ".old":  # what is replaced is not yet gone
            continue
        if call.name == "rename":
            assert not [p for p in unsynced if p.is_relative_to(path)], call
        if call.name == "rename" and other.parent.name == "checkpoints":
            assert unsynced <= ({other.parent} if path.suffix == ".partial" else set()), call
            commits += path.suffix == ".partial"
        if call.name == "remove" and path.name == "unfinished":
            assert not unsynced
        if call.name == "fsync":
            unsynced.discard(path)
        elif call.name in ("write", "ftruncate"):
            unsynced.add(path)
        elif call.name in ("create", "mkdir", "rename"):
            unsynced.add(path.parent)
    assert commits == 2 and not unsynced


@pytest.mark.parametrize("job", ["grpo", "glider-online", "madpo-rounds", "recipe"])
def test_a_killed_job_resumes_to_the_same_bytes(job, tiny, tmp_path):
    tally = kills.torment(job, tiny, tmp_path, 4, random.Random(job))
    assert tally["kills"] == 4


def test_a_limit_on_the_size_of_files_is_an_error_and_no_crash(samples, tmp_path):
    folder = stored.copy(samples, tmp_path / "copy")
    words = [harness.PROGRAM, *stored.words(stored.USES["whole"], folder)]
    done = harness.run(
        "-c", 'ulimit -f 16; exec "$@"', "sh", *words, program="sh", cwd=folder, status=1
    )
    assert "File too large" in done.stderr and not list(folder.rglob("*.partial"))
    assert [path.name for path in (folder / "whole" / "checkpoints").iterdir()] == [
        "step-0000000001"
    ]
