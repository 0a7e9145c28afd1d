/* Both maps probe linearly, and are at most half full. A slot holds its value plus one, so that
 * zeroed memory is empty. */
#include "text/tokenizer/tables.h"

struct esp_string_slot {
    const char *ptr;
    uint32_t len;
    int32_t stored;
};

struct esp_pair_slot {
    int32_t left, right, stored;
};

static uint64_t mix(uint64_t bits) {
    bits *= 0x9E3779B97F4A7C15;
    bits ^= bits >> 32;
    bits *= 0xD6E8FEB86659FD93;
    return bits ^ bits >> 32;
}

static uint64_t hash_string(esp_str s) {
    uint64_t hash = s.len, chunk;
    for (; s.len >= sizeof chunk; s = esp_str_from(s, sizeof chunk)) {
        memcpy(&chunk, s.ptr, sizeof chunk);
        hash = mix(hash ^ chunk);
    }
    chunk = 1;
    for (size_t i = 0; i < s.len; i++) chunk = chunk << 8 | (uint8_t)s.ptr[i];
    return mix(hash ^ chunk);
}

static size_t slots_for(size_t count) {
    size_t cap = 16;
    while (cap < 2 * count) cap *= 2;
    return cap;
}

static struct esp_string_slot *string_slot(const esp_string_map *map, esp_str key) {
    for (size_t at = hash_string(key);; at++) {
        struct esp_string_slot *slot = &map->slots[at & (map->cap - 1)];
        if (!slot->stored) return slot;
        if (slot->len == key.len && (!key.len || !memcmp(slot->ptr, key.ptr, key.len))) return slot;
    }
}

int32_t esp_string_map_get(const esp_string_map *map, esp_str key) {
    return map->cap ? string_slot(map, key)->stored - 1 : -1;
}

esp_status esp_string_map_reserve(esp_arena *arena, esp_string_map *map, size_t count,
                                  esp_error *err) {
    if (2 * count <= map->cap) return ESP_OK;
    esp_string_map grown = {.len = map->len, .cap = slots_for(count)};
    ESP_ALLOC(arena, grown.slots, grown.cap);
    for (size_t i = 0; i < map->cap; i++) {
        struct esp_string_slot slot = map->slots[i];
        if (slot.stored) *string_slot(&grown, (esp_str){slot.ptr, slot.len}) = slot;
    }
    *map = grown;
    return ESP_OK;
}

esp_status esp_string_map_set(esp_arena *arena, esp_string_map *map, esp_str key, int32_t value,
                              esp_error *err) {
    ESP_TRY(esp_string_map_reserve(arena, map, map->len + 1, err));
    struct esp_string_slot *slot = string_slot(map, key);
    map->len += !slot->stored;
    *slot = (struct esp_string_slot){key.ptr, (uint32_t)key.len, value + 1};
    return ESP_OK;
}

static struct esp_pair_slot *pair_slot(const esp_pair_map *map, int32_t left, int32_t right) {
    for (size_t at = mix((uint64_t)left << 32 | (uint32_t)right);; at++) {
        struct esp_pair_slot *slot = &map->slots[at & (map->cap - 1)];
        if (!slot->stored || (slot->left == left && slot->right == right)) return slot;
    }
}

int32_t esp_pair_map_get(const esp_pair_map *map, int32_t left, int32_t right) {
    return map->cap ? pair_slot(map, left, right)->stored - 1 : -1;
}

esp_status esp_pair_map_reserve(esp_arena *arena, esp_pair_map *map, size_t count, esp_error *err) {
    if (2 * count <= map->cap) return ESP_OK;
    esp_pair_map grown = {.len = map->len, .cap = slots_for(count)};
    ESP_ALLOC(arena, grown.slots, grown.cap);
    for (size_t i = 0; i < map->cap; i++) {
        struct esp_pair_slot slot = map->slots[i];
        if (slot.stored) *pair_slot(&grown, slot.left, slot.right) = slot;
    }
    *map = grown;
    return ESP_OK;
}

esp_status esp_pair_map_set(esp_arena *arena, esp_pair_map *map, int32_t left, int32_t right,
                            int32_t value, esp_error *err) {
    ESP_TRY(esp_pair_map_reserve(arena, map, map->len + 1, err));
    struct esp_pair_slot *slot = pair_slot(map, left, right);
    map->len += !slot->stored;
    *slot = (struct esp_pair_slot){left, right, value + 1};
    return ESP_OK;
}

esp_status esp_merge_queue_push(esp_arena *arena, esp_merge_queue *queue, esp_queued entry,
                                esp_error *err) {
    ESP_RESERVE(arena, *queue, queue->len + 1);
    uint64_t key = (uint64_t)entry.priority << 32 | entry.item;
    size_t at = queue->len++;
    for (; at && queue->items[(at - 1) / 2] > key; at = (at - 1) / 2)
        queue->items[at] = queue->items[(at - 1) / 2];
    queue->items[at] = key;
    return ESP_OK;
}

esp_queued esp_merge_queue_pop(esp_merge_queue *queue) {
    uint64_t *keys = queue->items;
    size_t len = --queue->len, at = 0;
    uint64_t first = keys[0], last = keys[len];
    for (size_t child = 1; child < len; at = child, child = 2 * at + 1) {
        child += keys[child + 1] < keys[child]; /* keys[len] is still there */
        if (last <= keys[child]) break;
        keys[at] = keys[child];
    }
    keys[at] = last;
    return (esp_queued){(uint32_t)(first >> 32), (uint32_t)first};
}
