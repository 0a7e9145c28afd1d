/* --half: two halves of the train split, which share no task and together are all of it. Each
 * numbers its own tasks from 0. */
#pragma once

#include "env/env.h"

extern const esp_option_group esp_half_options;

/* `options` may be NULL, or lack the group. */
esp_half esp_half_chosen(const esp_options *options);

/* How many of `count` tasks the half has. Fails if that is none, which would read as no end. */
esp_status esp_half_count(esp_half half, int64_t count, const char *place, int64_t *out,
                          esp_error *err);
/* The number in the whole split of the half's task `index`, which is below INT64_MAX / 2. */
int64_t esp_half_task(esp_half half, int64_t index);

/* From now on the environment counts and begins only that half's training tasks. */
esp_status esp_env_halve(esp_arena *arena, esp_env *env, esp_half half, esp_error *err);
