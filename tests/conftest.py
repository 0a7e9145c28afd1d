"""Fixtures shared by the Python tests, and the rule that CI may not skip."""

import os
import random

import pytest
from support import harness, serving


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and harness.REFUSED not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"CI may not skip: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if any("could not import" in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(
            "Comparisons with Python references were skipped. To install those (several GB) and"
            " run them: make test REFERENCES=1"
        )


@pytest.fixture(scope="session")
def gpt2():
    return harness.hub_folder("openai-community/gpt2")


@pytest.fixture(scope="session")
def smollm2():
    return harness.hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A new small model that knows the words of a BabyAI room."""
    folder = tmp_path_factory.mktemp("tiny") / "model"
    shape = ["--dim", 32, "--layers", 2, "--heads", 2, "--max-context", 512]
    harness.run("init", *harness.ROOM, *shape, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    path = tmp_path_factory.mktemp("demonstrations") / "episodes.jsonl"
    harness.run("collect", *harness.ROOM, "--expert", "--episodes", 21, "--out", path)
    return path


@pytest.fixture(scope="session")
def asker(tmp_path_factory):
    """A small model that has learned the form of generated dialogues."""
    folder = tmp_path_factory.mktemp("asker")
    env, new, shown = ["--env", "dialogue:generated"], folder / "new", folder / "shown.jsonl"
    shape = ["--dim", 32, "--layers", 2, "--heads", 2, "--max-context", 512]
    harness.run("init", *env, *shape, "--out", new)
    harness.run("collect", *env, "--expert", "--episodes", 64, "--out", shown)
    flags = ["--method", "sft", "--lora-rank", 0, "--lr", 0.01, "--steps", 60, "--batch-size", 8]
    harness.run("train", *flags, "--model", new, "--data", shown, "--out", folder / "sft")
    return folder / "sft" / "model"


@pytest.fixture(scope="session")
def chants(tmp_path_factory):
    """Text with some pattern in it, and some chance."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("chants") / "chants.txt"
    kinds = [f"{c} {thing}" for c in ("red", "green", "blue") for thing in ("ball", "key", "box")]
    lines = [f"go to the {rng.choice(kinds)} and then turn left\n" for _ in range(500)]
    path.write_text("".join(lines))
    return path


@pytest.fixture(scope="session")
def parrot(tiny, chants):
    """A small model that has learned that text."""
    flags = ["--data", chants, "--block-length", 32, "--lr", 0.01, "--steps", 120]
    harness.run("train", "--method", "lm", "--model", tiny, *flags, "--out", chants.parent / "lm")
    return chants.parent / "lm"


@pytest.fixture(scope="session")
def drafters(parrot, chants):
    runs = {method: chants.parent / method for method in ("draft", "text-world-model")}
    for method, run in runs.items():
        flags = ["--data", chants, "--block-length", 32, "--draft.prompt", 4, "--batch-size", 32]
        flags += ["--draft.tokens", 2000, "--lr", 0.01, "--steps", 80, "--out", run]
        harness.run("train", "--method", method, "--model", parrot, *flags)
    return runs


@pytest.fixture(scope="session")
def world_model(tmp_path_factory):
    """A run that has learned some of the Game of 24."""
    run = tmp_path_factory.mktemp("world") / "run"
    flags = ["--env", "game24:all", "--steps", 20, "--world.moves-per-update", 6, "--out", run]
    harness.run("train", "--method", "world-model", *flags)
    return run


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    return serving.train_talker(tmp_path_factory.mktemp("talker"))
