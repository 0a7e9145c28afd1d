/* One block of memory for all the tensors that grow with the tokens, so that its size bounds them.
 *
 * Its start holds the sampler's keys and values, or between rollouts the learner's buffers. The
 * stash grows down from its end, and gives up layers whenever the two would meet. */
#pragma once

#include "model/transformer.h"

typedef struct {
    esp_block *block, *spare_row;
    size_t limit;  /* the most that may be used */
    size_t plenty; /* the most to use merely to save time */

    esp_policy policy; /* whose activations the stash holds */
    esp_stash stash;   /* has no data while there is none */
    size_t end;        /* where it starts from */
    int64_t rows;      /* in use */
} esp_room;

esp_status esp_room_new(esp_arena *arena, esp_device *dev, size_t bytes, esp_room *out,
                        esp_error *err);
/* Loses the contents. */
esp_status esp_room_resize(esp_room *room, size_t limit, size_t plenty, esp_error *err);

/* What a room is asked to hold: bytes at its start, and rows of the stash. */
typedef struct {
    size_t front;
    int64_t rows;
} esp_demand;

static inline esp_demand esp_demand_both(esp_demand a, esp_demand b) {
    return (esp_demand){ESP_MAX(a.front, b.front), ESP_MAX(a.rows, b.rows)};
}

/* How many layers a stash could keep under that demand, or -1 if it could not even hold inputs. */
int64_t esp_room_kept(const esp_room *room, esp_policy policy, esp_demand demand);
size_t esp_room_bytes(esp_policy policy, esp_demand demand, int64_t kept);

/* Starts an empty stash that suits the demand, with no kept layer if that is all that fits. */
esp_status esp_room_start_stash(esp_room *room, esp_policy policy, esp_demand demand,
                                esp_error *err);
/* Thins the stash until the demand fits, and keeps its rows in use. False if it had to be dropped.
 */
bool esp_room_fit(esp_room *room, esp_demand demand);

/* Where row `index` is in the stash's matrix. Thinning changes that. */
static inline int32_t esp_room_place(const esp_room *room, int64_t index) {
    return (int32_t)(room->stash.rows.rows - 1 - index);
}
