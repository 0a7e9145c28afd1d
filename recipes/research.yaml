# The research agent learns on SciFact: first a ranker, then which step is worth its cost. Both
# evaluations score nDCG@10 on unseen claims, the first with BM25 alone.
version: 1

variables:
  data: ../shared/data # holds scifact, in BEIR's layout
  split: test
  embedder: sentence-transformers/all-MiniLM-L6-v2
  cross_encoder: cross-encoder/ms-marco-MiniLM-L6-v2
  steps: 500

defaults:
  data: ${data}/scifact

stages:
  before: {command: research, embedder: none, split: "${split}"}

  ranker:
    command: train
    method: ranker
    embedder: ${embedder}
    cross_encoder: ${cross_encoder}

  agent:
    command: train
    method: research
    researcher: ${ranker}
    steps: ${steps}

  after: {command: research, researcher: "${agent}", split: "${split}"}
