/* An evaluation's scores, in all and by environment and difficulty, as a table and as JSON. */
#pragma once

#include "agent/evaluate.h"

typedef struct {
    esp_labels labels;
    esp_tally tally;
} cli_score_row;

/* Start with `cli_scores s = {arena}`. */
typedef struct {
    esp_arena *arena;
    ESP_VEC(cli_score_row) rows; /* each environment's follow one another, its whole first */
} cli_scores;

esp_status cli_scores_add(cli_scores *scores, const esp_episode *episode, esp_error *err);
void cli_scores_table(const cli_scores *scores, const esp_tally *all, esp_buf *out);

/* Nothing, unless some of the episodes were dialogues. */
void cli_dialogue_line(const esp_tally *tally, esp_buf *out);
void cli_put_interval(esp_buf *out, const char *key, esp_interval interval);
/* Both add members to an open object. The first leaves its last one, "cost", open too. */
void cli_put_tally(esp_buf *out, const esp_tally *tally);
void cli_put_score_rows(esp_buf *out, const cli_scores *scores);
