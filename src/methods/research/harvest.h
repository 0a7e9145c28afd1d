/* The research agent's good episodes, as training data for a language model. */
#pragma once

#include "methods/research/round.h"

/* For each training question, the episode with the highest reward among those that answered well.
 */
typedef struct {
    esp_arena *arena;
    size_t count;
    esp_str *lines;
    double *rewards;
} esp_harvest;
esp_status esp_harvest_new(esp_arena *arena, size_t tasks, esp_harvest *out, esp_error *err);
esp_status esp_harvest_offer(esp_harvest *harvest, int64_t task, const esp_played *played,
                             esp_error *err);
/* As training_data.jsonl in that folder. */
esp_status esp_harvest_write(const esp_harvest *harvest, const char *folder, esp_error *err);
esp_status esp_harvest_read(esp_harvest *harvest, const char *folder, esp_error *err);
