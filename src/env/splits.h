/* The splits of a file in which each record is a task, and may name its own in "split". */
#pragma once

#include "base/json.h"
#include "env/env.h"

/* Start with the first three. If no record names a split, every split holds every record. */
typedef struct {
    const char *path;
    const char *tasks; /* what messages call them, such as "questions" */
    const esp_monitor *monitor;
    const char *listed_in; /* optional: the folder of SPLIT.tsv files that name them instead */
    bool named;
    atomic_bool has_warned;
    ESP_VEC(size_t) records[ESP_SPLIT_TEST + 1];
} esp_splits;

/* `index` is the record's in the file. */
esp_status esp_splits_add(esp_splits *splits, esp_arena *arena, const json_object *record,
                          size_t index, esp_error *err);
/* Fails for a split that is empty. */
esp_status esp_splits_count(esp_splits *splits, esp_split split, int64_t *out, esp_error *err);
esp_status esp_splits_find(esp_splits *splits, esp_task task, size_t *record, esp_error *err);

/* Fails unless the task is among the `count` that its split has in `place`. */
esp_status esp_task_check(esp_task task, int64_t count, const char *place, esp_error *err);
