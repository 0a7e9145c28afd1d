"""Ids and bytes against the tokenizers library and transformers."""

import functools
import itertools
import json
import random
from collections import Counter

import pytest
from support import harness
from support.texts import varied_texts

tokenizers = pytest.importorskip("tokenizers")
AddedToken, Regex, Tokenizer = tokenizers.AddedToken, tokenizers.Regex, tokenizers.Tokenizer
decoders, normalizers = tokenizers.decoders, tokenizers.normalizers
splitters, processors = tokenizers.pre_tokenizers, tokenizers.processors

TEXTS = varied_texts(1500, seed=1)
CORPUS = varied_texts(600, seed=2)
WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def drive(*args, texts=(), **flags):
    stdin = "".join(json.dumps({"text": t, **flags}, ensure_ascii=False) + "\n" for t in texts)
    return harness.run(*args, program=harness.driver("tokenizer"), stdin=stdin).stdout


def encode(folder, texts, **flags):
    return harness.json_lines(drive("encode", folder, texts=texts, **flags))


def token_table(folder):
    rows = harness.json_lines(drive("tokens", folder))
    return [bytes.fromhex(row[0]) for row in rows], {i for i, row in enumerate(rows) if row[1]}


def assert_ids(folder, texts, reference, **flags):
    for text, ids in zip(texts, encode(folder, texts, **flags), strict=True):
        assert ids == reference(text), ascii(text[:300])


def assert_parity(folder, texts=TEXTS):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert_ids(folder, texts, lambda text: reference.encode(text).ids, wrap=True)
    reference.encode_special_tokens = True
    assert_ids(
        folder, texts, lambda text: reference.encode(text, add_special_tokens=False).ids, quote=True
    )


def assert_decoding(folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    table, specials = token_table(folder)
    added = reference.get_added_tokens_decoder()
    assert len(table) == reference.get_vocab_size()
    assert specials == {i for i, token in added.items() if token.special}
    # A first token keeps the decoder from stripping the next one's space.
    first = reference.token_to_id("a")
    for ids in [[i] for i in range(len(table))] + encode(folder, TEXTS):
        ours = b"".join(table[i] for i in [first, *ids]).decode(errors="replace")
        assert ours == reference.decode([first, *ids], skip_special_tokens=False), ids


def save(tokenizer, folder, **files):
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@functools.cache
def learned(byte_level):
    """A vocabulary and merges. Some tokens span words, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(tokenizers.models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": splitters.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        options = {"limit_alphabet": 300}
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2500, max_token_length=12, show_progress=False, **options
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), [tuple(merge) for merge in model["merges"]]


def bpe(tokens, merges, **options):
    vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    return Tokenizer(tokenizers.models.BPE(vocab, merges, **options))


def byte_level(*steps, merge_count=None, ignore_merges=False, prefix=False, use_regex=False):
    tokens, merges = learned(True)
    tokenizer = bpe(tokens, merges[:merge_count], ignore_merges=ignore_merges)
    last = splitters.ByteLevel(add_prefix_space=prefix, use_regex=use_regex)
    tokenizer.pre_tokenizer = splitters.Sequence([*steps, last]) if steps else last
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def add_template(tokenizer, single):
    names = [name for name in single.split() if name != "$A"]
    tokenizer.add_special_tokens(names)
    ids = [(name, tokenizer.token_to_id(name)) for name in names]
    tokenizer.post_processor = processors.TemplateProcessing(single=single, special_tokens=ids)


def sentencepiece(fallback_bytes=256, unk="<unk>", fuse_unk=True, template="<s> $A"):
    tokens, merges = learned(False)
    first = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(fallback_bytes)]
    options = {"byte_fallback": fallback_bytes > 0, "fuse_unk": fuse_unk}
    tokenizer = bpe(first + tokens, merges, **options, **({"unk_token": unk} if unk else {}))
    tokenizer.add_special_tokens(first[:3])
    add_template(tokenizer, template)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def llama2():
    tokenizer = sentencepiece()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), tokenizer.normalizer])
    return tokenizer


def mistral(scheme="first", split=False):
    tokenizer = sentencepiece()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme=scheme, split=split)
    tokenizer.add_special_tokens(["[INST]"])
    return tokenizer


def gemma():
    tokenizer = sentencepiece(template="<bos> $A <eos>")
    tokenizer.pre_tokenizer = splitters.Split(" ", "merged_with_previous")
    tokenizer.add_tokens(
        [AddedToken(t, normalized=False) for t in ["\n\n", "▁▁", "<start_of_turn>"]]
    )
    return tokenizer


def llama3():
    words = splitters.Split(Regex(WORD_PATTERN.replace("DIGITS", r"\p{N}{1,3}")), "isolated")
    tokenizer = byte_level(words, merge_count=500, ignore_merges=True)
    add_template(tokenizer, "<|begin_of_text|> $A")
    tokenizer.add_special_tokens(["<|eot_id|>"])
    steps = [processors.ByteLevel(), tokenizer.post_processor]
    tokenizer.post_processor = processors.Sequence(steps)
    return tokenizer


def qwen():
    words = splitters.Split(Regex(WORD_PATTERN.replace("DIGITS", r"\p{N}")), "isolated")
    tokenizer = byte_level(words)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in ["<think>", "</think>"]])
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def gpt2_like(prefix=False):
    tokenizer = byte_level(prefix=prefix, use_regex=True)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def auto_tokenizer(folder):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)


def assert_transformers_parity(folder, texts=TEXTS):
    reference = auto_tokenizer(folder)
    assert_ids(folder, texts, reference.encode, wrap=True)
    as_text = functools.partial(reference.encode, split_special_tokens=True)
    assert_ids(folder, texts, as_text, wrap=True, quote=True)


@pytest.mark.parametrize("model", ["gpt2", "smollm2"])
def test_real_tokenizers(model, request):
    folder = request.getfixturevalue(model)
    assert_parity(folder)
    assert_decoding(folder)


def test_gpt2_matches_transformers(gpt2):
    assert_transformers_parity(gpt2)


def test_smollm2_matches_transformers_apart_from_digits(smollm2):
    """transformers 5 drops this tokenizer's Digits step, with which the model was trained."""
    texts = ["".join(c for c in text if not c.isnumeric()) for text in TEXTS]
    assert_transformers_parity(smollm2, texts)


@pytest.mark.parametrize("family", [gpt2_like, llama2, llama3, mistral, qwen, gemma])
def test_families(family, tmp_path):
    assert_parity(save(family(), tmp_path))
    assert_decoding(tmp_path)


@pytest.mark.parametrize("family", [llama2, llama3])
def test_pitfall_12_merges_as_strings_and_escaped_json(family, tmp_path):
    document = json.loads(family().to_str())
    document["model"]["merges"] = [" ".join(merge) for merge in document["model"]["merges"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(document, sort_keys=True))
    assert_parity(tmp_path)


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("split", [False, True])
def test_metaspace(scheme, split, tmp_path):
    assert_parity(save(mistral(scheme, split), tmp_path), TEXTS[:500])


def test_metaspace_in_its_older_form(tmp_path):
    document = json.loads(mistral().to_str())
    old = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    document["pre_tokenizer"] = document["decoder"] = old
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    assert_parity(tmp_path, TEXTS[:500])


@pytest.mark.parametrize("fallback_bytes", [0, 0xE0])
@pytest.mark.parametrize(("unk", "fuse"), [("<unk>", True), ("<unk>", False), (None, False)])
def test_unknown_characters(fallback_bytes, unk, fuse, tmp_path):
    assert_parity(save(sentencepiece(fallback_bytes, unk, fuse), tmp_path), TEXTS[:500])


@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
@pytest.mark.parametrize("invert", [False, True])
def test_split(behavior, invert, tmp_path):
    patterns = [r"\s", r"[aeiou]*", r"[^\S\n]+|\d\d", r"^.|.$", r"(?=\p{Lu})|[\u4e00-\u9fa5]"]
    for pattern in [" ", "..", *map(Regex, patterns)]:
        tokenizer = byte_level(splitters.Split(pattern, behavior, invert))
        assert_parity(save(tokenizer, tmp_path), TEXTS[:150])


@pytest.mark.parametrize("individual", [False, True])
@pytest.mark.parametrize("prefix", [False, True])
def test_digits_and_prefix_spaces(individual, prefix, tmp_path):
    tokenizer = byte_level(splitters.Digits(individual), prefix=prefix, use_regex=True)
    assert_parity(save(tokenizer, tmp_path), TEXTS[:500])


def test_replace_with_a_regex(tmp_path):
    tokenizer = byte_level()
    steps = [normalizers.Replace(Regex(r"\s{2,}"), " "), normalizers.Replace("e", "")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    assert_parity(save(tokenizer, tmp_path), TEXTS[:500])


@pytest.mark.parametrize("family", [gpt2_like, llama2, mistral, qwen])
def test_added_tokens_with_every_flag(family, tmp_path):
    """The spellings overlap, some are one character, and some change when normalised."""
    spellings = ["<x>", "<x>>", "x><", "§", "§§", "yy", "q q", "<é>"]
    parts = [*spellings, "<e\u0301>", "q▁q", "<", ">", "x", "y", "_", "1", "é", "-", "\u0338"]
    parts += [" ", " ", "\n", "\u3000", "\u180e", "Ⓐ"]
    rng = random.Random(3)
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 8))) for _ in range(300)]
    names = ["special", "normalized", "lstrip", "rstrip", "single_word"]
    combinations = list(itertools.product([False, True], repeat=len(names)))
    for _ in range(12):
        tokenizer = family()
        for spelling, flags in zip(spellings, rng.sample(combinations, 8), strict=True):
            tokenizer.add_tokens([AddedToken(spelling, **dict(zip(names, flags, strict=True)))])
        assert_parity(save(tokenizer, tmp_path), texts)


@pytest.mark.parametrize("family", [llama2, qwen])
def test_long_words(family, tmp_path):
    marks = "e" + "\u0301\u0323" * 50_000
    texts = ["a" * 200_000, " " * 200_000 + "x", "the door " * 20_000, marks]
    assert_parity(save(family(), tmp_path), texts)


@pytest.mark.parametrize("family", [llama2, mistral, functools.partial(gpt2_like, prefix=True)])
def test_continued_text_gains_no_space(family, tmp_path):
    table, _ = token_table(save(family(), tmp_path))
    texts = [text for text in TEXTS if not set(text) & set("<[▁")]
    for text, ids in zip(texts, encode(tmp_path, texts, **{"continue": True}), strict=True):
        assert b"".join(table[i] for i in ids).decode() == text


@pytest.mark.parametrize(
    ("family", "model_type", "settings"),
    [
        (llama2, "llama", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        (llama2, "llama", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        (llama2, "llama", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}),
        (llama2, "mistral", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        (mistral, "mistral", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False}),
        (llama3, "llama", {"tokenizer_class": "PreTrainedTokenizerFast", "add_eos_token": True}),
        (llama3, "llama", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        (qwen, "qwen2", {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": False}),
        (gemma, "gemma", {"tokenizer_class": "GemmaTokenizer", "add_bos_token": True}),
        (gpt2_like, "gpt2", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
    ],
)
def test_tokenizer_classes(family, model_type, settings, tmp_path):
    save(family(), tmp_path, tokenizer_config=settings, config={"model_type": model_type})
    assert_transformers_parity(tmp_path, TEXTS[:500])


@pytest.mark.parametrize("numbered", [False, True])
def test_tokens_named_only_in_the_config(numbered, tmp_path):
    tokenizer = qwen()
    size = tokenizer.get_vocab_size()
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    settings |= {"pad_token": "door", "additional_special_tokens": ["<eos>", "<|im_end|>"]}
    if numbered:
        flags = {"normalized": False, "special": True}
        settings["added_tokens_decoder"] = {
            size + 1: {"content": "<bos>", **flags},
            size: {"content": "[INST]", "normalized": True, "special": False},
            tokenizer.token_to_id("<|im_end|>"): {"content": "<|im_end|>", "rstrip": True, **flags},
        }
    older = {"bos_token": {"content": "<s>", "lstrip": True, "normalized": False}}
    save(tokenizer, tmp_path, tokenizer_config=settings, special_tokens_map=older)
    assert_transformers_parity(tmp_path)


def train(folder, texts, size):
    document = drive("train", size, "<|im_start|>", "<|im_end|>", texts=texts)
    (folder / "tokenizer.json").write_text(document)
    return json.loads(document)["model"]


def test_a_trained_tokenizer_loads_in_the_references(tmp_path):
    assert len(train(tmp_path, CORPUS, 1500)["vocab"]) == 1500
    assert_parity(tmp_path)
    assert_decoding(tmp_path)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert_transformers_parity(tmp_path)


def test_training_always_merges_a_most_frequent_pair(tmp_path):
    texts = [text for text in CORPUS[:60] if "<|im_" not in text]
    splitter = splitters.ByteLevel(add_prefix_space=False)
    words = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text))
    words = {"\0" + "\0\0".join(word) + "\0": count for word, count in words.items()}

    def count_pairs():
        pairs = Counter()
        for word, count in words.items():
            for pair in itertools.pairwise(word[1:-1].split("\0\0")):
                pairs[pair] += count
        return pairs

    for left, right in train(tmp_path, texts, 100_000)["merges"]:
        pairs = count_pairs()
        assert pairs[left, right] == max(pairs.values()) >= 2
        apart, joined = f"\0{left}\0\0{right}\0", f"\0{left}{right}\0"
        words = {word.replace(apart, joined): count for word, count in words.items()}
    assert max(count_pairs().values()) == 1


@pytest.mark.parametrize("repo", ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"])
def test_wordpiece_of_real_models(repo):
    folder = harness.hub_folder(repo, ["tokenizer*.json"])
    corners = [
        "a" * 100,
        "a" * 101,
        "é" * 101,
        "İstanbul ΟΔΟΣ",
        "x[MASK]y [mask]",
        "a\x00\ufffdb\x85c",
    ]
    assert_parity(folder, [*TEXTS, *corners])
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    table, _ = token_table(folder)
    ids = reference.encode("An unbelievably tokenized Zürich", add_special_tokens=False).ids
    assert b"".join(table[i] for i in ids).decode() == " " + reference.decode(ids)


@pytest.mark.parametrize(
    "off", ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
)
def test_each_switch_of_the_bert_normalizer(off, tmp_path):
    switches = dict.fromkeys(
        ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], True
    )
    normalizer = normalizers.BertNormalizer(**{**switches, off: False})
    letters = sorted(set(normalizer.normalize_str("".join(TEXTS[:400]))))
    tokens = ["[UNK]", "[CLS]", "[SEP]", "the", *letters, *("+" + c for c in [*letters, "ing"])]
    vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    options = {"continuing_subword_prefix": "+", "max_input_chars_per_word": 30}
    tokenizer = Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="[UNK]", **options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitters.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    assert_parity(save(tokenizer, tmp_path), TEXTS[:500])


def test_do_lower_case_overrides_the_bert_normalizer(tmp_path):
    transformers = pytest.importorskip("transformers")
    real = harness.hub_folder("google-bert/bert-base-cased", ["tokenizer*.json"])
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "strip_accents": False}
    save(Tokenizer.from_file(str(real / "tokenizer.json")), tmp_path, tokenizer_config=config)
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert_ids(tmp_path, ["The Café in Zürich"], reference.encode, wrap=True)
