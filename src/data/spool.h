/* Bytes of unknown length, collected to be read at random. Many go to a temporary file, which has
 * no name and so cannot be left behind. */
#pragma once

#include "base/str.h"

#define ESP_SPOOL_IN_MEMORY ((size_t)64 << 20)

typedef struct esp_spool esp_spool;
typedef struct {
    esp_str bytes;
    bool mapped; /* so they are on disk, and may be evicted */
} esp_contents;

esp_status esp_spool_new(esp_arena *arena, esp_spool **out, esp_error *err);
esp_status esp_spool_add(esp_spool *spool, esp_str bytes, esp_error *err);
/* All that was added, for as long as the spool's arena lives. */
esp_status esp_spool_finish(esp_spool *spool, esp_contents *out, esp_error *err);
