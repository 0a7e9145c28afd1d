"""--half, on environments that leave the dealing to Espalier."""

import json
import shutil

import pytest
from support import harness, playing
from support.dialogues import cases
from support.mock_endpoint import completion, serve
from support.playing import play, refusal

NUMBERS = """
import espalier
class Numbers(espalier.Env):
    def count(self, split):
        return {count}
    def reset(self, task):
        n = task.index
        return espalier.Opening(f"{name} {{n}}", difficulty=str({kind}))
    def step(self, action):
        return espalier.Step("", 1, True)
    def expert(self):
        return "go"
"""


def numbers(folder, count, kind="n % 2", name="a"):
    """An environment whose tasks say which they are."""
    (folder / f"{name}.py").write_text(NUMBERS.format(count=count, kind=kind, name=name))
    return f"python:{folder}/{name}.py:Numbers"


def played(env, folder, half, *flags, split="train"):
    flags = ["--half", half, "--split", split, "--python.workers", 1, *flags]
    summary, episodes = playing.expert(env, folder, *flags)
    assert not summary["failed"]
    return episodes


def openings(episodes):
    return [episode["turns"][0]["observation"] for episode in episodes]


def kinds(episodes):
    return {(episode.get("member"), episode["difficulty"]) for episode in episodes}


@pytest.mark.parametrize("kind", ["n % 2", "n % 4", "n // 3"])
@pytest.mark.parametrize("count", [48, 51, None])
def test_halves_share_the_tasks_out_and_each_has_every_kind(count, kind, tmp_path):
    env = numbers(tmp_path, count, kind)
    flags = [] if count else ["--episodes", 24]
    first, second = (played(env, tmp_path, half, *flags) for half in (1, 2))
    assert sorted(openings(first + second)) == sorted(f"a {n}" for n in range(count or 48))
    assert abs(len(first) - len(second)) <= 1 and kinds(first) == kinds(second)


@pytest.mark.parametrize("split", ["dev", "test"])
def test_the_other_splits_stay_whole(split, tmp_path):
    episodes = played(numbers(tmp_path, 5), tmp_path, 2, split=split)
    assert openings(episodes) == [f"a {n}" for n in range(5)]


def test_a_mixture_draws_from_its_members_halves(tmp_path):
    env = f"mix:{numbers(tmp_path, 9, 'n // 3')} + {numbers(tmp_path, None, name='b')}"
    first, second = (played(env, tmp_path, half, "--episodes", 100) for half in (1, 2))
    assert not set(openings(first)) & set(openings(second))
    assert set(openings(first + second)) > {f"a {n}" for n in range(9)}
    assert kinds(first) == kinds(second) and len(kinds(first)) == 5


def test_given_pddl_problems_keep_to_a_half_among_generated_ones(tmp_path):
    suite = tmp_path / "suite"
    shutil.copytree(harness.shared_data("pddl/gripper"), suite / "gripper")
    (suite / "lamps" / "train").mkdir(parents=True)
    (suite / "lamps" / "domain.pddl").write_text(
        "(define (domain lamps) (:predicates (lit ?x))"
        " (:action light :parameters (?x) :effect (lit ?x)))"
    )
    for name in "abc":
        text = f"(define (problem p) (:objects {name}) (:goal (lit {name})))"
        (suite / "lamps" / "train" / f"{name}.pddl").write_text(text)
    halves = (played(f"pddl:{suite}", tmp_path, half, "--episodes", 24) for half in (1, 2))
    first, second = ({e["goal"] for e in half if e["difficulty"] == "lamps"} for half in halves)
    assert not first & second and len(first | second) == 3


def test_a_dialogue_s_cases_and_teacher_keep_to_the_half(tmp_path):
    env, out = cases(tmp_path, 7), tmp_path / "out.jsonl"
    found = []
    for half in (1, 2):
        harness.run("cases", *env, "--half", half, "--out", out)
        written = [n for n in range(7) if f"Lamp {n} " in out.read_text()]
        with serve(lambda *_: completion("No.")) as server:
            flags = ["--model", f"{server.url}#teacher", "--out", tmp_path / f"chats{half}"]
            harness.run("dialogues", *env, "--half", half, *flags, status=1)
        assert [n for n in range(7) if f"Lamp {n} " in str(server.requests)] == written
        found += written
    assert sorted(found) == list(range(7))


def test_a_task_or_a_half_that_is_not_there_is_refused(tmp_path):
    train = ["--split", "train", "--half"]
    said = refusal(numbers(tmp_path, 6), flags=[*train, 2, "--task", 3])
    assert "--half 2: " in said and "use one from 0 to 2" in said
    assert "--half takes one of all|1|2" in refusal("locks:1", flags=[*train, 3])
    one = numbers(tmp_path, 1)
    assert play(one, flags=[*train, 2])[0]["observation"] == "a 0"
    assert "has one train task, and it is in the other half" in refusal(one, flags=[*train, 1])


def test_stored_episodes_replay_in_their_own_half(tiny, tmp_path):
    env, episodes, subtasks = ["--env", "locks:2"], tmp_path / "e.jsonl", tmp_path / "s.jsonl"
    harness.run("collect", *env, "--expert", "--half", 2, "--episodes", 3, "--out", episodes)
    harness.run("subtasks", "--data", episodes, "--out", subtasks)
    flags = ["sift", "--model", tiny, *env, "--data", subtasks, "--system", "", "--json"]
    flags += ["--max-new-tokens", 1, "--easy-steps", 1, "--hard-steps", 2, "--out"]
    result = json.loads(harness.run(*flags, tmp_path / "own", "--half", 2).stdout)
    assert (result["failed"], result["written"]) == (0, 6)
    assert "of a replay" in harness.run(*flags, tmp_path / "other", "--half", 1, status=1).stderr


def test_a_run_trains_on_its_half_and_resumes_on_no_other(tiny, tmp_path):
    env, run = numbers(tmp_path, 8), tmp_path / "run"
    flags = ["train", "--method", "grpo", "--model", tiny, "--env", env, "--out", run]
    flags += ["--epochs", 1, "--group-size", 2, "--max-new-tokens", 1, "--python.workers", 1]
    harness.run(*flags, "--half", 1, "--batch-size", 4)
    trained = harness.json_lines((run / "episodes.jsonl").read_text())
    assert set(openings(trained)) == set(openings(played(env, tmp_path, 1)))
    said = harness.run(*flags, "--resume", "--half", 2, status=2).stderr
    assert 'began with --half "1" and cannot go on with "2"' in said


def test_a_collection_resumes_on_no_other_half(tiny, tmp_path):
    flags = ["collect", "--model", tiny, *harness.worker("nan", 3), "--max-new-tokens", 1]
    flags += ["--episodes", 6, "--resume", "--out", tmp_path / "out", "--half"]
    harness.run(*flags, 1)
    assert 'began with half "1"' in harness.run(*flags, 2, status=2).stderr
