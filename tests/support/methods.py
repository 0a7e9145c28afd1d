"""How to train a small step of each method, for the tests that must hold for all of them."""

from support import harness

WORDS = ["go", "to", "the", "red", "ball", "turn", "left", "drop", "a", "grey", "key"]
TEXTS = [{"text": " ".join(WORDS[i:])} for i in range(7)]
PAIRS = [{"prompt": t["text"], "chosen": " turn left", "rejected": " drop"} for t in TEXTS]
# Every third task fails, so groups and ranks differ in what they bring.
PLAY = [*harness.worker("nan", 3), "--exec.workers", 1, "--max-new-tokens", 4, "--group-size", 3]

# A row for each method: its records, or the flags that bring out whatever spans the step.
METHODS = {
    "sft": TEXTS,
    "dpo": PAIRS,
    "grpo": [*PLAY, "--kl", 0.1],
    "dr-grpo": PLAY,
    "dapo": [*PLAY, "--max-new-tokens", 1, "--max-turns", 1, "--group-size", 2],
    "gspo": PLAY,
    "rloo": PLAY,
    "reinforce": PLAY,
    "gigpo": PLAY,
    "ttexplore": [*PLAY, "--thinker.max-new-tokens", 4],
}


def known():
    refusal = harness.run("train", "--method", "?", "--out", "none", status=2).stderr
    return refusal.split("use one of ")[1].strip().split(", ")


def flags(method, model, folder):
    assert method in METHODS, f"add a row for {method} to METHODS"
    row = METHODS[method]
    if isinstance(row[0], dict):
        row = ["--data", harness.write_records(folder / "data.jsonl", row)]
    return ["train", "--method", method, "--model", model, "--batch-size", 5, *row]
