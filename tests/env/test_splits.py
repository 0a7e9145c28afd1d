"""An evaluation on training tasks says so."""

import pytest
from support import harness
from support.playing import play

LAMPS = """(define (domain lamps) (:predicates (lit ?x))
 (:action light :parameters (?x) :effect (lit ?x)))"""


@pytest.fixture
def reward(tmp_path):
    def write(tasks):
        source = f"import espalier\nf = espalier.reward({tasks})(lambda reply, task: 1)\n"
        (tmp_path / "f.py").write_text(source)
        return f"python:{tmp_path}/f.py:f"

    return write


@pytest.mark.parametrize(
    ("tasks", "split", "warnings"),
    [
        (["go"], "test", 1),
        (["go"], "train", 0),
        (["go", {"prompt": "go", "split": "test"}], "test", 0),
    ],
)
def test_a_reward_function_without_splits(tasks, split, warnings, reward, tiny):
    flags = ["--model", tiny, "--env", reward(tasks), "--split", split, "--max-new-tokens", 1]
    assert harness.run("eval", *flags).stderr.count("are its training tasks") == warnings


def test_a_reward_function_takes_a_data_set_s_usual_fields(reward):
    env = reward(["a", {"prompt": "b", "split": "validation", "difficulty": 3}])
    assert play(env, flags=["--split", "dev"])[0]["observation"] == "b"


@pytest.mark.parametrize(("lamps", "warnings"), [("xy", 1), ("xyz", 0)])
def test_pddl_problems_that_repeat_a_training_one(lamps, warnings, tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "domain.pddl").write_text(LAMPS)
    for name, objects in {"train/p": "ab", "train/q": "ab", "p": lamps, "q": lamps}.items():
        goal = "".join(f"(lit {lamp})" for lamp in objects)
        text = f"(define (problem p) (:objects {' '.join(objects)}) (:goal (and {goal})))"
        (tmp_path / f"{name}.pddl").write_text(text)
    said = harness.run("eval", "--expert", "--env", f"pddl:{tmp_path}").stderr
    assert said.count("looks like a problem in") == warnings
