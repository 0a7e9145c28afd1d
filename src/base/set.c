#include "base/set.h"

uint64_t esp_fingerprint(esp_str key) {
    uint64_t hash = key.len;
    for (size_t i = 0; i < key.len; i += 8) {
        uint64_t word = 0;
        memcpy(&word, key.ptr + i, ESP_MIN(key.len - i, 8));
        hash = esp_mix(hash, word);
    }
    return hash;
}

/* The slot that holds the key, or the empty one where it belongs. */
static int32_t *slot_of(const esp_set *set, esp_str key) {
    for (uint64_t hash = esp_fingerprint(key);; hash++) {
        int32_t *slot = &set->slots[hash & (set->slot_count - 1)];
        if (!*slot || esp_str_equal(set->keys.items[*slot - 1], key)) return slot;
    }
}

int32_t esp_set_find(const esp_set *set, esp_str key) {
    return set->slots ? *slot_of(set, key) - 1 : -1;
}

esp_status esp_set_add(esp_set *set, esp_arena *arena, esp_str key, int32_t *out, esp_error *err) {
    if (2 * set->keys.len >= set->slot_count) {
        set->slot_count = ESP_MAX(4 * set->slot_count, 32);
        ESP_ALLOC(arena, set->slots, set->slot_count);
        for (size_t i = 0; i < set->keys.len; i++)
            *slot_of(set, set->keys.items[i]) = (int32_t)i + 1;
    }
    int32_t *slot = slot_of(set, key);
    if (!*slot) {
        ESP_NEED(key.ptr = esp_strdup(arena, key));
        ESP_PUSH(arena, set->keys, key);
        *slot = (int32_t)set->keys.len;
    }
    *out = *slot - 1;
    return ESP_OK;
}
