# A pretrained model learns BabyAI's commands from a little weak play, then improves by GRPO.
# Both stages train one LoRA adapter; PEFT loads the result, grpo/adapter.
version: 1

variables:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

defaults:
  env: babyai:GoToLocal
  babyai.text: terse
  strategy: act
  window: 0 # the rules, the goal and the latest view
  max_turns: 5
  max_new_tokens: 8

stages:
  weak_play:
    command: collect
    expert: true
    noise: 0.8
    episodes: 160

  clone:
    command: train
    method: sft
    model: ${model}
    env: null
    data: ${weak_play}
    lora_rank: 16
    batch_size: 4
    lr: 5e-4
    warmup: 4

  before:
    command: eval
    model: ${clone}
    episodes: 200
    temperature: 1

  grpo:
    command: train
    method: grpo
    model: ${clone}
    steps: 100
    batch_size: 8
    group_size: 4
    lr: 1.5e-4
    schedule: linear
    final_lr_share: 0.2
    save_every: 10

  after:
    command: eval
    model: ${grpo}
    episodes: 200
    temperature: 1
    show: 1
