# GLIDER with new tiny models in ALFWorld. A flat agent clones episodes of mixed quality; a planner
# and an executor clone the same, and then learn from them by offline RL.
version: 1

variables:
  data: ../shared/data # holds alfworld/
  split: test

defaults:
  env: alfworld:${data}/alfworld
  alfworld.text: terse
  alfworld.generate: true
  alfworld.kinds: clean,heat,cool,lamp
  system: ""
  planner.instruction: ""
  planner.sees_commands: false
  executor.instruction: ""
  executor.max_turns: 12
  window: 0
  max_turns: 30
  max_new_tokens: 10
  temperature: 0.7
  overflow: drop
  overlong: truncate
  lora_rank: 0
  batch_size: 8
  medium_ratio: 2
  lr: 2e-3
  beta2: 0.98
  warmup: 50
  schedule: linear
  save_every: 0

stages:
  gold: {command: collect, expert: true, successes_only: true, episodes: 2000}
  expert: {command: cut, data: "${gold}", env: null}
  start: {command: init, data: "${expert}", env: null, dim: 96, layers: 3, heads: 3, max_context: 256}

  # A weak clone of each half's expert plays the other half.
  gold_1: {command: collect, expert: true, successes_only: true, episodes: 1000, half: 1}
  expert_1: {command: cut, data: "${gold_1}", env: null}
  weak_1: {command: train, method: glider-bc, model: "${start}", env: null, data: "${expert_1}", steps: 300, batch_size: 4}
  medium_1: {command: collect, model: "${weak_1}", half: 2, episodes: 1000, temperature: 0.5, max_turns: 15}

  gold_2: {command: collect, expert: true, successes_only: true, episodes: 1000, half: 2}
  expert_2: {command: cut, data: "${gold_2}", env: null}
  weak_2: {command: train, method: glider-bc, model: "${start}", env: null, data: "${expert_2}", steps: 300, batch_size: 4}
  medium_2: {command: collect, model: "${weak_2}", half: 1, episodes: 1000, temperature: 0.5, max_turns: 15}

  flat:
    command: train
    method: glider-bc
    strategy: act
    model: ${start}
    env: null
    data: ${expert}
    medium_data: ["${medium_1}", "${medium_2}"]
    steps: 1600

  before: {command: eval, model: "${flat}", split: "${split}", episodes: 402}

  clone:
    command: train
    method: glider-bc
    model: ${start}
    env: null
    data: ${expert}
    medium_data: ["${medium_1}", "${medium_2}"]
    steps: 400

  offline:
    command: train
    method: glider
    model: ${clone}
    env: null
    data: ${expert}
    medium_data: ["${medium_1}", "${medium_2}"]
    steps: 1200
    gamma: 0.8
    glider.expectile: 0.7
    glider.lambda: 0.1
    critic.lr: 1e-3

  after: {command: eval, model: "${offline}", split: "${split}", episodes: 402}
