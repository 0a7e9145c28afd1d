/* Small whole numbers as Parquet stores levels, dictionary indices and booleans: runs that either
 * repeat one value or pack several, lowest bit first. */
#pragma once

#include "data/parquet/bytes.h"

typedef struct {
    esp_bytes from;
    unsigned width; /* in bits, 32 at most */
    uint64_t left;  /* of this run */
    bool packed;
    uint32_t repeated;
    uint64_t bits; /* read ahead from a packed run */
    unsigned held;
} esp_runs;

static inline esp_runs esp_runs_of(esp_str bytes, unsigned width) {
    return (esp_runs){{bytes}, width};
}

/* Bits without a run's header, as plain booleans are. */
static inline esp_runs esp_runs_of_bits(esp_str bytes) {
    return (esp_runs){{bytes}, 1, UINT64_MAX, true};
}

/* Past the end this sets `from.broken`. */
static inline uint32_t esp_runs_next(esp_runs *r) {
    if (!r->width) return 0;
    while (!r->left && !r->from.broken) {
        const uint64_t head = esp_bytes_varint(&r->from);
        r->packed = head & 1;
        r->left = (head >> 1) * (r->packed ? 8 : 1);
        if (!r->packed) r->repeated = (uint32_t)esp_bytes_fixed(&r->from, (r->width + 7) / 8);
    }
    r->left--;
    if (!r->packed) return r->repeated;
    for (; r->held < r->width; r->held += 8) r->bits |= esp_bytes_fixed(&r->from, 1) << r->held;
    const uint32_t value = (uint32_t)(r->bits & ((UINT64_C(1) << r->width) - 1));
    r->bits >>= r->width;
    r->held -= r->width;
    return value;
}
