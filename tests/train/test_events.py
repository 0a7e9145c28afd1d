"""TensorBoard's own readers see what metrics.jsonl holds."""

import shutil
import struct

import pytest
from support import harness, methods, mpi

plain = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
served = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")


def logged(run):
    points = {}
    for line in harness.metrics(run):
        for name, value in line.items():
            tag = f"eval/{name[5:]}" if name.startswith("eval_") else f"train/{name}"
            if name != "step" and value is not None:
                (single,) = struct.unpack("f", struct.pack("f", value))
                points.setdefault(tag, []).append((line["step"], single))
    return points


def read_by_scripts(run):
    reader = plain.EventAccumulator(str(run)).Reload()
    return {t: [(e.step, e.value) for e in reader.Scalars(t)] for t in reader.Tags()["scalars"]}


def read_by_server(reader):
    tags = reader.Reload().Tags()["tensors"]
    return {t: [(e.step, e.tensor_proto.float_val[0]) for e in reader.Tensors(t)] for t in tags}


@pytest.fixture
def flags(tiny, tmp_path):
    flags = [*methods.flags("grpo", tiny, tmp_path), "--eval-every", 2, "--eval-episodes", 2]
    return [*flags, "--threads", 1, "--out", tmp_path / "run"]


def test_a_resumed_run_supersedes_the_steps_that_it_takes_again(flags, tmp_path):
    run = tmp_path / "run"
    harness.run(*flags, "--steps", 5, "--save-every", 2)
    watching = served.EventAccumulator(str(run), size_guidance={"tensors": 0})
    assert read_by_server(watching) == read_by_scripts(run) == logged(run)
    assert [step for step, _ in logged(run)["eval/score"]] == [2, 4, 5]

    # As if it had died within a record, on a machine whose clock is far ahead.
    for step in 4, 5:
        shutil.rmtree(harness.checkpoint(run, step))
    harness.run(*flags, "--resume", "--steps", 4)
    assert read_by_server(watching) == read_by_scripts(run) == logged(run)
    last = max(run.glob("*tfevents*"))
    last.write_bytes(last.read_bytes()[:-9])
    last.rename(run / "events.out.tfevents.9000000000.espalier")
    shutil.rmtree(harness.checkpoint(run, 4))
    harness.run(*flags, "--resume", "--steps", 3)
    assert read_by_scripts(run) == logged(run)
    assert [step for step, _ in logged(run)["train/loss"]] == [1, 2, 3]


def test_several_ranks_write_one_file(flags, tmp_path):
    mpi.run(2, *flags, "--steps", 2)
    assert len(list((tmp_path / "run").glob("*tfevents*"))) == 1
    assert read_by_scripts(tmp_path / "run") == logged(tmp_path / "run")
