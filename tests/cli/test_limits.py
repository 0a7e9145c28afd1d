"""The limits of docs/limits.md. bench/limits.py times the same input."""

import shutil

import pytest
from support import harness, limits


@pytest.mark.parametrize("which", range(3), ids=["at", "past", "far past"])
@pytest.mark.parametrize("door", limits.DOORS, ids=lambda door: door.name)
def test_input_past_a_limit_is_refused_by_name(door, which, tiny, tmp_path):
    refusal = door.enter(limits.Lab(tmp_path, tiny), door.sizes[which])
    shutil.rmtree(tmp_path)
    assert door.words in (refusal or "") if which else refusal is None, refusal


@pytest.mark.parametrize("kind", ["-v", "-d"])
def test_half_of_a_ulimit_is_what_a_job_may_take(kind, tmp_path):
    """The model's 640 MiB are within the ulimit itself."""
    (tmp_path / "a.txt").write_text("go left and then go right")
    init = ["init", "--data", tmp_path / "a.txt", "--out", tmp_path / "model"]
    words = [harness.PROGRAM, *init, "--dim", 2048, "--layers", 2]
    script = f'ulimit {kind} 1048576; exec "$@"'
    assert "lower --dim" in harness.run("-c", script, "sh", *words, program="sh", status=2).stderr
