/* Ready-made games from a file, a JSON object to a line. docs/babyai.md has the format. */
#pragma once

#include "data/records.h"
#include "env/babyai/tasks.h"

typedef struct {
    babyai_game game;
    int64_t id;
    const char *level; /* as the file names it, less Minigrid's prefix and version; may be NULL */
} babyai_layout;

/* Immutable once open, so threads may share it. */
typedef struct {
    const char *path;
    const esp_records *records;
    ESP_VEC(babyai_layout) splits[ESP_SPLIT_TEST + 1];
    ESP_VEC(const babyai_level *) levels; /* those of ours that it names, once each */
    babyai_hashes hashes;                 /* of all its games */
    int rooms;                            /* in the largest */
} babyai_layouts;

esp_status esp_babyai_open_layouts(esp_arena *arena, const char *path, const esp_monitor *monitor,
                                   babyai_layouts *out, esp_error *err);

/* A split without layouts has no end of tasks, drawn from the file's levels in turn, and none of
 * them in the file. */
esp_status esp_babyai_count_layouts(const babyai_layouts *layouts, esp_split split, int64_t *out,
                                    esp_error *err);
/* The split must have been counted, and have that index. */
esp_status esp_babyai_get_layout(const babyai_layouts *layouts, esp_split split, int64_t index,
                                 babyai_layout *out, esp_error *err);
