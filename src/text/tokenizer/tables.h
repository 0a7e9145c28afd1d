/* The containers that encoding and training share. All zeros is empty. */
#pragma once

#include "base/str.h"

/* Distinct strings, each with a value that is not negative. The strings are borrowed. */
typedef struct {
    struct esp_string_slot *slots;
    size_t len, cap;
} esp_string_map;

int32_t esp_string_map_get(const esp_string_map *map, esp_str key); /* -1 if absent */
esp_status esp_string_map_set(esp_arena *arena, esp_string_map *map, esp_str key, int32_t value,
                              esp_error *err);
esp_status esp_string_map_reserve(esp_arena *arena, esp_string_map *map, size_t count,
                                  esp_error *err);

/* The same for pairs of token ids. */
typedef struct {
    struct esp_pair_slot *slots;
    size_t len, cap;
} esp_pair_map;

int32_t esp_pair_map_get(const esp_pair_map *map, int32_t left, int32_t right); /* -1 if absent */
esp_status esp_pair_map_set(esp_arena *arena, esp_pair_map *map, int32_t left, int32_t right,
                            int32_t value, esp_error *err);
esp_status esp_pair_map_reserve(esp_arena *arena, esp_pair_map *map, size_t count, esp_error *err);

/* A binary heap that gives the lowest priority first, and among equals the lowest item. */
typedef ESP_VEC(uint64_t) esp_merge_queue;
typedef struct {
    uint32_t priority, item;
} esp_queued;

esp_status esp_merge_queue_push(esp_arena *arena, esp_merge_queue *queue, esp_queued entry,
                                esp_error *err);
esp_queued esp_merge_queue_pop(esp_merge_queue *queue); /* which must not be empty */
