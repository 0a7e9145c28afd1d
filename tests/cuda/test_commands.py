"""The whole program with --device cuda: on the shim, and as it is on a machine with no driver."""

import ctypes
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import harness, methods, mpi
from support.harness import checkpoint, distance

SHIM = harness.BUILD / "tests" / "espalier_shim"
CUDA = ["--device", "cuda"]
BF16 = 0.05  # of a gradient's norm

pytestmark = pytest.mark.skipif(not SHIM.exists(), reason="was built without the CUDA toolkit")
needs_nccl = pytest.mark.skipif(
    SHIM.exists() and b"built without NCCL" in SHIM.read_bytes(), reason="was built without nccl.h"
)


def shim(*args, **options):
    return harness.run(*args, *CUDA, program=SHIM, **options)


def gradient(run, group="actor"):
    """After one step, AdamW's first moment is the gradient times a constant."""
    return checkpoint(run, 1) / f"{group}.moment1.safetensors"


@pytest.fixture
def sft(tiny, tmp_path):
    return [*methods.flags("sft", tiny, tmp_path), "--steps", 1, "--lora-rank", 0]


@pytest.fixture
def play(tiny, tmp_path):
    """Who shares a batch depends on timing, and on a GPU it can change a draw."""
    flags = methods.flags("gspo", tiny, tmp_path)
    return [*flags, "--steps", 1, "--batch-size", 2, "--concurrency", 1]


@pytest.mark.parametrize("method", methods.known())
def test_every_method_takes_the_step_of_the_cpu(method, tiny, tmp_path):
    flags = [*methods.flags(method, tiny, tmp_path), "--steps", 1, "--batch-size", 2]
    flags += ["--max-turns", 1, "--max-new-tokens", 2] * ("--env" in flags)
    # Rounding changes about one draw in twenty, and with it the step.
    for seed in range(10):
        cpu, gpu = tmp_path / f"cpu{seed}", tmp_path / f"gpu{seed}"
        harness.run(*flags, "--seed", seed, "--out", cpu)
        said = shim(*flags, "--seed", seed, "--out", gpu).stderr
        assert (
            "on cpu" if method in ("world-model", *methods.RESEARCH) else "on cuda (shim 0)"
        ) in said
        (want,), (got,) = harness.metrics(cpu), harness.metrics(gpu)
        same = harness.played(gpu) == harness.played(cpu)
        # It can also take one of the few ReLUs of GLIDER's heads across 0.
        same &= got.get("heads_grad_norm", 0) == pytest.approx(want.get("heads_grad_norm", 0), 0.01)
        if same and want.get("reward_grad_norm", want["grad_norm"]):
            break
    groups = json.loads((checkpoint(cpu, 1) / "state.json").read_text())["updates"]
    assert groups
    for group in groups:
        assert distance(gradient(gpu, group), gradient(cpu, group)) < BF16
    assert list(got) == list(want)
    assert want.get("logp_gap", 0) == 0


def test_beams_and_guesses_decode_as_on_the_cpu(parrot, drafters):
    flags = ["generate", "--model", parrot, "--prompt", "go to the red", "--json"]
    flags += ["--max-new-tokens", 6]
    for way in ["--decode", "beam"], *(["--draft", each] for each in drafters.values()):
        got, want = (json.loads(run(*flags, *way).stdout) for run in (shim, harness.run))
        assert got["ids"] == want["ids"]
        assert got.get("passes", 0) < len(got["ids"])


def least_memory(flags, folder, too_little):
    """The least --memory, within 4 KiB, at which the program does not say `too_little`."""
    low, high = 280 << 20, 344 << 20
    while high - low > 4096:
        middle = (low + high) // 2
        done = shim(*flags, "--memory", middle, "--out", folder / str(middle), status=(0, 2))
        low, high = (middle, high) if re.search(too_little, done.stderr) else (low, middle)
    return high


def test_a_tight_memory_recomputes_layers_and_keeps_the_gradient(play, tmp_path):
    shim(*play, "--out", tmp_path / "roomy")
    memory = least_memory(play, tmp_path, "espalier: |learning repeats")
    done = shim(*play, "--memory", memory, "--out", tmp_path / "tight")
    assert "2 of 2 layers are recomputed" in done.stderr
    assert distance(gradient(tmp_path / "tight"), gradient(tmp_path / "roomy")) < BF16


def test_the_gap_is_logged_and_weighs_the_tokens_but_is_not_clipped(play, tmp_path):
    """The sampler's activations do not fit, so other kernels score what it sampled."""
    flags = [*play, "--max-grad-norm", 0, "--clip-low", 0, "--clip-high", 0]
    flags += ["--memory", least_memory(play, tmp_path, "espalier: ")]
    for cap in (1, 2):
        done = shim(*flags, "--importance-cap", cap, "--out", tmp_path / str(cap))
        assert "learning repeats sampling's forward pass" in done.stderr
    (capped,), (free,) = (harness.metrics(tmp_path / name) for name in "12")
    assert 0 < free["logp_gap"] < 0.02
    assert free["clipped"] == free["importance_capped"] == 0
    assert 0 < capped["importance_capped"] < 1
    assert 0 < distance(gradient(tmp_path / "1"), gradient(tmp_path / "2")) < BF16


def test_a_run_goes_on_from_one_device_to_the_other(sft, tmp_path):
    flags = [*sft, "--lr", 1e-3, "--resume", "--out"]
    harness.run(*flags, tmp_path / "cpu", "--steps", 3)
    shim(*flags, tmp_path / "mixed", "--steps", 1)
    harness.run(*flags, tmp_path / "mixed", "--steps", 2, "--device", "cpu")
    shim(*flags, tmp_path / "mixed", "--steps", 3)
    got, want = (checkpoint(tmp_path / name, 3) for name in ("mixed", "cpu"))
    for name in ("actor.moment1.safetensors", "actor.moment2.safetensors"):
        assert distance(got / name, want / name) < BF16


@pytest.mark.parametrize("dtype", ["auto", "q8", "q4"])
def test_scores_are_those_of_the_cpu(dtype, tiny):
    want = harness.score(tiny, methods.TEXTS[:2], "--dtype", dtype)
    got = harness.score(tiny, methods.TEXTS[:2], "--dtype", dtype, *CUDA, program=SHIM)
    assert len(got) == 2
    for ours, theirs in zip(got, want, strict=True):
        assert ours["logprobs"] == pytest.approx(theirs["logprobs"], abs=0.03)


def test_a_real_model_is_as_near_fp32_as_transformers_is_in_bf16(smollm2, monkeypatch):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    monkeypatch.setenv("SHIM_MEMORY", str(2 << 30))
    text = "The keeper counted the stairs each night, though he knew that there were 112 of them."
    (line,) = harness.score(smollm2, [{"text": text}], *CUDA, program=SHIM)
    ids = torch.tensor(line["ids"])

    @torch.no_grad()
    def logprobs(dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=dtype)
        logits = model(ids[None, :-1]).logits[0].float()
        return -torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")

    exact = logprobs(torch.float32)
    ours = (torch.tensor(line["logprobs"]) - exact).abs().mean()
    assert ours < 1.5 * (logprobs(torch.bfloat16) - exact).abs().mean()


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="this machine has NVIDIA's driver")
def test_with_no_driver_the_real_build_says_so_and_writes_nothing(sft, tmp_path):
    try:
        ctypes.CDLL("libcuda.so.1")  # Debian's toolkit brings it, though no driver is loaded
        cause = "no GPU can be used"
    except OSError:
        cause = "needs NVIDIA's driver"
    for command in sft, ["run", harness.ROOT / "recipes" / "demo.yaml"]:
        done = harness.run(*command, *CUDA, "--out", tmp_path / "run", status=2)
        assert cause in done.stderr
        assert "--device cpu" in done.stderr
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ({"SHIM_CAPABILITY": "7"}, 2, "compute capability 7.0, but bf16 needs 8.0"),
        ({"SHIM_WITHOUT": "code"}, 2, "CUDAARCHS=native"),
        ({"SHIM_WITHOUT": "libcublasLt"}, 2, "LD_LIBRARY_PATH"),
        ({"SHIM_MEMORY": str(100 << 20)}, 2, "of the GPU's memory is left; stop other programs"),
        ({"SHIM_MEMORY": str(1 << 20)}, 1, "GPU 0 is out of memory"),
    ],
)
def test_an_unfit_gpu_is_refused_with_the_remedy(env, status, words, sft, tmp_path):
    assert words in shim(*sft, "--out", tmp_path / "run", env=env, status=status).stderr
    assert not (tmp_path / "run").exists()


def test_the_hosts_memory_does_not_count(sft, tmp_path):
    refusal = shim(*sft, "--memory", "2M", "--out", tmp_path / "run", status=2).stderr
    assert re.search("the working buffers need .* left; raise --memory$", refusal)


def ranks(*lacks, flags, status=0):
    """One rank for each of the things that the shim may lack there."""
    commands = [["env", f"SHIM_WITHOUT={lack}", SHIM, *flags, *CUDA] for lack in lacks]
    return mpi.launch(*mpi.each(*commands), status=status)


@needs_nccl
@pytest.mark.parametrize(
    ("lacks", "warning"),
    [
        (["nothing"] * 2, None),
        (["nothing"] * 3, "give each rank a GPU of its own"),
        (["nothing", "libnccl"], "rank 1: cannot load libnccl.so.2"),
    ],
)
def test_ranks_sum_by_nccl_or_else_through_the_host(lacks, warning, sft, tmp_path):
    flags = [*sft, "--steps", 2, "--save-every", 1, "--lr", 1e-2, "--out"]
    shim(*flags, tmp_path / "alone")
    stderr = ranks(*lacks, flags=[*flags, tmp_path / "many"]).stderr
    assert warning in stderr if warning else "warning" not in stderr
    assert distance(gradient(tmp_path / "many"), gradient(tmp_path / "alone")) < BF16
    losses = [[m["loss"] for m in harness.metrics(tmp_path / name)] for name in ("many", "alone")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)


@needs_nccl
@pytest.mark.parametrize("other", ["peers", "nothing"])
def test_a_rank_that_nccl_fails_ends_the_job(other, sft, tmp_path):
    done = ranks(other, "peers", flags=[*sft, "--out", tmp_path / "run"], status=1)
    assert "NCCL lost the other GPUs" in done.stderr


def test_the_gpu_check_runs_its_benchmarks_beside_the_peer(tmp_path):
    pytest.importorskip("peft")
    flags = [SHIM, "true", "--quick", "--peer-device", "cpu"]
    script = harness.ROOT / "scripts" / "gpu_check.sh"
    (tmp_path / "compute-sanitizer").symlink_to(shutil.which("true"))  # the real one needs a GPU
    env = {"PYTHON": sys.executable, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = harness.run(*flags, program=script, env=env)
    assert len(re.findall(r"% of the (peak|bandwidth) \| [\d.,]+ \| [\d.]+x \|", done.stdout)) == 3
