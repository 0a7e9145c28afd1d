"""A made-up corpus in BEIR's layout, and flags that keep a search out of the user's cache."""

import random

from support import harness

THINGS = [a + b for a in ("ba", "ko", "mi", "su", "te", "vo") for b in ("lan", "rix", "dum", "pef")]
COLOURS = ["red", "grey", "green", "blue"]


def flags(folder, embedder="none", cross="none"):
    models = ["--embedder", embedder, "--cross-encoder", cross]
    return [*models, "--index", folder / "index.sqlite", "--cache", folder / "cache.sqlite"]


def save(folder, copies=False):
    """With `copies`, each page is also on a site that the judgements shun, before or after it."""
    rng, documents, queries = random.Random(0), [], []
    qrels = dict.fromkeys(["train", "dev", "test"], "query-id\tcorpus-id\tscore\n")
    for n, thing in enumerate(THINGS):
        colour, other = rng.choice(COLOURS), rng.choice(THINGS)
        text = f"The {thing} tree grows near the {other}. The fruit of the {thing} is {colour}."
        sites = rng.sample(["farm.test", "copy.test"], 2) if copies else ["farm.test"]
        for site in sites:
            page = {"_id": f"{site}/{n}", "title": thing, "text": text}
            documents.append(page | {"metadata": {"url": f"https://{site}/{n}"}})
        label = "NOT_ENOUGH_INFO" if n % 3 == 2 else "SUPPORT"
        evidence = {} if n % 3 == 2 else {f"farm.test/{n}": [{"sentences": [1]}]}
        claim = f"The fruit of the {thing} is {'sweet' if n % 3 == 2 else colour}."
        queries.append(
            {"_id": str(n), "text": claim, "metadata": {"label": label, "evidence": evidence}}
        )
        qrels["train" if n < 12 else "dev" if n < 18 else "test"] += f"{n}\tfarm.test/{n}\t1\n"
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    harness.write_records(folder / "corpus.jsonl", documents)
    harness.write_records(folder / "queries.jsonl", queries)
    for split, lines in qrels.items():
        (folder / "qrels" / f"{split}.tsv").write_text(lines)
    return folder
