"""Trains and scores the research agent on SciFact, and prints the tables that compare its parts.

Finished runs and scores are kept in --out.
"""

import argparse
import itertools
import json
import random
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import commands
from commands import row

ROOT = Path(__file__).resolve().parent.parent
FEATURES = [
    "cosine",
    "length",
    "coverage",
    "authority",
    "bm25",
    "fusion",
    "title",
    "cross",
    "crossed",
]
ALL_PARTS = "--research.recall --research.lookahead 0.3 --research.priority 0.6"
RESAMPLES = 10_000


class Score:
    """One evaluation, or one for each seed."""

    def __init__(self, summaries: list[Any], lines: list[list[Any]]) -> None:
        self.summaries, self.lines = summaries, lines

    def by_question(self, key: str) -> list[float]:
        return [
            statistics.mean(line[key] for line in each) for each in zip(*self.lines, strict=True)
        ]

    def mean(self, key: str, digits: int = 3) -> str:
        values = [summary.get(key, summary["cost"].get(key)) for summary in self.summaries]
        return f"{statistics.mean(values):.{digits}f}"

    def seeds(self, key: str) -> str:
        each = ", ".join(f"{summary[key]:.3f}" for summary in self.summaries)
        return self.mean(key) + (f" ({each})" if self.summaries[1:] else "")

    def gain(self, other: "Score", key: str) -> str:
        """With a paired bootstrap's 95% interval over the questions."""
        gains = [a - b for a, b in zip(self.by_question(key), other.by_question(key), strict=True)]
        rng = random.Random(0)
        means = sorted(sum(rng.choices(gains, k=len(gains))) / len(gains) for _ in range(RESAMPLES))
        low, high = means[RESAMPLES // 40], means[-1 - RESAMPLES // 40]
        return f"{statistics.mean(gains):+.3f} ({low:+.3f} to {high:+.3f})"


class Lab:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.data = args, args.data / "scifact"

    def run(self, *words: object) -> str:
        return commands.run(self.args.program, *words, "--threads", self.args.threads).stdout

    def train(self, method: str, name: str, flags: str) -> list[Path]:
        runs = [self.args.out / f"{name}-{seed}" for seed in self.args.seeds]
        for seed, run in zip(self.args.seeds, runs, strict=True):
            start = ["--researcher", self.args.out / f"ranker-{seed}"] * (method == "research")
            words = ["--data", self.data, "--seed", seed, "--out", run, "--resume", *start]
            if not (run / "researcher").exists() or (run / "unfinished").exists():
                self.run("train", "--method", method, *words, "--save-every", 0, *flags.split())
        return runs

    def ranker(self) -> list[Path]:
        return self.train("ranker", "ranker", "")

    def agent(self, name: str, flags: str = "") -> list[Path]:
        self.ranker()
        return self.train("research", name, f"{ALL_PARTS} {flags}")

    def score(self, name: str, runs: list[Path] | None, flags: str, split: str = "") -> Score:
        split, summaries, lines = split or self.args.split, [], []
        for seed, run in enumerate(runs or [None]):
            kept = self.args.out / f"{name}-{split}-{seed}.json"
            words = ["--corpus", self.data, "--split", split, "--seed", seed, "--json"]
            words += ["--out", kept.with_suffix(".jsonl"), *(["--researcher", run] if run else [])]
            if not kept.exists():
                kept.write_text(self.run("research", *words, *flags.format(seed=seed).split()))
            summaries.append(json.loads(kept.read_text()))
            lines.append(read_lines(kept.with_suffix(".jsonl")))
        return Score(summaries, lines)


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def retrieval(lab: Lab) -> None:
    ways = {
        "BM25": ("bm25", "--retriever bm25"),
        "MiniLM": ("vectors", "--retriever vectors"),
        "Both, fused": ("fused", ""),
        "The cross-encoder, over BM25's top 100": (
            "crossed",
            "--retriever bm25 --research.rerank 100",
        ),
    }
    header("Ranking", "nDCG@10", "Recall@100")
    for title, (name, flags) in ways.items():
        pipeline = "search,cross-encode" if name == "crossed" else "search"
        score = lab.score(name, None, f"{flags} --research.results 100 --pipeline {pipeline}")
        row(title, score.mean("ndcg_at_10", 4), score.mean("recall_at_100", 4))


def ranker(lab: Lab) -> None:
    crossed = "--pipeline search,cross-encode"
    fused = lab.score("fused-20", None, "--pipeline search")
    whole = lab.score("ranker-crossed", lab.ranker(), crossed)
    header("Ranker", "nDCG@10", "Against the fusion")
    plain = lab.score("ranker", lab.ranker(), "--pipeline search")
    for title, score in ("Without cross-encoding", plain), ("With the top 10 cross-encoded", whole):
        row(title, score.seeds("ndcg_at_10"), score.gain(fused, "ndcg_at_10"))
    header("Feature left out", "nDCG@10", "Against all nine")
    for feature in FEATURES:
        runs = lab.train("ranker", f"without-{feature}", f"--ranker.without {feature}")
        score = lab.score(f"without-{feature}", runs, crossed)
        row(feature, score.mean("ndcg_at_10"), score.gain(whole, "ndcg_at_10"))


def refinement(lab: Lab) -> None:
    ways = {
        "MCTS": ("mcts", "--pipeline refine"),
        "Random edits": ("edits", "--pipeline refine --research.random-edits"),
        "Deeper pages": ("pages", "--pipeline search,next-page*15"),
        "One search": ("ranker", "--pipeline search"),
    }
    scores = {title: lab.score(name, lab.ranker(), flags) for title, (name, flags) in ways.items()}
    header("Refinement", "Searches", "nDCG@10", "MCTS's lead", "Recall of the pool", "MCTS's lead")
    for title, score in scores.items():
        cells = []
        for key in "ndcg_at_10", "recall_of_pool":
            cells += [score.mean(key), scores["MCTS"].gain(score, key) * (title != "MCTS")]
        row(title, score.mean("searches", 1), *cells)


def episodes_to_reach(run: Path, level: float) -> str:
    """Validation is too noisy for its first crossing to mean much, so it must stay there twice."""
    checks = [line for line in read_lines(run / "metrics.jsonl") if "eval_score" in line]
    for first, second in itertools.pairwise(checks):
        if min(first["eval_score"], second["eval_score"]) >= level:
            return str(10 * first["step"])
    return "never"


def policy(lab: Lab) -> None:
    variants = {
        "Manager and worker": ("agent", ""),
        "One flat LSTM": ("flat", "--research.flat"),
        "Uniform replay": ("uniform", "--research.priority 0"),
        "No world model": ("blind", "--research.lookahead 0"),
    }
    runs = {title: lab.agent(name, flags) for title, (name, flags) in variants.items()}
    scores = {title: lab.score(name, runs[title], "") for title, (name, _) in variants.items()}
    scores["Fixed pipeline"] = lab.score("pipeline", lab.ranker(), "")
    scores["Random policy"] = lab.score("random", runs["Manager and worker"], "--policy random")
    header("Policy", "Return", "The first's lead", "nDCG@10", "Answers", "Searches", "Reads")
    for title, score in scores.items():
        lead = scores["Manager and worker"].gain(score, "return") * (title != "Manager and worker")
        row(
            title,
            score.seeds("return"),
            lead,
            score.mean("ndcg_at_10"),
            score.mean("answer_score"),
            score.mean("searches", 2),
            score.mean("reads", 2),
        )


def replay(lab: Lab) -> None:
    """The start of the same runs, validated often."""
    pipeline = lab.score("pipeline", lab.ranker(), "", "dev")
    levels = [summary["return"] for summary in pipeline.summaries]
    early = "--steps 40 --research.exploring-steps 250 --research.check-every 2"
    header("Priority", "Episodes to the pipeline's return on dev")
    for alpha in 0.6, 0:
        runs = lab.agent(f"early-{alpha}", f"{early} --research.priority {alpha}")
        row(alpha, ", ".join(map(episodes_to_reach, runs, levels)))


def answers(lab: Lab) -> None:
    model = "--model HuggingFaceTB/SmolLM2-135M-Instruct --answer extractive"
    plain = lab.score("pipeline", lab.ranker()[:1], "")
    header("Label chosen by", "Accuracy", "Against always SUPPORT")
    row("Always SUPPORT", plain.mean("answer_score"), "")
    score = lab.score("labels", lab.ranker()[:1], model)
    row("SmolLM2-135M-Instruct", score.mean("answer_score"), score.gain(plain, "answer_score"))
    print(f"\nThe first note is evidence: {plain.mean('first_note_is_evidence')}")


def thoughts(lab: Lab) -> None:
    claims = {query["_id"]: query["text"] for query in read_lines(lab.data / "queries.jsonl")}
    relevant: dict[str, list[str]] = {}
    for line in (lab.data / "qrels" / f"{lab.args.split}.tsv").read_text().splitlines()[1:]:
        relevant.setdefault(line.split()[0], []).append(line.split()[1])
    order = random.Random(0).sample(list(relevant), len(relevant))
    path = lab.args.out / f"joined-{lab.args.split}.jsonl"
    with path.open("w") as out:
        for a, b in zip(order[::2], order[1::2], strict=False):
            question = f"{claims[a].rstrip('.')} and {claims[b]}"
            record = {
                "question": question,
                "relevant": relevant[a] + relevant[b],
                "split": lab.args.split,
            }
            out.write(json.dumps(record) + "\n")
    tree = lab.score("tree", lab.ranker(), f"--data {path} --pipeline think")
    reads = round(float(tree.mean("reads")))
    plain = lab.score("one-search", lab.ranker(), f"--data {path} --pipeline search,read*{reads}")
    header("Two claims joined", "Searches", "Reads", "Recall of those read", "The tree's lead")
    for title, score in ("Tree of thought", tree), ("One search", plain):
        lead = tree.gain(score, "recall_of_reads") * (score is plain)
        row(
            title,
            score.mean("searches", 1),
            score.mean("reads", 1),
            score.mean("recall_of_reads"),
            lead,
        )


def knowledge(lab: Lab) -> None:
    stem = lab.args.out / f"memory-{lab.args.split}-{{seed}}"
    flags = f"--knowledge {stem}.kb --cache {stem}.cache --episodes 100"
    header("Pass", "Searches", "Inputs that a model computed", "nDCG@10")
    for title in "First", "Second":
        score = lab.score(f"pass-{title}", lab.agent("agent"), flags)
        row(
            title,
            score.mean("searches", 2),
            score.mean("uncached_inputs", 1),
            score.mean("ndcg_at_10"),
        )


TABLES: list[Callable[[Lab], None]] = [
    retrieval,
    ranker,
    refinement,
    policy,
    replay,
    answers,
    thoughts,
    knowledge,
]


def main() -> None:
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "espalier")
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.tables:
        tables[name](Lab(args))


if __name__ == "__main__":
    main()
