/* The latest episodes, to be learned from again. They are held as their records, so what a resumed
 * run reads back is exactly what an unbroken one has. */
#pragma once

#include "agent/episode.h"

typedef struct {
    size_t capacity, count;
    size_t oldest; /* its slot */
    esp_buf *slots;
} esp_replay;

esp_status esp_replay_new(esp_arena *arena, size_t capacity, esp_replay *out, esp_error *err);
/* Once it is full, the oldest goes. */
esp_status esp_replay_add(esp_replay *replay, const esp_episode *episode, esp_error *err);
/* The oldest is number 0. */
esp_status esp_replay_get(const esp_replay *replay, size_t index, esp_arena *arena,
                          esp_episode *out, esp_error *err);

/* As the member "replay" of a method's state. */
void esp_replay_save(const esp_replay *replay, esp_buf *out);
esp_status esp_replay_load(esp_replay *replay, const json_object *saved, esp_error *err);
