"""A tiny random BERT, written without any reference library."""

import array
import json
import random
import string

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = ["go", "to", "the", "red", "ball", "turn", "left", "drop", "grey", "key"]
VOCAB = [*SPECIALS, *WORDS, *string.ascii_lowercase, *("##" + c for c in string.ascii_lowercase)]
CLS, SEP, MASK = 2, 3, 4
DIM, INNER, LAYERS, POSITIONS = 42, 59, 2, 200
HEADS = {
    "masks": {
        "cls.predictions.transform.dense": (DIM, DIM),
        "cls.predictions.transform.LayerNorm": (DIM,),
    },
    "pairs": {"bert.pooler.dense": (DIM, DIM), "classifier": (3, DIM)},
    "score": {"bert.pooler.dense": (DIM, DIM), "classifier": (1, DIM)},
    None: {},
}


def shapes(head):
    modules = {"bert.embeddings.LayerNorm": (DIM,), **HEADS[head]}
    for i in range(LAYERS):
        layer = {f"attention.self.{name}": (DIM, DIM) for name in ("query", "key", "value")}
        layer |= {"attention.output.dense": (DIM, DIM), "attention.output.LayerNorm": (DIM,)}
        layer |= {"intermediate.dense": (INNER, DIM), "output.dense": (DIM, INNER)}
        layer |= {"output.LayerNorm": (DIM,)}
        modules |= {f"bert.encoder.layer.{i}.{name}": shape for name, shape in layer.items()}
    tables = {"word": len(VOCAB), "position": POSITIONS, "token_type": 2}
    found = {f"bert.embeddings.{k}_embeddings.weight": (rows, DIM) for k, rows in tables.items()}
    for name, shape in modules.items():
        found |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return found | ({"cls.predictions.bias": (len(VOCAB),)} if head == "masks" else {})


def weights(head):
    """No norm's gain is 1, and no bias 0."""
    rng, header, values = random.Random(0), {"__metadata__": {"format": "pt"}}, array.array("f")
    for name, shape in shapes(head).items():
        start, count = 4 * len(values), shape[0] * (shape[1] if shape[1:] else 1)
        values.extend(rng.gauss(name.endswith("LayerNorm.weight"), 0.15) for _ in range(count))
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, 4 * len(values)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + values.tobytes()


def tokenizer():
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    switches = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    return {
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags}
            for i, token in enumerate(SPECIALS)
        ],
        "normalizer": {"type": "BertNormalizer", **switches},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", CLS], "sep": ["[SEP]", SEP]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: i for i, token in enumerate(VOCAB)},
        },
    }


def save(folder, head="masks", **changes):
    config = {"model_type": "bert", "vocab_size": len(VOCAB), "hidden_size": DIM}
    config |= {"intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": 3}
    config |= {"max_position_embeddings": POSITIONS, "num_labels": 3}
    config |= {"pad_token_id": None, **changes}  # transformers gives that row no gradient
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "model.safetensors").write_bytes(weights(head))
    return folder


def add_pooling(folder, pooling, last="Normalize", **settings):
    """Makes it a sentence-transformers folder."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", last: "2"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": v} for k, v in paths.items()]
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps(settings))
    return folder


def sentences(lengths, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=length)) for length in lengths]
