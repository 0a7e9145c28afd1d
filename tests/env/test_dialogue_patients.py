"""Models as the respondent of a dialogue."""

import json
import shutil
import signal
import subprocess
import threading

import pytest
from support import dialogues, harness
from support.dialogues import GENERATED, REFUSAL, cases, evaluate
from support.mock_endpoint import completion, error, serve
from support.playing import play

EXPERT = ["--expert", *GENERATED]


def patient(server, name="patient"):
    return ["--patient.model", f"{server.url}#{name}", "--patient.endpoint.retries", 0]


def local(model):
    return ["--patient.model", model, "--patient.max-new-tokens", 4]


def recite(request, _=None):
    """The fact that a generated case has about the symptom, marked with the request's seed."""
    *facts, _, question = request["messages"][0]["content"].split("Facts:\n")[1].splitlines()
    symptom = question.removeprefix("Question: ").rstrip("?")
    fact = next((fact for fact in facts if symptom in fact.lower()), REFUSAL)
    return completion(f"{fact} {request['seed'] % 1000}")


def replies(episodes):
    return [[turn["observation"] for turn in e["turns"][1:]] for e in episodes]


def test_the_patient_sees_only_the_facts_and_one_question(tmp_path):
    actor = dialogues.asker(
        "<think>secret</think>Question: Bulb?", "Question: Mice?", "Final Answer: B"
    )

    def script(request, handler):
        if request["model"] == "actor":
            return actor(request, handler)
        mice = "Mice" in request["messages"][0]["content"]
        return completion('"i do not know, sorry"' if mice else "<think>hm</think>\nIt is new.\n")

    with serve(script) as server:
        flags = [*cases(tmp_path), "--model", f"{server.url}#actor", *patient(server)]
        summary, episodes = evaluate(tmp_path, *flags)
    first, second = (r for r in server.requests if r["model"] == "patient")
    (message,) = first["messages"]
    facts = "Facts:\nThe bulb is 0 days old.\nThe radio is silent too.\n\nQuestion: "
    assert message["role"] == "user"
    assert message["content"].endswith(f"{REFUSAL}\n\n{facts}Bulb?")
    assert second["messages"] == [
        message | {"content": message["content"].replace("Bulb?", "Mice?")}
    ]
    assert (first["temperature"], first["top_p"], first["max_tokens"]) == (0.8, 1, 1024)
    assert first["chat_template_kwargs"] == {"enable_thinking": False}
    assert "chat_template_kwargs" not in server.requests[0]
    assert replies(episodes)[0][0] == "It is new."
    assert (summary["refusals"], summary["cost"]["tokens_sampled"]) == (0.5, 3 * 3)


def test_a_server_may_refuse_the_template_s_variables(tmp_path):
    def script(request, _):
        unknown = error(400, "Unrecognized request argument: chat_template_kwargs")
        return unknown if "chat_template_kwargs" in request else recite(request)

    with serve(script) as server:
        summary, _ = evaluate(tmp_path, *EXPERT, *patient(server), "--episodes", 1)
    assert (summary["accuracy"], len(server.requests)) == (1, 4)


def test_the_order_of_replies_changes_nothing(tmp_path):
    waiting, turn = [], threading.Condition()

    def last_come_first_served(request, _):
        with turn:
            waiting.append(request)
            wave, place = divmod(len(waiting) - 1, 8)
            turn.notify_all()
            rest = range(8 * wave + place + 1, 8 * wave + 8)
            assert turn.wait_for(lambda: all(i < len(waiting) and not waiting[i] for i in rest), 60)
            waiting[8 * wave + place] = None
            turn.notify_all()
        return recite(request)

    flags = [*EXPERT, "--episodes", 8]
    with serve(recite) as server:
        _, in_order = evaluate(tmp_path, *flags, *patient(server), "--concurrency", 1)
        _, reseeded = evaluate(tmp_path, *flags, *patient(server), "--seed", 1)
        assert len({request["seed"] for request in server.requests}) == 2 * 8 * 3
        server.script = last_come_first_served
        _, reversed_order = evaluate(tmp_path, *flags, *patient(server))
    assert in_order == reversed_order
    assert replies(in_order) != replies(reseeded)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (error(500), "answered 500"),
        (error(400, code="context_length_exceeded"), "do not fit its context"),
        (completion(" \n"), "is empty"),
        (completion("<think>and on", "length"), "is empty"),
    ],
)
def test_a_failed_call_fails_the_episode(tmp_path, response, words):
    def script(request, _):
        return (
            response if request["messages"][0]["content"].endswith("fatigue?") else recite(request)
        )

    with serve(script) as server:
        summary, episodes = evaluate(tmp_path, *EXPERT, *patient(server), "--episodes", 8)
    assert (summary["failed"], summary["dialogues"], summary["accuracy"]) == (4, 4, 1)
    for episode in episodes[4:]:
        assert episode["failure"].startswith("the patient: ")
        assert words in episode["failure"]
        assert "reward" not in episode


def test_an_interruption_is_no_failed_call():
    asked = threading.Event()

    def hang(_, handler):
        asked.set()
        handler.server.ending.wait()

    with serve(hang) as server:
        command = [harness.PROGRAM, "eval", *EXPERT, *patient(server), "--episodes", 1]
        with subprocess.Popen(
            list(map(str, command)), stderr=subprocess.PIPE, text=True
        ) as process:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "failed" not in said


def train(asker, out, *flags, method="grpo", **more):
    size = ["--batch-size", 2, "--max-new-tokens", 6, "--lr", 0.01]
    return harness.run(
        "train", "--method", method, "--model", asker, *size, "--out", out, *flags, **more
    )


def test_training_drops_and_counts_a_failed_call(tmp_path, asker):
    with serve(lambda r, _: recite(r) if r["seed"] % 8 else error(500)) as server:
        train(asker, tmp_path / "run", *GENERATED, *patient(server), "--steps", 1)
    episodes = harness.json_lines((tmp_path / "run" / "episodes.jsonl").read_text())
    played = [e["reward"] for e in episodes if e["end"] != "failed"]
    (step,) = harness.metrics(tmp_path / "run")
    assert 0 < step["failed"] == len(episodes) - len(played)
    assert step["reward"] == pytest.approx(sum(played) / len(played))


def test_resuming_needs_the_same_patient_but_not_its_address(tmp_path, asker):
    run, key = tmp_path / "run", {"OPENAI_API_KEY": "sk-private"}
    with serve(recite) as server, serve(recite) as moved:
        train(asker, run, *GENERATED, *patient(server), "--steps", 1, env=key)
        said = train(asker, run, *patient(server, "other"), "--steps", 2, "--resume", status=2)
        train(asker, run, *patient(moved), "--steps", 2, "--resume")
    assert "has changed since the run" in said.stderr
    assert moved.requests
    assert server.keys == {"Bearer sk-private"}
    assert not any(b"sk-private" in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_a_local_patient_says_the_same_in_any_company(tmp_path, asker):
    flags = [*local(asker), "--episodes", 8]
    summary, alone = evaluate(tmp_path, *EXPERT, *flags, "--concurrency", 1)
    _, mixed = evaluate(tmp_path, "--expert", "--env", "mix:dialogue:generated", *flags)
    assert summary["cost"]["tokens_sampled"] == 0 < summary["cost"]["tokens_computed"]
    assert (
        replies(alone) == replies(mixed) != replies(evaluate(tmp_path, *EXPERT, "--episodes", 8)[1])
    )
    episode = next(e for e in alone if e["end"] != "failed")
    where = ["--task", episode["task"], "--seed", episode["seed"], *local(asker)]
    steps = play("dialogue:generated", *(turn["reply"] for turn in episode["turns"]), flags=where)
    assert [step["observation"] for step in steps[1:-1]] == replies([episode])[0]
    said = harness.run("eval", *EXPERT, *flags, "--patient.max-context", 16, status=1).stderr
    assert "raise --patient.max-context" in said


@pytest.mark.parametrize("rank", [0, 4])
def test_a_local_patient_does_not_follow_the_weights_that_learn(tmp_path, asker, rank):
    run = tmp_path / "run"
    train(asker, run, *GENERATED, *local(asker), "--lora-rank", rank, "--steps", 4, "--lr", 0.003)
    assert any(step["grad_norm"] for step in harness.metrics(run)[:-1])
    episodes = harness.json_lines((run / "episodes.jsonl").read_text())
    last = [e for e in episodes if e["step"] == 4 and e["end"] != "failed" and len(e["turns"]) > 2]
    assert last
    for episode in last[:4]:
        where = ["--split", "train", "--task", episode["task"], "--seed", episode["seed"]]
        moves = [turn["reply"] for turn in episode["turns"][:-1]]
        steps = play("dialogue:generated", *moves, flags=[*where, *local(asker)])
        assert [step["observation"] for step in steps[1:]] == replies([episode])[0]


def test_a_patient_in_validation_and_an_adapter_as_one(tmp_path, asker):
    chat = [
        {"role": "user", "content": "Question: fever?"},
        {"role": "assistant", "content": "No cough."},
    ]
    data = harness.write_records(tmp_path / "chat.jsonl", [{"messages": chat}])
    flags = ["--data", data, "--steps", 8, "--eval-env", "dialogue:generated", "--eval-every", 8]
    with serve(recite) as server:
        train(asker, tmp_path / "sft", *flags, *patient(server), "--lr", 0.002, method="sft")
    assert server.requests
    flags = ["--model", asker, *GENERATED, "--episodes", 4, "--patient.max-new-tokens", 4]
    adapter = tmp_path / "sft" / "adapter"
    _, lent = evaluate(tmp_path, *flags, "--patient.adapter", adapter)
    assert lent == evaluate(tmp_path, *flags, "--patient.model", adapter)[1]
    assert lent != evaluate(tmp_path, *flags, "--patient.model", asker)[1]
    assert (
        "give --patient.model"
        in harness.run("eval", *EXPERT, "--patient.adapter", adapter, status=2).stderr
    )


def test_a_changed_local_patient_stops_a_resume(tmp_path, asker):
    copy = shutil.copytree(asker, tmp_path / "patient")
    train(asker, tmp_path / "run", *GENERATED, *local(copy), "--steps", 1)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"rope_theta": 500.0}))
    assert (
        "has changed" in train(asker, tmp_path / "run", "--steps", 2, "--resume", status=2).stderr
    )


def test_a_patient_that_nothing_needs_is_not_opened():
    done = harness.run("eval", "--expert", "--env", "locks:1", "--patient.model", "./absent")
    assert "no environment here has a patient" in done.stderr


def test_other_template_variables_leave_thinking_off(tmp_path):
    seen = []

    def note(request, _):
        seen.append(request["chat_template_kwargs"])
        return recite(request)

    with serve(note) as server:
        for given in ('{"a": 1}', '{"enable_thinking": true}'):
            flags = ["--patient.model", server.url, "--patient.chat-template-kwargs", given]
            harness.run("eval", *EXPERT, *flags)
    assert (seen[0], seen[-1]) == ({"a": 1, "enable_thinking": False}, {"enable_thinking": True})


def test_a_patient_s_options_without_a_patient_bring_a_warning():
    assert "do nothing" in harness.run("eval", *EXPERT, "--patient.temperature", 0).stderr
    assert "do nothing" not in harness.run("eval", *EXPERT).stderr
