/* Drawing tokens, with top-k and top-p, and without sorting.
 *
 * Each step asks where a running sum of weights first passes a target. Probabilities are counted in
 * whole units of 2^-31, so those sums are exact in any order. */
#include "compute/cuda/vocabulary.cuh"

namespace esp {
namespace {

enum { DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS };

struct workspace {
    uint32_t of_warps[BLOCK_SCRATCH / sizeof(uint32_t)];
    uint32_t bins[BINS];
};

struct outcome {
    int32_t token;
    float logp;
};

/* The first of `count` places at which the sum of weight(place) passes `target`, which is less than
 * the whole sum. Takes the weights before that place from the target. */
template <class F> __device__ int32_t find(int32_t count, uint32_t &target, F weight) {
    uint32_t *of_warps = static_cast<workspace *>(shared_memory())->of_warps;
    const auto warps = static_cast<int32_t>(blockDim.x / WARP),
               own = static_cast<int32_t>(threadIdx.x / WARP);
    int32_t first = 0;
    while (count > 1) {
        const int32_t each = (count + warps - 1) / warps, end = ESP_MIN(count, (own + 1) * each);
        uint32_t sum = 0;
#pragma unroll 8
        for (int32_t i = own * each + static_cast<int32_t>(threadIdx.x % WARP); i < end; i += WARP)
            sum += weight(first + i);
        sum = across_lanes(sum, WARP, plus());
        if (threadIdx.x % WARP == 0) of_warps[own] = sum;
        __syncthreads();
        int32_t skipped = 0;
        for (int32_t i = 0; skipped + each < count && of_warps[i] <= target; i++, skipped += each)
            target -= of_warps[i];
        __syncthreads();
        first += skipped;
        count = ESP_MIN(each, count - skipped);
    }
    return first;
}

template <class F> __device__ void each_token(int32_t vocab, F visit) {
#pragma unroll 8
    for (auto t = static_cast<int32_t>(threadIdx.x); t < vocab;
         t += static_cast<int32_t>(blockDim.x))
        visit(t);
}

/* Lower for a larger logit. */
__device__ uint32_t key_of(float logit) {
    const uint32_t bits = __float_as_uint(logit + 0.0F); /* -0 is 0 */
    return bits >> 31 ? bits : bits ^ 0x7FFFFFFF;
}

/* The same as `find`, for tokens in the order of their keys, and of their ids among equals. It
 * settles that token's key a digit at a time. */
template <class F>
__device__ int32_t find_ranked(const float *logits, int32_t vocab, uint32_t target, F weight) {
    uint32_t *bins = static_cast<workspace *>(shared_memory())->bins;
    uint32_t key = 0, settled = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        each_token(BINS, [&](int32_t i) { bins[i] = 0; });
        __syncthreads();
        each_token(vocab, [&](int32_t t) {
            const uint32_t own = key_of(logits[t]), amount = (own & settled) == key ? weight(t) : 0;
            if (amount) atomicAdd(&bins[own >> shift & (BINS - 1)], amount);
        });
        __syncthreads();
        key |= static_cast<uint32_t>(find(BINS, target, [&](int32_t i) { return bins[i]; }))
               << shift;
        settled = ~0U << shift;
    }
    return find(vocab, target, [&](int32_t t) { return key_of(logits[t]) == key ? weight(t) : 0; });
}

__device__ int32_t choose(const distribution &d, int32_t vocab, const esp_draw &wish) {
    const auto mass = [&](int32_t t) {
        return static_cast<uint32_t>(rintf(d.chance_of(d.logits[t]) * 0x1p31F));
    };
    /* A share of the mass of the tokens that rank no lower than `last`, or of all for -1. */
    const auto target = [&](double share, int32_t last) {
        const uint32_t edge = last < 0 ? UINT32_MAX : key_of(d.logits[last]);
        uint32_t sum = 0;
        each_token(vocab, [&](int32_t t) {
            const uint32_t key = key_of(d.logits[t]);
            if (key < edge || (key == edge && t <= last)) sum += mass(t);
        });
        return static_cast<uint32_t>(share * across_block(sum, plus()));
    };
    if (!wish.top_k && wish.top_p >= 1) {
        uint32_t point = target(wish.uniform, -1);
        return find(vocab, point, mass);
    }
    int32_t last = -1;
    if (wish.top_k && wish.top_k < vocab)
        last = find_ranked(d.logits, vocab, wish.top_k - 1, [](int32_t) { return 1U; });
    if (wish.top_p < 1) last = find_ranked(d.logits, vocab, target(wish.top_p, last), mass);
    return find_ranked(d.logits, vocab, target(wish.uniform, last), mass);
}

/* A block for each draw; those whose rows are not among these logits wait for another launch. */
__global__ void __launch_bounds__(MOST_ROW_THREADS)
    sample_kernel(outcome *outcomes, view logits, int64_t first_row, const esp_draw *draws) {
    await_turn();
    const esp_draw wish = draws[blockIdx.x];
    const int64_t r = wish.row - first_row;
    if (r < 0 || r >= logits.rows) return;
    const distribution d(logits, r, wish.temperature > 0 ? wish.temperature : 1);
    outcome result = {-1, 0};
    if (isfinite(d.log_total)) {
        result.token =
            wish.temperature > 0 ? choose(d, static_cast<int32_t>(logits.cols), wish) : d.likeliest;
        result.logp = d.logp(result.token);
    }
    if (!threadIdx.x) outcomes[blockIdx.x] = result;
}

void sample(esp_device *dev, int32_t *tokens, float *logp, esp_mat h, const esp_weight *w,
            const esp_draw *draws, int64_t count) {
    gpu *g = gpu_of(dev);
    if (!count) return;
    const esp_draw *staged = stage(g, draws, count);
    auto *outcomes = static_cast<outcome *>(scratch(g, OWN, count * sizeof(outcome)));
    each_logits(g, h, w, {}, [&](int64_t first, esp_mat logits) {
        launch(g, sample_kernel, block_for_each(count, w->rows, sizeof(workspace)), outcomes,
               logits, first, staged);
    });
    auto *results = static_cast<outcome *>(work_list(g, count * sizeof(outcome)));
    if (!transfer(g, results, outcomes, count * sizeof(outcome), cudaMemcpyDeviceToHost)) return;
    for (int64_t i = 0; i < count; i++) {
        tokens[i] = results[i].token;
        logp[i] = results[i].logp;
    }
}

} // namespace

void add_sampling(esp_ops *ops) { ops->sample = sample; }

} // namespace esp
