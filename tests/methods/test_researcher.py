"""Training the ranker and the research agent."""

import json

import pytest
from support import bert, harness, mock_endpoint, mpi, orchard

ALL_PARTS = [
    "--research.refine",
    "--research.think",
    "--research.recall",
    "--research.lookahead",
    0.3,
]


@pytest.fixture
def flags(tmp_path):
    return ["--data", orchard.save(tmp_path / "data"), *orchard.flags(tmp_path)]


def train(method, flags, out, *more, **options):
    return harness.run("train", "--method", method, *flags, "--out", out, *more, **options)


def score(flags, *more, **options):
    return json.loads(
        harness.run("research", *flags, "--split", "test", "--json", *more, **options).stdout
    )


def encoders(folder):
    return orchard.flags(
        folder, bert.save(folder / "e", None), bert.save(folder / "c", "score", num_labels=1)
    )


def test_authority_tells_a_page_from_its_copy(flags, tmp_path):
    orchard.save(tmp_path / "data", copies=True)
    table = tmp_path / "trust.json"
    table.write_text('{"farm.test": 0.9, "copy.test": 0.1}')
    for name, without in ("with", []), ("without", ["--ranker.without", "authority"]):
        train("ranker", flags, tmp_path / name, "--authority", table, "--lr", 0.02, *without)
    assert score(flags, "--researcher", tmp_path / "with")["score"] == 1
    assert score(flags, "--model", tmp_path / "without")["score"] < 0.95


def test_the_ranker_that_is_kept_is_the_best_on_dev(flags, tmp_path):
    run = tmp_path / "run"
    orchard.save(tmp_path / "data", copies=True)
    train(
        "ranker",
        flags,
        run,
        "--lr",
        3,
        "--epochs",
        5,
        "--save-every",
        2,
        "--keep-checkpoints",
        8,
        *encoders(tmp_path),
    )
    checks = [
        (line["eval_score"], line["step"]) for line in harness.metrics(run) if "eval_score" in line
    ]
    assert len(checks) == 5 and max(checks) != checks[-1]
    best = harness.checkpoint(run, max(checks)[1]) / "latest.safetensors"
    assert (run / "researcher" / "ranker.safetensors").read_bytes() == best.read_bytes()


@pytest.mark.parametrize("shape", [[], ["--research.flat"]])
def test_the_agent_learns_to_beat_the_pipeline_and_chance(flags, tmp_path, shape):
    """Only by abstaining where the notes lack one of the claim's words."""
    run = tmp_path / "run"
    train(
        "research",
        flags,
        run,
        "--steps",
        120,
        "--research.lookahead",
        0.3,
        "--research.target-every",
        50,
        *shape,
    )
    trained, pipeline, chance = (
        score(flags, "--researcher", run, "--policy", policy)
        for policy in ("trained", "pipeline", "random")
    )
    assert trained["answer_score"] == 1
    assert trained["return"] > pipeline["return"] + 0.2 > chance["return"]
    for line in harness.metrics(run)[24::25]:
        is_good = line["eval_reward_error"] < line["eval_reward_error_of_means"]
        assert line["lookahead"] == 0.3 * is_good

    data = run / "researcher" / "training_data.jsonl"
    records = harness.json_lines(data.read_text())
    assert len(records) == 8
    for record in records:
        assert "sweet" not in record["query"] and record["query"].split()[4] in orchard.THINGS[:12]
        assert "[1]" in record["content"] and record["sources"] and record["episode_reward"] > 1


def test_every_part_trains_alike_on_ranks_and_feeds_a_language_model(flags, tiny, tmp_path):
    flags += [
        *encoders(tmp_path),
        *ALL_PARTS,
        "--research.warm-episodes",
        5,
        "--research.check-every",
        1,
    ]
    for ranks in 2, 1:
        mpi.run(
            ranks,
            "train",
            "--method",
            "research",
            *flags,
            "--steps",
            8,
            "--research.exploring-steps",
            99,
            "--out",
            tmp_path / str(ranks),
        )
    episodes = [(tmp_path / run / "episodes.jsonl").read_text() for run in "12"]
    assert episodes[0] == episodes[1]
    taken = {step["action"] for line in harness.json_lines(episodes[0]) for step in line["trace"]}
    assert taken >= {"refine", "think", "recall", "cross-encode", "expand", "next-page"}
    data = tmp_path / "1" / "researcher" / "training_data.jsonl"
    harness.run(
        "train",
        "--method",
        "lm",
        "--model",
        tiny,
        "--data",
        data,
        "--steps",
        1,
        "--out",
        tmp_path / "lm",
    )


def test_the_encoders_may_run_on_a_gpu(flags, tmp_path):
    flags += [*encoders(tmp_path), "--retriever", "bm25", "--pipeline", "search,cross-encode,read"]
    shim = harness.BUILD / "tests" / "espalier_shim"
    if not shim.exists():
        pytest.skip("CUDA was not built")
    on_gpu = score(flags, "--device", "cuda", "--episodes", 2, program=shim)
    assert on_gpu["recall_of_pool"] == 1 and on_gpu["cost"]["uncached_inputs"] > 10


def test_a_changed_corpus_is_no_run_to_resume_and_another_embedder_no_fit(flags, tmp_path):
    run = tmp_path / "run"
    train("ranker", flags, run, "--steps", 2)
    said = harness.run(
        "research", *flags, "--researcher", run, "--query", "balan", *encoders(tmp_path)
    ).stderr
    assert "another embedder" in said
    with (tmp_path / "data" / "corpus.jsonl").open("a") as corpus:
        corpus.write('{"_id": "new", "text": "More."}\n')
    assert "data" in harness.run("train", "--resume", "--steps", 4, "--out", run, status=2).stderr


def test_questions_without_labels_need_a_judge(flags, tmp_path):
    questions = [{"question": f"What grows near the {thing}?"} for thing in orchard.THINGS[:4]]
    flags += [
        "--corpus",
        tmp_path / "data",
        "--data",
        harness.write_records(tmp_path / "q.jsonl", questions),
    ]
    assert "judges no document" in train("ranker", flags, tmp_path / "a", status=2).stderr
    assert "--judge.model" in train("research", flags, tmp_path / "a", status=2).stderr
    with mock_endpoint.serve(lambda *_: mock_endpoint.completion("Score: 8")) as server:
        said = train(
            "research",
            flags,
            tmp_path / "a",
            "--judge.model",
            server.url,
            "--steps",
            1,
            "--research.warm-episodes",
            2,
        ).stderr
    assert "the judge scores" in said and "held out" in said
    assert (
        harness.json_lines((tmp_path / "a" / "episodes.jsonl").read_text())[0]["answer_score"]
        == 0.8
    )


def test_lightbulb_trains_and_tests_the_agent(flags, tmp_path):
    def bulb(*more, **options):
        env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return harness.run("lightbulb", "--task", *more, cwd=tmp_path, env=env, **options)

    place = ["--corpus", "data", "--embedder", "none", "--cross_encoder", "none"]
    assert "fixed pipeline" in bulb("test_agent", *place, "--query", "balan").stderr
    bulb("train_agent", *place, "--episodes", 300)
    assert "resuming after step 30" in bulb("train_agent", *place, "--episodes", 1200).stderr
    saved = {path.name for path in (tmp_path / "models").rglob("*")}
    assert saved >= {
        "manager.safetensors",
        "ranker.safetensors",
        "training_data.jsonl",
        "cache.sqlite",
    }
    answer = json.loads(
        bulb("test_agent", "--query", "The vorix tree grows.", "--json", "--trace").stdout
    )
    assert answer["sources"][0]["title"] == "vorix" and answer["trace"]
    assert bulb("test_agent", stdin="balan\nkodum\n").stdout.count("Cost") == 2
    assert "nDCG@10" in bulb("test_agent", "--split", "test").stdout
    assert (tmp_path / "models" / "knowledge.sqlite").exists()


def test_the_recipe_runs(tmp_path):
    orchard.save(tmp_path / "data" / "scifact")
    settings = {"data": tmp_path / "data", "embedder": "none", "cross_encoder": "none", "steps": 2}
    flags = ["run", harness.ROOT / "recipes" / "research.yaml", "--out", tmp_path / "out"]
    harness.run(*flags, *harness.set_flags(settings), env={"XDG_CACHE_HOME": str(tmp_path)})
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["before"]["score"] == 1 and summary["after"]["episodes"] == 6
