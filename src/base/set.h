/* Numbers byte strings from 0 in the order they are added. */
#pragma once

#include "base/str.h"

/* All zeros is empty. */
typedef struct {
    ESP_VEC(esp_str) keys; /* copies, aligned for any type, that end with an uncounted NUL */
    int32_t *slots;        /* a key's number + 1, or 0 */
    size_t slot_count;
} esp_set;

int32_t esp_set_find(const esp_set *set, esp_str key); /* or -1 */
/* Gives the key's number, which is the next one if it is new. */
esp_status esp_set_add(esp_set *set, esp_arena *arena, esp_str key, int32_t *out, esp_error *err);

/* Quick hashes. Saved world models look their features up by them, so they must never change. */
uint64_t esp_fingerprint(esp_str bytes);
static inline uint64_t esp_mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15 + 1;
    hash = (hash ^ hash >> 32) * 0xBF58476D1CE4E5B9;
    return hash ^ hash >> 29;
}
