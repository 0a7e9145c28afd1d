# Trains clerk.py through its URL. The test split asks about goods that training never names.
# Run it from the folder that holds examples/, after `pip install openai`.
version: 1

variables:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  agent: python3 examples/clerk.py

defaults:
  env: agent:${agent}
  model: ${model}
  temperature: 1
  max_new_tokens: 32

stages:
  before:
    command: eval
    episodes: 100

  grpo:
    command: train
    method: grpo
    steps: 36
    batch_size: 4
    group_size: 8
    lr: 5e-4

  after:
    command: eval
    model: ${grpo}
    episodes: 100
