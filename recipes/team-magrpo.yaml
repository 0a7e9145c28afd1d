# Two hunters share a new tiny model and have an adapter each. They clone aimless play, and then
# learn by MAGRPO, from one reward for both.
version: 1

variables:
  split: test

defaults:
  env: hunt:2
  system: ""
  max_new_tokens: 4
  temperature: 1
  save_every: 0

stages:
  start: {command: init, dim: 64, layers: 2, heads: 4, max_context: 192}
  aimless: {command: collect, expert: true, noise: 1, episodes: 8000}
  clone: {command: train, method: sft, model: "${start}", env: null, data: "${aimless}", lora_rank: 0, batch_size: 16, epochs: 3, lr: 3e-3, beta2: 0.98, warmup: 50, schedule: linear}

  before: {command: eval, model: "${clone}", split: "${split}", episodes: 1000}

  team:
    command: train
    method: magrpo
    model: ${clone}
    steps: 200
    batch_size: 16
    group_size: 8
    joint_mode: cross
    lr: 1e-3

  after: {command: eval, model: "${team}", split: "${split}", episodes: 1000}
