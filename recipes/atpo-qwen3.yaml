# NOT RUN at this size: it needs large GPUs. The tests run it with a tiny model.
# ATPO as its authors train Qwen3, scored on their three test sets. The SFT settings are our own.
# Research software: nothing that comes of it is medical advice.
version: 1

variables:
  model: Qwen/Qwen3-1.7B # they also train 4B and 8B
  patient: http://localhost:8000/v1#Qwen/Qwen3-8B
  data: data # holds atpo/, with the five files of github.com/Quark-Medical/ATPO
  template: ${here}/chatml.jinja
  medical_exam: dialogue:${data}/atpo/aie_test_dataset.jsonl
  medmcqa: dialogue:${data}/atpo/mcqa_test_dataset.jsonl
  medqa: dialogue:${data}/atpo/medqa_test_dataset.jsonl

defaults:
  env: mix:${medical_exam} + ${medmcqa} + ${medqa}
  patient.model: ${patient}
  dialogue.think: required
  overflow: end
  max_context: 5120
  max_new_tokens: 4096
  temperature: 1
  top_p: 0.6

stages:
  sft:
    command: train
    method: sft
    model: ${model}
    chat_template: ${template}
    env: null
    patient.model: null
    data: ${data}/atpo/sft_training_data.jsonl
    lora_rank: 0
    lr: 1e-5
    epochs: 3
    batch_size: 32
    schedule: cosine

  before: {command: eval, model: "${sft}"}

  atpo:
    command: train
    method: atpo
    model: ${sft}
    env: dialogue:${data}/atpo/merged_train_dataset.jsonl
    top_p: 0.8
    epochs: 2
    batch_size: 128
    mini_batches: 128 # a tree each; theirs have 128 trajectories, which is a full tree
    tree.leaves: 128
    lora_rank: 0
    lr: 1e-6
    warmup: 7
    weight_decay: 0.01
    critic.lora_rank: 0
    critic.lr: 1e-5
    critic.weight_decay: 0.01
    save_every: 5

  after: {command: eval, model: "${atpo}"}
