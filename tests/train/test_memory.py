"""--memory and --dtype, as a user meets them. What they cost is for the benchmarks to measure."""

import re

import pytest
from support import harness


def weights(run):
    return (run / "adapter" / "adapter_model.safetensors").read_bytes()


@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_less_memory_recomputes_layers_and_learns_the_same_bytes(method, tiny, tmp_path):
    flags = ["train", "--method", method, "--model", tiny, "--steps", 3, "--batch-size", 1]
    flags += ["--micro-batch-tokens", 512]
    if method == "sft":
        records = [{"ids": [i * i % 200 for i in range(400)]}]
        flags += ["--data", harness.write_records(tmp_path / "data.jsonl", records)]
    else:
        flags += [*harness.worker(), "--max-new-tokens", 12, "--kl", 0.1]
    roomy = harness.run(*flags, "--out", tmp_path / "roomy").stderr
    assert "0 of 2 layers are recomputed" in roomy
    seen = set()
    least = harness.memory_leaving(100_000, *flags, "--out", tmp_path / "probe")
    for memory in range(least, least + 6_000_000, 300_000):
        out = tmp_path / str(memory)
        done = harness.run(*flags, "--memory", memory, "--out", out, status=(0, 2))
        if done.returncode:
            assert "raise --memory" in done.stderr
            continue
        seen.update(re.findall(r"(\d) of 2 layers", done.stderr))
        assert weights(out) == weights(tmp_path / "roomy")
    assert seen == {"0", "1", "2"}


def test_the_estimate_comes_before_the_first_step(tiny, demonstrations, tmp_path):
    common = ["train", "--model", tiny, "--steps", 1, "--memory", "1G"]
    sft = harness.run(*common, "--method", "sft", "--data", demonstrations, "--out", tmp_path / "a")
    assert re.search(r"memory: about [\d.]+ MiB of 1 GiB", sft.stderr)
    grpo = harness.run(*common, "--method", "grpo", *harness.worker(), "--out", tmp_path / "b")
    assert re.search(r"for each token.*at most 1 GiB(?s:.*)memory: about", grpo.stderr)


def test_quantised_bases_score_near_the_original_and_alike_on_each_device(tiny):
    records = [{"ids": [i * i % 200 for i in range(60)]}]

    def error(flags, others):
        got, want = (harness.score(tiny, records, *f)[0]["logprobs"] for f in (flags, others))
        return max(abs(a - b) for a, b in zip(got, want, strict=True))

    eight, four = (error(["--dtype", dtype], []) for dtype in ("q8", "q4"))
    assert 0 < eight < 0.06
    assert 3 * eight < four < 1
    for dtype in ("q8", "q4"):
        assert error(["--dtype", dtype], ["--dtype", dtype, "--device", "reference"]) < 1e-4


@pytest.mark.parametrize("dtype", ["q8", "q4"])
def test_an_adapter_learns_on_a_quantised_base_exactly_on_policy(dtype, tiny, tmp_path):
    flags = ["train", "--method", "grpo", "--model", tiny, *harness.worker(), "--dtype", dtype]
    flags += ["--max-new-tokens", 4, "--steps", 2, "--batch-size", 2]
    harness.run(*flags, "--out", tmp_path / "run")
    for step in harness.metrics(tmp_path / "run"):
        assert step["kl"] == 0
        assert step["grad_norm"] > 0
    refused = harness.run(*flags, "--lora-rank", 0, "--out", tmp_path / "full", status=2)
    assert "quantised weights cannot be trained" in refused.stderr
