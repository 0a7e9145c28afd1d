/* A cache on disk that drops what was used least recently. It is never the cause of a failure: an
 * entry that is damaged is a miss, and a file that cannot be used gives one warning. */
#pragma once

#include "base/hash.h"

/* The SHA-256 of the fields, each after its length in 8 bytes. */
esp_status esp_lru_key(const esp_str *fields, size_t count, esp_digest *out, esp_error *err);

/* A file has shelves, each with limits of its own. */
typedef struct {
    int64_t number, entries, bytes;
} esp_lru_shelf;

/* One thread at a time uses it. */
typedef struct esp_lru esp_lru;
/* With no path, it lives in memory. */
esp_status esp_lru_open(esp_arena *arena, const char *path, const esp_monitor *monitor,
                        esp_lru **out, esp_error *err);

/* A hit renews its entry. A miss has no `ptr`. Values are aligned, and end with an uncounted NUL.
 */
void esp_lru_get(esp_lru *lru, esp_lru_shelf shelf, const esp_digest *keys, size_t count,
                 esp_arena *arena, esp_str *values);
void esp_lru_put(esp_lru *lru, esp_lru_shelf shelf, const esp_digest *keys, size_t count,
                 const esp_str *values);
