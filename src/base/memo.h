/* Keeps results that are costly to work out again, as bytes under a key. One thread at a time. */
#pragma once

#include "base/str.h"

typedef struct esp_memo esp_memo;

/* It starts afresh whenever its keys and values have come to take over `most_bytes`. */
esp_status esp_memo_new(esp_arena *arena, size_t most_bytes, esp_memo **out, esp_error *err);

/* Gives a copy in the arena, aligned for any type; its pointer is NULL if the key is unknown. */
esp_status esp_memo_get(esp_memo *memo, esp_str key, esp_arena *arena, esp_str *out,
                        esp_error *err);
/* A known key keeps its first value. */
esp_status esp_memo_put(esp_memo *memo, esp_str key, esp_str value, esp_error *err);

/* Forgets what has been neither put nor got since the last sweep. */
esp_status esp_memo_sweep(esp_memo *memo, esp_error *err);
