"""Every input format, saved in every ordinary way, gives the right values or names the cause."""

import bz2
import gzip
import hashlib
import json
import re
import subprocess

import pytest
from support import harness, saving
from support.saving import ENCODINGS, ENDINGS, PACKINGS

ASKED, SAID = 'Is “café” one word; or "two", eh?\nSay.', "007"
USER, REPLY = {"role": "user", "content": ASKED}, {"role": "assistant", "content": SAID}
CHAT = f"<|user|>{ASKED}<|assistant|>⟦{SAID}<|end|>⟧"
HUMAN, GPT = {"from": "human", "value": ASKED}, {"from": "gpt", "value": SAID}
PAIR = [CHAT, CHAT.replace(SAID, "7")]
TURN = {"observation": ASKED, "reply": SAID}
EPISODE = {"task": 3, "reward": 0.5, "success": False, "end": "terminated", "turns": [TURN]}

# A sample's records, and their tokens with marks around those that are learned.
LEARNED = {
    "texts": ([{"text": "go, é"}, {"text": "1.50"}], ["go⟦, é<|end|>⟧", "1⟦.50<|end|>⟧"]),
    "completions": (
        [{"prompt": "[1] é", "completion": " true"}, {"prompt": "go", "completion": "[1, 2]"}],
        ["[1] é⟦ true<|end|>⟧", "go⟦[1, 2]<|end|>⟧"],
    ),
    "chats": ([{"id": 1, "messages": [USER, REPLY]}], [CHAT]),
    "parts": (
        [{"messages": [USER, REPLY | {"content": [{"type": "text", "text": c} for c in SAID]}]}],
        [CHAT],
    ),
    "sharegpt": (
        [{"system": "Be brief.", "conversations": [HUMAN, GPT]}, {"conversations": [HUMAN, GPT]}],
        ["<|system|>Be brief." + CHAT, CHAT],
    ),
    "alpaca": (
        [
            {"instruction": ASKED, "input": "", "output": SAID},
            {"instruction": "Add", "input": "1", "output": "2", "history": [[ASKED, SAID]]},
        ],
        [CHAT, CHAT + "<|user|>Add\n\n1<|assistant|>⟦2<|end|>⟧"],
    ),
    "pairs": ([{"prompt": [USER], "chosen": [REPLY], "rejected": "7"}], PAIR),
    "sharegpt pairs": (
        [{"conversations": [HUMAN], "chosen": GPT, "rejected": GPT | {"value": "7"}}],
        PAIR,
    ),
    "episodes": ([EPISODE], [CHAT]),
}
CASE = {
    "context": ["A man is ill."],
    "question": "Why, é?",
    "options": {"A": "flu", "B": "cold"},
    "answer_idx": "B",
    "facts": ["1. He coughs."],
}
# An environment, its records, and words of the observation and of the expert's reply for each.
PLAYED = {
    "qa": (
        [{"question": ASKED, "answer": SAID}, {"question": "12", "answer": ["1,5", "x"]}],
        [(ASKED, SAID), ("12", "1,5")],
    ),
    "dialogue": ([CASE], [("Problem: Why, é?\nOptions: {'A': 'flu', 'B': 'cold'}", "B")]),
    "game24": ([{"Rank": 1, "Puzzles": "1, 1, 4, 6", "Note": "é"}], [("1 1 4 6", "")]),
}
DOCUMENTS = [{"_id": "007", "title": "Café", "text": "A walrus, é, swims."}]
DOMAIN = """; A café.
(define (domain cafe) (:predicates (at ?x) (road ?x ?y))
  (:action go :parameters (?x ?y) ; on foot
    :precondition (and (at ?x) (road ?x ?y)) :effect (and (at ?y) (not (at ?x)))))
"""
PROBLEM = """; São Tomé
(define (problem p) (:domain cafe) (:objects a\xa0b) (:init (at a) (road a b)) (:goal (at b)))
"""
RECIPE = """stages:
  play:
    command: collect
    env: babyai:GoToLocal
    expert: true
    episodes: 1
    system: |-
      A “café”.
      Go.
"""
TEMPLATE = """{% for m in messages %}
«{{ m.role }}»
{{ m.content }}<|end|>{% endfor %}
{% if add_generation_prompt %}«assistant»
{% endif %}"""
PROSE = "go to the café,\n\nand “turn” left\n"

RECORD_SAMPLES = len(LEARNED) + len(PLAYED) + 2  # and stored episodes, and documents
TEXT_VARIANTS = 2 * len(ENCODINGS | ENDINGS) + 3 * len(ENCODINGS) + len(PACKINGS)


def run(*args, **options):
    return harness.run(*args, "--threads", 1, **options)


def each_file(tmp_path, records):
    for number, (name, ending, data) in enumerate(saving.record_files(records)):
        path = tmp_path / f"{number}{ending}"
        path.write_bytes(data)
        yield name, path


def drawn(*flags):
    """The sequences that `check` draws."""
    text = run("check", "--show", 99, *flags).stdout
    blocks = re.findall(r"(?:^  │ .*\n)+", text, re.M)
    return [block.replace("  │ ", "").replace("↵", "")[:-1] for block in blocks]


def played(env, tmp_path, count):
    out = tmp_path / "played.jsonl"
    run("collect", "--env", env, "--expert", "--strategy", "act", "--episodes", count, "--out", out)
    return harness.json_lines(out.read_text())


def read(path, status=0):
    done = harness.run("print", path, program=harness.driver("records"), status=status)
    return harness.json_lines(done.stdout)[:-1], done.stderr


@pytest.mark.parametrize("sample", LEARNED)
def test_records_to_learn_from(sample, tiny, tmp_path):
    records, want = LEARNED[sample]
    for name, path in each_file(tmp_path, records):
        assert drawn("--model", tiny, "--data", path) == want, name


@pytest.mark.parametrize("kind", PLAYED)
def test_tasks_of_an_environment(kind, tmp_path):
    records, want = PLAYED[kind]
    for name, path in each_file(tmp_path, records):
        episodes = played(f"{kind}:{path}", tmp_path, len(want))
        for episode, (seen, said) in zip(episodes, want, strict=True):
            turns = episode["turns"]
            assert episode["success"] and seen in turns[0]["observation"], name
            assert turns[-1]["reply"] == said if kind == "qa" else said in turns[-1]["reply"], name


def test_episodes_keep_their_numbers_and_booleans(demonstrations, tmp_path):
    records = [*harness.json_lines(demonstrations.read_text())[:2], EPISODE]
    records = [{key: value for key, value in r.items() if value != ""} for r in records]
    for name, path in each_file(tmp_path, records):
        got = read(path)[0]
        assert json.dumps(got, sort_keys=True) == json.dumps(records, sort_keys=True), name


def test_an_episodes_numbers_may_be_text(tmp_path):
    given = {"task": "wash", "reward": "0.5", "success": "False", "end": "FAILED"}
    given["turns"] = [{"reward": "1"}]
    want = given | {"reward": 0.5, "success": False, "end": "failed", "turns": [{"reward": 1}]}
    assert read(harness.write_records(tmp_path / "a.jsonl", [given]))[0] == [want]


def test_an_answer_matches_in_either_form_of_its_accents_and_a_decimal_comma_warns(tmp_path):
    (tmp_path / "a.csv").write_text("question;answer\nWhere?;cafe\u0301\nHow much?;12,5\n")
    done = harness.run("play", "--env", f"qa:{tmp_path}/a.csv", "--json", stdin="caf\xe9\n")
    assert harness.json_lines(done.stdout)[1]["reward"] == 1
    assert 'the answer "12,5" is compared as text' in done.stderr


def test_sharegpts_tool_calls_become_openais(tmp_path):
    call, tools = {"name": "add", "arguments": {"a": 1}}, [{"name": "add"}]
    said = [HUMAN, {"from": "function_call", "value": json.dumps(call)}]
    said += [{"from": "observation", "value": "1"}, GPT]
    given = {"conversations": said, "tools": json.dumps(tools)}
    (got,) = read(harness.write_records(tmp_path / "a.jsonl", [given]))[0]
    assert [m["role"] for m in got["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert got["messages"][1]["tool_calls"] == [{"type": "function", "function": call}]
    assert got["tools"] == tools


def answer(corpus, tmp_path):
    flags = ["--corpus", corpus, "--index", tmp_path / f"{corpus.name}.sqlite", "--json"]
    flags += ["--embedder", "none", "--cross-encoder", "none", "--cache", tmp_path / "cache.sqlite"]
    return json.loads(run("research", *flags, "--query", "walrus").stdout)


def test_documents_as_records(tmp_path):
    for name, path in each_file(tmp_path, DOCUMENTS):
        got = answer(path, tmp_path)
        assert got["answer"] == "A walrus, é, swims. [1]", name
        assert [(s["id"], s["title"]) for s in got["sources"]] == [("007", "Café")], name


def test_documents_as_text(tmp_path):
    page = "# Café\n\nA “walrus”\nswims.\n"
    for number, (name, data) in enumerate(saving.texts(page, ENCODINGS)):
        (tmp_path / f"{number}.md").write_bytes(data)
        got = answer(tmp_path / f"{number}.md", tmp_path)
        assert (got["answer"], got["sources"][0]["title"]) == ("A “walrus” swims. [1]", "Café"), (
            name
        )


def test_pddl(tmp_path):
    for name, save in (ENCODINGS | ENDINGS).items():
        (tmp_path / "domain.pddl").write_bytes(save(DOMAIN))
        (tmp_path / "P1.PDDL").write_bytes(save(PROBLEM))
        (episode,) = played(f"pddl:{tmp_path}", tmp_path, 1)
        assert [turn["reply"].lower().strip(".") for turn in episode["turns"]] == ["go a b"], name


def test_recipes(tmp_path):
    for number, (name, data) in enumerate(saving.texts(RECIPE, ENCODINGS, ENDINGS)):
        (tmp_path / "r.yaml").write_bytes(data)
        run("run", tmp_path / "r.yaml", "--out", tmp_path / str(number))
        episode = json.loads((tmp_path / str(number) / "play.jsonl").read_text())
        assert episode["system"] == "A “café”.\nGo.", name


def test_corpora(tiny, tmp_path):
    want = harness.score(tiny, [{"text": PROSE}])[0]["ids"]
    for name, data in saving.texts(PROSE, ENCODINGS, PACKINGS):
        (tmp_path / "a.txt").write_bytes(data)
        flags = ["--model", tiny, "--block-length", len(want), "--json"]
        got = json.loads(run("check", tmp_path / "a.txt", *flags).stdout)["data"]
        assert (got["samples"][0]["sequences"][0]["ids"], got["tokens_cut"]) == (want, 0), name


def test_chat_templates(tiny, tmp_path):
    data = harness.write_records(tmp_path / "chat.jsonl", [{"messages": [USER, REPLY]}])
    flags = ["--model", tiny, "--data", data, "--chat-template", tmp_path / "t.jinja"]
    for name, saved in saving.texts(TEMPLATE, ENCODINGS):
        (tmp_path / "t.jinja").write_bytes(saved)
        if name == "windows-1252":
            assert "t.jinja, line 2: the text is not UTF-8" in run("check", *flags, status=2).stdout
        else:
            assert drawn(*flags) == [f"«user»\n{ASKED}<|end|>«assistant»\n⟦{SAID}<|end|>⟧"], name


REFUSED = [
    ("a.csv", b"prompt,completion\nq,a\nCompletion,prompt\na,q\n", "line 3: this is the header of"),
    ("a.jsonl", b'{"instruction": "a", "history": "b"}', 'line 1: "history"'),
    ("a.csv", b"question,answer\nWhy, then?,4\n", "line 2: the row has 3 cells, but the header"),
    ("a.csv", b"question,answer,\nWhy, then?,4\n", "line 2: the row has 3 cells"),
    ("a.csv", b"question,answer\r\na,1\r\nWhy\r\nthen?,4\r\n", "line 3: the row has 1 cell,"),
    ("a.csv", b'question,answer\n"a\nb",1\n"Why,4\n', "line 4: cell 1 starts with a quote that is"),
    (
        "a.tsv",
        b'question\tanswer\n"Hi" is?\t4\n',
        "line 2: cell 1 starts with a quote, and goes on",
    ),
    ("a.csv", b"Answer,question,answer \n1,a,2\n", 'line 1: two columns are named "answer"'),
    ("a.csv", b"question,answer\n", "has no records"),
    ("a.csv", b"question,answer\nWho?,\"['a', 'b']\"\n", 'line 2: column "answer": write a list'),
    ("a.csv", b"messages\n\"[{'role': 'user', 'content': 'a'}]\"\n", "as json.dumps does"),
    ("a.csv", b"reward;turns\n0,5;[]\n", 'line 2: "reward" must be a number such as'),
    ("a.csv", b"success,turns\nyes,[]\n", '"success" must be true or false, not "yes"'),
    ("a.csv", b"text\ncaf\xc3\xa9\nna\xc3xve\n", "line 3: the text is not UTF-8 here, but is on"),
    ("a.csv", b"\xef\xbb\xbftext\ncaf\xe9\n", "line 2: the text is not UTF-8 here"),
    ("a.csv", b"text\nok\ncaf\x81\n", "line 3: the text is not UTF-8, and Windows-1252 has no"),
    ("a.csv", b"```csv\ntext\na\n```\n", "line 1: this is Markdown's fence"),
    ("a.csv", "text\na\n".encode("utf-16")[:-1], "UTF-16LE text that is damaged or cut short"),
    ("a.xlsx", b"PK\3\4....", "save the sheet as CSV"),
    ("a.jsonl", b'{"a": "\xc3\xa9"}\n{"a": "\xc3x"}\n', "line 2: bad JSON at column 8: not UTF-8"),
    ("a.jsonl", b'// notes\n{"a": 1}\n', "line 1: bad JSON"),
    ("a.jsonl", b'[{"role": "user"}]\n[{"role": "user"}]\n', "line 2: more follows the JSON array"),
    ("a.json", b'[{"a": 1},\n "b"]', "line 2: a record must be a JSON object"),
    ("a.json", b'[{"a": 1}\n {"a": 2}]', "line 2: a comma or ] must follow"),
    ("a.json", b'[{"a": 1},\n {"a": 2}', "line 2: the JSON array is cut off"),
    (
        "a.json",
        b'[{"a": 1},\n {"a": "b},\n {"a": 2}]',
        "line 2: the record that starts here is not",
    ),
    (
        "a.json",
        b'[{"a": 1},\n {"a": 1,\n  "b": x}]',
        "line 2, record 2: bad JSON at line 3, column",
    ),
    ("a.json", b'{}\n{\n "a": 1\n "b": 2\n}\n', "line 2: bad JSON at line 4"),
]
WARNED = [
    (b'prompt\tanswer\nq\t"He said\nr\tit is 5"\n', "line 2: a cell in quotes goes on over"),
    (b"text\nok\nna\xefve\n", 'read as Windows-1252; if line 3 should not say "naïve"'),
    (b"text\nok\nna\xc3xve\n", 'if line 3 should not say "naÃxve"'),
    (b"text,n\na,1\nTotal,1\n", "remove it if it holds totals"),
    (b"Notes\n\ntext,n\na,1\n", "the header is on line 3"),
]


@pytest.mark.parametrize(("name", "content", "words"), REFUSED)
def test_what_is_ambiguous_or_broken_is_refused_with_its_line(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert words in read(tmp_path / name, status=2)[1]


@pytest.mark.parametrize(("content", "words"), WARNED)
def test_a_guess_is_announced(content, words, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    assert words in read(tmp_path / "a.csv")[1]


def test_nothing_of_a_chat_is_dropped(tiny, tmp_path):
    records = [
        {"instruction": "a", "input": "", "context": "b", "output": "c", "history": '[["d", "e"]]'},
        {"messages": [USER | {"role": "User"}, REPLY | {"role": "ASSISTANT"}]},
    ]
    flags = ["--model", tiny, "--data", harness.write_records(tmp_path / "a.jsonl", records)]
    want = "<|user|>d<|assistant|>⟦e<|end|>⟧<|user|>a\n\nb<|assistant|>⟦c<|end|>⟧"
    assert drawn(*flags) == [want, CHAT]


def tokens_read(tiny, path, *flags):
    flags = ["--model", tiny, "--data", path, "--json", *flags]
    done = run("perplexity", *flags)
    return json.loads(done.stdout), done.stderr


def test_a_corpus_may_have_what_only_looks_like_a_chat_or_a_table(tiny, tmp_path):
    text = "go left\tturn left\ndrop\tthe key\n"
    record = {"instruction": "sum", "input": [1, 2], "output": text}
    harness.write_records(tmp_path / "a.jsonl", [record])
    for name in "a.txt", "a.tsv":
        (tmp_path / name).write_text(text)
    want = tokens_read(tiny, tmp_path / "a.txt")[0]["perplexity"]
    assert (
        tokens_read(tiny, tmp_path / "a.jsonl", "--text-field", "output")[0]["perplexity"] == want
    )
    got, said = tokens_read(tiny, tmp_path / "a.tsv")
    assert got["perplexity"] == want and "read as plain text" in said


def test_a_corpus_can_keep_its_carriage_returns(tiny, tmp_path):
    text = "go left\r\nturn\r\n"
    (tmp_path / "a.txt").write_bytes(text.encode())
    harness.write_records(tmp_path / "a.jsonl", [{"text": text}])
    want, plain, kept = (
        tokens_read(tiny, tmp_path / name, *flags)[0]["perplexity"]
        for name, *flags in (["a.jsonl"], ["a.txt"], ["a.txt", "--keep-crlf"])
    )
    assert kept == want != plain


def test_the_docs_give_the_count():
    count = RECORD_SAMPLES * len(list(saving.record_files([{"a": 1}]))) + TEXT_VARIANTS
    page = " ".join((harness.ROOT / "docs" / "records.md").read_text().split())
    assert f"{count} variants" in page and f"{len(REFUSED) + len(WARNED)} files" in page


@pytest.mark.parametrize(
    ("content", "want"),
    [
        (b"text\nHello, world; hi\ntext\n", [{"text": "Hello, world; hi"}, {"text": "text"}]),
        (b"body,kind\nWhy?,question\n", [{"body": "Why?", "kind": "question"}]),
        (b"Text\n\nid;text\n1;a, b, c\n", [{"id": "1", "text": "a, b, c"}]),
        (
            b'text,n\n5" disk,1\n\xef\xbb\xbftext,n\nb,\n',
            [{"text": '5" disk', "n": "1"}, {"text": "b"}],
        ),
        (b'id,a b\n1,x\n"ID","A B"\n2,y\n', [{"id": "1", "a_b": "x"}, {"id": "2", "a_b": "y"}]),
        (b'id,code\n1,"f(\n input,\n)"\n', [{"id": "1", "code": "f(\n input,\n)"}]),
        (b"a,b,c\nx,y,\nz,question,\n", [{"a": "x", "b": "y"}, {"a": "z", "b": "question"}]),
        (b"Text\ntext,label\nhi,1\n", [{"text": "hi", "label": "1"}]),
        (
            b'n,completion\n1,"{""from"":""USD"",""value"":5}"\n',
            [{"n": "1", "completion": '{"from":"USD","value":5}'}],
        ),
        (b"text,kind,side\nHi,text,input\n", [{"text": "Hi", "kind": "text", "side": "input"}]),
        (
            b",kind,body\n0,a,b\n1,question,c\n",
            [{"kind": "a", "body": "b"}, {"kind": "question", "body": "c"}],
        ),
        (b"Text,v2,\ntext,prompt,n\na,b,c\n", [{"text": "a", "prompt": "b", "n": "c"}]),
        (gzip.compress(b"text\na\n", mtime=0) + bytes(70_000), [{"text": "a"}]),
        (b"By me\ntext\na\n", [{"text": "a"}]),
        (b"A,B\nQuestion,Answer\na,b\n", [{"question": "a", "answer": "b"}]),
        (b"Answer Idx,Split\nB, Test\n", [{"answer_idx": "B", "split": "test"}]),
        (b'reward,answer\nhigh,"[0, 1]"\n', [{"reward": "high", "answer": "[0, 1]"}]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_cells_stay_as_they_were_written(content, want, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    assert read(tmp_path / "a.csv")[0] == want


def test_sharegpt_s_speakers_may_be_in_any_letter_case(tmp_path):
    for key, text in ("role", "content"), ("from", "value"):
        chat = [{key: "Human", text: "a"}, {key: "GPT", text: "b"}]
        cell = json.dumps(chat).replace('"', '""')
        (tmp_path / "a.csv").write_text(f'prompt,n\n"{cell}",1\n')
        (record,) = read(tmp_path / "a.csv")[0]
        assert [message["role"] for message in record["prompt"]] == ["user", "assistant"]


@pytest.mark.parametrize("level", [1, 9])
def test_bzip2_is_named_at_any_level(level, tmp_path):
    (tmp_path / "a").write_bytes(bz2.compress(b"text\na\n", level))
    assert "bunzip2" in read(tmp_path / "a", status=2)[1]


@pytest.mark.parametrize("layout", ["lines", "array", "indented objects", "commas"])
def test_records_that_straddle_the_readers_window(layout, tmp_path):
    records = [{"text": f'{i} "é",\n' * (i % 90 + 1), "n": "x"} for i in range(9000)]
    records[7]["text"] = "long\n" * 600_000
    text = (saving.JSON | saving.TABLES)[layout](records)
    for way in "crlf", "powershell":
        (tmp_path / "a").write_bytes(ENCODINGS[way](text + '{,"'))
        last = f"line {text.count(chr(10)) + 1}:"
        assert last in read(tmp_path / "a", status=2)[1].replace(", record", ":")
        (tmp_path / "a").write_bytes(ENCODINGS[way](text))
        assert read(tmp_path / "a")[0] == records


def test_the_fingerprint_of_json_lines_is_of_its_bytes_once_unpacked(tmp_path):
    data = b'\xef\xbb\xbf{"text": "a"}\r\n\r\n{"instruction": "b"}'
    for name, content in ("a.jsonl", data), ("a.gz", gzip.compress(data)):
        (tmp_path / name).write_bytes(content)
        done = harness.run("print", tmp_path / name, program=harness.driver("records"))
        assert harness.json_lines(done.stdout)[-1]["hash"] == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize(
    ("start", "piece", "words"),
    [
        ('[{"a": "', "x", "line 1: over the limit of 64 MiB"),
        ('{\n"a": [', "1,\n", "line 1: over the limit of 64 MiB"),
        ('text,n\n"', "x\n", "line 2: over the limit of 64 MiB"),
        ("text,n\n", ",", "line 2: over the limit of 64 MiB"),
        ("", ",a", "two columns are named"),
        ("", "x", "over the limit of 2 MiB for a table's header"),
    ],
)
def test_an_endless_record_is_refused(start, piece, words):
    """The writer stops only when the reader does."""
    command = [harness.driver("records"), "print", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as p:
        with pytest.raises(BrokenPipeError):
            p.stdin.write(start.encode())
            for _ in range(80):
                p.stdin.write(piece.encode() * (1 << 20))
        assert words in p.stderr.read().decode()
    assert p.returncode == 2


def test_a_gzip_bomb_and_deep_nesting_are_refused(tmp_path):
    deep = '{"a": ' + "[" * 200 + "]" * 200 + "}"
    for name, content, words in [
        ("a.gz", gzip.compress(b"{}\n" * (1 << 20)) * 3000, "over the limit of 500 times its size"),
        ("a.json", f"[{deep}]".encode(), "128 levels"),
        ("a.csv", saving.write([["messages"], [deep]]).encode(), "128 levels"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert words in read(tmp_path / name, status=2)[1]
