"""Writes models with random bf16 weights, and finds texts of exact lengths in their tokens."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from worker import GOAL

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# SmolLM2's template without its default system message, which unrelated prompts would share.
TEMPLATE = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TINY = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 256,
}
QWEN_1_5B = {
    "num_hidden_layers": 28,
    "hidden_size": 1536,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "intermediate_size": 8960,
    "vocab_size": 151936,
}


@dataclass(frozen=True)
class Model:
    folder: Path
    vocabulary: int
    words: Path  # each is one token after a space
    prompt_overhead: int  # the tokens that the template and the goal add to a prompt's words
    turn_overhead: int  # those that it adds to a later observation's


def chat(*texts: str) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


def load_tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(SMOLLM2)


def small_config(quick: bool) -> Any:
    return transformers.AutoConfig.from_pretrained(SMOLLM2, **(TINY if quick else {}))


def large_config(quick: bool) -> Any:
    return transformers.Qwen2Config(**QWEN_1_5B | (TINY if quick else {}), tie_word_embeddings=True)


def random_network(config: Any) -> Any:
    with torch.device("meta"):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.to_empty(device="cpu").requires_grad_(False).tie_weights()
    # Drawing billions of numbers is slow, so repeat a pool. Its prime length keeps rows distinct.
    torch.manual_seed(0)
    pool = (0.02 * torch.randn(4_000_037)).bfloat16()
    for index, (name, weight) in enumerate(network.named_parameters()):
        if name.endswith("norm.weight"):
            weight.fill_(1)
            continue
        values = pool.roll(index * 100_003)
        for part in weight.view(-1).split(len(values)):
            part.copy_(values[: len(part)])
    return network


def forbid(network: Any, tokens: list[int]) -> None:
    """Makes tokens too unlikely to be sampled, so that every reply runs to its limit.

    Channel 0 of the residual stream is held constant, and so acts as a bias in the tied head.
    """
    embedding = network.get_input_embeddings().weight
    embedding[:, 0] = 4
    embedding[tokens, 0] = 0
    for layer in network.model.layers:
        layer.self_attn.o_proj.weight[0] = 0
        layer.mlp.down_proj.weight[0] = 0


def write(config: Any, folder: Path) -> Model:
    transformers.logging.disable_progress_bar()
    tokenizer = load_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    network = random_network(config)
    forbid(network, tokenizer.all_special_ids)
    network.save_pretrained(folder)

    words = sorted(t[1:] for t in tokenizer.get_vocab() if re.fullmatch("Ġ[a-z]{8}", t))
    words = [word for word in words if len(tokenizer.tokenize(" " + word)) == 1]
    (folder / "words.txt").write_text("\n".join(words))

    def template_tokens(*texts: str) -> int:
        encoded = tokenizer.apply_chat_template(chat(*texts), add_generation_prompt=True)
        return len(encoded.input_ids) - len(texts)

    word = " " + words[0]
    prompt = template_tokens(f"{GOAL}\n{word}")
    turn = template_tokens(word, word, word) - template_tokens(word)
    return Model(folder, config.vocab_size, folder / "words.txt", prompt, turn)
