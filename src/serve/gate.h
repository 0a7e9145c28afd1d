/* Who gets a place in an engine: first come, first served, on the replica with the least to do. */
#pragma once

#include "serve/listener.h"

typedef struct esp_gate esp_gate;

/* Each replica has `places` for replies, and `queue` requests may wait for them. */
esp_status esp_gate_new(esp_arena *arena, size_t replicas, size_t places, size_t queue,
                        esp_gate **out, esp_error *err);
size_t esp_gate_places(const esp_gate *gate);

/* Waits for places for that many replies, which are held until `lease` is released. *replica is
 * ESP_NOT_FOUND if the queue is full, or if the client has left. */
esp_status esp_gate_enter(esp_gate *gate, const esp_call *call, size_t replies, esp_arena *lease,
                          size_t *replica, esp_error *err);

typedef struct {
    size_t replies, waiting;
} esp_crowd;
esp_crowd esp_gate_load(esp_gate *gate);
