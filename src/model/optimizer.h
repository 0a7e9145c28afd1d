/* AdamW with gradient clipping and a learning-rate schedule. */
#pragma once

#include "base/options.h"
#include "model/params.h"

typedef enum { ESP_CONSTANT, ESP_LINEAR, ESP_COSINE } esp_schedule;

typedef struct {
    double lr;
    int schedule;
    int64_t warmup;
    double final_lr_share;
    double beta1, beta2, adam_epsilon, weight_decay;
    double max_grad_norm;
} esp_optimizer_config;
extern const esp_option_group esp_optimizer_options;

/* The rate of step 1 to `steps`. */
double esp_learning_rate(const esp_optimizer_config *config, int64_t step, int64_t steps);

typedef struct {
    esp_params *params;
    const esp_optimizer_config *config;
    esp_mat first, second; /* the moments, laid out like this rank's shard of params->values */
    int64_t updates;
} esp_optimizer;

esp_status esp_optimizer_new(esp_arena *arena, esp_params *params,
                             const esp_optimizer_config *config, esp_optimizer *out,
                             esp_error *err);

/* Makes it as it was when new. */
void esp_optimizer_forget(esp_optimizer *optimizer);

/* Sums the gradients over the ranks, applies them, clears them, and gives their norm before
 * clipping. If that is not finite, the weights, the moments and the count stay as they were. Each
 * value is updated by one rank and copied to the rest, so their weights cannot drift apart. */
esp_status esp_optimizer_step(esp_optimizer *optimizer, double rate, double *norm, esp_error *err);
