"""BERT encoders: embeddings, pair scores, masks and their training."""

import json
import math

import pytest
from support import bert, harness

MINILM, CROSS = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["", *bert.sentences([1, 14, 15, 47, 130, 300, 3, 190, 180, 170])]
PAIRS = list(zip(TEXTS, [*TEXTS[3:], *TEXTS[:3]], strict=True))
PAIRS += [(TEXTS[5], TEXTS[5]), (TEXTS[6], TEXTS[1]), (TEXTS[1], TEXTS[6])]
PAIRS = [(a, b) for a, b in PAIRS if b]  # transformers takes an empty second text for none
SHIM = harness.BUILD / "tests" / "espalier_shim"


def ask(command, model, records, *flags, **options):
    stdin = "".join(json.dumps(record) + "\n" for record in records)
    done = harness.run(command, "--model", model, "--data", "-", *flags, stdin=stdin, **options)
    return harness.json_lines(done.stdout)


def embed(model, texts, *flags, **options):
    lines = ask("embed", model, [{"text": text} for text in texts], *flags, **options)
    return [line["embedding"] for line in lines]


def score(model, pairs, *flags, **options):
    lines = ask("embed", model, [{"text": a, "text_pair": b} for a, b in pairs], *flags, **options)
    return [line.get("scores") or [line["score"]] for line in lines]


def masked_blocks(model, data, *flags, **env):
    done = harness.run(model, data, *flags, env=env, program=harness.driver("corpus"))
    return harness.json_lines(done.stdout)


def assert_close(got, want, within):
    want = want if isinstance(want, list) else want.tolist()
    for ours, theirs in zip(got, want, strict=True):
        assert max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) < within


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def load(kind, folder):
    transformers = pytest.importorskip("transformers")
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(folder).eval()
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def padded(tokenizer, length, *texts):
    options = {"padding": True, "truncation": True, "max_length": length, "return_tensors": "pt"}
    return tokenizer(*map(list, texts), **options)


def pooled(folder, texts, length, mode):
    model, tokenizer = load("", folder)
    batch = padded(tokenizer, length, texts)
    states, real = model(**batch).last_hidden_state, batch["attention_mask"][..., None]
    if mode == "max":
        return states.masked_fill(real == 0, -math.inf).amax(1)
    return states[:, 0] if mode == "cls" else (states * real).sum(1) / real.sum(1)


def passages():
    lines = harness.shared_data("wikitext-2/wiki.test.raw").read_text().split("\n")
    return [lines[1], lines[3], " ".join(lines[3:13]), "Café ☕ in 東京?"]


@pytest.mark.parametrize(
    ("mode", "pooling"),
    [
        ("mean", None),
        ("cls", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}),
        ("max", {"pooling_mode": "max"}),
    ],
)
def test_each_pooling_matches_transformers(mode, pooling, tmp_path):
    folder = bert.save(tmp_path)
    if pooling:
        bert.add_pooling(folder, pooling, max_seq_length=50)
    want = pooled(folder, TEXTS, 50 if pooling else bert.POSITIONS, mode)
    assert_close(embed(folder, TEXTS, "--no-normalize"), want, 1e-5)
    assert_close(embed(folder, TEXTS), want / want.norm(dim=1, keepdim=True), 1e-5)


@pytest.mark.parametrize("length", [bert.POSITIONS, 31])
def test_pairs_are_cut_joined_and_scored_as_in_transformers(length, tmp_path):
    folder = bert.save(tmp_path, "pairs")
    model, tokenizer = load("ForSequenceClassification", folder)
    want = model(**padded(tokenizer, length, *zip(*PAIRS, strict=True))).logits
    assert_close(score(folder, PAIRS, "--max-context", length), want, 1e-5)
    lines = ask(
        "embed", folder, [{"text": t} for t in TEXTS], "--classify", "--max-context", length
    )
    want = model(**padded(tokenizer, length, TEXTS)).logits
    assert_close([line["scores"] for line in lines], want, 1e-5)


def test_a_result_has_the_same_bits_in_any_batch(tmp_path):
    folder = bert.save(tmp_path, "pairs")
    records = [{"text": text} for text in [*TEXTS, *["go"] * 300]]
    records[5:5] = [{"text": a, "text_pair": b} for a, b in PAIRS]
    together = ask("embed", folder, records, "--threads", 3)
    assert together == ask("embed", folder, records, "--threads", 1, "--batch-size", 1)
    alone = harness.run("embed", "--model", folder, "--text", TEXTS[2]).stdout
    assert json.loads(alone) == together[2]


@pytest.mark.skipif(not SHIM.exists(), reason="was built without the CUDA toolkit")
def test_the_gpu_kernels_agree_with_the_cpu(tmp_path):
    folder, gpu = bert.save(tmp_path / "pairs", "pairs"), ["--device", "cuda"]
    for compute, inputs in [(embed, TEXTS[:5]), (score, PAIRS[:2])]:
        assert_close(compute(folder, inputs, *gpu, program=SHIM), compute(folder, inputs), 0.05)
    asked = ["unmask", bert.save(tmp_path / "masks"), [{"text": "go [MASK] the"}], "--logits"]
    got, want = (line[0]["masks"][0] for line in (ask(*asked, *gpu, program=SHIM), ask(*asked)))
    assert_close([got["logits"]], [want["logits"]], 0.05)


def test_minilm_embeds_as_transformers_does():
    folder, texts = harness.hub_folder(MINILM), passages()
    want = pooled(folder, texts, 256, "mean")
    assert_close(embed(MINILM, texts), want / want.norm(dim=1, keepdim=True), 1e-5)


def test_the_cross_encoder_scores_as_transformers_does():
    folder = harness.hub_folder(CROSS)
    pairs = [("Who is Robert Boulter?", text) for text in passages()]
    model, tokenizer = load("ForSequenceClassification", folder)
    want = model(**padded(tokenizer, 512, *zip(*pairs, strict=True))).logits
    assert_close(score(folder, pairs), want, 1e-4)


def test_bert_has_the_masked_logits_of_transformers():
    model, tokenizer = load("ForMaskedLM", harness.hub_folder("bert-base-uncased"))
    text = "The capital of France is [MASK], and that of [MASK] is Rome."
    (line,) = ask("unmask", "bert", [{"text": text}], "--logits")
    assert line["ids"] == tokenizer.encode(text)
    logits = model(**tokenizer(text, return_tensors="pt")).logits[0]
    want = logits[[mask["position"] for mask in line["masks"]]]
    assert_close([mask["logits"] for mask in line["masks"]], want, 1e-3)
    assert [mask["top"][0]["text"] for mask in line["masks"]] == [" paris", " italy"]
    got = [[token["logprob"] for token in mask["top"]] for mask in line["masks"]]
    assert_close(got, want.log_softmax(-1).topk(5).values, 1e-3)


def test_masks_follow_the_shares_of_bert(tmp_path):
    folder, data = bert.save(tmp_path), tmp_path / "text"
    (words,) = bert.sentences([60_000])
    data.write_text(words)
    found = masked_blocks(folder, data, "--block-length", 102)
    restored, kinds = [], []
    for block in found:
        assert (block["ids"][0], len(block["ids"]), block["ids"][-1]) == (bert.CLS, 102, bert.SEP)
        for at, label in zip(block["positions"], block["labels"], strict=True):
            kinds.append({bert.MASK: "mask", label: "kept"}.get(block["ids"][at], "random"))
            block["ids"][at] = label
        restored += block["ids"][1:-1]
    assert [bert.VOCAB[token] for token in restored] == words.split()
    assert len(kinds) / len(restored) == pytest.approx(0.15, abs=0.005)
    shares = [kinds.count(kind) / len(kinds) for kind in ("mask", "random", "kept")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.012)
    rare = masked_blocks(folder, data, "--mask-share", 0.001)
    assert min(len(block["positions"]) for block in rare) == 1


def masked_loss(torch, model, found):
    ids = torch.tensor([block["ids"] for block in found])
    labels = torch.full_like(ids, -100)
    for row, block in zip(labels, found, strict=True):
        row[block["positions"]] = torch.tensor(block["labels"])
    return model(input_ids=ids, labels=labels).loss


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "text").write_text(bert.sentences([900])[0])
    return tmp_path / "text"


def train(model, corpus, run, *flags):
    flags = ["--model", model, "--data", corpus, "--block-length", 70, "--out", run, *flags]
    return harness.run("train", "--method", "mlm", *flags)


def test_recomputed_layers_give_the_same_weights(corpus, tmp_path):
    folder = bert.save(tmp_path / "bert")
    flags = ["--steps", 2, "--batch-size", 1, "--micro-batch-tokens", 80, "--threads", 1]
    probe = ["--method", "mlm", "--model", folder, "--data", corpus, "--out", tmp_path / "probe"]
    tight = harness.memory_leaving(520_000, "train", *probe, *flags)
    assert "0 of 2 layers" in train(folder, corpus, tmp_path / "a", *flags).stderr
    assert (
        "2 of 2 layers" in train(folder, corpus, tmp_path / "b", *flags, "--memory", tight).stderr
    )
    weights = [(tmp_path / run / "model" / "model.safetensors").read_bytes() for run in "ab"]
    assert weights[0] == weights[1]


@pytest.mark.parametrize("rank", [0, 3])
def test_a_trained_encoder_loads_in_transformers(rank, torch, corpus, tmp_path):
    folder, run = bert.save(tmp_path / "bert"), tmp_path / "run"
    train(folder, corpus, run, "--lr", 0.01, "--lora-rank", rank, "--eval-data", corpus)
    model, _ = load("ForMaskedLM", folder if rank else run / "model")
    if rank:
        model = pytest.importorskip("peft").PeftModel.from_pretrained(model, run / "adapter")
    want = masked_loss(torch, model, masked_blocks(folder, corpus, "--block-length", 70)).item()
    assert harness.metrics(run)[-1]["eval_loss"] == pytest.approx(want, rel=1e-5)
    assert embed(run, TEXTS[:2]) != embed(folder, TEXTS[:2])


@pytest.mark.parametrize("kind", ["tied", "untied", "adapter"])
def test_gradients_match_transformers(kind, torch, corpus, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    folder, run = bert.save(tmp_path / "bert"), tmp_path / "run"
    if kind == "untied":
        bert.save(folder, tie_word_embeddings=False)
        weights = safetensors.load(bert.weights("masks"))
        weights["cls.predictions.decoder.weight"] = 0.15 * torch.randn(len(bert.VOCAB), bert.DIM)
        weights["cls.predictions.decoder.bias"] = 0.15 * torch.randn(len(bert.VOCAB))
        safetensors.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    model, _ = load("ForMaskedLM", folder)
    flags = ["--steps", 1, "--batch-size", 99, "--beta1", 0, "--max-grad-norm", 0]
    if kind == "adapter":
        peft = pytest.importorskip("peft")
        targets = r".*layer.*(query|key|value|dense)"
        config = peft.LoraConfig(r=3, target_modules=targets, init_lora_weights=False)
        model = peft.get_peft_model(model, config).eval()
        model.save_pretrained(tmp_path / "adapter")
        flags += ["--adapter", tmp_path / "adapter", "--lora-rank", 3]
    train(folder, corpus, run, *flags)
    found = masked_blocks(folder, corpus, "--block-length", 70, FIRST_STEP="1")
    loss = masked_loss(torch, model, found)
    loss.backward()
    assert harness.metrics(run)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    got = safetensors.load_file(harness.checkpoint(run, 1) / "actor.moment1.safetensors")
    want = {
        name.replace(".default", ""): weight.grad
        for name, weight in model.named_parameters()
        if weight.grad is not None
    }
    assert got.keys() == want.keys()
    norm = torch.cat([gradient.flatten() for gradient in want.values()]).norm()
    for name, gradient in want.items():
        # The floor is for the keys' bias, whose gradient is 0 but for rounding.
        assert (got[name] - gradient).norm() <= 1e-4 * gradient.norm() + 1e-7 * norm, name


@pytest.mark.parametrize(
    "command",
    [
        ["generate", "--prompt", "go"],
        ["score", "--data", "-"],
        ["eval", *harness.ROOM],
        ["train", "--method", "lm", "--data", "-", "--out", "run"],
        ["train", "--method", "grpo", *harness.ROOM, "--out", "run"],
    ],
)
def test_an_encoder_cannot_generate(command, tmp_path):
    flags = [*command, "--model", bert.save(tmp_path / "bert")]
    done = harness.run(*flags, stdin='{"text": "go"}', cwd=tmp_path, status=2)
    assert "is an encoder (BERT), which cannot generate" in done.stderr


def test_what_a_model_cannot_do_is_refused(tiny, tmp_path):
    def refusal(command, model, record, *flags):
        flags = [command, "--model", model, "--data", "-", *flags]
        return harness.run(*flags, stdin=json.dumps(record), status=2).stderr

    plain, masks = bert.save(tmp_path / "plain", None), bert.save(tmp_path / "masks")
    text, pair = {"text": "go"}, {"text": "go", "text_pair": "go"}
    mlm = ["--method", "mlm", "--out", tmp_path / "run"]
    assert "this needs an encoder" in refusal("embed", tiny, text)
    assert "this needs an encoder" in refusal("train", tiny, text, *mlm)
    assert "no head that fills masks" in refusal("train", plain, text, *mlm)
    assert "no head that fills masks" in refusal("unmask", plain, text)
    assert "has no classifier" in refusal("embed", masks, pair)
    assert 'line 1: the record needs "text"' in refusal("embed", plain, {"body": "go"})
    assert "line 1: the text has no mask; write [MASK]" in refusal("unmask", masks, text)
    assert "shorten the text" in refusal("unmask", masks, {"text": "[MASK]" * 199})
    assert "raise --max-context" in refusal("embed", plain, text, "--max-context", 2)
    assert "only for a causal model" in refusal("perplexity", masks, text, "--stride", 4)
    bert.add_pooling(plain, {"pooling_mode": "lasttoken"})
    assert "1_Pooling/config.json: this pooling is not" in refusal("embed", plain, text)
    bert.add_pooling(plain, {"pooling_mode": "mean"}, last="Dense")
    assert 'models.Dense" is not supported' in refusal("embed", plain, text)
    bert.save(masks, position_embedding_type="relative_key")
    assert '"relative_key" is not supported' in refusal("embed", masks, text)
