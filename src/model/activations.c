#include "model/activations.h"

enum { LINE = 16 /* floats */ };

static int64_t rank_of(esp_policy policy) { return policy.adapter ? policy.adapter->rank : 0; }

/* Rows are an odd number of cache lines apart, so that neighbours do not evict each other. */
static esp_mat carve_rows(esp_carver *m, int64_t rows, int64_t cols) {
    if (!cols) return ESP_NO_MAT;
    esp_mat padded = esp_carve(m, rows, (esp_ceil_div(cols, LINE) | 1) * LINE);
    padded.cols = cols;
    return padded;
}

/* Takes the next columns of `all`, from a cache line's start. Without its data, only counts them.
 */
static esp_mat take(esp_mat *all, int64_t cols) {
    int64_t first = all->cols;
    all->cols += esp_round_up(cols, LINE);
    return cols && all->data ? esp_mat_cols(*all, first, cols) : ESP_NO_MAT;
}

static esp_attending attending_in(esp_mat all, esp_policy policy) {
    const esp_config *c = &policy.model->config;
    esp_attending a = {all};
    a.all.cols = 0;
    a.qkv = take(&a.all, esp_q_dim(c) + 2 * esp_kv_dim(c));
    a.raw_qk = take(&a.all, c->qk_norm ? esp_q_dim(c) + esp_kv_dim(c) : 0);
    a.attended = take(&a.all, esp_q_dim(c));
    a.lse = take(&a.all, c->heads);
    a.low = take(&a.all, ESP_O * rank_of(policy));
    return a;
}

static esp_mixing mixing_in(esp_mat all, esp_policy policy) {
    const esp_config *c = &policy.model->config;
    esp_mixing m = {all};
    m.all.cols = 0;
    m.middle = take(&m.all, c->dim);
    m.gate_up = take(&m.all, (c->naming->projections[ESP_UP] ? 2 : 1) * c->mlp_dim);
    m.low = take(&m.all, (ESP_PROJECTIONS - ESP_O) * rank_of(policy));
    return m;
}

static int64_t attending_width(esp_policy p) { return attending_in(ESP_NO_MAT, p).all.cols; }
static int64_t mixing_width(esp_policy p) { return mixing_in(ESP_NO_MAT, p).all.cols; }

size_t esp_buffers_carve(char *memory, esp_policy policy, esp_pass_kind kind, const esp_input *in,
                         esp_buffers *b) {
    const esp_config *c = &policy.model->config;
    const esp_device *dev = policy.model->params.dev;
    const int64_t rows = in->rows, span = ESP_MIN(rows, dev->span_rows), q = esp_q_dim(c);
    const bool learn = kind >= ESP_PASS_LEARN;
    esp_carver m = {memory};
    *b = (esp_buffers){0};
    b->x = carve_rows(&m, rows, c->dim);
    b->angles = carve_rows(&m, rows, c->frequencies ? c->head_dim : 0);
    b->attending = attending_in(carve_rows(&m, rows, attending_width(policy)), policy);
    b->mixing = mixing_in(carve_rows(&m, span, mixing_width(policy)), policy);
    b->normed = carve_rows(&m, span, c->dim);
    b->active = carve_rows(&m, span, c->mlp_dim);
    b->picked = carve_rows(&m, ESP_MIN(span, in->output_count), q);
    b->last = carve_rows(&m, in->output_count, c->dim);
    b->hidden = esp_carve(&m, in->output_count, c->dim);
    if (kind == ESP_PASS_CACHED) return m.used;

    size_t kv = dev->ops->kv_bytes(in->pages, c->kv_heads, c->head_dim);
    size_t scratch = dev->ops->attention_backward_bytes(in->pages, c->kv_heads, c->head_dim);
    b->kv = esp_carve_bytes(&m, learn ? ESP_MAX(kv, scratch) : kv);
    if (!learn) return m.used;

    b->dx = carve_rows(&m, rows, c->dim);
    b->dattended = carve_rows(&m, rows, q);
    b->dqkv = carve_rows(&m, rows, q + 2 * esp_kv_dim(c));
    b->dnormed = carve_rows(&m, span, c->dim);
    b->dactive = carve_rows(&m, span, c->mlp_dim);
    b->dlow = carve_rows(&m, span, ESP_PROJECTIONS * rank_of(policy));
    b->dlast = carve_rows(&m, ESP_MIN(span, in->output_count), c->dim);
    b->dpicked = carve_rows(&m, ESP_MIN(span, in->output_count), q);
    b->dhidden = esp_carve(&m, in->output_count, c->dim);
    b->mean = carve_rows(&m, in->output_count, policy.model->params.trainable ? 0 : c->dim);
    return m.used;
}

/* A row holds every layer's input, then the kept layers from the last down. So a thinner stash's
 * row is the start of a fuller one's. */
int64_t esp_stash_width(esp_policy policy, int64_t kept) {
    const esp_config *c = &policy.model->config;
    return c->layers * esp_round_up(c->dim, LINE) +
           kept * (attending_width(policy) + mixing_width(policy));
}

esp_stashed esp_stash_layer(esp_stash stash, esp_policy policy, int64_t layer) {
    const esp_config *c = &policy.model->config;
    esp_stashed out = {0};
    if (!stash.rows.data) return out;
    out.x = esp_mat_cols(stash.rows, layer * esp_round_up(c->dim, LINE), c->dim);
    const int64_t above = c->layers - 1 - layer, first = esp_stash_width(policy, above);
    if (above >= stash.kept) return out;
    out.attending = esp_mat_cols(stash.rows, first, attending_width(policy));
    out.mixing = esp_mat_cols(stash.rows, first + out.attending.cols, mixing_width(policy));
    return out;
}
