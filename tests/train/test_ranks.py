"""Several ranks do what one process does, and end together whatever happens to one of them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import harness, methods, mpi
from support.harness import checkpoint, distance

MPI_BYTES = 12 << 20  # as in budget.c


@pytest.fixture
def flags_of(tiny, tmp_path):
    return lambda method: methods.flags(method, tiny, tmp_path)


def figures(run):
    """A prefix that two ranks share is computed on both."""
    return [
        {k: v for k, v in line.items() if "seconds" not in k and k != "tokens_computed"}
        for line in harness.metrics(run)
    ]


def assert_alike(run, alone, step, within=1e-5):
    """After one step, AdamW's first moment is the gradient times a constant."""
    log = harness.played if step > 1 else lambda folder: (folder / "episodes.jsonl").read_text()
    assert log(run) == log(alone)
    for got, want in zip(figures(run), figures(alone), strict=True):
        assert list(got) == list(want)
        assert got == pytest.approx(want, rel=within, abs=within / 10)
    ours, theirs = checkpoint(run, step), checkpoint(alone, step)
    moments = list(theirs.glob("*.moment1.safetensors"))
    assert moments
    for file in moments:
        assert distance(ours / file.name, file) < within
    got, want = (json.loads((c / "state.json").read_text()) for c in (ours, theirs))
    assert got | {"log_bytes": 0} == want | {"log_bytes": 0}


@pytest.mark.parametrize("method", methods.known())
def test_every_method_takes_the_first_step_of_one_process(method, flags_of, tmp_path):
    flags = [*flags_of(method), "--steps", 1, "--max-grad-norm", 0, "--seed", 1]
    for ranks in (1, 2, 3):
        mpi.run(ranks, *flags, "--lora-rank", 0, "--out", tmp_path / f"full{ranks}")
        assert_alike(tmp_path / f"full{ranks}", tmp_path / "full1", 1)

    # One record, or two episodes, leave a rank with no data.
    flags += ["--batch-size", 1, *(["--group-size", 2] if "--env" in flags else [])]
    for ranks in (1, 3):
        mpi.run(ranks, *flags, "--out", tmp_path / f"scarce{ranks}")
    assert_alike(tmp_path / "scarce3", tmp_path / "scarce1", 1)


@pytest.mark.parametrize("method", ["dpo", "dapo", "reinforce"])
def test_later_steps_updates_and_validations_agree_too(method, flags_of, tmp_path):
    flags = [*flags_of(method), "--steps", 3, "--updates", 2, "--max-grad-norm", 0.01]
    flags += ["--lr", 1e-3, "--eval-every", 2, "--eval-episodes", 7]
    flags += ["--eval-data", tmp_path / "data.jsonl"] * (method == "dpo")
    alone, many = (mpi.run(n, *flags, "--out", tmp_path / str(n)) for n in (1, 3))
    assert_alike(tmp_path / "3", tmp_path / "1", 3, within=1e-3)
    assert many.stdout == f"{tmp_path}/3/adapter\n"
    warnings = [
        re.findall("warning: .*", re.sub(r"rank \d: ", "", done.stderr)) for done in (alone, many)
    ]
    assert sorted(w for w in warnings[0] if "step" in w) == sorted(
        w for w in warnings[1] if "step" in w
    )
    first = harness.metrics(tmp_path / "3")[0]
    assert method == "dpo" or "the first: rank " in many.stderr
    assert method != "dapo" or (first["episodes"] > 10 and first["failed"])


def test_the_passes_are_divided_and_not_repeated(flags_of, tmp_path):
    """Each of three ranks takes the prefix once, and two of the six endings."""
    records = [{"ids": [9] * 40 + [last] * 11} for last in range(6)]
    flags = [*flags_of("sft"), "--data", harness.write_records(tmp_path / "ids.jsonl", records)]
    mpi.run(3, *flags, "--batch-size", 6, "--out", tmp_path / "run")
    assert harness.metrics(tmp_path / "run")[0]["tokens_computed"] == 3 * 40 + 6 * 10


def test_each_rank_plays_its_part_with_workers_that_are_no_ranks(tiny, tmp_path):
    worker = harness.worker()[1].removeprefix("exec:")
    env = f"exec:env > {tmp_path}/$NAME.env; tee {tmp_path}/$NAME.log | {worker}"
    flags = ["eval", "--model", tiny, "--env", env, "--max-new-tokens", 1, "--exec.workers", 1]
    ranks = [["env", f"NAME={n}", harness.PROGRAM, *flags, "--episodes", 6] for n in "ab"]
    mpi.launch(*mpi.each(*ranks), env={"SLURM_PROCID": "0", "SLURM_TMPDIR": "/tmp"})
    for name, tasks in ("a", {0, 1, 2}), ("b", {3, 4, 5}):
        requests = harness.json_lines((tmp_path / f"{name}.log").read_text())
        # Counting the tasks takes one more reset, of task 0.
        assert {request.get("task", 0) for request in requests} == {0, *tasks}
        variables = (tmp_path / f"{name}.env").read_text()
        assert re.findall(r"^(?:OMPI|PMI|SLURM)\w*", variables, re.M) == ["SLURM_TMPDIR"]


@pytest.mark.parametrize("command", ["eval", "collect"])
def test_eval_and_collect_give_what_one_process_does(command, tiny, tmp_path):
    flags = [command, "--json", "--episodes", 101, "--concurrency", 2, "--out", tmp_path / "out"]
    if command == "eval":
        flags += ["--model", tiny, *methods.PLAY[:6], "--temperature", 1, "--show", 101]
    else:
        flags += [*harness.ROOM, "--expert", "--noise", 0.9, "--successes-only"]
    seen = []
    for ranks in (1, 3):
        done = mpi.run(ranks, *flags)
        result = json.loads(done.stdout)
        del result["cost"]["seconds"], result["cost"]["tokens_computed"]
        shown = re.findall(r"^(?:Task|  ).*", done.stderr, re.M)
        seen.append((result, shown, (tmp_path / "out").read_text()))
        (tmp_path / "out").unlink()
    assert seen[0] == seen[1]


def test_a_recipe_runs_once_and_is_then_skipped(tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        """version: 1
defaults: {env: "babyai:GoToLocal", babyai.text: terse, max_turns: 2, max_new_tokens: 2}
stages:
  start: {command: init, dim: 32, layers: 1, heads: 2}
  play: {command: collect, expert: true, episodes: 9}
  clone: {command: train, method: sft, model: "${start}", env: null, data: "${play}"}
  say: {command: generate, model: "${clone}", prompt: go, json: true}
  after: {command: eval, model: "${clone}", episodes: 5}
"""
    )
    alone, many = (mpi.run(n, "run", recipe, "--out", tmp_path / str(n)) for n in (1, 2))
    assert many.stdout.replace(f"{tmp_path}/2", f"{tmp_path}/1") == alone.stdout
    assert_alike(tmp_path / "2" / "clone", tmp_path / "1" / "clone", 2, within=1e-3)
    assert json.loads((tmp_path / "2" / "summary.json").read_text())["after"]["episodes"] == 5
    again = mpi.run(3, "run", recipe, "--out", tmp_path / "2")
    assert (again.stdout, again.stderr.count("finished already")) == ("", 5)
    failed = mpi.run(
        2, "run", recipe, "--out", tmp_path / "x", "--set", "start.data=none", status=2
    )
    assert mpi.message(failed.stderr).startswith("rank 0: stage start: ")


def steps_made(run):
    log = run / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


@pytest.mark.parametrize(
    ("sign", "victims"), [(signal.SIGINT, [1]), (signal.SIGTERM, [0]), (signal.SIGTERM, [0, 1])]
)
def test_a_signal_to_any_rank_saves_the_last_step(sign, victims, flags_of, tmp_path):
    run = tmp_path / "run"
    flags = [*flags_of("reinforce"), "--save-every", 0, "--out", run, "--steps", 100000]
    with mpi.started(2, tmp_path, *flags) as (job, pids):
        mpi.wait_until(job, lambda: steps_made(run) >= 2)
        for rank in victims:
            os.kill(pids[rank], sign)
        stderr = job.communicate(timeout=mpi.PATIENCE)[1]
    assert job.returncode == 130
    named = f"rank {victims[0]}: " if len(victims) == 1 else "(rank .: )?"
    assert re.fullmatch(named + "interrupted", mpi.message(stderr))
    assert f"step {steps_made(run)} is saved" in stderr
    assert list((run / "checkpoints").iterdir()) == [checkpoint(run, steps_made(run))]


def test_a_killed_rank_ends_the_job_which_resumes_on_other_numbers_of_ranks(flags_of, tmp_path):
    run, flags = tmp_path / "run", [*flags_of("sft"), "--lora-rank", 0, "--save-every", 2]
    with mpi.started(3, tmp_path, *flags, "--out", run, "--steps", 100000) as (job, pids):
        mpi.wait_until(job, lambda: steps_made(run) >= 3)
        os.kill(pids[1], signal.SIGKILL)
        job.communicate(timeout=mpi.PATIENCE)
    assert job.returncode == 128 + signal.SIGKILL
    last = steps_made(run) + 2
    resumed = mpi.run(2, "train", "--resume", "--out", run, "--steps", last - 1)
    assert "resuming after step" in resumed.stderr
    harness.run("train", "--resume", "--out", run, "--steps", last)
    harness.run(*flags, "--out", tmp_path / "alone", "--steps", last)
    assert_alike(run, tmp_path / "alone", last, within=1e-3)


def test_resuming_on_as_many_ranks_gives_the_same_bytes(flags_of, tmp_path):
    flags = [*flags_of("grpo"), "--lora-rank", 0]
    mpi.run(2, *flags, "--steps", 4, "--out", tmp_path / "whole")
    for steps in (2, 4):
        mpi.run(2, *flags, "--steps", steps, "--out", tmp_path / "cut", "--resume")
    for name in ("model/model", "actor.moment1", "actor.moment2"):
        cut, whole = (
            checkpoint(tmp_path / run, 4) / f"{name}.safetensors" for run in ("cut", "whole")
        )
        assert cut.read_bytes() == whole.read_bytes()


def test_one_rank_out_of_memory_saves_the_step_before(flags_of, tmp_path):
    """A long task falls to rank 1, whose --memory is too small for its pass."""
    flags = [*flags_of("reinforce"), *harness.worker("wordy", 6), "--batch-size", 2, "--seed", 1]
    flags += ["--micro-batch-tokens", 64, "--threads", 1, "--out", tmp_path / "run"]
    tight = harness.memory_leaving(700_000 + MPI_BYTES, *flags)
    command = [harness.PROGRAM, *flags]
    done = mpi.launch(*mpi.each(command, [*command, "--memory", tight]), status=2)
    assert re.match("rank 1: .*raise --memory", mpi.message(done.stderr))
    assert f"step {steps_made(tmp_path / 'run')} is saved" in done.stderr
    assert checkpoint(tmp_path / "run", steps_made(tmp_path / "run")).exists()


def test_a_stop_in_one_ranks_validation_keeps_the_step(flags_of, tmp_path):
    """Rank 1's worker signals its rank in the middle of an episode."""
    relay = 'while read -r x; do case $x in *again*) $STOP $PPID;; esac; echo "$x"; done'
    command = [harness.PROGRAM, *flags_of("sft"), "--eval-env", f"{harness.worker()[1]} | {relay}"]
    command += ["--eval-every", 1, "--eval-episodes", 2, "--max-new-tokens", 1]
    command += ["--out", tmp_path / "run"]
    ranks = (["env", f"STOP={stop}", *command] for stop in ("true", "kill"))
    done = mpi.launch(*mpi.each(*ranks), status=130)
    assert mpi.message(done.stderr) == "rank 1: validation: interrupted"
    assert "step 1 is saved" in done.stderr


def test_the_others_stop_when_rank_0_cannot_write(flags_of, tmp_path):
    run, flags = tmp_path / "run", [*flags_of("sft"), "--save-every", 0, "--steps", 100000]
    with mpi.started(2, tmp_path, *flags, "--out", run) as (job, pids):
        mpi.wait_until(job, lambda: steps_made(run))
        (run / "checkpoints").touch()
        os.kill(pids[1], signal.SIGTERM)
        stderr = job.communicate(timeout=mpi.PATIENCE)[1]
    assert (job.returncode, mpi.message(stderr)) == (130, "rank 1: interrupted")
    assert "saving failed: rank 0: cannot" in stderr


def test_what_is_wrong_on_one_rank_is_refused_before_anything_is_written(flags_of, tiny, tmp_path):
    other = harness.write_records(tmp_path / "other.jsonl", methods.TEXTS[::-1])
    bad = harness.write_records(tmp_path / "bad.jsonl", [*methods.TEXTS, {}])
    model = shutil.copytree(tiny, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    train = [harness.PROGRAM, *flags_of("sft"), "--eval-data", other, "--out", tmp_path / "run"]
    play = [harness.PROGRAM, "eval", "--model", tiny, "--out", tmp_path / "run"]
    broken = [*play, "--env", f"exec:$FAULT {harness.worker()[1][5:]}"]
    for first, second, status, words in [
        (train, [*train, "--lr", 1], 2, "rank 1 and rank 0 differ in --lr; start"),
        (train, [*train, "--data", other], 2, "rank 1 and rank 0 differ in the data"),
        (train, [*train, "--eval-data", tmp_path / "data.jsonl"], 2, "rank 1 .* in --eval-data"),
        (train, [*train, "--model", model], 2, "rank 1 and rank 0 differ in the model"),
        (broken, [*broken, "--model", model], 2, "rank 1 and rank 0 differ in the model"),
        (train, play, 2, "rank 1 and rank 0 differ in the command"),
        (train, [*train, "--bad"], 2, "rank 1: unknown option"),
        ([*train, "--bad"], [*train, "--bad"], 2, "unknown option"),
        ([*train, "--data", bad], [*train, "--data", bad], 2, "rank 1: .*bad.jsonl.*8"),
        (broken, ["env", "FAULT=false", *broken], 1, "rank 1: .*exited with status 1"),
    ]:
        done = mpi.launch(*mpi.each(first, second), status=status)
        assert re.match(words, mpi.message(done.stderr))
        assert not (tmp_path / "run").exists()


def test_a_waiting_rank_sleeps_and_says_nothing(tmp_path):
    def cpu_seconds(pid):
        fields = Path(f"/proc/{pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    with mpi.started(2, tmp_path, "play", *harness.ROOM, "--json") as (job, pids):
        assert "observation" in job.stdout.readline()
        before = cpu_seconds(pids[1])
        time.sleep(1)
        assert cpu_seconds(pids[1]) - before < 0.15
        assert job.communicate("", timeout=mpi.PATIENCE)[0] == ""
    assert job.returncode == 0


def test_a_hosts_ranks_divide_its_processors_and_memory(flags_of, tmp_path):
    def defaults(done):
        threads = int(re.search(r"with (\d+) thread", done.stderr)[1])
        return threads, harness.size_of(re.search(r"memory: about .* of (.*?);", done.stderr)[1])

    alone, two = (
        defaults(mpi.run(n, *flags_of("sft"), "--out", tmp_path / str(n))) for n in (1, 2)
    )
    assert two == (max(1, alone[0] // 2), pytest.approx(alone[1] / 2, rel=0.01))
    bind = ["taskset", "-c", min(os.sched_getaffinity(0)), harness.PROGRAM]
    bound = mpi.launch("-n", 2, *bind, *flags_of("sft"), "--out", tmp_path / "bound")
    assert defaults(bound)[0] == 1
    assert ("may use 1 of its" in bound.stderr) == (os.cpu_count() > 1)


def test_sharding_lowers_each_ranks_memory_and_its_estimate(tmp_path):
    data = harness.write_records(tmp_path / "data.jsonl", methods.TEXTS)
    made = harness.run("init", "--data", data, "--dim", 512, "--layers", 4, "--out", tmp_path / "m")
    moments = 8 * int(re.search(r"of (\d+) weights", made.stderr)[1])
    command = [sys.executable, "-S", harness.ROOT / "bench" / "peak.py", harness.PROGRAM, "train"]
    command += ["--method", "sft", "--model", tmp_path / "m", "--data", data, "--lora-rank", 0]
    peaks, estimates = {}, {}
    for ranks in (2, 4):
        done = mpi.launch("-n", ranks, *command, "--threads", 1, "--out", tmp_path / str(ranks))
        peaks[ranks] = max(int(word) for word in done.stdout.split() if word.isdigit())
        estimates[ranks] = harness.size_of(re.search(r"about (.*?) of", done.stderr)[1])
        assert peaks[ranks] == pytest.approx(estimates[ranks], rel=0.1)
    assert peaks[2] - peaks[4] == pytest.approx(moments / 4, rel=0.3)
    assert estimates[2] - estimates[4] == pytest.approx(moments / 4, rel=0.3)


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_build_without_mpi_refuses_to_be_one_of_several(variable):
    program = harness.BUILD / "tests" / "espalier_without_mpi"
    done = harness.run("--version", program=program, env={variable: "2"}, status=2)
    assert "built without MPI" in done.stderr
    harness.run("--version", program=program, env={variable: "1"})


def test_a_batch_script_is_no_launch_and_a_step_that_mpi_cannot_see_is_refused():
    mpi.require()
    harness.run("--version", env={"SLURM_JOB_ID": "1", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"})
    done = harness.run("--version", env={**mpi.SETTINGS, "SLURM_STEP_NUM_TASKS": "4"}, status=2)
    assert "announced 4 ranks (SLURM_STEP_NUM_TASKS), but MPI sees 1" in done.stderr


@pytest.fixture
def hosts():
    """Two network namespaces, named for this process, with nothing but a cable between them."""
    mpi.require()
    names = [f"espalier-{os.getpid()}-{i}" for i in (1, 2)]
    made = []
    try:
        for name in names:
            try:
                subprocess.run(["ip", "netns", "add", name], capture_output=True, check=True)
            except (OSError, subprocess.CalledProcessError):
                pytest.skip("needs ip, and the right to make network namespaces")
            made.append(name)
        cable = f"link add wire type veth peer name wire netns {names[1]}"
        harness.run("-n", names[0], *cable.split(), program="ip")
        for i, name in enumerate(names, 1):
            for words in (
                f"addr add 192.0.2.{i}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                harness.run("-n", name, *words.split(), program="ip")
        yield names
    finally:
        for name in made:
            harness.run("netns", "delete", name, program="ip")


def test_ranks_in_separate_network_namespaces(hosts, flags_of, tmp_path):
    # In place of ssh. A host name of its own keeps MPI from using shared memory.
    shell = tmp_path / "enter"
    inside = 'unshare --uts sh -c "hostname second; $*"'
    shell.write_text(f"#!/bin/sh\nshift\nexec ip netns exec {hosts[1]} {inside}\n")
    shell.chmod(0o755)
    network = {
        "OMPI_MCA_plm_rsh_agent": str(shell),
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "wire",
        "OMPI_MCA_oob_tcp_if_include": "wire",
        "MPIEXEC_TIMEOUT": str(mpi.PATIENCE),
    }
    flags = [*flags_of("grpo"), "--steps", 1, "--lora-rank", 0]
    alone = harness.run(*flags, "--out", tmp_path / "alone")
    launch = ["netns", "exec", hosts[0], "mpirun", "--host", "192.0.2.1,192.0.2.2", "-n", 2]
    launch += [harness.PROGRAM, *flags, "--out", tmp_path / "run"]
    done = harness.run(*launch, program="ip", env={**mpi.SETTINGS, **network})
    assert_alike(tmp_path / "run", tmp_path / "alone", 1)
    # Each is alone on its host, and has all of its memory.
    assert re.findall("within .*", done.stderr) == re.findall("within .*", alone.stderr)
    (wire,) = json.loads(
        harness.run("-n", hosts[1], "-j", "-s", "link", "show", "wire", program="ip").stdout
    )
    weights = (tmp_path / "run" / "model" / "model.safetensors").stat().st_size
    # Half the gradient, half the new weights, and half of each moment.
    assert wire["stats64"]["tx"]["bytes"] > 1.9 * weights


def test_options_from_a_run_and_the_standard_input_are_blamed_as_such(flags_of, tmp_path):
    harness.run(*flags_of("grpo"), "--steps", 1, "--window", 1, "--out", tmp_path / "run")
    copy = shutil.copytree(tmp_path / "run" / "adapter", tmp_path / "apart" / "a" / "b" / "copy")
    play = [harness.PROGRAM, "eval", *harness.worker(), "--model"]
    done = mpi.launch(*mpi.each([*play, tmp_path / "run"], [*play, copy]), status=2)
    assert "differ in --window; it comes from the run" in mpi.message(done.stderr)
    done = mpi.run(2, *flags_of("sft"), "--data", "-", "--out", tmp_path / "piped", status=2)
    assert "give a file" in mpi.message(done.stderr)


def test_a_memory_that_the_host_cannot_give_every_rank_gets_a_warning(flags_of, tmp_path):
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    done = mpi.run(2, *flags_of("sft"), "--memory", whole, "--out", tmp_path / "run")
    assert "--memory 0 divides it" in done.stderr
