/* An ATPO update on one tree of random tokens, or on its trajectories with nothing shared. */
#pragma once

#include "bench/workload.h"
#include "methods/tree/forest.h"

typedef struct {
    esp_forest forest;
    esp_batch batch;
} esp_tree_update;

/* Each state has two children until there are as many paths as the work has sequences. */
esp_status esp_tree_update_prepare(esp_arena *arena, const esp_bench *bench,
                                   const esp_workload *work, esp_tree_update *out, esp_error *err);
/* The reference's pass, the actor's and the critic's, with no activations left from sampling. */
esp_status esp_tree_update_learn(const esp_bench *bench, esp_learner *learner,
                                 esp_tree_update *update, esp_error *err);
