#include "support/op_cases.h"

#include "base/rng.h"
#include "compute/compound.h"
#include "support/check.h"

#include <math.h>

#define BORDER 12288.0F

typedef struct {
    esp_device *dev;
    op_layout layout;
    esp_arena *arena; /* of the device's memory */
    esp_rng rng;
    op_results results;
    esp_mat on_device[64]; /* of those results that are not the host's own */
} trial;

typedef struct {
    const char *name;
    void (*run)(trial *t, const int *p);
    int p[8];
} op_case;

static void *device_alloc(const trial *t, size_t bytes) {
    esp_block *block;
    assert_ok(esp_block_new(t->arena, t->dev, bytes, false, &block, &test_err));
    return block->data;
}

/* For what an operation must write before it reads. */
static void *nan_bytes(const trial *t, size_t bytes) {
    const int64_t count = (int64_t)(bytes / sizeof(float));
    const esp_mat row = esp_matrix(device_alloc(t, bytes), 1, count);
    ESP_OP(t->dev, upload, row, esp_matrix(memset(test_alloc(bytes, 1), 0xFF, bytes), 1, count),
           false);
    return row.data;
}

static esp_mat inside(const trial *t, esp_mat all, int64_t cols) {
    return esp_mat_cols(esp_mat_rows(all, 1, all.rows - 2), t->layout == OP_ALIGNED ? 8 : 1, cols);
}

static esp_mat host_mat(trial *t, int64_t rows, int64_t cols) {
    assert_true(t->results.count < (int)ESP_COUNT(t->results.padded));
    const int64_t width = t->layout == OP_ALIGNED ? esp_round_up(cols + 9, 8) : cols + 3;
    esp_mat all =
        esp_matrix(test_alloc((size_t)((rows + 2) * width), sizeof(float)), rows + 2, width);
    for (int64_t i = 0; i < all.rows * all.cols; i++) esp_row(all, 0)[i] = BORDER;
    t->results.padded[t->results.count++] = all;
    esp_mat m = inside(t, all, cols);
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t c = 0; c < cols; c++) {
            const float value = (float)(4 * esp_rng_uniform(&t->rng) - 2);
            esp_row(m, r)[c] = t->layout == OP_EXACT ? value : esp_from_bf16(esp_to_bf16(value));
        }
    }
    return m;
}

/* Takes the newest matrix to the device. */
static esp_mat send(trial *t, esp_mat m, esp_dtype dtype) {
    const esp_mat host = t->results.padded[t->results.count - 1];
    esp_mat *all = &t->on_device[t->results.count - 1];
    *all = host;
    all->data = device_alloc(t, (size_t)(host.rows * host.cols) * esp_dtype_size(dtype));
    all->dtype = dtype;
    ESP_OP(t->dev, upload, *all, host, false);
    return inside(t, *all, m.cols);
}

static esp_dtype activation_type(const trial *t) {
    return t->layout >= OP_RAGGED ? t->dev->activations : ESP_F32;
}

static esp_mat random_mat(trial *t, int64_t rows, int64_t cols) {
    return send(t, host_mat(t, rows, cols), activation_type(t));
}

static esp_mat random_f32(trial *t, int64_t rows, int64_t cols) {
    return send(t, host_mat(t, rows, cols), ESP_F32);
}

static esp_mat maybe_row(trial *t, bool wanted, int64_t cols) {
    return wanted ? random_f32(t, 1, cols) : ESP_NO_MAT;
}

static esp_mat maybe_mat(trial *t, bool wanted, int64_t rows, int64_t cols) {
    return wanted ? random_mat(t, rows, cols) : ESP_NO_MAT;
}

static const esp_weight *random_weight(trial *t, int64_t rows, int64_t cols, int dtype) {
    esp_weight *w = test_alloc(1, sizeof *w);
    *w = (esp_weight){device_alloc(t, t->dev->ops->weight_bytes(rows, cols, dtype)), rows, cols,
                      dtype};
    bool transposed = rows % 2;
    esp_mat source = transposed ? host_mat(t, cols, rows) : host_mat(t, rows, cols);
    if (cols % 2) source = send(t, source, ESP_F32);
    if (t->layout != OP_EXACT && !esp_is_quantised(dtype)) w->dtype = ESP_BF16;
    ESP_OP(t->dev, pack, w, source, transposed, 1 / sqrtf((float)cols));
    return w;
}

static int32_t *random_ids(trial *t, int64_t count, int64_t bound) {
    int32_t *ids = test_alloc((size_t)count, sizeof *ids);
    for (int64_t i = 0; i < count; i++) ids[i] = (int32_t)esp_rng_below(&t->rng, (uint64_t)bound);
    return ids;
}

/* rows, outputs, inputs, type, whether there are a base, a bias and a second term */
static void products(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], p[2], p[3]);
    esp_mat x = random_mat(t, p[0], p[2]), y = random_mat(t, p[0], p[1]);
    esp_mat dx = random_mat(t, p[0], p[2]), u = random_mat(t, p[0], 5);
    esp_term forward[] = {{x, w}, {u, random_weight(t, p[1], 5, ESP_F32)}};
    ESP_OP(t->dev, linear, y, forward, 1 + p[4], p[4] ? y : ESP_NO_MAT, maybe_row(t, p[4], p[1]));
    esp_term backward[] = {{y, w}, {u, random_weight(t, 5, p[2], ESP_F32)}};
    ESP_OP(t->dev, linear_backward, dx, backward, 1 + p[4], maybe_mat(t, p[4], p[0], p[2]));
    ESP_OP(t->dev, outer, random_f32(t, p[1], p[2]), y, x, 0.5F);
    ESP_OP(t->dev, sum_rows, random_f32(t, 1, p[1]), y);
}

/* Some rows of a weight, which on a GPU follow the ones before. */
static const esp_weight *slice_of(trial *t, const esp_weight *w, int64_t index, int64_t rows) {
    esp_weight *slice = test_alloc(1, sizeof *slice);
    *slice = esp_weight_rows(t->dev, w, index * rows, rows);
    return slice;
}

/* rows, outputs of each strip, inputs, type, rank, strips, biased. Outputs and ranks that are
 * multiples of ESP_WEIGHT_ROWS make the strips' weights parts of one. */
static void fans(trial *t, const int *p) {
    const int64_t rows = p[0], each = p[1], rank = p[4], count = p[5];
    const esp_mat x = random_mat(t, rows, p[2]), y = random_mat(t, rows, count * each);
    const esp_mat low = maybe_mat(t, rank, rows, count * rank),
                  bias = maybe_row(t, p[6], count * each);
    const esp_weight *w = random_weight(t, count * each, p[2], p[3]);
    const esp_weight *a = rank ? random_weight(t, count * rank, p[2], ESP_F32) : NULL;
    esp_strip strips[ESP_MOST_STRIPS];
    esp_term terms[2 * ESP_MOST_STRIPS];
    for (int i = 0; i < count; i++) {
        esp_strip *s = &strips[i];
        *s = (esp_strip){esp_mat_cols(y, i * each, each)};
        s->w =
            each % ESP_WEIGHT_ROWS ? random_weight(t, each, p[2], p[3]) : slice_of(t, w, i, each);
        if (bias.data) s->bias = esp_mat_cols(bias, i * each, each);
        terms[i] = (esp_term){s->y, s->w};
        if (!rank) continue;
        s->a = rank % ESP_WEIGHT_ROWS ? random_weight(t, rank, p[2], ESP_F32)
                                      : slice_of(t, a, i, rank);
        s->b = random_weight(t, each, rank, ESP_F32);
        s->low = esp_mat_cols(low, i * rank, rank);
        terms[count + i] = (esp_term){s->low, s->a};
    }
    esp_fan(t->dev, x, strips, p[5], count == 1 ? y : ESP_NO_MAT);
    ESP_OP(t->dev, linear_backward, random_mat(t, rows, p[2]), terms, rank ? 2 * p[5] : p[5],
           ESP_NO_MAT);
}

/* rows, vocabulary, width, type */
static void lookups(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], p[2], p[3]);
    esp_mat y = random_mat(t, p[0], p[2]), table = random_f32(t, p[1], p[2]);
    int32_t *ids = random_ids(t, p[0], p[1]); /* the caller may change it after a call */
    ESP_OP(t->dev, embed, y, w, ids, 3, false);
    ids[0] = (ids[0] + 1) % p[1];
    ESP_OP(t->dev, embed, y, w, ids, 1, true);
    ESP_OP(t->dev, scatter_add, table, y, random_ids(t, p[0], p[1]), 2);
    ESP_OP(t->dev, gather, random_mat(t, p[0], p[2]), table, random_ids(t, p[0], p[1]));
    int32_t *apart = test_alloc((size_t)p[0], sizeof *apart);
    for (int r = 0; r < p[0]; r++) apart[r] = 2 * (p[0] - 1 - r);
    ESP_OP(t->dev, scatter, random_mat(t, 2L * p[0], p[2]), y, apart);
    ESP_OP(t->dev, zero, random_mat(t, p[0], p[2]));
}

/* rows, columns, the source's type */
static void uploads(trial *t, const int *p) {
    const esp_mat values = host_mat(t, p[0], p[1]);
    const esp_mat source = {test_alloc((size_t)p[0] * p[1], sizeof(float)), p[0], p[1], p[1], p[2]};
    for (int i = 0; i < p[0] * p[1]; i++)
        esp_store(source.data, p[2], i, esp_row(values, i / p[1])[i % p[1]]);
    const esp_mat y = random_mat(t, p[0], p[1]);
    ESP_OP(t->dev, upload, y, source, false);
    ESP_OP(t->dev, upload, random_f32(t, p[1], p[0]), source, true);
    ESP_OP(t->dev, download, host_mat(t, 1, (int64_t)p[0] * p[1]).data, y);
}

/* rows, width, stretches in a row, centered */
static void norms(trial *t, const int *p) {
    int64_t cols = (int64_t)p[1] * p[2];
    esp_norm norm = {random_f32(t, 1, p[1]), maybe_row(t, p[3], p[1]), p[3] ? 0 : 1, 1e-5F, p[3]};
    esp_mat x = random_mat(t, p[0], cols), dy = random_mat(t, p[0], cols);
    ESP_OP(t->dev, norm, random_mat(t, p[0], cols), x, &norm);
    esp_mat dx = random_mat(t, p[0], cols), dgain = random_f32(t, 1, p[1]);
    ESP_OP(t->dev, norm_backward, dx, dgain, maybe_row(t, p[3], p[1]), dy, x, &norm, dx);
    ESP_OP(t->dev, norm_backward, dy, ESP_NO_MAT, ESP_NO_MAT, dy, x, &norm, ESP_NO_MAT);
}

/* rows, head size, heads */
static void rotations(trial *t, const int *p) {
    esp_mat angles = random_f32(t, p[0], p[1]);
    for (int backward = 0; backward < 2; backward++)
        ESP_OP(t->dev, rotate, random_mat(t, p[0], (int64_t)p[1] * p[2]), angles, backward);
}

/* rows, width, function, gated */
static void activations(trial *t, const int *p) {
    esp_mat x = host_mat(t, p[0], p[1]);
    memcpy(x.data, (const float[]){-200, -30, 0, 30}, 4 * sizeof(float));
    x = send(t, x, activation_type(t));
    esp_mat up = maybe_mat(t, p[3], p[0], p[1]);
    ESP_OP(t->dev, activate, random_mat(t, p[0], p[1]), x, up, p[2]);
    ESP_OP(t->dev, activate_backward, x, up, random_mat(t, p[0], p[1]), p[2]);
}

/* Each segment forks from a random depth of an earlier one. Gives the number of rows. */
static int32_t random_tree(trial *t, int count, int longest, int branch, esp_attention *plan,
                           int64_t *pages) {
    esp_segment *segments = test_alloc((size_t)count, sizeof *segments);
    int32_t *slots = test_alloc((size_t)count * longest, sizeof *slots), row = 0;
    for (int i = 0; i < count; i++) {
        esp_run *runs = test_alloc((size_t)count * longest, sizeof *runs);
        esp_segment s = {row, i ? 1 + *random_ids(t, 1, branch) : longest, .runs = runs};
        if (i) {
            const esp_segment *parent = &segments[*random_ids(t, 1, i)];
            s.depth = *random_ids(t, 1, parent->depth + parent->rows + 1);
            for (int32_t left = s.depth; left > 0; left -= runs[s.run_count++].count) {
                runs[s.run_count] = parent->runs[s.run_count];
                runs[s.run_count].count = ESP_MIN(left, runs[s.run_count].count);
            }
        }
        for (int32_t r = 0; r < s.rows; r++) {
            if (r % ESP_PAGE == 0)
                runs[s.run_count++] = (esp_run){(int32_t)(*pages)++, ESP_MIN(ESP_PAGE, s.rows - r)};
            slots[row++] = runs[s.run_count - 1].page * ESP_PAGE + r % ESP_PAGE;
        }
        segments[i] = s;
    }
    *plan = (esp_attention){segments, count, slots};
    return row;
}

/* segments, longest segment, heads, key heads, head size, window, longest branch if less,
 * both ways */
static void attention(trial *t, const int *p) {
    esp_attention plan;
    esp_kv kv = {.heads = p[3], .head_dim = p[4]};
    int64_t rows = random_tree(t, p[0], p[1], p[6] ? p[6] : p[1], &plan, &kv.pages);
    int64_t q = (int64_t)p[2] * p[4], k = (int64_t)p[3] * p[4];
    plan.window = p[5];
    plan.both_ways = p[7];
    plan.scale = 1 / sqrtf((float)p[4]);
    size_t bytes = t->dev->ops->kv_bytes(kv.pages, kv.heads, kv.head_dim);
    kv.page_bytes = t->dev->ops->kv_bytes(1, kv.heads, kv.head_dim);
    kv.data = nan_bytes(t, bytes); /* unwritten slots must not count */
    esp_mat qkv = random_mat(t, rows, q + 2 * k), y = random_mat(t, rows, q);
    esp_mat lse = random_f32(t, rows, p[2]), dy = random_mat(t, rows, q);
    ESP_OP(t->dev, store_kv, kv, esp_mat_cols(qkv, q, k), esp_mat_cols(qkv, q + k, k), plan.slots);
    ESP_OP(t->dev, attention, y, lse, esp_mat_cols(qkv, 0, q), kv, &plan);
    bytes = t->dev->ops->attention_backward_bytes(kv.pages, p[2], kv.heads, kv.head_dim);
    kv.data = nan_bytes(t, bytes);
    ESP_OP(t->dev, attention_backward, random_mat(t, rows, qkv.cols), dy, y, lse, qkv, kv, &plan);
}

/* rows, heads, key heads, head size, whether there are norms, angles and the gains' gradients.
 * Attention shows what was stored. */
static void heads(trial *t, const int *p) {
    esp_attention plan;
    esp_heads h = {{.heads = p[2], .head_dim = p[3]}};
    const int64_t rows = random_tree(t, 2, p[0], 3, &plan, &h.kv.pages);
    const int64_t q = (int64_t)p[1] * p[3], k = (int64_t)p[2] * p[3];
    plan.scale = 0.25F / sqrtf((float)p[3]);
    h.kv.page_bytes = t->dev->ops->kv_bytes(1, p[2], p[3]);
    h.kv.data = nan_bytes(t, t->dev->ops->kv_bytes(h.kv.pages, p[2], p[3]));
    h.raw = maybe_mat(t, p[4], rows, q + k);
    h.angles = p[5] ? random_f32(t, rows, p[3]) : ESP_NO_MAT;
    for (int i = 0; i < 2 && p[4]; i++) {
        h.norms[i] = (esp_norm){random_f32(t, 1, p[3]), ESP_NO_MAT, 0.5F, 0.1F};
        h.dgains[i] = maybe_row(t, p[6], p[3]);
    }
    const esp_mat qkv = random_mat(t, rows, q + 2 * k);
    esp_ready_heads(t->dev, qkv, &h, plan.slots);
    const esp_mat queries = random_mat(t, rows, q);
    ESP_OP(t->dev, attention, random_mat(t, rows, q), ESP_NO_MAT, queries, h.kv, &plan);
    esp_ready_heads_backward(t->dev, random_mat(t, rows, qkv.cols), &h);
}

/* rows, vocabulary, width, type, temperature in tenths, biased */
static void logprobs(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], p[2], p[3]);
    int32_t *first = test_alloc((size_t)p[0] + 1, sizeof *first);
    for (int r = 0; r < p[0]; r++) first[r + 1] = first[r] + (r + 1) % 4;
    int64_t count = first[p[0]];
    esp_targets targets = {first, random_ids(t, count, p[1]), (float)p[4] / 10};
    targets.bias = maybe_row(t, p[5], p[1]);
    targets.dbias = maybe_row(t, p[5], p[1]);
    double *lse = test_alloc((size_t)p[0], sizeof *lse);
    esp_mat h = random_mat(t, p[0], p[2]), dh = random_mat(t, p[0], p[2]);
    esp_mat dw = random_f32(t, p[1], p[2]);
    ESP_OP(t->dev, logprobs, host_mat(t, 1, count).data, lse, h, w, &targets);
    ESP_OP(t->dev, logprobs_backward, dh, dw, host_mat(t, 1, count).data, lse, h, w, &targets);
    targets.mean = random_f32(t, p[0], p[2]);
    ESP_OP(t->dev, logprobs, host_mat(t, 1, count).data, lse, h, w, &targets);
    ESP_OP(t->dev, logprobs_backward, random_mat(t, p[0], p[2]), ESP_NO_MAT,
           host_mat(t, 1, count).data, lse, h, w, &targets);
}

/* rows, vocabulary, temperature in tenths, top-k, top-p in hundredths */
static void sampling(trial *t, const int *p) {
    const esp_weight *w = random_weight(t, p[1], 12, ESP_BF16);
    esp_draw *draws = test_alloc((size_t)p[0], sizeof *draws);
    for (int r = 0; r < p[0]; r++)
        draws[r] =
            (esp_draw){r / 2, (float)p[2] / 10, (float)p[4] / 100, p[3], esp_rng_uniform(&t->rng)};
    int32_t *tokens = test_alloc((size_t)p[0], sizeof *tokens);
    esp_mat h = random_mat(t, p[0], 12), chosen = host_mat(t, 1, p[0]);
    ESP_OP(t->dev, sample, tokens, host_mat(t, 1, p[0]).data, h, w, draws, p[0]);
    for (int r = 0; r < p[0]; r++) esp_row(chosen, 0)[r] = (float)tokens[r];
}

/* values */
static void optimiser(trial *t, const int *p) {
    esp_mat g = random_f32(t, 1, p[0]), m = random_f32(t, 1, p[0]), v = host_mat(t, 1, p[0]);
    for (int i = 0; i < p[0]; i++) esp_row(v, 0)[i] = fabsf(esp_row(v, 0)[i]) + 0.1F;
    v = send(t, v, ESP_F32);
    esp_adamw_step step = {0.1F, 0.9F, 0.99F, 1e-8F, 0.05F, 0.19F, 0.02F, 0.5F};
    ESP_OP(t->dev, adamw, random_f32(t, 1, p[0]), m, v, g, &step);
    *esp_row(host_mat(t, 1, 1), 0) = (float)ESP_OP(t->dev, sum_squares, g);
}

#define OP(name, ...)                                                                              \
    {                                                                                              \
#name "(" #__VA_ARGS__ ")", name, { __VA_ARGS__ }                                          \
    }
static const op_case op_cases[] = {
    OP(products, 1, 1, 1, ESP_F32, 0),
    OP(products, 1, 150, 801, ESP_BF16, 1),
    OP(products, 2, 83, 37, ESP_F16, 1),
    OP(products, 3, 64, 16, ESP_F32, 0),
    OP(products, 11, 401, 53, ESP_BF16, 0),
    OP(products, 97, 35, 131, ESP_F16, 0),
    OP(products, 403, 101, 29, ESP_BF16, 1),
    OP(products, 140, 7, 100, ESP_F32, 1),
    OP(products, 1, 150, 801, ESP_Q8, 1),
    OP(products, 1, 83, 70, ESP_Q4, 0),
    OP(products, 2, 131, 64, ESP_Q4, 1),
    OP(products, 7, 150, 33, ESP_Q8, 0),
    OP(products, 23, 77, 131, ESP_Q4, 0),
    OP(products, 200, 131, 801, ESP_Q8, 1),
    OP(products, 99, 401, 213, ESP_Q4, 0),
    OP(products, 790, 70, 41, ESP_BF16, 1),
    OP(fans, 1, 40, 600, ESP_BF16, 8, 3, 1),
    OP(fans, 19, 21, 72, ESP_Q8, 16, 1, 1),
    OP(fans, 35, 64, 136, ESP_Q4, 0, 2, 0),
    OP(fans, 37, 45, 88, ESP_BF16, 8, 2, 0),
    OP(fans, 17, 70, 40, ESP_Q8, 0, 1, 0),
    OP(fans, 3, 70, 40, ESP_Q4, 12, 1, 0),
    OP(fans, 2, 9, 64, ESP_Q4, 0, 2, 1),
    OP(fans, 5, 13, 21, ESP_F16, 3, 3, 0),
    OP(fans, 70, 128, 40, ESP_BF16, 64, 3, 0),
    OP(fans, 70, 128, 24, ESP_Q8, 0, 2, 1),
    OP(fans, 67, 72, 64, ESP_BF16, 16, 1, 0),
    OP(lookups, 9, 37, 70, ESP_Q8),
    OP(lookups, 9, 36, 70, ESP_Q4),
    OP(lookups, 300, 37, 131, ESP_BF16),
    OP(lookups, 5, 16, 8, ESP_F16),
    OP(lookups, 9, 3, 33, ESP_F32),
    OP(uploads, 150, 19, ESP_F16),
    OP(uploads, 3, 32, ESP_BF16),
    OP(uploads, 70, 5, ESP_F32),
    OP(norms, 1, 5, 1, 1),
    OP(norms, 301, 77, 1, 0),
    OP(norms, 301, 64, 1, 1),
    OP(norms, 40, 12, 3, 0),
    OP(norms, 5, 600, 1, 1),
    OP(norms, 9, 128, 3, 0),
    OP(rotations, 3, 2, 1),
    OP(rotations, 200, 42, 3),
    OP(rotations, 9, 64, 3),
    OP(activations, 130, 67, ESP_SILU, 1),
    OP(activations, 3, 21, ESP_GELU_TANH, 0),
    OP(activations, 3, 16, ESP_GELU_TANH, 1),
    OP(activations, 3, 21, ESP_GELU, 1),
    OP(activations, 40, 67, ESP_GELU, 0),
    OP(activations, 3, 21, ESP_RELU, 0),
    OP(activations, 5, 67, ESP_SIGMOID, 1),
    OP(activations, 5, 67, ESP_TANH, 0),
    OP(attention, 1, 1, 1, 1, 2, 0),
    OP(attention, 1, 210, 2, 2, 16, 0),
    OP(attention, 7, 45, 6, 2, 10, 0),
    OP(attention, 4, 130, 3, 1, 24, 19),
    OP(attention, 30, 3, 9, 9, 6, 4),
    OP(attention, 2, 5, 50, 1, 64, 0),
    OP(attention, 40, 150, 3, 1, 70, 0, 2),
    OP(attention, 60, 120, 4, 2, 16, 37, 1),
    OP(attention, 5, 70, 2, 1, 128, 0, 3),
    OP(attention, 6, 75, 2, 1, 136, 50, 2),
    OP(attention, 3, 40, 2, 1, 256, 0, 1),
    OP(attention, 9, 20, 1, 1, 256, 0, 1),
    OP(attention, 3, 70, 36, 1, 7, 0, 1),
    OP(attention, 1, 210, 2, 2, 32, 0, 0, 1),
    OP(attention, 7, 70, 6, 2, 10, 0, 0, 1),
    OP(attention, 20, 50, 3, 3, 64, 0, 3, 1),
    OP(heads, 19, 4, 2, 128, 1, 1, 0),
    OP(heads, 5, 3, 1, 48, 1, 1, 0),
    OP(heads, 5, 2, 2, 16, 1, 1, 1),
    OP(heads, 18, 3, 3, 64, 0, 1, 0),
    OP(heads, 5, 2, 1, 32, 0, 0, 0),
    OP(heads, 5, 2, 1, 10, 1, 1, 0),
    OP(logprobs, 9, 1700, 12, ESP_F32, 7, 1),
    OP(logprobs, 800, 21, 7, ESP_BF16, 10, 1),
    OP(logprobs, 9, 1700, 40, ESP_Q8, 7),
    OP(logprobs, 5, 3300, 9, ESP_BF16, 10),
    OP(logprobs, 800, 21, 7, ESP_F32, 6),
    OP(sampling, 70, 3100, 10, 0, 100),
    OP(sampling, 9, 1700, 0, 0, 100),
    OP(sampling, 30, 1700, 5, 0, 80),
    OP(sampling, 30, 300, 12, 20, 70),
    OP(sampling, 30, 11, 7, 50, 100),
    OP(sampling, 6, 33000, 8, 900, 90),
    OP(optimiser, 3),
    OP(optimiser, 40001),
};

/* At real models' sizes, where libraries choose other kernels. */
static const op_case large_cases[] = {
    OP(products, 64, 4096, 1024, ESP_BF16, 1),    OP(products, 2048, 1024, 3072, ESP_BF16, 0),
    OP(products, 8192, 16, 1024, ESP_BF16, 0),    OP(products, 8192, 1024, 16, ESP_BF16, 0),
    OP(logprobs, 530, 151936, 64, ESP_BF16, 10),  OP(logprobs, 70, 50257, 256, ESP_BF16, 10),
    OP(attention, 24, 1300, 4, 2, 128, 0, 40),    OP(attention, 64, 2100, 4, 1, 128, 0, 1),
    OP(fans, 32, 3072, 1024, ESP_BF16, 16, 2, 0), OP(fans, 3000, 1024, 1024, ESP_BF16, 16, 3, 1),
    OP(fans, 8, 4096, 4096, ESP_Q4, 16, 1, 0),    OP(fans, 8, 2048, 1024, ESP_BF16, 16, 3, 1),
    OP(fans, 8, 4096, 1024, ESP_Q8, 16, 1, 0),    OP(fans, 48, 4096, 1024, ESP_Q8, 16, 1, 0),
    OP(fans, 48, 4096, 1024, ESP_Q4, 4, 1, 0),    OP(attention, 100, 300, 8, 8, 64, 0, 1),
};

const size_t op_case_count = ESP_COUNT(op_cases), op_large_case_count = ESP_COUNT(large_cases);

op_results op_run(size_t index, esp_device *dev, op_layout layout) {
    const op_case *c =
        index < op_case_count ? &op_cases[index] : &large_cases[index - op_case_count];
    trial t = {dev, layout, NULL, esp_rng_seed(7), {c->name, dev->name}};
    t.results.rounds = c->run == products || c->run == fans || c->run == heads ||
                       c->run == attention || c->run == logprobs ||
                       (c->run == lookups && esp_is_quantised(c->p[3]));
    assert_ok(esp_arena_child(test_arena, &t.arena, &test_err));
    c->run(&t, c->p);
    for (int m = 0; m < t.results.count; m++)
        if (t.on_device[m].data) ESP_OP(dev, download, t.results.padded[m].data, t.on_device[m]);
    assert_ok(esp_device_check(dev, &test_err));
    esp_arena_clear(t.arena);
    return t.results;
}

void op_compare(op_results got, op_results want, double tolerance) {
    for (int m = 0; m < want.count; m++) {
        const float *a = got.padded[m].data, *b = want.padded[m].data;
        const int64_t cols = want.padded[m].cols, count = want.padded[m].rows * cols;
        double largest = 1;
        for (int64_t i = 0; i < count; i++)
            if (b[i] != BORDER) largest = fmax(largest, fabsf(b[i]));
        for (int64_t i = 0; i < count; i++)
            if (!(fabsf(a[i] - b[i]) <= tolerance * largest))
                FAIL("%s on %s: matrix %d has %.9g at (%ld, %ld), not %.9g", got.name, got.device,
                     m, a[i], (long)(i / cols), (long)(i % cols), b[i]);
    }
}
