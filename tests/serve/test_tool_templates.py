"""Tools in real models' templates, against transformers."""

import importlib.util
import json
from pathlib import Path

import pytest
from support import serving
from support.serving import user

transformers = pytest.importorskip("transformers")
pytest.importorskip("trl")

NUMBER = {"type": "object", "properties": {"a": {"type": "integer"}}}
TOOL = {
    "type": "function",
    "function": {"name": "add", "description": "Adds", "parameters": NUMBER},
}


def history(arguments):
    call = {
        "id": "abcdefghi",
        "type": "function",
        "function": {"name": "add", "arguments": arguments},
    }
    result = {"role": "tool", "tool_call_id": "abcdefghi", "content": "5"}
    return [*user("sum"), {"role": "assistant", "content": "", "tool_calls": [call]}, result]


@pytest.mark.parametrize("family", ["qwen2_5", "qwen3", "llama3_1", "gemma"])
def test_calls_are_read_and_written_as_the_template_has_them(talker, family):
    path = (
        Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{family}.jinja"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(talker)
    config = json.loads((talker / "config.json").read_text())
    (model := talker.parent / family).mkdir()
    for file in talker.iterdir():
        if file.name != "config.json":
            (model / file.name).symlink_to(file)
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 2048}))
    template = path.read_text()
    for end in "<|im_end|>", "<|eot_id|>", "<end_of_turn>":
        template = template.replace(end, "<|end|>")
    (model / "own.jinja").write_text(template)
    closing = {str(tokenizer.convert_tokens_to_ids(c)): b for c, b in (("{", 50), ("}", 100))}
    body = {
        "messages": history('{"a": 2}'),
        "tools": [TOOL],
        "return_token_ids": True,
        "temperature": 0,
    }
    with serving.server(model, "--chat-template", model / "own.jinja") as server:
        _, free = server.ask("/v1/chat/completions", body | {"max_tokens": 1})
        _, forced = server.ask(
            "/v1/chat/completions", body | {"tool_choice": "required", "logit_bias": closing}
        )
    (call,) = forced["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("add", {})
    read = tokenizer.decode(free["prompt_token_ids"])
    if family == "gemma":  # which knows neither tools nor a system message
        assert read.count("<start_of_turn>user\n") == 2
        assert read.index("You can use") < read.index('{"a": 2}') < read.index("<tool_response>\n5")
        return
    want = tokenizer.apply_chat_template(
        history({"a": 2}),
        [TOOL],
        chat_template=template,
        add_generation_prompt=True,
        tokenize=False,
    )
    assert read == want
