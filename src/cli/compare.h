/* The results of one or more strategies on the same tasks, as tables and as JSON. */
#pragma once

#include "cli/scores.h"

typedef struct {
    double success, progress; /* NaN if the episode failed */
} cli_outcome;

/* Start with `cli_result r = {strategy, {arena}}`. */
typedef struct {
    const esp_strategy *strategy;
    cli_scores scores;
    esp_tally tally;
    ESP_VEC(cli_outcome) outcomes; /* in the order of the tasks */
    double seconds, tokens_computed;
} cli_result;

/* Adds an episode to the scores and the outcomes. */
esp_status cli_result_add(cli_result *result, const esp_episode *episode, esp_error *err);

/* Each strategy is compared with the first, task by task. */
void cli_results_table(const cli_result *results, size_t count, esp_buf *out);
/* Adds the first's members to an open object, and with several the list "strategies". */
void cli_put_results(esp_buf *out, const cli_result *results, size_t count);
