# A small actor, who remembers three turns, faces locked doors whose rules differ from task to task.
# A thinker learns to work the rules out from the history: first by imitating a scripted teacher,
# and then from whether its advice gets the frozen actor further.
version: 1

variables:
  split: test
  tasks: 500

defaults:
  env: locks:4
  system: ""
  window: 3
  max_new_tokens: 4
  thinker.request: ""
  thinker.sees_advice: false
  thinker.max_new_tokens: 40

stages:
  play:
    command: collect
    expert: true
    noise: 0.35
    thinker.scripted: true
    thinker.every: 4
    episodes: 5000

  start:
    command: init
    data: ${play}
    env: null
    dim: 96
    layers: 3
    max_context: 512

  actor:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${play}
    lora_rank: 0
    batch_size: 2
    lr: 2e-3
    warmup: 50
    schedule: cosine
    final_lr_share: 0.1

  before:
    command: eval
    model: ${actor}
    split: ${split}
    episodes: ${tasks}

  taught:
    command: collect
    model: ${actor}
    thinker.scripted: true
    episodes: 4000

  thoughts: {command: thoughts, data: "${taught}"}

  cold:
    command: train
    method: sft
    model: ${start}
    env: null
    data: ${thoughts}/train.jsonl
    eval_data: ${thoughts}/dev.jsonl
    eval_every: 1000
    lora_rank: 0
    batch_size: 8
    epochs: 3
    lr: 2e-3
    warmup: 50
    schedule: cosine
    final_lr_share: 0.1

  sft_only:
    command: eval
    model: ${actor}
    thinker.model: ${cold}
    split: ${split}
    episodes: ${tasks}

  subtasks: {command: subtasks, data: "${taught}"}

  sifted: {command: sift, model: "${actor}", data: "${subtasks}", easy_steps: 4, hard_steps: 8}

  one_node:
    command: train
    method: ttexplore
    model: ${actor}
    thinker.model: ${cold}
    data: ${sifted}
    lora_rank: 0
    steps: 500
    lr: 2e-4
    schedule: linear

  one_node_only:
    command: eval
    model: ${actor}
    thinker.model: ${one_node}
    split: ${split}
    episodes: ${tasks}

  many_nodes: # from where the actor gets stuck by itself, so the thinker meets its own mistakes
    command: train
    method: ttexplore
    model: ${actor}
    thinker.model: ${one_node}
    only_one_deepthink_node: false
    easy_steps: 6
    hard_steps: 24
    control: false
    lora_rank: 0
    steps: 400
    lr: 2e-4
    schedule: linear

  after:
    command: eval
    model: ${actor}
    thinker.model: ${many_nodes}
    show: 1
    split: ${split}
    episodes: ${tasks}

  irrelevant: # the same thoughts, each given at a random moment of a random task
    command: eval
    model: ${actor}
    thinker.random: ${after}
    split: ${split}
    episodes: ${tasks}

  sampled: # chance alone breaks some loops
    command: eval
    model: ${actor}
    temperature: 1
    split: ${split}
    episodes: ${tasks}

  five:
    command: eval
    model: ${actor}
    thinker.model: ${many_nodes}
    strategy: react,ttexplore,reflexion,best-of-n,ttexplore-best-of-n
    split: ${split}
    episodes: ${tasks}
