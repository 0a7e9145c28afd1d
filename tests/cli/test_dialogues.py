"""A teacher writes dialogues, and sft learns from them."""

import json

from support import harness, mpi
from support.dialogues import asker as scripted
from support.dialogues import case, cases
from support.mock_endpoint import completion, error, serve
from support.playing import play

ASK = {"role": "assistant", "think": "It may be more.", "content": "Question: The radio?"}
TELL = {"role": "user", "content": "Silent."}
ANSWER = {"role": "assistant", "think": "So the fuse.", "content": "Final Answer: B"}


def script(*messages):
    return json.dumps({"message": messages})


def teacher(*replies):
    """Gives reply N for lamp N."""

    def answer(request, _):
        reply = replies[int(request["messages"][0]["content"].split("Lamp ")[1].split()[0])]
        return completion(reply) if isinstance(reply, str) else reply

    return answer


def write(server, out, *flags, **more):
    flags = ["--model", f"{server.url}#teacher", "--endpoint.retries", 0, "--out", out, *flags]
    return harness.run("dialogues", "--json", *flags, **more)


def test_only_sound_dialogues_are_written(tmp_path):
    fates = {
        "written": [
            script(ASK, TELL, ANSWER),
            f"<think>{{hm}}</think>Here:\n```json\n{script(TELL, *[ASK, TELL] * 3, ANSWER)}\n```",
        ],
        "unreadable": ["No.", "} {", '{"message": [}', script(ASK, {"role": "user"}, ANSWER)],
        "wrong_length": [script(ANSWER), script(*[ASK, TELL] * 4, ANSWER)],
        "out_of_turn": [script(ASK, ASK, ANSWER), script(ASK, TELL, ANSWER, TELL)],
        "malformed": [
            script(ASK, TELL, ASK),
            script(ANSWER, TELL, ANSWER),
            script(ASK | {"content": "Well. Question: The radio?"}, TELL, ANSWER),
            script(ASK | {"think": "a</think>b"}, TELL, ANSWER),
            script(ASK | {"think": ""}, TELL, ANSWER),
            script(ASK, TELL | {"content": " "}, ANSWER),
        ],
        "wrong_answer": [script(ASK, TELL, ANSWER | {"content": "Final Answer: A"})],
        "cut_off": [
            completion('{"message": [', "length"),
            error(400, code="context_length_exceeded"),
        ],
        "failed": [error(500)],
    }
    replies = [reply for group in fates.values() for reply in group]
    env = [*cases(tmp_path, len(replies)), "--dialogue.think", "required"]
    out = tmp_path / "chats.jsonl"
    with serve(teacher(*replies)) as server:
        result = json.loads(write(server, out, *env, "--concurrency", 1).stdout)
        (request,) = server.requests[0]["messages"]
        first, second = harness.json_lines(out.read_text())
        server.requests.clear()
        server.script = teacher(*replies[:-1], replies[0])
        resumed = json.loads(write(server, out, *env, "--resume").stdout)
    assert (len(server.requests), resumed) == (1, result | {"written": 3, "failed": 0})
    assert result.pop("dropped") | result == {fate: len(group) for fate, group in fates.items()}
    (opening,) = play(env[1], flags=env[2:])
    for shown in (opening["observation"], "The bulb is 0 days old.", "Key: B (The room's fuse)"):
        assert shown in request["content"]
    assert [(m["role"], m["content"]) for m in first["messages"]] == [
        ("system", opening["instructions"]),
        ("user", opening["observation"]),
        ("assistant", "<think>\nIt may be more.\n</think>\n\nQuestion: The radio?"),
        ("user", "Silent."),
        ("assistant", "<think>\nSo the fuse.\n</think>\n\nFinal Answer: B"),
    ]
    assert second["messages"][1]["content"].startswith("Lamp 1 is dark.")
    assert len(second["messages"]) == 9


def test_what_the_command_refuses(tmp_path):
    out = tmp_path / "chats.jsonl"
    records = [case(0, split="test"), case(1, split="train")]
    env = ["--env", f"dialogue:{harness.write_records(tmp_path / 'named.jsonl', records)}"]
    with serve(teacher(None, script(ASK, TELL, ASK, TELL, ANSWER))) as server:
        assert "train|dev" in write(server, out, *env, "--split", "test", status=2).stderr
        assert "has no cases" in write(server, out, "--env", "locks:1", status=2).stderr
        assert "no question" in write(server, out, *env, "--dialogue.turns", 1, status=2).stderr
        said = write(server, out, *env, "--dialogue.turns", 2, status=1).stderr
    assert "no sound dialogue (1 wrong_length)" in said
    assert len(server.requests) == 1
    assert not out.exists()
    assert "collect --expert" in harness.run("dialogues", *env, "--expert", status=2).stderr


def test_ranks_write_the_same_file(tmp_path):
    env, one, two = cases(tmp_path, 3), tmp_path / "one.jsonl", tmp_path / "two.jsonl"
    with serve(teacher(script(ASK, TELL, ANSWER), "No.", script(ASK, TELL, ANSWER))) as server:
        write(server, one, *env)
        said = mpi.run(2, "dialogues", *env, "--model", server.url, "--out", two).stdout
    assert one.read_text() == two.read_text()
    assert said == f"2 dialogues written to {two}\nDropped: 1 unreadable\n"


def test_sft_learns_the_same_from_each_form_of_a_dialogue(tmp_path, asker):
    """A teacher's script, ATPO's record of it, and the episode of a teacher who plays."""
    env = [*cases(tmp_path, facts=["Silent radio."]), "--dialogue.turns", 2]
    tell = TELL | {"content": "Silent radio."}
    with serve(teacher(script(ASK, tell, ANSWER))) as server:
        write(server, tmp_path / "written.jsonl", *env)
        system, opening, *turns = json.loads((tmp_path / "written.jsonl").read_text())["messages"]
        server.script = scripted(turns[0]["content"], turns[2]["content"])
        harness.run("collect", *env, "--model", server.url, "--out", tmp_path / "played.jsonl")
    harness.write_records(
        tmp_path / "upstream.jsonl", [{"message": [system, opening, ASK, tell, ANSWER]}]
    )
    losses = []
    for name in ("written", "upstream", "played"):
        flags = [
            "--data",
            tmp_path / f"{name}.jsonl",
            "--steps",
            3,
            "--lr",
            0.003,
            "--out",
            tmp_path / name,
        ]
        harness.run("train", "--method", "sft", "--model", asker, *flags)
        losses.append([step["loss"] for step in harness.metrics(tmp_path / name)])
    assert losses[0] == losses[1] == losses[2]
    assert losses[0][-1] < losses[0][0]


def test_system_is_the_asker_s_message_in_dialogues_and_in_sft(tmp_path, tiny):
    out = tmp_path / "d.jsonl"
    with serve(teacher(script(ASK, TELL, ANSWER))) as server:
        write(server, out, *cases(tmp_path), "--system", "Be brief.")  # the teacher reads message 0
    (record,) = harness.json_lines(out.read_text())
    assert record["messages"][0] == {"role": "system", "content": "Be brief."}
    bare = harness.write_records(tmp_path / "bare.jsonl", [{"message": record["messages"][1:]}])

    def loss(name, data, *flags):
        flags = ["--model", tiny, "--data", data, "--out", tmp_path / name, *flags]
        harness.run("train", "--method", "sft", *flags)
        return harness.metrics(tmp_path / name)[0]["loss"]

    own = loss("own", out, "--system", "Other.")
    assert own == loss("added", bare, "--system", "Be brief.") != loss("none", bare)
    assert harness.run("score", "--model", tiny, "--data", bare).stdout


def test_another_kind_of_environment_is_refused_and_leaves_nothing(tmp_path):
    with serve(teacher()) as server:
        assert "has no cases" in write(server, tmp_path / "d", "--env", "locks:1", status=2).stderr
    assert not list(tmp_path.iterdir())
