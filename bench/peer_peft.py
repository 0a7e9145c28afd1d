"""The peer for SFT and for steps of several turns: a plain loop over transformers and PEFT.

Prompts and observations are random ids, so the peer is spared the template and the tokenizer.
"""

import inspect
import time

import peer
import peft
import torch
import transformers
from work import LORA_RANK, Records, Rollouts, expect


class Policy:
    def __init__(self, base: transformers.PreTrainedModel) -> None:
        self.micro_batch = 4 if base.dtype == torch.bfloat16 else 1  # the fastest on a CPU
        # Older releases, as on many clusters, have another name for it.
        takes = inspect.signature(base.forward).parameters
        self.cache_argument = "cache" if "cache" in takes else "past_key_values"
        lora = peft.LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
        self.model = peft.get_peft_model(base, lora, autocast_adapter_dtype=False)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.AdamW(self.weights, lr=1e-4, weight_decay=0, fused=True)

    def random_ids(self, rows: int, tokens: int) -> torch.Tensor:
        return torch.randint(self.model.config.vocab_size, (rows, tokens))

    def new_cache(self) -> transformers.Cache:
        return transformers.DynamicCache(config=self.model.config)

    def read(self, ids: torch.Tensor, cache: transformers.Cache) -> torch.Tensor:
        """Adds ids to the cache, and returns the logits of the next token."""
        given = {self.cache_argument: cache}
        return self.model(input_ids=ids, logits_to_keep=1, **given).logits[:, -1]

    def reply(self, logits: torch.Tensor, cache: transformers.Cache, tokens: int) -> torch.Tensor:
        """Samples a reply for each row. Its last token is not yet in the cache."""
        ids = [torch.multinomial(logits.softmax(-1), 1)]
        while len(ids) < tokens:
            ids.append(torch.multinomial(self.read(ids[-1], cache).softmax(-1), 1))
        return torch.cat(ids, 1)

    def episodes(self, work: Rollouts) -> torch.Tensor:
        """A row for each episode. The prompt is read once, and the cache kept between turns."""
        cache = self.new_cache()
        prompt = self.random_ids(1, work.prompt)
        logits = self.read(prompt, cache).expand(work.group, -1)
        cache.batch_repeat_interleave(work.group)
        parts = [prompt.expand(work.group, -1), self.reply(logits, cache, work.reply)]
        for _ in range(work.turns - 1):
            observed = self.random_ids(work.group, work.observed)
            logits = self.read(torch.cat([parts[-1][:, -1:], observed], 1), cache)
            parts += [observed, self.reply(logits, cache, work.reply)]
        expect("tokens in the cache", cache.get_seq_length(), work.row_tokens - 1)
        return torch.cat(parts, 1)

    def fresh_turn(self, work: Rollouts) -> torch.Tensor:
        cache = self.new_cache()
        prompts = self.random_ids(work.group, work.prompt)
        return torch.cat([prompts, self.reply(self.read(prompts, cache), cache, work.reply)], 1)

    def update(self, rows: torch.Tensor, trained: torch.Tensor, advantages: torch.Tensor) -> int:
        """Learns the tokens at positions `trained` of every row, and returns their count."""
        count = 0
        self.optimiser.zero_grad()
        parts = zip(rows.split(self.micro_batch), advantages.split(self.micro_batch), strict=True)
        for ids, weights in parts:
            logits = self.model(input_ids=ids, use_cache=False, logits_to_keep=trained - 1).logits
            targets = ids[:, trained].flatten()
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), targets, reduction="none"
            )
            ((losses.view(len(ids), -1).mean(1) * weights).sum() / len(rows)).backward()
            count += len(losses)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.optimiser.step()
        return count

    def rl_step(self, work: Rollouts) -> tuple[int, int]:
        self.model.merge_adapter()  # sampling is faster without the adapter's own products
        with torch.inference_mode():
            if work.fresh:
                rows = torch.cat([self.fresh_turn(work) for _ in range(work.turns)])
            else:
                rows = self.episodes(work)
        self.model.unmerge_adapter()
        starts = range(work.prompt, rows.shape[1], work.reply + work.observed)
        replies = torch.cat([torch.arange(start, start + work.reply) for start in starts])
        # In a step's only update every ratio is 1, and GRPO's gradient is the plain one.
        rewards = torch.rand(work.group)
        advantages = ((rewards - rewards.mean()) / rewards.std()).repeat(len(rows) // work.group)
        return rows.numel(), self.update(rows.clone(), replies, advantages)

    def sft_step(self, work: Records) -> tuple[int, int]:
        rows = self.random_ids(work.rows, work.row_tokens)
        return rows.numel(), self.update(
            rows, torch.arange(1, work.row_tokens), torch.ones(work.rows)
        )


def main() -> None:
    folder, dtype, fields = peer.arguments()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    # sdpa beats eager attention.
    base = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="sdpa"
    )
    policy = Policy(base)
    while True:
        peer.await_turn()
        began = time.perf_counter()
        if "turns" in fields:
            tokens, trained = policy.rl_step(Rollouts(**fields))
        else:
            tokens, trained = policy.sft_step(Records(**fields))
        peer.report(time.perf_counter() - began, tokens, trained)


if __name__ == "__main__":
    main()
