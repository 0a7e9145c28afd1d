# A new tiny model copies weak play in a BabyAI room, then improves by GRPO. Nothing is downloaded.
version: 1

defaults:
  env: babyai:GoToLocal
  babyai.text: terse
  strategy: act
  system: ""
  window: 0 # the goal and the latest view
  max_turns: 5
  max_new_tokens: 8

stages:
  start:
    command: init

  weak_play:
    command: collect
    expert: true
    noise: 0.95
    episodes: 12000

  clone:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${weak_play}
    lora_rank: 0
    batch_size: 8
    lr: 2e-3
    warmup: 20
    schedule: cosine
    final_lr_share: 0.1
    save_every: 0

  before:
    command: eval
    model: ${clone}
    episodes: 200
    temperature: 1

  grpo:
    command: train
    method: grpo
    model: ${clone}
    lora_rank: 0
    steps: 1200
    batch_size: 16
    group_size: 4
    lr: 6e-4
    kl: 0.02 # keeps turning alive until the model can tell when it is needed
    schedule: linear
    eval_every: 200
    eval_episodes: 200
    eval_temperature: 1

  after:
    command: eval
    model: ${grpo}
    episodes: 200
    temperature: 1
    show: 1
