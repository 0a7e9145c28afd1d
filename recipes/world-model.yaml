# A world model learns the Game of 24, first from a solver's games and then from its own. It guides
# a tree search on unseen puzzles, with 150 steps of the environment for each.
version: 1

variables:
  data: ../shared/data # holds game24/24.csv
  split: test

defaults:
  env: game24:${data}/game24/24.csv

stages:
  # Many simulations end in a known leaf and take no step, so it is the budget that stops a search.
  before:
    command: eval
    world_model: untrained
    split: ${split}
    search.budget: 150
    search.simulations: 2000

  learn:
    command: train
    method: world-model
    steps: 300
    world.solver_steps: 150
    schedule: cosine
    final_lr_share: 0.1
    episodes_every: 10

  after:
    command: eval
    world_model: ${learn}
    split: ${split}
    search.budget: 150
    search.simulations: 2000
