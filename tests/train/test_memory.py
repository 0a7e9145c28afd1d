"""--memory and --dtype, as a user meets them. The benchmarks measure how close estimates are."""

import re
import sys

import pytest
from support import harness, teams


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
    assert re.search(r"for each token.*within 1 GiB(?s:.*)memory: about", grpo.stderr)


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


def test_a_run_is_used_with_the_precision_that_it_was_trained_on(tiny, demonstrations, tmp_path):
    flags = ["--model", tiny, "--data", demonstrations, "--steps", 1, "--out", tmp_path / "run"]
    harness.run("train", "--method", "sft", *flags, "--dtype", "q4")
    plain, q4, auto = (
        harness.score(tmp_path / "run", [{"ids": [5, 6, 7]}], *dtype)
        for dtype in ([], ["--dtype", "q4"], ["--dtype", "auto"])
    )
    assert plain == q4 != auto


def test_trees_too_large_for_the_memory_are_refused_before_the_run(tiny, tmp_path):
    records = [{"ids": [first] * 100} for first in range(8)]
    flags = ["train", "--method", "sft", "--model", tiny, "--out", tmp_path / "run"]
    flags += ["--data", harness.write_records(tmp_path / "data.jsonl", records)]
    flags += ["--memory", harness.memory_leaving(1_500_000, *flags)]
    refused = harness.run(*flags, "--micro-batch-tokens", 800, status=2)
    assert "lower --micro-batch-tokens" in refused.stderr
    assert not (tmp_path / "run").exists()
    harness.run(*flags)


def test_the_size_of_trees_does_not_follow_the_machines_options(tiny, tmp_path):
    flags = ["train", "--method", "grpo", "--model", tiny, *harness.worker(), "--steps", 1]
    flags += ["--max-new-tokens", 2, "--batch-size", 1, "--memory", "50M"]
    sizes = set()
    for threads, concurrency in [(1, 2), (4, 64)]:
        out = tmp_path / str(threads)
        harness.run(*flags, "--threads", threads, "--concurrency", concurrency, "--out", out)
        sizes.update(re.findall(r"micro_batch_tokens: (\d+)", (out / "config.yaml").read_text()))
    assert len(sizes) == 1
    assert int(*sizes) < 16384


def peak(*args):
    wrapper = harness.ROOT / "bench" / "peak.py"
    done = harness.run("-S", wrapper, harness.PROGRAM, *args, program=sys.executable)
    return int(done.stdout.split()[-1])


def test_large_files_of_records_stay_within_the_limit(tiny, tmp_path):
    padded = [{"ids": [5, 6, 7], "note": "x" * 100_000}] * 800
    many = [{"ids": [first % 200] * 400} for first in range(1000)]
    flags = ["--data", harness.write_records(tmp_path / "padded.jsonl", padded), "--steps", 1]
    flags += ["--eval-data", harness.write_records(tmp_path / "many.jsonl", many)]
    flags += ["--memory", "50M", "--threads", 2, "--out", tmp_path / "run"]
    assert peak("train", "--method", "sft", "--model", tiny, *flags) < 50 << 20


@pytest.mark.parametrize("method", ["madpo", "marlhf"])
def test_collecting_more_pairs_takes_no_more_memory(method, tiny, tmp_path):
    flags = ["train", "--method", method, "--model", teams.hunter(tiny), *teams.HUNT, "--steps", 1]
    flags += ["--preference-num-candidates", 4, "--preference-pairs-per-sample", 1]
    few, many = (
        peak(*flags, "--preference-tasks", tasks, "--out", tmp_path / str(tasks))
        for tasks in (128, 1280)
    )
    assert many < 1.5 * few


def test_quantising_a_large_tensor_stays_within_the_limit(gpt2):
    flags = ["--dtype", "q4", "--memory", "175M", "--concurrency", 1, "--threads", 2]
    assert (
        peak("generate", "--model", gpt2, "--prompt", "Hi", "--max-new-tokens", 2, *flags)
        < 175 << 20
    )


def test_episodes_that_pass_the_limit_are_reported(tiny, tmp_path):
    flags = [
        "train",
        "--method",
        "grpo",
        "--model",
        tiny,
        *harness.ROOM,
        "--steps",
        1,
        "--window",
        3,
    ]
    flags += ["--batch-size", 16, "--max-new-tokens", 1, "--top-k", 1, "--out", tmp_path / "run"]
    done = harness.run(*flags, "--memory", harness.memory_leaving(3_000_000, *flags))
    assert "this step passes --memory" in done.stderr
