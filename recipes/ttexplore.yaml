# A small actor, who remembers three turns, faces locked doors whose rules differ from task to task.
# A thinker learns to work the rules out from the history: first by imitating a scripted teacher,
# and then from whether its advice gets the frozen actor further.
version: 1

variables:
  split: test

defaults:
  env: locks:4
  system: ""
  window: 3
  max_new_tokens: 4
  thinker.request: ""
  thinker.sees_advice: false
  thinker.max_new_tokens: 40

stages:
  play:
    command: collect
    expert: true
    noise: 0.35
    thinker.scripted: true
    thinker.every: 4
    episodes: 5000

  start:
    command: init
    data: ${play}
    env: null
    dim: 96
    layers: 3
    max_context: 512

  actor:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${play}
    lora_rank: 0
    batch_size: 2
    lr: 2e-3
    warmup: 50
    schedule: cosine
    final_lr_share: 0.1

  before:
    command: eval
    model: ${actor}
    episodes: 500
    split: ${split}

  taught:
    command: collect
    model: ${actor}
    thinker.scripted: true
    episodes: 4000

  thoughts:
    command: thoughts
    data: ${taught}

  cold:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${thoughts}/train.jsonl
    eval_data: ${thoughts}/dev.jsonl
    eval_every: 500
    lora_rank: 0
    batch_size: 8
    epochs: 3
    lr: 2e-3
    warmup: 50
    schedule: cosine
    final_lr_share: 0.1

  sft_only:
    command: eval
    model: ${actor}
    thinker.model: ${cold}
    episodes: 500
    split: ${split}
    show: 2

  expert:
    command: collect
    expert: true
    episodes: 1500

  subtasks:
    command: subtasks
    data: ${expert}

  sifted:
    command: sift
    model: ${actor}
    data: ${subtasks}
