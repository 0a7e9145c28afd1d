/* What scoring and sampling share. Both add the same fixed blocks of the vocabulary in the same
 * order, and so agree exactly. */
#pragma once

#include "compute/cpu/cpu.h"

#include <math.h>

enum { BLOCK = 1536, SCORE_ROWS = 768, SAMPLE_ROWS = 64 };

static inline void cool(const esp_kernels *k, float *to, const float *logits, int64_t count,
                        float temperature) {
    if (temperature != 1 || to != logits) k->scale(to, logits, 1 / temperature, count);
}

/* lse with a block added, in which exp(logit - top) sums to `sum`. */
static inline double add_block(double lse, float top, float sum) {
    double part = top + log((double)sum);
    return fmax(lse, part) + log1p(exp(-fabs(lse - part)));
}
