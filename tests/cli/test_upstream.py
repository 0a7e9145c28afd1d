"""Configuration files in the form that GLIDER's authors use."""

import json
import re

import pytest
from support import harness, levels

COMMON = {"benchmark": "scienceworld", "max_new_tokens": 9, "do_sample": True, "temperature": 0.5}
COMMON |= {
    "use_lora": True,
    "ds_config": "./zero2.json",
    "env_step_limit": 2,
    "gama": 0.9,
    "seed": 3,
}
RL = {"alg_name": "glider_awac", "model_name": "org/base", "epochs": 1, "eval_freq": 7, "tau": 0.3}
RL |= {"actor_lr": 1e-5, "critic_lr": 2e-4, "weight_tau": 0.75, "use_adv": True}


@pytest.fixture
def use(tmp_path):
    """The keys that were ignored, and the run's options."""

    def use(config, *command, status=0):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(COMMON | config))
        done = harness.run(*command, "--config", path, status=status)
        if status:
            return done.stderr
        ignored = set(re.findall(r'config.json: "(\w+)" is ignored', done.stderr))
        if command[0] != "train":
            return ignored, json.loads(done.stdout)["settings"]
        lines = (command[-1] / "config.yaml").read_text().splitlines()
        pairs = (line.split(": ", 1) for line in lines if re.match(r"[\w.]+: ", line))
        return ignored, {key: json.loads(value) for key, value in pairs}

    return use


def has(options, **wanted):
    return {key: options[key.replace("__", ".")] for key in wanted} == wanted


def test_the_three_stages(use, tiny, tmp_path):
    files, (bc, rl, o2o) = tmp_path / "files", (tmp_path / name for name in ("bc", "rl", "o2o"))
    harness.run(
        "convert",
        "--data",
        levels.data(tmp_path),
        "--format",
        "glider",
        *levels.SHORT,
        "--out",
        files,
    )
    data = ["train", "--data", files / "high_data/expert.json", *levels.SHORT]
    for level in ("high", "low"):
        (files / f"{level}_data/medium 0.json").symlink_to("expert.json")

    config = {
        "alg_name": "glider_bc",
        "mode": "bc",
        "model_name": str(tiny),
        "lr": 1e-3,
        "epochs": 2,
    }
    ignored, options = use(config, *data, "--seed", 5, "--out", bc)
    assert ignored == {
        "benchmark",
        "max_new_tokens",
        "do_sample",
        "temperature",
        "ds_config",
        "env_step_limit",
        "gama",
    }
    assert has(options, method="glider-bc", lr=1e-3, steps=2, seed=5, layout="plain", batch_size=32)
    assert has(options, lora_rank=16, lora_alpha=32, lora_targets="q_proj,k_proj,v_proj,o_proj")

    config = RL | {"mode": "rl", "medium_dataset": ["medium 0.json"]}
    assert "give the run of the stage before" in use(config, *data, "--out", rl, status=2)
    ignored, options = use(config, *data, "--model", bc, "--out", rl)
    assert {"use_adv", "model_name"} < ignored and not {"gama", "weight_tau"} & ignored
    assert has(
        options, method="glider", layout="plain", lr=1e-5, critic__lr=2e-4, gamma=0.9, save_every=7
    )
    assert has(options, glider__target_rate=0.3, glider__expectile=0.75)
    assert options["medium_data"] == [str(files / "high_data/medium 0.json")]

    config |= {"mode": "o2o", "online_data_size": 5, "update_k": 6}
    ignored, options = use(config, *data, *harness.ROOM, "--model", rl, "--out", o2o)
    assert "medium_dataset" in ignored
    assert has(
        options, online__replay=5, online__updates=6, temperature=0.5, max_turns=2, max_new_tokens=9
    )
    (tmp_path / "config.json").unlink()
    harness.run("train", "--resume", "--steps", 2, "--out", o2o)


def test_collection_plays_the_other_half(use, tiny, tmp_path):
    config = {"alg_name": "glider_bc", "half": 0, "collect_vari_num": 1, "do_sample": False}
    flags = ["--model", levels.appraised(tiny), *harness.ROOM, "--json", "--out", tmp_path / "out"]
    ignored, settings = use(config, "collect", *flags)
    assert ignored == {"use_lora", "ds_config", "gama"}
    assert has(settings, half="2", episodes=23, temperature=0, scienceworld__protocol="glider")


def test_a_bad_value_names_the_file_and_the_key(use, tiny, tmp_path):
    flags = ["train", "--data", levels.data(tmp_path), "--model", tiny, "--out", tmp_path / "run"]
    assert 'config.json: "tau": ' in use(RL | {"mode": "rl", "tau": 3}, *flags, status=2)
    assert '"mode" must be' in use({}, *flags, status=2)
