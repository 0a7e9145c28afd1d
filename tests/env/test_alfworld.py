"""ALFWorld on its real games. test_alfworld_reference.py compares it with the Python packages."""

import json
import re
import tarfile

import pytest
from support.alfworld import collect, games, play, write
from support.harness import flipped, json_lines, run, shared_data, write_records

HEAT = "pick_heat_then_place_in_recep-Apple-None-Fridge-10/trial_T20190906_182259_116320"
HEAT_PLAY = [
    "go to garbagecan 1",
    "take apple 1 from garbagecan 1",
    "go to microwave 1",
    "heat apple 1 with microwave 1",
    "go to fridge 1",
    "open fridge 1",
    "put apple 1 in/on fridge 1",
]
BOARD = ["--alfworld.text", "agentboard"]
CORRECTED = ["--agentboard.mode", "corrected"]


@pytest.fixture
def data():
    return shared_data("alfworld")


@pytest.fixture
def heat(tmp_path):
    name = f"valid_unseen/{HEAT}/game.tw-pddl"
    return write(tmp_path / "games" / name, games("valid_unseen")[name])


def first_observations(episodes):
    return [episode["turns"][0]["observation"] for episode in episodes]


def refusal(source, *flags):
    return run("play", "--env", f"alfworld:{source}", *flags, status=2).stderr


def test_all_first_observations(data, tmp_path):
    recorded = json_lines((data / "valid_unseen_first_obs.jsonl").read_text())
    want = [record["text"] for record in sorted(recorded, key=lambda record: record["game"])]
    assert len(want) == 134
    assert first_observations(collect(data, tmp_path, "--split", "test")) == want


@pytest.mark.parametrize("text", ["original", "terse"])
@pytest.mark.parametrize("expert", ["knows", "searches"])
def test_the_experts_win_all_games(data, tmp_path, expert, text):
    flags = ["--alfworld.expert", expert, "--alfworld.text", text]
    for split, count in [("test", 134), ("dev", 140)]:
        episodes = collect(data, tmp_path, "--split", split, *flags)
        assert [episode["success"] for episode in episodes] == [True] * count
        for episode in episodes:
            progress = [turn["progress"] for turn in episode["turns"]]
            assert progress == sorted(progress) and progress[-2] < progress[-1] == 1
            for turn in episode["turns"]:
                # Only a searcher's "go to" can be refused: for a receptacle within reach.
                assert not turn.get("rejected") or (expert, turn["action"][:5]) == (
                    "searches",
                    "go to",
                )


@pytest.mark.parametrize("text", ["original", "terse"])
@pytest.mark.parametrize("expert", ["knows", "searches"])
def test_the_experts_recover_from_random_moves(data, tmp_path, expert, text):
    flags = ["--alfworld.expert", expert, "--alfworld.text", text, "--noise", 0.4]
    episodes = collect(data, tmp_path, *flags, "--episodes", 300, "--max-turns", 1000)
    assert all(episode["success"] for episode in episodes)


def ambiguous_share(episodes, window):
    """Of the situations met twice, those in which the expert did different things."""
    answers = {}
    for episode in episodes:
        texts = [turn["observation"] for turn in episode["turns"]]
        for i, turn in enumerate(episode["turns"]):
            seen = (episode.get("goal"), *texts[max(0, i - window) : i + 1])
            answers.setdefault(seen, []).append(turn["action"])
    repeated = [set(actions) for actions in answers.values() if len(actions) > 1]
    assert len(repeated) > 200
    return sum(len(actions) > 1 for actions in repeated) / len(repeated)


def test_the_searcher_acts_on_the_text_alone(data, tmp_path):
    def share(window, *flags):
        return ambiguous_share(collect(data, tmp_path, "--episodes", 3000, *flags), window)

    assert share(50) == 0
    assert share(0, "--alfworld.text", "terse") == 0
    assert share(50, "--alfworld.expert", "knows") > 0.2


def room_of(observation):
    return observation.split("\n")[0]


def test_new_tasks_are_varied_winnable_and_only_in_seen_rooms(data, tmp_path):
    flags = ["--episodes", 2000, "--alfworld.expert", "knows"]
    episodes = collect(data, tmp_path, *flags)
    assert all(episode["success"] and len(episode["turns"]) > 2 for episode in episodes)
    openings = first_observations(episodes)
    seen = first_observations(collect(data, tmp_path, "--split", "dev"))
    assert set(map(room_of, openings)) == set(map(room_of, seen))
    assert len({json.dumps(episode["turns"]) for episode in episodes}) > 0.95 * len(episodes)
    verbs = {turn["action"].split()[0] for episode in episodes for turn in episode["turns"]}
    assert verbs == {"go", "open", "take", "put", "clean", "heat", "cool", "use"}

    # The unseen games have no influence on tasks or on the search.
    (tmp_path / "seen").mkdir()
    (tmp_path / "seen" / "valid_seen.tar.xz").symlink_to(data / "valid_seen.tar.xz")
    both, alone = (collect(s, tmp_path, "--episodes", 300) for s in (data, tmp_path / "seen"))
    assert [episode["turns"] for episode in both] == [episode["turns"] for episode in alone]


def test_a_train_folder_is_the_train_split(tmp_path, heat):
    folder = tmp_path / "games"
    seen = list(games("valid_seen").items())[::20]
    for name, text in seen[:3]:
        write(folder / name.replace("valid_seen", "train"), text)
    for name, text in seen[3:]:
        write(folder / name, text)
    write(folder / "train/a/b/game.tw-pddl", json.dumps({"solvable": False}))
    write(folder / "train/pick_and_place_simple-AppleSliced-None-Fridge-1/b/game.tw-pddl", "")
    train = first_observations(collect(folder, tmp_path))
    assert [len(train), len(collect(folder, tmp_path, "--split", "dev"))] == [3, 4]
    new = first_observations(collect(folder, tmp_path, "--alfworld.generate", "--episodes", 50))
    assert set(map(room_of, new)) == set(map(room_of, train)) and len(set(new)) > 10

    write(folder / "train/c/d/game.tw-pddl", heat.read_text())
    assert f"c/d is in the room of the test game {HEAT}" in refusal(folder)


@pytest.mark.parametrize("style", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_archives(tmp_path, heat, style):
    path = tmp_path / "valid_unseen.tar.xz"
    with tarfile.open(path, "w:xz", format=style) as archive:
        archive.add(heat.parents[2], "valid_unseen")
    labels = write_records(tmp_path / "labels.jsonl", [label()])  # finds the game by its long name
    assert play(tmp_path, HEAT_PLAY, "--agentboard.tasks", labels)[-1]["success"]
    whole = path.read_bytes()
    for broken in (whole[: len(whole) // 2], whole[:-4], flipped(whole, 999), b"?"):
        path.write_bytes(broken)
        assert str(path) in refusal(tmp_path)


def test_missing_games_and_splits_are_explained(tmp_path, heat):
    assert "No such file" in refusal(tmp_path / "nothing")
    assert "no train tasks; give a folder that holds train" in refusal(heat, "--split", "train")
    assert "no test task 1; use 0 to 0" in refusal(heat, "--task", 1)
    heat.unlink()
    assert "has no solvable game.tw-pddl" in refusal(tmp_path / "games")


@pytest.mark.parametrize("split", ["dev", "test"])
def test_chosen_kinds_keep_their_games_order_and_play(data, tmp_path, split):
    every = collect(data, tmp_path, "--split", split)
    some = collect(data, tmp_path, "--split", split, "--alfworld.kinds", "two,clean")
    want = [episode for episode in every if episode["difficulty"] in ("place two", "clean")]
    assert [episode["turns"] for episode in some] == [episode["turns"] for episode in want]


def test_new_tasks_are_of_the_chosen_kinds(data, tmp_path):
    flags = ["--alfworld.kinds", "lamp, place two", "--alfworld.kinds", "heat", "--episodes", 40]
    episodes = collect(data, tmp_path, *flags)
    assert {episode["difficulty"] for episode in episodes} == {"lamp", "place two", "heat"}


def test_unknown_and_absent_kinds_are_refused(tmp_path, heat):
    for word in ("boil", ""):
        said = refusal(heat, "--alfworld.kinds", f"heat,{word}")
        assert f'no kind "{word}"; use all, or some of clean, heat, cool, place, two, lamp' in said
    said = refusal(heat, "--alfworld.kinds", "heat,cool")
    assert 'no game of "cool"; use all, or some of heat\n' in said
    name, text = next(game for game in games("valid_seen").items() if "pick_cool" in game[0])
    write(tmp_path / "games" / name.replace("valid_seen", "train"), text)
    flags = ["--alfworld.kinds", "heat", "--split", "train"]
    assert "has no train tasks of the kinds heat" in refusal(tmp_path / "games", *flags)


def test_chosen_kinds_keep_their_own_labels(data, tmp_path):
    lamp = next(name for name in games("valid_unseen") if "look_at_obj" in name)
    labels = [label("/".join(lamp.split("/")[-3:-1])) | {"goal": "look."}, label()]
    flags = ["--agentboard.tasks", write_records(tmp_path / "labels.jsonl", labels)]
    (episode,) = collect(data, tmp_path, "--split", "test", *flags, "--alfworld.kinds", "heat")
    assert (episode["goal"], episode["success"]) == ("warm it.", True)


def test_changed_rules_draw_a_warning(heat):
    assert not run("play", "--env", f"alfworld:{heat}").stderr
    heat.write_text(heat.read_text().replace("You close the", "You shut the"))
    assert "no known ALFWorld release" in run("play", "--env", f"alfworld:{heat}").stderr


@pytest.mark.parametrize("flags", [[], BOARD])
def test_progress_of_a_heat_task(heat, flags):
    steps = play(heat, HEAT_PLAY, *flags)
    assert [step["progress"] for step in steps] == [0, 0.25, 0.5, 0.5, 0.75, 0.75, 0.75, 1]
    assert [step["reward"] for step in steps] == [0] * 7 + [1]


def test_derived_labels_agree_with_the_native_progress(data, tmp_path):
    def progress(*flags):
        episodes = collect(data, tmp_path, "--split", "dev", *flags)
        return [[turn["progress"] for turn in episode["turns"]] for episode in episodes]

    assert progress(*BOARD) == progress()


def test_agentboards_wrapper(heat):
    commands = ["look", "go to garbagecan 1.", HEAT_PLAY[1], "look", "check valid actions"]
    commands += ["put apple 1 in garbagecan 1", HEAT_PLAY[1], "put apple 1 on garbagecan 1", "jump"]
    steps = play(heat, commands, *BOARD)
    texts = [step["observation"] for step in steps]
    assert steps[0]["goal"] == texts[0].split("Your task is to: ")[1]
    assert texts[1] == room_of(texts[0])
    assert texts[2].startswith("On the garbagecan 1, you see a apple 2, a apple 1, a egg 2")
    assert texts[4] == texts[2]
    assert texts[5] == "Choose an action from these valid actions: " + ", ".join(
        steps[5]["actions"]
    )
    assert texts[6] == texts[8] == "You put the apple 1 in/on the garbagecan 1."
    assert texts[9] == "Nothing happens."
    assert [step["rejected"] for step in steps] == [False] * 9 + [True]
    mended = play(heat, commands, *BOARD, *CORRECTED)[4]["observation"]
    assert mended == texts[2].replace("a apple 1, ", "")


def test_agentboards_limits(heat, tmp_path):
    (episode,) = collect(heat, tmp_path, *BOARD, "--split", "test", "--noise", 1)
    assert len(episode["turns"]) == 30
    steps = play(heat, ["check valid actions"] + ["jump"] * 60, *BOARD)
    assert len(steps) == 52
    assert [steps[-1][key] for key in ("success", "progress", "reward")] == [True, 1, 0]
    assert not any(step["done"] for step in play(heat, ["jump"] * 60, *BOARD, *CORRECTED))


def test_the_place_two_label_misses_the_new_dialect_unless_corrected(tmp_path):
    name, text = next(item for item in games("valid_seen").items() if "pick_two" in item[0])
    path = write(tmp_path / name, text.replace("put {o} in/on {r}", "move {o} to {r}"))
    for mode, best in [([], 0.5), (CORRECTED, 0.75)]:
        flags = [*BOARD, *mode, "--split", "test", "--alfworld.expert", "knows"]
        (episode,) = collect(path, tmp_path, *flags)
        assert episode["last_observation"].startswith("You move the ")
        assert [turn["progress"] for turn in episode["turns"][-2:]] == [best, 1]


def label(name=HEAT):
    subgoals = ["You open the fridge", "You heat"]
    info = {"description": name}
    return {"task": "alfworld", "goal": "warm it.", "subgoals": subgoals, "additional_info": info}


def test_a_label_file_is_the_test_split(data, tmp_path):
    path = write_records(tmp_path / "alfworld.jsonl", [label()])
    steps = play(data, HEAT_PLAY, "--agentboard.tasks", tmp_path)
    assert steps[0]["goal"] == "warm it."
    assert [round(3 * step["progress"], 9) for step in steps] == [0, 0, 0, 0, 1, 1, 2, 3]
    write_records(path, [label(), label("a/b")])
    assert re.search(
        r'alfworld.jsonl\D+2: no test game is called "a/b"',
        refusal(data, "--agentboard.tasks", path),
    )
