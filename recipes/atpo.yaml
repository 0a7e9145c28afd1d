# A new tiny model copies a doctor who asks at random, then learns by ATPO which questions matter.
# The cases are invented, and nothing is downloaded.
version: 1

variables:
  split: test
  tokens: 8000000

defaults:
  env: dialogue:generated
  max_new_tokens: 8
  temperature: 1
  lora_rank: 0
  beta2: 0.98
  schedule: linear

stages:
  start: {command: init, dim: 64, layers: 2, heads: 4, max_context: 256}

  play: {command: collect, expert: true, dialogue.expert: aimless, episodes: 48000}

  clone:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${play}
    batch_size: 32
    lr: 2e-3
    warmup: 20
    save_every: 0

  before: {command: eval, model: "${clone}", split: "${split}"}

  atpo:
    command: train
    method: atpo
    model: ${clone}
    sampled_tokens: ${tokens}
    batch_size: 64
    mini_batches: 2
    lr: 6e-4
    final_lr_share: 0.3
    tree.candidates: 2
    tree.leaves: 16
    atpo.threshold: 0 # a turn is five tokens, so a pruned one is much of its branch's cost
    critic.lora_rank: 0
    critic.lr: 1e-3
    critic.beta2: 0.98
    critic.clip: 0
    critic.positions: 2
    critic.solo_steps: 150 # a question gets credit only from the critic, which starts knowing nothing
    episodes_every: 50

  after: {command: eval, model: "${atpo}", split: "${split}", show: 1}
