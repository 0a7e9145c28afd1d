"""The peer for a single-turn GRPO step: TRL's GRPOTrainer."""

import time
from typing import Any

import datasets
import models
import peer
import peft
import transformers
import trl
from work import LORA_RANK, Rollouts
from worker import reward

STEPS = 1000  # more than any run has rounds


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    began = 0.0
    tokens = 0
    trained = 0

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        peer.await_turn()
        self.began = time.perf_counter()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        peer.report(time.perf_counter() - self.began, self.tokens, self.trained)
        self.tokens = self.trained = 0


def main() -> None:
    folder, dtype, fields = peer.arguments()
    work = Rollouts(**fields)
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    clock = Clock()

    def length(prompt: list[dict[str, str]]) -> int:
        return len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True).input_ids)

    def rewards(prompts: Any, completions: Any, completion_ids: Any, **kwargs: Any) -> list[float]:
        clock.trained = sum(map(len, completion_ids))
        clock.tokens = clock.trained + sum(map(length, prompts))
        return [reward(completion[0]["content"]) for completion in completions]

    # TRL's fastest settings on a CPU: no autocast, one sequence at a time, nothing recomputed.
    settings = trl.GRPOConfig(
        output_dir=str(folder.with_name("trl")),
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=work.group,
        num_generations=work.group,
        max_completion_length=work.reply,
        beta=0.0,
        max_steps=STEPS,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompt = models.chat("the" + " garden" * (work.prompt - length(models.chat("the"))))
    trainer = trl.GRPOTrainer(
        model=transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype),
        processing_class=tokenizer,
        reward_funcs=rewards,
        args=settings,
        train_dataset=datasets.Dataset.from_dict({"prompt": [prompt] * STEPS}),
        peft_config=peft.LoraConfig(
            r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear"
        ),
        callbacks=[clock],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    main()
