/* What two functions come to: the reward, from 0 to 4, and what their writers are told. */
#pragma once

#include "env/team/coding/sandbox.h"

#define ESP_BEST_CODE 4.0

typedef struct {
    bool has_aux, has_main; /* each is defined, and returns a value */
    esp_trial trial;        /* if there is a main function */
} esp_verdict;

double esp_verdict_reward(const esp_verdict *verdict);
bool esp_verdict_passes(const esp_verdict *verdict);
/* With only the first `slice` tests: all for 0, and the last ones below 0. */
esp_verdict esp_verdict_slice(esp_verdict verdict, int64_t slice);

typedef enum {
    ESP_FEEDBACK_LEVELS,
    ESP_FEEDBACK_LEVELS_PASSED,
    ESP_FEEDBACK_PASSED,
    ESP_FEEDBACK_PLAIN,
    ESP_FEEDBACK_EXPERT
} esp_feedback;
#define ESP_FEEDBACK_CHOICES "level_feedback|level_passed|passed|plain|expert_edits"
/* Appends nothing for the last two. */
void esp_verdict_describe(const esp_verdict *verdict, esp_feedback feedback, esp_buf *out);
