version: 1

defaults:
  env: locks:4
  system: ""
  window: 1
  max_new_tokens: 4
  thinker.request: ""
  thinker.sees_advice: false
  thinker.max_new_tokens: 40

stages:
  play:
    command: collect
    expert: true
    noise: 0.6
    thinker.scripted: true
    episodes: 2000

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
    episodes: 400
    split: dev

  taught:
    command: collect
    model: ${actor}
    thinker.scripted: true
    episodes: 2000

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
    eval_every: 250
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
    episodes: 400
    split: dev
    show: 2
