# NOT RUN at this size: it needs large GPUs. The tests run it with a tiny model.
# GLIDER's four stages on ScienceWorld, with its authors' settings and protocol. Their figure is mean_of_kinds.score.
version: 1

variables:
  model: meta-llama/Meta-Llama-3-8B-Instruct # or mistralai/Mistral-7B-Instruct-v0.2, or google/gemma-1.1-7b-it
  tasks: all
  episodes: 0 # of the expert and of each evaluation; 0 is each task once
  medium: 460 # 10 for each type of task, twice

defaults:
  env: scienceworld:${tasks}
  scienceworld.protocol: glider
  max_turns: 50
  max_new_tokens: 32
  temperature: 0.7
  episodes: ${episodes}
  layout: plain
  batch_size: 32
  weight_decay: 0.01
  critic.weight_decay: 0.01
  overlong: truncate

stages:
  gold: {command: collect, expert: true, successes_only: true, max_turns: 400}
  cut: {command: cut, data: "${gold}", env: null}
  expert: {command: convert, data: "${cut}", balance: 120}

  clone:
    command: train
    method: glider-bc
    model: ${model}
    env: null
    data: ${expert}
    lora_targets: q_proj,k_proj,v_proj,o_proj
    epochs: 5

  before: {command: eval, model: "${clone}"}

  # A weaker clone of each half's expert plays the other half.
  gold_1: {command: collect, expert: true, successes_only: true, max_turns: 400, half: 1}
  expert_1: {command: cut, data: "${gold_1}", env: null}
  weak_1:
    command: train
    method: glider-bc
    model: ${model}
    env: null
    data: ${expert_1}
    lora_targets: q_proj,k_proj,v_proj,o_proj
    epochs: 3
  medium_1:
    command: collect
    model: ${weak_1}
    half: 2
    episodes: ${medium}
    max_turns: 100
    max_new_tokens: 16
    temperature: 0.5

  gold_2: {command: collect, expert: true, successes_only: true, max_turns: 400, half: 2}
  expert_2: {command: cut, data: "${gold_2}", env: null}
  weak_2:
    command: train
    method: glider-bc
    model: ${model}
    env: null
    data: ${expert_2}
    lora_targets: q_proj,k_proj,v_proj,o_proj
    epochs: 3
  medium_2:
    command: collect
    model: ${weak_2}
    half: 1
    episodes: ${medium}
    max_turns: 100
    max_new_tokens: 16
    temperature: 0.5

  offline:
    command: train
    method: glider
    model: ${clone}
    env: null
    data: ${expert}
    medium_data: ["${medium_1}", "${medium_2}"]
    epochs: 4
    lr: 1e-5
    critic.lr: 1e-4
    save_every: 100

  after_seen: {command: eval, model: "${offline}", split: dev}
  after: {command: eval, model: "${offline}"}

  online:
    command: train
    method: glider-online
    model: ${offline}
    data: ${expert}
    max_new_tokens: 16
    temperature: 0.5
    overflow: drop
    epochs: 3
    lr: 1e-6
    critic.lr: 1e-5
    glider.expectile: 0.75
    save_every: 100

  after_online: {command: eval, model: "${online}"}
