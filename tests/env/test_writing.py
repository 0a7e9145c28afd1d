"""The writing tasks: what each role is asked, and what the pair of replies earns."""

import pytest
from support import harness, teams
from support.mock_endpoint import completion, serve

SOURCE = "Pears ripen sooner against a south wall."
FIRST_ROLE = {"tldr": "one short sentence", "arxiv": "write the background"}


def words(count, distinct):
    """Four characters each, with no transition or stop word among them."""
    return " ".join(f"w{i % distinct:03}" for i in range(count))


SHORT = words(10, 10), words(20, 20)
LONG = words(140, 140), words(200, 140)


@pytest.mark.parametrize(
    ("genre", "replies", "reward", "success"),
    [
        ("tldr", SHORT, 0.5 + 1 + 0.5 + 0.6, True),
        ("tldr", SHORT[::-1], 0.5, False),
        ("tldr", LONG, 0.5 + (999 / 699 - 1.1) / 0.5, False),
        ("arxiv", LONG, 0.5 + 1 + 0.5 + 0.6, True),
        ("arxiv", SHORT, 0, False),
    ],
)
def test_each_genre_scores_its_roles_replies(genre, replies, reward, success, tmp_path):
    path = harness.write_records(tmp_path / "texts.jsonl", [{"text": SOURCE}])

    def answer(request, _):
        return completion(replies[FIRST_ROLE[genre] not in teams.asked(request)])

    out = tmp_path / "out.jsonl"
    with serve(answer) as server:
        harness.run("eval", "--env", f"{genre}:{path}", "--model", server.url, "--out", out)
    (episode,) = harness.json_lines(out.read_text())
    (turn,) = episode["turns"]
    assert tuple(role["reply"] for role in turn["roles"]) == replies
    assert all(role["observation"].startswith(SOURCE) for role in turn["roles"])
    assert (episode["reward"], episode["progress"]) == pytest.approx((reward, reward / 2.98))
    assert episode["success"] == success


@pytest.mark.parametrize("genre", FIRST_ROLE)
@pytest.mark.parametrize("record", [{"post": SOURCE}, {"text": " "}])
def test_a_record_without_a_source_is_named(genre, record, tiny, tmp_path):
    path = harness.write_records(tmp_path / "texts.jsonl", [{"text": SOURCE}, record])
    error = harness.run("eval", "--env", f"{genre}:{path}", "--model", tiny, status=2).stderr
    assert f'{path}, line 2: the record needs its source in "text"' in error
