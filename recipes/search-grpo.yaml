# A new tiny model copies a player who can look one fact up, but searches at random when a question
# takes two. GRPO then teaches it to chain searches. The documents are invented, and nothing is
# downloaded.
version: 1

variables:
  split: test

defaults:
  env: search:generated
  system: ""
  max_new_tokens: 12
  lora_rank: 0
  beta2: 0.98
  schedule: linear

stages:
  play: {command: collect, expert: true, lookup.expert: aimless, episodes: 80000}

  start: {command: init, data: "${play}", dim: 64, layers: 2, heads: 4, max_context: 256}

  clone:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${play}
    batch_size: 16
    lr: 3e-3
    warmup: 20
    save_every: 0

  before: {command: eval, model: "${clone}", split: "${split}", temperature: 0}

  grpo:
    command: train
    method: grpo
    model: ${clone}
    steps: 400
    batch_size: 16
    group_size: 8
    lr: 5e-4
    kl: 0.02
    episodes_every: 50
    eval_every: 50
    eval_episodes: 192

  after: {command: eval, model: "${grpo}", split: "${split}", temperature: 0, show: 1}

  control:
    command: eval
    model: ${grpo}
    split: ${split}
    temperature: 0
    lookup.results: unrelated
