/* Log-probabilities of given tokens, and their gradient. */
#include "compute/cuda/vocabulary.cuh"
#include "compute/cuda/weights.cuh"

namespace esp {
namespace {

/* Of a slice of rows. */
struct targets_view {
    const int32_t *first, *tokens;
    const float *dlogp;
    double temperature;

    targets_view(gpu *g, const esp_targets *t, int64_t rows, const float *slopes)
        : first(stage(g, t->first, rows + 1)), tokens(stage(g, t->tokens, t->first[rows])),
          dlogp(stage(g, slopes, t->first[rows])), temperature(t->temperature) {}
    targets_view from(int64_t row) const {
        targets_view rest = *this;
        rest.first += row;
        return rest;
    }
};

/* With `mean`, starts it from the likeliest token's row, and leaves the other tokens' probabilities
 * for a product to add. A near-certain token's gradient is its row less the mean, so rounding its
 * probability to bf16 would leave only noise. */
__global__ void __launch_bounds__(MOST_ROW_THREADS)
    score_kernel(float *logp, double *lse, view mean, view others, view logits, weight_view w,
                 targets_view t) {
    await_turn();
    const int64_t r = blockIdx.x;
    const distribution d(logits, r, static_cast<float>(t.temperature));
    if (!threadIdx.x) lse[r] = double{d.top} * d.sharpness + d.log_total;
    for (int64_t i = t.first[r] + int64_t{threadIdx.x}; i < t.first[r + 1]; i += blockDim.x)
        logp[i] = d.logp(t.tokens[i]);
    if (!mean.data) return;
    each_logit_octet(logits, r, [&](int32_t c, octet values) {
        UNROLLED (i, 8) values[i] = c + i == d.likeliest ? 0 : d.chance_of(values[i]);
        store(others, r, c, values);
    });
    for (int64_t c = 8 * int64_t{threadIdx.x}; c < mean.cols; c += 8 * int64_t{blockDim.x}) {
        octet row = load(w, d.likeliest, c);
        UNROLLED (i, 8) row[i] *= expf(-d.log_total);
        store(mean, r, c, row);
    }
}

/* dh += dlogp (W[token] - mean) / temperature */
__global__ void from_mean_kernel(view dh, view mean, weight_view w, targets_view t) {
    await_turn();
    each_octet(dh.rows, dh.cols, [&](int64_t r, int64_t c) {
        octet sum = load(dh, r, c);
        const octet usual = load(mean, r, c);
        for (int32_t k = t.first[r]; k < t.first[r + 1]; k++) {
            const octet row = load(w, t.tokens[k], c);
            const float slope = t.dlogp[k] / static_cast<float>(t.temperature);
            UNROLLED (i, 8) sum[i] += slope * (row[i] - usual[i]);
        }
        store(dh, r, c, sum);
    });
}

/* dlogits = the sum over a row's targets of dlogp (one-hot - softmax) / temperature */
__global__ void __launch_bounds__(MOST_ROW_THREADS)
    slopes_kernel(view dlogits, view logits, const double *lse, targets_view t) {
    await_turn();
    const int64_t r = blockIdx.x;
    const float sharpness = 1 / static_cast<float>(t.temperature);
    /* In two parts, since logits can be large beside their differences. */
    const auto high = static_cast<float>(lse[r]), low = static_cast<float>(lse[r] - high);
    const int32_t first = t.first[r], end = t.first[r + 1];
    float total = 0;
    for (int32_t k = first; k < end; k++) total += t.dlogp[k];
    const auto slope = [&](float logit, float own) {
        return (own - total * expf(fmaf(logit, sharpness, -high) - low)) * sharpness;
    };
    each_logit_octet(logits, r, [&](int32_t c, octet values) {
        UNROLLED (i, 8) values[i] = slope(values[i], 0);
        store(dlogits, r, c, values);
    });
    __syncthreads();
    for (int64_t i = first + int64_t{threadIdx.x}; i < end; i += blockDim.x) {
        const int32_t token = t.tokens[i];
        float own = 0;
        bool is_first = true;
        for (int32_t k = first; k < end; k++) {
            if (t.tokens[k] != token) continue;
            own += t.dlogp[k];
            is_first = is_first && k >= i;
        }
        if (is_first) store_one(dlogits, r, token, slope(load_one(logits, r, token), own));
    }
}

void logprobs(esp_device *dev, float *logp, double *lse, esp_mat h, const esp_weight *w,
              const esp_targets *targets) {
    gpu *g = gpu_of(dev);
    const size_t lse_bytes = h.rows * sizeof *lse,
                 logp_bytes = targets->first[h.rows] * sizeof *logp;
    const targets_view t(g, targets, h.rows, nullptr);
    auto *totals = static_cast<double *>(scratch(g, OWN, lse_bytes + logp_bytes));
    if (!totals) return;
    auto *scores = reinterpret_cast<float *>(totals + h.rows);
    each_logits(g, h, w, targets->bias, [&](int64_t first, esp_mat logits) {
        esp_mat mean = {}, others = {};
        if (targets->mean.data) {
            mean = esp_mat_rows(targets->mean, first, logits.rows);
            others = scratch_matrix(g, LOGIT_WEIGHTS, logits.rows, logits.cols, ESP_BF16);
        }
        launch(g, score_kernel, block_for_each(logits.rows, w->rows), scores, totals + first, mean,
               others, logits, w, t.from(first));
        const esp_term term = {others, w};
        if (others.data) dev->ops->linear_backward(dev, mean, &term, 1, mean);
    });
    transfer(g, lse, totals, lse_bytes, cudaMemcpyDeviceToHost);
    transfer(g, logp, scores, logp_bytes, cudaMemcpyDeviceToHost);
}

void logprobs_backward(esp_device *dev, esp_mat dh, esp_mat dw, const float *dlogp,
                       const double *lse, esp_mat h, const esp_weight *w,
                       const esp_targets *targets) {
    gpu *g = gpu_of(dev);
    const targets_view t(g, targets, h.rows, dlogp);
    if (targets->mean.data && !dw.data) {
        launch(g, from_mean_kernel, octets(dh), dh, targets->mean, w, t);
        return;
    }
    const double *totals = stage(g, lse, h.rows);
    each_logits(g, h, w, targets->bias, [&](int64_t first, esp_mat logits) {
        const esp_term term = {scratch_matrix(g, LOGIT_WEIGHTS, logits.rows, logits.cols, ESP_BF16),
                               w};
        const esp_mat own = esp_mat_rows(dh, first, logits.rows);
        launch(g, slopes_kernel, block_for_each(logits.rows, w->rows), term.x, logits,
               totals + first, t.from(first));
        dev->ops->linear_backward(dev, own, &term, 1, own);
        if (dw.data) dev->ops->outer(dev, dw, term.x, esp_mat_rows(h, first, logits.rows), 1);
        if (dw.data && targets->dbias.data) dev->ops->sum_rows(dev, targets->dbias, term.x);
    });
}

} // namespace

void add_vocabulary(esp_ops *ops) {
    ops->logprobs = logprobs;
    ops->logprobs_backward = logprobs_backward;
}

} // namespace esp
