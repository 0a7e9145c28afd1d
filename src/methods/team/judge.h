/* A model that scores a team's work, in place of the task's reward. */
#pragma once

#include "train/trainer.h"

extern const esp_option_group esp_judge_options, esp_judge_lm_options, esp_judge_sampling_options,
    esp_judge_endpoint_options;
#define ESP_JUDGE_OPTIONS                                                                          \
    &esp_judge_options, &esp_judge_lm_options, &esp_judge_sampling_options,                        \
        &esp_judge_endpoint_options

/* Leaves `out` alone unless --judge.model is given. Its verdict is NaN where it gave no score. */
esp_status esp_judge_open(esp_trainer *trainer, esp_oracle *out, esp_error *err);
/* The number after a reply's last "Score:", or the reply itself; NaN unless that is from 0 to 10.
 */
double esp_judge_score(esp_str reply);
