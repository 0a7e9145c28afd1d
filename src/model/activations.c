#include "model/activations.h"

static esp_dtype type_of(esp_policy policy) { return policy.model->params.dev->activations; }

/* Lines of the device's cache, which are twice as long on a GPU. */
static int64_t whole_lines(esp_policy policy, int64_t cols, esp_dtype dtype) {
    const int64_t bytes = policy.model->params.dev->memory ? 128 : 64;
    return esp_round_up(cols, bytes / (int64_t)esp_dtype_size(dtype));
}

/* Rows are an odd number of cache lines apart, so that neighbours do not evict each other. */
static esp_mat carve_rows(esp_carver *m, esp_policy p, int64_t rows, int64_t cols,
                          esp_dtype dtype) {
    if (!cols) return ESP_NO_MAT;
    const int64_t stride = whole_lines(p, cols, dtype) | whole_lines(p, 1, dtype);
    esp_mat padded = esp_carve_as(m, rows, stride, dtype);
    padded.cols = cols;
    return padded;
}

/* Takes the next columns of `all`, from a line's start. Without its data, only counts them. */
static esp_mat take(esp_mat *all, esp_policy policy, int64_t cols) {
    int64_t first = all->cols;
    all->cols += whole_lines(policy, cols, all->dtype);
    return cols && all->data ? esp_mat_cols(*all, first, cols) : ESP_NO_MAT;
}

static esp_mat take_f32(esp_mat *all, esp_policy policy, int64_t cols) {
    const int64_t each = (int64_t)(sizeof(float) / esp_dtype_size(all->dtype));
    const esp_mat taken = take(all, policy, each * cols);
    return (esp_mat){taken.data, taken.rows, taken.cols / each, taken.stride / each, ESP_F32};
}

esp_attending esp_attending_in(esp_mat all, esp_policy policy) {
    const esp_config *c = &policy.model->config;
    esp_attending a = {all};
    a.all.cols = 0;
    a.all.dtype = type_of(policy);
    a.qkv = take(&a.all, policy, esp_q_dim(c) + 2 * esp_kv_dim(c));
    a.raw_qk = take(&a.all, policy, c->qk_norm ? esp_q_dim(c) + esp_kv_dim(c) : 0);
    a.attended = take(&a.all, policy, esp_q_dim(c));
    a.lse = take_f32(&a.all, policy, c->heads);
    a.low = take(&a.all, policy, ESP_O * esp_low_width(policy));
    return a;
}

esp_mixing esp_mixing_in(esp_mat all, esp_policy policy) {
    const esp_config *c = &policy.model->config;
    esp_mixing m = {all};
    m.all.cols = 0;
    m.all.dtype = type_of(policy);
    m.middle = take(&m.all, policy, c->dim);
    m.gate_up = take(&m.all, policy, (c->naming->projections[ESP_UP] ? 2 : 1) * c->mlp_dim);
    m.low = take(&m.all, policy, (ESP_PROJECTIONS - ESP_O) * esp_low_width(policy));
    return m;
}

static int64_t attending_width(esp_policy p) { return esp_attending_in(ESP_NO_MAT, p).all.cols; }
static int64_t mixing_width(esp_policy p) { return esp_mixing_in(ESP_NO_MAT, p).all.cols; }

size_t esp_buffers_carve(char *memory, esp_policy policy, esp_pass_kind kind, const esp_input *in,
                         esp_buffers *b) {
    const esp_config *c = &policy.model->config;
    const esp_device *dev = policy.model->params.dev;
    const int64_t rows = in->rows, span = ESP_MIN(rows, dev->span_rows), q = esp_q_dim(c);
    const esp_dtype type = type_of(policy);
    const bool learn = kind >= ESP_PASS_LEARN;
    esp_carver m = {memory};
    *b = (esp_buffers){0};
    b->x = carve_rows(&m, policy, rows, c->dim, type);
    b->angles = carve_rows(&m, policy, rows, c->frequencies ? c->head_dim : 0, ESP_F32);
    b->attending =
        esp_attending_in(carve_rows(&m, policy, rows, attending_width(policy), type), policy);
    b->mixing = carve_rows(&m, policy, span, mixing_width(policy), type);
    b->normed = carve_rows(&m, policy, span, c->dim, type);
    b->active = carve_rows(&m, policy, span, c->mlp_dim, type);
    b->picked = carve_rows(&m, policy, ESP_MIN(span, in->output_count), q, type);
    b->last = carve_rows(&m, policy, in->output_count, c->dim, type);
    b->hidden = esp_carve_as(&m, in->output_count, c->dim, type);
    b->transformed =
        carve_rows(&m, policy, in->output_count, policy.model->transform.weight ? c->dim : 0, type);
    if (kind == ESP_PASS_CACHED) return m.used;

    size_t kv = dev->ops->kv_bytes(in->pages, c->kv_heads, c->head_dim);
    size_t scratch =
        dev->ops->attention_backward_bytes(in->pages, c->heads, c->kv_heads, c->head_dim);
    b->kv = esp_carve_bytes(&m, learn ? ESP_MAX(kv, scratch) : kv);
    if (!learn) return m.used;

    b->dx = carve_rows(&m, policy, rows, c->dim, type);
    b->dattended = carve_rows(&m, policy, rows, q, type);
    b->dqkv = carve_rows(&m, policy, rows, q + 2 * esp_kv_dim(c), type);
    b->dnormed = carve_rows(&m, policy, span, c->dim, type);
    b->dactive = carve_rows(&m, policy, span, c->mlp_dim, type);
    b->dlow = carve_rows(&m, policy, span, ESP_PROJECTIONS * esp_low_width(policy), type);
    b->dlast = carve_rows(&m, policy, ESP_MIN(span, in->output_count), c->dim, type);
    b->dpicked = carve_rows(&m, policy, ESP_MIN(span, in->output_count), q, type);
    b->dhidden = esp_carve_as(&m, in->output_count, c->dim, type);
    b->mean = carve_rows(&m, policy, in->output_count, policy.model->params.trainable ? 0 : c->dim,
                         ESP_F32);
    return m.used;
}

/* A row holds every layer's input, then the kept layers from the last down. So a thinner stash's
 * row is the start of a fuller one's. */
static int64_t stash_width(esp_policy policy, int64_t kept) {
    const esp_config *c = &policy.model->config;
    return c->layers * whole_lines(policy, c->dim, type_of(policy)) +
           kept * (attending_width(policy) + mixing_width(policy));
}

size_t esp_stash_row_bytes(esp_policy policy, int64_t kept) {
    return (size_t)stash_width(policy, kept) * esp_dtype_size(type_of(policy));
}

esp_stash esp_stash_at(void *memory, esp_policy policy, int64_t rows, int64_t kept) {
    const int64_t width = stash_width(policy, kept);
    return (esp_stash){{memory, rows, width, width, type_of(policy)}, kept};
}

static esp_mat share(esp_mat all, int64_t first, int64_t cols, bool apart) {
    if (!apart) return esp_mat_cols(all, first, cols);
    all.stride = cols;
    return esp_mat_cols(all, first * all.rows, cols);
}

esp_stashed esp_stash_layer(esp_stash stash, esp_policy policy, int64_t layer, bool apart) {
    const esp_config *c = &policy.model->config;
    esp_stashed out = {0};
    if (!stash.rows.data) return out;
    const int64_t width = whole_lines(policy, c->dim, type_of(policy));
    out.x = esp_mat_cols(share(stash.rows, layer * width, width, apart), 0, c->dim);
    const int64_t above = c->layers - 1 - layer, first = stash_width(policy, above);
    if (above >= stash.kept) return out;
    out.attending = share(stash.rows, first, attending_width(policy), apart);
    out.mixing = share(stash.rows, first + out.attending.cols, mixing_width(policy), apart);
    return out;
}
