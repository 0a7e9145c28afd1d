/* Log-probabilities and their gradient. Logits exist only a slab at a time. */
#include "compute/cpu/vocabulary.h"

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

static esp_mat slab_cols(const slab *s, esp_mat row) {
    return row.data ? esp_mat_cols(row, s->token, s->logits.cols) : row;
}

/* Computes the slab's logits, and gives the weights that they came from. */
static esp_weight fill(esp_device *dev, slab *s, esp_mat h, const esp_weight *w) {
    esp_weight block = esp_weight_rows(dev, w, s->token, ESP_MIN(BLOCK, w->rows - s->token));
    s->logits.rows = ESP_MIN(SCORE_ROWS, h.rows - s->row);
    s->logits.cols = block.rows;
    esp_term term = {esp_mat_rows(h, s->row, s->logits.rows), &block};
    ESP_OP(dev, linear, s->logits, &term, 1, ESP_NO_MAT, slab_cols(s, s->targets->bias));
    return block;
}

/* The slab's rows of `sum` += the slab times its weights. */
static void add_back(esp_device *dev, const slab *s, esp_mat sum, const esp_weight *block) {
    esp_mat part = esp_mat_rows(sum, s->row, s->logits.rows);
    ESP_OP(dev, linear_backward, part, &(esp_term){s->logits, block}, 1, part);
}

static slab new_slab(esp_device *dev, esp_mat h, const esp_weight *w, const esp_targets *targets) {
    int64_t rows = ESP_MIN(SCORE_ROWS, h.rows), cols = ESP_MIN(BLOCK, w->rows) + ESP_PANEL;
    void *logits = esp_cpu_shared(esp_cpu_of(dev), sizeof(float) * (size_t)(rows * cols));
    return (slab){esp_cpu_of(dev)->kernels, targets, esp_matrix(logits, rows, cols)};
}

static void score_rows(const void *context, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const slab *s = context;
    const esp_mat mean = s->targets->mean;
    for (int64_t r = s->row + begin; r < s->row + end; r++) {
        float *logits = esp_row(s->logits, r - s->row);
        const int64_t count = s->logits.cols;
        cool(s->k, logits, logits, count, s->targets->temperature);
        for (int32_t i = s->targets->first[r]; i < s->targets->first[r + 1]; i++) {
            int64_t at = s->targets->tokens[i] - s->token;
            if (at >= 0 && at < count) s->logp[i] = logits[at];
        }
        const double before = s->token ? s->lse[r] : -INFINITY;
        const float top = s->k->max(logits, count);
        s->lse[r] =
            add_block(before, top, s->k->exp(mean.data ? logits : NULL, logits, top, 1, count));
        if (!mean.data) continue;
        /* Both the mean so far and this block's weights are shares of the total so far. */
        s->k->scale(logits, logits, (float)exp(top - s->lse[r]), count);
        s->k->scale(esp_row(mean, r), esp_row(mean, r), (float)exp(before - s->lse[r]), mean.cols);
    }
}

static void logprobs(esp_device *dev, float *logp, double *lse, esp_mat h, const esp_weight *w,
                     const esp_targets *targets) {
    slab s = new_slab(dev, h, w, targets);
    if (!s.logits.data) return;
    s.logp = logp;
    s.lse = lse;
    if (targets->mean.data) ESP_OP(dev, zero, targets->mean);
    for (s.row = 0; s.row < h.rows; s.row += SCORE_ROWS) {
        for (s.token = 0; s.token < w->rows; s.token += BLOCK) {
            esp_weight block = fill(dev, &s, h, w);
            esp_cpu_split(esp_cpu_of(dev), s.logits.rows, 2 * s.logits.cols, score_rows, &s);
            if (targets->mean.data) add_back(dev, &s, targets->mean, &block);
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
        cool(s->k, logits, logits, s->logits.cols, s->targets->temperature);
        s->k->exp(logits, logits, shift, (float)(-total * cooling), s->logits.cols);
        for (int32_t i = first; i < last; i++) {
            int64_t at = s->targets->tokens[i] - s->token;
            if (at >= 0 && at < s->logits.cols) logits[at] += s->dlogp[i] * cooling;
        }
    }
}

/* dh += dlogp (W[token] - mean) / temperature */
static void backward_from_mean(esp_device *dev, esp_mat dh, const float *dlogp, const esp_weight *w,
                               const esp_targets *targets) {
    const esp_kernels *k = esp_cpu_of(dev)->kernels;
    float *away = esp_cpu_shared(esp_cpu_of(dev), sizeof(float) * (size_t)dh.cols);
    for (int64_t r = 0; away && r < dh.rows; r++) {
        for (int32_t i = targets->first[r]; i < targets->first[r + 1]; i++) {
            ESP_OP(dev, embed, esp_matrix(away, 1, dh.cols), w, targets->tokens + i, 1, false);
            k->axpy(away, esp_row(targets->mean, r), -1, dh.cols);
            k->axpy(esp_row(dh, r), away, dlogp[i] / targets->temperature, dh.cols);
        }
    }
}

static void logprobs_backward(esp_device *dev, esp_mat dh, esp_mat dw, const float *dlogp,
                              const double *lse, esp_mat h, const esp_weight *w,
                              const esp_targets *targets) {
    if (targets->mean.data && !dw.data) {
        backward_from_mean(dev, dh, dlogp, w, targets);
        return;
    }
    slab s = new_slab(dev, h, w, targets);
    if (!s.logits.data) return;
    s.dlogp = dlogp;
    s.known_lse = lse;
    for (s.row = 0; s.row < h.rows; s.row += SCORE_ROWS) {
        for (s.token = 0; s.token < w->rows; s.token += BLOCK) {
            esp_weight block = fill(dev, &s, h, w);
            int64_t rows = s.logits.rows;
            esp_cpu_split(esp_cpu_of(dev), rows, 2 * block.rows, differentiate_rows, &s);
            add_back(dev, &s, dh, &block);
            if (!dw.data) continue;
            ESP_OP(dev, outer, esp_mat_rows(dw, s.token, block.rows), s.logits,
                   esp_mat_rows(h, s.row, rows), 1);
            if (targets->dbias.data) ESP_OP(dev, sum_rows, slab_cols(&s, targets->dbias), s.logits);
        }
    }
}

void esp_cpu_vocabulary_ops(esp_ops *ops) {
    ops->logprobs = logprobs;
    ops->logprobs_backward = logprobs_backward;
}
