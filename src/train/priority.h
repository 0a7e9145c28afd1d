/* Prioritized replay (Schaul et al. 2016): which of a ring's slots to learn from, and how much each
 * draw then weighs. The caller keeps what is in the slots. */
#pragma once

#include "base/arena.h"
#include "base/rng.h"

typedef struct {
    size_t leaves; /* a power of two */
    double alpha;
    double *sums, *least; /* trees with the root at 1, and slot i at leaves + i; 0 is empty */
    double largest;       /* priority so far, which a new entry gets */
} esp_priorities;

esp_status esp_priorities_new(esp_arena *arena, size_t slots, double alpha, esp_priorities *out,
                              esp_error *err);
static inline double esp_priority(const esp_priorities *p, size_t slot) {
    return p->sums[p->leaves + slot];
}
/* A priority of 0 empties the slot. */
void esp_priority_set(esp_priorities *p, size_t slot, double priority);
/* Sets it to (|error| + 0.01)^alpha. */
void esp_priority_update(esp_priorities *p, size_t slot, double error);

/* The slot at that point of the total, which must be above 0; never an empty one. */
size_t esp_priority_find(const esp_priorities *p, double point);
/* From the `index`th of `count` equal slices of the total. */
size_t esp_priority_draw(const esp_priorities *p, size_t index, size_t count, esp_rng *rng);
/* (priority / the least one)^-beta */
double esp_priority_weight(const esp_priorities *p, size_t slot, double beta);
