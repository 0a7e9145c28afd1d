"""Exports in the tools that they are for: transformers, PEFT and llama.cpp."""

import functools
import io
import json
import random
import shutil
import subprocess
import unicodedata

import pytest
from support import harness, llama_peer
from support.texts import varied_texts
from text import test_tokenizer as shapes

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
safetensors = pytest.importorskip("safetensors.torch")
sentencepiece = pytest.importorskip("sentencepiece")

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")

VOCAB = 300
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR_ROPE = {"rope_type": "linear", "factor": 2.5, "rope_theta": 300.0}
BIASES = {"attention_bias": True, "mlp_bias": True}
# Its queries' matrix is written in two slabs.
WIDE = {"num_hidden_layers": 1, "num_attention_heads": 64, "head_dim": 260}
FAMILIES = {
    "llama3": ("llama", {**SIZES, "rope_parameters": LLAMA3_ROPE, "head_dim": 24}),
    "llama-biased": ("llama", {**SIZES, **BIASES, "rope_parameters": LINEAR_ROPE}),
    "llama-wide": ("llama", {**SIZES, **WIDE}),
    "mistral": ("mistral", {**SIZES, "sliding_window": 64, "intermediate_size": 59}),
    "qwen2": ("qwen2", {**SIZES, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", {**SIZES, "head_dim": 8, "rms_norm_eps": 1e-2}),
    "gemma": ("gemma", {**SIZES, "head_dim": 32}),
    "gpt2": ("gpt2", {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 101}),
}
ROWS = [random.Random(1).choices(range(VOCAB), k=60)]
TEXTS = varied_texts(300, seed=5)


def export(model, out, *flags, status=0):
    done = harness.run("export", model, "--out", out, "--threads", 1, *flags, status=status)
    return done.stderr if status else out


def ours(model, rows=ROWS, *flags):
    lines = harness.score(model, [{"ids": ids} for ids in rows], "--threads", 1, *flags)
    return [line["logprobs"] for line in lines]


def theirs(model, rows=ROWS):
    def score(ids):
        logits = model(torch.tensor([ids])).logits[0, :-1].double()
        return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()

    with torch.no_grad():
        return [score(ids) for ids in rows]


def gap(got, want):
    rows = zip(got, want, strict=True)
    return max(abs(a - b) for row in rows for a, b in zip(*row, strict=True))


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model.eval()


@pytest.fixture(scope="module")
def build(tiny):
    """Saves a model in which no norm is 1 and no bias 0. Its tokenizer has too many tokens."""

    def save(name, folder, dtype=torch.float32, **changes):
        kind, sizes = FAMILIES[name]
        torch.manual_seed(1)
        ids = {"vocab_size": VOCAB, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
        config = transformers.AutoConfig.for_model(kind, **{**ids, **sizes, **changes})
        model = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(0.1 * torch.randn_like(weight))
        model.to(dtype).save_pretrained(folder, max_shard_size="200KB")
        for path in tiny.glob("tokenizer*.json"):
            shutil.copy(path, folder)
        return folder

    return save


def adapt(base, folder, **settings):
    settings = {"r": 5, "lora_alpha": 7, "target_modules": "all-linear", **settings}
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    peft.get_peft_model(load(base), config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_in_every_format(build, name, tmp_path):
    base = build(name, tmp_path / "base", torch.bfloat16)
    adapter = adapt(base, tmp_path / "adapter", use_rslora=name == "llama3")
    want, without = ours(adapter), ours(base)
    assert gap(want, without) > 0.5

    merged = export(adapter, tmp_path / "merged", "--format", "merged", "--dtype", "f32")
    assert gap(theirs(load(merged)), want) < 1e-4
    alone = export(adapter, tmp_path / "peft", "--format", "peft")
    assert gap(theirs(peft.PeftModel.from_pretrained(load(base), alone)), want) < 1e-4

    gguf = ["--format", "gguf", "--dtype", "f32"]
    whole = export(adapter, tmp_path / "whole.gguf", *gguf)
    plain = export(base, tmp_path / "base.gguf", *gguf)
    lora = export(adapter, tmp_path / "lora.gguf", *gguf, "--adapter-only")
    jobs = [{"model": whole}, {"model": plain, "adapter": lora}, {"model": plain}]
    answers = llama_peer.ask(*({**job, "rows": ROWS} for job in jobs))
    limit = 1e-2 if name in ("gemma", "gpt2") else 1e-4  # its GELU is a table of f16
    for answer, expected in zip(answers, [want, want, without], strict=True):
        assert gap(answer["logprobs"], expected) < limit
    assert answers[0]["context"] == {"mistral": 64, "gpt2": 101}.get(name, 512)


@pytest.mark.parametrize(("flag", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_half_precision_is_the_nearest_number(build, flag, dtype, tmp_path):
    adapter = adapt(build("gpt2", tmp_path / "base"), tmp_path / "adapter")
    for kind, file in [("merged", "model.safetensors"), ("peft", "adapter_model.safetensors")]:
        full = export(adapter, tmp_path / f"{kind}-full", "--format", kind)
        half = export(adapter, tmp_path / kind, "--format", kind, "--dtype", flag)
        want, got = (safetensors.load_file(folder / file) for folder in (full, half))
        assert got.keys() == want.keys()
        assert all(torch.equal(got[key], want[key].to(dtype)) for key in want)
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged").dtype == dtype


def test_gguf_types_are_those_of_its_own_quantiser(build, tmp_path):
    llama_peer.require()
    adapter = adapt(build("llama3", tmp_path / "base"), tmp_path / "adapter")
    full = export(adapter, tmp_path / "f32.gguf", "--format", "gguf")
    want = ours(adapter)
    tables = ["--output-tensor-type", "q8_0", "--token-embedding-type", "q8_0"]
    kinds = [("f16", "f16", 0.02), ("bf16", "bf16", 0.2), ("q8", "q8_0", 0.3), ("q4", "q4_0", 3)]
    jobs = []
    for flag, name, _ in kinds:
        other = tmp_path / f"other-{flag}.gguf"
        command = [llama_peer.HOME / "bin" / "llama-quantize", "--pure"]
        command += [*(tables if flag == "q4" else []), full, other, name, "1"]
        subprocess.run(command, capture_output=True, check=True)
        own = export(adapter, tmp_path / f"{flag}.gguf", "--format", "gguf", "--dtype", flag)
        jobs += [{"model": path, "rows": ROWS} for path in (own, other)]
    scores = [answer["logprobs"] for answer in llama_peer.ask(*jobs)]
    for (flag, _, limit), own, other in zip(kinds, scores[::2], scores[1::2], strict=True):
        assert own == other, flag
        assert 0 < gap(own, want) < limit, flag


def test_rows_that_fill_no_block_are_not_quantised(build, tmp_path):
    base, out = build("mistral", tmp_path / "base"), tmp_path / "q8.gguf"
    said = harness.run("export", base, "--format", "gguf", "--dtype", "q8", "--out", out).stderr
    assert "2 matrices are f16" in said and "window's 64 tokens" in said
    assert gap(llama_peer.ask({"model": out, "rows": ROWS})[0]["logprobs"], ours(base)) < 0.2


def test_pitfall_15_a_small_update_is_not_rounded_away(build, tmp_path):
    base, run = build("qwen3", tmp_path / "base", torch.bfloat16), tmp_path / "run"
    data = harness.write_records(tmp_path / "data.jsonl", [{"ids": ids} for ids in ROWS])
    flags = ["--lora-rank", 4, "--lora-alpha", 8, "--steps", 1, "--lr", 1e-4, "--threads", 1]
    harness.run("train", "--method", "sft", "--model", base, "--data", data, *flags, "--out", run)
    want, effect = ours(run), gap(ours(run), ours(base))
    said = harness.run("export", run, "--out", tmp_path / "auto").stderr
    assert "written as f32" in said
    assert gap(theirs(load(tmp_path / "auto")), want) < effect / 100
    alone = peft.AutoPeftModelForCausalLM.from_pretrained(
        export(run, tmp_path / "peft", "--format", "peft"), dtype=torch.float32
    )
    assert alone.peft_config["default"].r == 4

    said = harness.run("export", run, "--out", tmp_path / "asked", "--dtype", "bf16").stderr
    assert "give --dtype f32" in said
    assert gap(ours(tmp_path / "asked"), want) > effect / 2
    large = adapt(base, tmp_path / "large")
    assert "as bf16" in harness.run("export", large, "--out", tmp_path / "kept").stderr


def test_pitfall_10_a_head_that_was_trained_apart_stays_apart(build, tmp_path):
    base = build("llama-biased", tmp_path / "base")
    config = json.loads((base / "config.json").read_text()) | {"tie_word_embeddings": True}
    (base / "config.json").write_text(json.dumps(config))
    assert gap(theirs(load(export(base, tmp_path / "merged"))), ours(base)) < 1e-4
    out = export(base, tmp_path / "model.gguf", "--format", "gguf")
    assert gap(llama_peer.ask({"model": out, "rows": ROWS})[0]["logprobs"], ours(base)) < 1e-4


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gpt2", {"activation_function": "gelu"}, "activation function"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("qwen2", {"head_dim": 8}, "head_dim"),
        ("qwen2", {"rope_parameters": LLAMA3_ROPE}, "rotary scaling"),
        ("gemma", {"tie_word_embeddings": False}, "not the embedding"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(build, name, changes, words, tmp_path):
    base = build(name, tmp_path / "base", **changes)
    said = export(base, tmp_path / "out", "--format", "gguf", status=2)
    assert words in said and "--format merged" in said
    assert gap(theirs(load(export(base, tmp_path / "out"))), ours(base)) < 1e-4


def test_an_encoder_merges_but_has_no_gguf(tmp_path):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
    )
    base = transformers.BertForMaskedLM(config).eval()
    base.save_pretrained(tmp_path / "base")
    lora = peft.LoraConfig(target_modules=["query"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, lora).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    both = [tmp_path / "base", tmp_path / "out", "--adapter", tmp_path / "adapter"]
    assert "only for causal models" in export(*both, "--format", "gguf", status=2)
    merged = transformers.AutoModelForMaskedLM.from_pretrained(export(*both)).eval()
    ids = torch.tensor([[3, 1, 4, 1, 5]])
    assert torch.allclose(merged(ids).logits, adapted(input_ids=ids).logits, atol=1e-5)


def test_the_template_that_it_was_trained_with_goes_along_and_ends_replies(tiny, tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|tool|>{% endfor %}"
    (tmp_path / "chat.jinja").write_text(template)
    chat = [{"role": "user", "content": "go"}, {"role": "assistant", "content": "left"}]
    data = harness.write_records(tmp_path / "data.jsonl", [{"messages": chat}])
    flags = ["--data", data, "--steps", 1, "--chat-template", tmp_path / "chat.jinja"]
    harness.run("train", "--method", "sft", "--model", tiny, *flags, "--out", tmp_path / "run")
    for kind in ("merged", "peft"):
        out = export(tmp_path / "run", tmp_path / kind, "--format", kind)
        tokenizer = transformers.AutoTokenizer.from_pretrained(out)
        assert tokenizer.apply_chat_template(chat, tokenize=False) == (
            "user: go<|tool|>assistant: left<|tool|>"
        )
        assert "chat_template" not in json.loads((out / "tokenizer_config.json").read_text())
    assert load(tmp_path / "merged").generation_config.eos_token_id == [0, 4]
    (answer,) = llama_peer.ask({"model": export(out, tmp_path / "m.gguf", "--format", "gguf")})
    assert (answer["template"], answer["ends"]) == (template, [0, 4])


@functools.cache
def pieces():
    """A vocabulary from SentencePiece's own trainer, and the merges that transformers derives."""
    from transformers.tokenization_utils_base import generate_merges

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text.replace("\0", "") for text in shapes.CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=3000,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    vocab = {trained.id_to_piece(i): i for i in range(len(trained))}
    return vocab, generate_merges(vocab, {p: trained.get_score(i) for p, i in vocab.items()})


def from_sentencepiece(shape):
    """One of the tokenizer tests' shapes, around that vocabulary."""
    tokenizer = shapes.bpe(*pieces(), byte_fallback=True, fuse_unk=True, unk_token="<unk>")
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "[INST]"])
    tokenizer.add_tokens([shapes.AddedToken("<start_of_turn>", normalized=False)])
    shapes.add_template(tokenizer, "<s> $A")
    for part in ("normalizer", "pre_tokenizer", "decoder"):
        setattr(tokenizer, part, getattr(shape, part))
    return tokenizer


def split_at(pattern, **options):
    words = shapes.splitters.Split(shapes.Regex(pattern), "isolated")
    tokenizer = shapes.byte_level(words, **options)
    tokenizer.add_special_tokens(["<s>"])
    return tokenizer


def smollm():
    tokenizer = shapes.byte_level(shapes.splitters.Digits(True), use_regex=True)
    tokenizer.add_special_tokens(["<|im_end|>"])
    return tokenizer


UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = "|".join(rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}" for a, b in ("*+", "+*"))
TEKKEN += r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def composed(text):
    return unicodedata.normalize("NFC", text)


def in_ascii(text):
    return text.encode("ascii", "ignore").decode()


def unspaced(text):
    return "a" + text.replace("<", "").replace("[", "")


# Each with what brings a text within the limits that docs/export.md gives.
TOKENIZERS = {
    "gpt2": (shapes.gpt2_like, str),
    "smollm": (smollm, str),
    "llama3": (shapes.llama3, str),
    "llama3-merging": (lambda: split_at(shapes.WORD_PATTERN.replace("DIGITS", r"\p{N}{1,3}")), str),
    "qwen": (shapes.qwen, composed),
    "tekken": (lambda: split_at(TEKKEN, merge_count=500, ignore_merges=True), in_ascii),
    "llama2": (lambda: from_sentencepiece(shapes.llama2()), str),
    "gemma": (lambda: from_sentencepiece(shapes.gemma()), str),
    "metaspace": (lambda: from_sentencepiece(shapes.mistral()), unspaced),
}


def with_tokenizer(build, tokenizer, folder, **settings):
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    size = tokenizer.get_vocab_size()
    build("llama-biased", folder, **small, vocab_size=size + 7, eos_token_id=size - 1)
    return shapes.save(tokenizer, folder, tokenizer_config=settings)


def assert_same_tokens(folder, gguf, texts):
    (answer,) = llama_peer.ask({"model": gguf, "texts": texts})
    for text, got, want in zip(
        texts, answer["ids"], shapes.encode(folder, texts, wrap=True), strict=True
    ):
        assert got == want, ascii(text)
    table, _ = shapes.token_table(folder)
    assert [bytes.fromhex(piece) for piece in answer["pieces"][: len(table)]] == table
    assert not any(answer["pieces"][len(table) :])


@pytest.mark.parametrize("name", TOKENIZERS)
def test_llama_cpp_tokenizes_as_we_do(build, name, tmp_path):
    make, fit = TOKENIZERS[name]
    tokenizer = make()
    folder, out = with_tokenizer(build, tokenizer, tmp_path / "base"), tmp_path / "model.gguf"
    assert "warning" not in harness.run("export", folder, "--format", "gguf", "--out", out).stderr
    # These vocabularies have learned end tokens' usual spellings, which llama.cpp takes as special.
    plain = {"<eos>", "</s>", "<|eot_id|>", "<|im_end|>", "<|endoftext|>"}
    plain -= {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    assert_same_tokens(folder, out, [fit(t) for t in TEXTS if not any(p in t for p in plain)])


def test_a_chat_gets_no_stray_spaces_after_special_tokens(build, tmp_path):
    tokenizer = from_sentencepiece(shapes.mistral())
    folder = with_tokenizer(build, tokenizer, tmp_path / "base", chat_template="[INST]")
    out = export(folder, tmp_path / "model.gguf", "--format", "gguf")
    assert_same_tokens(folder, out, [f"[INST]{text}</s>{text}" for text in TEXTS])


def test_tokenizers_that_llama_cpp_cannot_follow(build, tmp_path):
    cases = [
        (shapes.gpt2_like(prefix=True), 2, "these steps: ByteLevel(other)"),
        (split_at("[a-z]+"), 2, "Split([a-z]+) ByteLevel"),
        (shapes.sentencepiece(0xE0), 2, "no <0xE0>"),
        (shapes.sentencepiece(template="<s> <s> $A"), 2, "post_processor"),
        (shapes.llama2(), 0, "may split some words otherwise"),
    ]
    for i, (tokenizer, status, words) in enumerate(cases):
        folder = with_tokenizer(build, tokenizer, tmp_path / str(i))
        flags = ["--format", "gguf", "--out", tmp_path / f"{i}.gguf"]
        assert words in harness.run("export", folder, *flags, status=status).stderr


@pytest.mark.parametrize("model", ["gpt2", "smollm2"])
def test_real_models_with_a_trained_adapter(model, request, tmp_path):
    llama_peer.require()
    base, run = request.getfixturevalue(model), tmp_path / "run"
    record = {"text": "To reach the cellar, take the brass key and go north twice."}
    data = harness.write_records(tmp_path / "data.jsonl", [record])
    flags = ["--data", data, "--steps", 2, "--lr", 1e-3, "--lora-rank", 4, "--threads", 1]
    harness.run("train", "--method", "sft", "--model", base, *flags, "--out", run)
    (line,) = harness.score(run, [record], "--threads", 1)
    rows, want = [line["ids"]], [line["logprobs"]]
    assert gap(want, ours(base, rows)) > 1

    out = export(run, tmp_path / "model.gguf", "--format", "gguf", "--dtype", "f16")
    assert gap(llama_peer.ask({"model": out, "rows": rows})[0]["logprobs"], want) < 0.05
    assert_same_tokens(base, out, TEXTS)
    out.unlink()
    merged = export(run, tmp_path / "merged", "--dtype", "f32")
    assert gap(theirs(load(merged), rows), want) < 1e-3
    assert transformers.AutoTokenizer.from_pretrained(merged).encode(record["text"]) == rows[0]
    shutil.rmtree(merged)
