"""eval's table, its mixtures and its resuming."""

import collections
import json
import os
import signal
import subprocess
import threading

import pytest
from support import harness, mpi
from support.mock_endpoint import completion, error, serve

LOCAL = {"no_proxy": "127.0.0.1"}


def questions(path, count):
    records = [{"prompt": f"q{i}", "answer": 7} for i in range(count)]
    return f"qa:{harness.write_records(path, records)}"


def lines(path):
    return harness.json_lines(path.read_text())


def timeless(text):
    result = json.loads(text)
    return result | {"cost": result["cost"] | {"seconds": 0, "tokens_computed": 0}, "settings": 0}


def test_a_mixture_scores_each_members_tasks_once_and_apart(tmp_path):
    few, many = questions(tmp_path / "a", 2), questions(tmp_path / "b", 5)
    flags = ["eval", "--expert", "--env", f"mix:9*{few} + babyai:GoToLocal + {many}"]
    result = json.loads(harness.run(*flags, "--json", "--out", tmp_path / "out").stdout)
    rows = [(group["member"], group["episodes"]) for group in result["groups"]]
    assert rows == [(few, 2), ("babyai:GoToLocal", 100), (many, 5)]
    assert result["episodes"] == 107
    played = lines(tmp_path / "out")
    assert [e["member"] for e in played[:3]] == [name for name, _ in rows]
    prompts = [e["turns"][0]["observation"] for e in played if e["member"] == many]
    assert prompts == [f"q{i}" for i in range(5)]

    alone = harness.run("eval", "--expert", "--env", "babyai:GoToLocal", "--json").stdout
    for key in "success", "score", "intervals":
        assert result["groups"][1][key] == json.loads(alone)[key]
    table = harness.run(*flags).stdout.splitlines()
    assert " ".join(table[1].split()) == (
        "episodes failed success (95%) progress (95%) score (95%) valid steps tokens"
    )
    assert " ".join(table[3].split()[1:]) == (
        "2 0 100.0% ( 34-100) 100.0% (100-100) 100.0% (100-100) 100.0% 1.0 0"
    )


GRADED = """
import espalier
TASKS = [("boil", 1), ("melt", 0.3), ("boil", 0), ("boil", 0.4), ("broken", None), (None, 1)]
class Graded(espalier.Env):
    def count(self, split):
        return len(TASKS)
    def reset(self, task):
        kind, self.score = TASKS[task.index]
        return espalier.Opening("go", difficulty=kind)
    def step(self, action):
        return espalier.Step("", self.score, True, self.score == 1, self.score / 2)
    def expert(self):
        return "go"
"""


def test_kinds_and_members_count_alike_in_their_means(tmp_path):
    (tmp_path / "graded.py").write_text(GRADED)
    env = f"python:{tmp_path}/graded.py:Graded"
    flags = ["eval", "--expert", "--python.workers", 1, "--env"]
    means = pytest.approx({"score": 0.38333333, "success": 1 / 6, "progress": 0.19166667})
    result = json.loads(harness.run(*flags, env, "--episodes", 4, "--json").stdout)
    assert (result["score"], result["mean_of_kinds"]) == (pytest.approx(0.425), means)
    assert "mean_of_members" not in result

    # A kind that only failed and tasks that name none are left out.
    plain = questions(tmp_path / "qa", 1)
    result = json.loads(harness.run(*flags, f"mix:{env} + {plain}", "--json").stdout)
    assert result["mean_of_kinds"] == means
    assert result["mean_of_members"]["score"] == pytest.approx((2.7 / 5 + 1) / 2)
    table = harness.run(*flags, env).stdout
    assert "mean of kinds 16.7% 19.2% 38.3%" in " ".join(table.split())
    assert "mean_of_kinds" not in json.loads(harness.run(*flags, plain, "--json").stdout)


def test_training_draws_by_weight_within_every_batch(tmp_path):
    a, b = questions(tmp_path / "a", 4), questions(tmp_path / "b", 1)
    flags = ["--expert", "--env", f"mix:1.5 * {a} + 0.5*{b}", "--episodes", 200]
    harness.run("collect", *flags, "--out", tmp_path / "out")
    played = lines(tmp_path / "out")
    for first in range(0, 200, 20):
        assert 14 <= sum(e["member"] == a for e in played[first : first + 20]) <= 16
    drawn = collections.Counter(e["turns"][0]["observation"] for e in played if e["member"] == a)
    assert sorted(drawn) == ["q0", "q1", "q2", "q3"]


def test_members_keep_their_turn_caps_and_their_failures(tiny, tmp_path):
    env = f"mix:babyai:GoToObjMazeS4 + {harness.worker('nan', 1)[1]}"
    flags = ["--model", tiny, "--env", env, "--babyai.text", "terse", "--system", "", "--window", 0]
    flags += ["--max-new-tokens", 1]
    done = harness.run("eval", *flags, "--episodes", 4, "--json", "--out", tmp_path / "out")
    assert [group["failed"] for group in json.loads(done.stdout)["groups"]] == [0, 2]
    assert len(lines(tmp_path / "out")[0]["turns"]) == 110
    training = ["--method", "grpo", "--steps", 1, "--batch-size", 2, "--group-size", 2]
    harness.run("train", *flags, *training, "--max-turns", 2, "--out", tmp_path / "run")
    assert len({e["member"] for e in lines(tmp_path / "run" / "episodes.jsonl")}) == 2


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ("0*babyai:GoToLocal", "member 1 of the mixture: the weight"),
        ("babyai:GoToLocal + x*babyai:GoToLocal", "member 2 of the mixture: the weight"),
        ("babyai:GoToLocal + ", 'member 2 of the mixture: unknown environment ""'),
        ("mix:babyai:GoToLocal", "cannot hold another"),
    ],
)
def test_a_bad_mixture_is_refused(members, words):
    assert words in harness.run("eval", "--expert", "--env", f"mix:{members}", status=2).stderr


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_evaluation_resumes_with_the_same_results_and_asks_nothing_twice(sign, tmp_path):
    stuck, release = threading.Event(), threading.Event()

    def script(request, _):
        number = int(request["messages"][0]["content"][1:])
        if number == 70 and not release.is_set():
            stuck.set()
            release.wait()
        return completion(str(number % 2 + 7), reasoning="hm")

    with serve(script) as server:
        flags = ["eval", "--model", f"{server.url}#m", "--env", questions(tmp_path / "qa", 90)]
        flags += ["--json", "--concurrency", "1", "--successes-only", "--out"]
        out, journal = tmp_path / "out", tmp_path / "out.journal"
        with subprocess.Popen([harness.PROGRAM, *flags, out], env=os.environ | LOCAL) as job:
            assert stuck.wait(60)
            assert "another process" in harness.run(*flags, out, "--resume", status=2).stderr
            job.send_signal(sign)
        release.set()
        assert not out.exists()
        journal.write_text(journal.read_text() + '{"number":70,"epis')
        changed = harness.run(*flags, out, "--resume", "--temperature", 1, status=2).stderr
        assert "line 1: it began with temperature 0, and cannot go on with 1" in changed

        server.requests.clear()
        resumed = harness.run(*flags, out, "--resume", env=LOCAL)
        assert len(server.requests) == 20
        unbroken = harness.run(*flags, tmp_path / "whole", env=LOCAL)
    assert out.read_text() == (tmp_path / "whole").read_text()
    assert timeless(resumed.stdout) == timeless(unbroken.stdout)
    assert not journal.exists()
    assert "is finished" in harness.run(*flags, out, "--resume", status=2).stderr


def test_resuming_plays_the_failed_episodes_again(tmp_path):
    with serve(lambda r, _: error(400) if "q2" in str(r) else completion("7")) as server:
        flags = ["eval", "--model", f"{server.url}#m", "--env", questions(tmp_path / "qa", 4)]
        flags += ["--json", "--resume", "--out", tmp_path / "out"]
        first = harness.run(*flags, env=LOCAL)
        assert "keeps 3 finished episodes" in first.stderr
        assert "the model" in harness.run(*flags, "--model", f"{server.url}#x", status=2).stderr
        server.script = lambda *_: completion("7")
        second = harness.run(*flags, env=LOCAL)
    assert [json.loads(done.stdout)["failed"] for done in (first, second)] == [1, 0]
    assert len(server.requests) == 5


def test_ranks_share_a_journal_whose_damage_is_named(tiny, tmp_path):
    flags = ["collect", "--model", tiny, *harness.worker("nan", 3), "--max-new-tokens", 3]
    flags += ["--json", "--resume", "--out"]
    whole = mpi.run(1, *flags, tmp_path / "whole", "--episodes", 9)
    mpi.run(2, *flags, tmp_path / "out", "--episodes", 5)
    journal = tmp_path / "out.journal"
    assert sorted(line["number"] for line in lines(journal)[1:]) == [1, 2, 4]
    resumed = mpi.run(3, *flags, tmp_path / "out", "--episodes", 9)
    assert (tmp_path / "out").read_text() == (tmp_path / "whole").read_text()
    assert timeless(resumed.stdout) == timeless(whole.stdout)
    journal.write_text(journal.read_text() + '{"number":3}\n')
    assert "out.journal, line 8: " in mpi.run(1, *flags, tmp_path / "out", status=2).stderr


def test_envs_lists_every_kind_that_is_accepted():
    refusal = harness.run("play", "--env", "?:x", status=2).stderr
    kinds = harness.json_lines(harness.run("envs", "--json").stdout)
    assert ", ".join(f"{k['name']}:{k['argument']}" for k in kinds) in refusal
    listing = " ".join(harness.run("envs").stdout.split())
    assert all(kind["help"] in listing and (kind["needs"] or "") in listing for kind in kinds)
