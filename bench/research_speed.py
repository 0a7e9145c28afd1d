"""Times embedding against sentence-transformers, a question over SciFact, and indexing's growth."""

import argparse
import gzip
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import commands
from commands import row
from costs import Cost, side_by_side, whole_cost

ROOT = Path(__file__).resolve().parent.parent
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def timed(*words: object) -> float:
    began = time.perf_counter()
    commands.run(*words)
    return time.perf_counter() - began


@contextmanager
def indexing(args: argparse.Namespace, lines: list[str]) -> Iterator[list[object]]:
    """The command that puts these records into a new index."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus.jsonl").write_text("".join(lines))
        where = ["--corpus", folder, "--index", f"{folder}/index", "--cache", "none"]
        yield [args.program, "index", *where]


def embedding(args: argparse.Namespace, lines: list[str]) -> None:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(args.threads)
    model, lines = SentenceTransformer(MODEL, device="cpu"), lines[:500]
    if args.peer_bf16:
        model.to(torch.bfloat16)
    texts = [f"{record['title']} {record['text']}" for record in map(json.loads, lines)]
    model.encode(texts[:32])
    for batch in 8, 32, 8, 32:
        began = time.perf_counter()
        model.encode(texts, batch_size=batch)
        theirs = time.perf_counter() - began
        with indexing(args, lines) as words:
            ours = timed(*words, "--threads", args.threads)
        row(
            f"500 abstracts; batches of {batch}",
            f"{ours:.1f} s",
            f"{theirs:.1f} s",
            f"{theirs / ours:.2f}x",
        )


def question(args: argparse.Namespace, _: list[str]) -> None:
    corpus = args.data / "scifact"
    commands.run(args.program, "index", "--corpus", corpus)
    claims = (corpus / "queries.jsonl").read_text().splitlines()[:20]
    ask = [
        args.program,
        "research",
        "--corpus",
        corpus,
        "--cache",
        "none",
        "--threads",
        args.threads,
    ]
    agents = {"Untrained": [], **{str(run): ["--researcher", run] for run in args.researchers}}
    for title, flags in agents.items():
        times = [timed(*ask, *flags, "--query", json.loads(claim)["text"]) for claim in claims]
        row(title, f"median {statistics.median(times):.2f} s", f"longest {max(times):.2f} s")


def growth(args: argparse.Namespace, lines: list[str]) -> None:
    """Copies get ids and a word of their own, so that nothing is shared."""
    many = [
        json.dumps(
            {"_id": f"{n}-{r['_id']}", "title": r["title"], "text": f"{r['text']} c{n}x{r['_id']}"}
        )
        + "\n"
        for n in range(10)
        for r in map(json.loads, lines)
    ]

    def cost(lines: list[str], flags: list[str], core: int) -> Cost:
        with indexing(args, lines) as words:
            return whole_cost([*words, "--threads", 1, *flags], core)

    for title, some, flags in (
        ("With vectors", many[:2000], []),
        ("BM25 alone", many, ["--embedder", "none"]),
    ):
        few = some[: len(some) // 10]
        jobs = partial(cost, few, flags), partial(cost, some, flags)
        pairs = [side_by_side(*jobs) for _ in range(3)]
        ratios = [large.seconds / small.seconds for small, large in pairs]
        row(
            title,
            f"{len(few)} to {len(some)}",
            f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        )


def main() -> None:
    parts = {part.__name__: part for part in (embedding, question, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "espalier")
    parser.add_argument("--researchers", type=Path, nargs="*", default=[])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer-bf16", action="store_true", help="sentence-transformers in bf16")
    args = parser.parse_args()
    with gzip.open(args.data / "scifact" / "corpus.jsonl.gz", "rt") as file:
        lines = list(file)
    for name in args.parts:
        parts[name](args, lines)


if __name__ == "__main__":
    main()
