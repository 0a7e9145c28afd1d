/* The loops that find a machine's limits. Included once for each instruction set. */
#pragma once

#include "compute/cpu/simd.h"

static double multiply_idly(int64_t rounds) {
    enum { CHAINS = LANES == 8 ? 12 : 24 /* as in a tile */ };
    volatile float opaque = 0.5F;
    const vf half = splat(opaque);
    vf sum[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sum[i] = splat(opaque);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) sum[i] = fmadd(half, half, sum[i]);
    }
    UNROLL for (int i = 0; i < CHAINS; i++) opaque = lane_sum(sum[i]);
    return (double)rounds * CHAINS * LANES;
}

/* Several streams at once keep more reads in flight than one. */
static float read_idly(const char *memory, int64_t bytes) {
    enum { STREAMS = 4, LINE = 64, FAR = 1024 };
    const int64_t length = bytes / STREAMS / LINE * LINE;
    vi seen = {0};
    for (int64_t at = 0; at < length; at += LINE) {
        UNROLL for (int i = 0; i < STREAMS; i++) {
            __builtin_prefetch(memory + i * length + at + FAR);
            seen |= (vi)load(memory + i * length + at);
        }
    }
    return lane_sum((vf)seen);
}
