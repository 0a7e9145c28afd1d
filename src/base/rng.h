/* Random streams (SplitMix64). A stream is derived from what it is for, such as (seed, step, task,
 * branch), so no result depends on the order in which threads draw. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} esp_rng;

esp_rng esp_rng_seed(uint64_t seed);
/* An independent stream for `key`; the parent does not advance. */
esp_rng esp_rng_fork(esp_rng parent, uint64_t key);
esp_rng esp_rng_named(esp_rng parent, const char *name);

uint64_t esp_rng_next(esp_rng *rng);
uint64_t esp_rng_below(esp_rng *rng, uint64_t bound); /* 0 to bound - 1; bound > 0 */
double esp_rng_uniform(esp_rng *rng);                 /* in [0, 1) */
double esp_rng_normal(esp_rng *rng);
double esp_rng_gamma(esp_rng *rng, double shape); /* with scale 1 */

/* Where `index` goes in a random permutation of 0 to count - 1, without storing it. */
uint64_t esp_rng_permute(esp_rng rng, uint64_t index, uint64_t count);
