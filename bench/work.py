"""The work that both sides of a benchmark do, stated in tokens."""

from dataclasses import dataclass

LORA_RANK = 16


class BenchError(Exception):
    """A side failed, or did other work than was asked."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: {found}, but the work calls for {wanted}")


@dataclass(frozen=True)
class Rollouts:
    """Groups of episodes and one update on them. Lengths include the chat template's tokens."""

    group: int
    turns: int
    prompt: int
    reply: int
    observed: int = 0  # between one reply and the next
    fresh: bool = False  # every turn of every episode has its own prompt, and no history
    tasks: int = 1  # each has a group; the counts below are those of one
    roles: int = 1  # in a team each has a group, with a prompt of its own

    @property
    def sampled(self) -> int:
        return self.roles * self.group * self.turns * self.reply

    @property
    def rows(self) -> int:
        """The sequences that a trainer without trees learns from."""
        return self.roles * self.group * (self.turns if self.fresh else 1)

    @property
    def row_tokens(self) -> int:
        later_turns = 0 if self.fresh else self.turns - 1
        return self.prompt + self.reply + later_turns * (self.observed + self.reply)

    @property
    def shared(self) -> int:
        return 0 if self.fresh else self.prompt

    @property
    def tree_tokens(self) -> int:
        return self.roles * self.shared + self.rows * (self.row_tokens - self.shared)

    @property
    def attention_pairs(self) -> int:
        """The sum of depth + 1 over the tree's nodes."""
        trunk = self.shared * (self.shared + 1) // 2
        return trunk + self.rows * (self.row_tokens * (self.row_tokens + 1) // 2 - trunk)


@dataclass(frozen=True)
class Records:
    """One update on unrelated sequences, trained on every token."""

    rows: int
    row_tokens: int

    @property
    def tokens(self) -> int:
        return self.rows * self.row_tokens

    @property
    def trained(self) -> int:
        return self.tokens - self.rows  # nothing predicts a row's first token


@dataclass(frozen=True)
class Inference:
    """A prompt's prefill if `reply` is 0, or else the decoding that follows it."""

    prompt: int
    reply: int = 0
    batch: int = 1
    shared: bool = True
    q8: bool = False

    @property
    def tokens(self) -> int:
        return self.batch * (self.reply or self.prompt)


@dataclass(frozen=True)
class Crowd:
    """Clients of a server. Each request has the same system prompt, and a message of its own."""

    clients: int
    system: int
    user: int
    reply: int  # on average
    each: int = 0  # requests for each client in a timed round


@dataclass(frozen=True)
class Sizes:
    grpo: Rollouts
    turns: Rollouts
    fresh: Rollouts
    team: Rollouts
    sft: Records
    large: Records
    decode: Inference
    perplexity: Records
    serve: Crowd
    soak: Crowd
    soak_seconds: float


FULL = Sizes(
    grpo=Rollouts(group=8, turns=1, prompt=512, reply=64),
    turns=Rollouts(group=8, turns=6, prompt=512, reply=16, observed=48),
    fresh=Rollouts(group=8, turns=2, prompt=256, reply=16, fresh=True),
    team=Rollouts(group=4, turns=1, prompt=256, reply=64, roles=2),
    sft=Records(rows=4, row_tokens=512),
    large=Records(rows=1, row_tokens=4096),
    decode=Inference(prompt=512, reply=32),
    perplexity=Records(rows=32, row_tokens=512),
    serve=Crowd(clients=16, system=512, user=32, reply=64, each=6),
    soak=Crowd(clients=64, system=128, user=24, reply=24),
    soak_seconds=120,
)
QUICK = Sizes(
    grpo=Rollouts(group=4, turns=1, prompt=32, reply=4),
    turns=Rollouts(group=4, turns=2, prompt=32, reply=4, observed=16),
    fresh=Rollouts(group=4, turns=2, prompt=32, reply=4, fresh=True),
    team=Rollouts(group=4, turns=1, prompt=32, reply=4, roles=2),
    sft=Records(rows=2, row_tokens=32),
    large=Records(rows=1, row_tokens=64),
    decode=Inference(prompt=32, reply=4),
    perplexity=Records(rows=1, row_tokens=32),
    serve=Crowd(clients=4, system=64, user=8, reply=16, each=2),
    soak=Crowd(clients=8, system=32, user=8, reply=8),
    soak_seconds=4,
)
