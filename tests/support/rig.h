/* A method, started on a small real model in a small environment, without the loop. */
#pragma once

#include "support/models.h"
#include "train/trainer.h"

/* Each reply decides, by its hash, the reward and whether the episode ends. */
typedef struct {
    esp_env base;
    esp_env_ops ops;
    /* Optional: runs before each step, and may fail it. */
    esp_status (*before_step)(int64_t task, uint64_t hash, esp_error *err);
} test_dice;

typedef struct {
    esp_trainer trainer;
    esp_options options;
    test_dice dice;
    esp_batch batch;
} test_rig;

/* `flags` is a list of --key=value words with spaces between. */
test_rig *test_rig_start(const esp_method *method, const char *flags);
/* Moves every weight by about `size`, so that adapters and heads are not 0. */
void test_shake(esp_params *params, double size, uint64_t seed);
