"""generate's ways of decoding, and drafters wherever a model samples."""

import json
import re
import shutil
import statistics

import pytest
from support import harness

PROMPTS = ["go to the", "and then", "red", "turn left\ngo", "blue key and then turn"] * 2


def generate(model, *flags, prompts=PROMPTS):
    records = "".join(json.dumps({"text": text}) + "\n" for text in prompts)
    flags = ["--model", model, "--data", "-", "--json", "--max-new-tokens", 24, *flags]
    return harness.json_lines(harness.run("generate", *flags, stdin=records).stdout)


def take_passes(replies):
    return sum(reply.pop("passes") for reply in replies)


def mean_logp(reply):
    return statistics.mean(reply["logprobs"])


@pytest.mark.parametrize("method", ["draft", "text-world-model"])
@pytest.mark.parametrize(
    "way", ["", "--temperature 1", "--temperature 1.5 --top-k 5 --top-p 0.9 --stop box"]
)
def test_multi_token_decoding_gives_the_plain_reply_in_fewer_passes(method, way, parrot, drafters):
    plain = generate(parrot, *way.split())
    passes = take_passes(plain)
    assert passes == sum(len(reply["ids"]) for reply in plain)
    for batch, gain in (1, 1.8), (3, 1.4), (10, 1):
        flags = ["--decode", "multi-token", "--draft", drafters[method], "--batch-size", batch]
        flags += ["--draft-lookup", 0]
        guessed = generate(parrot, *way.split(), *flags)
        assert take_passes(guessed) * gain <= passes
        assert guessed == plain


def test_a_repeat_is_guessed_from_the_context(parrot, drafters):
    flags = [
        "--draft",
        drafters["draft"],
        "--draft-nodes",
        8,
        "--max-new-tokens",
        100,
        "--batch-size",
        1,
    ]
    looked_up, guessed = (generate(parrot, *flags, "--draft-lookup", n) for n in (3, 0))
    assert take_passes(looked_up) < 0.8 * take_passes(guessed)
    assert looked_up == guessed


def test_the_expected_tokens_a_pass_are_about_those_that_come(drafters):
    expected = harness.metrics(drafters["draft"])[-1]["eval_tokens_per_pass"]
    replies = generate(
        drafters["draft"],
        "--temperature",
        1,
        "--batch-size",
        1,
        "--max-new-tokens",
        28,
        "--draft-lookup",
        0,
    )
    assert sum(len(r["ids"]) for r in replies) / take_passes(replies) == pytest.approx(
        expected, rel=0.15
    )


def test_rollouts_with_a_drafter_learn_the_same_bytes(parrot, tmp_path):
    play = ["--model", parrot, *harness.worker(), "--max-new-tokens", 10, "--concurrency", 2]
    heads = ["--draft.tokens", 600, "--steps", 30, "--lr", 0.01, "--out", tmp_path / "heads"]
    harness.run("train", "--method", "draft", *play, *heads)
    flags = ["train", "--method", "grpo", *play, "--steps", 3, "--batch-size", 2, "--lr", 0.003]
    harness.run(*flags, "--out", tmp_path / "plain")
    done = harness.run(*flags, "--draft", tmp_path / "heads", "--out", tmp_path / "drafted")
    assert int(re.search(r"guessed (\d+) tokens", done.stderr)[1]) > 100
    for name in "adapter/adapter_model.safetensors", "episodes.jsonl":
        assert (tmp_path / "drafted" / name).read_bytes() == (
            tmp_path / "plain" / name
        ).read_bytes()


def test_heads_for_another_model_or_damaged_ones_are_refused(tiny, parrot, drafters, tmp_path):
    def refusal(model, *flags):
        return harness.run("generate", "--model", model, "--prompt", "go", *flags, status=2).stderr

    assert f"made for another model, {parrot}" in refusal(tiny, "--draft", drafters["draft"])
    assert "needs --draft" in refusal(parrot, "--decode", "multi-token")
    assert "has no draft.json" in refusal(parrot, "--draft", tmp_path)
    assert "--decode beam and mcts" in refusal(parrot, "--search.beam", 3)
    card = shutil.copytree(drafters["draft"] / "draft", tmp_path / "copy") / "draft.json"
    good = json.loads(card.read_text())
    for change, words in [
        ({"tokens": [10**6]}, 'bad "tokens"'),
        ({"accuracy": [[2] * 8]}, 'or "accuracy"'),
        ({"version": 2}, "newer Espalier"),
        ({"world_model": True}, "lacks the tensor"),
    ]:
        card.write_text(json.dumps(good | change))
        assert words in refusal(parrot, "--draft", card.parent)


def test_a_beam_of_one_is_greedy_and_wider_searches_are_likelier(tiny):
    greedy = generate(tiny)
    narrow = generate(tiny, "--decode", "beam", "--search.beam", 1)
    assert [reply["ids"] for reply in narrow] == [reply["ids"] for reply in greedy]
    beam, mcts = (generate(tiny, "--decode", way) for way in ("beam", "mcts"))
    assert all(mean_logp(a) >= mean_logp(b) - 1e-6 for a, b in zip(mcts, greedy, strict=True))
    for replies in beam, mcts:
        assert sum(map(mean_logp, replies)) > sum(map(mean_logp, greedy)) + 1e-3
        scored = harness.score(tiny, [{"ids": r["prompt_ids"] + r["ids"]} for r in replies])
        for reply, line in zip(replies, scored, strict=True):
            want = line["logprobs"][-len(reply["ids"]) :]
            assert reply["logprobs"] == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("way", ["beam", "mcts"])
def test_searches_end_at_a_stop_string(way, parrot):
    (reply,) = generate(parrot, "--decode", way, "--stop", "n tu", prompts=["go to the"])
    assert re.fullmatch(r" \w+ \w+ and the", reply["text"])
    assert reply["finish_reason"] == "stop"


def test_a_critic_steers_the_search(tiny, tmp_path):
    flags = [*harness.worker(), "--max-new-tokens", 4, "--steps", 2, "--critic.lr", 0.05]
    harness.run("train", "--method", "ppo", "--model", tiny, *flags, "--out", tmp_path)
    search = ["--decode", "mcts", "--search.simulations", 20, "--max-new-tokens", 6]
    assert generate(tiny, *search, "--critic", tmp_path / "critic") != generate(tiny, *search)
    done = harness.run(
        "generate", "--model", tiny, "--prompt", "go", *search, "--critic", tiny, status=2
    )
    assert "has no value head" in done.stderr


def test_lines_of_standard_input_are_prompts(parrot):
    want = generate(parrot, "--max-new-tokens", 2, prompts=["go", "go to"])
    done = harness.run(
        "generate", "--model", parrot, "--lines", "--max-new-tokens", 2, stdin="go\n\ngo to\n"
    )
    assert done.stdout == "".join(f"{r['text']}\n" for r in want)


@pytest.mark.parametrize("end", [".", None])
def test_beam_search_returns_what_transformers_does(end, gpt2, tmp_path):
    """With "." as the end token, sequences of unequal length compete."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2)
    model = transformers.AutoModelForCausalLM.from_pretrained(gpt2, dtype=torch.float32)
    ends = [tokenizer.eos_token_id, *(tokenizer.encode(end) if end else [])]
    for path in gpt2.iterdir():
        if path.name != "generation_config.json":
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    prompts = ["The river flows", "She opened the door and", "In 1912, the"]
    replies = generate(
        tmp_path, "--decode", "beam", "--search.beam", 4, "--max-new-tokens", 14, prompts=prompts
    )
    for reply in replies:
        want = model.generate(
            torch.tensor([reply["prompt_ids"]]),
            num_beams=4,
            max_new_tokens=14,
            length_penalty=1.0,
            early_stopping=True,
            eos_token_id=ends,
            return_dict_in_generate=True,
            output_scores=True,
        )
        assert reply["prompt_ids"] + reply["ids"] == want.sequences[0].tolist()
        assert mean_logp(reply) == pytest.approx(want.sequences_scores.item(), abs=1e-4)
    assert any(reply["finish_reason"] == "stop" for reply in replies) == bool(end)
