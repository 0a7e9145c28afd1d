#include "base/rng.h"

#include <math.h>

#define GOLDEN 0x9E3779B97F4A7C15U

static uint64_t mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

esp_rng esp_rng_seed(uint64_t seed) { return (esp_rng){mix(seed + GOLDEN)}; }

esp_rng esp_rng_fork(esp_rng parent, uint64_t key) {
    return (esp_rng){mix(mix(~parent.state) + GOLDEN * (key + 1))};
}

esp_rng esp_rng_named(esp_rng parent, const char *name) {
    for (; *name; name++) parent = esp_rng_fork(parent, (unsigned char)*name);
    return parent;
}

uint64_t esp_rng_next(esp_rng *rng) { return mix(rng->state += GOLDEN); }

uint64_t esp_rng_below(esp_rng *rng, uint64_t bound) {
    return (uint64_t)(((unsigned __int128)esp_rng_next(rng) * bound) >> 64);
}

double esp_rng_uniform(esp_rng *rng) { return (double)(esp_rng_next(rng) >> 11) * 0x1p-53; }

double esp_rng_normal(esp_rng *rng) {
    double radius = sqrt(-2 * log(1 - esp_rng_uniform(rng)));
    return radius * cos(2 * M_PI * esp_rng_uniform(rng));
}

/* A Feistel network over the next power of four, repeated until it lands inside the range. */
uint64_t esp_rng_permute(esp_rng rng, uint64_t index, uint64_t count) {
    unsigned half = 4; /* narrower halves favour some orders */
    while (half < 32 && (count - 1) >> (2 * half)) half++;
    uint64_t mask = (UINT64_C(1) << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t next = left ^ (esp_rng_fork(rng, right * 8 + round).state & mask);
            left = right;
            right = next;
        }
        index = left << half | right;
    } while (index >= count);
    return index;
}

/* Marsaglia and Tsang (2000). A shape below 1 is drawn 1 higher, and scaled down. */
double esp_rng_gamma(esp_rng *rng, double shape) {
    const double scale = shape < 1 ? pow(1 - esp_rng_uniform(rng), 1 / shape) : 1;
    const double d = shape + (shape < 1) - 1.0 / 3;
    for (;;) {
        const double x = esp_rng_normal(rng), v = pow(1 + x / sqrt(9 * d), 3);
        if (v > 0 && log(1 - esp_rng_uniform(rng)) < x * x / 2 + d - d * v + d * log(v))
            return scale * d * v;
    }
}
