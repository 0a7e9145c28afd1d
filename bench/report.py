"""The figures of a run, and their Markdown tables."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from ours import Step
from serving import Soak
from work import Rollouts

SECONDS, RATE = "s", "tokens/s"


@dataclass
class Comparison:
    """One work, with a figure from each side for each round."""

    work: str
    peer: str
    unit: str
    theirs: list[float] = field(default_factory=list)
    ours: list[float] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    their_peak_bytes: int | None = None

    def ratios(self) -> list[float]:
        """How many times as fast Espalier was. Pairing by round cancels the machine's drift."""
        pairs = zip(self.theirs, self.ours, strict=True)
        return [theirs / ours if self.unit == SECONDS else ours / theirs for theirs, ours in pairs]


@dataclass
class Results:
    setting: dict[str, str]
    comparisons: list[Comparison] = field(default_factory=list)
    scaling: list[tuple[Rollouts, Step]] = field(default_factory=list)
    alone: dict[str, Step] = field(default_factory=dict)
    perplexity: dict[str, float] = field(default_factory=dict)
    soaks: list[Soak] = field(default_factory=list)
    not_run: dict[str, str] = field(default_factory=dict)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def estimate(step: Step) -> str:
    if step.estimate_bytes is None:
        return "-"
    return f"{size(step.estimate_bytes)} ({step.estimate_bytes / step.peak_bytes - 1:+.0%})"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def comparison_row(c: Comparison) -> list[str]:
    ratios = c.ratios()
    largest = max(c.steps, key=lambda step: step.peak_bytes, default=None)
    return [
        c.work,
        f"{c.peer}, in {size(c.their_peak_bytes)}" if c.their_peak_bytes else c.peer,
        f"{number(statistics.median(c.theirs))} {c.unit}",
        f"{number(statistics.median(c.ours))} {c.unit}",
        f"{statistics.median(ratios):.2f}x",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        *([size(largest.peak_bytes), estimate(largest)] if largest else ["-", "-"]),
    ]


def scaling_row(work: Rollouts, step: Step, base: Rollouts, base_step: Step) -> list[str]:
    return [
        f"{work.group} rollouts of {work.turns} turns",
        f"{work.tree_tokens:,} ({work.tree_tokens / base.tree_tokens:.1f}x)",
        f"{work.attention_pairs:,} ({work.attention_pairs / base.attention_pairs:.1f}x)",
        f"{number(step.seconds)} ({step.seconds / base_step.seconds:.1f}x)",
        f"{size(step.peak_bytes)} ({step.peak_bytes / base_step.peak_bytes:.1f}x)",
        estimate(step),
    ]


def soak_row(s: Soak) -> list[str]:
    return [
        s.work,
        size(s.memory_bytes),
        *(f"{count:,}" for count in (s.finished, s.left, sum(s.failures.values()))),
        ", ".join(f"{peak / 2**20:.1f}" for peak in s.peaks),
    ]


def markdown(r: Results) -> str:
    memory = ["Peak memory", "Estimate"]
    parts = [
        "\n".join(f"- {name}: {value}" for name, value in r.setting.items()),
        table(
            ["Work", "Peer", "Peer's figure", "Espalier", "Median ratio", "Spread", *memory],
            [comparison_row(c) for c in r.comparisons],
        ),
        table(
            ["One step", "Tree's tokens", "Attention pairs", "Seconds", *memory],
            [scaling_row(*row, *r.scaling[0]) for row in r.scaling],
        ),
        table(
            ["One step", "Seconds", *memory],
            [[k, number(s.seconds), size(s.peak_bytes), estimate(s)] for k, s in r.alone.items()],
        ),
        table(
            ["`--dtype`", "Perplexity", "Change"],
            [
                [dtype, f"{value:.3f}", f"{value / r.perplexity['auto'] - 1:+.2%}"]
                for dtype, value in r.perplexity.items()
            ],
        ),
        table(
            ["Soak", "`--memory`", "Finished", "Left", "Failed", "Peak MiB in each quarter"],
            [soak_row(s) for s in r.soaks],
        ),
        "\n".join(f"- No figure for {name}: {why}" for name, why in r.not_run.items()),
    ]
    return "\n\n".join(part for part in parts if part)
