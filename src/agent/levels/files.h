/* GLIDER's own files: an episode to a file, and for each level one object of parallel columns. */
#pragma once

#include "agent/levels/views.h"

/* Whether it is one of the three. *level is ESP_FLAT for an episode. */
bool esp_glider_layout(const json_object *root, esp_level *level);

/* An episode that is done before its last command is taken to end there. */
esp_status esp_glider_read_episode(esp_arena *arena, const json_object *root, esp_episode *out,
                                   esp_error *err);
/* It must have legs. */
esp_status esp_glider_put_episode(esp_buf *out, const esp_episode *episode, esp_error *err);

/* Fails unless the columns are equally long. */
esp_status esp_glider_count_rows(const json_object *root, esp_level level, size_t *out,
                                 esp_error *err);
/* A row, as a level's view. An executor's that was collected has no rewards. */
esp_status esp_glider_read_row(esp_arena *arena, const json_object *root, esp_level level,
                               size_t row, esp_episode *out, bool *rewarded, esp_error *err);

enum { ESP_GLIDER_COLUMNS = 6 };
/* Start with `{arena, level}`. */
typedef struct {
    esp_arena *arena;
    esp_level level;
    size_t rows;
    esp_buf columns[ESP_GLIDER_COLUMNS];
} esp_glider_table;

/* Adds an episode's row, or for the executor one for each leg. */
esp_status esp_glider_table_add(esp_glider_table *table, const esp_levels *levels,
                                const esp_episode *episode, esp_error *err);
esp_status esp_glider_table_save(const esp_glider_table *table, const char *path, esp_error *err);
