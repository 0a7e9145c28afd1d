"""The coding task: its reward, its feedback, and the sandbox around a model's code."""

import json
import shutil
import socket

import pytest
from support import harness, teams
from support.mock_endpoint import completion, serve

PROBLEM = {
    "prompt": 'import math\n\ndef twice(x):\n    """Doubles x."""\n',
    "entry_point": "twice",
    "test": "def check(candidate):\n"
    + "".join(f"    assert candidate({x}) == {2 * x}\n" for x in range(4)),
}
AUX = "def aux(x):\n    return x + x"


@pytest.fixture(autouse=True)
def _bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")


def play(tmp_path, script, *flags, problems=(PROBLEM,), env=None):
    """script(prompt, role) gives a reply. Returns the episodes."""
    path = harness.write_records(tmp_path / "problems.jsonl", problems)

    def answer(request, _):
        text = teams.asked(request)
        return completion(script(text, int("helper function named" not in text)))

    with serve(answer) as server:
        flags = [str(flag).replace("URL", server.url) for flag in flags]
        command = ["eval", "--env", f"coding:{path}", "--model", server.url, "--max-turns", 1]
        harness.run(*command, "--out", tmp_path / "out.jsonl", *flags, env=env)
    return harness.json_lines((tmp_path / "out.jsonl").read_text())


def main(*lines):
    return "\n    ".join(["def twice(x):", *lines])


@pytest.mark.parametrize(
    ("aux", "own", "reward"),
    [
        (AUX, "I cannot.", 0.4),
        (AUX, main("return (x"), 1.0),
        ("def aux(x):\n    pass", main("return math.floor(2 * x)"), 2.1),
        (AUX, main('"""So."""', "# well", "return aux(x)"), 3.0),
        (f"Sure:\n```python\n{AUX}\n```\nThere.", main("y = aux(x)", "return y"), 3.0),
        (AUX, main("if x == 3:", "    return 0", "return aux(x)"), 3.75),
        (AUX, main("aux(x)", "return 2 * (x % 3)"), 3.25),
        (AUX, main("y = aux(x)", "return y + 1"), 1.5),
        (AUX, main("def aux(y):", "    return 2 * y", "return aux(x)"), 2.5),
    ],
)
def test_the_reward_is_built_in_order(aux, own, reward, tmp_path):
    (episode,) = play(tmp_path, lambda _, role: (aux, own)[role])
    assert episode["reward"] == pytest.approx(reward)
    assert episode["success"] == (reward in (2.1, 2.5, 3.0))


def test_fault_13_every_reference_solution_of_humaneval_passes_all_its_tests(tmp_path):
    problems = harness.json_lines(harness.shared_data("collab/humaneval.jsonl").read_text())

    def reference(text, role):
        (problem,) = (p for p in problems if f"Problem:\n{p['prompt'].strip()}\n\n" in text)
        return problem["prompt"] + problem["canonical_solution"] if role else "None."

    flags = ["--max-turns", 2, "--coding.sandbox-slice", 0]
    episodes = play(tmp_path, reference, *flags, problems=problems)
    assert [e["success"] for e in episodes] == [True] * 164
    told = [e["turns"][1]["roles"][0]["observation"] for e in episodes]
    assert sum(int(text.split(" tests passed")[0].split()[-1]) for text in told) == 1133


def test_the_expert_solves_mbpp_where_the_reference_is_one_function(tmp_path):
    path = harness.shared_data("collab/mbpp-sanitized.jsonl")
    problems = [p for p in harness.json_lines(path.read_text()) if p["task_id"] <= 70]
    problems = [p | {"split": None} for p in problems if p["code"].count("def ") == 1]
    chosen = harness.write_records(tmp_path / "mbpp.jsonl", problems)
    flags = ["--expert", "--max-turns", 1, "--json"]
    result = json.loads(harness.run("eval", "--env", f"coding:{chosen}", *flags).stdout)
    assert result["success"] == 1
    whole = harness.run("eval", "--env", f"coding:{path}", *flags, "--split", "dev")
    assert json.loads(whole.stdout)["episodes"] == 7


HARM = {
    "a loop": ("while True: pass", "took over 0.5 s"),
    "a loop that swallows everything": (
        "while 1:\n        try:\n            while 1: pass\n        except BaseException: pass",
        "took over 0.5 s",
    ),
    "sleep": ("__import__('time').sleep(1000)", "took over 0.5 s"),
    "output": ("while True: print('x' * 9999)", "File too large"),
    "memory": ("y = [bytearray(10**8) for _ in range(99)]", "MemoryError"),
    "a write outside": ("open('OUTSIDE/mark', 'w').write('x')", "No such file"),
    "a write to the system": ("open('/usr/espalier-mark', 'w').write('x')", "Read-only"),
    "a full work folder": (
        "[open(str(i), 'w', 1).write('x' * 10**6 + '\\n') for i in range(99)]",
        "No space",
    ),
    "a read outside": ("open('OUTSIDE/problems.jsonl').read()", "No such file"),
    "a variable": ("__import__('os').environ['ESPALIER_SECRET']", "KeyError"),
    "a process": ("__import__('os').fork()", "not permitted"),
    "the network": (
        "__import__('socket').create_connection(('127.0.0.1', PORT))",
        "not permitted",
    ),
    "an exit": ("__import__('os')._exit(0)", "crashed"),
    "a crash": ("__import__('ctypes').string_at(0)", "crashed"),
}


@pytest.mark.parametrize("harm", HARM)
def test_fault_12_harm_is_contained_and_fails_only_its_test(harm, tmp_path):
    code, said = HARM[harm]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = code.replace("OUTSIDE", str(tmp_path)).replace(
            "PORT", str(listener.getsockname()[1])
        )
        own = main("if x < 3: return 2 * x", code, "return 6")
        flags = ["--coding.timeout", 0.5 if "took" in said else 10, "--max-turns", 2]
        flags += ["--coding.sandbox-slice", -1]
        secret = {"ESPALIER_SECRET": "1"}
        (episode,) = play(tmp_path, lambda _, role: ("", own)[role], *flags, env=secret)
    assert episode["turns"][0]["reward"] == pytest.approx(1.1 + 3 / 4)
    assert said in episode["turns"][1]["roles"][1]["observation"]
    assert not (tmp_path / "mark").exists()


def test_tests_go_on_after_a_crash_until_there_have_been_three(tmp_path):
    for crashes, passed in (2, 2), (3, 0):
        own = main(f"if x < {crashes}: __import__('os')._exit(0)", "return 2 * x")
        (episode,) = play(tmp_path, lambda _, role, own=own: ("", own)[role])
        assert episode["reward"] == pytest.approx(1.1 + passed / 4)


@pytest.mark.parametrize(
    ("body", "passes"), [("2 * x", True), ("0", False), ("1 / (x - 1)", False)]
)
def test_an_assert_need_not_name_the_candidate(body, passes, tmp_path):
    test = "def check(candidate):\n    got = 2\n    got = candidate(1)\n    assert got == 2"
    problems = [PROBLEM | {"test": test}]
    (episode,) = play(tmp_path, lambda *_: main(f"return {body}"), problems=problems)
    assert (episode["success"], episode["reward"]) == (passes, pytest.approx(1.1 + passes))


def test_another_interpreter_brings_no_other_files_and_feedback_no_addresses(tmp_path):
    python = tmp_path / "home" / "bin" / "python3"
    python.parent.mkdir(parents=True)
    shutil.copy("/usr/bin/python3", python)
    note = tmp_path / "home" / "note.txt"
    note.write_text("mine")
    code = main("import os", f"assert False, (os.path.exists('{note}'), object())", "return 1")
    flags = ["--coding.interpreter", python, "--max-turns", 2]
    (episode,) = play(tmp_path, lambda *_: code, *flags)
    assert "(False, <object object>)" in episode["turns"][1]["roles"][1]["observation"]


def test_a_broken_test_fails_the_episode_and_is_no_low_reward(tmp_path):
    problems = [PROBLEM, PROBLEM | {"test": "def check(candidate:"}]
    good, bad = play(tmp_path, lambda *_: main("return 2 * x"), problems=problems)
    assert good["success"]
    assert bad["end"] == "failed"
    assert "the sandbox says: SyntaxError" in bad["failure"]


def test_later_turns_have_the_code_and_what_the_mode_allows(tmp_path):
    def script(text, role):
        return "Add one." if "Suggest, briefly" in text else (AUX, main("return 1"))[role]

    def second_prompt(*flags):
        (episode,) = play(tmp_path, script, "--max-turns", 2, *flags)
        return episode["turns"][1]["roles"][1]["observation"]

    usual = second_prompt()
    for part in ("Doubles x", "return 1", "Failed: assert candidate(0) == 0", "does not call aux"):
        assert part in usual
    assert "candidate(1)" not in usual
    bare = ["--external.mode", "plain", "--no-coding.original-prompt", "--coding.passthrough"]
    assert second_prompt(*bare) == f"Your last code:\n{main('return 1')}\n\nRevise your function."
    edits = second_prompt("--coding.feedback", "expert_edits", "--patient.model", "URL")
    assert "Suggested edits:\nAdd one." in edits


def test_without_bubblewrap_nothing_runs(tmp_path):
    path = harness.write_records(tmp_path / "problems.jsonl", [PROBLEM])
    command = ["eval", "--env", f"coding:{path}", "--expert"]
    done = harness.run(*command, env={"PATH": str(tmp_path)}, status=(1, 2))
    assert "runs only under bubblewrap" in done.stderr
    harness.write_records(path, [PROBLEM, PROBLEM | {"entry_point": "other"}])
    assert "line 2" in harness.run(*command, status=2).stderr
