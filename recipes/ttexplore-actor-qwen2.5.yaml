# NOT RUN at this size: it needs large GPUs. The tests run it with a tiny model.
# The Qwen2.5 actor goes straight to RL in ALFWorld and ScienceWorld. It is scored on the five
# benchmarks, alone and with a thinker. The run's length and the batch size are our own.
version: 1

variables:
  model: Qwen/Qwen2.5-7B-Instruct
  thinker: runs/thinker-7b/thinker # from ttexplore-thinker-7b.yaml; or an endpoint
  data: data # alfworld/, pddl/, stories/, layouts.jsonl and agentboard/; see docs/ttexplore.md
  in_domain: mix:alfworld:${data}/alfworld + scienceworld:all
  benchmarks: ${in_domain} + babyai:${data}/layouts.jsonl + pddl:${data}/pddl + jericho:${data}/stories

defaults:
  env: ${in_domain}
  agentboard.tasks: ${data}/agentboard

stages:
  before: {command: eval, env: "${benchmarks}", model: "${model}", strategy: react}

  actor:
    command: train
    method: ttexplore
    train_actor_or_thinker: actor
    model: ${model}
    lora_rank: 0
    batch_size: 16
    steps: 600

  after:
    command: eval
    env: ${benchmarks}
    model: ${actor}
    thinker.model: ${thinker}
    strategy: react,ttexplore
