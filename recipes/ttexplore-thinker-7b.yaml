# NOT RUN at this size: it needs large GPUs. The tests run it with a tiny model.
# Qwen2.5-7B learns to think for a frozen actor in ALFWorld and ScienceWorld, and is scored on the
# five benchmarks. The amounts of data, the batch sizes and the SFT settings are our own.
version: 1

variables:
  model: Qwen/Qwen2.5-7B-Instruct
  actor: meta-llama/Meta-Llama-3-8B-Instruct # or an endpoint
  teacher: http://localhost:8000/v1 # a strong model
  data: data # alfworld/, pddl/, stories/, layouts.jsonl and agentboard/; see docs/ttexplore.md
  in_domain: mix:alfworld:${data}/alfworld + scienceworld:all
  benchmarks: ${in_domain} + babyai:${data}/layouts.jsonl + pddl:${data}/pddl + jericho:${data}/stories

defaults:
  env: ${in_domain}
  agentboard.tasks: ${data}/agentboard
  model: ${actor}

stages:
  taught: {command: collect, thinker.model: "${teacher}", episodes: 4000}

  thoughts: {command: thoughts, data: "${taught}"}

  cold:
    command: train
    method: sft
    model: ${model}
    env: null
    data: ${thoughts}/train.jsonl
    eval_data: ${thoughts}/dev.jsonl
    lora_rank: 0
    batch_size: 32
    epochs: 3
    lr: 1e-5
    schedule: cosine

  expert: {command: collect, model: null, expert: true, episodes: 1000, max_turns: 100}

  subtasks: {command: subtasks, data: "${expert}"}

  sifted: {command: sift, data: "${subtasks}"}

  thinker:
    command: train
    method: ttexplore
    thinker.model: ${cold}
    data: ${sifted}
    lora_rank: 0
    batch_size: 32
    epochs: 3

  five:
    command: eval
    env: ${benchmarks}
    thinker.model: ${thinker}
    strategy: react,ttexplore,reflexion,best-of-n,ttexplore-best-of-n
