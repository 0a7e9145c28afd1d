"""Espalier's side of each benchmark, through its command line."""

import json
import math
import random
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import commands
from models import Model
from work import LORA_RANK, BenchError, Inference, Records, Rollouts, expect

HERE = Path(__file__).resolve().parent
PYTHON = (sys.executable, "-I", "-S")  # starts faster, and smaller
MPIRUN = (  # Open MPI's, kept to this machine
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
)


@dataclass(frozen=True)
class Step:
    seconds: float
    peak_bytes: int
    estimate_bytes: int | None
    metrics: dict[str, Any]


def printed_estimate(log: str) -> int | None:
    found = re.findall(r"memory: about ([\d.]+) ([MG])iB", log)
    if not found:
        return None
    number, unit = found[-1]
    return round(float(number) * (2**30 if unit == "G" else 2**20))


def write_records(path: Path, rows: list[list[int]]) -> None:
    path.write_text("".join(json.dumps({"ids": ids}) + "\n" for ids in rows))


@dataclass(frozen=True)
class Espalier:
    program: Path
    threads: int
    ranks: int = 1  # for training

    def command(self, name: str, **options: object) -> list[str]:
        """Options that are None are left out."""
        options["threads"] = self.threads
        flags = [f"--{k.replace('_', '-')}={v}" for k, v in options.items() if v is not None]
        return [str(self.program), name, *flags]

    def version(self) -> str:
        return commands.run(self.program, "--version").stdout.strip()

    def train(self, model: Model, steps: int, **options: object) -> Step:
        """Times the last step; any before it warm up. The peak is the largest rank's."""
        with tempfile.TemporaryDirectory() as out:
            command = self.command(
                "train", model=model.folder, out=out, steps=steps, lora_rank=LORA_RANK, **options
            )
            launcher = (*MPIRUN, "-n", self.ranks) if self.ranks > 1 else ()
            done = commands.run(*launcher, *PYTHON, HERE / "peak.py", *command)
            metrics = json.loads((Path(out) / "metrics.jsonl").read_text().splitlines()[-1])
        if not metrics["grad_norm"]:
            raise BenchError("Espalier's step had no gradient")
        peak = max(int(line) for line in done.stdout.splitlines() if line.isdigit())
        return Step(metrics["seconds"], peak, printed_estimate(done.stderr), metrics)

    def rollouts(
        self, model: Model, work: Rollouts, steps: int = 2, memory: str | None = None
    ) -> Step:
        first = work.prompt - model.prompt_overhead
        later = first if work.fresh else max(work.observed - model.turn_overhead, 0)
        layout = "fresh" if work.fresh else "shared"
        worker = (
            *PYTHON,
            HERE / "worker.py",
            model.words,
            work.turns,
            first,
            later,
            layout,
            work.roles,
        )
        step = self.train(
            model,
            steps,
            method="magrpo" if work.roles > 1 else "grpo",
            env="exec:" + shlex.join(map(str, worker)),
            batch_size=work.tasks,
            group_size=work.group,
            concurrency=work.tasks * work.group,
            max_turns=work.turns,
            max_new_tokens=work.reply,
            window=0 if work.fresh else -1,
            memory=memory,
            **{"exec.workers": work.tasks * work.group // self.ranks},
        )
        sampled = work.tasks * work.sampled
        expect("tokens that Espalier sampled", step.metrics["tokens_sampled"], sampled)
        expect("tokens that Espalier trained", step.metrics["tokens_trained"], sampled)
        # Rows share the template's opening or, by chance, a word, and a last token needs no pass.
        # There is no upper bound, since a tree that is split repeats its trunk.
        least = work.tree_tokens - work.rows * (model.prompt_overhead if work.fresh else 2)
        least = work.tasks * least - (work.tasks - 1) * model.prompt_overhead
        if (computed := step.metrics["tokens_computed"]) < least:
            raise BenchError(f"Espalier computed {computed} tokens of a tree of {work.tree_tokens}")
        return step

    def sft(self, model: Model, work: Records, steps: int = 2, memory: str | None = None) -> Step:
        source = random.Random(0)
        rows = [
            [first, *source.choices(range(model.vocabulary), k=work.row_tokens - 1)]
            for first in source.sample(range(model.vocabulary), steps * work.rows)
        ]
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "records.jsonl"
            write_records(data, rows)
            step = self.train(
                model, steps, method="sft", data=data, batch_size=work.rows, memory=memory
            )
        expect("tokens that Espalier trained", step.metrics["tokens_trained"], work.trained)
        return step

    def tokens_per_second(self, model: Model, work: Inference) -> float:
        name = "decode" if work.reply else "prefill"
        command = self.command(
            "bench",
            model=model.folder,
            work=name,
            prompt_tokens=work.prompt,
            reply_tokens=work.reply or None,
            batch_size=work.batch,
            share_prompt=str(work.shared).lower(),
            dtype="q8" if work.q8 else None,
            repeats=1,
        )
        for line in map(json.loads, commands.run(*command, "--json").stdout.splitlines()):
            if line.get("work") == name:
                expect(f"tokens of Espalier's {name}", line["tokens"], work.tokens)
                return float(line["tokens_per_second"])
        raise BenchError(f"espalier bench printed no line for {name}")

    def perplexity(self, model: str, rows: list[list[int]], dtype: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "records.jsonl"
            write_records(data, rows)
            done = commands.run(*self.command("score", model=model, data=data, dtype=dtype))
        logps = [logp for line in done.stdout.splitlines() for logp in json.loads(line)["logprobs"]]
        expect("tokens that Espalier scored", len(logps), sum(len(ids) - 1 for ids in rows))
        return math.exp(-math.fsum(logps) / len(logps))
