"""The benchmarks. Each adds its figures to the results."""

import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import alfworld_steps
import babyai
import llama_cpp
import models
import peer
import serving
from ours import Espalier
from report import RATE, SECONDS, Comparison, Results, number
from work import FULL, QUICK, BenchError, Records, Rollouts, Sizes, expect

PEFT = "transformers + PEFT"
MOST_GROWTH = 0.02  # of memory, in a soak's last quarter; the allocator alone moves it by 1%


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def record(row: Comparison, theirs: float, ours: float) -> None:
    row.theirs.append(theirs)
    row.ours.append(ours)
    note(f"{row.work}: {row.peer} {number(theirs)}, Espalier {number(ours)} {row.unit}")


@dataclass
class Suite:
    espalier: Espalier
    rounds: int
    quick: bool
    peer_bf16: bool
    data: Path
    scratch: Path
    results: Results

    @property
    def sizes(self) -> Sizes:
        return QUICK if self.quick else FULL

    @cached_property
    def model(self) -> models.Model:
        return models.write(models.small_config(self.quick), self.scratch / "small")

    def start_peer(
        self, script: str, work: Rollouts | Records
    ) -> AbstractContextManager[Callable[[], peer.Step]]:
        dtype = "bfloat16" if self.peer_bf16 else "float32"
        return peer.started(script, self.model.folder, work, self.espalier.threads, dtype)

    def compare_rollouts(
        self, title: str, work: Rollouts, name: str, script: str, limits: Sequence[str] = ()
    ) -> None:
        """Each memory limit is one more row, against the same steps of the peer."""
        rows: dict[str | None, Comparison] = {None: Comparison(title, name, SECONDS)}
        for limit in limits:
            rows[limit] = Comparison(f"{title}, `--memory {limit}`", name, SECONDS)
        with self.start_peer(script, work) as their_step:
            for _ in range(self.rounds):
                theirs = their_step()
                for memory, row in rows.items():
                    row.steps.append(self.espalier.rollouts(self.model, work, memory=memory))
                    record(row, theirs.seconds, row.steps[-1].seconds)
                    row.their_peak_bytes = theirs.peak_bytes
        self.results.comparisons += rows.values()

    def grpo(self) -> None:
        self.compare_rollouts("GRPO step", self.sizes.grpo, "TRL", "peer_trl.py", ["1G"])

    def turns(self) -> None:
        work = self.sizes.turns
        self.compare_rollouts(f"Step of {work.turns} turns", work, PEFT, "peer_peft.py")

    def team(self) -> None:
        self.compare_rollouts("MAGRPO step of 2 roles", self.sizes.team, "CoMLRL", "peer_comlrl.py")

    def fresh(self) -> None:
        title = "Step with a fresh prompt each turn"
        self.compare_rollouts(title, self.sizes.fresh, PEFT, "peer_peft.py")

    def sft(self) -> None:
        work = self.sizes.sft
        row = Comparison(f"SFT on {work.rows} x {work.row_tokens} tokens", PEFT, RATE)
        with self.start_peer("peer_peft.py", work) as their_step:
            for _ in range(self.rounds):
                theirs = their_step()
                row.steps.append(self.espalier.sft(self.model, work))
                record(row, work.tokens / theirs.seconds, work.tokens / row.steps[-1].seconds)
        self.results.comparisons.append(row)

    def build_llama(self, program: Path) -> None:
        llama_cpp.build(program)
        self.results.setting["llama.cpp"] = f"native, from llama-cpp-python {llama_cpp.VERSION}"

    def llama(self) -> None:
        self.build_llama(llama_cpp.PROGRAM)
        one = self.sizes.decode
        works = {f"Prefill of {one.prompt} tokens": replace(one, reply=0), "Decode, batch 1": one}
        for prompts, shared in (("one prompt", True), ("separate prompts", False)):
            for batch in (8, 32):
                title = f"Decode, batch {batch}, {prompts}"
                works[title] = replace(one, batch=batch, shared=shared)
        works["Decode, batch 1, 8 bits"] = replace(one, q8=True)
        half = "bf16" if self.peer_bf16 else "f16"
        kinds = {work: "q8_0" if work.q8 else half for work in works.values()}
        rows = {
            work: Comparison(title, f"llama.cpp {kinds[work].upper()}", RATE)
            for title, work in works.items()
        }
        for _ in range(self.rounds):
            for work, row in rows.items():
                weights = llama_cpp.gguf(self.model.folder, kinds[work])
                theirs = llama_cpp.tokens_per_second(weights, work, self.espalier.threads)
                record(row, theirs, self.espalier.tokens_per_second(self.model, work))
        self.results.comparisons += rows.values()

    def llama_server(self, settings: llama_cpp.ServerSettings) -> list[object]:
        threads = self.espalier.threads
        return llama_cpp.server_command(self.model.folder, self.sizes.serve, threads, settings)

    def fastest_llama_server(self, chats: serving.Chats) -> llama_cpp.ServerSettings:
        """Changes each setting in turn, and keeps the change if it gains."""

        def rate(settings: llama_cpp.ServerSettings) -> float:
            with serving.started(*self.llama_server(settings)) as server:
                serving.warm_up(server, chats)
                timing = serving.throughput(server, chats, 0)
            note(f"llama.cpp with {settings}: {timing}")
            return timing.rate

        best = llama_cpp.ServerSettings()
        best_rate = rate(best)
        for setting in fields(best):
            other = replace(best, **{setting.name: not getattr(best, setting.name)})
            if (other_rate := rate(other)) > best_rate:
                best, best_rate = other, other_rate
        return best

    def serve(self) -> None:
        self.build_llama(llama_cpp.SERVER)
        work = self.sizes.serve
        chats = serving.Chats(self.model, work)
        settings = self.fastest_llama_server(chats)
        title = f"Serving {work.clients} clients with one system prompt"
        row = Comparison(title, f"llama.cpp ({settings})", RATE)
        with (
            serving.started(*self.llama_server(settings)) as theirs,
            serving.started(*self.espalier.command("serve", model=self.model.folder)) as ours,
        ):
            for server in theirs, ours:
                serving.warm_up(server, chats)
            for seed in range(self.rounds):
                their, our = (serving.throughput(server, chats, seed) for server in (theirs, ours))
                expect("tokens that llama.cpp read", their.read, our.read)
                note(f"llama.cpp: {their}\nEspalier: {our}")
                record(row, their.rate, our.rate)
        self.results.comparisons.append(row)

    def soak(self) -> None:
        """A tiny model gets through the most requests, and so shows the smallest leak. Each has
        so little memory that its cache is soon full."""
        tiny = models.write(models.small_config(quick=True), self.scratch / "tiny")
        work, seconds = self.sizes.soak, self.sizes.soak_seconds
        for name, model, mib in ("SmolLM2's shape", self.model, 512), ("2 layers", tiny, 128):
            title = f"{work.clients} clients for {seconds:.0f} s, {name}"
            result = serving.Soak(title, mib * 2**20)
            options = {"model": model.folder, "memory": f"{mib}M", "max_context": 512}
            with serving.started(*self.espalier.command("serve", **options)) as server:
                serving.soak(server, serving.Chats(model, work), seconds, result)
            self.results.soaks.append(result)
            note(str(result))
            expect("the soak's failures", result.failures, {})
            if result.growth > MOST_GROWTH and not self.quick:
                raise BenchError(f"{title}: memory still grew by {result.growth:.1%} at the end")

    def babyai(self) -> None:
        rows = babyai.compare(self.espalier, self.rounds, self.quick, self.scratch)
        self.results.comparisons += rows

    def alfworld(self) -> None:
        program = self.espalier.program
        alfworld_steps.compare(
            program, self.data, self.rounds, self.quick, self.scratch, self.results
        )

    def ranks(self) -> None:
        if not shutil.which("mpirun"):
            self.results.not_run["ranks"] = "mpirun is missing; install Open MPI, and build again"
            return
        work, one = replace(self.sizes.grpo, tasks=4), replace(self.espalier, threads=1)
        title = f"GRPO step of {work.tasks} tasks, 2 ranks of 1 thread"
        row = Comparison(title, "1 process of 1 thread", SECONDS)
        for _ in range(self.rounds):
            alone = one.rollouts(self.model, work)
            row.steps.append(replace(one, ranks=2).rollouts(self.model, work))
            record(row, alone.seconds, row.steps[-1].seconds)
        self.results.comparisons.append(row)

    def scaling(self) -> None:
        base = self.sizes.turns
        for work in (
            base,
            replace(base, group=10 * base.group),
            replace(base, turns=10 * base.turns),
        ):
            step = self.espalier.rollouts(self.model, work, steps=1)
            note(f"{work.group} rollouts of {work.turns} turns: {number(step.seconds)} s")
            self.results.scaling.append((work, step))

    def large(self) -> None:
        work = self.sizes.large
        model = models.write(models.large_config(self.quick), self.scratch / "large")
        title = f"Qwen2.5-1.5B's shape, SFT on {work.tokens:,} tokens, `--memory 6G`"
        self.results.alone[title] = self.espalier.sft(model, work, steps=1, memory="6G")

    def quantised(self) -> None:
        path, work = self.data / "wikitext-2" / "wiki.test.raw", self.sizes.perplexity
        if not path.is_file():
            self.results.not_run["quantised"] = f"{path} is missing; see --data"
            return
        text = path.read_text(encoding="utf-8")
        ids = models.load_tokenizer().encode(text, add_special_tokens=False, verbose=False)
        rows = [ids[i : i + work.row_tokens] for i in range(0, work.tokens, work.row_tokens)]
        expect(f"tokens taken from {path}", sum(map(len, rows)), work.tokens)
        for dtype in ("auto", "q8", "q4"):
            self.results.perplexity[dtype] = self.espalier.perplexity(models.SMOLLM2, rows, dtype)
            note(f"Perplexity with --dtype {dtype}: {self.results.perplexity[dtype]:.3f}")
