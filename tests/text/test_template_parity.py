"""Chat templates against transformers' apply_chat_template."""

import datetime
import importlib.util
import json
import random
import shutil
from pathlib import Path

import pytest
from support import harness

transformers = pytest.importorskip("transformers")

PIECES = [
    *["go north", "Hello", "42", "x = f(y)", "naïve", "日本語", "🙂", "ß", "e\u0301", "\\", "/"],
    *[" ", "  ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u2028", "\x1f", "\x00", "\x7f"],
    *["'", '"', "<b>&amp;", "{{ 1 }}", "{% if %}", "%s", "{}", "<|im_end|>", "</s>", "</think>"],
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": 'The weather <now> & "later", in °C.\nIt\'s rough.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Where", "default": "Zürich"},
                    "unit": {"type": "string", "enum": ["c", "f"], "nullable": True},
                    "days": {"type": "array", "items": {"type": "integer", "minimum": 0}},
                    "near": {
                        "type": "object",
                        "properties": {"Lat": {"type": "number", "maximum": 90.0}},
                        "required": ["Lat"],
                    },
                },
                "required": ["city"],
            },
            "return": {"type": "string", "description": "A forecast"},
        },
    },
    {
        "type": "function",
        "function": {
            "name": "wait",
            "description": "Does nothing.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]
ARGUMENTS = [
    {},
    {"city": "São <Paulo>\n'x'"},
    {"city": "Oslo", "days": [1, 2], "near": {"Lat": 59.9, "e": 1e-07}, "b": True, "A": None},
    '{"city": "Rome"}',
]


class FixedDate(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2024, 7, 26)


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", FixedDate)


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return transformers.AutoTokenizer.from_pretrained(smollm2)


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 3, 8, 20])))


def reply(rng):
    message = {"role": "assistant", "content": text(rng)}
    style = rng.choice(["", "", "inline", "reasoning_content", "reasoning", "thinking"])
    if style == "inline":
        message["content"] = f"<think>\n{text(rng)}\n</think>\n\n{text(rng)}"
    elif style:
        message[style] = text(rng)
    return message


def tool_round(rng):
    calls = [
        {
            "id": f"call{rng.randrange(10**5):05}",
            "type": "function",
            "function": {"name": "get_weather", "arguments": rng.choice(ARGUMENTS)},
        }
        for _ in range(rng.choice([1, 1, 2]))
    ]
    results = [
        {"role": "tool", "content": text(rng), "tool_call_id": call["id"], "name": "get_weather"}
        for call in calls
    ]
    return [{**reply(rng), "tool_calls": calls}, *results]


def request(rng):
    """A chat with any of a system message, tools, reasoning and roles out of turn."""
    messages = [{"role": "system", "content": text(rng)}] if rng.random() < 0.4 else []
    variables = {"tools": TOOLS[: rng.choice([0, 1, 2, 2])]} if rng.random() < 0.5 else {}
    for _ in range(rng.randint(1, 3)):
        messages.append({"role": "user", "content": text(rng), "tool_calls": None})
        if "tools" in variables and rng.random() < 0.6:
            messages += tool_round(rng)
        messages.append(reply(rng))
    if rng.random() < 0.5:
        messages.pop()
    if rng.random() < 0.1:
        rng.shuffle(messages)
    if rng.random() < 0.5:
        variables["enable_thinking"] = rng.random() < 0.5
    prompt = rng.random() < 0.6
    return {"messages": messages, "add_generation_prompt": prompt, "variables": variables}


def reference(tokenizer, request):
    """The text, or None if transformers raises."""
    try:
        return tokenizer.apply_chat_template(
            request["messages"],
            chat_template=Path(request["file"]).read_text("utf-8") if "file" in request else None,
            add_generation_prompt=request.get("add_generation_prompt", False),
            tokenize=False,
            **request.get("variables", {}),
        )
    except Exception:
        return None


def compare(tokenizer, folder, requests):
    """Checks every request, and returns how many of them both sides rendered."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = harness.run(folder, program=harness.driver("template"), stdin=lines)
    rendered = 0
    for request, ours in zip(requests, harness.json_lines(done.stdout), strict=True):
        wanted = reference(tokenizer, request)
        assert ours.get("text") == wanted, (ours.get("error"), request)
        rendered += wanted is not None
    return rendered


def test_smollm2_on_a_thousand_chats(tokenizer, smollm2):
    rng = random.Random(0)
    assert compare(tokenizer, smollm2, [request(rng) for _ in range(1000)]) == 1000


def trl_templates():
    spec = importlib.util.find_spec("trl")  # importing it takes seconds
    folders = spec.submodule_search_locations if spec else []
    return sorted(path for folder in folders for path in Path(folder).rglob("*.jinja"))


@pytest.mark.parametrize("path", trl_templates(), ids=lambda path: path.stem)
def test_templates_that_trl_ships(tokenizer, smollm2, path):
    rng = random.Random(path.stem)
    requests = [{**request(rng), "file": str(path)} for _ in range(40)]
    assert compare(tokenizer, smollm2, requests) > 0


SHOW_TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ unk_token }}|{{ image_token }}"
ONE_MESSAGE = [{"role": "user", "content": "hi"}]


def test_gpt2_has_the_tokens_of_its_class(gpt2, tmp_path):
    (tmp_path / "t.jinja").write_text(SHOW_TOKENS)
    chat = {"messages": ONE_MESSAGE, "file": str(tmp_path / "t.jinja")}
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2)
    assert compare(tokenizer, gpt2, [{**chat, "fallback_eos": "<|endoftext|>"}]) == 1


@pytest.mark.parametrize(
    "config",
    [
        {"eos_token": "<a>", "pad_token": "<b>"},
        {"eos_token": "<a>", "bos_token": None, "added_tokens_decoder": {}},
        {"pad_token": {"__type": "AddedToken", "content": "<b>"}, "image_token": "<i>"},
        {"extra_special_tokens": {"image_token": "<i>"}},
        {
            "chat_template": [
                {"name": "tool_use", "template": "{{ tools | length }} tools"},
                {"name": "default", "template": "{{ messages }} {{ tools }} {{ documents }}"},
            ]
        },
    ],
)
def test_settings_are_read_as_transformers_reads_them(smollm2, tmp_path, config):
    shutil.copy(smollm2 / "tokenizer.json", tmp_path)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": SHOW_TOKENS, **config}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    older = {"bos_token": {"content": "<c>"}, "eos_token": "<d>"}
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(older))
    thought = [{"role": "assistant", "content": "", "name": None, "reasoning": "hm", "n": 1}]
    requests = [
        {"messages": thought},
        {"messages": ONE_MESSAGE, "variables": {"tools": TOOLS}},
        {"messages": ONE_MESSAGE, "variables": {"tools": None, "eos_token": "mine"}},
        {"messages": []},
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert compare(tokenizer, tmp_path, requests) == 3
