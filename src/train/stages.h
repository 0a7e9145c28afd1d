/* A recipe's stages.json: each started stage's options, and its result once it has one. */
#pragma once

#include "base/json.h"

#define ESP_STAGES_FILE "stages.json"
enum { ESP_STAGES_VERSION = 1 };

typedef struct {
    json_object *started; /* by name; NULL if the folder has no such file */
    int64_t left;         /* the stages that have not finished, started or not */
} esp_stages;

esp_status esp_stages_load(esp_arena *arena, const char *folder, esp_stages *out, esp_error *err);
