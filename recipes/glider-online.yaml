# GLIDER's last stage, with a new tiny model in ALFWorld. A planner and an executor learn five kinds
# of task from an expert's episodes, and then the sixth from their own play.
version: 1

variables:
  data: ../shared/data # holds alfworld/
  split: test
  kinds: two,clean,heat,cool,lamp
  new_kind: place

defaults:
  env: alfworld:${data}/alfworld
  alfworld.text: terse
  alfworld.generate: true
  alfworld.kinds: ${kinds}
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
  lr: 2e-3
  beta2: 0.98
  warmup: 50
  schedule: linear
  save_every: 0

stages:
  # Only for the vocabulary, which must have the new kind's words too.
  sample: {command: collect, expert: true, episodes: 2000, alfworld.kinds: all}
  words: {command: cut, data: "${sample}", env: null}
  start: {command: init, data: "${words}", env: null, dim: 96, layers: 3, heads: 3, max_context: 256}

  gold: {command: collect, expert: true, successes_only: true, episodes: 2000}
  expert: {command: cut, data: "${gold}", env: null}
  clone: {command: train, method: glider-bc, model: "${start}", env: null, data: "${expert}", steps: 600}

  offline:
    command: train
    method: glider
    model: ${clone}
    env: null
    data: ${expert}
    steps: 200
    gamma: 0.8
    glider.expectile: 0.7
    glider.lambda: 0.1
    critic.lr: 1e-3

  before: {command: eval, model: "${offline}", alfworld.kinds: "${new_kind}", split: "${split}", episodes: 402}

  online:
    command: train
    method: glider-online
    model: ${offline}
    data: ${expert}
    alfworld.kinds: ${new_kind}
    steps: 200
    lr: 1e-3
    warmup: 20
    online.replay: 128
    online.episodes: 64
    online.updates: 8
    gamma: 0.8
    glider.expectile: 0.7
    glider.lambda: 0.1
    critic.lr: 1e-3

  after: {command: eval, model: "${online}", alfworld.kinds: "${new_kind}", split: "${split}", episodes: 402}
