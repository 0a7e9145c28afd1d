/* Log-probabilities, their gradient and sampling. Logits exist only a slab at a time. Scoring and
 * sampling add the same fixed blocks of the vocabulary in the same order, and so agree exactly. */
#include "compute/cpu/cpu.h"

#include <math.h>

enum { BLOCK = 1536, SCORE_ROWS = 768, SAMPLE_ROWS = 64 };

static esp_weight block_of(const esp_weight *w, int64_t first) {
    return (esp_weight){(char *)w->data + (size_t)(first / ESP_PANEL) * esp_panel_bytes(w),
                        ESP_MIN(BLOCK, w->rows - first), w->cols, w->dtype};
}

/* Applies the temperature to a block of logits, and returns lse with that block added. */
static double add_block(const esp_kernels *k, double lse, float *logits, int64_t count,
                        float temperature) {
    if (temperature != 1) k->scale(logits, logits, 1 / temperature, count);
    float top = k->max(logits, count);
    double part = top + log((double)k->exp(NULL, logits, top, 1, count));
    return fmax(lse, part) + log1p(exp(-fabs(lse - part)));
}

typedef struct {
    const esp_kernels *k;
    const esp_targets *targets;
    esp_mat logits;
    int64_t row, token; /* of the slab's corner */
    float *logp;
    double *lse;
    const float *dlogp;
    const double *known_lse;
} slab;

/* Computes the slab's logits, and gives the weights that they came from. */
static esp_weight fill(esp_device *dev, slab *s, esp_mat h, const esp_weight *w) {
    esp_weight block = block_of(w, s->token);
    s->logits.rows = ESP_MIN(SCORE_ROWS, h.rows - s->row);
    s->logits.cols = block.rows;
    esp_term term = {esp_mat_rows(h, s->row, s->logits.rows), &block};
    ESP_OP(dev, linear, s->logits, &term, 1, ESP_NO_MAT, ESP_NO_MAT);
    return block;
}

static slab new_slab(esp_device *dev, esp_mat h, const esp_weight *w, const esp_targets *targets) {
    int64_t rows = ESP_MIN(SCORE_ROWS, h.rows), cols = ESP_MIN(BLOCK, w->rows) + ESP_PANEL;
    void *logits = esp_cpu_shared(esp_cpu_of(dev), sizeof(float) * (size_t)(rows * cols));
    return (slab){esp_cpu_of(dev)->kernels, targets, esp_matrix(logits, rows, cols)};
}

static void score_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const slab *s = context;
    for (int64_t r = s->row + begin; r < s->row + end; r++) {
        float *logits = esp_row(s->logits, r - s->row);
        s->lse[r] = add_block(s->k, s->token ? s->lse[r] : -INFINITY, logits, s->logits.cols,
                              s->targets->temperature);
        for (int32_t i = s->targets->first[r]; i < s->targets->first[r + 1]; i++) {
            int64_t at = s->targets->tokens[i] - s->token;
            if (at >= 0 && at < s->logits.cols) s->logp[i] = logits[at];
        }
    }
}

static void logprobs(esp_device *dev, float *logp, double *lse, esp_mat h, const esp_weight *w,
                     const esp_targets *targets) {
    slab s = new_slab(dev, h, w, targets);
    if (!s.logits.data) return;
    s.logp = logp;
    s.lse = lse;
    for (s.row = 0; s.row < h.rows; s.row += SCORE_ROWS) {
        for (s.token = 0; s.token < w->rows; s.token += BLOCK) {
            fill(dev, &s, h, w);
            esp_cpu_split(esp_cpu_of(dev), s.logits.rows, 2 * s.logits.cols, score_rows, &s);
        }
    }
    for (int64_t r = 0; r < h.rows; r++)
        for (int32_t i = targets->first[r]; i < targets->first[r + 1]; i++)
            logp[i] = (float)(logp[i] - lse[r]);
}

/* Replaces logits by their gradient, (sum of g onehot - p sum of g) / temperature. */
static void differentiate_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const slab *s = context;
    const float cooling = 1 / s->targets->temperature;
    for (int64_t r = s->row + begin; r < s->row + end; r++) {
        float *logits = esp_row(s->logits, r - s->row);
        const int32_t first = s->targets->first[r], last = s->targets->first[r + 1];
        double total = 0;
        for (int32_t i = first; i < last; i++) total += s->dlogp[i];
        float shift = (float)s->known_lse[r];
        total *= exp(shift - s->known_lse[r]); /* what rounding the shift lost */
        if (cooling != 1) s->k->scale(logits, logits, cooling, s->logits.cols);
        s->k->exp(logits, logits, shift, (float)(-total * cooling), s->logits.cols);
        for (int32_t i = first; i < last; i++) {
            int64_t at = s->targets->tokens[i] - s->token;
            if (at >= 0 && at < s->logits.cols) logits[at] += s->dlogp[i] * cooling;
        }
    }
}

static void logprobs_backward(esp_device *dev, esp_mat dh, esp_mat dw, const float *dlogp,
                              const double *lse, esp_mat h, const esp_weight *w,
                              const esp_targets *targets) {
    slab s = new_slab(dev, h, w, targets);
    if (!s.logits.data) return;
    s.dlogp = dlogp;
    s.known_lse = lse;
    for (s.row = 0; s.row < h.rows; s.row += SCORE_ROWS) {
        for (s.token = 0; s.token < w->rows; s.token += BLOCK) {
            esp_weight block = fill(dev, &s, h, w);
            int64_t rows = s.logits.rows;
            esp_cpu_split(esp_cpu_of(dev), rows, 2 * block.rows, differentiate_rows, &s);
            esp_mat part = esp_mat_rows(dh, s.row, rows);
            esp_term term = {s.logits, &block};
            ESP_OP(dev, linear_backward, part, &term, 1, part);
            if (dw.data)
                ESP_OP(dev, outer, esp_mat_rows(dw, s.token, block.rows), s.logits,
                       esp_mat_rows(h, s.row, rows), 1);
        }
    }
}

typedef struct {
    const float *logits; /* after the temperature */
    int64_t count;
    double lse;
    int32_t *heap; /* room for `count` tokens */
} distribution;

static double chance(const distribution *d, int64_t token) {
    return expf((float)(d->logits[token] - d->lse));
}

static int64_t likeliest(const esp_kernels *k, const distribution *d) {
    float top = k->max(d->logits, d->count);
    int64_t token = 0;
    while (d->logits[token] != top) token++;
    return token;
}

/* `running` holds the lse up to the end of each block, which finds the block without a scan. */
static int64_t draw_from_all(const esp_kernels *k, const distribution *d, const double *running,
                             double uniform) {
    int64_t block = 0;
    while (exp(running[block] - d->lse) <= uniform) block++; /* the last is exactly 1 */
    double left = uniform - (block ? exp(running[block - 1] - d->lse) : 0);
    distribution part = {d->logits + block * BLOCK, ESP_MIN(BLOCK, d->count - block * BLOCK),
                         d->lse};
    for (int64_t i = 0; i < part.count; i++)
        if ((left -= chance(&part, i)) < 0) return block * BLOCK + i;
    return block * BLOCK + likeliest(k, &part); /* rounding left a sliver over */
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

/* Takes tokens off a heap, likeliest first, so that only the kept ones are ever sorted. */
static int64_t draw_truncated(const distribution *d, const esp_draw *draw) {
    /* All tokens under this floor together weigh less than top-p leaves out. */
    double floor =
        draw->top_k ? -INFINITY : d->lse + log((1.0 - draw->top_p) / (double)d->count) - 1;
    int64_t size = 0;
    for (int32_t token = 0; token < d->count; token++)
        if (d->logits[token] >= floor) d->heap[size++] = token;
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
    const esp_draw *draws;
    int32_t *tokens;
    float *logp;
} sample_job;

static void sample_rows(const void *context, int64_t begin, int64_t end, int thread) {
    const sample_job *j = context;
    const esp_kernels *k = j->cpu->kernels;
    const int64_t count = j->logits.cols, blocks = esp_ceil_div(count, BLOCK);
    double *running = (double *)esp_cpu_local(j->cpu, thread);
    for (int64_t r = begin; r < end; r++) {
        const esp_draw *draw = &j->draws[r];
        float *logits = esp_row(j->logits, r);
        distribution d = {logits, count, -INFINITY, (int32_t *)(running + blocks)};
        for (int64_t b = 0; b < blocks; b++)
            running[b] = d.lse =
                add_block(k, d.lse, logits + b * BLOCK, ESP_MIN(BLOCK, count - b * BLOCK),
                          draw->temperature > 0 ? draw->temperature : 1);
        j->tokens[r] = -1;
        if (!isfinite(d.lse)) continue;
        int64_t token = draw->temperature == 0 ? likeliest(k, &d)
                        : draw->top_k || draw->top_p < 1
                            ? draw_truncated(&d, draw)
                            : draw_from_all(k, &d, running, draw->uniform);
        j->tokens[r] = (int32_t)token;
        j->logp[r] = (float)(logits[token] - d.lse);
    }
}

static void sample(esp_device *dev, int32_t *tokens, float *logp, esp_mat h, const esp_weight *w,
                   const esp_draw *draws, int64_t count) {
    esp_cpu *cpu = esp_cpu_of(dev);
    /* A row holds its logits, then the hidden state that they come from. */
    int64_t most = ESP_MIN(SAMPLE_ROWS, count), stride = w->rows + h.cols;
    esp_mat both = esp_matrix(esp_cpu_shared(cpu, sizeof(float) * most * stride), most, stride);
    size_t local = sizeof(int32_t) * w->rows + sizeof(double) * esp_ceil_div(w->rows, BLOCK);
    if (!both.data || !esp_cpu_reserve_local(cpu, local)) return;
    for (int64_t at = 0; at < count; at += SAMPLE_ROWS) {
        both.rows = ESP_MIN(SAMPLE_ROWS, count - at);
        sample_job job = {cpu, esp_mat_cols(both, 0, w->rows), draws + at, tokens + at, logp + at};
        esp_term term = {esp_mat_cols(both, w->rows, h.cols), w};
        for (int64_t r = 0; r < both.rows; r++)
            memcpy(esp_row(term.x, r), esp_row(h, job.draws[r].row), sizeof(float) * h.cols);
        ESP_OP(dev, linear, job.logits, &term, 1, ESP_NO_MAT, ESP_NO_MAT);
        if (dev->out_of_memory) return;
        esp_cpu_split(cpu, both.rows, 4 * w->rows, sample_rows, &job);
    }
}

void esp_cpu_vocabulary_ops(esp_ops *ops) {
    ops->logprobs = logprobs;
    ops->logprobs_backward = logprobs_backward;
    ops->sample = sample;
}
