/* What a model's name stands for: a Hub id, a Hugging Face or PEFT folder, a run or a checkpoint.
 */
#pragma once

#include "base/file.h"
#include "base/monitor.h"

/* A run has this file until its last step. */
#define ESP_UNFINISHED_FILE "unfinished"

typedef struct {
    const char *name;    /* of the base model, as an adapter records it: a Hub id or a full path */
    const char *folder;  /* of the base model */
    const char *adapter; /* its folder, or NULL */
} esp_source;

/* `adapter` is optional, and takes the same forms. Downloads what it must. */
esp_status esp_source_find(esp_arena *arena, const char *model, const char *adapter,
                           const esp_monitor *monitor, esp_source *out, esp_error *err);
