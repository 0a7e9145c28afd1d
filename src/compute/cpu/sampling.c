/* Drawing tokens. Draws from one row share its logits. */
#include "compute/cpu/vocabulary.h"

#include "compute/device.h"

typedef struct {
    const float *logits; /* after the temperature */
    int64_t count;
    double lse;
    int32_t *heap;   /* room for `count` tokens */
    double *running; /* the lse up to the end of each block */
    float *tops;     /* each block's largest logit */
} distribution;

static double chance(const distribution *d, int64_t token) {
    return expf((float)(d->logits[token] - d->lse));
}

static int64_t block_count(const distribution *d) { return esp_ceil_div(d->count, BLOCK); }
static int64_t block_end(const distribution *d, int64_t b) {
    return ESP_MIN(d->count, (b + 1) * BLOCK);
}

static int64_t likeliest_in(const distribution *d, int64_t block) {
    int64_t token = block * BLOCK;
    while (d->logits[token] != d->tops[block]) token++;
    return token;
}

static int64_t likeliest(const distribution *d) {
    int64_t best = 0;
    for (int64_t b = 1; b < block_count(d); b++)
        if (d->tops[b] > d->tops[best]) best = b;
    return likeliest_in(d, best);
}

static int64_t draw_from_all(const distribution *d, double uniform) {
    int64_t block = 0;
    while (exp(d->running[block] - d->lse) <= uniform) block++; /* the last is exactly 1 */
    double left = uniform - (block ? exp(d->running[block - 1] - d->lse) : 0);
    for (int64_t token = block * BLOCK; token < block_end(d, block); token++)
        if ((left -= chance(d, token)) < 0) return token;
    return likeliest_in(d, block); /* rounding left a sliver over */
}

static bool goes_before(const distribution *d, int32_t a, int32_t b) {
    return d->logits[a] > d->logits[b] || (d->logits[a] == d->logits[b] && a < b);
}

static void sift_down(const distribution *d, int64_t at, int64_t size) {
    int32_t *heap = d->heap, token = heap[at];
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && goes_before(d, heap[child + 1], heap[child]);
        if (!goes_before(d, heap[child], token)) break;
        heap[at] = heap[child];
    }
    heap[at] = token;
}

/* Lists enough of the likeliest tokens to hold all that the draw keeps. Most of the probability is
 * in a few tokens, so a high floor is tried first, and passes over whole blocks. */
static int64_t list_candidates(const distribution *d, const esp_draw *draw) {
    for (int depth = 4;; depth *= 2) {
        const double floor = depth > 64 ? -INFINITY : d->lse - depth;
        int64_t size = 0;
        double mass = 0;
        for (int64_t b = 0; b < block_count(d); b++) {
            if (d->tops[b] < floor) continue;
            for (int64_t token = b * BLOCK, end = block_end(d, b); token < end; token++)
                if (d->logits[token] >= floor) d->heap[size++] = (int32_t)token;
        }
        for (int64_t i = 0; !draw->top_k && i < size; i++) mass += chance(d, d->heap[i]);
        if (size == d->count || (draw->top_k ? size >= draw->top_k : mass > draw->top_p + 1e-9))
            return size;
    }
}

/* Takes tokens off a heap, likeliest first, so that only the kept ones are ever sorted. */
static int64_t draw_truncated(const distribution *d, const esp_draw *draw) {
    const int64_t size = list_candidates(d, draw);
    for (int64_t i = size / 2; i-- > 0;) sift_down(d, i, size);

    /* The i-th likeliest ends up at heap[size - 1 - i]. */
    int64_t kept = 0, most = draw->top_k ? ESP_MIN(draw->top_k, size) : size;
    double mass = 0;
    while (kept < most && (draw->top_k || mass <= draw->top_p)) {
        int32_t best = d->heap[0];
        int64_t rest = size - ++kept;
        d->heap[0] = d->heap[rest];
        sift_down(d, 0, rest);
        d->heap[rest] = best;
        mass += chance(d, best);
    }
    const int32_t *last = d->heap + size - 1;
    if (draw->top_k && draw->top_p < 1) {
        double wanted = draw->top_p * mass;
        for (most = kept, kept = 0, mass = 0; kept < most && mass <= wanted; kept++)
            mass += chance(d, last[-kept]);
    }
    double left = draw->uniform * mass;
    int64_t i = 0;
    while (i + 1 < kept && (left -= chance(d, last[-i])) >= 0) i++;
    return last[-i];
}

typedef struct {
    esp_cpu *cpu;
    esp_mat logits;
    int64_t row; /* of the hidden states, where the logits begin */
    const esp_draw *draws;
    int64_t count;
    int32_t *tokens;
    float *logp;
} sample_job;

/* With no memory, only measures. */
static distribution carve_distribution(esp_carver *space, int64_t count, float **cooled) {
    distribution d = {.count = count};
    *cooled = esp_carve_bytes(space, sizeof(float) * (size_t)count);
    d.heap = esp_carve_bytes(space, sizeof(int32_t) * (size_t)count);
    d.running = esp_carve_bytes(space, sizeof(double) * (size_t)block_count(&d));
    d.tops = esp_carve_bytes(space, sizeof(float) * (size_t)block_count(&d));
    return d;
}

static void add_up(const esp_kernels *k, distribution *d) {
    d->lse = -INFINITY;
    for (int64_t b = 0; b < block_count(d); b++) {
        const float *logits = d->logits + b * BLOCK;
        const int64_t count = block_end(d, b) - b * BLOCK;
        const float top = d->tops[b] = k->max(logits, count);
        d->running[b] = d->lse = add_block(d->lse, top, k->exp(NULL, logits, top, 1, count));
    }
}

static void sample_row(const sample_job *j, int64_t r, int thread) {
    float *cooled, prepared = 0; /* the temperature that `d` is for */
    esp_carver space = {(char *)esp_cpu_local(j->cpu, thread)};
    distribution d = carve_distribution(&space, j->logits.cols, &cooled);
    d.logits = cooled;
    for (int64_t i = 0; i < j->count; i++) {
        const esp_draw *draw = &j->draws[i];
        if (draw->row != j->row + r) continue;
        const float temperature = draw->temperature > 0 ? draw->temperature : 1;
        if (temperature != prepared) {
            float *logits = esp_row(j->logits, r), *to = temperature == 1 ? logits : cooled;
            cool(j->cpu->kernels, to, logits, d.count, temperature);
            d.logits = to;
            add_up(j->cpu->kernels, &d);
            prepared = temperature;
        }
        j->tokens[i] = -1;
        if (!isfinite(d.lse)) continue;
        int64_t token = draw->temperature == 0           ? likeliest(&d)
                        : draw->top_k || draw->top_p < 1 ? draw_truncated(&d, draw)
                                                         : draw_from_all(&d, draw->uniform);
        j->tokens[i] = (int32_t)token;
        j->logp[i] = (float)(d.logits[token] - d.lse);
    }
}

static void sample_rows(const void *job, int64_t begin, int64_t end, int thread) {
    for (int64_t r = begin; r < end; r++) sample_row(job, r, thread);
}

static void sample(esp_device *dev, int32_t *tokens, float *logp, esp_mat h, const esp_weight *w,
                   const esp_draw *draws, int64_t count) {
    esp_cpu *cpu = esp_cpu_of(dev);
    const int64_t most = ESP_MIN(SAMPLE_ROWS, h.rows), stride = w->rows + ESP_PANEL;
    esp_mat logits = esp_matrix(esp_cpu_shared(cpu, sizeof(float) * most * stride), most, stride);
    esp_carver local = {0};
    carve_distribution(&local, w->rows, &(float *){0});
    if (!logits.data || !esp_cpu_reserve_local(cpu, local.used)) return;
    sample_job job = {cpu, esp_mat_cols(logits, 0, w->rows), 0, draws, count, tokens, logp};
    for (; job.row < h.rows; job.row += SAMPLE_ROWS) {
        job.logits.rows = ESP_MIN(SAMPLE_ROWS, h.rows - job.row);
        esp_term term = {esp_mat_rows(h, job.row, job.logits.rows), w};
        ESP_OP(dev, linear, job.logits, &term, 1, ESP_NO_MAT, ESP_NO_MAT);
        if (dev->out_of_memory) return;
        esp_cpu_split(cpu, job.logits.rows, 4 * w->rows, sample_rows, &job);
    }
}

void esp_cpu_sampling_ops(esp_ops *ops) { ops->sample = sample; }
