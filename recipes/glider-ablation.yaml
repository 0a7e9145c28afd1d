# What glider.yaml is compared with: the other ways to spend 1,600 steps on its episodes, from its
# new model and with its settings.
version: 1

variables:
  data: ../shared/data # holds alfworld/
  run: runs/glider
  split: test

defaults:
  env: alfworld:${data}/alfworld
  alfworld.text: terse
  alfworld.generate: true
  alfworld.kinds: clean,heat,cool,lamp
  split: ${split}
  episodes: 402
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
  model: ${run}/start
  data: ${run}/expert.jsonl
  medium_data: ["${run}/medium_1.jsonl", "${run}/medium_2.jsonl"]
  steps: 1600
  lora_rank: 0
  batch_size: 8
  medium_ratio: 2
  lr: 2e-3
  beta2: 0.98
  warmup: 50
  schedule: linear
  save_every: 0

stages:
  flat_rl: {command: train, method: glider, strategy: act, env: null, gamma: 0.8, glider.expectile: 0.7, glider.lambda: 0.1, critic.lr: 1e-3}
  after_flat_rl: {command: eval, model: "${flat_rl}"}

  flat_clone: {command: train, method: glider-bc, strategy: act, env: null, steps: 400}
  flat_both: {command: train, method: glider, model: "${flat_clone}", env: null, steps: 1200, gamma: 0.8, glider.expectile: 0.7, glider.lambda: 0.1, critic.lr: 1e-3}
  after_flat_both: {command: eval, model: "${flat_both}"}

  clone: {command: train, method: glider-bc, env: null}
  after_clone: {command: eval, model: "${clone}"}

  rl: {command: train, method: glider, env: null, gamma: 0.8, glider.expectile: 0.7, glider.lambda: 0.1, critic.lr: 1e-3}
  after_rl: {command: eval, model: "${rl}"}

  # What someone would get who can tell the expert's episodes from the rest.
  flat_expert: {command: train, method: glider-bc, strategy: act, env: null, medium_data: null}
  after_flat_expert: {command: eval, model: "${flat_expert}"}

  # The last stage of glider.yaml with every weight at 1: its executor too clones only the expert.
  unweighted: {command: train, method: glider, model: "${run}/clone", env: null, steps: 1200, gamma: 0.8, glider.expectile: 0.7, glider.lambda: 1e6, critic.lr: 1e-3}
  after_unweighted: {command: eval, model: "${unweighted}"}
