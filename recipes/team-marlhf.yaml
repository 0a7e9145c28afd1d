# Two hunters share a new tiny model and have an adapter each. They clone aimless play, and then
# learn by iterative MARLHF: a reward model learns how their answers compare with those of one model
# that writes both, and MARLOO learns from its scores.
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

  # Another new model, with a tokenizer of its own, clones the expert's replies for both roles.
  blank: {command: init, collaboration_mode: centralized, dim: 64, layers: 2, heads: 4, max_context: 256}
  shown: {command: collect, collaboration_mode: centralized, expert: true, episodes: 8000}
  coordinator: {command: train, method: sft, model: "${blank}", env: null, data: "${shown}", lora_rank: 0, batch_size: 8, lr: 3e-3, beta2: 0.98, warmup: 50, schedule: linear}

  team:
    command: train
    method: marlhf
    model: ${clone}
    num_iterations: 4
    preference_tasks: 6000
    preference_num_candidates: 3
    comparator_policy: model
    comparator_model_name: ${coordinator}
    comparator_generation_mode: centralized
    preference_replay_mode: lambda_decay
    preference_replay_lambda: 1
    preference_replay_sample_size: 24000
    reward.model: ${coordinator}
    reward.lora_rank: 0
    reward.epochs: 1
    reward.batch_size: 16
    reward.lr: 2e-3
    reward.beta2: 0.98
    reward.warmup: 20
    reward.schedule: linear
    rl_algorithm: marloo
    reference_kl_enabled: true
    reference_kl_coef: 0.3
    epochs: 1
    batch_size: 16
    group_size: 8
    joint_mode: cross
    lr: 1e-3

  after: {command: eval, model: "${team}", split: "${split}", episodes: 1000}
