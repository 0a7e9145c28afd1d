"""How to train a small step of each method, for the tests that must hold for all of them."""

import functools
import random

from support import bert, harness, levels, orchard, teams

WORDS = ["go", "to", "the", "red", "ball", "turn", "left", "drop", "a", "grey", "key"]
TEXTS = [{"text": " ".join(WORDS[i:])} for i in range(7)]
PAIRS = [{"prompt": t["text"], "chosen": " turn left", "rejected": " drop"} for t in TEXTS]
# Every third task fails, so groups and ranks differ in what they bring.
PLAY = [*harness.worker("nan", 3), "--exec.workers", 1, "--max-new-tokens", 4, "--group-size", 3]
TREES = ["--group-size", 1, "--tree.leaves", 6]

# A row for each method: its records, or the flags that bring out whatever spans the step.
METHODS = {
    "sft": TEXTS,
    "lm": TEXTS,
    "mlm": TEXTS,
    "dpo": PAIRS,
    "grpo": [*PLAY, "--kl", 0.1],
    "dr-grpo": PLAY,
    "dapo": [*PLAY, "--max-new-tokens", 1, "--max-turns", 1, "--group-size", 2],
    "gspo": PLAY,
    "rloo": PLAY,
    "reinforce": PLAY,
    "gigpo": PLAY,
    "ttexplore": PLAY,
    "ppo": [*PLAY, "--ppo.gae", "token", "--max-turns", 1],
    "treepo": [*PLAY, *TREES],
    "atpo": [*PLAY, *TREES, "--tree.candidates", 3, "--atpo.threshold", 0.05],
    "glider-bc": levels.EPISODES,
    "glider": levels.EPISODES,
    "glider-online": [*PLAY[:-2], "--online.episodes", 3],
    "draft": TEXTS,
    "text-world-model": TEXTS,
    "world-model": ["--env", "game24:all", "--world.solver-steps", 0, "--search.simulations", 6],
    "ranker": ["--epochs", 1],
    "research": [
        *["--research.warm-episodes", 3, "--research.steps-per-update", 99, "--research.think"],
        *["--research.priority", 0.6],
        *["--research.lookahead", 0.3, "--research.check-every", 2, "--max-new-tokens", 2],
    ],
    # These have a team's task added.
    "magrpo": ["--group-size", 2, "--joint-mode", "cross"],
    "mareinforce": ["--reference-kl-enabled"],
    "marloo": ["--share-weights"],
    "maremax": ["--frozen-agents", 0],
    "iac": ["--no-use-separate-critic"],
    "maac": ["--critic.lora-rank", 0],
    "madpo": teams.PAIRS,
    "marlhf": teams.PAIRS,
}
DRAFTERS = ["draft", "text-world-model"]
RESEARCH = ["ranker", "research"]
REWARDED_TEAMS = ["magrpo", "mareinforce", "marloo", "maremax", "iac", "maac"]


@functools.cache
def thinking(tiny):
    """The flags of a thinker who, whatever it reads, says "left" or "right" or forgets the tags."""
    rng, folder = random.Random(0), tiny.parent
    says = [f"<think>so</think><answer>{way}</answer>" for way in ("left", "right")] + ["so"]
    words = [
        *WORDS,
        *"0123456789.:<|>\n",
        "Goal",
        "task",
        "saw",
        "wander",
        "Door",
        "Advice",
        "right",
    ]
    chats = []
    for _ in range(400):
        history = " ".join(rng.choices(words, k=rng.choice([5, 20, 40])))
        filler = rng.choice([" go" * 10, "\n12. wander\nsaw wander"])
        history += filler * rng.choice([0, 0, 8, 20])
        prompt = [{"role": "user", "content": history}]
        chats.append({"prompt": prompt, "completion": rng.choice(says)})
    data = ["--data", harness.write_records(folder / "thoughts.jsonl", chats)]
    shape = ["--dim", 32, "--layers", 2, "--heads", 2, "--max-context", 512]
    harness.run("init", *data, *shape, "--out", folder / "blank")
    tuning = [
        "--lora-rank",
        0,
        "--lr",
        0.01,
        "--batch-size",
        4,
        "--schedule",
        "linear",
        "--epochs",
        3,
    ]
    tuning += ["--model", folder / "blank", "--out", folder / "thinker"]
    harness.run("train", "--method", "sft", *data, *tuning)
    model = folder / "thinker" / "model"
    return ["--thinker.model", model, "--thinker.request", "", "--thinker.max-new-tokens", 16]


@functools.cache
def judging(tiny):
    """The flags of a critic with opinions. A new adapter's B is 0, and stops A's gradient."""
    run = tiny.parent / "judged"
    flags = ["--steps", 2, "--critic.lr", 0.02, "--critic.lora-rank", 2, "--out", run]
    harness.run("train", "--method", "ppo", "--model", tiny, *PLAY, *flags)
    return ["--critic.model", run / "critic", "--critic.solo-steps", 0]


def known():
    refusal = harness.run("train", "--method", "?", "--out", "none", status=2).stderr
    return refusal.split("use one of ")[1].strip().split(", ")


def flags(method, model, folder):
    assert method in METHODS, f"add a row for {method} to METHODS"
    row = METHODS[method]
    if isinstance(row[0], dict):
        row = ["--data", harness.write_records(folder / "data.jsonl", row)]
    if method in ("lm", "mlm"):
        row = [*row, "--block-length", 8]
    if method in DRAFTERS:
        row = [*row, "--block-length", 8, "--no-draft.own-text"]
    if method == "world-model":  # one update; the model is the encoder, and its vectors get swept
        row = [*row, "--world.moves-per-update", 100, "--world.replay", 24]
    if method in RESEARCH:
        row = [*row, "--data", orchard.save(folder / "orchard"), *orchard.flags(folder)]
    if method == "mlm":
        model = bert.save(folder / "bert")
    if method in REWARDED_TEAMS:
        row = [*teams.lengths(folder), *row]
    if method == "ttexplore":
        row = [*row, *thinking(model)]
    if method in ("ppo", "atpo"):
        row = [*row, *judging(model)]
    if method == "glider-online":
        row = [*row, "--data", levels.data(folder)]
        model = levels.appraised(model)
    return ["train", "--method", method, "--model", model, "--batch-size", 5, *row]
