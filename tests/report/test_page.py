"""The report, as headless Chromium shows it."""

import json
import math
import random
import re
import signal
import subprocess

import pytest
from support import browser, harness, methods

RECIPE = """
version: 1
defaults: {env: "babyai:GoToLocal", babyai.text: terse, system: "", max_turns: 3, max_new_tokens: 4}
stages:
  play: {command: collect, expert: true, episodes: 40}
  clone: {command: train, method: sft, model: "%s", env: null, data: "${play}", lora_rank: 0,
          lr: 0.01, steps: 25}
  grpo: {command: train, method: grpo, model: "${clone}", steps: 4, batch_size: 5, group_size: 6,
         eval_every: 2, eval_episodes: 4, window: 0}
  after: {command: eval, model: "${grpo}", episodes: 30, temperature: 1, strategy: "act,best-of-n"}
"""
# Each would show, in the title or as a request for the file beside the report, if it were markup.
HOSTILE = (
    "</script></title></style><!--<script>document.title='run'</script>"
    "<img src=x onerror=\"document.title='run'\"><a href='javascript:0'>&amp;{{script}}`${0}`\\"
)


@pytest.fixture(scope="module")
def tab():
    if not browser.PROGRAM:
        pytest.skip("needs the program chromium")
    with browser.Browser() as tab:
        yield tab


@pytest.fixture
def page(tab):
    tab.problems.clear()
    tab.requests.clear()
    yield tab
    assert not tab.texts(".failure.gap")
    assert not tab.problems
    assert all(re.fullmatch(r"about:blank|data:.*|file:.*\.html", url) for url in tab.requests)


@pytest.fixture(scope="module")
def recipe(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    (folder / "recipe.yaml").write_text(RECIPE % tiny)
    harness.run("run", folder / "recipe.yaml", "--out", folder / "small", "--threads", 1)
    return folder / "small"


def show(page, folder, *args, choices=""):
    done = harness.run("report", *args, "--out", folder / "page.html")
    page.open(folder / "page.html", choices)
    return done


def records(path):
    return harness.json_lines(path.read_text())


def make_run(folder, config="", **logs):
    folder.mkdir()
    (folder / "config.yaml").write_text(f"version: 1\n{config}")
    for name, lines in {"metrics": [], **logs}.items():
        harness.write_records(folder / f"{name}.jsonl", lines)
    return folder


def found(page):
    return int(page.texts(".found")[0].split()[0].replace(",", ""))


def share(scores, key):
    low, high = scores["intervals"][key]
    if high - low < 0.02:
        return f"{100 * scores[key]:.1f}%{100 * low:.1f}–{100 * high:.1f}"
    low, high = (math.floor(100 * bound + 0.5) for bound in (low, high))
    return f"{100 * scores[key]:.1f}%{low}–{high}"


def test_a_recipe_shows_its_evaluations_and_curves(page, recipe):
    page.open(recipe / "report.html")
    summary = json.loads((recipe / "summary.json").read_text())
    rows = [summary["play"], *summary["after"]["strategies"]]
    assert page.texts(".scores a") == ["play", "after · act", "after · best-of-n"]
    assert page.texts("td.share") == [
        share(row, key) for row in rows for key in ("success", "progress", "score")
    ]
    assert page.texts(".chip[aria-pressed=true] b") == ["grpo"]
    assert len(page.texts("[data-metric=success] circle")) == 2
    page.click(".chip")
    page.enter("smoothing", 0)
    last = [harness.metrics(recipe / run)[-1]["grad_norm"] for run in ("clone", "grpo")]
    shown = [float(text) for text in page.texts("[data-metric=grad_norm] b")]
    assert shown == pytest.approx(last, rel=0.006)
    lines = page.value("$$('[data-metric=loss] .trend').map((e) => e.getAttribute('d'))")
    assert [line.count("L") + 1 for line in lines] == [25, 4]
    assert not page.texts("#status .pill")


def test_an_evaluations_episodes_are_scored_as_it_scored_them(page, recipe, tmp_path):
    result = json.loads((recipe / "summary.json").read_text())["after"]
    (tmp_path / "printed.json").write_text(json.dumps(result))
    show(page, tmp_path, recipe / "after.jsonl", tmp_path / "printed.json")
    cells = page.texts(".scores td")
    assert cells[: len(cells) // 2] == cells[len(cells) // 2 :]
    assert share(result, "success") in cells
    assert any(" to " in cell for cell in cells)

    # With one left out, the strategies' tasks no longer pair up.
    harness.write_records(tmp_path / "some.jsonl", records(recipe / "after.jsonl")[1:])
    show(page, tmp_path, tmp_path / "some.jsonl")
    assert not any(" to " in cell for cell in page.texts(".scores td"))


def test_runs_side_by_side_show_the_options_that_differ(page, tmp_path):
    (tmp_path / "other").mkdir()
    runs = [
        make_run(folder / "run", f"lr: {lr}\nseed: 0", metrics=[{"step": 1, "loss": lr}])
        for folder, lr in ((tmp_path, 0.5), (tmp_path / "other", 0.25))
    ]
    show(page, tmp_path, *runs)
    assert page.texts(".chip b") == [str(run) for run in runs]
    assert page.texts("[data-metric=loss] b") == ["0.5", "0.25"]
    page.click("nav a", 1)
    assert page.texts("tbody th, tbody td") == ["lr", "0.5", "0.25"]


def test_a_narrow_window_keeps_the_options_readable(page, tmp_path):
    runs = [make_run(tmp_path / f"run{i}", f"steps: {1200 + i}\nlr: 1") for i in range(4)]
    show(page, tmp_path, *runs, choices="view=settings")
    heights = "$$('.pairs tr').map((e) => e.offsetHeight)"
    wide = page.value(heights)
    try:
        page.set_screen(400, 700)
        assert page.value(heights) == wide
        assert page.value("document.documentElement.scrollWidth") == 400
    finally:
        page.set_screen(1360, 900)


def test_a_narrow_interval_does_not_look_like_none(page, tmp_path):
    lost = harness.write_records(tmp_path / "lost.jsonl", [{"turns": []}] * 1000)
    show(page, tmp_path, lost)
    assert page.texts("td.share")[0] == "0.0%0.0–0.4"


def test_curves_offer_only_what_the_runs_have(page, tmp_path):
    def played(name, steps):
        lines = [{"step": i + 1, "loss": 1, "tokens_sampled": 5} for i in range(steps)]
        return make_run(tmp_path / name, metrics=lines, episodes=[{"step": steps, "turns": []}])

    cloned = make_run(tmp_path / "sft", metrics=[{"step": 1, "loss": 1, "seconds": 1}])
    show(page, tmp_path, cloned)
    assert page.texts(".heading > .quiet") == [""]
    assert page.texts("[name=axis] option") == ["step", "seconds"]

    # A click goes to a run that got so far.
    show(page, tmp_path, played("short", 2), played("long", 20))
    assert page.texts(".heading > .quiet") == ["Click a curve for the episodes at that step."]
    page.value("$('.chart svg').dispatchEvent(new MouseEvent('click', {clientX: innerWidth}))")
    assert page.value("location.hash") == "#view=episodes&of=1&to=20"


@pytest.mark.parametrize("with_tokens", [False, True])
def test_a_programs_episodes_show_their_task_and_where_its_calls_differ(
    page, tmp_path, with_tokens
):
    def episode(item):
        tokens = ["<tool_call>\n", '{"name": ', '"look_up", ', '"item": ', item, "}", "<end>"]
        turn = {"observation": "user: Apples?\n\nassistant: 4\n\nuser: Bolts?"}
        turn |= {"reply": "".join(tokens[:-1])}
        turn |= {"tokens": tokens, "logprobs": [0, 0, 0, 0, -2, 0, 0]} if with_tokens else {}
        return {"step": 1, "task": 0, "scattered": True, "turns": [turn]}

    run = make_run(tmp_path / "run", episodes=[episode('"bolts"'), episode('"boats"')])
    show(page, tmp_path, run, choices="view=trees")
    end = "}∎" if with_tokens else "}"
    assert page.texts(".preview") == ["Bolts?"]
    assert page.texts(".words") == ["Bolts?", f'…"bolts"{end}', f'…"boats"{end}']
    tips = page.value("$$('.node .token').map((e) => e.dataset.tip.split('log p ')[1])")
    assert tips == ["−2", "0", "0"] * 2 * with_tokens


def test_each_filter_finds_the_episodes_of_the_log(page, recipe):
    episodes = records(recipe / "grpo" / "episodes.jsonl")
    page.open(recipe / "report.html", "view=episodes")
    assert found(page) == len(episodes) == 120
    goal, task = episodes[0]["goal"], episodes[0]["task"]
    for name, value, wanted in [
        ("only", "success", lambda e: e["success"]),
        ("only", "loss", lambda e: not e["success"]),
        ("only", "invalid", lambda e: any("rejected" in turn for turn in e["turns"])),
        ("only", "cut", lambda e: any("cut_off" in turn for turn in e["turns"])),
        ("end", "turn_limit", lambda e: e["end"] == "turn_limit"),
        ("from", 3, lambda e: e["step"] >= 3),
        ("to", 1, lambda e: e["step"] == 1),
        ("task", task, lambda e: e["task"] == task),
        ("text", goal.upper(), lambda e: goal in e["goal"]),
    ]:
        page.enter(name, value)
        assert 0 < found(page) == sum(map(wanted, episodes)) < 120, (name, value)
        page.enter(name, "")
    page.enter("text", "observation")  # a key, and no text
    assert found(page) == 0
    page.enter("text", "")

    page.enter("order", "log")
    page.click("[aria-label='Next page']")
    page.click(".row", 2)
    page.open(recipe / "report.html", page.value("location.hash.slice(1)"))
    turns = episodes[52]["turns"]
    seen = [turn["observation"] for turn in turns] + [episodes[52]["last_observation"]]
    assert page.texts(".line.world .text") == seen
    tips = page.value("$$('.line .token').map((e) => e.dataset.tip.split('log p ')[1])")
    logprobs = [logprob for turn in turns for logprob in turn["logprobs"]]
    assert [float(tip.replace("−", "-")) for tip in tips] == pytest.approx(logprobs, rel=0.006)


def test_a_group_is_merged_into_the_tree_of_its_turns(page, recipe):
    episodes = records(recipe / "grpo" / "episodes.jsonl")
    groups = [episodes[i : i + 6] for i in range(0, len(episodes), 6)]
    varied = [group for group in groups if len({e["reward"] for e in group}) > 1]
    page.open(recipe / "report.html", "view=trees")
    assert 0 < found(page) == len(varied)
    group = varied[0]
    page.open(recipe / "report.html", f"view=episodes&item={episodes.index(group[3])}")
    page.click(".detail a")
    paths = [[tuple(turn["ids"]) for turn in e["turns"]] for e in group]
    starts = {tuple(path[:n]) for path in paths for n in range(len(path) + 1)}
    assert len(page.texts(".node")) == len(starts) == len(page.texts(".edge")) + 1
    mean = sum(e["reward"] for e in group) / 6
    assert float(page.texts(".node.root b")[0]) == pytest.approx(mean, abs=0.0051)
    assert page.texts(".path .pill.good")[0] == "success"


def test_a_grown_tree_has_the_critics_values(page, tiny, tmp_path):
    flags = [*methods.flags("atpo", tiny, tmp_path), "--steps", 1, "--threads", 1]
    harness.run(*flags, "--out", tmp_path / "run")
    trees = records(tmp_path / "run" / "trees.jsonl")
    at = max(range(len(trees)), key=lambda i: len(trees[i]["nodes"]))
    show(page, tmp_path, tmp_path / "run", choices=f"view=trees&item={at}")
    nodes = trees[at]["nodes"]
    assert len(page.texts(".node")) == len(nodes) > 3
    values = [float(text.replace("−", "-")) for text in page.texts(".figures span b")]
    assert values == pytest.approx([n["value"] for n in nodes if "value" in n], abs=0.0051)
    assert len(page.texts(".node.lost")) == sum(n["fate"] != "kept" for n in nodes)
    assert len(page.texts(".node .token")) == sum(len(n.get("tokens", [])) for n in nodes) > 0


def test_the_terminal_and_the_page_warn_of_the_same(page, tiny, tmp_path):
    """A new model is refused at every turn, and never rewarded."""
    flags = ["train", "--method", "grpo", "--model", tiny, *harness.ROOM, "--max-turns", 1]
    flags += ["--max-new-tokens", 1, "--batch-size", 4, "--group-size", 4, "--threads", 1]
    flags += ["--out", tmp_path / "run"]
    said = harness.run(*flags, "--steps", 12).stderr
    said += harness.run(*flags, "--steps", 50, "--resume").stderr
    warnings = re.findall(r"warning: (steps \d+ to \d+): (.*?): (.*?\.) (.*)", said)
    assert [warning[:2] for warning in warnings] == [
        ("steps 1 to 8", "Groups have no signal"),
        ("steps 25 to 32", "Actions are invalid"),
        ("steps 25 to 32", "Replies are cut off"),
    ]
    show(page, tmp_path, tmp_path / "run")
    assert page.texts("div.omen :is(b, a, p)") == [
        text for steps, title, *rest in warnings for text in (title, steps, *rest)
    ]
    assert len(page.texts("rect.omen")) == 3
    page.click("div.omen a")
    assert found(page) == 8 * 16


def test_hostile_text_is_shown_as_text(page, tmp_path):
    said = {"reply": HOSTILE, "tokens": [HOSTILE], "logprobs": [-1], "reasoning": HOSTILE}
    turn = {"observation": HOSTILE + "\u202e\x1b\0", **said, "reward": 1}
    labels = dict.fromkeys(["env", "member", "difficulty", "goal", "system", "failure"], HOSTILE)
    asides = dict.fromkeys(["thoughts", "subtasks"], ({"turn": 0, "text": HOSTILE},))
    episode = {"step": 1, "task": 0, **labels, **asides, "turns": [turn], "reflection": HOSTILE}
    tree = {"step": 1, "goal": HOSTILE, "nodes": [turn, {"parent": 0, **turn, "fate": HOSTILE}]}
    config = f"method: {json.dumps(HOSTILE)}\n{json.dumps(HOSTILE)}: 1"
    logs = {"metrics": [{"step": 1, "<img src=x>": 1, "__proto__": 2}], "episodes": [episode]}
    grouped = make_run(tmp_path / "<img src=x>", config, **logs)
    grown = make_run(tmp_path / "grown", trees=[tree])
    scored = harness.write_records(tmp_path / "<b>.jsonl", [episode])
    show(page, tmp_path, grouped, grown, scored)
    for choices in [
        "parts=all&more=open",
        "view=episodes&of=0",
        "view=trees&of=0",
        "view=trees&of=1",
        "view=settings&same=too",
        "view=episodes&of=2&text=<img src=x",
    ]:
        page.open(tmp_path / "page.html", choices)
        assert HOSTILE in page.texts("main")[0], choices
        assert not page.texts("img, main script, main style, a:not([href^='#'])")
        assert page.value("document.title") == "<img src=x>, grown, <b>.jsonl · Espalier"
    assert HOSTILE + r"\u202e\u001b\u0000" in page.texts(".line.world .text")
    assert "onerror" not in (tmp_path / "page.html").read_text()

    # Even a mistake of the page's own could not make markup of it.
    assert not page.problems
    with pytest.raises(RuntimeError, match="TrustedHTML"):
        page.value("$('main').innerHTML = '<b>'")
    page.value("new Promise((done) => setTimeout(done, 100))")  # for the refusal to arrive
    page.problems.clear()


def test_odd_and_damaged_records_hide_no_others(page, tmp_path):
    long = {"step": 1, "turns": [{"observation": "x" * 50_000, "reply": ""}]}
    team = {"turns": [{"roles": [{"observation": "a", "reply": "b"}] * 2}]}
    odd = {"turns": [None, 7, {"reply": {"toString": 1}, "tokens": 3, "roles": "a"}], "goal": [1]}
    research = {"query": "why", "episode_reward": 0.5, "trace": [{"action": "search"}]}
    lines = [long, team, odd, research, {"turns": [], "reward": math.nan}]
    run = make_run(tmp_path / "run", episodes=lines, metrics=[{"step": 1, "loss": None}])
    with (run / "episodes.jsonl").open("a") as log:
        log.write('{"turns": [\n{"turns": []}\n{"step": 2, "tur')
    done = show(page, tmp_path, run, choices="view=episodes&order=log")
    assert "episodes.jsonl, line 6" in done.stderr
    assert page.texts(".gap") == ["run: this page leaves out 1 damaged line of the episodes."]
    assert found(page) == 6
    page.click(".link")
    assert page.texts(".line.world .text") == ["x" * 50_000]
    for at, words in enumerate(["role 1", '{"toString":1}', "trace.0.action", "NaN"], 1):
        page.click(".row", at)
        assert words in page.texts(".detail")[0]
    page.click("nav a", 2)
    for at in range(found(page)):
        page.click(".row", at)


def test_a_log_that_is_too_large_is_sampled_by_whole_groups_and_says_so(page, tmp_path):
    rng = random.Random(0)
    episodes = [
        {"step": 1 + i // 4, "task": 0, "goal": rng.randbytes(10_000).hex(), "turns": []}
        for i in range(400)
    ]
    large = make_run(tmp_path / "large", episodes=episodes)
    small = make_run(tmp_path / "small", episodes=episodes[:20])
    show(page, tmp_path, large, small, "--max-size", "2M", choices="view=episodes&of=0")
    assert 1.5 < (tmp_path / "page.html").stat().st_size / 2**20 < 2.5
    assert f"a sample of {found(page)} of the 400 episodes" in page.texts(".gap")[0]
    steps = page.value("rowsOf(report.subjects[0].episodes).map((row) => row.step)")
    assert all(steps.count(step) == 4 for step in steps)
    assert {1, 100} < set(steps)
    assert {(step - 1) // 25 for step in steps} == {0, 1, 2, 3}
    page.enter("of", 1)
    assert (found(page), page.texts(".gap")) == (20, [])


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_page_follows_a_run_and_keeps_the_readers_place(page, tmp_path, interrupted):
    episodes = [{"step": step, "task": step % 2, "turns": []} for step in range(1, 9)]
    run = make_run(tmp_path / "run", episodes=episodes[:2])
    (run / "unfinished").touch()
    command = [harness.PROGRAM, "report", run, "--follow", "--every", "0.05"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE) as follower:
        try:
            assert b"following" in follower.stderr.readline()
            page.open(run / "report.html", "view=episodes&task=1")
            page.wait_for("($('[name=task]').focus(), true)")  # as after typing there
            with (run / "episodes.jsonl").open("a") as log:
                log.writelines(json.dumps(episode) + "\n" for episode in episodes[2:])
            page.wait_for("$('.found')?.textContent == '4 of 8 episodes'")
            page.wait_for("$('#status .pill')?.textContent == 'live'")
            page.wait_for("document.activeElement.name == 'task'")
            follower.send_signal(signal.SIGINT) if interrupted else (run / "unfinished").unlink()
            assert follower.wait(60) == 130 * interrupted
        finally:
            follower.kill()
    page.wait_for("$('.found') && !report.refresh")
    assert page.texts("#status .pill") == ["unfinished"] * interrupted
    assert [path.name for path in run.glob("report*")] == ["report.html"]
