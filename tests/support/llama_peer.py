"""What llama.cpp makes of a GGUF file. It runs in a process of its own, since it aborts on files
that it dislikes, and brings another OpenMP than PyTorch's."""

import ctypes
import json
import math
import os
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "espalier"
HOME = CACHE / "llama.cpp-9222"


def require():
    import pytest

    if not (HOME / "installed").exists():
        pytest.skip("needs llama.cpp, which scripts/llama_cpp.sh installs")


def ask(*jobs):
    """Each job has a `model`, and any of `adapter`, `rows` of ids to score, and `texts`."""
    require()
    done = subprocess.run(
        [sys.executable, "-S", __file__],
        input=json.dumps(jobs, default=str),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


class ModelParams(ctypes.Structure):
    _fields_ = [("all", c_size_t * 32)]


class ContextParams(ctypes.Structure):
    _fields_ = [
        *((name, c_int32) for name in ("context", "batch", "micro_batch", "sequences", "states")),
        *((name, c_int32) for name in ("threads", "batch_threads")),
        ("kinds", c_int32 * 4),
        ("flash_attention", c_int32),
        ("rotary", c_float * 8),
        ("callback", c_void_p * 2),
        ("key_type", c_int32),
        ("value_type", c_int32),
        ("rest", c_size_t * 32),
    ]


class Batch(ctypes.Structure):
    _fields_ = [("count", c_int32), ("inputs", c_void_p * 5), ("outputs", c_char_p)]


def call(name, result, *args):
    function = getattr(LIBRARY, f"llama_{name}")
    function.restype = result
    value = function(*args)
    if result is c_void_p:
        assert value, f"llama_{name} failed"
        return c_void_p(value)
    return value


def logprobs(model, vocab, adapter, ids):
    params = call("context_default_params", ContextParams)
    params.context = params.batch = params.micro_batch = len(ids)
    params.threads = params.batch_threads = 1
    params.flash_attention = params.key_type = params.value_type = 0  # all in fp32
    context = call("init_from_model", c_void_p, model, params)
    if adapter:
        one = (ctypes.byref(adapter), c_size_t(1), ctypes.byref(c_float(1)))
        assert call("set_adapters_lora", c_int32, context, *one) == 0
    tokens = (c_int32 * len(ids))(*ids)
    batch = call("batch_get_one", Batch, tokens, len(ids))
    batch.outputs = b"\1" * len(ids)
    assert call("decode", c_int32, context, batch) == 0
    size, scores = call("vocab_n_tokens", c_int32, vocab), []
    for at, token in enumerate(ids[1:]):
        logits = call("get_logits_ith", POINTER(c_float), context, at)[:size]
        top = max(logits)
        scores.append(logits[token] - top - math.log(sum(math.exp(x - top) for x in logits)))
    call("free", None, context)
    return scores


def tokenize(vocab, text):
    data = text.encode()
    ids = (c_int32 * (3 * len(data) + 8))()
    return ids[: call("tokenize", c_int32, vocab, data, len(data), ids, len(ids), True, True)]


def piece(vocab, token):
    data = ctypes.create_string_buffer(1024)
    length = call("token_to_piece", c_int32, vocab, token, data, len(data), 0, True)
    return data.raw[:length].hex()


def answer(job):
    params = call("model_default_params", ModelParams)
    model = call("model_load_from_file", c_void_p, job["model"].encode(), params)
    vocab = call("model_get_vocab", c_void_p, model)
    tokens = range(call("vocab_n_tokens", c_int32, vocab))
    adapter = job.get("adapter")
    adapter = adapter and call("adapter_lora_init", c_void_p, model, adapter.encode())
    template = call("model_chat_template", c_char_p, model, None)
    return {
        "logprobs": [logprobs(model, vocab, adapter, ids) for ids in job.get("rows", [])],
        "ids": [tokenize(vocab, text) for text in job.get("texts", [])],
        "pieces": [piece(vocab, token) for token in tokens] if "texts" in job else None,
        "ends": [token for token in tokens if call("vocab_is_eog", c_bool, vocab, token)],
        "context": call("model_n_ctx_train", c_int32, model),
        "template": template and template.decode(),
    }


if __name__ == "__main__":
    LIBRARY = ctypes.CDLL(str(HOME / "lib" / "libllama.so"))
    json.dump([answer(job) for job in json.load(sys.stdin)], sys.stdout)
