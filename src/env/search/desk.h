/* The desk at which all episodes queue for one back end. It turns a query into an observation. */
#pragma once

#include "env/env.h"
#include "retrieval/backend.h"

typedef struct {
    size_t passages, bytes; /* the most in one observation */
    bool fetches;           /* the page of a result that comes without its text */
} esp_front_desk_config;

typedef struct {
    esp_str observation;
    ESP_VEC(esp_str) ids; /* of the results in it */
} esp_shown;

/* Threads may share it. */
typedef struct esp_front_desk esp_front_desk;
esp_status esp_front_desk_open(esp_arena *arena, esp_backend *backend, esp_front_desk_config config,
                               esp_front_desk **out, esp_error *err);
esp_status esp_front_desk_ask(esp_front_desk *desk, esp_arena *arena, esp_str query, esp_shown *out,
                              esp_error *err);
/* Adds a local corpus's documents. What the web holds cannot be known. */
esp_status esp_front_desk_hash(esp_front_desk *desk, esp_hash *hash, esp_error *err);
