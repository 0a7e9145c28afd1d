/* What a step's hidden states come to, for each thing that a request may ask. */
#pragma once

#include "engine/scheduler.h"

/* An entry for each hidden state that a ticket reads. All the tickets ask the same of one policy.
 */
typedef struct {
    ESP_VEC(esp_ticket *) tickets;
    ESP_VEC(esp_draw) draws;
    esp_ids outputs;       /* the rows that they read, each once */
    int32_t *output_after; /* for each row, one past its place among those, or 0 */
} esp_readers;

esp_status esp_readers_add(esp_readers *readers, esp_arena *arena, esp_ticket *ticket, int32_t row,
                           double uniform, esp_error *err);
/* Makes the draws. The results are in the arena. */
esp_status esp_readers_draw(const esp_readers *readers, esp_arena *arena, esp_mat hidden,
                            int32_t **tokens, float **logp, esp_error *err);
/* Finishes tickets that ask for anything but a reply. */
esp_status esp_readers_answer(const esp_readers *readers, esp_arena *arena, esp_mat hidden,
                              esp_tape *tape, esp_error *err);
