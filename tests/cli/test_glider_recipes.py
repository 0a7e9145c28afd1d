"""GLIDER's four stages, from one recipe, in both of its environments."""

import json
import subprocess
import time

import pytest
from support import bridges, harness, playing

TRAINED = ["clone", "weak_1", "weak_2", "offline", "online"]


def run_small(name, out, model, **more):
    settings = {"model": model, "episodes": 2, "medium": 2} | more
    settings |= {f"{stage}.{key}": 2 for stage in TRAINED for key in ("steps", "batch_size")}
    settings |= {"online.steps": 4, "online.online.replay": 2}
    for stage in (
        "before",
        "medium_1",
        "medium_2",
        "after_seen",
        "after",
        "online",
        "after_online",
    ):
        settings |= {f"{stage}.max_turns": 2, f"{stage}.max_new_tokens": 4}
    summary = harness.run_recipe(name, out, settings)
    assert all(summary[stage]["last"]["grad_norm"] > 0 for stage in TRAINED)
    assert summary["online"]["tokens_sampled"] > 0 < summary["online"]["last"]["q_loss"]
    assert summary["medium_1"]["written"] == summary["after"]["episodes"] == 2
    assert summary["after"]["subtasks"] and "score" in summary["after"]["mean_of_kinds"]
    return harness.json_lines((out / "cut.jsonl").read_text())


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blank") / "model"
    env = ["--env", f"alfworld:{harness.shared_data('alfworld')}"]
    harness.run(
        "init",
        *env,
        "--dim",
        32,
        "--layers",
        1,
        "--heads",
        2,
        "--max-context",
        2048,
        "--out",
        folder,
    )
    return folder


def test_the_full_size_recipe_for_alfworld(blank, tmp_path):
    data = harness.shared_data("alfworld").parent
    cut = run_small("glider-alfworld.yaml", tmp_path, blank, data=data)
    assert cut[0]["subtasks"][0]["text"].startswith("get the ")


@playing.thorough("downloads the bridges' packages")
def test_the_full_size_recipe_on_the_real_scienceworld(blank, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", bridges.QUICK_JAVA)
    bridges.install("scienceworld")
    tasks = "find-animal,find-plant"
    cut = run_small(
        "glider-scienceworld.yaml", tmp_path, blank, tasks=tasks, **{"expert.balance": 2}
    )
    names = [subtask["text"] for subtask in cut[0]["subtasks"]]
    assert any(name.endswith("focus on it") for name in names) and names[-1].startswith("bring the")


def kill_once(flags, path, lines):
    """Runs a command, and kills it when the file has that many lines."""
    with subprocess.Popen(
        [harness.PROGRAM, *map(str, flags)], stderr=subprocess.DEVNULL
    ) as process:
        while not path.exists() or path.read_bytes().count(b"\n") < lines:
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()


def test_each_stage_on_alfworld_resumes_exactly_after_a_kill(tmp_path):
    env = ["--env", f"alfworld:{harness.shared_data('alfworld')}", "--alfworld.text", "terse"]
    env += ["--max-turns", 12, "--max-new-tokens", 10, "--executor.max-turns", 5]
    gold, cut, medium = (tmp_path / f"{name}.jsonl" for name in ("gold", "cut", "medium"))
    harness.run("collect", *env, "--expert", "--episodes", 60, "--half", 1, "--out", gold)
    harness.run("cut", "--data", gold, "--out", cut)
    harness.run(
        "init", "--data", cut, "--dim", 32, "--layers", 2, "--heads", 2, "--out", tmp_path / "new"
    )

    def stage(method, model, *flags):
        whole, broken = tmp_path / method, tmp_path / f"{method}-broken"
        flags = [
            "train",
            "--method",
            method,
            "--model",
            model,
            "--data",
            cut,
            "--window",
            0,
            *flags,
        ]
        flags += ["--lora-rank", 0, "--batch-size", 3, "--steps", 60, "--save-every", 7]
        harness.run(*flags, "--out", whole)
        kill_once([*flags, "--out", broken], broken / "metrics.jsonl", 17)
        assert "resuming after step" in harness.run("train", "--resume", "--out", broken).stderr
        last = harness.checkpoint(whole, 60)
        files = [
            *last.rglob("*.safetensors"),
            *whole.glob("*.safetensors"),
            whole / "episodes.jsonl",
        ]
        for file in files:
            assert (broken / file.relative_to(whole)).read_bytes() == file.read_bytes(), file
        a, b = (
            json.loads((harness.checkpoint(r, 60) / "state.json").read_text())
            for r in (whole, broken)
        )
        assert a["method"] == b["method"]
        return whole, {file.stem for file in files}, a["method"]

    clone, _, _ = stage("glider-bc", tmp_path / "new", "--lr", 0.01)
    flags = ["collect", *env, "--model", clone, "--half", 2, "--episodes", 40, "--concurrency", 1]
    harness.run(*flags, "--out", medium)
    again = tmp_path / "again.jsonl"
    kill_once([*flags, "--out", again], tmp_path / "again.jsonl.journal", 5)
    assert "resuming with" in harness.run(*flags, "--out", again, "--resume").stderr
    assert again.read_text() == medium.read_text()
    offline, kept, _ = stage("glider", clone, "--medium-data", medium, "--critic.lr", 0.01)
    assert {"heads", "heads.moment2", "target_heads"} < kept
    *_, state = stage("glider-online", offline, *env, "--online.replay", 4, "--online.updates", 2)
    assert len(state["replay"]) == 4 < state["played"]
