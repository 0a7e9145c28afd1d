"""python:FILE.py:Name, as a user meets it."""

import json
import os
import shlex
import shutil
import sys
import textwrap

import pytest
from support import harness, playing
from support.playing import play, refusal

EXAMPLES = harness.ROOT / "examples"
LIFT = f"python:{EXAMPLES}/lift.py:Lift"
FEW = ["--python.workers", 2, "--python.interpreter", sys.executable]

# Each action is a line of Python, which may set `step`.
OBEDIENT = """
class Game(espalier.Env):
    def reset(self, task):
        self.task = task
        return str(os.getpid())

    def step(self, action):
        names = {**globals(), "self": self, "step": espalier.Step("fine")}
        exec(action, names)
        return names["step"]
"""


@pytest.fixture
def write(tmp_path):
    def write(source, name="Game", file="game.py"):
        header = "import ctypes, os, random, subprocess, sys, time\nimport espalier\n"
        (tmp_path / file).write_text(header + textwrap.dedent(source))
        return f"python:{tmp_path / file}:{name}"

    return write


def test_the_example_is_short_and_its_expert_wins_every_split(tmp_path):
    assert len((EXAMPLES / "lift.py").read_text().splitlines()) < 40
    trips = []
    for split in ("train", "dev", "test"):
        summary, episodes = playing.expert(LIFT, tmp_path, "--split", split, *FEW)
        assert summary["success"] == 1
        trips += [(e["goal"], e["turns"][0]["observation"]) for e in episodes]
    assert len(trips) == len(set(trips)) == 72


def test_the_docs_show_the_examples_as_they_are():
    page = (harness.ROOT / "docs" / "python.md").read_text()
    for name in ("lift.py", "brief.py"):
        assert (EXAMPLES / name).read_text().split("\n", 2)[2] in page


@playing.thorough("trains a model")
def test_the_example_learns_with_one_command(tmp_path):
    harness.run("run", "examples/lift.yaml", "--out", tmp_path / "run", cwd=harness.ROOT)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["after"]["success"] > summary["before"]["success"] + 0.25


def test_the_program_alone_is_enough(tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    shutil.copy(harness.PROGRAM, folder)
    shutil.copy(EXAMPLES / "lift.py", folder / "random.py")
    (folder / "python").symlink_to(sys.executable)
    for shadow in ("espalier.py", "json.py"):
        (folder / shadow).write_text("raise SystemExit('the wrong module')")
    flags = ["--python.interpreter", folder / "python"]
    lines = play(
        "python:random.py:Lift", "up", "open", flags=flags, cwd=folder, program=folder / "espalier"
    )
    assert lines[-1]["success"]


def test_an_edit_is_seen_though_it_keeps_the_files_size_and_time(tmp_path):
    file = tmp_path / "say.py"
    for word in "old", "new":
        file.write_text(f"raise ValueError('the {word} text')")
        os.utime(file, (1e9, 1e9))
        said = refusal(f"python:{file}:Say", status=(1, 2), env={"PYTHONDONTWRITEBYTECODE": ""})
        assert f"ValueError: the {word} text" in said


def test_the_package_is_also_an_exec_worker():
    command = shlex.join([sys.executable, "-B", "-m", "espalier", f"{EXAMPLES}/lift.py:Lift"])
    lines = play(f"exec:{command}", "up", "open", env={"PYTHONPATH": str(harness.ROOT / "python")})
    assert lines == play(LIFT, "up", "open")


NOISE = [
    """print('{"observation": "forged", "reward": 1, "done": true}')""",
    "sys.__stdout__.write('half a line'); sys.__stdout__.flush()",
    "c = ctypes.CDLL(None); c.puts(b'from C'); c.fflush(None)",
    "subprocess.run('echo from a child; cat', shell=True)",
    "assert sys.stdin.read() == ''",
    "print('x' * 1_000_000)",
]


def test_printing_and_reading_cannot_reach_the_protocol(write):
    env = write("print('while loading')" + OBEDIENT)
    assert [line["observation"] for line in play(env, *NOISE)[1:]] == ["fine"] * len(NOISE)
    shown = refusal(env, *NOISE[:4], flags=["--python.echo"], status=0)
    assert all(text in shown for text in ("while loading", "forged", "from C", "from a child"))


def test_a_traceback_reaches_the_user(write):
    env = write(
        OBEDIENT
        + "\ndef deep(n): return wide(n - 1) if n else 1 / 0\ndef wide(n): return deep(n)\n"
    )
    message = refusal(env, "print('my last words'); deep(0)", status=1)
    assert 'game.py", line 11, in step\n    exec(action, names)' in message
    assert "ZeroDivisionError" in message and "my last words" in message
    assert "<espalier/" not in message
    assert "ZeroDivisionError: division by zero" in refusal(env, "deep(200)", status=1)
    assert "ValueError: ééé" in refusal(env, "raise ValueError('é' * 9999)", status=1)


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        ("def broken(:\n", "Game", 'game.py", line 3'),
        ("import absent_package\n", "Game", "No module named 'absent_package'"),
        (OBEDIENT, "Gaem", "has no environment 'Gaem'"),
        ("def score(reply, task): return 1\n", "score", "@espalier.reward(TASKS)"),
        ("@espalier.reward\ndef score(reply, task): return 1\n", "score", "give the tasks"),
        ("@espalier.reward([{}])\ndef score(reply, task): return 1\n", "score", '"prompt"'),
        ("@espalier.reward([])\ndef score(reply, task): return 1\n", "score", "no test tasks"),
    ],
)
def test_a_file_that_cannot_be_used_is_bad_input(write, source, name, words):
    assert words in refusal(write(source, name))


def test_other_mistakes_in_naming():
    assert "there is no file absent.py" in refusal("python:absent.py:Game")
    assert "python:game.py:Game" in refusal(f"python:{EXAMPLES}/lift.py")
    assert "has 15 test tasks" in refusal(LIFT, flags=["--task", 15])
    assert "could not be run" in refusal(LIFT, flags=["--python.interpreter", "absent-python"])


def test_pitfall_14_each_fault_costs_one_episode_and_leaves_no_process(write, tmp_path):
    faults = {
        1: ("time.sleep(600)", "timed out"),
        3: ("os._exit(3)", "exited with status 3"),
        4: ("sys.exit(0)", "SystemExit"),
        5: ("step = ('o', 1, True)", "return an espalier.Step"),
        6: ("step = espalier.Step('', float('nan'), True)", "finite"),
        7: ("step = espalier.Step(None, 1, True)", '"observation"'),
        9: ("os.kill(os.getpid(), 9)", "signal 9"),
    }
    env = write(f"""{OBEDIENT}
    def expert(self):
        subprocess.Popen(["sleep", "600"])
        return {faults}.get(self.task.index, ["step = espalier.Step('', 1, True)"])[0]
""")
    flags = ["--episodes", 12, "--env-timeout", 5, *FEW]
    summary, episodes = playing.expert(
        env, tmp_path, *flags, env={"ESPALIER_TEST_MARK": str(tmp_path)}
    )
    assert (summary["failed"], summary["success"]) == (len(faults), 1)
    for task, (_, words) in faults.items():
        assert words in episodes[task]["failure"] and "reward" not in episodes[task]
    playing.assert_all_ended(str(tmp_path))


def test_workers_are_reused_and_closed(write, tmp_path):
    env = write(f"""{OBEDIENT}
    def expert(self):
        return "step = espalier.Step(str(random.random()), 1, True)"

    def close(self):
        open(f"{tmp_path}/closed-{{os.getpid()}}", "w").close()
""")
    runs = [playing.expert(env, tmp_path, "--episodes", 40, *FEW)[1] for _ in range(2)]
    workers = {episode["turns"][0]["observation"] for episode in runs[0]}
    assert len(workers) <= 2 and all((tmp_path / f"closed-{pid}").exists() for pid in workers)
    draws = [[episode["last_observation"] for episode in run] for run in runs]
    assert draws[0] == draws[1] and len(set(draws[0])) == 40


def test_snapshots_hold_the_attributes_and_the_random_numbers(write):
    source = """
        class Game(espalier.{}):
            def reset(self, task):
                self.said = []
                return ""

            def step(self, action):
                self.said.append(action)
                return espalier.Step(" ".join(self.said), random.random())
    """
    steps = playing.branch(write(source.format("Copyable")), *"abcd", flags=FEW)
    assert steps[-1][3] == "a b c d" and len({step[1] for step in steps}) == 4
    plain = write(source.format("Env"), file="plain.py")
    done = harness.run(plain, "--", "a", program=harness.driver("branches"), status=1)
    assert "has no snapshot" in done.stderr


def test_a_reward_function_reads_its_tasks_and_guards_a_resumed_run(write, tmp_path, tiny):
    tasks = [{"prompt": "go", "n": 4}, {"prompt": "turn", "n": 2, "split": "test"}]
    path = harness.write_records(tmp_path / "tasks.jsonl", tasks)
    source = """
        @espalier.reward("tasks.jsonl")
        def length(reply, task):
            return len(reply) / task["n"]

        assert length("ab", {"n": 1}) == 2
    """
    env = write(source, "length")
    opening, step = play(env, "a")
    assert (opening["observation"], step["reward"], step["success"]) == ("turn", 0.5, False)
    assert play(env, "ab")[1]["success"]
    assert "no dev tasks" in refusal(env, flags=["--split", "dev"])
    train = ["train", "--method", "grpo", "--model", tiny, "--env", env, "--out", tmp_path / "run"]
    train += ["--max-new-tokens", 3, "--batch-size", 1, "--group-size", 4, *FEW]
    harness.run(*train, "--steps", 1)
    assert harness.metrics(tmp_path / "run")[0]["reward"] > 0
    harness.write_records(path, [{"prompt": "go", "n": 5}, tasks[1]])
    assert "changed" in harness.run(*train, "--steps", 2, "--resume", status=2).stderr
    path.write_text('{"prompt": "a"}\n\n{"prompt"\n')
    assert "tasks.jsonl:3: " in refusal(env)
    path.write_bytes(b"PAR1\x15\x04PAR1")
    assert "is Parquet" in refusal(env)


def test_the_reward_example():
    assert (
        play(f"python:{EXAMPLES}/brief.py:brief", "small soft purring hunter")[1]["reward"] == 0.5
    )


def test_tasks_drawn_while_loading_are_the_same_in_every_worker(write):
    env = write(f"""{OBEDIENT}
    drawn = str(random.random())
""")
    first, second = (play(env, "step.observation = self.drawn")[1] for _ in range(2))
    assert first == second


def test_a_worker_with_other_tasks_than_the_first_plays_none(write, tmp_path):
    env = write(f"""{OBEDIENT}
    fingerprint = str(os.getpid())

    def expert(self):
        return "os._exit(1)" if self.task.index == 1 else "step.done = True"
""")
    flags = ["--episodes", 3, "--concurrency", 1, *FEW]
    summary, episodes = playing.expert(env, tmp_path, *flags)
    assert summary["failed"] == 2 and "has other tasks" in episodes[2]["failure"]


@pytest.mark.parametrize(
    ("opening", "warnings"),
    [
        ("str(time.time_ns())", 1),
        ("espalier.Opening('go', str(time.time_ns()))", 1),
        ("str(random.random())", 0),
        ("' '.join(random.SystemRandom().sample('abcdef', 6))", 0),
    ],
)
def test_a_group_that_plays_different_tasks_draws_a_warning(
    opening, warnings, write, tiny, tmp_path
):
    env = write(f"""
        class Game(espalier.Env):
            def reset(self, task):
                return {opening}

            def step(self, action):
                return espalier.Step("", len(action), True)
    """)
    flags = ["--steps", 1, "--max-new-tokens", 2, "--batch-size", 2, "--group-size", 4, *FEW]
    flags += ["--method", "grpo", "--model", tiny, "--env", env, "--out", tmp_path / "run"]
    assert harness.run("train", *flags).stderr.count("in two ways with one seed") == warnings
