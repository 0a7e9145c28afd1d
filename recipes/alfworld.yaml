# A new small model clones a searching expert on new tasks in ALFWorld's seen rooms, then improves
# by GiGPO. It is scored on the 134 unseen games.
version: 1

variables:
  data: ../shared/data # holds alfworld/

defaults:
  env: alfworld:${data}/alfworld
  alfworld.text: terse
  alfworld.generate: true
  strategy: act
  system: ""
  window: 0 # the goal and the latest view
  max_turns: 50
  max_new_tokens: 6

stages:
  start:
    command: init
    dim: 144
    layers: 4
    max_context: 256

  play:
    command: collect
    expert: true
    noise: 0.05
    episodes: 30000

  clone:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${play}
    lora_rank: 0
    batch_size: 4
    lr: 1.5e-3
    warmup: 100
    schedule: cosine
    final_lr_share: 0.1

  before:
    command: eval
    model: ${clone}
    temperature: 0.4

  gigpo:
    command: train
    method: gigpo
    model: ${clone}
    lora_rank: 0
    steps: 200
    batch_size: 8
    group_size: 8
    lr: 1e-4
    kl: 0.01
    schedule: linear
    eval_every: 50
    eval_episodes: 140
    eval_temperature: 0.4

  after:
    command: eval
    model: ${gigpo}
    temperature: 0.4
    show: 1
