#include "export/stream.h"

#include "export/encode.h"

#include <assert.h>

enum { SLAB_VALUES = 1 << 20, TASK_VALUES = 1 << 14, SAMPLED_ROWS = 8 };
/* How large the rounding errors may be, beside the adapter's change to the weights. */
#define MOST_BLUR 0.1

static int64_t height(const esp_outgoing *t) { return ESP_MAX(t->rows, 1); }

static esp_lora lora_on(const esp_subject *s, const esp_param *param) {
    for (int64_t i = 0; s->adapter && i < s->model->config.layers; i++)
        for (esp_projection p = 0; p < ESP_PROJECTIONS; p++)
            if (s->model->layers[i].projections[p].weight == param) return s->adapter->layers[i][p];
    return (esp_lora){0};
}

esp_status esp_outgoing_of(const esp_subject *s, const esp_param *param, esp_outgoing *out,
                           esp_error *err) {
    *out = (esp_outgoing){param->name, param->rows, param->cols, param->value};
    if (param->value.data) return ESP_OK; /* only the adapter is loaded */
    out->mapped = true;
    out->read_transposed = out->write_transposed = param->transposed;
    out->lora = lora_on(s, param);
    return esp_param_find(param, &s->model->tensors, s->model->config.naming->prefix, &out->source,
                          err);
}

size_t esp_outgoing_bytes(const esp_outgoing *t) {
    return esp_encoded_bytes(height(t) * t->cols, t->dtype);
}

/* Some rows of a tensor, which the pool's tasks divide among themselves. */
typedef struct {
    const esp_outgoing *t;
    int64_t first;
    esp_mat values;
    char *bytes;
    atomic_bool unfit;
} slab;

static int64_t task_rows(const slab *b) { return esp_ceil_div(TASK_VALUES, b->values.cols); }

static void run_tasks(const esp_subject *s, slab *b, esp_pool_task *task) {
    esp_pool_run(s->pool, esp_ceil_div(b->values.rows, task_rows(b)), task, b);
}

static int64_t task_end(const slab *b, int64_t task) {
    return ESP_MIN((task + 1) * task_rows(b), b->values.rows);
}

static void widen(void *context, int64_t task, int thread) {
    const slab *b = context;
    const esp_mat from = b->t->source;
    const int64_t cols = b->values.cols;
    (void)thread;
    for (int64_t r = task * task_rows(b); r < task_end(b, task); r++) {
        float *row = esp_row(b->values, r);
        if (b->t->read_transposed)
            for (int64_t c = 0; c < cols; c++)
                row[c] = esp_load(from.data, from.dtype, c * from.stride + b->first + r);
        else
            esp_decode(row, esp_mat_rows(from, b->first + r, 1).data, cols, from.dtype);
        for (int64_t c = 0; b->t->offset != 0 && c < cols; c++) row[c] += b->t->offset;
    }
}

static void merge(const esp_subject *s, const slab *b) {
    const esp_lora lora = b->t->lora;
    if (!lora.a) return;
    const esp_term product = {esp_mat_rows(lora.b->value, b->first, b->values.rows),
                              &lora.a->weight};
    ESP_OP(s->model->params.dev, linear_backward, b->values, &product, 1, b->values);
}

static void encode(void *context, int64_t task, int thread) {
    slab *b = context;
    const int64_t head = b->t->interleave, cols = b->values.cols;
    (void)thread;
    for (int64_t r = task * task_rows(b); r < task_end(b, task); r++) {
        const int64_t from = head ? r - r % head + r % head / 2 + r % 2 * (head / 2) : r;
        if (!esp_encode(b->bytes + r * esp_encoded_bytes(cols, b->t->dtype),
                        esp_row(b->values, from), cols, b->t->dtype))
            atomic_store(&b->unfit, true);
    }
}

typedef struct {
    esp_subject *s;
    esp_writer *writer;
    esp_progress progress;
    ESP_VEC(float) values, turned;
    ESP_VEC(char) bytes;
} stream;

static esp_status write_slab(stream *w, const esp_outgoing *t, int64_t first, int64_t rows,
                             esp_error *err) {
    esp_subject *s = w->s;
    assert(rows > 0 && t->cols > 0);
    const size_t count = (size_t)(rows * t->cols);
    const size_t size = esp_encoded_bytes((int64_t)count, t->dtype);
    ESP_RESERVE(s->arena, w->values, count);
    ESP_RESERVE(s->arena, w->bytes, size);
    slab b = {t, first, esp_matrix(w->values.items, rows, t->cols), w->bytes.items};
    run_tasks(s, &b, widen);
    merge(s, &b);
    if (!t->rows) b.values = esp_matrix(b.values.data, t->cols, 1); /* an output in each row */
    if (t->write_transposed) {
        ESP_RESERVE(s->arena, w->turned, count);
        const esp_mat turned = esp_matrix(w->turned.items, t->cols, rows);
        ESP_OP(s->model->params.dev, upload, turned, b.values, true);
        b.values = turned;
    }
    run_tasks(s, &b, encode);
    if (b.unfit)
        return esp_fail(err, ESP_ERR_INPUT, "%s has a weight that is not finite as %s; %s", t->name,
                        esp_encoding_name(t->dtype),
                        t->dtype == ESP_F32 ? "export an undamaged model or an earlier checkpoint"
                                            : "give --dtype f32");
    ESP_TRY(esp_writer_add(w->writer, (esp_str){b.bytes, size}, err));
    w->progress.done += (int64_t)size;
    esp_report(s->monitor, w->progress);
    return esp_check_stop(s->monitor, err);
}

static esp_status write_tensor(stream *w, const esp_outgoing *t, esp_error *err) {
    /* Only GPT-2 is transposed, and its matrices are small. */
    const int64_t step = t->read_transposed ? t->rows
                                            : esp_round_up(esp_ceil_div(SLAB_VALUES, t->cols),
                                                           ESP_MAX(t->interleave, 1));
    for (int64_t first = 0; first < height(t); first += step) {
        const int64_t rows = ESP_MIN(step, height(t) - first);
        ESP_TRY(write_slab(w, t, first, rows, err));
        if (t->mapped)
            esp_file_evict((esp_str){t->source.data,
                                     esp_encoded_bytes((first + rows) * t->cols, t->source.dtype)});
    }
    w->s->result.weights += height(t) * t->cols;
    return ESP_OK;
}

esp_status esp_outgoings_write(esp_subject *s, esp_outgoings list, size_t alignment,
                               esp_writer *writer, esp_error *err) {
    static const char zeros[64];
    stream w = {s, writer, {"export", "bytes"}};
    for (size_t i = 0; i < list.len; i++)
        w.progress.total += (int64_t)esp_outgoing_bytes(&list.items[i]);
    for (const esp_outgoing *t = list.items; t < list.items + list.len; t++) {
        ESP_TRY(write_tensor(&w, t, err));
        ESP_TRY(esp_writer_add(writer, (esp_str){zeros, -esp_outgoing_bytes(t) % alignment}, err));
    }
    s->result.bytes = w.progress.total;
    return ESP_OK;
}

/* Sums of squares: of the adapter's change, and of each unquantised type's rounding errors. */
typedef struct {
    double change, errors[ESP_Q8];
} blur;

static esp_status add_blur(esp_arena *scratch, const esp_subject *s, const esp_outgoing *t,
                           blur *sums, esp_error *err) {
    const int64_t rows = ESP_MIN(t->rows, SAMPLED_ROWS), count = rows * t->cols;
    float *merged, *base;
    ESP_ALLOC(scratch, merged, count);
    slab b = {t, 0, esp_matrix(merged, rows, t->cols)};
    run_tasks(s, &b, widen);
    ESP_NEED(base = esp_arena_copy(scratch, merged, (size_t)count, sizeof *base));
    merge(s, &b);
    for (int64_t i = 0; i < count; i++) {
        sums->change += pow(merged[i] - base[i], 2);
        sums->errors[ESP_BF16] += pow(esp_from_bf16(esp_to_bf16(merged[i])) - merged[i], 2);
        sums->errors[ESP_F16] += pow(esp_from_f16(esp_to_f16(merged[i])) - merged[i], 2);
    }
    esp_file_evict(
        (esp_str){t->source.data, esp_encoded_bytes(t->rows * t->cols, t->source.dtype)});
    return ESP_OK;
}

static double blur_in(const blur *sums, esp_dtype dtype) {
    return sums->change > 0 && !esp_is_quantised(dtype) ? sqrt(sums->errors[dtype] / sums->change)
                                                        : 0;
}

static esp_dtype own_type(esp_outgoings list) {
    const esp_outgoing *last = NULL;
    for (const esp_outgoing *t = list.items; t < list.items + list.len; t++) {
        if (!t->rows) continue;
        if (last && last->source.dtype != t->source.dtype) return ESP_F32;
        last = t;
    }
    return last ? last->source.dtype : ESP_F32;
}

esp_status esp_outgoings_type(esp_subject *s, esp_outgoings list, bool may_take_f16, esp_dtype *out,
                              esp_error *err) {
    static const esp_dtype asked[] = {[ESP_PRECISION_F32] = ESP_F32,
                                      [ESP_PRECISION_BF16] = ESP_BF16,
                                      [ESP_PRECISION_F16] = ESP_F16,
                                      [ESP_PRECISION_Q8] = ESP_Q8,
                                      [ESP_PRECISION_Q4] = ESP_Q4};
    const bool given = s->config->dtype != ESP_PRECISION_AUTO;
    const esp_dtype first = given ? asked[s->config->dtype] : own_type(list);
    blur sums = {0};
    for (size_t i = 0; i < list.len; i++)
        if (list.items[i].lora.a) ESP_TRY(ESP_WITH_ARENA(add_blur, s, &list.items[i], &sums, err));
    *out = first;
    if (blur_in(&sums, first) > MOST_BLUR) {
        const esp_dtype wider =
            may_take_f16 && blur_in(&sums, ESP_F16) <= MOST_BLUR ? ESP_F16 : ESP_F32;
        (given ? esp_warn : esp_note)(
            s->monitor,
            "the errors of rounding to %s are %.0f%% as large as the adapter's change%s %s",
            esp_encoding_name(first), 100 * blur_in(&sums, first),
            given ? "; to keep it, give --dtype" : ", so the weights are written as",
            esp_encoding_name(wider));
        if (!given) *out = wider;
    }
    s->result.dtype = esp_encoding_name(*out);
    return ESP_OK;
}
