"""The peer for a MAGRPO step: CoMLRL's trainer, with an adapter for each of its two models."""

import time
from typing import Any

import datasets
import peer
import peft
import transformers
from comlrl.trainers.reinforce.magrpo import MAGRPOConfig, MAGRPOTrainer
from work import LORA_RANK, Rollouts
from worker import reward


class Counting(MAGRPOTrainer):  # type: ignore[misc]
    tokens = 0
    trained = 0

    def _compute_loss_with_gradients(self, agent: Any, data: Any, returns: Any) -> Any:
        replies = data["completion_input_ids"][0]
        self.trained += sum(map(len, replies))
        self.tokens += sum(data["prompt_input_ids"].shape[1] + len(reply) for reply in replies)
        return super()._compute_loss_with_gradients(agent, data, returns)


def main() -> None:
    folder, dtype, fields = peer.arguments()
    work = Rollouts(**fields)
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    lora = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
    load = transformers.AutoModelForCausalLM.from_pretrained
    prompt = "the" + " garden" * (work.prompt - 1)
    trainer = Counting(
        agents=[peft.get_peft_model(load(folder, dtype=dtype), lora) for _ in range(work.roles)],
        num_agents=work.roles,
        tokenizer=tokenizer,
        train_dataset=datasets.Dataset.from_dict({"prompt": [prompt]}),
        reward_func=lambda first, second: [reward(first[0] + second[0])],
        args=MAGRPOConfig(
            num_train_epochs=1,
            num_agents=work.roles,
            num_generations=work.group,
            max_new_tokens=work.reply,
            num_turns=1,
            rollout_buffer_size=1,
            eval_interval=0,
            temperature=1.0,
            top_p=1.0,
            top_k=None,
        ),
    )
    trainer.verbose = False
    while True:
        peer.await_turn()
        trainer.tokens = trainer.trained = 0
        began = time.perf_counter()
        trainer.train()
        peer.report(time.perf_counter() - began, trainer.tokens, trainer.trained)


if __name__ == "__main__":
    main()
