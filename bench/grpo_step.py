"""Times one whole GRPO step of Espalier and of TRL, in turns, on the same model and prompt.

The model has SmolLM2-135M's shape and tokenizer, and random weights. A step samples 8 replies of 64
tokens to one 512-token prompt, and updates a LoRA of rank 16 on all linear layers, with no KL.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from reward_worker import reward

HERE = Path(__file__).resolve().parent
SHAPE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, REPLIES, REPLY_TOKENS, RANK = 512, 8, 64, 16


def chat(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]


def prepare(folder: Path) -> None:
    """Writes the model, and a prompt that the chat template makes exactly 512 tokens."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(SHAPE)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(SHAPE)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")

    def length(prompt: str) -> int:
        return len(
            tokenizer.apply_chat_template(chat(prompt), add_generation_prompt=True).input_ids
        )

    prompt = "the" + " garden" * (PROMPT_TOKENS - length("the"))
    assert length(prompt) == PROMPT_TOKENS
    (folder / "prompt.txt").write_text(prompt)


def espalier_step(program: Path, folder: Path, threads: int) -> float:
    """The seconds of a run's second step; like TRL's first, its first warms up."""
    worker = shlex.join(
        [sys.executable, str(HERE / "reward_worker.py"), str(folder / "prompt.txt")]
    )
    with tempfile.TemporaryDirectory() as out:
        options = {
            "method": "grpo",
            "model": folder / "model",
            "env": f"exec:{worker}",
            "out": out,
            "steps": 2,
            "batch-size": 1,
            "group-size": REPLIES,
            "max-new-tokens": REPLY_TOKENS,
            "lora-rank": RANK,
            "threads": threads,
        }
        flags = [f"--{key}={value}" for key, value in options.items()]
        subprocess.run([str(program), "train", *flags], check=True, capture_output=True)
        step = json.loads((Path(out) / "metrics.jsonl").read_text().splitlines()[-1])
    assert step["tokens_sampled"] == REPLIES * REPLY_TOKENS, "a reply ended early"
    assert step["tokens_computed"] > PROMPT_TOKENS + (REPLIES - 1) * REPLY_TOKENS, (
        "work was skipped"
    )
    return float(step["seconds"])


def trl_steps(folder: Path, count: int, after_step: Callable[[float], None]) -> None:
    class Clock(transformers.TrainerCallback):
        began = 0.0

        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            self.began = time.perf_counter()

        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            after_step(time.perf_counter() - self.began)

    def rewards(completions: list[Any], completion_ids: list[Any], **kwargs: Any) -> list[float]:
        assert [len(ids) for ids in completion_ids] == [REPLY_TOKENS] * REPLIES
        return [reward(completion[0]["content"]) for completion in completions]

    # TRL's fastest settings on a CPU: fp32, one sequence at a time, nothing recomputed.
    settings = trl.GRPOConfig(
        output_dir=str(folder / "trl"),
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=REPLIES,
        num_generations=REPLIES,
        max_completion_length=REPLY_TOKENS,
        generation_kwargs={"min_new_tokens": REPLY_TOKENS},
        beta=0.0,
        max_steps=count,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompts = [chat((folder / "prompt.txt").read_text())] * count
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    trainer = trl.GRPOTrainer(
        model=model,
        reward_funcs=rewards,
        args=settings,
        train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
        peft_config=peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        callbacks=[Clock()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parent / "build" / "espalier")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(f"TRL {trl.__version__}, torch {torch.__version__}, {args.threads} threads", flush=True)
    ratios: list[float] = []
    warmed_up = False

    with tempfile.TemporaryDirectory() as name:

        def compare(theirs: float) -> None:
            nonlocal warmed_up
            if warmed_up:
                ours = espalier_step(args.program, Path(name), args.threads)
                ratios.append(theirs / ours)
                print(f"TRL {theirs:.1f} s, Espalier {ours:.2f} s: {ratios[-1]:.1f}x", flush=True)
            warmed_up = True

        prepare(Path(name))
        trl_steps(Path(name), 1 + args.rounds, compare)
    print(f"median {statistics.median(ratios):.1f}x, from {min(ratios):.1f} to {max(ratios):.1f}")


if __name__ == "__main__":
    main()
