"""MAGRPO and MADPO against CoMLRL's own code, on one batch.

CoMLRL leaves each reply's last token out of its log-probability. Given one token more, it scores
the whole reply, and the losses and gradients must then agree.
"""

from types import SimpleNamespace

import pytest
from support import harness, teams

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
reinforce = pytest.importorskip("comlrl.trainers.reinforce.magrpo")
preference = pytest.importorskip("comlrl.trainers.preference.madpo")

STEP = ["--steps", 1, "--lora-rank", 0, "--max-grad-norm", 0, "--beta1", 0, "--system", ""]


def theirs(kind, model, **settings):
    """Their trainer, without what its constructor loads."""
    trainer = object.__new__(kind)
    load = transformers.AutoModelForCausalLM.from_pretrained
    trainer.agents = [load(model, dtype=torch.float32) for _ in range(2)]
    trainer.tokenizers = [transformers.AutoTokenizer.from_pretrained(model)] * 2
    trainer.tokenizers[0].pad_token = None
    trainer.num_agents, trainer.centralized_collaboration = 2, None
    trainer.args = SimpleNamespace(reference_kl_enabled=False, **settings)
    return trainer


def prompt_ids(trainer, episode, role):
    chat = [{"role": "user", "content": episode["turns"][0]["roles"][role]["observation"]}]
    encode = trainer.tokenizers[role].apply_chat_template
    return torch.tensor(encode(chat, add_generation_prompt=True, return_dict=False))


def reply_ids(episode, role, spare):
    return torch.tensor(episode["turns"][0]["roles"][role]["ids"] + [9] * spare)


def assert_gradients(trainer, run):
    for agent, name in zip(trainer.agents, ("actor", "agent_1"), strict=True):
        ours = safetensors.load_file(harness.checkpoint(run, 1) / f"{name}.moment1.safetensors")
        want = torch.cat([p.grad.flatten() for _, p in agent.named_parameters()])
        got = torch.cat([ours[key].flatten() for key, _ in agent.named_parameters()])
        assert (got - want).norm() < 1e-4 * want.norm()


@pytest.mark.parametrize(
    ("method", "mode"),
    [("magrpo", "mean"), ("mareinforce", "raw"), ("marloo", "rloo"), ("maremax", "max")],
)
def test_the_reinforce_family_differs_only_by_fault_1(method, mode, tiny, tmp_path):
    run, flags = tmp_path / "run", [*teams.lengths(tmp_path), "--max-turns", 1, "--batch-size", 1]
    harness.run("train", "--method", method, "--model", tiny, *flags, *STEP, "--out", run)
    episodes = harness.json_lines((run / "episodes.jsonl").read_text())
    trainer = theirs(reinforce.MAGRPOTrainer, tiny, advantage_normalization=method == "magrpo")
    trainer.advantage_mode = mode

    def loss(spare):
        return sum(
            trainer._compute_loss_with_gradients(
                trainer.agents[role],
                {
                    "prompt_input_ids": prompt_ids(trainer, episodes[0], role)[None],
                    "completion_input_ids": [[reply_ids(e, role, spare) for e in episodes]],
                },
                [e["reward"] for e in episodes],
            )
            for role in range(2)
        )

    ours = harness.metrics(run)[0]["loss"]
    assert loss(1).item() == pytest.approx(ours, abs=1e-4)
    assert loss(0).item() != pytest.approx(ours, abs=1e-3)
    loss(1).backward()
    assert_gradients(trainer, run)


def test_madpo_differs_only_by_fault_1(tiny, tmp_path):
    run, flags = tmp_path / "run", [*teams.lengths(tmp_path), "--max-turns", 1, "--dpo-beta", 0.5]
    flags += ["--preference-tasks", 2, "--preference-num-candidates", 3, "--batch-size", 99]
    harness.run("train", "--method", "madpo", "--model", tiny, *flags, *STEP, "--out", run)
    trainer = theirs(preference.MADPOTrainer, tiny, dpo_beta=0.5)

    def losses(spare):
        def tensors(pair, role):
            return SimpleNamespace(
                prompt_input_ids=prompt_ids(trainer, pair["chosen"], role),
                winner_completion_ids=reply_ids(pair["chosen"], role, spare),
                loser_completion_ids=reply_ids(pair["rejected"], role, spare),
            )

        batch = [
            SimpleNamespace(agent_tensors=[tensors(pair, role) for role in range(2)])
            for pair in teams.shard(run)
        ]
        margins = trainer._detached_agent_deltas(batch)
        return [trainer._agent_preference_loss(role, batch, margins) for role in range(2)]

    ours = harness.metrics(run)[0]["loss"]
    assert [loss.item() for loss in losses(1)] == pytest.approx([ours] * 2, abs=1e-5)
    assert losses(0)[0].item() != pytest.approx(ours, abs=1e-4)
    sum(losses(1)).backward()
    assert_gradients(trainer, run)
