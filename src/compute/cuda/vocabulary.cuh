/* What scoring and sampling share, so that they give a token the same log-probability: fp32 logits
 * for a few rows at a time, and a block of threads for each row. */
#pragma once

#include "compute/cuda/views.cuh"

namespace esp {

enum { MOST_ROW_THREADS = 1024 };

inline int64_t logit_rows(int64_t span_rows) { return esp_ceil_div(span_rows, 16); }

/* Calls use(first, logits) for each slice of h's rows. */
template <class F> void each_logits(gpu *g, esp_mat h, const esp_weight *w, esp_mat bias, F use) {
    const int64_t step = logit_rows(g->device.span_rows);
    for (int64_t first = 0; first < h.rows; first += step) {
        const esp_term term = {esp_mat_rows(h, first, ESP_MIN(step, h.rows - first)), w};
        const esp_mat logits = scratch_matrix(g, LOGITS, term.x.rows, w->rows, ESP_F32);
        if (g->status) return;
        g->device.ops->linear(&g->device, logits, &term, 1, {}, bias);
        use(first, logits);
    }
}

inline shape block_for_each(int64_t count, int64_t vocab, uint64_t shared = BLOCK_SCRATCH) {
    const unsigned threads = power_of_two(ESP_MAX(vocab / 32, 2 * WARP), MOST_ROW_THREADS);
    return {static_cast<unsigned>(count), threads, shared};
}

template <class F> __device__ void each_logit_octet(const view &logits, int64_t row, F visit) {
    for (int64_t c = 8 * int64_t{threadIdx.x}; c < logits.cols; c += 8 * int64_t{blockDim.x}) {
        octet values = load(logits, row, c);
        UNROLLED (i, 8)
            if (c + i >= logits.cols) values[i] = -INFINITY;
        visit(static_cast<int32_t>(c), values);
    }
}

/* A row's softmax. Every thread of the block makes it, and gets the same. */
struct distribution {
    const float *logits;
    float sharpness; /* 1 / temperature */
    float top = -FLT_MAX, log_total;
    int32_t likeliest = 0;

    __device__ distribution(const view &all, int64_t row, float temperature)
        : logits(all.at<float>(row, 0)), sharpness(1 / temperature) {
        float total = 0;
        each_logit_octet(all, row, [&](int32_t c, const octet &values) {
            const float before = top;
            UNROLLED (i, 8) {
                if (values[i] > top) likeliest = c + i;
                top = fmaxf(top, values[i]);
            }
            total *= expf((before - top) * sharpness);
            UNROLLED (i, 8) total += two_to((values[i] - top) * (sharpness * LOG2_E));
        });
        const float own = top;
        top = across_block(own, larger());
        likeliest = -across_block(own == top ? -likeliest : INT32_MIN, larger());
        log_total = logf(across_block(total * expf((own - top) * sharpness), plus()));
    }

    __device__ float logp_of(float logit) const { return (logit - top) * sharpness - log_total; }
    __device__ float chance_of(float logit) const { return two_to(logp_of(logit) * LOG2_E); }
    __device__ float logp(int32_t token) const { return logp_of(logits[token]); }
};

} // namespace esp
