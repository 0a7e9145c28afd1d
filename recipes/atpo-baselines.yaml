# What atpo.yaml is compared with: the same start, optimiser, KL weight and budget of sampled tokens,
# and about as many tokens in a step. Each method keeps its own clips, loss weights and solo steps.
version: 1

variables:
  start: runs/atpo/clone
  split: test
  tokens: 8000000

defaults:
  env: dialogue:generated
  model: ${start}
  split: ${split}
  max_new_tokens: 8
  temperature: 1
  sampled_tokens: ${tokens}
  mini_batches: 2
  lora_rank: 0
  lr: 6e-4
  beta2: 0.98
  schedule: linear
  final_lr_share: 0.3
  kl: 0.01
  critic.lora_rank: 0
  critic.lr: 1e-3
  critic.beta2: 0.98
  critic.clip: 0
  episodes_every: 50

stages:
  treepo: {command: train, method: treepo, batch_size: 48, tree.leaves: 16}
  after_treepo: {command: eval, model: "${treepo}"}

  ppo_turn: {command: train, method: ppo, critic.positions: 2, batch_size: 448, group_size: 1}
  after_ppo_turn: {command: eval, model: "${ppo_turn}"}

  ppo_token: {command: train, method: ppo, ppo.gae: token, batch_size: 448, group_size: 1}
  after_ppo_token: {command: eval, model: "${ppo_token}"}

  grpo: {command: train, method: grpo, batch_size: 14, group_size: 32}
  after_grpo: {command: eval, model: "${grpo}"}
