# NOT RUN at this size: it needs large GPUs. The tests run it with a tiny model.
# The Llama 3 actor clones the experts of ALFWorld and ScienceWorld, and then learns by RL. It is
# scored on the five benchmarks, alone and with a thinker. The amounts and batch sizes are our own.
version: 1

variables:
  model: meta-llama/Meta-Llama-3-8B-Instruct
  thinker: runs/thinker-7b/thinker # from ttexplore-thinker-7b.yaml; or an endpoint
  data: data # alfworld/, pddl/, stories/, layouts.jsonl and agentboard/; see docs/ttexplore.md
  in_domain: mix:alfworld:${data}/alfworld + scienceworld:all
  benchmarks: ${in_domain} + babyai:${data}/layouts.jsonl + pddl:${data}/pddl + jericho:${data}/stories

defaults:
  env: ${in_domain}
  agentboard.tasks: ${data}/agentboard

stages:
  before: {command: eval, env: "${benchmarks}", model: "${model}", strategy: react}

  expert: {command: collect, expert: true, episodes: 4000, successes_only: true}

  clone:
    command: train
    method: sft
    model: ${model}
    env: null
    data: ${expert}
    overlong: truncate
    lora_rank: 0
    batch_size: 32
    epochs: 3
    lr: 1e-5
    schedule: cosine

  actor:
    command: train
    method: ttexplore
    train_actor_or_thinker: actor
    model: ${clone}
    lora_rank: 0
    batch_size: 16
    steps: 600

  after:
    command: eval
    env: ${benchmarks}
    model: ${actor}
    thinker.model: ${thinker}
    strategy: react,ttexplore
